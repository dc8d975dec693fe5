"""Batches plain Gymnasium environments."""

from typing import Any

import numpy as np

from kuberl_api.spec import Environment, Model
from kuberl_trainer.envs.base import (
    BatchedEnv,
    Step,
    checked_flag,
    checked_result,
    checked_reward,
    record_info_metrics,
    with_default_mask,
)
from kuberl_trainer.envs.observations import BadOutput, Column, empty_observation
from kuberl_trainer.envs.spaces import describe, difference
from kuberl_trainer.envs.wrappers import records_episodes


class SerialEnvs(BatchedEnv):
    """Steps its environments one after another, and writes their results into shared arrays."""

    def __init__(self, envs: list[Any], settings: Environment, model: Model, seed: int) -> None:
        super().__init__(model)
        self._envs, self._metric_keys, self.count = envs, settings.info_metrics, len(envs)
        self.keeps_score = records_episodes(envs[0])
        starts = self._reset_each(seed)

        first, *others = (
            describe(env.observation_space, env.action_space, settings.action_mask_key, starts[0][1], model=model)
            for env in envs
        )
        if how := next(filter(None, (difference(first, other) for other in others)), None):
            raise BadOutput(f"The environment's spaces differ between copies: {how}. Give every copy the same spaces.")
        self._declare(envs[0].observation_space, envs[0].action_space, settings, starts[0][1])
        self.obs, self._final = (empty_observation(self.spaces, self.count) for _ in range(2))
        self._reward = np.zeros(self.count, np.float32)
        self._terminated, self._truncated = np.zeros((2, self.count), bool)
        self._store_first_observations(starts)

    def reset(self, seed: int) -> None:
        self._forget_episodes()
        self._store_first_observations(self._reset_each(seed))

    def _reset_each(self, seed: int) -> list[Any]:
        return [checked_result(env.reset(seed=seed + index), "reset", 2) for index, env in enumerate(self._envs)]

    def _store_first_observations(self, starts: list[Any]) -> None:
        for index, (obs, info) in enumerate(starts):
            self.reader.put(self.obs, index, obs, info)
        self._starts = starts
        self._show_starts()

    def _show_starts(self) -> None:
        if self.watcher is not None:
            for index, (obs, info) in enumerate(self._starts):
                self.watcher.show(index, obs, info, is_first=True)

    def step(self, action: Column) -> Step:
        ended, spaces, metrics, bots = [], self.spaces, self.episode_metrics, self.bots
        actions = self._decode.each(action) if bots is None else map(bots.act, range(self.count))
        for index, (env, env_action) in enumerate(zip(self._envs, actions, strict=True)):
            obs, reward, terminated, truncated, info = checked_result(env.step(env_action), "step", 5)
            terminated, truncated = checked_flag(terminated, "terminated"), checked_flag(truncated, "truncated")
            self._reward[index] = checked_reward(reward)
            self._terminated[index], self._truncated[index] = terminated, truncated
            if self._metric_keys:
                record_info_metrics(self.tally, self._metric_keys, info)
            if metrics is not None:
                metrics.add(info, index)
                if ("episode" in info) if self.keeps_score else (terminated or truncated):
                    self._finish_metrics(metrics, index)
            if self.keeps_score and "episode" in info and self.shortened[index]:
                self.shortened[index] = False
            elif self.keeps_score and "episode" in info:
                score = float(info["episode"]["r"])
                self.tally.finish_episodes([score], [float(info["episode"]["l"])])
                self.first_scores.setdefault(index, score)
            if terminated or truncated:
                self.reader.put(self._final, index, obs, with_default_mask(info, spaces))
                ended.append(index)
                obs, info = checked_result(env.reset(), "reset", 2)
            self.reader.put(self.obs, index, obs, info)
            if self.watcher is not None:
                self.watcher.show(index, obs, info, is_first=terminated or truncated)
        final = (np.array(ended), {key: value[ended] for key, value in self._final.items()}) if ended else None
        return Step(self.obs, self._reward, self._terminated, self._truncated, final)

    @property
    def inner(self) -> list[Any]:
        return self._envs
