"""The interface through which the trainer steps every kind of environment.

A column is one index along the batch axis: one copy of the environment, or one agent of a multi-agent game. A column is
idle in a step that is not a real transition for it, such as the step that only resets it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch

from kuberl_api.policies import Player
from kuberl_api.spec import Environment, Model
from kuberl_trainer.common.errors import ENVIRONMENT_ERROR, UNSUPPORTED_SPACE, blamed_on, run_error
from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.envs.actions import ActionDecoder
from kuberl_trainer.envs.bots import Bots, Watcher
from kuberl_trainer.envs.episode_metrics import EpisodeMetrics, record_episode_metrics
from kuberl_trainer.envs.inputs import input_warnings
from kuberl_trainer.envs.observations import BadOutput, Column, Observation, ObservationReader
from kuberl_trainer.envs.ranges import RangeCheck
from kuberl_trainer.envs.spaces import describe, with_action_bounds, with_images
from kuberl_trainer.envs.wrappers import set_attribute, setup_warnings, shorten_episodes
from kuberl_trainer.hardware.compile import Eager
from kuberl_trainer.hardware.devices import HOST
from kuberl_trainer.spaces import MASK, Spaces

ONLY_ONE_AGENT = "The environment is a multi-agent game, but datasets and teachers are for one agent."
_FLAG_TYPES, _REWARD_TYPES = (bool, np.bool_), (float, int, np.floating, np.integer)


class Step(NamedTuple):
    """The result of one step of every column. The environment may overwrite these arrays at its next step."""

    obs: Observation
    reward: Column
    terminated: Column
    truncated: Column
    final: tuple[Column, Observation] | None = None
    """Column indices, including all that just ended, and their last observations. Always None if `idles` is true."""
    idle: Column | None = None
    """True for each column that made no transition, because it was being reset or its agent is out of the game."""


class Environments(ABC):
    """The copies of a job's environment that one process holds."""

    count: int
    spaces: Spaces
    packed_width: int | None = None
    """For games, whose agents do not all act at each step: the number of trajectories that a fragment packs them in."""

    def __init__(self) -> None:
        self.tally = MetricAccumulator()
        self.warnings: dict[str, str] = {}
        """The first warning for each reason. Each says that the environment is not used as its author may expect."""
        self._attributes: dict[str, Any] = {}
        self.attribute_changes = 0

    @abstractmethod
    def arrange_like(self, other: Spaces) -> None:
        """Reorder the parts of Dict spaces to match a policy's spaces. Call it before the first step."""

    @property
    @abstractmethod
    def inner(self) -> list[Any]:
        """The user's own objects: each environment or game, or the single vector environment."""

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            if name not in self._attributes or self._attributes[name] != value:
                with blamed_on(ENVIRONMENT_ERROR):
                    for env in self.inner:
                        set_attribute(env, name, deepcopy(value))
                self._attributes[name] = value
                self.attribute_changes += 1

    def close(self) -> None:
        close_all(self.inner)


class BatchedEnv(Environments):
    """A batch of `count` columns that step together, and reset themselves when their episodes end.

    A subclass resets its environments in `__init__`, then calls `_declare` and sets `obs`.
    """

    obs: Observation
    """The first observation after building or resetting."""
    shortened: Column
    """An array that is true for each column whose first episode was shortened, and so must not be scored."""
    own_spaces: tuple[Any, Any]
    """The Gymnasium spaces of one column's observation and action."""
    idles = False
    """Whether an episode's last observation comes as `obs`, followed by one or more idle steps."""
    keeps_score = False
    """Whether this object records episodes in `tally` itself, because wrappers may alter the rewards and dones."""

    def __init__(self, model: Model) -> None:
        """`model` says which parts of the observations are wanted."""
        super().__init__()
        self._model = model
        self.first_scores: dict[int, float] = {}
        """If `keeps_score` is true, the return of each column's first episode since the last reset."""
        self.first_metrics: dict[int, dict[str, float]] = {}
        """The values of environment.episodeMetrics in each column's first episode since the last reset."""
        self.bots: Bots | None = None
        """If they are set, `step` takes their actions instead of those that it is given."""
        self.watcher: Watcher | None = None

    def _declare(
        self,
        observation_space: Any,
        action_space: Any,
        settings: Environment,
        first_info: Any,
        tensors_on: torch.device | None = None,
    ) -> None:
        """Set up the spaces, and the checks of the environment's outputs. Call it after the first reset."""
        mask_key, self._tensors_on = settings.action_mask_key, tensors_on
        declared = describe(observation_space, action_space, mask_key, first_info, tensors_on is not None, self._model)
        self.spaces = with_action_bounds(with_images(declared, settings.image_max or {}), settings.action_bounds)
        self._shortens_first_episodes = bool(settings.random_first_episode_length)
        # Returns and episode metrics each skip a shortened episode, and each clears its own flag as that ends.
        self.shortened, self._unreported = np.zeros((2, self.count), bool)
        self.own_spaces, self._mask_key, wanted = (observation_space, action_space), mask_key, settings.episode_metrics
        self.episode_metrics = EpisodeMetrics(wanted, self.count, self.warnings) if wanted else None
        self._decode = ActionDecoder(self.spaces, tensors_on)
        self.reader = ObservationReader(observation_space, self.spaces, mask_key, self.warnings)
        self.ranges = RangeCheck(observation_space, self.spaces, tensors_on or HOST, self.warnings)
        of_setup = setup_warnings(self.inner[0], observation_space, self.spaces, mask_key)
        for reason, message in (*of_setup, *input_warnings(self.spaces, self._model)):
            self.warnings.setdefault(reason, message)

    def arrange_like(self, other: Spaces) -> None:
        before, self.spaces = self.spaces, self.spaces.in_order_of(other)
        if self.spaces == before:
            return
        self._decode = ActionDecoder(self.spaces, self._tensors_on)
        self.ranges.use_order_of(self.spaces)
        self.obs = {leaf.key: self.obs[leaf.key] for leaf in self.spaces.observation}
        if MASK in self.obs:
            self.obs[MASK] = self.obs[MASK][:, self.spaces.mask_order_from(before)]
            self.reader.mask_order = self.spaces.mask_order_from(self.reader.spaces)

    @abstractmethod
    def reset(self, seed: int) -> None:
        """Reset every column, with the seeds `seed`, `seed + 1` and so on."""

    @abstractmethod
    def step(self, action: Column) -> Step: ...

    def start_training(self) -> None:
        """Apply `environment.randomFirstEpisodeLength`. Call it after a reset, and never for an evaluation."""
        if self._shortens_first_episodes:
            with blamed_on(ENVIRONMENT_ERROR):
                shorten_episodes(self.inner, torch.rand(self.count, dtype=torch.float64).numpy())
            self.shortened[:] = self._unreported[:] = True

    def hand_over_to(self, player: Player) -> None:
        """Let a player's factory choose the actions, from the next reset on."""
        self.watcher = self.bots = self.make_bots(player)

    def make_bots(self, player: Player) -> Bots:
        return Bots(player, self.own_spaces, self._mask_key, self.count)

    def show_to(self, watcher: Watcher) -> None:
        """Show it the first observations, and all that follow. Call it after a reset, and before any step."""
        self.watcher = watcher
        self._show_starts()

    def _show_starts(self) -> None:
        raise run_error(UNSUPPORTED_SPACE, ONLY_ONE_AGENT)

    @property
    def resetting(self) -> Column:
        """An array that is true for each column whose next step only resets it, and ignores its action."""
        return np.zeros(self.count, bool)

    def _forget_episodes(self) -> None:
        self.first_scores.clear()
        self.first_metrics.clear()
        self.shortened[:] = self._unreported[:] = False
        if self.episode_metrics is not None:
            self.episode_metrics.forget()

    def _finish_metrics(self, metrics: EpisodeMetrics, column: int) -> None:
        if self._unreported[column]:  # its episode was shortened
            self._unreported[column] = False
            metrics.forget(column)
        else:
            record_episode_metrics(self.tally, values := metrics.finish(column))
            self.first_metrics.setdefault(column, values)

    def compile(self, compiler: Eager) -> None:
        """Compile the step function, if the environment is a simulator that works on tensors."""

    def obstacle_to_capture(self) -> str:
        """Say why `step` must run in Python each time, or return an empty string."""
        return "it is not a vector environment"


def close_all(envs: Iterable[Any]) -> None:
    """Close every environment that has a `close` method, even if one of them raises."""
    with ExitStack() as stack:
        for env in envs:
            if hasattr(env, "close"):
                stack.callback(env.close)


def checked_result(result: Any, method: str, length: int) -> Any:
    if not isinstance(result, tuple | list) or len(result) != length:
        wanted = "(obs, info)" if method == "reset" else "(obs, reward, terminated, truncated, info)"
        raise BadOutput(f"{method}() must return {wanted}, as in Gymnasium. Wrap an old Gym environment with Shimmy.")
    return result


def checked_reward(value: Any) -> Any:
    return value if isinstance(value, _REWARD_TYPES) else _one_number("reward", value)


def checked_flag(value: Any, name: str) -> Any:
    """Return the flag as a bool.

    Any value converts to a bool, so without this check a step result in the wrong order would go unnoticed.
    """
    if isinstance(value, _FLAG_TYPES) or value is None:
        return bool(value)
    if (number := _one_number(name, value)) not in (0, 1) and not is_count(value):
        raise BadOutput(f"{name} is {value!r:.60}, but must be true or false.")
    return bool(number)


def is_count(value: Any) -> bool:
    """Return whether a flag is given as a count, such as of collisions, where any number above 0 means true."""
    array = np.asarray(value)
    return array.dtype.kind in "iu" and bool((array >= 0).all())


def _one_number(name: str, value: Any) -> Any:
    array = np.asarray(value.detach().cpu() if isinstance(value, torch.Tensor) else value)
    if array.size != 1 or (array.dtype.kind not in "biuf" and not hasattr(type(array.item()), "__float__")):
        raise BadOutput(f"{name} is {value!r:.60}, but must be one number.")
    return float(array.item())


def with_default_mask(info: Mapping[str, Any], spaces: Spaces) -> Mapping[str, Any]:
    """Add an all-true action mask to `info` if it has none. Environments often omit the mask at an episode's end."""
    if not spaces.mask_in_info:
        return info
    mask = spaces.observation[-1]
    key = str(mask.path[0])
    return info if info.get(key) is not None else {**info, key: np.ones(mask.shape, bool)}


def record_info_metrics(tally: MetricAccumulator, keys: list[str], info: Mapping[str, Any]) -> None:
    """Record the entries of `info` that `environment.infoMetrics` names."""
    for key in keys:
        if key in info:
            try:
                number = float(np.asarray(info[key], float).item())
            except (TypeError, ValueError):
                raise BadOutput(f"info[{key!r}] is {info[key]!r:.60}, but infoMetrics needs one number.") from None
            if np.isfinite(number):
                tally.observe(f"info/{key}", number)
