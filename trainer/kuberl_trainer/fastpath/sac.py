"""SAC's steps for its critics and actor, with the gradients written out.

On a CPU, autograd and the copies around it cost as much as the matrix products. sac.py states the losses, and a test
holds the two to the same weights.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from kuberl_trainer.algorithms.optimiser import FlatAdam, flattened
from kuberl_trainer.algorithms.q_learning import weighted_mean
from kuberl_trainer.models.layers import MLP
from kuberl_trainer.models.q_networks import Critics, Network
from kuberl_trainer.models.squashed import noise_for, squashed, squashed_backward
from kuberl_trainer.models.stacked_mlp import Stack, end_to_end, stack_of
from kuberl_trainer.replay.buffer import Transitions


class Stepped(NamedTuple):
    values: Tensor  # [2, N]
    target: Tensor
    log_prob: Tensor
    value_loss: Tensor
    policy_loss: Tensor
    gradient_norm: Tensor


def _stack_of(rows: Tensor, like: MLP) -> Stack:
    return stack_of(rows, like.tensors(), like.activation)


class WrittenOutSteps:
    """For networks whose encoders learn nothing, so that each optimiser's buffer holds MLPs alone."""

    def __init__(self, actor: Network, actor_optimiser: FlatAdam, optimiser: FlatAdam, targets: Critics) -> None:
        self._encode, self._actor_optimiser, self._optimiser = actor.encoder.forward, actor_optimiser, optimiser
        self._target_weights, critic = flattened(list(targets.parameters())), targets.mlps[0]
        assert isinstance(critic, MLP)
        self._actor = _stack_of(actor_optimiser.weights[None], actor.mlp)
        self._actor_twice = _stack_of(actor_optimiser.weights.expand(2, -1), actor.mlp)
        self._critics = _stack_of(optimiser.weights.view(2, -1), critic)
        self._targets = _stack_of(self._target_weights.view(2, -1), critic)

    @torch.no_grad()
    def __call__(self, drawn: Transitions[Tensor], weights: Tensor | None, temperature: Tensor) -> Stepped:
        obs, next_obs, count = self._encode(drawn.obs), self._encode(drawn.next_obs), len(drawn.reward)
        outputs, actor_inputs = self._actor_twice.forward(torch.stack([obs, next_obs]))
        outputs = outputs.mT
        noise = torch.stack([noise_for(outputs[0]), noise_for(outputs[1])])
        (action, next_action), (log_prob, next_log_prob) = squashed(outputs, noise)

        next_value = self._targets.forward(torch.cat([next_obs, next_action], 1))[0].amin((0, 1))
        target = drawn.reward + drawn.discount * (next_value - temperature * next_log_prob)
        values, inputs = self._critics.forward(torch.cat([obs, drawn.action], 1))
        errors = values - target
        slope = (errors if weights is None else errors * weights) / count
        gradient_norm = self._optimiser.descend(end_to_end(self._critics.backward(slope, inputs)[0]))

        promised, inputs = self._critics.forward(torch.cat([obs, action], 1))
        least = promised.amin((0, 1))
        is_least = promised == least
        slope = self._critics.backward(is_least / (is_least.sum(0) * -count), inputs, of_tensors=False)[1]
        of_action = self._critics.of_values(slope)[:, obs.shape[1] :]
        slope = squashed_backward(outputs[0], noise[0], action, of_action, temperature / count)
        gradients, _ = self._actor.backward(slope.T[None], [both[:1] for both in actor_inputs])
        self._actor_optimiser.descend(end_to_end(gradients))

        value_loss = 0.5 * weighted_mean(errors.square().sum((0, 1)), weights)
        policy_loss = (temperature * log_prob - least).mean()
        return Stepped(values.squeeze(1), target, log_prob, value_loss, policy_loss, gradient_norm)

    def move_targets(self, share: float) -> None:
        self._target_weights.lerp_(self._optimiser.weights, share)
