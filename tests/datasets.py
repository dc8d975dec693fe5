"""Datasets for tests: recorded by KubeRL, or written by Minari alone."""

import numpy as np
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from kuberl_api.policies import RANDOM_PLAYER, Player
from kuberl_trainer.inference.record import Recording, record
from tests.jobs import TOYS, job

PENDULUM = {"id": "Pendulum-v1"}
PENDULUM_SPACES = Box(-8, 8, (3,)), Box(-2, 2, (1,))


def recorded(directory, environment, player=None, episodes=40, cap=None, **spec):
    """Returns the job's `dataset` section."""
    player = RANDOM_PLAYER if player is None else Player.model_validate(player)
    wanted = Recording(job(environment=environment, **spec).spec, str(TOYS), [player], {})
    record(wanted, directory, episodes, cap=cap)
    return {"path": str(directory)}


def pendulum_episode(number, steps=10, **changes):
    """Each observation holds its episode's number and its step's, and each reward holds both."""
    random = np.random.default_rng(number)
    obs = np.column_stack([np.full(steps + 1, number), np.arange(steps + 1), random.normal(size=steps + 1)])
    fields = {
        "observations": obs.astype(np.float32),
        "actions": np.tanh(obs[:-1, 2:]).astype(np.float32),
        "rewards": (1000.0 * number + np.arange(steps)).tolist(),
        "terminations": [False] * (steps - 1) + [number % 2 == 0],
        "truncations": [False] * steps,
        "infos": {},
    }
    return EpisodeBuffer(**fields | changes)


def written(directory, episodes, spaces=PENDULUM_SPACES, data_format="hdf5"):
    directory.mkdir()
    MinariStorage.new(directory / "data", *spaces, data_format=data_format).update_episodes(episodes)
    return {"path": str(directory)}
