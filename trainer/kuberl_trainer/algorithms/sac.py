"""Soft actor-critic with a tuned temperature (Haarnoja et al., arXiv:1812.05905).

Actions, and so their densities, are on the scale where the bounds are -1 and 1. The entropy target and the
temperature therefore mean the same whatever the environment's bounds are.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from math import log
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from kuberl_api.algorithms.q_learning import SACSettings
from kuberl_api.spec import Model
from kuberl_trainer.algorithms.base import Metrics, Setup
from kuberl_trainer.algorithms.critic_warmup import frozen
from kuberl_trainer.algorithms.off_policy import frozen_copy, polyak_update
from kuberl_trainer.algorithms.q_learning import QLearning, QPolicy, weighted_mean
from kuberl_trainer.models.policy import Act
from kuberl_trainer.models.q_networks import Critics, Network, require_bounded_actions
from kuberl_trainer.models.squashed import noise_for, squashed, squashed_action
from kuberl_trainer.models.value_heads import Backup
from kuberl_trainer.replay.buffer import Transitions
from kuberl_trainer.spaces import Spaces


def squashed_sample(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Sample from means and log standard deviations [N, 2A]. Return the action and its log-density."""
    return squashed(outputs, noise_for(outputs))


class SquashedPolicy(QPolicy[SACSettings]):
    """A tanh-squashed Gaussian policy. It acts uniformly at random until learning starts."""

    def __init__(self, settings: SACSettings, model: Model, spaces: Spaces) -> None:
        require_bounded_actions(spaces, "sac")
        super().__init__(settings, model, spaces)
        self.actor = Network(spaces, model, 2 * spaces.continuous)

    def act(self, obs: dict[str, Tensor], state: Tensor, first: Tensor, explore: bool) -> Act:
        outputs = self.actor.forward(self.normalizer.forward(obs))
        action = squashed_action(outputs, noise_for(outputs)) if explore else outputs.chunk(2, 1)[0].tanh()
        return Act(action.uniform_(-1, 1) if explore and self._warming_up else action, state, {})


class Temperature(nn.Module):
    def __init__(self, initial: float) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.tensor(log(initial)))


class StepResult(NamedTuple):
    """The numbers from one step of the critics and the actor."""

    backup: Backup
    log_prob: Tensor
    value_loss: Tensor
    policy_loss: Tensor
    gradient_norm: Tensor


class SAC(QLearning[SACSettings]):
    """To change the update, override `learn`."""

    policy: SquashedPolicy
    state_keys_of_setting: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **QLearning.state_keys_of_setting,
        "initialTemperature": ("temperature.log",),
    }

    def __init__(self, settings: SACSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.policy = self.make_policy(settings, setup.model, setup.spaces)
        self.critics, self.temperature = (
            Critics(setup.spaces, setup.model, 2, settings.distributional),
            Temperature(settings.initial_temperature),
        )
        self.target_critics = frozen_copy(self.critics)
        self.modules().to(setup.device)
        self.optimiser, self.actor_optimiser = self.adam(self.critics), self.adam(self.policy.actor)
        self.temperature_optimiser = self.adam(self.temperature)
        self._target_entropy = -setup.spaces.continuous if settings.target_entropy is None else settings.target_entropy
        self._sample, self._compute_backup = setup.compiler(self._sample_actions), setup.compiler(self._backup)
        self._compute_q = setup.compiler(self.critics.forward)

    @classmethod
    def make_policy(cls, settings: SACSettings, model: Model, spaces: Spaces) -> SquashedPolicy:
        return SquashedPolicy(settings, model, spaces)

    def _sample_actions(self, obs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        with self.autocast:
            return squashed_sample(self.policy.actor.forward(obs))

    def _backup(self, batch: Transitions[Tensor], temperature: Tensor) -> Backup:
        head = self.critics.head
        with self.autocast:
            with torch.no_grad():
                action, log_prob = squashed_sample(self.policy.actor.forward(batch.next_obs))
                estimates = head.estimate(self.target_critics.outputs(batch.next_obs, action))
            outputs = self.critics.outputs(batch.obs, batch.action)
        following = estimates.mean(0) if self.settings.average_critics else head.lowest(estimates)
        return head.backup(outputs, following, batch.reward, batch.discount, _half_square, -temperature * log_prob)

    def _step_networks(self, batch: Transitions[Tensor], weights: Tensor | None, temperature: Tensor) -> StepResult:
        action, log_prob = self._sample(batch.obs)
        backup = self._compute_backup(batch, temperature)
        value_loss = weighted_mean(backup.losses, weights)
        gradient_norm = self.optimiser.step(value_loss)

        with self.autocast:
            q = self._compute_q(batch.obs, action)
        policy_loss = (temperature * log_prob - (q.mean(0) if self.settings.average_critics else q.amin(0))).mean()
        self.actor_optimiser.step(policy_loss)
        return StepResult(backup, log_prob, value_loss, policy_loss, gradient_norm)

    def _update_targets(self) -> None:
        polyak_update(self.target_critics, self.critics, self.settings.tau)

    def learn(self, batch: Transitions[Tensor], weights: Tensor | None, metrics: Metrics) -> Tensor:
        temperature = self.temperature.log.detach().exp()
        with frozen(self.policy) if self.warms_up_critic else nullcontext():
            result = self._step_networks(batch, weights, temperature)
        entropy = -result.log_prob.detach().mean()
        if self.settings.tune_temperature and not self.warms_up_critic:
            # The gradient of log(temperature) * (entropy - target).
            self.temperature_optimiser.descend((entropy - self._target_entropy).view(1))

        if self.targets_due():
            self._update_targets()
        self.report_critics(result.backup, result.value_loss, result.gradient_norm, metrics)
        metrics.add(policy_loss=result.policy_loss, entropy=entropy, temperature=temperature)
        return (result.backup.target - result.backup.values).abs().mean(0)


def _half_square(values: Tensor, target: Tensor) -> Tensor:
    return 0.5 * (target - values).square()
