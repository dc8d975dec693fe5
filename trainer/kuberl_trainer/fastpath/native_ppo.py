"""Computes PPO's gradient for a minibatch in one call of `ppo.c`, where torch would need about a hundred."""

import struct
from math import ceil

import torch
from torch import Tensor

from kuberl_trainer.algorithms.ppo import PreparedBatch
from kuberl_trainer.fastpath import native
from kuberl_trainer.models.actor_critic import Actor, Critic
from kuberl_trainer.spaces import Spaces

_BLOCK_ROWS = 256
_MOST_SUMS = 2**21  # each block has a gradient of its own, which pays only while they all fit in a cache
_TERMS = "policy_loss", "value_loss", "entropy", "approx_kl", "clipfrac"
_MINIBATCH = struct.Struct("7q3P3q6P3f0q")  # the layout of `Minibatch` in ppo.c


def suits_native_ppo(actor: Actor, spaces: Spaces, weights: Tensor, minibatch_size: int) -> bool:
    """Whether the kernel covers a model that `FastPPO` covers: it reads one vector, and knows no action masks."""
    leaf, *other_leaves = spaces.observation
    reads_one_vector = not other_leaves and leaf.stored_dtype == "float32" and leaf.key in (actor.vector_keys or ())
    is_small = len(weights) * ceil(minibatch_size / _BLOCK_ROWS) <= _MOST_SUMS
    return bool(native.kernels() and reads_one_vector and is_small)


class NativePPO:
    """`weights` is the optimiser's flat buffer, of which the networks' parameters are views."""

    def __init__(self, actor: Actor, critic: Critic, spaces: Spaces, weights: Tensor) -> None:
        self._layers = torch.tensor(
            [
                (layer.in_features, layer.out_features, layer.weight.storage_offset(), layer.bias.storage_offset())
                for layer in (*actor.mlp.layers, *critic.mlp.layers)
            ]
        )
        self._options, self._weights = torch.tensor(spaces.choices, dtype=torch.int64), weights
        self._widths = actor.width, spaces.action_width
        depth, is_tanh = len(actor.mlp.layers), actor.mlp.activation == "tanh"
        self._scratch_size = (depth + 3) * _BLOCK_ROWS * int(self._layers[:, :2].max())  # see `slot` in ppo.c
        sizes = depth, is_tanh, len(spaces.choices), spaces.continuous, len(weights), _BLOCK_ROWS, self._scratch_size
        self._model = *sizes, self._layers.data_ptr(), self._options.data_ptr(), native.address(weights)

    def gradient(
        self, batch: PreparedBatch, indices: Tensor, clip_range: float, entropy_weight: float, value_weight: float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the gradient of `weights`, and the terms of the loss."""
        library, steps, threads = native.kernels(), batch.numbers.shape[2], torch.get_num_threads()
        inputs = [each.contiguous() for each in (*batch.obs.values(), batch.action, batch.numbers)]
        if library is None or [each.numel() for each in inputs] != [steps * width for width in (*self._widths, 3)]:
            raise ValueError(f"The native kernel cannot read a batch of {[tuple(each.shape) for each in inputs]}.")
        indices, scratch = indices.contiguous(), self._weights.new_empty(threads, self._scratch_size)
        sums = self._weights.new_zeros(ceil(len(indices) / _BLOCK_ROWS), len(self._weights) + len(_TERMS))
        addresses = (
            *map(native.address, inputs),
            native.address(indices, torch.int64),
            scratch.data_ptr(),
            sums.data_ptr(),
        )
        settings = clip_range, entropy_weight, value_weight
        if not library.ppo_gradient(_MINIBATCH.pack(*self._model, steps, len(indices), threads, *addresses, *settings)):
            raise IndexError(f"A minibatch names a step outside its batch of {steps}.")
        total = sums.sum(0)
        return total[: -len(_TERMS)], dict(zip(_TERMS, total[-len(_TERMS) :].unbind(), strict=True))
