"""PPO with a manual backward pass, for small MLPs on a CPU. `algorithms/ppo.py` defines the loss that it follows."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from kuberl_api.algorithms.ppo import PPOSettings
from kuberl_trainer.algorithms.base import Setup
from kuberl_trainer.algorithms.ppo import PPO, PreparedBatch
from kuberl_trainer.fastpath.native_mlp import fastest_stack, prefers_stack, suits_fast_path
from kuberl_trainer.fastpath.native_ppo import NativePPO, suits_native_ppo
from kuberl_trainer.models.actor_critic import Actor, Critic
from kuberl_trainer.models.distributions import Distribution
from kuberl_trainer.models.stacked_mlp import can_stack, flat_gradient
from kuberl_trainer.spaces import MASK


class FastPPO(PPO):
    """Falls back to autograd for any model or loss that the manual backward pass does not cover."""

    def __init__(self, settings: PPOSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.native: NativePPO | None = None
        self.stacked: _StackedActorCritic | None = None
        if not _is_covered(settings, setup, self.policy):
            return
        if suits_native_ppo(self.policy, setup.spaces, self.optimiser.weights, setup.plan.minibatch_size):
            self.native = NativePPO(self.policy, self.critic, setup.spaces, self.optimiser.weights)
        elif prefers_stack(setup) and _needs_little_padding(self.policy):
            self.stacked = _StackedActorCritic(self.policy, self.critic, self.optimiser.weights)
        if self.native or self.stacked:  # a trace would not see the native kernel
            self._run_update = self._update_minibatch

    def _step(self, batch: PreparedBatch, indices: Tensor) -> dict[str, Tensor]:
        if self.native is not None:
            coefficients = float(self.entropy_weight), self.settings.value_coefficient
            gradient, terms = self.native.gradient(batch, indices, float(self._clip_range), *coefficients)
            return {**terms, "gradient_norm": self.optimiser.descend(gradient)}
        if self.stacked is None:
            return super()._step(batch, indices)
        with torch.no_grad():
            (old_log_prob, advantage, target), (obs, action) = batch.numbers_of(indices), batch.steps_of(indices)
            distribution, value = self.stacked.forward(self.policy.encoder.forward(obs), obs.get(MASK))
            log_ratio, count = distribution.log_prob(action) - old_log_prob, len(action)
            gradient = self.stacked.backward(
                action,
                grad_log_prob=_surrogate_backward(log_ratio, advantage, float(self._clip_range)),
                grad_entropy=-float(self.entropy_weight) / count,
                grad_value=(value - target).mul_(2 * self.settings.value_coefficient / count),
            )
            terms = self._terms(distribution, log_ratio, advantage, value, target)
        return {**terms, "gradient_norm": self.optimiser.descend(gradient)}


def _is_covered(settings: PPOSettings, setup: Setup, actor: Actor) -> bool:
    model, mlp = setup.model, actor.mlp
    plain_loss = not (settings.value_clip_range or settings.bounds_coefficient or settings.symmetry)
    plain_model = not (model.critic or model.layer_norm or model.state_dependent_std) and actor.core is None
    return suits_fast_path(setup) and plain_loss and plain_model and can_stack(mlp.tensors(), mlp.activation)


def _needs_little_padding(actor: Actor) -> bool:
    """In a stack, the critic's last layer is padded to the width of the actor's, which must not outweigh the rest."""
    return actor.mlp.output.out_features <= actor.mlp.output.in_features


class _StackedActorCritic:
    """The actor's and the critic's MLPs as one stack. `weights` is the optimiser's flat buffer."""

    def __init__(self, actor: Actor, critic: Critic, weights: Tensor) -> None:
        self._head, self._weights = actor.head, weights
        pairs = zip(actor.mlp.tensors(), critic.mlp.tensors(), strict=True)
        offsets = torch.cat([pad_sequence(list(map(_offsets, pair)), True, -1).flatten(1) for pair in pairs], 1)
        self._rows = weights.new_empty(offsets.shape)
        self._stack = fastest_stack(self._rows, actor.mlp.tensors(), actor.mlp.activation)
        # Padding may hold any weight: its outputs are never read, and their gradient is zero.
        self._into_rows = offsets.view(-1).clamp(min=0)
        self._out_of_rows = offsets.view(-1).argsort()[int((offsets < 0).sum()) :]

    def forward(self, features: Tensor, mask: Tensor | None) -> tuple[Distribution, Tensor]:
        torch.index_select(self._weights, 0, self._into_rows, out=self._rows.view(-1))
        self._outputs, self._inputs = self._stack.forward(features)
        self._distribution, self._mask = self._head.forward(self._outputs[0].T, mask), mask
        return self._distribution, self._outputs[1, 0]

    def backward(self, action: Tensor, grad_log_prob: Tensor, grad_entropy: float, grad_value: Tensor) -> Tensor:
        """Return the gradient of `weights` for the last `forward`. It starts with that of `log_std`, if any."""
        grad = torch.zeros_like(self._outputs)
        grad[0], grad_log_std = _distribution_backward(self._distribution, action, grad_log_prob, grad_entropy)
        grad[1, 0] = grad_value
        if self._mask is not None:
            grad[0, : self._mask.shape[1]] *= self._mask.T
        gradient = flat_gradient(self._stack.backward(grad, self._inputs)[0]).index_select(0, self._out_of_rows)
        return gradient if grad_log_std is None else torch.cat([grad_log_std, gradient])


def _offsets(view: Tensor) -> Tensor:
    """Return the position of each of a view's elements in its buffer."""
    return torch.arange(view.numel()).view_as(view) + int(view.storage_offset())


def _surrogate_backward(log_ratio: Tensor, advantage: Tensor, clip_range: float) -> Tensor:
    """Return the gradient of `clipped_surrogate`'s loss with respect to `log_ratio`."""
    ratio = log_ratio.exp()
    unclipped = ratio * advantage
    clipped = ratio.clamp_(1 - clip_range, 1 + clip_range).mul_(advantage)
    return unclipped.mul_(unclipped <= clipped).div_(-len(unclipped))


def _distribution_backward(
    distribution: Distribution, action: Tensor, grad_log_prob: Tensor, grad_entropy: float
) -> tuple[Tensor, Tensor | None]:
    """Return the gradient of the logits and means [width, N], and that of a `log_std` which all rows share."""
    rows, start, grad_log_std = [], 0, None
    for table in distribution.log_probabilities:
        choice, start = action[None, :, start : start + table.shape[2]].long(), start + table.shape[2]
        probs, grad_chosen = table.exp(), grad_log_prob.view(1, -1, 1)
        grad_all = grad_chosen + grad_entropy * (table - (probs * table).sum(0)) if grad_entropy else grad_chosen
        grad_logits = probs.mul_(-grad_all).scatter_add_(0, choice, grad_chosen.expand_as(choice))
        rows.append(grad_logits.permute(2, 0, 1).flatten(0, 1))
    if distribution.mean is not None:
        inverse_std = (-distribution.log_std).exp()
        z_score = (action[:, start:] - distribution.mean) * inverse_std
        rows.append((z_score * inverse_std).T * grad_log_prob)
        grad_log_std = grad_log_prob @ z_score.square_().sub_(1) + grad_entropy * len(action)
    return rows[0] if len(rows) == 1 else torch.cat(rows), grad_log_std
