"""Reads an environment's observations leaf by leaf, and checks their structure and types at every step."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym
from torch import Tensor

from kuberl_trainer.spaces import MASK, Leaf, Path, Spaces, key_of, pick

Column = Any  # an array, or a simulator's tensor, with one row for each environment
Observation = dict[str, Column]
UNUSED_MASK = "UnusedActionMask"
OTHER_MASK_KEYS = frozenset(("action_masks", "avail_actions", "available_actions"))
_CONTAINER_TYPES = (dict, tuple, list, Mapping)


class BadOutput(ValueError):
    """The environment returned something that its spaces or the Gymnasium API do not allow."""


def empty_observation(spaces: Spaces, *leading: int) -> Observation:
    return {leaf.key: np.zeros((*leading, *leaf.shape), leaf.stored_dtype) for leaf in spaces.observation}


def read_leaf(leaf: Leaf, spaces: Spaces, obs: Any, info: Mapping[str, Any], leading: tuple[int, ...] = ()) -> Any:
    """Return one leaf of an observation as a numeric array or tensor.

    Its shape is checked here, because a later assignment would silently broadcast a wrong one.
    """
    try:
        value = pick(info if leaf.kind == "mask" and spaces.mask_in_info else obs, leaf.path) if leaf.path else obs
    except (KeyError, IndexError, TypeError):
        raise BadOutput(f"{_name(leaf, spaces)} is missing.") from None
    if isinstance(value, np.ndarray):
        value = value if value.dtype.kind in "biuf" else _as_numbers(leaf, spaces, value)
    elif not isinstance(value, Tensor):
        value = _as_numbers(leaf, spaces, value)
    if value.shape == (wanted := leading + leaf.shape):
        return value
    if leaf.kind == "mask" and np.prod(value.shape) == np.prod(wanted):
        return value.reshape(wanted)
    raise BadOutput(f"{_name(leaf, spaces)} has shape {tuple(value.shape)}, but its space says {wanted}.")


def _name(leaf: Leaf, spaces: Spaces) -> str:
    if leaf.kind != "mask":
        return leaf.key
    return f"info[{leaf.path[0]!r}]" if spaces.mask_in_info else key_of("obs", leaf.path)


def _as_numbers(leaf: Leaf, spaces: Spaces, value: Any) -> Any:
    try:
        array = np.asarray(value)
        if array.dtype == object:  # a list of lists that Gymnasium has batched, for example
            array = np.array(array.tolist())
        if array.dtype == object and all(hasattr(type(each), "__float__") for each in array.flat):  # such as Decimal
            array = array.astype(float)
        if array.dtype.kind in "biuf":
            return array
    except (TypeError, ValueError):
        pass
    raise BadOutput(f"{_name(leaf, spaces)} is {value!r:.60}, but must be one array of real numbers.")


class ObservationReader:
    """Converts an environment's observations to the trainer's flat mapping from key to array.

    It raises BadOutput for a value that the conversion would corrupt, and adds to `warnings` for a value that the
    policy would see only in part.
    """

    def __init__(self, declared: Any, spaces: Spaces, mask_key: str, warnings: dict[str, str]) -> None:
        self.spaces, self._warnings = spaces, warnings
        self.mask_order: list[int] | None = None
        """The index of each entry of the policy's mask in the environment's mask, if the two orders differ."""
        self.late_mask: str | None = None
        """An error message, set if an action mask first appears after the spaces were fixed.

        Only the sampler raises it, so that a stored policy that was trained without the mask can still be evaluated.
        """
        self._leaves = [(leaf, np.dtype(leaf.stored_dtype)) for leaf in spaces.observation]
        self._containers = [
            (path, space)
            for path, space in _containers(declared, ())
            if any(leaf.path[: len(path)] == path for leaf in spaces.inputs)
        ]
        unmasked = spaces.choices and all(leaf.key != MASK for leaf in spaces.observation)
        self._unused_mask_key = mask_key if unmasked else ""
        self._unchecked: dict[Leaf, list[Tensor]] = {}
        self.converts_tensors = False

    def read(self, obs: Any, info: Any, leading: tuple[int, ...] = ()) -> Observation:
        """Return each leaf in its stored type. Float leaves are left as they are, since assignment converts them."""
        parts = {}
        for leaf, stored in self._leaves:
            value = read_leaf(leaf, self.spaces, obs, info, leading)
            parts[leaf.key] = value if stored.kind == "f" else self._as_integers(leaf, value, stored)
        if self.mask_order is not None:
            parts[MASK] = parts[MASK][..., self.mask_order]
        for path, space in self._containers:
            if isinstance(given := pick(obs, path), _CONTAINER_TYPES) and len(given) > len(space):
                self._warn_of_extras(path, space, given)
        if self._unused_mask_key and isinstance(info, dict) and info:
            self._look_for_masks(info)
        return parts

    def _look_for_masks(self, info: dict[Any, Any]) -> None:
        if info.get(self._unused_mask_key) is not None:
            cause = f"The environment gave info[{self._unused_mask_key!r}], but its first reset() did not"
            self._warn_of_late_mask(cause, "Return one from reset() too, all true if every action is allowed")
        for key in OTHER_MASK_KEYS.intersection(info) - {self._unused_mask_key}:
            hint = f"To apply it, set environment.actionMaskKey: {key}, and give it from reset() as well as step()."
            self._warnings.setdefault(UNUSED_MASK, f"info[{key!r}] is not used as an action mask. {hint}")

    def put(self, into: Observation, column: int, obs: Any, info: Any) -> None:
        for key, value in self.read(obs, info).items():
            into[key][column] = value

    def check_tensors(self) -> None:
        """Check that no tensor lost values in conversion to integers since the last call. This waits for the device."""
        unchecked, self._unchecked = self._unchecked, {}
        for leaf, values in unchecked.items():
            self._as_integers(leaf, torch.cat(values).cpu().numpy(), np.dtype(leaf.stored_dtype))

    def _as_integers(self, leaf: Leaf, value: Any, stored: np.dtype[Any]) -> Any:
        if not isinstance(value, np.ndarray):
            if self.spaces.tensors:
                return self._tensor_as_integers(leaf, value)
            value = value.detach().numpy()
        if value.dtype == stored:
            return value
        with np.errstate(invalid="ignore") if value.dtype.kind == "f" else nullcontext():
            converted = value.astype(stored)
        if np.count_nonzero(changed := converted != value):
            self._report_lossy_conversion(leaf, value[changed].astype(float))
        return converted

    def _tensor_as_integers(self, leaf: Leaf, value: Tensor) -> Tensor:
        converted = value.to(getattr(torch, leaf.stored_dtype))
        if converted is not value and (value.is_floating_point() or leaf.kind != "discrete"):
            # Keep only the entry that changed most, and leave it on the device, so that a step never waits for the GPU.
            exact, self.converts_tensors = value.flatten().float(), True
            change = (exact - converted.flatten().float()).abs().nan_to_num(torch.inf)
            self._unchecked.setdefault(leaf, []).append(exact.gather(0, change.argmax(0, keepdim=True)))
        return converted

    def _report_lossy_conversion(self, leaf: Leaf, changed: Any) -> None:
        """Raise or warn about `changed`, the values that the leaf's stored type cannot hold exactly."""
        name, usable = _name(leaf, self.spaces), np.isfinite(changed) & (changed >= 0)
        if leaf.kind == "discrete":
            raise BadOutput(f"{name} holds {changed[0]:g}, but its space allows only whole numbers. Declare a Box.")
        if leaf.kind == "mask":
            hint = "A mask has 1 or true for each allowed action, and 0 or false for each other."
            if not usable.all():
                raise BadOutput(f"{name} holds {changed[~usable][0]:g}. {hint}")
            self._warnings.setdefault("ActionMaskValues", f"{name} holds {changed[0]:g}, read as true. {hint}")
            return
        if not (usable := (changed > -1) & (changed < 256)).all():
            raise BadOutput(f"{name} holds {changed[~usable][0]:g}, but its space says {leaf.dtype}. Declare floats.")
        self._warnings.setdefault(
            "ObservationRounded",
            f"{name} holds {changed[0]:g}, but its space says {leaf.dtype}, so the policy never sees the fractions. "
            "Return that type, or declare a float Box.",
        )

    def _warn_of_extras(self, path: Path, space: Any, given: Any) -> None:
        names = [name for name in given if name not in space.spaces] if isinstance(given, Mapping) else []
        if not path and self._unused_mask_key and self._unused_mask_key in names:
            self._warn_of_late_mask(f"obs has {self._unused_mask_key!r}, but its space does not", "Declare it there")
            return
        extras = ", ".join(f"{name!r:.60}" for name in names[:8]) or f"parts beyond its first {len(space)}"
        message = f"{key_of('obs', path)} has {extras}, which its space lacks and the policy never sees."
        self._warnings.setdefault("UndeclaredObservation", f"{message} Add it to the observation space.")

    def _warn_of_late_mask(self, cause: str, hint: str) -> None:
        message = f'{cause}, so the policy has no action mask. {hint}, or set environment.actionMaskKey to "".'
        self.late_mask = self._warnings.setdefault("LateActionMask", message)


def _containers(space: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, gym.Dict | gym.Tuple) and len(space):
        yield path, space
        for step, child in space.items() if isinstance(space, gym.Dict) else enumerate(space):
            yield from _containers(child, (*path, step))
