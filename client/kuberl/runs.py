"""Stored runs' curves and results. It needs no trainer."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kuberl_api.errors import nearest, refuse
from kuberl_api.job import RLTrainingJob
from kuberl_api.loading import load_job

EVALUATION = "evaluationReturn"


@dataclass(frozen=True)
class Run:
    directory: Path
    job: RLTrainingJob
    curve: list[dict[str, Any]]
    """Without what an attempt did beyond the checkpoint that the next one resumed from."""
    result: dict[str, Any]
    """Empty until an attempt has ended."""

    def points(self, metric: str, axis: str = "envSteps") -> list[tuple[float, float]]:
        if metric != EVALUATION:
            return [(line[axis], line[metric]) for line in self.curve if isinstance(line.get(metric), int | float)]
        points: dict[float, tuple[float, float]] = {}
        for line in (*self.curve, self.result):
            if evaluation := line.get("evaluation"):
                points.setdefault(evaluation["envSteps"], ((line | evaluation)[axis], evaluation["meanReturn"]))
        return sorted(points.values())


def read_runs(*directories: Path | str) -> list[Run]:
    """Each is a run directory, or holds some, as a sweep's does."""
    found: dict[Path, Run] = {}
    for directory in map(Path, directories):
        marks = sorted(directory.glob("run.json")) or sorted(
            mark
            for depth in (1, 2, 3)
            for mark in directory.glob(f"{'*/' * depth}run.json")
            if mark.parent.name != "code"
        )
        if not marks:
            raise refuse(str(directory), "holds no run. Give a directory that `kuberl run` or `kuberl fetch` made.")
        found |= {mark.parent.resolve(): _read(mark.parent) for mark in marks}
    return list(found.values())


def _read(directory: Path) -> Run:
    curve: list[dict[str, Any]] = []
    result = {}
    try:
        for segment in sorted(directory.glob("metrics/*.jsonl"), key=lambda path: list(map(int, path.stem.split("-")))):
            for line in map(json.loads, segment.read_text().splitlines()):
                while curve and curve[-1]["attempt"] < line["attempt"] and curve[-1]["envSteps"] > line["envSteps"]:
                    curve.pop()
                curve.append(line)
        with suppress(FileNotFoundError):
            result = json.loads((directory / "result.json").read_text())
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise refuse(
            str(directory), f"has a damaged curve or result ({error}). Leave it out, or fetch it again."
        ) from None
    return Run(directory, load_job(directory / "job.yaml"), curve, result)


def require_metric(runs: Iterable[Run], metric: str) -> None:
    runs = list(runs)
    if not any(run.points(metric) for run in runs):
        known = {
            key.replace("evaluation", EVALUATION)
            for run in runs
            for line in run.curve
            for key, value in line.items()
            if value is not None
        }
        guess = nearest(metric, known - {metric})
        advice = f"Did you mean {guess}?" if guess else f"They have: {', '.join(sorted(known)) or 'no report yet'}."
        raise refuse("--metric", f"these runs have no {metric}. {advice}")
