"""A rank's source of fragments."""

from abc import ABC, abstractmethod
from typing import Any

from kuberl_trainer.algorithms.base import Algorithm
from kuberl_trainer.algorithms.off_policy import OffPolicy
from kuberl_trainer.messages import Attributes, WorkerFault


class Feed(ABC):
    def __init__(self, algorithm: Algorithm[Any]) -> None:
        self.algorithm, self.tally = algorithm, algorithm.tally
        self.fills_replay = isinstance(algorithm, OffPolicy)
        """A replay buffer takes fragments of any shape, so no step has to be dropped to make them even."""
        self.attributes: Attributes = {}
        self.faults: list[WorkerFault] = []

    @abstractmethod
    def exchange(self, patience: float) -> None:
        """Put the algorithm's room to use, and hand it what is finished. If it cannot train yet, wait a little."""

    @abstractmethod
    def flush(self) -> None:
        """Hand the algorithm the steps that are still on their way, or count them as dropped."""

    @abstractmethod
    def drop_pending(self) -> None:
        """Count the steps that are still on their way as dropped."""

    def count_lost(self, steps: int) -> None:
        """For a fragment that never came. How far its sampler got is not known, so all of it counts as dropped."""
        self.tally.count("sampled_steps", steps)
        self.tally.count("discarded_steps", steps)
