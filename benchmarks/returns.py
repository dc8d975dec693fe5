"""Trains each row's job on fresh seeds and scores it. Results are stored as they come, so a rerun carries on."""

import argparse
import ast
import json
import os
import secrets
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from hashlib import sha256
from itertools import count, zip_longest
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import grimp

from benchmarks.common import KUBERL, ROOT, as_overrides, commit, curve_of, output_of, publish, table
from benchmarks.contenders import peer_command
from benchmarks.games import SCORES
from benchmarks.rows import COMPARISONS, ROWS, Comparison, Medians, Row
from kuberl_api.loading import load_job
from kuberl_api.plan import make_plan
from kuberl_trainer.fastpath import native
from kuberl_trainer.registry import ALGORITHMS

RESULTS = ROOT / "benchmarks" / "returns.json"
EPISODES = 50
LEARNING_CODE = ("algorithms", "envs", "fastpath", "games", "learner", "models", "replay", "rollout")
EVERY_RUN_USES = ("envs.build", "fastpath.ppo", "fastpath.sac", "learner.loop", "rollout.scoring")
GAMES_ALSO_USE = ("learner.game_collectors", "games.scoring")


def job_file(row: Row) -> Path:
    return ROOT / "examples" / f"{row.job}.yaml"


@cache
def learning_code(algorithm: str, used: tuple[str, ...]) -> list[Path]:
    graph = grimp.build_graph("kuberl_trainer", cache_dir=None)
    roots = {ALGORITHMS[algorithm].__module__, *(f"kuberl_trainer.{name}" for name in used)}
    modules = [name.split(".") for name in sorted(roots.union(*map(graph.find_upstream_modules, roots)))]
    return [ROOT.joinpath("trainer", *parts).with_suffix(".py") for parts in modules if parts[1] in LEARNING_CODE]


def fingerprint(row: Row) -> str:
    """Of the settings and the code that bear on learning. Comments and layout do not count."""
    spec = load_job(job_file(row), row.changes).spec
    written = spec.to_dict()
    settings = [written.get(key) for key in ("environment", "algorithm", "model", "stop", "evaluation")]
    settings += [written[key] for key in ("policies", "selfPlay") if key in written]
    own = [path for path in sorted((ROOT / "examples").glob("*.py")) if f"{path.stem}:" in json.dumps(settings)]
    peers, is_game = ROOT / "benchmarks" / "peers", row.job in SCORES
    if row.peer:
        files = [peers / ("game_learning.py" if is_game else "learning.py"), peers / f"on_{row.peer}.py"]
    else:
        files = learning_code(spec.algorithm.name, EVERY_RUN_USES + GAMES_ALSO_USE * is_game)
    code = [ast.unparse(ast.parse(path.read_text())) for path in files + own]
    code += [] if row.peer else [f"{native.CHECKSUM:08x}"]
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
    job = [job_file(row), *as_overrides(settings), *(f"--set={change}" for change in row.changes)]
    if row.peer:
        score = train_peer(row, job)
        return outcome_of(score, score["trainedSteps"], score["seconds"])
    with TemporaryDirectory() as directory:
        output_of([KUBERL, "run", *job, "--cpu", "--output", directory], 12 * 3600)
        result = json.loads(Path(directory, "result.json").read_text())
        warned = sorted({each["reason"] for line in curve_of(Path(directory)) for each in line.get("diagnostics", ())})
        command = [KUBERL, "evaluate", directory, "--json", "--episodes", EPISODES, "--seed", seed]
        if row.job in SCORES:
            command = [sys.executable, "-m", "benchmarks.games", row.job, directory, seed]
        scored = json.loads(output_of(command, 3600, cwd=ROOT).splitlines()[-1])
    outcome = outcome_of(result if row.by_training_mean else scored, result["envSteps"], result["seconds"])
    return outcome | {"diagnostics": warned}


def train_peer(row: Row, job: list[Any]) -> dict[str, Any]:
    if row.job in SCORES:
        with peer_command(row.peer, *job, module="benchmarks.peers.game_learning") as command:
            return json.loads(output_of(command, 12 * 3600).splitlines()[-1])
    command = [sys.executable, "-m", "benchmarks.peers.learning", row.peer, *job, "--episodes", EPISODES]
    return json.loads(output_of(command, 12 * 3600, cwd=ROOT))


def outcome_of(score: dict[str, Any], trained_steps: int, seconds: float) -> dict[str, Any]:
    scored = {"return": round(score["meanReturn"], 4), "envSteps": score["envSteps"]}
    return scored | {"trainedSteps": trained_steps, "seconds": round(seconds)}


class Results:
    """A seed is stored before it runs, so that stopping a poor run cannot be a way to draw another."""

    def __init__(self) -> None:
        self.rows: dict[str, Any] = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        self._lock = Lock()

    def unfinished(self, row: Row) -> list[dict[str, Any]]:
        if self.rows.get(row.name, {}).get("fingerprint") != (current := fingerprint(row)):
            runs = [{"seed": secrets.randbelow(10**6)} for _ in range(row.seeds)]
            self.rows[row.name] = {"fingerprint": current, "runs": runs}
            self._save()
        return [run for run in self.rows[row.name]["runs"] if "return" not in run]

    def finish(self, row: Row, run: dict[str, Any]) -> None:
        made_at = commit()
        outcome = train_and_score(row, run["seed"])
        with self._lock:
            run.update(outcome, commit=made_at)
            self._save()
        print(f"{row.name}: {json.dumps(run)}", flush=True)

    def _save(self) -> None:
        (partial := RESULTS.with_suffix(".partial")).write_text(json.dumps(self.rows, indent=1) + "\n")
        partial.replace(RESULTS)

    def line(self, row: Row) -> tuple[bool, list[Any]]:
        runs, head = self._finished(row), [row.algorithm, link_to(row), f"{row.target:g} in {row.steps:,}"]
        if len(runs) < row.seeds:
            return False, [*head, "", "", "", f"{len(runs)} of {row.seeds} seeds run"]
        holds, steps = median(run["return"] for run in runs) >= row.target, median(run["envSteps"] for run in runs)
        return holds, [*head, *return_cells(runs), f"{steps:,}", self._verdict(holds, [row])]

    def lines(self, comparison: Comparison) -> tuple[bool, list[list[Any]]]:
        """Return a line for each of the comparison's rows. The first has the aim and the result."""
        first, lines, medians = comparison.rows[0], [], []
        for row in comparison.rows:
            if len(runs := self._finished(row)) < row.seeds:
                lines.append(["", row.algorithm, "", f"{len(runs)} of {row.seeds} seeds run", "", "", ""])
                continue
            medians.append(
                Medians(*(median(run[key] for run in runs) for key in ("return", "trainedSteps", "seconds")))
            )
            lines.append(["", row.algorithm, *return_cells(runs), *(f"{each:,}" for each in medians[-1][1:]), ""])
        complete = len(medians) == len(comparison.rows)
        holds = complete and comparison.holds(*medians)
        lines[0][0] = f"{link_to(first)}, in {first.steps:,} steps. {comparison.aim}."
        lines[0][-1] = self._verdict(holds, comparison.rows) if complete else "not measured"
        return holds, lines

    def _finished(self, row: Row) -> list[dict[str, Any]]:
        return [run for run in self.rows.get(row.name, {"runs": []})["runs"] if "return" in run]

    def _verdict(self, holds: bool, rows: Sequence[Row]) -> str:
        current = all(self.rows[row.name]["fingerprint"] == fingerprint(row) for row in rows)
        since = "" if current else f" at {self._finished(rows[0])[-1]['commit']}; code changed since"
        return ("holds" if holds else "**missed**") + since


def link_to(row: Row) -> str:
    return f"[{row.environment}](../../examples/{row.job}.yaml)"


def return_cells(runs: list[dict[str, Any]]) -> list[str]:
    returns = sorted(run["return"] for run in runs)
    return [f"**{median(returns):.4g}**", ", ".join(f"{each:.4g}" for each in returns)]


def take_share_of_cores(turns: Iterator[int], jobs: int) -> None:
    """For this thread and the runs that it starts, whose learners would otherwise each spread over every core."""
    if hasattr(os, "sched_setaffinity") and (share := sorted(os.sched_getaffinity(0))[next(turns) :: jobs]):
        os.sched_setaffinity(0, share)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="names of jobs; by default, all")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    arguments, known = parser.parse_args(), {row.job: (row,) for row in ROWS}
    known |= {comparison.rows[0].job: comparison.rows for comparison in COMPARISONS}
    if unknown := set(arguments.rows) - known.keys():
        parser.error(f"there is no row {', '.join(unknown)}. The rows are: {', '.join(known)}")
    chosen, results, work = arguments.rows or list(known), Results(), []
    for rows in map(known.get, chosen):
        # The rows of a comparison take turns, so that a change in the machine's speed affects them alike.
        turns = zip_longest(*([(row, run) for run in results.unfinished(row)] for row in rows))
        work += [task for turn in turns for task in turn if task]
    for row in (row for job in chosen for row in known[job]):
        print(f"{row.name}: seeds {', '.join(str(run['seed']) for run in results.rows[row.name]['runs'])}", flush=True)
    with ThreadPoolExecutor(
        arguments.jobs, initializer=take_share_of_cores, initargs=(count(), arguments.jobs)
    ) as pool:
        list(pool.map(lambda task: results.finish(*task), work))
    lines = {row.job: results.line(row) for row in ROWS}
    head = ["Algorithm", "Environment", "Target, in steps", "Median", "Each seed", "Median steps", "Result"]
    publish("reference/returns.md", "returns", table(head, [line for _, line in lines.values()]))
    compared = {each.rows[0].job: results.lines(each) for each in COMPARISONS}
    head = ["Task and aim", "Algorithm", "Median", "Each seed", "Median steps trained", "Median seconds", "Result"]
    publish("reference/returns.md", "comparisons", table(head, [line for _, own in compared.values() for line in own]))
    # Variants are handicapped on purpose, and the runs of earlier calls may have had other rules.
    warned = [(row, run) for row, run in work if not row.variant and run.get("diagnostics")]
    for row, run in warned:
        print(f"{row.name} is an example, but its seed {run['seed']} got {', '.join(run['diagnostics'])}.")
    return 0 if all((lines | compared)[job][0] for job in chosen) and not warned else 1


if __name__ == "__main__":
    sys.exit(main())
