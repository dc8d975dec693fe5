"""Flow control: how many steps an algorithm accepts from its samplers, and when it has enough to train."""

from math import ceil, inf
from typing import Any, NamedTuple

from torch import Tensor

from kuberl_trainer.algorithms.on_policy import ActorCritic
from kuberl_trainer.fragment import Batch

_UPDATES_BETWEEN_COLLECTIONS = 8


class FrozenPolicy(NamedTuple):
    version: int
    weights: Tensor


class SyncBatcher:
    """Gathers fragments into batches that each come from one version of the policy, as PPO needs.

    Sampling pauses while a batch is trained on. With `overlap`, workers instead sample the next batch meanwhile, from
    a frozen copy of the weights.
    """

    def __init__(self, algorithm: ActorCritic[Any], overlap: bool) -> None:
        self._algorithm, self._samplers, self._overlap = algorithm, algorithm.setup.samplers, overlap
        self._full_batch: Batch | None = None
        self.training = False
        self.frozen_policy: FrozenPolicy | None = None

    @property
    def has_batch(self) -> bool:
        return self._full_batch is not None

    def room(self) -> int:
        accepting = self.frozen_policy is not None or not (self.has_batch or self.training)
        return max(self._algorithm.rank_batch - self._algorithm.queue.steps, 0) if accepting else 0

    def add(self, fragment: Batch) -> None:
        algorithm = self._algorithm
        expected = algorithm.sampling_version, algorithm.fragment_length
        if algorithm.room() and (fragment.policy_version, fragment.length) == expected:
            algorithm.queue.put(fragment)
            self._set_batch_aside()
        else:
            algorithm.tally.count("discarded_steps", fragment.steps)

    def start_batch(self) -> Batch:
        batch, self._full_batch, self.training = self._full_batch, None, True
        assert batch is not None
        return batch

    def finish_batch(self) -> None:
        self.training = False
        if self.frozen_policy is None:  # otherwise fragments of the present length are on their way
            self._algorithm.fragment_length = self._samplers.fragment_length
        self._set_batch_aside()

    def _set_batch_aside(self) -> None:
        algorithm, queue = self._algorithm, self._algorithm.queue
        if self.has_batch or self.training or queue.steps < algorithm.rank_batch:
            return
        self._full_batch = queue.take(algorithm.rank_batch // algorithm.fragment_length)
        algorithm.tally.count("discarded_steps", queue.discard(lambda _: True))
        overlaps = self._overlap and self._samplers.remote
        self.frozen_policy = FrozenPolicy(algorithm.version, algorithm.policy.flat_weights()) if overlaps else None
        algorithm.fragment_length = self._samplers.fragment_length


class ReplayPacer:
    """Holds one rank's sampling and updates to `replay_ratio`. With a ratio of 0, both run freely."""

    def __init__(self, replay_ratio: float, batch_size: int, learning_starts: int) -> None:
        self._ratio, self._batch_size = replay_ratio, batch_size
        self._surplus = -float(learning_starts)
        """Steps sampled beyond those that the updates so far call for. Learning starts when it first reaches 0."""
        self._started = False

    def count_sampled(self, steps: int) -> None:
        self._surplus += steps
        self._started |= self._surplus >= 0

    def count_restored(self, steps: int) -> None:
        """Steps from a checkpoint count towards `learning_starts`, but have had their updates."""
        self._surplus = min(self._surplus + steps, 0)
        self._started = self._surplus == 0

    def count_update(self) -> None:
        self._surplus -= self._batch_size / (self._ratio or inf)

    def room(self, steps_in_flight: int) -> int:
        """Allow `steps_in_flight` beyond the ratio, so that every sampler stays busy during the updates."""
        if not self._ratio:
            return 2 * steps_in_flight
        return max(ceil(steps_in_flight + self._batch_size / self._ratio - self._surplus), 0)

    def updates_due(self) -> int:
        if not self._started or not self._ratio:
            return _UPDATES_BETWEEN_COLLECTIONS * self._started
        return max(int(self._surplus * self._ratio / self._batch_size + 1e-9), 0)
