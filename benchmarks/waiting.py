"""How long a user waits: for `kuberl plan`, and from the command to a solved CartPole."""

import secrets
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from time import monotonic

from benchmarks.common import KUBERL, ROOT, output_of, publish, table
from benchmarks.contenders import conditions, kuberl_command, last_line_of, peer_command, prepare

JOB = ROOT / "examples" / "cartpole.yaml"
SEEDS, PATIENCE = 5, 300
HEAD = ["What", "Median seconds", "Range", "KubeRL's time over it"]


def timed(action: Callable[[], object]) -> float:
    started = monotonic()
    action()
    return monotonic() - started


def kuberl(seed: int, **settings: object) -> None:
    with TemporaryDirectory() as directory:
        output_of(kuberl_command(JOB, directory, {"seed": seed, "evaluation": None} | settings), PATIENCE)


def peer(name: str, workers: int, seed: int) -> None:
    with peer_command(
        name, "target", "--workers", workers, "--threads", 1, "--seconds", PATIENCE, "--seed", seed
    ) as run:
        if not last_line_of(run)["reached"]:
            print(f"{name} did not reach the target on seed {seed}, and counts as {PATIENCE} s.", file=sys.stderr)


def plan(seed: int) -> None:
    subprocess.run([KUBERL, "plan", JOB, f"--set=seed={seed}"], check=True, capture_output=True, timeout=60)


def compare(contenders: dict[str, Callable[[int], object]], seeds: list[int]) -> list[list[str]]:
    rounds = [[timed(partial(run, seed)) for run in contenders.values()] for seed in seeds]
    seconds = dict(zip(contenders, zip(*rounds, strict=True), strict=True))
    ours = median(next(iter(seconds.values())))
    return [
        [name, f"{median(each):.2f}", f"{min(each):.2f} to {max(each):.2f}", f"{ours / median(each):.2f}"]
        for name, each in seconds.items()
    ]


def time_waiting() -> None:
    seeds = [secrets.randbelow(10**6) for _ in range(SEEDS)]
    solving = {
        "To 475: KubeRL": kuberl,
        "To 475: RLlib": partial(peer, "rllib", 2),
        "To 475: SB3": partial(peer, "sb3", 0),
        "To 475: SBX": partial(peer, "sbx", 0),
        "To 475: rejax": partial(peer, "rejax", 0),
    }
    starting = {"A whole run of one update": partial(kuberl, stop={"updates": 1})}
    text = table(HEAD, compare({"`kuberl plan`": plan}, seeds) + compare(starting, seeds) + compare(solving, seeds))
    method = f"Seeds {', '.join(map(str, seeds))}. {conditions('sbx', 'rejax')}"
    publish("reference/benchmarks.md", "waiting", f"{text}\n\n{method}")


if __name__ == "__main__":
    prepare()
    time_waiting()
