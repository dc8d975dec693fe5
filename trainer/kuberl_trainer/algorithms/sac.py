"""Soft actor-critic with a tuned temperature (Haarnoja et al., arXiv:1812.05905).

Actions, and so their densities, are on the scale where the bounds are -1 and 1. The entropy target and the
temperature therefore mean the same whatever the environment's bounds are.
"""

from math import log

import torch
from torch import Tensor, nn

from kuberl_api.algorithms.q_learning import SACSettings
from kuberl_api.spec import Model
from kuberl_trainer.algorithms.base import Metrics, Setup
from kuberl_trainer.algorithms.off_policy import frozen_copy, move_towards
from kuberl_trainer.algorithms.q_learning import QLearning, QPolicy, weighted_mean
from kuberl_trainer.fastpath.sac import Stepped, WrittenOutSteps
from kuberl_trainer.models.policy import Act
from kuberl_trainer.models.q_networks import Critics, Network, require_bounded_actions
from kuberl_trainer.models.squashed import noise_for, squashed, squashed_action
from kuberl_trainer.replay.buffer import Transitions
from kuberl_trainer.spaces import Spaces


def squashed_sample(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """From means and log standard deviations [N, 2A], an action and its log-density."""
    return squashed(outputs, noise_for(outputs))


class SquashedPolicy(QPolicy[SACSettings]):
    def __init__(self, settings: SACSettings, model: Model, spaces: Spaces) -> None:
        require_bounded_actions(spaces, "sac")
        super().__init__(settings, model, spaces)
        self.actor = Network(spaces, model, 2 * spaces.continuous)

    def act(self, obs: dict[str, Tensor], state: Tensor, first: Tensor, explore: bool) -> Act:
        outputs = self.actor.forward(self.normalizer.forward(obs))
        action = squashed_action(outputs, noise_for(outputs)) if explore else outputs.chunk(2, 1)[0].tanh()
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
        networks = self.policy.actor, self.actor_optimiser, self.optimiser, self.target_critics
        plain = type(self) is SAC and setup.plain_cpu and self.policy.actor.mlp.can_be_written_out
        self._written_out = WrittenOutSteps(*networks) if plain else None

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

    def _step_networks(self, drawn: Transitions[Tensor], weights: Tensor | None, temperature: Tensor) -> Stepped:
        action, log_prob = self._sample(drawn.obs)
        values, target = self._assess(drawn, temperature)
        value_loss = 0.5 * weighted_mean((target - values).square().sum(0), weights)
        gradient_norm = self.optimiser.step(value_loss)

        with self.autocast:
            policy_loss = (temperature * log_prob - self._criticise(drawn.obs, action).amin(0)).mean()
        self.actor_optimiser.step(policy_loss)
        return Stepped(values, target, log_prob, value_loss, policy_loss, gradient_norm)

    def learn(self, drawn: Transitions[Tensor], weights: Tensor | None, metrics: Metrics) -> Tensor:
        temperature = self.temperature.log.detach().exp()
        stepped = (self._written_out or self._step_networks)(drawn, weights, temperature)
        entropy = -stepped.log_prob.detach().mean()
        if self.settings.tune_temperature:  # the gradient of log(temperature) * (entropy - target)
            self.temperature_optimiser.descend((entropy - self._target_entropy).view(1))

        if self.targets_due():
            if self._written_out:
                self._written_out.move_targets(self.settings.tau)
            else:
                move_towards(self.target_critics, self.critics, self.settings.tau)
        metrics.add(
            value_loss=stepped.value_loss,
            policy_loss=stepped.policy_loss,
            entropy=entropy,
            temperature=temperature,
            q_value=stepped.values.mean(),
            gradient_norm=stepped.gradient_norm,
        )
        return (stepped.target - stepped.values).abs().mean(0)
