"""SAC with a manual backward pass, for small MLPs on a CPU. `algorithms/sac.py` defines the losses that it follows.

At that size, autograd and the copies around it cost as much as the matrix products.
"""

import torch
from torch import Tensor

from kuberl_api.algorithms.q_learning import SACSettings
from kuberl_trainer.algorithms.base import Setup
from kuberl_trainer.algorithms.optimiser import FlatAdam, flattened
from kuberl_trainer.algorithms.q_learning import weighted_mean
from kuberl_trainer.algorithms.sac import SAC, StepResult
from kuberl_trainer.fastpath.native_mlp import fastest_stack, prefers_stack, suits_fast_path
from kuberl_trainer.models.layers import MLP
from kuberl_trainer.models.q_networks import Critics, Network
from kuberl_trainer.models.squashed import LOG_STD_RANGE, noise_for, squashed
from kuberl_trainer.models.stacked_mlp import StackedMLP, can_stack, flat_gradient
from kuberl_trainer.models.value_heads import Backup
from kuberl_trainer.replay.buffer import Transitions


class FastSAC(SAC):
    """Falls back to autograd for any model or loss that the manual backward pass does not cover."""

    def __init__(self, settings: SACSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        actor = self.policy.actor
        model = setup.model
        plain = not (model.critic or model.layer_norm or settings.distributional or settings.average_critics)
        suitable = suits_fast_path(setup) and prefers_stack(setup)
        covered = suitable and plain and can_stack(actor.mlp.tensors(), actor.mlp.activation)
        networks = actor, self.actor_optimiser, self.optimiser, self.target_critics
        self.stacked = _StackedNetworks(*networks) if covered else None
        if covered:  # a trace would not see the native kernel
            self._run_update = self._normalize_and_learn

    def _step_networks(self, batch: Transitions[Tensor], weights: Tensor | None, temperature: Tensor) -> StepResult:
        step = super()._step_networks if self.stacked is None else self.stacked.step
        return step(batch, weights, temperature)

    def _update_targets(self) -> None:
        if self.stacked is None:
            super()._update_targets()
        else:
            self.stacked.update_targets(self.settings.tau)


class _StackedNetworks:
    """Views of the optimisers' buffers as stacked MLPs. The encoders must have no parameters."""

    def __init__(self, actor: Network, actor_optimiser: FlatAdam, optimiser: FlatAdam, targets: Critics) -> None:
        self._encode, self._actor_optimiser, self._optimiser = actor.encoder.forward, actor_optimiser, optimiser
        self._target_weights, critic = flattened(list(targets.parameters())), targets.mlps[0]
        assert isinstance(critic, MLP)
        self._actor = _stack_of(actor_optimiser.weights[None], actor.mlp)
        self._actor_twice = _stack_of(actor_optimiser.weights.expand(2, -1), actor.mlp)
        self._critics = _stack_of(optimiser.weights.view(2, -1), critic)
        self._targets = _stack_of(self._target_weights.view(2, -1), critic)

    @torch.no_grad()
    def step(self, batch: Transitions[Tensor], weights: Tensor | None, temperature: Tensor) -> StepResult:
        obs, next_obs, count = self._encode(batch.obs), self._encode(batch.next_obs), len(batch.reward)
        outputs, actor_inputs = self._actor_twice.forward(torch.stack([obs, next_obs]))
        outputs = outputs.mT
        noise = torch.stack([noise_for(outputs[0]), noise_for(outputs[1])])
        (action, next_action), (log_prob, next_log_prob) = squashed(outputs, noise)

        next_value = self._targets.forward(torch.cat([next_obs, next_action], 1))[0].amin((0, 1))
        target = batch.reward + batch.discount * (next_value - temperature * next_log_prob)
        values, inputs = self._critics.forward(torch.cat([obs, batch.action], 1))
        errors = values - target
        grad = (errors if weights is None else errors * weights) / count
        gradient_norm = self._optimiser.descend(flat_gradient(self._critics.backward(grad, inputs)[0]))

        q, inputs = self._critics.forward(torch.cat([obs, action], 1))
        min_q = q.amin((0, 1))
        is_min = q == min_q
        grad = self._critics.backward(is_min / (is_min.sum(0) * -count), inputs, with_parameters=False)[1]
        grad_action = self._critics.input_gradient(grad)[:, obs.shape[1] :]
        grad = _squashed_backward(outputs[0], noise[0], action, grad_action, temperature / count)
        gradients, _ = self._actor.backward(grad.T[None], [both[:1] for both in actor_inputs])
        self._actor_optimiser.descend(flat_gradient(gradients))

        backup = Backup(values.squeeze(1), target, 0.5 * errors.square().sum((0, 1)))
        policy_loss = (temperature * log_prob - min_q).mean()
        return StepResult(backup, log_prob, weighted_mean(backup.losses, weights), policy_loss, gradient_norm)

    def update_targets(self, tau: float) -> None:
        self._target_weights.lerp_(self._optimiser.weights, tau)


def _stack_of(rows: Tensor, like: MLP) -> StackedMLP:
    return fastest_stack(rows, like.tensors(), like.activation)


def _squashed_backward(
    outputs: Tensor, noise: Tensor, action: Tensor, grad_action: Tensor, grad_log_prob: Tensor
) -> Tensor:
    """Return the gradient of `squashed`'s `outputs`. `grad_log_prob` is one number for all rows."""
    unclamped = outputs.chunk(2, -1)[1]
    log_std = unclamped.clamp(*LOG_STD_RANGE)
    grad_mean = torch.ops.aten.tanh_backward.default(grad_action, action).addcmul_(action, grad_log_prob, value=2)
    grad_log_std = (grad_mean * noise).mul_(log_std.exp()).sub_(grad_log_prob).mul_(log_std == unclamped)
    return torch.cat([grad_mean, grad_log_std], -1)
