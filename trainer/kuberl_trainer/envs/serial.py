"""Plain Gymnasium environments, stepped one after another into shared arrays."""

from typing import Any

import gymnasium
import numpy as np

from kuberl_api.spec import Environment
from kuberl_trainer.envs.actions import ActionDecoder
from kuberl_trainer.envs.batched import (
    BadOutput,
    BatchedEnv,
    Column,
    Step,
    empty_observation,
    note_numbers,
    put_observation,
    with_any_mask,
)
from kuberl_trainer.envs.describing import describe


class SerialEnvs(BatchedEnv):
    def __init__(self, envs: list[Any], settings: Environment, seed: int) -> None:
        super().__init__()
        self._envs, self._metric_keys, self.count = envs, settings.info_metrics, len(envs)
        self.keeps_score = _records_episodes(envs[0])
        starts = self._restart(seed)

        self.spaces = describe(envs[0].observation_space, envs[0].action_space, settings.action_mask_key, starts[0][1])
        self.obs, self._final = (empty_observation(self.spaces, self.count) for _ in range(2))
        self._reward = np.zeros(self.count, np.float32)
        self._terminated, self._truncated = np.zeros((2, self.count), bool)
        self._decode = ActionDecoder(self.spaces)
        self._put_starts(starts)

    def reset(self, seed: int) -> None:
        self.first_scores.clear()
        self._put_starts(self._restart(seed))

    def _restart(self, seed: int) -> list[Any]:
        return [_checked(env.reset(seed=seed + index), "reset", 2) for index, env in enumerate(self._envs)]

    def _put_starts(self, starts: list[Any]) -> None:
        for index, (obs, info) in enumerate(starts):
            put_observation(self.obs, index, self.spaces, obs, info)

    def step(self, action: Column) -> Step:
        ended, spaces = [], self.spaces
        for index, (env, own) in enumerate(zip(self._envs, self._decode.each(action), strict=True)):
            obs, reward, terminated, truncated, info = _checked(env.step(own), "step", 5)
            try:
                self._reward[index], self._terminated[index], self._truncated[index] = reward, terminated, truncated
            except (TypeError, ValueError):
                self._reward[index], self._terminated[index], self._truncated[index] = (
                    _single(name, value)
                    for name, value in (("reward", reward), ("terminated", terminated), ("truncated", truncated))
                )
            if self._metric_keys:
                note_numbers(self.tally, self._metric_keys, info)
            if self.keeps_score and "episode" in info:
                score = float(info["episode"]["r"])
                self.tally.finish_episodes([score], [float(info["episode"]["l"])])
                self.first_scores.setdefault(index, score)
            if terminated or truncated:
                put_observation(self._final, index, spaces, obs, with_any_mask(info, spaces))
                ended.append(index)
                obs, info = env.reset()
            put_observation(self.obs, index, spaces, obs, info)
        final = (np.array(ended), {key: value[ended] for key, value in self._final.items()}) if ended else None
        return Step(self.obs, self._reward, self._terminated, self._truncated, final)

    @property
    def inner(self) -> list[Any]:
        return self._envs


def _checked(result: Any, method: str, length: int) -> Any:
    if not isinstance(result, tuple | list) or len(result) != length:
        wanted = "(obs, info)" if method == "reset" else "(obs, reward, terminated, truncated, info)"
        raise BadOutput(f"{method}() must return {wanted}, as in Gymnasium. Wrap an old Gym environment with Shimmy.")
    return result


def _single(name: str, value: Any) -> Any:
    if np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf":
        raise BadOutput(f"{name} is {value!r:.60}, but must be one number.")
    return np.asarray(value).item()


def _records_episodes(env: Any) -> bool:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.RecordEpisodeStatistics):
            return True
        env = env.env
    return False
