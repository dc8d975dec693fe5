"""Fills a replay buffer from a dataset."""

from collections.abc import Callable

from kuberl_trainer.algorithms.base import Dataset
from kuberl_trainer.fragment import Batch
from kuberl_trainer.replay.storage import RingStorage

_LONGEST_DATASET_FRAGMENT = 1024


def fill(storage: RingStorage, dataset: Dataset, seed: int, add: Callable[[Batch], None]) -> None:
    """Pass `add` the dataset's fragments, until it has had them all or the storage is full."""
    fragments, steps = dataset.start_reading(seed, dataset_fragment_length(storage)), 0
    while steps < dataset.steps and storage.written < storage.capacity:
        add(fragment := next(fragments))
        steps += fragment.steps


def dataset_fragment_length(storage: RingStorage) -> int:
    return min(_LONGEST_DATASET_FRAGMENT, storage.capacity // 4)
