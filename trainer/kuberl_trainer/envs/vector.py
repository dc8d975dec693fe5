"""Supports vector environments, which step a whole batch themselves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from kuberl_api.spec import Environment, Model
from kuberl_trainer.envs.base import BatchedEnv, Step, checked_result, is_count
from kuberl_trainer.envs.episode_metrics import EpisodeMetrics, on_host
from kuberl_trainer.envs.observations import BadOutput, Column, Observation, empty_observation
from kuberl_trainer.envs.wrappers import ask_for_inputs
from kuberl_trainer.hardware.compile import Eager
from kuberl_trainer.spaces import MASK

_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


class VectorEnvs(BatchedEnv):
    """Wraps one vector environment, which may work on arrays or tensors, in any of Gymnasium's autoreset modes."""

    def __init__(
        self, env: Any, count: int, settings: Environment, model: Model, seed: int, device: torch.device
    ) -> None:
        super().__init__(model)
        self._env, self._metric_keys, self.count, self._device = env, settings.info_metrics, count, device
        if (made := getattr(env, "num_envs", count)) != count:
            raise BadOutput(f"The vector environment has num_envs {made}, but was asked for {count}.")
        declared_mode = getattr(env, "metadata", {}).get("autoreset_mode")
        self._mode = AutoresetMode(declared_mode or AutoresetMode.NEXT_STEP)
        self.idles = self._mode is AutoresetMode.NEXT_STEP
        ask_for_inputs(env, model)
        obs, info = checked_result(env.reset(seed=seed), "reset", 2)
        tensors = _holds_tensors(obs)
        self._mode_is_assumed = declared_mode is None

        self._declare(
            env.single_observation_space, env.single_action_space, settings, info, device if tensors else None
        )
        self._every_column = torch.arange(count, device=device) if tensors else np.arange(count)
        self._step = env.step
        self._begin(obs, info)

    def compile(self, compiler: Eager) -> None:
        if self.spaces.tensors:
            self._step = compiler(self._env.step, pure=False)

    def obstacle_to_capture(self) -> str:
        obstacles = {
            "its autoreset mode is not SAME_STEP": self._mode is not AutoresetMode.SAME_STEP,
            "environment.infoMetrics or episodeMetrics reads each step": self._metric_keys or self.episode_metrics,
            "an integer observation or an action mask needs converting to its type": self.reader.converts_tensors,
        }
        return next((cause for cause, applies in obstacles.items() if applies), "")

    def reset(self, seed: int) -> None:
        self._forget_episodes()
        self._begin(*self._env.reset(seed=seed))

    def _begin(self, obs: Any, info: Any) -> None:
        self.obs = self._observation(obs, info)
        self._resetting = self._every_column < 0
        self._start = obs, info
        self._show_starts()

    def _show_starts(self) -> None:
        if self.watcher is not None:
            self.watcher.show_batch(*self._start, np.ones(self.count, bool))

    @property
    def resetting(self) -> Column:
        return on_host(self._resetting)

    def _observation(self, obs: Any, info: Any) -> Observation:
        parts = self.reader.read(obs, info, (self.count,))
        return {leaf.key: self._typed(leaf.key, parts[leaf.key], leaf.stored_dtype) for leaf in self.spaces.observation}

    def _typed(self, name: str, value: Any, dtype: str) -> Column:
        if not self.spaces.tensors:
            return np.asarray(value, dtype)
        if not isinstance(value, torch.Tensor) or value.device != self._device:
            place = value.device if isinstance(value, torch.Tensor) else f"the host, as {type(value).__name__}"
            raise BadOutput(f"{name} is on {place}. Make it a tensor on the factory's `device`, here {self._device}.")
        return value.to(getattr(torch, dtype))

    def _column(self, name: str, value: Any, dtype: str) -> Column:
        try:
            column = self._typed(name, value, dtype)
        except BadOutput:
            raise
        except (TypeError, ValueError):
            raise BadOutput(f"{name} is {value!r:.60}, but must have a number for each environment.") from None
        if column.shape != (self.count,):
            raise BadOutput(f"{name} has shape {tuple(column.shape)}, but must have {(self.count,)}.")
        converted_flags = dtype == "bool" and not self.spaces.tensors and column is not value
        if converted_flags and not (np.array_equal(column, value) or is_count(value)):
            raise BadOutput(f"{name} is {value!r:.60}, but must be true or false for each environment.")
        return column

    def step(self, action: Column) -> Step:
        actions = self._decode(action)
        if self.bots is not None:
            actions = self.bots.act_batch(self.resetting, like=actions)
        raw, reward, terminated, truncated, info = checked_result(self._step(actions), "step", 5)
        reward = self._column("reward", reward, "float32")
        terminated = self._column("terminated", terminated, "bool")
        truncated = self._column("truncated", truncated, "bool")
        done = terminated | truncated
        obs = self._observation(raw, self._with_default_masks(info, may_lack=done))
        if self._mode_is_assumed:
            self._check_assumed_mode(info, reward)
        if self._metric_keys:
            self._record_info_metrics(info)
        if self.episode_metrics is not None:
            self._follow_episodes(self.episode_metrics, info, on_host(done))
        if self.watcher is not None:
            self.watcher.show_batch(raw, info, self._resetting if self.idles else done)
        if self.idles:
            idle, self._resetting = self._resetting, done & ~self._resetting
            return Step(obs, reward, terminated, truncated, idle=idle)
        if self._mode is AutoresetMode.SAME_STEP:
            return Step(obs, reward, terminated, truncated, self._final_from(info, done))
        if not done.any():
            return Step(obs, reward, terminated, truncated)
        # The reset may overwrite what the step returned, so take copies first.
        ended = self._every_column[done]
        final = ended, {key: value[ended] for key, value in obs.items()}
        copies = [column[self._every_column] for column in (reward, terminated, truncated)]
        return Step(self._reset_ended(obs, done), copies[0], copies[1], copies[2], final)

    def _follow_episodes(self, metrics: EpisodeMetrics, info: Any, done: Column) -> None:
        stepped = ~self.resetting
        metrics.add_batch(info, stepped, done & stepped)
        for column in np.flatnonzero(done & stepped):
            self._finish_metrics(metrics, int(column))

    def _reset_ended(self, before: Observation, done: Column) -> Observation:
        # The reset's `info` covers only the environments that were reset, so the others keep their masks.
        kept_masks = before[MASK][~done] if self.spaces.mask_in_info else None
        raw, info = checked_result(self._env.reset(options={"reset_mask": done}), "reset", 2)
        obs = self._observation(raw, self._with_default_masks(info, may_lack=~done))
        if self.watcher is not None:
            self.watcher.show_batch(raw, info, done, only_first=True)
        if kept_masks is not None:
            obs[MASK][~done] = kept_masks
        return obs

    def _with_default_masks(self, info: Any, may_lack: Column) -> Any:
        """Fill in an all-true mask for the columns in `may_lack` that gave none, such as those whose episode ended."""
        if not self.spaces.mask_in_info or self.spaces.tensors or self._mode is AutoresetMode.SAME_STEP:
            return info
        leaf = self.spaces.observation[-1]
        key = str(leaf.path[0])
        absent = ~np.broadcast_to(info.get(f"_{key}", key in info), may_lack.shape)
        if getattr(info.get(key), "dtype", None) == np.object_:
            absent |= [each is None for each in info[key]]
        if not absent.any():
            return info
        if not may_lack[absent].all():
            raise BadOutput(f"info[{key!r}] is missing.")
        allow_all = np.ones(leaf.shape, bool)
        return {**info, key: [allow_all if lacks else np.ravel(info[key][i]) for i, lacks in enumerate(absent)]}

    def _check_assumed_mode(self, info: Any, reward: Column) -> None:
        """Warn if the environment seems to use same-step autoreset without declaring it.

        Each episode would then lose its first step.
        """
        shows_final = isinstance(info, Mapping) and any(key in info for key in _FINAL_KEYS)
        if shows_final or (not self.spaces.tensors and reward[self._resetting].any()):
            self._mode_is_assumed = False
            evidence = (
                "gives final observations in `info`" if shows_final else "gives a reward in the step after an end"
            )
            self.warnings["AutoresetModeUndeclared"] = (
                f"The vector environment {evidence}, so it seems to reset within the step that ends an episode. It "
                "does not declare that, so each episode's first step is skipped as a reset. Set its "
                'metadata["autoreset_mode"] to AutoresetMode.SAME_STEP, and give info["final_obs"].'
            )

    def _final_from(self, info: Any, done: Column) -> tuple[Column, Observation] | None:
        # Finding which columns ended would wait for the GPU, so a tensor simulator keeps all of them.
        ended = self._every_column if self.spaces.tensors else self._every_column[done]
        if not len(ended):
            return None
        if (final := info.get("final_obs")) is None:
            if done.any():
                raise BadOutput("An episode ended with no info['final_obs'], which same-step autoreset must give.")
            return None
        mask_key = self.spaces.observation[-1].path[0] if self.spaces.mask_in_info else None
        masks = {} if mask_key is None else {mask_key: info[mask_key]}
        if isinstance(final, list) or (isinstance(final, np.ndarray) and final.dtype == object):
            rows = empty_observation(self.spaces, len(ended))
            for row, column in enumerate(ended):
                self.reader.put(rows, row, final[column], {key: value[column] for key, value in masks.items()})
            return ended, rows
        return ended, {key: value[ended] for key, value in self._observation(final, masks).items()}

    def _record_info_metrics(self, info: Mapping[str, Any]) -> None:
        for source in (info, info.get("final_info", {})):
            for key in filter(source.__contains__, self._metric_keys):
                try:
                    values = torch.as_tensor(source[key], dtype=torch.float64)
                except (TypeError, ValueError, RuntimeError):
                    raise BadOutput(f"info[{key!r}] is {source[key]!r:.60}, but infoMetrics needs numbers.") from None
                given = values.isfinite() & torch.as_tensor(source.get(f"_{key}", True), device=values.device)
                self.tally.observe(f"info/{key}", float(values[given].sum()), int(given.sum()))

    @property
    def inner(self) -> list[Any]:
        return [self._env]


def _holds_tensors(obs: Any) -> bool:
    if isinstance(obs, Mapping | tuple):
        return any(map(_holds_tensors, obs.values() if isinstance(obs, Mapping) else obs))
    return isinstance(obs, torch.Tensor)
