"""Converts between the trainer's action vectors and the actions that an environment takes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from kuberl_trainer.spaces import Leaf, Spaces, nest, pick


def middle_and_radius(leaf: Leaf) -> tuple[list[float], list[float]]:
    """Return the offset and the scale that take each entry of a Box from -1 and 1 to its bounds, if it has both."""
    bounds = list(zip(leaf.low, leaf.high, strict=True))
    middle = [0 if low is None or high is None else (low + high) / 2 for low, high in bounds]
    return middle, [1 if low is None or high is None else (high - low) / 2 for low, high in bounds]


def _bounds(leaf: Leaf) -> tuple[list[float], list[float]]:
    return [-np.inf if low is None else low for low in leaf.low], [
        np.inf if high is None else high for high in leaf.high
    ]


def encode_actions(spaces: Spaces, actions: Any) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Turn a batch of an environment's own actions into vectors [N, A]. Also return which had to be clipped [N]."""
    discrete, continuous, outside = [], [], []
    for leaf in spaces.action:
        values = np.asarray(pick(actions, leaf.path), np.float64).reshape(-1, leaf.size)
        if leaf.kind == "discrete":
            discrete.append(values - leaf.starts)
            outside.append(np.zeros(len(values), bool))
            continue
        (middle, radius), clipped = map(np.array, middle_and_radius(leaf)), values.clip(*_bounds(leaf))
        continuous.append((clipped - middle) / np.where(radius > 0, radius, 1))
        outside.append(~np.isclose(values, clipped).all(1))  # a bound of another float type may be rounded
    return np.concatenate(discrete + continuous, 1).astype(np.float32), np.any(outside, 0)


def encoding_fault(spaces: Spaces, vectors: NDArray[Any], mask: NDArray[np.bool_] | None) -> tuple[int, str] | None:
    """Return the index of an action vector that no policy could have chosen, and what is wrong with it."""
    choices = vectors[:, : len(spaces.choices)]
    checks = {
        "is NaN or infinite": np.isfinite(vectors),
        "is not one of its space's choices": (choices >= 0) & (choices < spaces.choices) & (choices == choices.round()),
    }
    if mask is not None and all(passed.all() for passed in checks.values()):
        options = choices.astype(int) + np.cumsum([0, *spaces.choices[:-1]])
        checks["the action mask forbids"] = np.take_along_axis(mask, options, 1)
    return next(((int(passed.all(1).argmin()), cause) for cause, passed in checks.items() if not passed.all()), None)


class ActionDecoder:
    """Decodes a batch of action vectors. It works on arrays, or on tensors if it is given their device."""

    def __init__(self, spaces: Spaces, device: torch.device | None = None) -> None:
        self._device = device
        self.paths = [leaf.path for leaf in spaces.action]
        self._parts: list[Callable[[Any], Any]] = []
        next_column = {"discrete": 0, "box": len(spaces.choices)}
        for leaf in spaces.action:
            columns = slice(next_column[leaf.kind], next_column[leaf.kind] + leaf.size)
            next_column[leaf.kind] = columns.stop
            self._parts.append(self._part(leaf, columns))

    def leaves(self, action: Any) -> list[Any]:
        """Split actions [B, A] into one batch for each leaf of the action space."""
        return [part(action) for part in self._parts]

    def __call__(self, action: Any) -> Any:
        return nest(self.paths, self.leaves(action))

    def each(self, action: Any) -> Any:
        """Split actions [B, A] into a sequence of B single actions."""
        leaves = self.leaves(action)
        return leaves[0] if self.paths == [()] else [nest(self.paths, values) for values in zip(*leaves, strict=True)]

    def _constant(self, values: Any) -> Any:
        array = np.asarray(values, np.float64 if self._device is None else np.float32)
        return array if self._device is None else torch.from_numpy(array).to(self._device)

    def _part(self, leaf: Leaf, columns: slice) -> Callable[[Any], Any]:
        shape = (-1, *leaf.shape)

        def finish(values: Any) -> Any:
            typed = values.astype(leaf.dtype) if self._device is None else values.to(getattr(torch, leaf.dtype))
            return typed.reshape(shape)

        if leaf.kind == "discrete":
            starts = self._constant(leaf.starts)
            if any(leaf.starts):
                return lambda action: finish(action[:, columns] + starts)
            return lambda action: finish(action[:, columns])

        middle, radius = map(self._constant, middle_and_radius(leaf))
        floor, ceiling = map(self._constant, _bounds(leaf))
        is_integer = not leaf.dtype.startswith("float")

        def continuous(action: Any) -> Any:
            values = (action[:, columns] * radius + middle).clip(floor, ceiling)
            return finish(values.round() if is_integer else values)

        return continuous
