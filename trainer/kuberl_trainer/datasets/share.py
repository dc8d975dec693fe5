"""One rank's share of a dataset's episodes, checked against the environment and read as fragments."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count

import numpy as np

from kuberl_api.spec import JobSpec
from kuberl_trainer.common.heartbeat import HEARTBEAT
from kuberl_trainer.common.messages import DatasetSummary
from kuberl_trainer.datasets.episodes import BadEpisode, Episode, fragments_of, read_episode
from kuberl_trainer.datasets.files import DatasetFiles
from kuberl_trainer.envs.spaces import mismatch, parts_of
from kuberl_trainer.fragment import Batch
from kuberl_trainer.spaces import Spaces, key_of

MOST_EPISODES = 10_000_000
_EPISODES_AT_A_TIME = 32


class DatasetShare:
    """Making one reads each of its episodes once, and raises for the first that cannot be trained on."""

    def __init__(self, spec: JobSpec, spaces: Spaces, rank: int = 0, ranks: int = 1, in_a_pod: bool = False) -> None:
        assert spec.dataset is not None
        self._files, self._spaces = DatasetFiles(spec.dataset, in_a_pod), spaces
        self._check_spaces()
        held_out_share = spec.algorithm.bc.held_out_share if spec.algorithm.bc else 0
        training, held_out = self._split(held_out_share, ranks, spec.is_offline)
        self._training, self._held_out = training[rank::ranks], held_out[rank::ranks]
        trained, others = self._summarise(self._training), self._summarise(self._held_out)
        self.steps, self.episodes = trained.steps, trained.episodes
        self.summary = DatasetSummary.total([trained, others._replace(held_out=others.episodes)])
        self.fragments: Iterator[Batch] = iter(())
        """What `start_reading` last returned."""

    def start_reading(self, seed: int, fragment_length: int) -> Iterator[Batch]:
        random = np.random.default_rng(seed)
        passes = (self._episodes(random.permutation(self._training).tolist()) for _ in count())
        self.fragments = _fragments((episode for each in passes for episode in each), fragment_length)
        return self.fragments

    def held_out(self, fragment_length: int) -> Iterator[Batch]:
        order = np.random.default_rng(0).permutation(self._held_out)  # its reader may take only the first
        return _fragments(self._episodes(order.tolist()), fragment_length)

    def _check_spaces(self) -> None:
        storage, spaces, owners = self._files.storage, self._spaces, ("the environment", "the dataset")
        cause = mismatch(spaces.inputs, storage.observation_space, *owners)
        cause = cause or mismatch(spaces.action, storage.action_space, *owners)
        known = {leaf.path for leaf in spaces.action}
        if not cause and (extra := [path for path, _ in parts_of(storage.action_space) if path not in known]):
            cause = f"the dataset has {key_of('action', extra[0])}, and the environment does not"
        if cause:
            raise self._files.error(f"{cause}. Use the environment and the wrappers that it was recorded with.")

    def _split(self, held_out_share: float, ranks: int, each_rank_needs_one: bool) -> tuple[list[int], list[int]]:
        """The held-out episodes are evenly spaced, so that they stay the same if the dataset grows."""
        if not (total := self._files.episodes):
            raise self._files.error("it is empty. Record some episodes into it.")
        if total > MOST_EPISODES:
            raise self._files.error(f"it has {total:,} episodes, and the limit is {MOST_EPISODES:,}. Use part of it.")
        is_held_out = np.diff(np.floor(np.arange(total + 1) * held_out_share + 1e-9)) > 0
        training, held_out = np.flatnonzero(~is_held_out).tolist(), np.flatnonzero(is_held_out).tolist()
        if len(training) < ranks and each_rank_needs_one:
            cause = f"each of the {ranks} ranks needs an episode to train on, and it has only {len(training)}"
            raise self._files.error(f"{cause}. Use fewer ranks, or more episodes.")
        return training, held_out

    def _summarise(self, indices: Sequence[int]) -> DatasetSummary:
        return DatasetSummary.total(each.summary for each in self._episodes(indices))

    def _episodes(self, indices: Sequence[int]) -> Iterator[Episode]:
        # Each call opens the file anew, which empties the caches that HDF5 fills as it reads.
        groups = (indices[start : start + _EPISODES_AT_A_TIME] for start in range(0, len(indices), _EPISODES_AT_A_TIME))
        stored = (episode for group in groups for episode in self._files.storage.get_episodes(group))
        for index in indices:
            try:
                episode = read_episode(next(stored), self._spaces)
            except BadEpisode as error:
                raise self._files.error(f"episode {index} {error}.") from None
            except Exception as error:
                cause = f"episode {index} cannot be read ({type(error).__name__}: {str(error)[:300]})"
                raise self._files.error(f"{cause}. The files may be cut short, so copy them again.") from None
            HEARTBEAT.beat()
            yield episode


def _fragments(episodes: Iterable[Episode], length: int) -> Iterator[Batch]:
    step_id = 0
    for episode in episodes:
        yield from fragments_of(episode, length, step_id)
        step_id += len(episode.reward)
