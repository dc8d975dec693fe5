"""Environments that step a whole batch themselves, in arrays or in tensors, in any of the autoreset modes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from kuberl_api.spec import Environment
from kuberl_trainer.compiling import Eager
from kuberl_trainer.envs.actions import ActionDecoder
from kuberl_trainer.envs.batched import (
    BadOutput,
    BatchedEnv,
    Column,
    Observation,
    Step,
    empty_observation,
    put_observation,
    read_leaf,
)
from kuberl_trainer.envs.describing import describe


class VectorEnvs(BatchedEnv):
    def __init__(self, env: Any, count: int, settings: Environment, seed: int, device: torch.device) -> None:
        super().__init__()
        self._env, self._metric_keys, self.count, self._device = env, settings.info_metrics, count, device
        if (made := getattr(env, "num_envs", count)) != count:
            raise BadOutput(f"The vector environment has num_envs {made}, but was asked for {count}.")
        self._mode = AutoresetMode(getattr(env, "metadata", {}).get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.idles = self._mode is AutoresetMode.NEXT_STEP
        obs, info = env.reset(seed=seed)
        tensors = _holds_tensors(obs)

        self.spaces = describe(
            env.single_observation_space, env.single_action_space, settings.action_mask_key, info, tensors
        )
        self._decode = ActionDecoder(self.spaces, device if tensors else None)
        self._every_column = torch.arange(count, device=device) if tensors else np.arange(count)
        self._step = env.step
        self._begin(obs, info)

    def compile(self, compiler: Eager) -> None:
        if self.spaces.tensors:
            self._step = compiler(self._env.step, pure=False)

    def reset(self, seed: int) -> None:
        self._begin(*self._env.reset(seed=seed))

    def _begin(self, obs: Any, info: Any) -> None:
        self.obs = self._observation(obs, info)
        self._resetting = self._every_column < 0

    def _observation(self, obs: Any, info: Any) -> Observation:
        spaces = self.spaces
        return {
            leaf.key: self._typed(leaf.key, read_leaf(leaf, spaces, obs, info, (self.count,)), leaf.stored_dtype)
            for leaf in spaces.observation
        }

    def _typed(self, name: str, value: Any, dtype: str) -> Column:
        if not self.spaces.tensors:
            return np.asarray(value, dtype)
        if not isinstance(value, torch.Tensor) or value.device != self._device:
            place = value.device if isinstance(value, torch.Tensor) else f"the host, as {type(value).__name__}"
            raise BadOutput(f"{name} is on {place}. Make it a tensor on the factory's `device`, here {self._device}.")
        return value.to(getattr(torch, dtype))

    def _column(self, name: str, value: Any, dtype: str) -> Column:
        column = self._typed(name, value, dtype)
        if column.shape != (self.count,):
            raise BadOutput(f"{name} has shape {tuple(column.shape)}, but must have {(self.count,)}.")
        return column

    def step(self, action: Column) -> Step:
        raw, reward, terminated, truncated, info = self._step(self._decode(action))
        obs, reward = self._observation(raw, info), self._column("reward", reward, "float32")
        terminated = self._column("terminated", terminated, "bool")
        truncated = self._column("truncated", truncated, "bool")
        done = terminated | truncated
        if self._metric_keys:
            self._note_numbers(info)
        if self.idles:
            idle, self._resetting = self._resetting, done & ~self._resetting
            return Step(obs, reward, terminated, truncated, idle=idle)
        if self._mode is AutoresetMode.SAME_STEP:
            return Step(obs, reward, terminated, truncated, self._final_from(info, obs, done))
        if not done.any():
            return Step(obs, reward, terminated, truncated)
        # The reset may overwrite what the step returned, so take copies first.
        ended = self._every_column[done]
        final = ended, {key: value[ended] for key, value in obs.items()}
        copies = [column[self._every_column] for column in (reward, terminated, truncated)]
        obs = self._observation(*self._env.reset(options={"reset_mask": done}))
        return Step(obs, copies[0], copies[1], copies[2], final)

    def _final_from(self, info: Any, obs: Observation, done: Column) -> tuple[Column, Observation] | None:
        # Asking a device which columns ended would wait for it, so all are kept there.
        ended = self._every_column if self.spaces.tensors else self._every_column[done]
        if not len(ended):
            return None
        if (final := info.get("final_obs")) is None:
            if done.any():
                raise BadOutput("An episode ended with no info['final_obs'], which same-step autoreset must give.")
            return None
        masks = {leaf.path[0]: obs[leaf.key] for leaf in self.spaces.observation if leaf.kind == "mask"}
        if isinstance(final, list) or (isinstance(final, np.ndarray) and final.dtype == object):
            rows = empty_observation(self.spaces, len(ended))
            for row, column in enumerate(ended):
                put_observation(rows, row, self.spaces, final[column], {str(k): v[column] for k, v in masks.items()})
            return ended, rows
        return ended, {key: value[ended] for key, value in self._observation(final, masks).items()}

    def _note_numbers(self, info: Mapping[str, Any]) -> None:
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
