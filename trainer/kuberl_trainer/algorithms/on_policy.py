"""The networks, optimiser, trajectory queue and schedules that PPO, APPO and IMPALA share."""

from collections import deque
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from math import cos, pi
from typing import TypeVar

import torch
from torch import Tensor

from kuberl_api.algorithms.on_policy import OnPolicySettings
from kuberl_api.spec import Model
from kuberl_trainer.algorithms.base import Algorithm, Setup
from kuberl_trainer.algorithms.critic_warmup import frozen, learning_rate_factor
from kuberl_trainer.algorithms.optimiser import FlatAdam
from kuberl_trainer.fragment import Batch, columns, following, join
from kuberl_trainer.models.actor_critic import Actor, Critic
from kuberl_trainer.models.encoders import make_encoder
from kuberl_trainer.spaces import Spaces

Settings = TypeVar("Settings", bound=OnPolicySettings)


class ActorCritic(Algorithm[Settings]):
    """An actor and a critic with one optimiser. They share an encoder, unless the critic has inputs of its own."""

    policy: Actor

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.policy = self.make_policy(settings, setup.model, setup.spaces)
        spaces = setup.spaces
        self.critic_encoder = make_encoder(spaces.of_critic, setup.model) if spaces.critic_has_own_inputs else None
        self.critic = self.make_critic()
        if spaces.continuous and setup.precision == "bf16":
            # Samplers act in float32. In bf16 a mean is off by enough, next to a small standard deviation, to look like
            # a policy update in the ratios and the KL divergence. So only the critic uses bf16.
            self.critic.autocast, self.autocast = self.autocast, torch.autocast(setup.device.type, enabled=False)
        networks = self.modules().to(setup.device)
        self.optimiser = FlatAdam(
            networks.parameters(), self.collectives, settings.learning_rate, settings.max_gradient_norm, epsilon=1e-5
        )
        self.queue = TrajectoryQueue()
        self.rank_batch = setup.plan.batch_size // self.collectives.size
        self.entropy_weight: float | Tensor = settings.entropy_coefficient
        self.warms_up_critic = False

    @classmethod
    def make_policy(cls, settings: Settings, model: Model, spaces: Spaces) -> Actor:
        return Actor(spaces, model)

    def make_critic(self) -> Critic:
        """Build the critic, for inputs as wide as those that `critic_input` returns."""
        width = self.policy.width
        if self.critic_encoder is not None:
            width = self.critic_encoder.width + (0 if self.policy.core is None else width)
        return Critic(width, self.setup.spaces, self.setup.model, self.settings.normalize_values)

    def critic_input(self, features: Tensor, obs: dict[str, Tensor]) -> Tensor:
        """Return what the critic reads, given the policy's features [..., F] and the observations they came from."""
        if self.critic_encoder is None:
            return features
        leading = features.shape[:-1]
        if features.numel():
            own = self.critic_encoder.forward({key: rows.flatten(0, len(leading) - 1) for key, rows in obs.items()})
        else:  # no episode ended, and a user's encoder need not take an empty batch
            own = features.new_zeros((0, self.critic_encoder.width))
        own = own.unflatten(0, leading)
        # A recurrent policy acts on its memory too, so its value depends on that memory.
        return own if self.policy.core is None else torch.cat([own, features], -1)

    def begin_batch(self, batch: Batch) -> None:
        """Count the batch's steps, and update the schedules and the observation normaliser."""
        settings, fraction = self.settings, self.clock.fraction
        warmup = settings.critic_warmup or 0
        self.warms_up_critic = self.clock.env_steps < warmup
        if settings.learning_rate_schedule != "adaptive":
            rate = scheduled(settings.learning_rate, settings.learning_rate_schedule, fraction)
            self.optimiser.learning_rate.fill_(rate * learning_rate_factor(self.clock.env_steps, warmup))
        weight = scheduled(settings.entropy_coefficient, settings.entropy_coefficient_schedule, fraction)
        self.entropy_weight = self.setup.compiler.number(weight, self.entropy_weight)
        self.steps_used += batch.steps
        self.tally.observe("policy_lag", self.version - batch.policy_version)
        self.tally.note_peak("policy_lag_max", self.version - batch.policy_version)
        self.update_normalizer({key: value[:-1] for key, value in batch.obs.items()})

    def update_normalizer(self, obs: dict[str, Tensor]) -> None:
        self.policy.normalizer.update(obs, self.collectives, keeps_policy=self.warms_up_critic)

    def branches(self) -> tuple[Hashable, ...]:
        return (self.warms_up_critic,)

    def updating(self) -> AbstractContextManager[None]:
        """Take each optimiser step inside this. While the critic warms up, it keeps the policy as it was."""
        return frozen(self.policy) if self.warms_up_critic else nullcontext()

    def rewards(self, batch: Batch) -> Tensor:
        """Return the rewards [T, B] to learn from. Override this to shape them."""
        reward = batch.reward.sign() if self.settings.clip_rewards else batch.reward
        return reward * self.settings.reward_scale

    @torch.no_grad()
    def next_values(self, batch: Batch, value: Tensor, states: Tensor | None) -> Tensor:
        """Return the value of the observation that each step led to [T, B], given the values of `batch.obs`."""
        features, obs = self.policy.final_features(batch, states), self.policy.normalizer.forward(batch.final_obs)
        return following(batch, value, self.critic.value(self.critic_input(features, obs)))


class TrajectoryQueue:
    """Trajectories that wait to be trained on. The algorithm's `room` bounds it."""

    def __init__(self) -> None:
        self._waiting: deque[Batch] = deque()

    @property
    def steps(self) -> int:
        return sum(batch.steps for batch in self._waiting)

    def put(self, batch: Batch) -> None:
        self._waiting.append(batch)

    def take(self, trajectories: int) -> Batch:
        """Remove and return that many of the oldest trajectories, splitting a fragment if necessary."""
        parts = []
        while trajectories:
            batch = self._waiting.popleft()
            if batch.width > trajectories:
                self._waiting.appendleft(columns(batch, trajectories, batch.width))
            parts.append(columns(batch, 0, trajectories))
            trajectories -= parts[-1].width
        return join(parts)

    def discard(self, unwanted: Callable[[Batch], bool]) -> int:
        """Remove the unwanted fragments, and return their number of steps."""
        before = self.steps
        self._waiting = deque(batch for batch in self._waiting if not unwanted(batch))
        return before - self.steps


def scheduled(value: float, schedule: str, fraction: float) -> float:
    if schedule == "linear":
        return value * (1 - fraction)
    if schedule == "cosine":
        return value * (1 + cos(pi * fraction)) / 2
    return value


def adapt_learning_rate(learning_rate: Tensor, kl: Tensor, target: float) -> Tensor:
    """Adapt the rate to the KL divergence, on the device (Rudin et al., arXiv:2109.11978, algorithm 1)."""
    factor = torch.where(kl > 2 * target, 1 / 1.5, torch.where(kl < target / 2, 1.5, 1.0))
    return (learning_rate * factor).clamp(1e-6, 1e-2)
