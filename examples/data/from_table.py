"""Writes a table of logged Pendulum steps as a Minari dataset. Usage: python from_table.py STEPS.csv DATASET

The table has a row for each step, in order, with the columns episode, cos, sin, speed, torque, reward, next_cos,
next_sin, next_speed and terminated (0 or 1).
"""

import csv
import sys
from itertools import groupby
from pathlib import Path

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

OBSERVED = ("cos", "sin", "speed")


def as_episode(rows):
    observations = [[row[name] for name in OBSERVED] for row in rows]
    observations.append([rows[-1][f"next_{name}"] for name in OBSERVED])  # an episode has one more than it has steps
    terminations = [bool(int(row["terminated"])) for row in rows]
    return EpisodeBuffer(
        observations=np.array(observations, np.float32),
        actions=np.array([[row["torque"]] for row in rows], np.float32),
        rewards=[float(row["reward"]) for row in rows],
        terminations=terminations,
        truncations=[False] * (len(rows) - 1) + [not terminations[-1]],
        infos={},
    )


table, dataset = Path(sys.argv[1]), Path(sys.argv[2]).absolute()
dataset.mkdir(parents=True)
env = gymnasium.make("Pendulum-v1")
storage = MinariStorage.new(dataset / "data", env.observation_space, env.action_space)
storage.update_metadata({"dataset_id": "logs-v0", "minari_version": minari.__version__})
with table.open(newline="", encoding="utf-8-sig") as file:
    episodes = groupby(csv.DictReader(file), key=lambda row: row["episode"])
    storage.update_episodes(as_episode(list(rows)) for _, rows in episodes)
