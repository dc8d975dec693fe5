"""Multi-layer perceptrons."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import sqrt
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)

_FEWEST_FOR_SIGMOID = 8192


def _tanh(values: Tensor) -> Tensor:
    """torch's CPU tanh is up to six times slower than its sigmoid, which outweighs three more passes if large."""
    if values.numel() >= _FEWEST_FOR_SIGMOID and values.dtype == torch.float32 and values.device.type == "cpu":
        return values.mul_(2).sigmoid_().mul(2).sub_(1)
    return values.tanh_()


# In place where the gradient needs only the result.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": _tanh,
    "relu": torch.relu_,
    "elu": functional.elu_,
    "gelu": functional.gelu,
    "silu": functional.silu,
}


def orthogonal(layer: Layer, gain: float = sqrt(2)) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class MLP(nn.Module):
    def __init__(
        self, inputs: int, hidden: Sequence[int], outputs: int, activation: str, output_gain: float | None
    ) -> None:
        """With no `output_gain`, every layer keeps torch's own initialisation, as Q-learning's papers have it."""
        super().__init__()
        widths = [inputs, *hidden]
        self._hidden = [nn.Linear(*pair) for pair in pairwise(widths)]
        self.hidden = nn.ModuleList(self._hidden)
        self.output = nn.Linear(widths[-1], outputs)
        if output_gain is not None:
            for layer in self._hidden:
                orthogonal(layer)
            orthogonal(self.output, output_gain)
        self._activation = ACTIVATIONS[activation]

    def forward(self, values: Tensor) -> Tensor:
        """The result is float32 under any autocast, so that losses are."""
        for layer in self._hidden:
            values = self._activation(layer.forward(values))
        return self.output.forward(values).float()
