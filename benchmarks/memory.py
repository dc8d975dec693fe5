"""The proportional set size (PSS) of all of a run's processes: beside RLlib's, and over a long run. Linux only."""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import monotonic, sleep
from typing import Any

from benchmarks.common import commit, curve_of, isolation, machine, publish, table
from benchmarks.contenders import WORKLOADS, conditions, kuberl_command, peer_command, prepare
from benchmarks.model_memory import large_models

FRAMES, FRAME_SKIP, PARTS = 200_000, 4, 5
PPO_STEPS = 500_000
LARGEST_GROWTH = 1.05


def pss_of_tree(pid: int) -> int:
    with suppress(OSError):
        own = re.search(r"^Pss:\s*(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
        children = [
            child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
        return 1024 * int(own[1] if own else 0) + sum(pss_of_tree(int(child)) for child in children)
    return 0


def mebibytes_during(command: list[Any]) -> Iterator[float]:
    deadline = monotonic() + 3600
    with subprocess.Popen([*isolation(), *map(str, command)], stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            if monotonic() > deadline:
                run.terminate()
            yield pss_of_tree(run.pid) / 2**20
            sleep(0.5)
    if run.returncode:
        raise RuntimeError(f"{command} exited {run.returncode}")


def ppo() -> bool:
    peaks = {}
    for steps in (PPO_STEPS, 10 * PPO_STEPS):
        with TemporaryDirectory() as directory:
            command = kuberl_command(WORKLOADS / "ppo.yaml", directory, {"stop.envSteps": steps})
            peaks[f"KubeRL, {steps:,} steps"] = max(mebibytes_during(command))
    with peer_command("rllib", "ppo", "--workers", 2) as command:
        peaks["RLlib, 15 s"] = max(mebibytes_during(command))
    short, long, rllib = peaks.values()
    rows = [[name, f"{peak:,.0f}", f"{peak / short:.2f}"] for name, peak in peaks.items()]
    head = ["PPO with two workers on", "Peak MiB", "Over the first"]
    publish("reference/benchmarks.md", "peak", f"{table(head, rows)}\n\n{conditions()}")
    return long < rllib and long <= LARGEST_GROWTH * short


def atari() -> bool:
    steps, samples = FRAMES // FRAME_SKIP, []
    with TemporaryDirectory() as directory:
        for size in mebibytes_during(kuberl_command(WORKLOADS / "pong.yaml", directory, {"stop.envSteps": steps})):
            if (curve := curve_of(Path(directory))) and 0 < curve[-1]["envSteps"] < steps:
                samples.append((curve[-1]["envSteps"] * PARTS // steps, size))
    parts = [[size for part, size in samples if part == index] for index in range(PARTS)]
    rows = [
        [f"{(index + 1) * FRAMES // PARTS:,}", f"{median(sizes):,.0f}", f"{max(sizes):,.0f}"]
        for index, sizes in enumerate(parts)
    ]
    growth = median(parts[-1]) / median(parts[1])
    summary = f"The last fifth holds {growth:.3f} times the memory of the second. On {machine()}, at commit {commit()}."
    publish(
        "reference/benchmarks.md", "memory", f"{table(['Up to frame', 'Median MiB', 'Peak MiB'], rows)}\n\n{summary}"
    )
    return growth <= LARGEST_GROWTH


if __name__ == "__main__":
    parts = {"ppo": ppo, "atari": atari, "models": large_models}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args().only
    prepare()
    verdicts = [parts[name]() for name in chosen]
    sys.exit(not all(verdicts))
