"""Multi-layer perceptrons, and the functions that networks apply to their outputs."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import sqrt
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from kuberl_trainer.models.linear import apply_linear
from kuberl_trainer.models.stacked_mlp import suits_tanh_network, tanh_network

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)

# In place where the gradient needs only the result.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh_,
    "relu": torch.relu_,
    "elu": functional.elu_,
    "gelu": functional.gelu,
    "silu": functional.silu,
}


def clamped(values: Tensor, low: float, high: float | None = None) -> Tensor:
    """Clamp the values. One that equals a bound keeps its whole gradient, which `clamp` drops in torch 2.14."""
    limited = values.detach().clamp(low, high)
    return torch.where(limited == values, values, limited) if values.requires_grad else limited


def orthogonal(layer: Layer, gain: float = sqrt(2)) -> Layer:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class MLP(nn.Module):
    """Linear layers with an activation after each hidden one, and optionally layer normalisation before it."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        activation: str,
        output_gain: float | None,
        layer_norm: bool | None = None,
    ) -> None:
        """Layers are initialised orthogonally. With no `output_gain`, they keep torch's default, as in Q-learning."""
        super().__init__()
        widths = [inputs, *hidden]
        self._hidden = [nn.Linear(*pair) for pair in pairwise(widths)]
        self.hidden = nn.ModuleList(self._hidden)
        self.output = nn.Linear(widths[-1], outputs)
        self._norms = [nn.LayerNorm(width) for width in hidden] if layer_norm else []
        self.norms = nn.ModuleList(self._norms)
        if output_gain is not None:
            for layer in self._hidden:
                orthogonal(layer)
            orthogonal(self.output, output_gain)
        self.activation, self.layers = activation, [*self._hidden, self.output]

    def forward(self, values: Tensor) -> Tensor:
        """The result is float32 even under autocast, so that losses are computed in float32."""
        if self.activation == "tanh" and self._hidden and not self._norms and suits_tanh_network(values):
            return tanh_network(values, self.tensors())
        for index, layer in enumerate(self._hidden):
            values = apply_linear(layer, values)
            values = ACTIVATIONS[self.activation](self._norms[index].forward(values) if self._norms else values)
        return self.output.forward(values).float()

    def tensors(self) -> list[Tensor]:
        return [tensor for layer in self.layers for tensor in (layer.weight, layer.bias)]
