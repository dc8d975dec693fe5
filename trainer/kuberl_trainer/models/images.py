"""Convolutional encoders for images. Images stay uint8 until they reach one of these."""

import torch
from torch import Tensor, nn

from kuberl_trainer.common.errors import INVALID_SPEC, run_error
from kuberl_trainer.models.layers import orthogonal
from kuberl_trainer.spaces import Leaf

_SMALLEST_FOR_NATURE = 36


def channels_first(images: Tensor) -> Tensor:
    """Return images as [N, C, H, W].

    They may be [N, H, W], [N, H, W, C] or [N, C, H, W]. An axis of stacked frames after N is merged into C.
    """
    if images.dim() == 3:
        return images.unsqueeze(1)
    if images.shape[-1] <= images.shape[-3]:
        images = images.movedim(-1, -3)
    return images.flatten(1, -3)


class ImageEncoder(nn.Module):
    """Encodes one image leaf with the Nature CNN, IMPALA's ResNet, or a small CNN for small images."""

    def __init__(self, leaf: Leaf, kind: str) -> None:
        super().__init__()
        self._scale = 1 / (leaf.high[0] or 1)
        example = channels_first(torch.zeros(1, *leaf.shape))
        channels, side = example.shape[1], min(example.shape[2:])
        if kind == "nature" and side < _SMALLEST_FOR_NATURE:
            raise run_error(
                INVALID_SPEC,
                f"spec.model.imageEncoder: nature needs {_SMALLEST_FOR_NATURE} pixels a side, and {leaf.key} has "
                f"{side}. Use auto or resnet.",
            )
        if kind == "resnet":
            layers, self.width = _resnet(channels), 256
        elif side >= _SMALLEST_FOR_NATURE:
            layers, self.width = _nature(channels), 512
        else:
            layers, self.width = _small(channels, side), 128
        self.convolutions = nn.Sequential(*layers, nn.Flatten())
        self.linear = orthogonal(nn.Linear(self.convolutions(example).shape[1], self.width))

    def forward(self, images: Tensor) -> Tensor:
        pixels = channels_first(images).contiguous(memory_format=torch.channels_last) * self._scale
        return torch.relu_(self.linear(self.convolutions(pixels)))


def _convolution(inputs: int, outputs: int, kernel: int, stride: int, padding: int = 0) -> list[nn.Module]:
    return [orthogonal(nn.Conv2d(inputs, outputs, kernel, stride, padding)), nn.ReLU(inplace=True)]


def _nature(channels: int) -> list[nn.Module]:
    """Return the layers of the CNN in Mnih et al. 2015, Nature 518."""
    return [*_convolution(channels, 32, 8, 4), *_convolution(32, 64, 4, 2), *_convolution(64, 64, 3, 1)]


def _small(channels: int, side: int) -> list[nn.Module]:
    return [*_convolution(channels, 16, 3, 2 if side > 16 else 1, 1), *_convolution(16, 32, 3, 2 if side > 8 else 1, 1)]


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, values: Tensor) -> Tensor:
        residual: Tensor = self.second(self.first(values.relu()).relu_())
        return values + residual


def _resnet(channels: int) -> list[nn.Module]:
    """Return the layers of the ResNet in Espeholt et al., arXiv:1802.01561, figure 3."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((channels, 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, 2, 1)]
        layers += [_Residual(outputs), _Residual(outputs)]
    return [*layers, nn.ReLU()]
