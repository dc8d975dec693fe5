"""Steps trained on each second, beside peers that do the same work, in interleaved rounds."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.common import KUBERL, ROOT, commit, curve_of, isolation, machine, output_of, publish, table

HERE = ROOT / "benchmarks"
SECONDS = 15
WARM_UP_SECONDS = 2
VERSIONS = """
from importlib.metadata import version
print(", ".join(f"{name} {version(name)}" for name in ("ray", "stable-baselines3", "torch")))
"""


def kuberl(workload: str) -> float:
    with TemporaryDirectory() as directory:
        output_of([KUBERL, "run", HERE / "workloads" / f"{workload}.yaml", "--output", directory], 1800)
        first, *_, last = (line for line in curve_of(Path(directory)) if line["seconds"] >= WARM_UP_SECONDS)
    return (last["envSteps"] - first["envSteps"]) / (last["seconds"] - first["seconds"])


def script(python: str, name: str, *arguments: object) -> float:
    with TemporaryDirectory() as home:
        # With this file present, and these variables, the Ray under RLlib makes no call to the outside.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        quiet = {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}
        output = output_of([python, HERE / name, *arguments], 600, env=os.environ | quiet)
    return float(json.loads(output.splitlines()[-1])["envStepsPerSecond"])


def contenders(python: str) -> dict[str, Callable[[], float]]:
    peer = partial(script, python, "peers.py", "--seconds", SECONDS, "--threads", 2)
    return {
        "KubeRL, through Ray": partial(kuberl, "ppo"),
        "RLlib, 2 workers, batched environment": partial(peer, "rllib", "ppo", "--workers", 2),
        "Stable-Baselines3, stock": partial(peer, "sb3", "ppo"),
        "Stable-Baselines3, batched environment": partial(peer, "sb3-batched", "ppo"),
        "The bare loop": partial(script, sys.executable, "floor.py", 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", required=True, help="a Python with benchmarks/requirements.txt installed")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not isolation():
        print("There are no network namespaces here, so the peers run on this machine's own network.", file=sys.stderr)
    measures = contenders(arguments.peers_python)
    speeds: dict[str, list[float]] = {name: [] for name in measures}
    for _ in range(arguments.rounds):
        for name, measure in measures.items():
            speeds[name].append(measure())
            print(f"{name}: {speeds[name][-1]:,.0f}", flush=True)
    ours = median(next(iter(speeds.values())))
    rows = [
        [name, f"{median(each):,.0f}", f"{min(each):,.0f} to {max(each):,.0f}", f"{ours / median(each):.2f}"]
        for name, each in speeds.items()
    ]
    versions = output_of([arguments.peers_python, "-c", VERSIONS], 60).strip()
    method = f"{arguments.rounds} rounds on {machine()}, at commit {commit()}, with {versions}."
    publish(
        "benchmarks.md",
        "speed",
        f"{table(['PPO on', 'Median steps a second', 'Range', 'KubeRL over it'], rows)}\n\n{method}",
    )


if __name__ == "__main__":
    main()
