"""The networks, optimiser and queue that PPO, APPO and IMPALA share."""

from typing import TypeVar

import torch
from torch import Tensor

from kuberl_api.algorithms.on_policy import OnPolicySettings
from kuberl_api.spec import Model
from kuberl_trainer.algorithms.base import Algorithm, Setup
from kuberl_trainer.algorithms.optimiser import FlatAdam
from kuberl_trainer.algorithms.schedules import scheduled
from kuberl_trainer.algorithms.trajectories import TrajectoryQueue
from kuberl_trainer.fragment import Batch, following
from kuberl_trainer.models.actor_critic import Actor, Critic
from kuberl_trainer.spaces import Spaces

Settings = TypeVar("Settings", bound=OnPolicySettings)


class ActorCritic(Algorithm[Settings]):
    policy: Actor

    def __init__(self, settings: Settings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.policy = self.make_policy(settings, setup.model, setup.spaces)
        self.critic = Critic(self.policy.width, setup.spaces, setup.model, settings.normalize_values)
        networks = self.modules().to(setup.device)
        self.optimiser = FlatAdam(
            networks.parameters(), self.collectives, settings.learning_rate, settings.max_gradient_norm, epsilon=1e-5
        )
        self.queue = TrajectoryQueue()
        self.rank_batch = setup.plan.batch_size // self.collectives.size
        self.entropy_weight: float | Tensor = settings.entropy_coefficient

    @classmethod
    def make_policy(cls, settings: Settings, model: Model, spaces: Spaces) -> Actor:
        return Actor(spaces, model)

    def begin_batch(self, batch: Batch) -> None:
        """Count it, and bring schedules and the observation normaliser up to date."""
        settings, fraction = self.settings, self.clock.fraction
        if settings.learning_rate_schedule != "adaptive":
            rate = scheduled(settings.learning_rate, settings.learning_rate_schedule, fraction)
            self.optimiser.learning_rate.fill_(rate)
        weight = scheduled(settings.entropy_coefficient, settings.entropy_coefficient_schedule, fraction)
        self.entropy_weight = self.setup.compiler.number(weight)
        self.steps_used += batch.steps
        self.tally.observe("policy_lag", self.version - batch.policy_version)
        self.tally.note_peak("policy_lag_max", self.version - batch.policy_version)
        self.policy.normalizer.update({key: value[:-1] for key, value in batch.obs.items()}, self.collectives)

    def rewards(self, batch: Batch) -> Tensor:
        reward = batch.reward.sign() if self.settings.clip_rewards else batch.reward
        return reward * self.settings.reward_scale

    @torch.no_grad()
    def next_values(self, batch: Batch, value: Tensor, states: Tensor | None) -> Tensor:
        """From the values of `obs` [T + 1, B], those of what each step led to [T, B]."""
        return following(batch, value, self.critic.value(self.policy.final_features(batch, states)))
