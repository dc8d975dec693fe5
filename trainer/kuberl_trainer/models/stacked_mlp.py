"""The forward and backward passes of MLPs of one shape, written out for a CPU.

The networks are stacked, so that a thread keeps to one network's rows from kernel to kernel. Within one network, matrix
products and activations share the work out differently, and each waits for the other core's cache.

torch's CPU tanh costs twice the matrix product before it. Here tanh(x) is 2 sigmoid(2x) - 1, with the inner factor
inside the product.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

WRITTEN_OUT = ("tanh", "relu")
_FEWEST_ROWS = 128
_ONE = torch.ones(())


class Stack:
    """G networks. `tensors` are each layer's weights [G, outputs, inputs] and then its biases [G, outputs]."""

    def __init__(self, tensors: list[Tensor], activation: str) -> None:
        self._weights, self._tanh = tensors[::2], activation == "tanh"
        self._hidden = [(bias[:, None], weight.mT) for weight, bias in zip(tensors[:-2:2], tensors[1::2], strict=False)]
        self._last_bias = tensors[-1][:, :, None]

    def forward(self, values: Tensor) -> tuple[Tensor, list[Tensor]]:
        """From [N, F] or [G, N, F], the outputs [G, outputs, N], and each layer's inputs for `backward`."""
        inputs, factor = [values.expand(len(self._last_bias), -1, -1)], 1 + self._tanh
        for bias, weight in self._hidden:
            sums = torch.baddbmm(bias, inputs[-1], weight, beta=factor, alpha=factor)
            inputs.append(sums.sigmoid_().lerp_(_ONE, -1) if self._tanh else sums.relu_())
        return torch.baddbmm(self._last_bias, self._weights[-1], inputs[-1].mT), inputs

    def backward(self, slope: Tensor, inputs: list[Tensor], of_tensors: bool = True) -> tuple[list[Tensor], Tensor]:
        """From the outputs' gradient, those of `tensors` and of the first layer's sums."""
        slope, gradients = slope.mT, []
        for layer in reversed(range(len(inputs))):
            seen, weight = inputs[layer], self._weights[layer]
            if of_tensors:
                # A product whose result has few columns is several times slower than its transpose.
                thin = seen.shape[2] < slope.shape[2]
                gradients += [slope.sum(1), torch.bmm(seen.mT, slope).mT if thin else torch.bmm(slope.mT, seen)]
            if layer:
                slope = slope * weight if weight.shape[1] == 1 else torch.bmm(slope, weight)
                if self._tanh:
                    torch.ops.aten.tanh_backward.grad_input(slope, seen, grad_input=slope)
                else:
                    torch.ops.aten.threshold_backward.grad_input(slope, seen, 0, grad_input=slope)
        return gradients[::-1], slope

    def of_values(self, of_first_sums: Tensor) -> Tensor:
        """The gradient [N, F] of values that all the networks share."""
        return torch.bmm(self._weights[0].mT, of_first_sums.mT).sum(0).T


def stack_of(rows: Tensor, like: list[Tensor], activation: str) -> Stack:
    """Of views of `rows`, each of which holds one network's tensors end to end."""
    parts = rows.split([tensor.numel() for tensor in like], 1)
    return Stack([part.unflatten(1, tensor.shape) for part, tensor in zip(parts, like, strict=True)], activation)


def end_to_end(gradients: list[Tensor]) -> Tensor:
    """A stack's gradients, laid out as its rows are, and flat."""
    return torch.cat([gradient.flatten(1) for gradient in gradients], 1).view(-1)


def suits_tanh_network(values: Tensor) -> bool:
    if torch.compiler.is_compiling() or values.device != _ONE.device or torch.is_autocast_enabled("cpu"):
        return False
    return values.dtype == _ONE.dtype and values.numel() >= _FEWEST_ROWS * values.shape[-1]


def tanh_network(values: Tensor, tensors: list[Tensor]) -> Tensor:
    """One network, under autograd."""
    outputs: Tensor = _TanhNetwork.apply(values.flatten(0, -2), *tensors)  # type: ignore[no-untyped-call]
    return outputs if values.dim() == 2 else outputs.unflatten(0, values.shape[:-1])


class _TanhNetwork(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, *tensors: Tensor) -> Tensor:
        stack = ctx.stack = Stack([tensor[None] for tensor in tensors], "tanh")
        outputs, inputs = stack.forward(values)
        ctx.save_for_backward(*inputs, *tensors[::2])  # the weights, so that autograd notices a change to them
        return outputs[0].T

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        gradients, slope = ctx.stack.backward(slope.T[None], saved[: len(saved) // 2])
        return (ctx.stack.of_values(slope) if ctx.needs_input_grad[0] else None), *(each[0] for each in gradients)
