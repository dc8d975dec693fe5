"""Trains d3rlpy's BC or IQL with the settings of a KubeRL job, on the same files, and scores it.

Usage: python on_d3rlpy.py SPEC_AS_JSON EPISODES FIRST_EPISODE_SEED
"""

import json
import sys
from statistics import fmean
from time import perf_counter
from typing import Any

import d3rlpy
import gymnasium
import minari
import numpy as np
from d3rlpy.dataset import Episode, InfiniteBuffer, ReplayBuffer
from d3rlpy.models import VectorEncoderFactory
from d3rlpy.optimizers import AdamFactory, CosineAnnealingLRFactory
from d3rlpy.preprocessing import MinMaxActionScaler, MultiplyRewardScaler, StandardObservationScaler


def replay_of(path: str, env: Any) -> ReplayBuffer:
    """A terminated episode's last observation is never read, and d3rlpy drops a truncated one's last step."""
    episodes = [
        Episode(
            each.observations[:-1].astype(np.float32),
            each.actions,
            each.rewards[:, None].astype(np.float32),
            bool(each.terminations[-1]),
        )
        for each in minari.MinariDataset(f"{path}/data")
    ]
    return ReplayBuffer(InfiniteBuffer(), episodes=episodes, env=env)


def algorithm_of(spec: dict[str, Any], env: Any) -> Any:
    ((name, settings),), model = spec["algorithm"].items(), spec["model"]
    is_iql, rate = name == "iql", settings["learningRate"]
    encoder = VectorEncoderFactory(
        model.get("hidden", [256, 256] if is_iql else [64, 64]), model.get("activation", "relu" if is_iql else "tanh")
    )
    schedule = (
        CosineAnnealingLRFactory(spec["stop"]["updates"]) if settings["learningRateSchedule"] == "cosine" else None
    )
    optimiser = AdamFactory(lr_scheduler_factory=schedule)
    shared = {
        "batch_size": settings["batchSize"],
        "observation_scaler": StandardObservationScaler(),
        "action_scaler": MinMaxActionScaler(env.action_space.low, env.action_space.high),
    }
    if not is_iql:
        return d3rlpy.algos.BCConfig(
            learning_rate=rate, optim_factory=optimiser, encoder_factory=encoder, **shared
        ).create()
    return d3rlpy.algos.IQLConfig(
        actor_learning_rate=rate,
        critic_learning_rate=rate,
        actor_optim_factory=optimiser,
        actor_encoder_factory=encoder,
        critic_encoder_factory=encoder,
        value_encoder_factory=encoder,
        gamma=settings["gamma"],
        tau=settings["tau"],
        expectile=settings["expectile"],
        weight_temp=settings["inverseTemperature"],
        max_weight=settings["maxWeight"],
        reward_scaler=MultiplyRewardScaler(settings["rewardScale"]),
        **shared,
    ).create()


def play(algorithm: Any, env: Any, seed: int) -> float:
    (obs, _), total, done = env.reset(seed=seed), 0.0, False
    while not done:
        obs, reward, terminated, truncated, _ = env.step(algorithm.predict(obs[None].astype(np.float32))[0])
        total, done = total + reward, terminated or truncated
    return total


def main() -> None:
    spec, episodes, first_seed = map(json.loads, sys.argv[1:])
    d3rlpy.seed(spec["seed"])
    env, updates, times = gymnasium.make(spec["environment"]["id"]), spec["stop"]["updates"], []
    algorithm = algorithm_of(spec, env)
    algorithm.fit(
        replay_of(spec["dataset"]["path"], env),
        updates,
        updates,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        callback=lambda *_: times.append(perf_counter()),
    )
    returns = [play(algorithm, env, first_seed + index) for index in range(episodes)]
    print(json.dumps({"return": fmean(returns or [0]), "seconds": times[-1] - times[0]}))


if __name__ == "__main__":
    main()
