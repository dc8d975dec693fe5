"""Players that are the user's own code. They take an environment's own observations, and give its own actions."""

from collections.abc import Mapping
from copy import deepcopy
from math import prod
from typing import Any, Protocol

import numpy as np
import torch
from gymnasium import spaces as gym
from numpy.typing import NDArray

from kuberl_api.policies import Player
from kuberl_trainer.common.errors import PLAYER_ERROR, blamed_on
from kuberl_trainer.common.user_code import load_callable
from kuberl_trainer.envs.episode_metrics import on_host


class Watcher(Protocol):
    """Something that a batch of environments shows its own observations to, before they are converted."""

    def show(self, column: int, obs: Any, info: Any, is_first: bool) -> None: ...

    def show_batch(self, obs: Any, info: Any, is_first: Any, only_first: bool = False) -> None:
        """`is_first` is an array or a tensor. With `only_first`, the other columns have not changed."""


class Bot:
    """One object from a player's factory. It plays one seat, so it may keep a state."""

    def __init__(self, player: Player, observation_space: Any, action_space: Any, mask_key: str) -> None:
        assert player.factory is not None
        self._factory, self._space, self._mask_key = player.factory, action_space, mask_key
        with blamed_on(PLAYER_ERROR):
            make = load_callable(player.factory)
            try:
                self._inner = make(observation_space, action_space, **deepcopy(player.kwargs or {}))
            except TypeError as error:
                usage = f"{player.factory} is called as (observation_space, action_space, **kwargs)."
                raise TypeError(f"{error}. {usage}") from error
            if not callable(getattr(self._inner, "act", None)):
                found = type(self._inner).__name__
                raise TypeError(f"{player.factory} returned a {found}, but a player needs a method act(obs, info).")

    def act(self, obs: Any, info: Any, is_first: bool, agent: Any = None) -> Any:
        with blamed_on(PLAYER_ERROR):
            if is_first and hasattr(self._inner, "reset"):
                self._inner.reset()
            action = self._inner.act(obs, info)
            # Many games end with a penalty after an illegal move, which would pass for a win of the policy.
            if action is None or not self._is_allowed(action, obs, info):
                whose = "" if agent is None else f" for {agent}"
                raise ValueError(f"{self._factory} chose {action!r:.60}{whose}, which is not an allowed action.")
        return action

    def _is_allowed(self, action: Any, obs: Any, info: Any) -> bool:
        if not isinstance(space := self._space, gym.Discrete):
            return True
        mask = action_mask(obs, info, self._mask_key)
        return space.contains(action) and (mask is None or bool(mask[int(action) - space.start]))


class Bots:
    """A bot for each column of a batch. The environment shows them its outputs, and takes their actions."""

    def __init__(self, player: Player, spaces: tuple[Any, Any], mask_key: str, columns: int) -> None:
        self._bots = [Bot(player, *spaces, mask_key) for _ in range(columns)]
        self._latest: list[tuple[Any, Any, bool]] = [(None, None, True)] * columns

    def show(self, column: int, obs: Any, info: Any, is_first: bool) -> None:
        self._latest[column] = obs, info, is_first

    def show_batch(self, obs: Any, info: Any, is_first: Any, only_first: bool = False) -> None:
        for column, first in enumerate(on_host(is_first)):
            if first or not only_first:
                self.show(column, _row(obs, column, len(is_first)), _row(info, column, len(is_first)), bool(first))

    def act(self, column: int) -> Any:
        return self._bots[column].act(*self._latest[column])

    def act_batch(self, idle: NDArray[np.bool_], like: Any) -> Any:
        """Return actions with the structure and types of `like`, which also gives those of the idle columns."""
        actions = deepcopy(like)
        for column in np.flatnonzero(~idle):
            action = self.act(int(column))
            with blamed_on(PLAYER_ERROR):
                _put_row(actions, int(column), action)
        return actions


def action_mask(obs: Any, info: Any, key: str) -> NDArray[np.bool_] | None:
    holders = (each for each in (obs, info) if key and isinstance(each, Mapping) and each.get(key) is not None)
    return next((np.asarray(each[key], bool).ravel() for each in holders), None)


def _row(batch: Any, column: int, count: int) -> Any:
    """Return one environment's part of a vector environment's output, with any tensors as arrays."""
    if isinstance(batch, Mapping):
        keys = (key for key in batch if not (str(key).startswith("_") and str(key)[1:] in batch))
        given = (key for key in keys if _row(batch.get(f"_{key}", True), column, count))
        return {key: _row(batch[key], column, count) for key in given}
    if isinstance(batch, tuple):
        return tuple(_row(part, column, count) for part in batch)
    if not isinstance(batch, np.ndarray | torch.Tensor) or batch.shape[:1] != (count,):
        return batch
    return batch[column].cpu().numpy() if isinstance(batch, torch.Tensor) else batch[column]


def _put_row(batch: Any, column: int, action: Any) -> None:
    if isinstance(batch, Mapping | tuple):
        for key in batch if isinstance(batch, Mapping) else range(len(batch)):
            _put_row(batch[key], column, action[key])
    elif (given := on_host(action).size) != prod(batch.shape[1:]):
        raise ValueError(
            f"The player's action has {given} entries, but its space has the shape {list(batch.shape[1:])}."
        )
    else:
        batch[column] = torch.as_tensor(action).to(batch) if isinstance(batch, torch.Tensor) else action
