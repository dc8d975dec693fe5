"""DDPG (Lillicrap et al., arXiv:1509.02971), with the three changes of TD3 (arXiv:1802.09477) as options."""

from collections.abc import Hashable

import torch
from torch import Tensor

from kuberl_api.algorithms.q_learning import DDPGSettings
from kuberl_api.spec import Model
from kuberl_trainer.algorithms.base import Metrics, Setup
from kuberl_trainer.algorithms.off_policy import frozen_copy, polyak_update
from kuberl_trainer.algorithms.q_learning import PolicyWithCritic, QLearning, weighted_mean
from kuberl_trainer.models.policy import Act
from kuberl_trainer.models.q_networks import Critics, Network, require_bounded_actions
from kuberl_trainer.models.value_heads import Backup
from kuberl_trainer.replay.buffer import Transitions
from kuberl_trainer.spaces import Spaces


def _critics(settings: DDPGSettings, model: Model, spaces: Spaces) -> Critics:
    return Critics(spaces, model, 1 + settings.twin_critics, settings.distributional)


class NoisyPolicy(PolicyWithCritic[DDPGSettings]):
    """A deterministic actor with exploration noise. Its state holds the Ornstein-Uhlenbeck noise, if any.

    It includes the critics only if workers need them to compute priorities.
    """

    def __init__(self, settings: DDPGSettings, model: Model, spaces: Spaces) -> None:
        require_bounded_actions(spaces, "ddpg")
        super().__init__(settings, model, spaces)
        self.actor = Network(spaces, model, spaces.continuous)
        self.critics = _critics(settings, model, spaces) if settings.prioritized else None
        self.state_size = spaces.continuous if settings.exploration.noise == "ornsteinUhlenbeck" else 0
        self._noise_scale = settings.exploration.scale

    @property
    def remembers(self) -> bool:
        return False

    @property
    def noise_scale(self) -> float:
        noise = self.settings.exploration
        return float(noise.scale * noise.ladder_bottom ** (self.rung(noise) or 0))

    def _set_exploration_rates(self) -> None:
        self._noise_scale = self.noise_scale

    def acting_branches(self) -> tuple[Hashable, ...]:
        return *super().acting_branches(), self._noise_scale

    def act(self, obs: dict[str, Tensor], state: Tensor, first: Tensor, explore: bool) -> Act:
        action = self.actor.forward(self.normalizer.forward(obs)).tanh()
        if not explore:
            return Act(action, state, {})
        noise = torch.randn_like(action) * self._noise_scale
        if self.state_size:
            state = noise = noise + state.masked_fill(first[:, None], 0) * (1 - self.settings.exploration.theta)
        elif self._warming_up:
            return Act(action.uniform_(-1, 1), state, {})
        return Act((action + noise).clamp_(-1, 1), state, {})

    def best_value(self, obs: dict[str, Tensor]) -> Tensor:
        return self.value_of(obs, self.actor.forward(obs).tanh())

    def value_of(self, obs: dict[str, Tensor], action: Tensor) -> Tensor:
        assert self.critics is not None
        return self.critics.forward(obs, action, only_first=True)[0]


class DDPG(QLearning[DDPGSettings]):
    """To change the update, override `learn`."""

    policy: NoisyPolicy

    def __init__(self, settings: DDPGSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.policy = self.make_policy(settings, setup.model, setup.spaces)
        self.critics = self.policy.critics or _critics(settings, setup.model, setup.spaces)
        self.target_actor, self.target_critics = frozen_copy(self.policy.actor), frozen_copy(self.critics)
        self.modules().to(setup.device)
        self.optimiser, self.actor_optimiser = self.adam(self.critics), self.adam(self.policy.actor)
        self._compute_backup, self._policy_loss = setup.compiler(self._backup), setup.compiler(self._actor_loss)

    @classmethod
    def make_policy(cls, settings: DDPGSettings, model: Model, spaces: Spaces) -> NoisyPolicy:
        return NoisyPolicy(settings, model, spaces)

    def _backup(self, batch: Transitions[Tensor]) -> Backup:
        head, scale, clip = self.critics.head, self.settings.target_noise, self.settings.target_noise_clip
        with self.autocast:
            with torch.no_grad():
                action = self.target_actor.forward(batch.next_obs).tanh()
                if scale:
                    action = (action + (torch.randn_like(action) * scale).clamp(-clip, clip)).clamp(-1, 1)
                following = head.lowest(head.estimate(self.target_critics.outputs(batch.next_obs, action)))
            outputs = self.critics.outputs(batch.obs, batch.action)
        return head.backup(outputs, following, batch.reward, batch.discount, _square)

    def _actor_loss(self, obs: dict[str, Tensor]) -> Tensor:
        with self.autocast:
            return -self.critics.forward(obs, self.policy.actor.forward(obs).tanh(), only_first=True).mean()

    @property
    def _trains_actor(self) -> bool:
        return (self.clock.updates + 1) % self.settings.policy_delay == 0

    def branches(self) -> tuple[Hashable, ...]:
        return *super().branches(), self._trains_actor

    def learn(self, batch: Transitions[Tensor], weights: Tensor | None, metrics: Metrics) -> Tensor:
        settings, backup = self.settings, self._compute_backup(batch)
        value_loss = weighted_mean(backup.losses, weights)
        self.report_critics(backup, value_loss, self.optimiser.step(value_loss), metrics)

        if self._trains_actor:
            policy_loss = self._policy_loss(batch.obs)
            self.actor_optimiser.step(policy_loss)
            metrics.add(policy_loss=policy_loss)
            if self.targets_due():
                polyak_update(self.target_critics, self.critics, settings.tau)
                polyak_update(self.target_actor, self.policy.actor, settings.tau)
        return backup.target - backup.values[0]


def _square(values: Tensor, target: Tensor) -> Tensor:
    return (target - values).square()
