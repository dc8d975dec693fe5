"""A wrapper with which `kuberl doctor` holds an environment to the observation space that it declares."""

from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class SpaceCheck(gymnasium.ObservationWrapper[Any, Any, Any]):
    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.complaints: dict[str, str] = {}

    def observation(self, observation: Any) -> Any:
        for key, complaint in _departures("obs", self.observation_space, observation):
            self.complaints.setdefault(key, f"{key} {complaint}")
        return observation


def checked(env: Any) -> Any:
    return SpaceCheck(env) if isinstance(env, gymnasium.Env) else env


def _departures(key: str, space: Any, value: Any) -> Iterator[tuple[str, str]]:
    """Only those that training lets pass. It reports a wrong shape or a missing key itself."""
    if isinstance(space, spaces.Dict) and isinstance(value, dict):
        if extra := value.keys() - space.keys():
            yield key, f"has {', '.join(map(str, extra))}, which its space lacks and the policy never sees."
        for name in value.keys() & space.keys():
            yield from _departures(f"{key}.{name}", space[name], value[name])
    elif isinstance(space, spaces.Tuple) and isinstance(value, tuple | list):
        for index, (inner, part) in enumerate(zip(space, value, strict=False)):
            yield from _departures(f"{key}[{index}]", inner, part)
    elif isinstance(space, spaces.Box) and (array := np.asarray(value)).shape == space.shape:
        if array.dtype.kind == "f" and space.dtype.kind != "f":
            yield key, f"is {array.dtype}, but its space says {space.dtype}, so fractions may be lost."
        elif array.dtype.kind in "biuf" and (outside := (array < space.low) | (array > space.high)).any():
            at = tuple(np.argwhere(outside)[0])
            bounds = f"{space.low[at]:g} to {space.high[at]:g}"
            yield key, f"holds {array[at]:g} at {list(map(int, at))}, outside its space's {bounds}. Widen the space."
