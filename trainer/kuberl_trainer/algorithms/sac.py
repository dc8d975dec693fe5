"""Soft actor-critic with a tuned temperature (Haarnoja et al., arXiv:1812.05905).

Actions, and so their densities, are on the scale where the bounds are -1 and 1. The entropy target and the
temperature therefore mean the same whatever the environment's bounds are.
"""

from math import log, pi

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from kuberl_api.algorithms.q_learning import SACSettings
from kuberl_api.spec import Model
from kuberl_trainer.algorithms.base import Metrics, Setup
from kuberl_trainer.algorithms.off_policy import frozen_copy, move_towards
from kuberl_trainer.algorithms.q_learning import QLearning, QPolicy, weighted_mean
from kuberl_trainer.models.policy import Act
from kuberl_trainer.models.q_networks import Critics, Network, require_bounded_actions
from kuberl_trainer.replay.buffer import Transitions
from kuberl_trainer.spaces import Spaces


def squashed_sample(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """From means and log standard deviations [N, 2A], a tanh of a Gaussian draw and its log-density (appendix C)."""
    mean, log_std = outputs.chunk(2, 1)
    log_std, noise = log_std.clamp(-20, 2), torch.randn_like(mean)
    drawn = torch.addcmul(mean, noise, log_std.exp())
    log_slope = 2 * (log(2) - drawn - softplus(-2 * drawn))  # log(1 - tanh^2), finite where tanh rounds to 1
    return drawn.tanh(), -(0.5 * noise.square() + 0.5 * log(2 * pi) + log_std + log_slope).sum(1)


class SquashedPolicy(QPolicy[SACSettings]):
    def __init__(self, settings: SACSettings, model: Model, spaces: Spaces) -> None:
        require_bounded_actions(spaces, "sac")
        super().__init__(settings, model, spaces)
        self.actor = Network(spaces, model, 2 * spaces.continuous)

    def act(self, obs: dict[str, Tensor], state: Tensor, first: Tensor, explore: bool) -> Act:
        outputs = self.actor.forward(self.normalizer.forward(obs))
        action = squashed_sample(outputs)[0] if explore else outputs.chunk(2, 1)[0].tanh()
        at_random = explore and self.briefing.env_steps < self.settings.learning_starts
        return Act(action.uniform_(-1, 1) if at_random else action, state, {})


class Temperature(nn.Module):
    def __init__(self, initial: float) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.tensor(log(initial)))


class SAC(QLearning[SACSettings]):
    policy: SquashedPolicy

    def __init__(self, settings: SACSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.policy = self.make_policy(settings, setup.model, setup.spaces)
        self.critics, self.temperature = (
            Critics(setup.spaces, setup.model, 2),
            Temperature(settings.initial_temperature),
        )
        self.target_critics = frozen_copy(self.critics)
        self.modules().to(setup.device)
        self.optimiser, self.actor_optimiser = self.adam(self.critics), self.adam(self.policy.actor)
        self.temperature_optimiser = self.adam(self.temperature)
        self._target_entropy = -setup.spaces.continuous if settings.target_entropy is None else settings.target_entropy
        self._sample, self._assess = setup.compiler(self._sample_actions), setup.compiler(self._values_and_target)
        self._criticise = setup.compiler(self.critics.forward)

    @classmethod
    def make_policy(cls, settings: SACSettings, model: Model, spaces: Spaces) -> SquashedPolicy:
        return SquashedPolicy(settings, model, spaces)

    def _sample_actions(self, obs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        with self.autocast:
            return squashed_sample(self.policy.actor.forward(obs))

    def _values_and_target(self, drawn: Transitions[Tensor], temperature: Tensor) -> tuple[Tensor, Tensor]:
        with self.autocast:
            with torch.no_grad():
                action, log_prob = squashed_sample(self.policy.actor.forward(drawn.next_obs))
                next_value = self.target_critics.forward(drawn.next_obs, action).amin(0) - temperature * log_prob
            return self.critics.forward(drawn.obs, drawn.action), drawn.reward + drawn.discount * next_value

    def learn(self, drawn: Transitions[Tensor], weights: Tensor | None, metrics: Metrics) -> Tensor:
        temperature = self.temperature.log.detach().exp()
        action, log_prob = self._sample(drawn.obs)
        values, target = self._assess(drawn, temperature)
        value_loss = 0.5 * weighted_mean((target - values).square().sum(0), weights)
        gradient_norm = self.optimiser.step(value_loss)

        with self.autocast:
            policy_loss = (temperature * log_prob - self._criticise(drawn.obs, action).amin(0)).mean()
        self.actor_optimiser.step(policy_loss)
        entropy = -log_prob.detach().mean()
        if self.settings.tune_temperature:
            self.temperature_optimiser.step(self.temperature.log * (entropy - self._target_entropy))

        if self.targets_due():
            move_towards(self.target_critics, self.critics, self.settings.tau)
        metrics.add(
            value_loss=value_loss,
            policy_loss=policy_loss,
            entropy=entropy,
            temperature=temperature,
            q_value=values.mean(),
            gradient_norm=gradient_norm,
        )
        return (target - values).abs().mean(0)
