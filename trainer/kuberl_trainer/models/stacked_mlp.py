"""MLPs of one shape, stacked into batched matrix products, with a manual backward pass for the CPU.

The networks are stacked, so that a thread keeps to one network's rows from kernel to kernel. Within one network, matrix
products and activations share the work out differently, and each waits for the other core's cache.

torch's CPU tanh costs twice the matrix product before it. Here tanh(x) is 2 sigmoid(2x) - 1, with the inner factor
inside the product.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

# A manual backward pass saves a fixed cost in each update, and needs several more copies of the weights.
_MAX_WEIGHTS = 2**21
_MIN_ROWS = 128
_ONE = torch.ones(())


class StackedMLP:
    """G networks. `tensors` are each layer's weights [G, outputs, inputs] and then its biases [G, outputs]."""

    def __init__(self, tensors: list[Tensor], activation: str) -> None:
        self._weights, self.tanh = tensors[::2], activation == "tanh"
        self._hidden = [(bias[:, None], weight.mT) for weight, bias in zip(tensors[:-2:2], tensors[1::2], strict=False)]
        self._last_bias = tensors[-1][:, :, None]

    def forward(self, values: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Map [N, F] or [G, N, F] to the outputs [G, outputs, N]. Also return each layer's input, for `backward`."""
        inputs = [values.expand(len(self._last_bias), -1, -1)]
        for bias, weight in self._hidden:
            inputs.append(self.layer(inputs[-1], weight, bias))
        return self.product(self._weights[-1], inputs[-1].mT).add_(self._last_bias), inputs

    def backward(self, grad: Tensor, inputs: list[Tensor], with_parameters: bool = True) -> tuple[list[Tensor], Tensor]:
        """Given the outputs' gradient, return the gradients of `tensors` and of the first layer's pre-activations."""
        grad, gradients = grad.mT, []
        for layer in reversed(range(len(inputs))):
            layer_input, weight = inputs[layer], self._weights[layer]
            if with_parameters:
                # A product whose result has few columns is several times slower than its transpose.
                thin = layer_input.shape[2] < grad.shape[2]
                gradients += [
                    grad.sum(1),
                    self.product(layer_input.mT, grad).mT if thin else self.product(grad.mT, layer_input),
                ]
            if layer:
                grad = self.layer_backward(grad, weight, layer_input)
        return gradients[::-1], grad

    def input_gradient(self, grad_first_layer: Tensor) -> Tensor:
        """Return the gradient [N, F] of an input that all the networks share."""
        return self.product(self._weights[0].mT, grad_first_layer.mT).sum(0).T

    # `fastpath/native_mlp.py` overrides these three.

    def product(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.bmm(left, right)

    def layer(self, values: Tensor, transposed_weight: Tensor, bias: Tensor) -> Tensor:
        """Return a hidden layer's activations."""
        factor = 1 + self.tanh
        sums = torch.baddbmm(bias, values, transposed_weight, beta=factor, alpha=factor)
        return sums.sigmoid_().lerp_(_ONE, -1) if self.tanh else sums.relu_()

    def layer_backward(self, grad: Tensor, weight: Tensor, layer_input: Tensor) -> Tensor:
        """Take the gradient of a layer's pre-activations to that of the layer before."""
        grad = grad * weight if weight.shape[1] == 1 else torch.bmm(grad, weight)
        if self.tanh:
            torch.ops.aten.tanh_backward.grad_input(grad, layer_input, grad_input=grad)
        else:
            torch.ops.aten.threshold_backward.grad_input(grad, layer_input, 0, grad_input=grad)
        return grad


def can_stack(tensors: list[Tensor], activation: str) -> bool:
    return activation in ("tanh", "relu") and sum(tensor.numel() for tensor in tensors) <= _MAX_WEIGHTS


def stacked_tensors(rows: Tensor, like: list[Tensor]) -> list[Tensor]:
    """Return a stack's tensors as views of `rows`. Each row holds one network's flattened tensors."""
    parts = rows.split([tensor.numel() for tensor in like], 1)
    return [part.unflatten(1, tensor.shape) for part, tensor in zip(parts, like, strict=True)]


def flat_gradient(gradients: list[Tensor]) -> Tensor:
    """Flatten a stack's gradients into the order of its rows."""
    return torch.cat([gradient.flatten(1) for gradient in gradients], 1).view(-1)


def suits_tanh_network(values: Tensor) -> bool:
    if torch.compiler.is_compiling() or values.device != _ONE.device or torch.is_autocast_enabled("cpu"):
        return False
    return values.dtype == _ONE.dtype and values.numel() >= _MIN_ROWS * values.shape[-1]


def tanh_network(values: Tensor, tensors: list[Tensor]) -> Tensor:
    """Run one tanh MLP as a single autograd node."""
    outputs: Tensor = _TanhNetwork.apply(values.flatten(0, -2), *tensors)  # type: ignore[no-untyped-call]
    return outputs if values.dim() == 2 else outputs.unflatten(0, values.shape[:-1])


class _TanhNetwork(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, *tensors: Tensor) -> Tensor:
        stack = ctx.stack = StackedMLP([tensor[None] for tensor in tensors], "tanh")
        outputs, inputs = stack.forward(values)
        ctx.save_for_backward(*inputs, *tensors[::2])  # the weights, so that autograd notices a change to them
        return outputs[0].T

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        gradients, grad = ctx.stack.backward(grad.T[None], saved[: len(saved) // 2])
        return (ctx.stack.input_gradient(grad) if ctx.needs_input_grad[0] else None), *(each[0] for each in gradients)
