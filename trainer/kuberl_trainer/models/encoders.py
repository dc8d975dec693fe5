"""Encoders, which turn a batch of observations of any structure into a batch of feature vectors."""

from contextlib import nullcontext
from copy import deepcopy
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym
from torch import Tensor, nn

from kuberl_api.factory import Factory
from kuberl_api.spec import Model
from kuberl_trainer.common.errors import blamed_on
from kuberl_trainer.common.user_code import load_callable
from kuberl_trainer.models.images import ImageEncoder
from kuberl_trainer.spaces import Leaf, Spaces, nest


class _Flat(nn.Module):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.width = leaf.size

    def forward(self, values: Tensor) -> Tensor:
        return values if values.dim() == 2 else values.reshape(-1, self.width)


class _OneHot(nn.Module):
    offsets: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        *firsts, self.width = accumulate(leaf.choices, initial=0)
        self.register_buffer("offsets", torch.tensor(firsts) - torch.tensor(leaf.starts), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        indices = values.reshape(-1, len(self.offsets)) + self.offsets
        return indices.new_zeros((indices.shape[0], self.width), dtype=torch.float32).scatter_(1, indices, 1.0)


class Encoder(nn.Module):
    """The built-in encoder, which concatenates the features of every leaf.

    Images go through a convolutional network, discrete leaves become one-hot, and the rest are flattened.
    """

    def __init__(self, spaces: Spaces, image_encoder: str) -> None:
        super().__init__()
        self._parts: dict[str, ImageEncoder | _OneHot | _Flat] = {}
        for leaf in spaces.inputs:
            if leaf.kind == "image":
                self._parts[leaf.key] = ImageEncoder(leaf, image_encoder)
            else:
                self._parts[leaf.key] = _OneHot(leaf) if leaf.kind == "discrete" else _Flat(leaf)
        self.parts = nn.ModuleList(self._parts.values())
        self.width = sum(part.width for part in self._parts.values())

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        # This runs at every environment step, so it calls `forward` directly, which is faster but skips hooks.
        features = [part.forward(obs[key]) for key, part in self._parts.items()]
        return features[0] if len(features) == 1 else torch.cat(features, 1)


class UserEncoder(nn.Module):
    """Wraps the module that `model.encoder` names, and passes it observations in their original nested structure."""

    def __init__(self, spaces: Spaces, settings: Factory) -> None:
        super().__init__()
        self._leaves = spaces.inputs
        with blamed_on("ModelError"):
            space = as_space(nest([leaf.path for leaf in self._leaves], list(map(_leaf_space, self._leaves))))
            self.module = load_callable(settings.factory)(space, **deepcopy(settings.kwargs))
            if not isinstance(self.module, nn.Module):
                raise TypeError(f"{settings.factory} must return a torch module, not {type(self.module).__name__}.")
            _make_deterministic(self.module)
            self._recurrent = any(isinstance(layer, nn.RNNBase) for layer in self.module.modules())
            features = self({leaf.key: example_batch(leaf) for leaf in self._leaves})
            if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != 2:
                found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
                raise ValueError(f"For 2 observations {settings.factory} must give [2, features], not {found}.")
        self.width = features.shape[1]

    def forward(self, obs: dict[str, Tensor]) -> Tensor:
        leaves = [obs[leaf.key] for leaf in self._leaves]
        # Under any autocast, cuDNN runs a recurrent layer in float16, in which small gradients become 0.
        in_float32 = self._recurrent and torch.is_autocast_enabled(leaves[0].device.type)
        with torch.autocast(leaves[0].device.type, enabled=False) if in_float32 else nullcontext():
            features: Tensor = self.module(nest([leaf.path for leaf in self._leaves], leaves))
        return features


def _make_deterministic(module: nn.Module) -> None:
    """Turn off dropout and batch statistics, which would make the learner's probabilities differ from the sampler's."""
    module.eval()
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase):  # cuDNN has no backward pass for these in eval mode
            layer.train()
            layer.dropout = 0.0


def example_batch(leaf: Leaf) -> Tensor:
    """Return a batch of two valid values for the leaf."""
    values = torch.tensor(leaf.starts).view(leaf.shape) if leaf.starts else torch.zeros(leaf.shape)
    return torch.stack([values, values]).to(getattr(torch, leaf.stored_dtype))


def _leaf_space(leaf: Leaf) -> gym.Space[Any]:
    if leaf.kind == "discrete" and not leaf.shape:
        return gym.Discrete(leaf.choices[0], start=leaf.starts[0])
    if leaf.kind == "discrete":
        return gym.MultiDiscrete(np.reshape(leaf.choices, leaf.shape), start=np.reshape(leaf.starts, leaf.shape))
    low, high = {"image": (0, leaf.high and leaf.high[0]), "binary": (0, 1)}.get(leaf.kind, (-np.inf, np.inf))
    return gym.Box(low, high, leaf.shape, np.dtype(leaf.stored_dtype).type)  # type: ignore[arg-type]


def as_space(nested: Any) -> Any:
    if isinstance(nested, dict):
        return gym.Dict([(name, as_space(child)) for name, child in nested.items()])
    return gym.Tuple(map(as_space, nested)) if isinstance(nested, tuple) else nested


def make_encoder(spaces: Spaces, model: Model) -> Encoder | UserEncoder:
    return Encoder(spaces, model.image_encoder) if model.encoder is None else UserEncoder(spaces, model.encoder)
