"""How the cost and the memory of prioritised replay grow with its size. Linux only."""

import re
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
from gymnasium.spaces import Box

from benchmarks.common import commit, machine, publish, table
from kuberl_trainer.envs.spaces import describe
from kuberl_trainer.fragment import Fragment
from kuberl_trainer.replay.buffer import ReplayBuffer

OBS, ACTION, BATCH = 17, 6, 512  # as in HalfCheetah
LENGTH, WIDTH, EPISODE = 50, 20, 1000
RAW_BYTES = 4 * (OBS + ACTION + 1) + 1  # an observation, an action, a reward and an end flag
LARGEST_SLOWDOWN, LARGEST_OVERHEAD = 2.0, 1.2


def resident() -> int:
    found = re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def filled(capacity: int, random: np.random.Generator) -> tuple[ReplayBuffer, float]:
    """A full buffer, and the process's growth over the raw size of the steps that it holds."""
    before = resident()
    buffer = ReplayBuffer(describe(Box(-1, 1, (OBS,)), Box(-1, 1, (ACTION,)), "", {}), capacity, alpha=0.6)
    for start in range(0, capacity // WIDTH, LENGTH):
        truncated = np.zeros((LENGTH, WIDTH), bool)
        truncated[-1] = ends = (start + LENGTH) % EPISODE == 0
        fragment = Fragment(
            obs={"obs": random.random((LENGTH + 1, WIDTH, OBS), np.float32)},
            action=random.random((LENGTH, WIDTH, ACTION), np.float32),
            reward=random.random((LENGTH, WIDTH), np.float32),
            first=np.zeros((LENGTH + 1, WIDTH), bool),
            terminated=np.zeros_like(truncated),
            truncated=truncated,
            final_obs={"obs": np.zeros((WIDTH * ends, OBS), np.float32)},
            state0=np.zeros((WIDTH, 0)),
            span=np.add.outer([start * WIDTH, (start + LENGTH) * WIDTH], np.arange(WIDTH)),
            ends=(int(ends),) * WIDTH,
            extras={"error": random.exponential(size=(LENGTH, WIDTH))},
        )
        buffer.add(fragment)
    return buffer, (resident() - before) / (RAW_BYTES * int(buffer.storage.acted.sum()))


def microseconds(buffer: ReplayBuffer, random: np.random.Generator) -> float:
    started = perf_counter()
    for _ in range(100):
        slots = buffer.draw(BATCH, random)
        buffer.transitions(slots, 3, 0.99)
        buffer.probs(slots)
        buffer.set_errors(slots, random.exponential(size=BATCH))
    return (perf_counter() - started) * 1e4


def main() -> int:
    random = np.random.default_rng()
    filled(4 * LENGTH * WIDTH, random)  # so that what NumPy sets up once is not counted
    (large, overhead), (small, _) = filled(10**6, random), filled(10**5, random)
    rounds = [(microseconds(small, random), microseconds(large, random)) for _ in range(15)]
    at_small, at_large = (median(each) for each in zip(*rounds, strict=True))
    rows = [
        ["Microseconds for a batch, from 100,000 steps", f"{at_small:.0f}"],
        ["Microseconds for a batch, from 1,000,000 steps", f"{at_large:.0f}"],
        ["The second over the first", f"{at_large / at_small:.2f}"],
        ["Memory for 1,000,000 steps, over their raw size", f"{overhead:.2f}"],
    ]
    publish(
        "reference/benchmarks.md",
        "replay",
        f"{table(['Measure', 'Median'], rows)}\n\nOn {machine()}, at commit {commit()}.",
    )
    return int(at_large > LARGEST_SLOWDOWN * at_small or overhead > LARGEST_OVERHEAD)


if __name__ == "__main__":
    sys.exit(main())
