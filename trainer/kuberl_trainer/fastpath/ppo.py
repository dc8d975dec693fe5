"""PPO's actor and critic as one stack of plain MLPs, with the gradients written out.

ppo.py states the loss, and a test holds the two ways to the same weights.
"""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from kuberl_trainer.models.actor_critic import Actor, Critic
from kuberl_trainer.models.distributions import Distribution
from kuberl_trainer.models.stacked_mlp import end_to_end, stack_of


def can_be_written_out(actor: Actor) -> bool:
    # The critic's last layer is padded to the width of the actor's, which must not outweigh the rest.
    last = actor.mlp.output
    return actor.core is None and actor.mlp.can_be_written_out and last.out_features <= last.in_features


class WrittenOutHeads:
    """`weights` is the optimiser's buffer. Use it with autograd off, and call `backward` after `forward`."""

    def __init__(self, actor: Actor, critic: Critic, weights: Tensor) -> None:
        self._head, self._weights = actor.head, weights
        pairs = zip(actor.mlp.tensors(), critic.mlp.tensors(), strict=True)
        places = torch.cat([pad_sequence(list(map(_places, pair)), True, -1).flatten(1) for pair in pairs], 1)
        self._rows = weights.new_empty(places.shape)
        self._stack = stack_of(self._rows, actor.mlp.tensors(), actor.mlp.activation)
        # Padding may hold any weight: its outputs are never read, and their gradient is zero.
        self._into_rows, self._out_of_rows = places.view(-1).clamp(min=0), places.view(-1).argsort()
        self._out_of_rows = self._out_of_rows[int((places < 0).sum()) :]

    def forward(self, features: Tensor, mask: Tensor | None) -> tuple[Distribution, Tensor]:
        torch.index_select(self._weights, 0, self._into_rows, out=self._rows.view(-1))
        self._outputs, self._inputs = self._stack.forward(features)
        self._distribution, self._mask = self._head.forward(self._outputs[0].T, mask), mask
        return self._distribution, self._outputs[1, 0]

    def backward(self, action: Tensor, of_log_prob: Tensor, of_entropy: float, of_value: Tensor) -> Tensor:
        """The gradient of `weights`, which begin with the Gaussian's spread if there is one."""
        slope = torch.zeros_like(self._outputs)
        (slope[0], of_log_std), slope[1, 0] = self._distribution.backward(action, of_log_prob, of_entropy), of_value
        if self._mask is not None:
            slope[0, : self._mask.shape[1]] *= self._mask.T
        gradient = end_to_end(self._stack.backward(slope, self._inputs)[0]).index_select(0, self._out_of_rows)
        return gradient if of_log_std is None else torch.cat([of_log_std, gradient])


def _places(view: Tensor) -> Tensor:
    """Where each of its numbers lies in its buffer."""
    return torch.arange(view.numel()).view_as(view) + int(view.storage_offset())
