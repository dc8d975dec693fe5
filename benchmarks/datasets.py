"""The memory of recording and streaming as a dataset grows, and updates a second beside d3rlpy. Linux only."""

import os
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.common import KUBERL, commit, machine, publish, table
from benchmarks.contenders import WORKLOADS
from benchmarks.from_data import d3rlpy, ours, prepare
from benchmarks.memory import LARGEST_GROWTH, mebibytes_during

EPISODES, ROUNDS, LEAST_SPEEDUP = 100, 3, 1.5
SPEED_JOBS = {"bc": ("hopper-clone", 3000), "iql": ("hopper-iql", 1000)}


def memory() -> tuple[bool, str]:
    job, peaks, rows = WORKLOADS / "streaming.yaml", [], []
    for episodes in (EPISODES, 10 * EPISODES):
        with TemporaryDirectory() as directory:
            data, run = Path(directory, "data"), Path(directory, "run")
            recording = [KUBERL, "record", job, "--player=random", f"--episodes={episodes}", "--output", data]
            training = [KUBERL, "run", job, f"--set=dataset.path={data}", "--output", run]
            peaks.append([max(mebibytes_during(command)) for command in (recording, training)])
            size = sum(file.stat().st_size for file in data.glob("*/*")) / 2**20
        rows.append([f"{each:,.0f}" for each in (size, *peaks[-1])])
    is_flat = all(large <= LARGEST_GROWTH * small for small, large in zip(*peaks, strict=True))
    return is_flat, table(["Dataset, MiB", "Peak MiB of `record`", "Peak MiB of `bc`"], rows)


def speed() -> tuple[bool, str]:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    rows, ratios = [], []
    for name, (example, updates) in SPEED_JOBS.items():
        prepare(example)
        changes = f"stop.updates={updates}", "model={hidden: [256, 256], activation: relu}"
        rounds = [
            [updates / train(example, *changes, seed=seed, episodes=False)["seconds"] for train in (ours, d3rlpy)]
            for seed in range(ROUNDS)
        ]
        own = sorted(first / second for first, second in rounds)
        ratios.append(median(own))
        speeds = (f"{median(each):,.0f}" for each in zip(*rounds, strict=True))
        rows.append([f"`{name}`", *speeds, f"{ratios[-1]:.2f} ({own[0]:.2f} to {own[-1]:.2f})"])
    return min(ratios) >= LEAST_SPEEDUP, table(["Updates a second", "KubeRL", "d3rlpy", "Ratio (range)"], rows)


def main() -> int:
    verdicts, tables = zip(memory(), speed(), strict=True)
    publish("reference/benchmarks.md", "datasets", "\n\n".join([*tables, f"On {machine()}, at commit {commit()}."]))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
