"""Writes a table of logged Pendulum steps as a Minari dataset. Usage: python from_table.py STEPS.csv DATASET

The table has a row for each step, sorted by episode and then by time. Its columns are episode, cos, sin, speed, torque,
reward, next_cos, next_sin, next_speed and terminated (0 or 1).
"""

import csv
import sys
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

OBSERVED = ("cos", "sin", "speed")
COLUMNS = ("episode", *OBSERVED, "torque", "reward", *(f"next_{name}" for name in OBSERVED), "terminated")


def as_episode(rows):
    observations = [[row[name] for name in OBSERVED] for row in rows]
    observations.append([rows[-1][f"next_{name}"] for name in OBSERVED])  # an episode has one more than it has steps
    terminations = [{0: False, 1: True}[float(row["terminated"])] for row in rows]
    return EpisodeBuffer(
        observations=np.array(observations, np.float32),
        actions=np.array([[row["torque"]] for row in rows], np.float32),
        rewards=[float(row["reward"]) for row in rows],
        terminations=terminations,
        truncations=[False] * (len(rows) - 1) + [not terminations[-1]],
        infos={},
    )


def rows_in(file):
    reader = csv.DictReader(file, skipinitialspace=True)
    reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
    if missing := [name for name in COLUMNS if name not in reader.fieldnames]:
        sys.exit(f"The first line does not name {', '.join(missing)}. It must name every column, with commas between.")
    return (row for row in reader if any(row.values()))


def episodes_in(file):
    seen = set()
    for name, rows in groupby(rows_in(file), key=lambda row: row["episode"]):
        if name in seen:
            sys.exit(f"The rows of episode {name} are not together. Sort the table by episode, and then by time.")
        seen.add(name)
        try:
            yield as_episode(list(rows))
        except (KeyError, TypeError, ValueError) as error:
            sys.exit(
                f"Episode {name} has a cell that is not a plain number, or a `terminated` that is not 0 or 1: {error}"
            )
    if not seen:
        sys.exit("The table has no steps. Export it again.")


table, dataset, env = Path(sys.argv[1]), Path(sys.argv[2]).absolute(), gymnasium.make("Pendulum-v1")
dataset.mkdir(parents=True, exist_ok=True)
if (dataset / "data").exists():
    sys.exit(f"{dataset} already holds a dataset.")
with TemporaryDirectory(dir=dataset) as scratch, table.open(newline="", encoding="utf-8-sig") as file:
    storage = MinariStorage.new(Path(scratch, "data"), env.observation_space, env.action_space)
    storage.update_metadata({"dataset_id": "logs-v0", "minari_version": minari.__version__})
    storage.update_episodes(episodes_in(file))
    storage.data_path.rename(dataset / "data")
