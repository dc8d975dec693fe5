"""Stored runs' curves and results, and their grouping by what differs beside the seed. It needs no trainer."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kuberl_api.contract import SWEEP_LABEL
from kuberl_api.errors import nearest, refuse
from kuberl_api.job import RLTrainingJob
from kuberl_api.loading import load_job

EVALUATION = "evaluationReturn"
_COMPARED = ("environment", "algorithm", "model", "callbacks", "rollout", "learner", "stop")
_LONGEST_LABEL = 60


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
        marks = next(filter(None, (sorted(directory.glob(f"{'*/' * depth}run.json")) for depth in range(3))), [])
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


def grouped(runs: list[Run]) -> dict[str, list[Run]]:
    """Runs that differ only in their seeds, under a label that says what sets them apart."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(json.dumps(_settings(run), sort_keys=True), []).append(run)
    settings = [json.loads(key) for key in groups]
    shared = [path for path in settings[0] if all(path in each for each in settings)]
    everything = dict.fromkeys(path for each in settings for path in each)
    differing = [path for path in everything if len({json.dumps(each.get(path)) for each in settings}) > 1]
    if "algorithm" in differing:  # each has settings and defaults of its own
        differing = [path for path in differing if path in shared]
    labelled: dict[str, list[Run]] = {}
    for own, members in zip(settings, groups.values(), strict=True):
        label = " ".join(f"{_short(path)}={_shown(own.get(path))}" for path in differing)
        metadata = members[0].job.metadata
        if len(label) > _LONGEST_LABEL:
            label = metadata.name
        label = label or (metadata.labels or {}).get(SWEEP_LABEL, metadata.name)
        labelled[f"{label} ({members[0].directory})" if label in labelled else label] = members
    return labelled


def _settings(run: Run) -> dict[str, Any]:
    spec = run.job.spec.to_dict()
    return {"algorithm": run.job.spec.algorithm.name, **dict(_flat({key: spec[key] for key in _COMPARED}, ""))}


def _flat(tree: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _short(path: str) -> str:
    return path if path.startswith(("rollout.", "learner.", "stop.")) else path.rpartition(".")[2]


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else "default" if value is None else json.dumps(value, separators=(",", ":"))
