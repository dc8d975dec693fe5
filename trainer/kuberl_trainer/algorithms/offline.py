"""The base class of bc and iql, which learn from a buffer of actions that their policy did not choose."""

from abc import abstractmethod
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from kuberl_api.algorithms.base import SQUASHED_ACTOR
from kuberl_api.algorithms.offline import DEFAULT_BUFFER_STEPS, OfflineSettings
from kuberl_api.spec import Model
from kuberl_trainer.algorithms.base import Algorithm, Dataset, Metrics, Setup
from kuberl_trainer.algorithms.flow_control import ReplayPacer
from kuberl_trainer.algorithms.off_policy import REPLAY_SHARE_OF_MEMORY
from kuberl_trainer.algorithms.on_policy import scheduled
from kuberl_trainer.algorithms.optimiser import FlatAdam
from kuberl_trainer.algorithms.prefill import dataset_fragment_length, fill
from kuberl_trainer.common.errors import run_error
from kuberl_trainer.common.seeds import derived_seed
from kuberl_trainer.fragment import Batch
from kuberl_trainer.hardware.devices import Uploader, to_array
from kuberl_trainer.models.clones import Clone, SquashedClone
from kuberl_trainer.models.distributions import Distribution
from kuberl_trainer.replay.buffer import ReplayBuffer
from kuberl_trainer.replay.storage import slot_bytes
from kuberl_trainer.spaces import Spaces

Settings = TypeVar("Settings", bound=OfflineSettings)
_DEFAULT_BUFFER_BYTES = 512_000_000
_STREAMING_RATIO, _TEACHER_RATIO = 4, 32
_NORMALIZER_SAMPLES, _NORMALIZER_NUMBERS = 2**16, 2**22  # the most steps that it is fitted to, and the most numbers
_UPDATES_BETWEEN_MOMENTS = 8


class Offline(Algorithm[Settings]):
    """Holds a dataset, or a window that moves through one, or a teacher's labels. A subclass implements `update`.

    With a dataset, `steps_used` counts a step each time that it is in a batch.
    """

    policy: Clone | SquashedClone
    ingests_on_host = True
    takes_uneven_fragments = True

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.policy = self.make_policy(settings, setup.model, setup.spaces).to(setup.device)
        self.actor_optimiser = self.adam(self.policy)
        self.replay = ReplayBuffer(setup.spaces, _capacity(settings, setup))
        self.rank_batch = setup.plan.batch_size // self.collectives.size
        self._limits = [torch.tensor(each, device=setup.device) for each in setup.spaces.action_limits()]
        self.uploader = Uploader(setup.device)
        self._pacer = ReplayPacer(settings.replay_ratio or _TEACHER_RATIO, self.rank_batch, learning_starts=1)
        self._has_dataset = self._streams = self._normalizer_is_checked = False

    @classmethod
    def make_policy(cls, settings: Settings, model: Model, spaces: Spaces) -> Clone | SquashedClone:
        is_squashed = settings.policy_network(spaces.has_bounded_actions) == SQUASHED_ACTOR
        return SquashedClone(spaces, model) if is_squashed else Clone(spaces, model)

    def adam(self, *networks: nn.Module) -> FlatAdam:
        parameters = [each for network in networks for each in network.parameters()]
        return FlatAdam(parameters, self.collectives, self.settings.learning_rate, self.settings.max_gradient_norm)

    def load_dataset(self, dataset: Dataset) -> None:
        storage, self._has_dataset = self.replay.storage, True
        streams = self._streams = dataset.steps + dataset.episodes >= storage.capacity
        # A stream that resumes takes a new order, or else each attempt would see the same episodes first.
        seed = derived_seed(self.setup.seed, self.collectives.rank, self.clock.updates if streams else 0)
        fill(storage, dataset, seed, self.ingest)
        # A dataset replaces the pacer that suits a teacher. One that is held whole needs no pacing.
        ratio = (self.settings.replay_ratio or _STREAMING_RATIO) if streams else 0
        self._pacer = ReplayPacer(ratio, self.rank_batch, learning_starts=0)
        self._pacer.count_sampled(0)  # the buffer is full, so updates may start

    def ingest(self, fragment: Batch) -> None:
        self.replay.add(fragment.map(to_array))
        self._pacer.count_sampled(fragment.steps)
        self.steps_used += 0 if self._has_dataset else fragment.steps

    def room(self) -> int:
        if not self._has_dataset:
            return self._pacer.room(self.fragment_length * self.setup.samplers.num_envs)
        return self._pacer.room(dataset_fragment_length(self.replay.storage)) if self._streams else 0

    def ready(self) -> int:
        return self._pacer.updates_due()

    def train(self, updates: int) -> Metrics:
        metrics = Metrics()
        for _ in range(updates):
            self.reseed()
            self._update_normalizer()
            rate = scheduled(self.settings.learning_rate, self.settings.learning_rate_schedule, self._share_of_budget)
            self.actor_optimiser.learning_rate.fill_(rate)
            self.update(self.generator(self.clock.updates), metrics)
            self.clock.updates += 1
            self.version += 1
            self.steps_used += self.rank_batch if self._has_dataset else 0
            self._pacer.count_update()
        metrics.add(learning_rate=self.actor_optimiser.learning_rate)
        return metrics

    @abstractmethod
    def update(self, random: np.random.Generator, metrics: Metrics) -> None:
        """Sample a batch from `replay` with `random`, and run one update on it."""

    def generator(self, *key: int) -> np.random.Generator:
        """Return a generator that depends only on the seed, the rank and the key, so that checkpoints need none."""
        return np.random.default_rng(derived_seed(self.setup.seed, self.collectives.rank, *key, 2))

    def log_prob(self, distribution: Distribution, action: Tensor) -> Tensor:
        """Return each action's log-probability.

        Actions are clipped, so a mean beyond a bound fits an action at that bound exactly. Such an action is replaced
        by the mean itself, which then gets no gradient.
        """
        if distribution.mean is None:
            return distribution.log_prob(action)
        (low, high), choices = self._limits, action.shape[1] - distribution.mean.shape[1]
        action = action.clamp(low, high)  # a teacher's network may ask for more
        mean = torch.cat([action[:, :choices], distribution.mean.detach()], 1)
        return distribution.log_prob(torch.where(mean.clamp(low, high) == action, mean, action))

    def step_policy(self, gradient: Tensor) -> Tensor:
        """Take a step, keep the deviation above minStd, and return the gradient's norm."""
        norm = self.actor_optimiser.descend(gradient)
        self.policy.limit_deviation(self.settings.min_std)
        return norm

    @property
    def _share_of_budget(self) -> float:
        """The clock's steps move only between calls of `train`, which a dataset's schedule must not depend on."""
        if not self._has_dataset:
            return self.clock.fraction
        return replace(self.clock, env_steps=self.clock.updates * self.setup.plan.batch_size).fraction

    def _update_normalizer(self) -> None:
        """A dataset's statistics are taken once. The states that a student visits change as it learns."""
        if self._has_dataset:
            is_due = not self._normalizer_is_checked and not self.policy.normalizer.has_statistics
            self._normalizer_is_checked = True
        else:
            is_due = self.clock.updates % _UPDATES_BETWEEN_MOMENTS == 0
        if is_due and (boxes := [leaf for leaf in self.setup.spaces.inputs if leaf.kind == "box"]):
            most = min(_NORMALIZER_SAMPLES, _NORMALIZER_NUMBERS // sum(leaf.size for leaf in boxes))
            count = max(most if self._has_dataset else 0, self.rank_batch)
            slots = self.replay.draw(count, self.generator(self.clock.updates, 0))
            obs = {leaf.key: self.replay.storage.arrays[leaf.key][slots] for leaf in boxes}
            self.policy.normalizer.update(self.uploader.nested(obs), self.collectives)


def _capacity(settings: OfflineSettings, setup: Setup) -> int:
    each, ranks = slot_bytes(setup.spaces), setup.collectives.size
    steps = settings.buffer_steps or min(DEFAULT_BUFFER_STEPS, _DEFAULT_BUFFER_BYTES // each)
    capacity = max(steps // ranks, settings.least_buffer_steps(setup.plan.envs_per_worker))
    if setup.memory and each * capacity > (usable := setup.memory.bytes_for_a_rank * REPLAY_SHARE_OF_MEMORY):
        raise run_error(
            "ReplayTooLarge",
            f"A buffer of {capacity * ranks:,} steps, at {each:,} bytes each, does not fit {setup.memory.source}. Set "
            f"bufferSteps to {int(usable / each) * ranks:,} or less, or raise learner.resources.limits.memory.",
        )
    return capacity
