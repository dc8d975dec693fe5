"""The sizes of DreamerV3's networks, and the layers that they are made of."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.functional import silu

from kuberl_api.algorithms.dreamerv3 import NETWORK_SIZES
from kuberl_trainer.models.linear import apply_linear


class Size(NamedTuple):
    """The dimensions of DreamerV3's networks. `deterministic` is the size of the GRU's state."""

    deterministic: int
    channels: int
    units: int
    layers: int
    latents: int = 32
    classes: int = 32

    @property
    def features(self) -> int:
        return self.deterministic + self.latents * self.classes


SIZES = {name: Size(*numbers) for name, numbers in NETWORK_SIZES.items()}
NORM_EPSILON = 1e-3


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class Dense(nn.Module):
    """An MLP whose layers are linear, layer norm and SiLU. If `outputs` is given, a plain linear layer follows."""

    def __init__(self, inputs: int, units: int, layers: int, outputs: int | None = None, zeroed: bool = False) -> None:
        super().__init__()
        self._pairs = [
            (linear(width, units, bias=False), nn.LayerNorm(units, NORM_EPSILON))
            for width in [inputs, *[units] * (layers - 1)]
        ]
        self.hidden = nn.ModuleList(layer for pair in self._pairs for layer in pair)
        self.output = None if outputs is None else linear(units, outputs)
        if self.output is not None and zeroed:
            nn.init.zeros_(self.output.weight)

    def forward(self, values: Tensor) -> Tensor:
        for layer, norm in self._pairs:
            values = silu(norm(apply_linear(layer, values)))
        if self.output is not None:
            values = apply_linear(self.output, values).float()
        return values
