"""The one interface through which the trainer steps environments."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from kuberl_trainer.compiling import Eager
from kuberl_trainer.failures import ENVIRONMENT_ERROR, blamed_on
from kuberl_trainer.spaces import Leaf, Spaces, pick
from kuberl_trainer.tally import Tally

Column = Any  # an array, or a simulator's tensor, with one row for each environment
Observation = dict[str, Column]


class BadOutput(ValueError):
    """The environment returned something that its spaces rule out."""


class Step(NamedTuple):
    """Its arrays are the environment's to overwrite at the next step."""

    obs: Observation
    reward: Column
    terminated: Column
    truncated: Column
    final: tuple[Column, Observation] | None = None
    """Columns, among them all that ended, and their last observations. Never set if the environment idles."""
    idle: Column | None = None
    """Columns for which this step was no transition: they were being reset, or their agent is out of the game."""


class BatchedEnv(ABC):
    count: int
    spaces: Spaces
    obs: Observation
    """The first observation after building or resetting."""
    idles = False
    """Whether an episode's last observation comes as `obs`, followed by one or more idle steps."""
    packed_width: int | None = None
    """Where a column can stay idle for long: how many trajectories to pack all columns' steps into."""
    keeps_score = False
    """Whether episodes are counted into `tally` here, because the rewards and ends that it returns are altered."""

    def __init__(self) -> None:
        self.tally = Tally()
        self.first_scores: dict[int, float] = {}
        """Where it keeps score: that of each column's first episode since the last reset."""
        self._attributes: dict[str, Any] = {}

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Start every column afresh, seeded with `seed`, `seed + 1` and so on."""

    @abstractmethod
    def step(self, action: Column) -> Step: ...

    def compile(self, compiler: Eager) -> None:  # noqa: B027
        """Only a simulator of tensors has anything to compile."""

    @property
    @abstractmethod
    def inner(self) -> list[Any]:
        """The user's own objects: each environment or game, or the one vector environment."""

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            if name not in self._attributes or self._attributes[name] != value:
                with blamed_on(ENVIRONMENT_ERROR):
                    for env in self.inner:
                        _set_attribute(env, name, deepcopy(value))
                self._attributes[name] = value

    def close(self) -> None:
        for env in self.inner:
            env.close()


def _set_attribute(env: Any, name: str, value: Any) -> None:
    """On the layer that has it, since wrappers pass on reads at most."""
    layers = [env]
    while (below := getattr(layers[-1], "env", None)) is not None and below is not layers[-1]:
        layers.append(below)
    if copies := getattr(layers[-1], "envs", None):  # a SyncVectorEnv
        for each in copies:
            _set_attribute(each, name, deepcopy(value))
    elif holder := next((layer for layer in reversed(layers) if hasattr(layer, name)), None):
        setattr(holder, name, value)
    else:
        kind = type(layers[-1]).__name__
        raise AttributeError(f"A callback sets {name}, which {kind} does not have. Define it in its __init__.")


def empty_observation(spaces: Spaces, *leading: int) -> Observation:
    return {leaf.key: np.zeros((*leading, *leaf.shape), leaf.stored_dtype) for leaf in spaces.observation}


def read_leaf(leaf: Leaf, spaces: Spaces, obs: Any, info: Mapping[str, Any], leading: tuple[int, ...] = ()) -> Any:
    """One leaf of what the environment returned, checked for its shape since assignment would broadcast."""
    from_info = leaf.kind == "mask" and spaces.mask_in_info
    try:
        value = pick(info if from_info else obs, leaf.path) if leaf.path else obs
    except (KeyError, IndexError, TypeError):
        raise BadOutput(f"{f'info[{leaf.path[0]!r}]' if from_info else leaf.key} is missing.") from None
    shape = value.shape if hasattr(value, "shape") else np.shape(value)
    if shape == (wanted := leading + leaf.shape):
        return value
    if leaf.kind == "mask" and np.prod(shape) == np.prod(wanted):
        return value.reshape(wanted) if hasattr(value, "reshape") else np.reshape(value, wanted)
    raise BadOutput(f"{leaf.key} has shape {tuple(shape)}, but its space says {wanted}.")


def put_observation(into: Observation, column: int, spaces: Spaces, obs: Any, info: Mapping[str, Any]) -> None:
    for leaf in spaces.observation:
        into[leaf.key][column] = read_leaf(leaf, spaces, obs, info)


def with_any_mask(info: Mapping[str, Any], spaces: Spaces) -> Mapping[str, Any]:
    """For a last observation: environments often give no mask once there is nothing left to choose."""
    if not spaces.mask_in_info:
        return info
    mask = spaces.observation[-1]
    return {str(mask.path[0]): np.ones(mask.shape, bool), **info}


def note_numbers(tally: Tally, keys: list[str], info: Mapping[str, Any]) -> None:
    for key in keys:
        if key in info:
            try:
                number = float(np.asarray(info[key], float).item())
            except (TypeError, ValueError):
                raise BadOutput(f"info[{key!r}] is {info[key]!r:.60}, but infoMetrics needs one number.") from None
            if np.isfinite(number):
                tally.observe(f"info/{key}", number)
