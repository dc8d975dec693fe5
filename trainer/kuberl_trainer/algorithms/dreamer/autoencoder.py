"""DreamerV3's encoder and decoder, for vectors and images."""

from itertools import pairwise
from math import ceil, log2

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, silu

from kuberl_trainer.algorithms.dreamer.layers import NORM_EPSILON, Dense, Size, linear
from kuberl_trainer.algorithms.dreamer.maths import symlog
from kuberl_trainer.models.encoders import Encoder
from kuberl_trainer.models.images import channels_first
from kuberl_trainer.spaces import Leaf, Spaces

_SMALLEST_SIDE, _LARGEST_SIDE = 4, 64
_VECTOR = "vector"


class Targets(nn.Module):
    """Converts observations to the form that the encoder reads and the decoder predicts.

    Each image becomes a square of 8 to 64 pixels, with values from -0.5 to 0.5. All other leaves become one vector, in
    symlog units.
    """

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        self._images = [leaf for leaf in spaces.inputs if leaf.kind == "image"]
        others = tuple(leaf for leaf in spaces.inputs if leaf.kind != "image")
        self.flatten = Encoder(spaces.model_copy(update={"observation": others}), "auto")
        self.shapes = {leaf.key: _square(leaf) for leaf in self._images} | (
            {_VECTOR: (self.flatten.width,)} if others else {}
        )

    def forward(self, obs: dict[str, Tensor]) -> dict[str, Tensor]:
        targets = {}
        for leaf in self._images:
            pixels, size = channels_first(obs[leaf.key]) / (leaf.high[0] or 1) - 0.5, self.shapes[leaf.key][1:]
            targets[leaf.key] = pixels if pixels.shape[2:] == size else interpolate(pixels, size, mode="area")
        return targets | ({_VECTOR: symlog(self.flatten(obs))} if _VECTOR in self.shapes else {})


def _square(leaf: Leaf) -> tuple[int, ...]:
    _, channels, *sides = channels_first(torch.zeros(1, *leaf.shape)).shape
    side = min(max(2 ** ceil(log2(max(sides))), 2 * _SMALLEST_SIDE), _LARGEST_SIDE)
    return channels, side, side


class _ChannelNorm(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels, NORM_EPSILON)

    def forward(self, values: Tensor) -> Tensor:
        return silu(self.norm(values.permute(0, 2, 3, 1))).permute(0, 3, 1, 2)


def _depths(shape: tuple[int, ...], size: Size) -> list[int]:
    """Return the number of channels at each stage. Each stage halves the image's side and doubles its channels."""
    return [shape[0], *(size.channels * 2**stage for stage in range(int(log2(shape[1] // _SMALLEST_SIDE))))]


class Embedder(nn.Module):
    """The world model's encoder: a CNN for each image and an MLP for the vector, with their outputs concatenated."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], size: Size) -> None:
        super().__init__()
        self.parts, self.width = nn.ModuleList(), 0
        for shape in shapes.values():
            if len(shape) == 1:
                self.parts.append(Dense(shape[0], size.units, size.layers))
                self.width += size.units
                continue
            stages, depths = nn.Sequential(), _depths(shape, size)
            for inputs, outputs in pairwise(depths):
                stages.extend([nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False), _ChannelNorm(outputs)])
            self.parts.append(stages.append(nn.Flatten()))
            self.width += depths[-1] * _SMALLEST_SIDE**2

    def forward(self, targets: dict[str, Tensor]) -> Tensor:
        return torch.cat([part(values) for part, values in zip(self.parts, targets.values(), strict=True)], 1)


class Decoder(nn.Module):
    """The world model's decoder, which reconstructs observations from the model's state."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], size: Size) -> None:
        super().__init__()
        self.parts = nn.ModuleList()
        for shape in shapes.values():
            if len(shape) == 1:
                self.parts.append(Dense(size.features, size.units, size.layers, shape[0]))
                continue
            *depths, channels = reversed(_depths(shape, size))
            start = (depths[0], _SMALLEST_SIDE, _SMALLEST_SIDE)
            stages = nn.Sequential(linear(size.features, depths[0] * _SMALLEST_SIDE**2), nn.Unflatten(1, start))
            for inputs, outputs in pairwise(depths):
                stages.extend([nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False), _ChannelNorm(outputs)])
            self.parts.append(stages.append(nn.ConvTranspose2d(depths[-1], channels, 4, 2, 1)))

    def loss(self, features: Tensor, targets: dict[str, Tensor]) -> Tensor:
        """Return each row's summed squared error."""
        pairs = zip(self.parts, targets.values(), strict=True)
        return torch.stack(
            [(part(features).float() - values).square().flatten(1).sum(1) for part, values in pairs]
        ).sum(0)
