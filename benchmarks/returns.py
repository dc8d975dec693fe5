"""Trains each row's job on fresh seeds and scores it. Results are stored as they come, so a rerun carries on."""

import argparse
import ast
import json
import os
import secrets
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from hashlib import sha256
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import grimp

from benchmarks.common import KUBERL, ROOT, as_overrides, commit, output_of, publish, table
from benchmarks.rows import ROWS, Row
from kuberl_api.loading import load_job
from kuberl_api.plan import make_plan
from kuberl_trainer.registry import ALGORITHMS

RESULTS = ROOT / "benchmarks" / "returns.json"
EPISODES = 50
LEARNING_CODE = ("algorithms", "envs", "fastpath", "learner", "models", "replay", "rollout")
EVERY_RUN_USES = ("envs.build", "fastpath.ppo", "fastpath.sac", "learner.loop", "rollout.scoring")


def job_file(row: Row) -> Path:
    return ROOT / "examples" / f"{row.job}.yaml"


@cache
def learning_code(algorithm: str) -> list[Path]:
    graph = grimp.build_graph("kuberl_trainer", cache_dir=None)
    roots = {ALGORITHMS[algorithm].__module__, *(f"kuberl_trainer.{name}" for name in EVERY_RUN_USES)}
    used = [name.split(".") for name in sorted(roots.union(*map(graph.find_upstream_modules, roots)))]
    return [ROOT.joinpath("trainer", *parts).with_suffix(".py") for parts in used if parts[1] in LEARNING_CODE]


def fingerprint(row: Row) -> str:
    """Of the settings and the code that bear on learning. Comments and layout do not count."""
    spec = load_job(job_file(row)).spec
    written = spec.to_dict()
    settings = [written.get(key) for key in ("environment", "algorithm", "model", "stop", "evaluation")]
    own = [path for path in sorted((ROOT / "examples").glob("*.py")) if f"{path.stem}:" in json.dumps(settings)]
    files = learning_code(spec.algorithm.name) + own
    code = [ast.unparse(ast.parse(path.read_text())) for path in files]
    return sha256(json.dumps([settings, make_plan(spec).to_dict(), row.steps, code]).encode()).hexdigest()[:16]


def budget(row: Row) -> int:
    """A run stops after the batch or the fragments that reach its budget, so this leaves room for them."""
    spec = load_job(job_file(row)).spec
    plan = make_plan(spec)
    if spec.algorithm.settings.replay_capacity:
        return row.steps - 2 * plan.fragment_length * plan.envs_per_worker * max(plan.workers, plan.ranks)
    return row.steps // plan.batch_size * plan.batch_size


def train_and_score(row: Row, seed: int) -> dict[str, Any]:
    settings = {"seed": seed, "stop.envSteps": budget(row), "stop.requireTarget": False}
    with TemporaryDirectory() as directory:
        output_of([KUBERL, "run", job_file(row), "--cpu", "--output", directory, *as_overrides(settings)], 12 * 3600)
        result = json.loads(Path(directory, "result.json").read_text())
        scored = json.loads(
            output_of([KUBERL, "evaluate", directory, "--json", "--episodes", EPISODES, "--seed", seed], 3600)
        )
    score = result if row.by_training_mean else scored
    return {"return": round(score["meanReturn"], 2), "envSteps": score["envSteps"], "seconds": round(result["seconds"])}


class Results:
    """A seed is stored before it runs, so that stopping a poor run cannot be a way to draw another."""

    def __init__(self) -> None:
        self.rows: dict[str, Any] = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        self._lock = Lock()

    def unfinished(self, row: Row) -> list[dict[str, Any]]:
        if self.rows.get(row.job, {}).get("fingerprint") != (current := fingerprint(row)):
            runs = [{"seed": secrets.randbelow(10**6)} for _ in range(row.seeds)]
            self.rows[row.job] = {"fingerprint": current, "runs": runs}
            self._save()
        return [run for run in self.rows[row.job]["runs"] if "return" not in run]

    def finish(self, row: Row, run: dict[str, Any]) -> None:
        made_at = commit()
        outcome = train_and_score(row, run["seed"])
        with self._lock:
            run.update(outcome, commit=made_at)
            self._save()
        print(f"{row.job}: {json.dumps(run)}", flush=True)

    def _save(self) -> None:
        (partial := RESULTS.with_suffix(".partial")).write_text(json.dumps(self.rows, indent=1) + "\n")
        partial.replace(RESULTS)

    def line(self, row: Row) -> tuple[bool, list[Any]]:
        stored = self.rows.get(row.job, {"runs": []})
        runs = [run for run in stored["runs"] if "return" in run]
        head = [
            row.algorithm,
            f"[{row.environment}](../../examples/{row.job}.yaml)",
            f"{row.target:g} in {row.steps:,}",
        ]
        if len(runs) < row.seeds:
            return False, [*head, "", "", "", f"{len(runs)} of {row.seeds} seeds run"]
        returns = sorted(run["return"] for run in runs)
        holds, current = median(returns) >= row.target, stored["fingerprint"] == fingerprint(row)
        verdict = ("holds" if holds else "**missed**") + (
            "" if current else f" at {runs[-1]['commit']}; code changed since"
        )
        steps = median(run["envSteps"] for run in runs)
        return holds, [
            *head,
            f"**{median(returns):.4g}**",
            ", ".join(f"{each:.4g}" for each in returns),
            f"{steps:,}",
            verdict,
        ]


def take_share_of_cores(turns: Iterator[int], jobs: int) -> None:
    """For this thread and the runs that it starts, whose learners would otherwise each spread over every core."""
    if hasattr(os, "sched_setaffinity") and (share := sorted(os.sched_getaffinity(0))[next(turns) :: jobs]):
        os.sched_setaffinity(0, share)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="names of jobs; by default, all")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    arguments, known = parser.parse_args(), {row.job: row for row in ROWS}
    if unknown := set(arguments.rows) - known.keys():
        parser.error(f"there is no row {', '.join(unknown)}. The rows are: {', '.join(known)}")
    chosen, results = [known[name] for name in arguments.rows or known], Results()
    work = [(row, run) for row in chosen for run in results.unfinished(row)]
    for row in chosen:
        print(f"{row.job}: seeds {', '.join(str(run['seed']) for run in results.rows[row.job]['runs'])}", flush=True)
    with ThreadPoolExecutor(
        arguments.jobs, initializer=take_share_of_cores, initargs=(count(), arguments.jobs)
    ) as pool:
        list(pool.map(lambda task: results.finish(*task), work))
    lines = {row: results.line(row) for row in ROWS}
    head = ["Algorithm", "Environment", "Target, in steps", "Median", "Each seed", "Median steps", "Result"]
    publish("reference/returns.md", "returns", table(head, [line for _, line in lines.values()]))
    return 0 if all(lines[row][0] for row in chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
