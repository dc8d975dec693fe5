"""What the jobs in examples/data learn, on fresh seeds, beside d3rlpy. A rerun carries on from its results."""

import argparse
import json
import secrets
import shlex
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

from benchmarks.common import KUBERL, ROOT, commit, curve_of, output_of, publish, table
from benchmarks.returns import take_share_of_cores
from kuberl_api.loading import load_job
from kuberl_trainer.common.seeds import SeedRange, first_env_seed

RESULTS, WORK = ROOT / "benchmarks" / "from_data.json", ROOT / ".cache" / "from-data"
EXAMPLES = ROOT / "examples" / "data"
SEEDS, EPISODES = 5, 50
Outcome = dict[str, Any]


def prepare(example: str) -> None:
    """Run the commands in the example's opening comment, but for those whose output exists."""
    WORK.mkdir(parents=True, exist_ok=True)
    for line in (EXAMPLES / f"{example}.yaml").read_text().replace("\\\n#", "").splitlines():
        if line.startswith("#   kuberl "):
            words = [ROOT / word if word.startswith("examples/") else word for word in shlex.split(line[1:])[1:]]
            if not (WORK / words[words.index("--output") + 1]).exists():
                output_of([KUBERL, *words], 3600, cwd=WORK)


def scored(run: Path | str, seed: int, *options: str) -> float:
    command = [KUBERL, "evaluate", run, "--json", "--episodes", EPISODES, "--seed", seed, *options]
    return round(json.loads(output_of(command, 600, cwd=WORK))["meanReturn"], 1)


def ours(example: str, *changes: str, seed: int, episodes: bool = True) -> Outcome:
    with TemporaryDirectory() as directory:
        overrides = [f"--set={each}" for each in (*changes, f"seed={seed}")]
        output_of([KUBERL, "run", EXAMPLES / f"{example}.yaml", *overrides, "--output", directory], 3600, cwd=WORK)
        result, curve = json.loads(Path(directory, "result.json").read_text()), curve_of(Path(directory))
        return {
            "return": scored(directory, seed) if episodes else None,
            "seconds": round(result["seconds"], 1),
            "envSteps": result["envSteps"],
            "evaluations": [round(line["evaluationReturn"]) for line in curve if "evaluationReturn" in line],
            "diagnostics": sorted({each["reason"] for line in curve for each in line.get("diagnostics", ())}),
        }


def d3rlpy(example: str, *changes: str, seed: int, episodes: bool = True) -> Outcome:
    spec = load_job(EXAMPLES / f"{example}.yaml", [*changes, f"seed={seed}"]).spec
    program = ROOT / ".cache" / "d3rlpy" / "bin" / "python", ROOT / "benchmarks" / "peers" / "on_d3rlpy.py"
    arguments = json.dumps(spec.to_dict()), EPISODES * episodes, first_env_seed(SeedRange.SCORING, (seed,))
    outcome = json.loads(output_of([*program, *arguments], 3600, cwd=WORK).splitlines()[-1])
    return {key: round(value, 1) for key, value in outcome.items()}


def player(run: str, *options: str, seed: int) -> Outcome:
    return {"return": scored(run, seed, *options)}


def cloning(example: str, expert: str) -> dict[str, Callable[..., Outcome]]:
    return {
        "bc": partial(ours, example, "evaluation=null"),
        "d3rlpy's BC": partial(d3rlpy, example),
        "The demonstrator": partial(player, expert),
        "A random player": partial(player, expert, "--player=random"),
    }


def clones_well(bc: Outcome, peer: Outcome, expert: Outcome, random: Outcome) -> bool:
    return bc["return"] - random["return"] >= 0.95 * (expert["return"] - random["return"])


_LSTM_PPO = load_job(ROOT / "examples" / "cartpole-lstm.yaml").spec.algorithm.to_dict()
_AS_PPO = f"algorithm={json.dumps(_LSTM_PPO)}", "rollout.envsPerWorker=16"
_CLONES_WELL = "95% of the demonstrator, where random play is 0"
# For each example: its aim, what is run on each seed, and whether the medians meet the aim.
COMPARISONS: dict[str, tuple[str, dict[str, Callable[..., Outcome]], Callable[..., bool]]] = {
    "pendulum-clone": (_CLONES_WELL, cloning("pendulum-clone", "runs/pendulum"), clones_well),
    "hopper-clone": (_CLONES_WELL, cloning("hopper-clone", "runs/hopper-expert"), clones_well),
    "hopper-iql": (
        "Above cloning, and within 10% of d3rlpy",
        {
            "iql": partial(ours, "hopper-iql"),
            "bc": partial(ours, "hopper-iql", "algorithm={bc: {learningRateSchedule: cosine, squash: true}}"),
            "d3rlpy's IQL": partial(d3rlpy, "hopper-iql"),
        },
        lambda iql, bc, peer: iql["return"] > bc["return"] and iql["return"] >= 0.9 * peer["return"],
    ),
    "cartpole-student": (
        "475, in half the steps that PPO needs",
        {"bc with a teacher": partial(ours, "cartpole-student"), "ppo": partial(ours, "cartpole-student", *_AS_PPO)},
        lambda student, ppo: student["return"] >= 475 and student["envSteps"] <= ppo["envSteps"] / 2,
    ),
    "hopper-fine-tune": (
        "No evaluation of any seed below 80% of the clone, and 2800 in under half the steps of a fresh start",
        {
            "ppo from the clone": partial(ours, "hopper-fine-tune"),
            "ppo afresh": partial(ours, "hopper-fine-tune", "checkpoint=null", "model.initialStd=0.6"),
            "The clone": partial(player, "runs/hopper-weak"),
        },
        lambda tuned, fresh, clone: (
            tuned["lowest"] >= 0.8 * clone["return"] and tuned["envSteps"] < fresh["envSteps"] / 2
        ),
    ),
}


def summary(runs: list[Outcome]) -> Outcome:
    medians = {key: median(run[key] for run in runs) for key in runs[0].keys() & {"return", "envSteps", "seconds"}}
    return medians | {"lowest": min((each for run in runs for each in run.get("evaluations", ())), default=None)}


def rows_of(example: str, results: dict[str, Any]) -> tuple[bool, list[list[Any]]]:
    aim, contenders, holds = COMPARISONS[example]
    runs = {name: [each[name] for each in results.get(example, ()) if name in each] for name in contenders}
    title = f"[{example}](../../examples/data/{example}.yaml). {aim}."
    if any(len(own) < SEEDS for own in runs.values()):
        return False, [[title, *[""] * 6, "not measured"]]
    rows = []
    for name, own in runs.items():
        middle, returns = summary(own), ", ".join(f"{each:.4g}" for each in sorted(run["return"] for run in own))
        acted = [f"{middle['envSteps']:,}", middle["lowest"]] if middle["lowest"] is not None else ["", ""]
        rows.append(["", name, f"**{middle['return']:.4g}**", returns, *acted, middle.get("seconds", ""), ""])
    is_met = holds(*map(summary, runs.values()))
    rows[0][0], rows[0][-1] = title, "holds" if is_met else "**missed**"
    return is_met, rows


def main() -> int:
    """A seed is stored before it runs. To draw new ones, delete the example's entry in the file of results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", help=f"any of {', '.join(COMPARISONS)}; by default, all")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    arguments, lock = parser.parse_args(), Lock()
    chosen, results = (
        arguments.examples or list(COMPARISONS),
        json.loads(RESULTS.read_text()) if RESULTS.exists() else {},
    )

    def finish(example: str, entry: Outcome, name: str) -> None:
        outcome = COMPARISONS[example][1][name](seed=entry["seed"]) | {"commit": commit()}
        with lock:
            entry[name] = outcome
            RESULTS.write_text(json.dumps(results, indent=1) + "\n")
        print(f"{example}, {name}: {json.dumps(outcome)}", flush=True)

    for example in chosen:
        prepare(example)
        results.setdefault(example, [{"seed": secrets.randbelow(10**6)} for _ in range(SEEDS)])
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    work = [(each, entry, name) for each in chosen for entry in results[each] for name in COMPARISONS[each][1]]
    with ThreadPoolExecutor(
        arguments.jobs, initializer=take_share_of_cores, initargs=(count(), arguments.jobs)
    ) as pool:
        list(pool.map(lambda task: finish(*task), [task for task in work if task[2] not in task[1]]))
    tables = {example: rows_of(example, results) for example in COMPARISONS}
    head = [
        "Job and aim",
        "Player",
        "Median",
        "Each seed",
        "Median steps",
        "Lowest evaluation",
        "Median seconds",
        "Result",
    ]
    publish("reference/returns.md", "from-data", table(head, [row for _, rows in tables.values() for row in rows]))
    return 0 if all(tables[example][0] for example in chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
