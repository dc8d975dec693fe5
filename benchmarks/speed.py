"""Steps that reach an update each second, beside peers that do the same work, in interleaved rounds."""

import argparse
import json
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.common import ROOT, commit, curve_of, machine, output_of, publish
from benchmarks.contenders import (
    WORKLOADS,
    kuberl_command,
    kuberl_curve,
    last_line_of,
    peer_command,
    prepare,
    version_of,
)
from benchmarks.ratios import Comparison, full_table, readme_table
from kuberl_api.loading import load_job

RESULTS = ROOT / "benchmarks" / "speed.json"
SECONDS, START_SECONDS, WARM_UP_SECONDS = 10, 7, 2


def kuberl(workload: str, seconds: int = SECONDS, **settings: Any) -> float:
    curve = [line for line in kuberl_curve(workload, seconds + START_SECONDS, settings) if line["updates"]]
    first, *_, last = (line for line in curve if line["seconds"] >= curve[0]["seconds"] + WARM_UP_SECONDS)
    count = "updates" if workload == "sac" else "envSteps"
    return (last[count] - first[count]) / (last["seconds"] - first["seconds"])


def after_compiling(example: str, count: str, total: int, settings: dict[str, Any]) -> float:
    """The speed in the last two thirds of a run, since the time that compiling takes is not known beforehand."""
    settings = settings | {"stop": {count: total}, "evaluation": None, "learner.gpusPerPod": 0}
    with TemporaryDirectory() as directory:
        output_of(kuberl_command(ROOT / "examples" / f"{example}.yaml", directory, settings), 3600)
        first, *_, last = (line for line in curve_of(Path(directory))[:-1] if line[count] >= total / 3)
    return (last[count] - first[count]) / (last["seconds"] - first["seconds"])


def compiled_ppo() -> float:
    spec = load_job(WORKLOADS / "ppo.yaml").spec.to_dict()
    settings = {key: spec[key] for key in ("algorithm", "model")} | {"rollout.envsPerWorker": 64}
    return after_compiling("ppo-gpu-simulator", "envSteps", 2_000_000, settings | {"learner.compile": True})


def dreamer(compiles: bool) -> float:
    return after_compiling("dreamerv3-cartpole", "updates", 24, {"learner.compile": compiles})


class Contender(NamedTuple):
    """Something that KubeRL is compared with on a workload."""

    name: str
    setup: str
    measure: Callable[[], float]
    aim: float | None = None
    peer: str = ""
    """Its module in peers/, if it is another trainer."""


def trainer(name: str, setup: str, peer: str, workload: str, *, aim: float | None = None, **options: int) -> Contender:
    def measure() -> float:
        flags = [f"--{key}={value}" for key, value in ({"seconds": SECONDS} | options).items()]
        with peer_command(peer, workload, *flags) as command:
            return last_line_of(command)["envStepsPerSecond"]

    return Contender(name, setup, measure, aim, peer)


def script(name: str, setup: str, file: str, *arguments: object, aim: float | None = None) -> Contender:
    command = [sys.executable, ROOT / "benchmarks" / file, *arguments]
    return Contender(name, setup, lambda: last_line_of(command)["envStepsPerSecond"], aim)


_BATCHED, _IN_JAX = "Gymnasium's batched CartPole", "gymnax's environment, compiled into the loop"
_LIMIT = partial(script, "The arithmetic limit", "Large float32 matrix products", "arithmetic_limit.py")
# For each workload: how KubeRL runs it, and what that is compared with.
CONTENDERS: dict[str, tuple[Callable[[], float], list[Contender]]] = {
    "PPO": (
        partial(kuberl, "ppo"),
        [
            trainer("rejax", _IN_JAX, "rejax", "ppo", aim=1),
            trainer("SBX", _BATCHED, "sbx", "ppo-batched"),
            trainer("RLlib", f"Two workers, {_BATCHED}", "rllib", "ppo", aim=6, workers=2),
            trainer("SB3, stock", "`make_vec_env`", "sb3", "ppo", aim=2.5),
            trainer("SB3, batched environment", _BATCHED, "sb3", "ppo-batched", aim=1.5),
            trainer("TorchRL", _BATCHED, "torchrl", "ppo"),
            trainer("Sample Factory", f"Serial mode, {_BATCHED}", "sample_factory", "ppo"),
            trainer("PufferLib", _BATCHED, "pufferlib", "ppo"),
            script("The bare loop", "Plain eager torch", "floor.py", 2, aim=0.9),
            _LIMIT(),
        ],
    ),
    "PPO-compiled": (compiled_ppo, [trainer("rejax", _IN_JAX, "rejax", "ppo", aim=1.3), _LIMIT(aim=0.25)]),
    "IMPALA": (
        partial(kuberl, "impala"),
        [
            trainer("RLlib", f"One worker, {_BATCHED}", "rllib", "impala", aim=15, workers=1, threads=1),
            trainer("Sample Factory", f"Serial mode, {_BATCHED}", "sample_factory", "impala", threads=1),
        ],
    ),
    "SAC": (
        partial(kuberl, "sac"),
        [
            trainer("rejax", _IN_JAX, "rejax", "sac", aim=1),
            trainer("SBX", "Its defaults", "sbx", "sac", aim=1.2),
            trainer("RLtools", "C++ with MKL, on Gymnasium's Pendulum", "rltools", "sac"),
            trainer("RLlib", "No workers", "rllib", "sac", aim=10),
            trainer("SB3", "Its defaults", "sb3", "sac", aim=1.5),
        ],
    ),
    "Pong": (
        partial(kuberl, "pong", 25),
        [trainer("RLlib", "One worker, 16 environments", "rllib", "pong", aim=1.5, workers=1, threads=1, seconds=20)],
    ),
    "MPE": (
        partial(kuberl, "mpe"),
        [trainer("RLlib", "Two workers, 16 games each", "rllib_games", "mpe", aim=3, workers=2)],
    ),
    "DreamerV3-compiled": (
        partial(dreamer, True),
        [Contender("KubeRL, uncompiled", "The same job", partial(dreamer, False), aim=1.5)],
    ),
}


def code_fingerprint() -> str:
    folders = ROOT / "trainer", WORKLOADS, ROOT / "benchmarks" / "peers"
    suffixes = ".py", ".yaml", ".c", ".h"
    files = sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in suffixes)
    return sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16]


def one_round(workload: str, names: list[str] | None) -> dict[str, Any]:
    own, contenders = CONTENDERS[workload]
    chosen = [each for each in contenders if names is None or each.name in names]
    began = datetime.now(UTC).isoformat(timespec="seconds")
    speeds = {"KubeRL": own()} | {each.name: each.measure() for each in chosen}
    return {
        "workload": workload,
        "time": began,
        "code": code_fingerprint(),
        "commit": commit(),
        "machine": machine(),
        "versions": {each.name: version_of(each.peer) for each in chosen if each.peer},
        "speeds": {name: float(f"{speed:.4g}") for name, speed in speeds.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(CONTENDERS), help="workloads; by default, all")
    parser.add_argument("--against", nargs="*", help="names in the table; by default, all")
    parser.add_argument("--rounds", type=int, default=3, help="with 0, it only writes the tables")
    arguments, rounds = parser.parse_args(), json.loads(RESULTS.read_text())
    if unknown := set(arguments.against or ()) - {each.name for _, own in CONTENDERS.values() for each in own}:
        parser.error(f"--against: the table has no {', '.join(unknown)}")
    prepare()
    for _ in range(arguments.rounds):
        for workload in arguments.only or CONTENDERS:
            rounds.append(one_round(workload, arguments.against))
            RESULTS.write_text("[\n" + ",\n".join(map(json.dumps, rounds)) + "\n]\n")
            print(workload, rounds[-1]["speeds"], flush=True)
    comparisons = [
        Comparison.of(rounds, workload, each.name, each.setup, each.aim, is_peer=bool(each.peer))
        for workload, (_, contenders) in CONTENDERS.items()
        for each in contenders
    ]
    publish("reference/benchmarks.md", "speed", full_table(comparisons))
    publish("../README.md", "speed", readme_table(comparisons))


if __name__ == "__main__":
    main()
