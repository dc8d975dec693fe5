"""A tanh MLP's forward and backward passes for a CPU, written out.

torch's CPU tanh costs twice the matrix product before it. Here tanh(x) is 2 sigmoid(2x) - 1, with the inner factor
inside the product, and neither pass makes a temporary.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_FEWEST_ROWS = 128
_ONE = torch.ones(())


def suits_tanh_network(values: Tensor) -> bool:
    if torch.compiler.is_compiling() or values.device != _ONE.device or torch.is_autocast_enabled("cpu"):
        return False
    return values.dtype == _ONE.dtype and values.numel() >= _FEWEST_ROWS * values.shape[-1]


def tanh_network(values: Tensor, parameters: list[Tensor]) -> Tensor:
    """`parameters` are each layer's weight and then its bias. The last layer has no activation."""
    outputs: Tensor = _TanhNetwork.apply(values.flatten(0, -2), *parameters)  # type: ignore[no-untyped-call]
    return outputs if values.dim() == 2 else outputs.unflatten(0, values.shape[:-1])


class _TanhNetwork(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, *parameters: Tensor) -> Tensor:
        weights, biases, inputs = parameters[::2], parameters[1::2], [values]
        for weight, bias in zip(weights[:-1], biases, strict=False):
            inputs.append(torch.addmm(bias, inputs[-1], weight.T, beta=2, alpha=2).sigmoid_().lerp_(_ONE, -1))
        ctx.save_for_backward(*inputs, *weights)
        return torch.addmm(biases[-1][:, None], weights[-1], inputs[-1].T).T

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        saved, gradients = ctx.saved_tensors, []
        depth = len(saved) // 2
        for layer in reversed(range(depth)):
            inputs, weight = saved[layer], saved[depth + layer]
            # A product whose result has few columns is several times slower than its transpose.
            thin = inputs.shape[1] < slope.shape[1]
            gradients += [slope.sum(0), (inputs.T @ slope).T if thin else slope.T @ inputs]
            if layer:
                slope = slope @ weight
                torch.ops.aten.tanh_backward.grad_input(slope, inputs, grad_input=slope)
        return (slope @ saved[depth] if ctx.needs_input_grad[0] else None), *reversed(gradients)
