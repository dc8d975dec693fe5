"""Stored runs' curves and results. It needs no trainer."""

import json
import logging
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

from kuberl.results.curves import Line, Warn, is_evaluation, is_number, read_curve
from kuberl_api.code_digests import read_stored_code
from kuberl_api.code_files import RUN_FILE
from kuberl_api.errors import InvalidSpec, nearest, refuse
from kuberl_api.job import RLTrainingJob
from kuberl_api.loading import load_job
from kuberl_api.origin import CODE_DIRECTORY, CodeVersion, Origin
from kuberl_api.text import printable

EVALUATION = "evaluationReturn"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    directory: Path
    job: RLTrainingJob
    curve: Sequence[Line]
    """Without what an attempt did beyond the checkpoint that the next one resumed from."""
    result: dict[str, Any]
    """Empty until an attempt has ended."""
    evaluations: dict[float, float] = field(default_factory=dict)
    """Each evaluation's mean return, by the step that it scored."""
    metrics: set[str] = field(default_factory=set)
    """The names of all the numbers in its curve."""
    code: list[CodeVersion] = field(default_factory=list)
    """Each version of the user's code that it trained with, as far as that is known."""

    def points(self, metric: str, axis: str = "envSteps") -> list[tuple[float, float]]:
        if metric != EVALUATION:
            return [(line[axis], line[metric]) for line in self.curve if axis in line and is_number(line.get(metric))]
        if axis == "envSteps":
            return sorted(self.evaluations.items())
        marks = [(0.0, 0.0), *self.points(axis)]
        return [(_interpolated(marks, steps), mean) for steps, mean in sorted(self.evaluations.items())]


def _interpolated(points: list[tuple[float, float]], x: float) -> float:
    index = bisect_left(points, (x,))
    if index in (0, len(points)):
        return points[min(index, len(points) - 1)][1]
    (x0, y0), (x1, y1) = points[index - 1 : index + 1]
    return y0 + (y1 - y0) * (x - x0) / (x1 - x0)


def _log_warning(message: str) -> None:
    log.warning("warning: %s", printable(message))


def read_runs(*directories: Path | str, keys: Collection[str] | None = None, warn: Warn = _log_warning) -> list[Run]:
    """Each is a run directory, or holds some, as a sweep's does.

    With `keys`, the curves hold only those numbers, beside `attempt` and `envSteps`. A damaged line or file is skipped,
    and `warn` is told of it.
    """
    places: dict[Path, Path] = {}
    for directory in map(Path, directories):
        if not (found := _run_directories(directory)):
            raise refuse(str(directory), "holds no run. Give a directory that `kuberl run` or `kuberl fetch` made.")
        places |= {place.resolve(): place for place in found}
    runs = [run for place in places.values() if (run := _read(place, keys, warn))]
    if directories and not runs:
        raise refuse(str(directories[0]), "holds no run that can be read. Restore its job.yaml, or fetch it again.")
    return runs


def _run_directories(directory: Path) -> list[Path]:
    """A run that has lost run.json is known by its curve. What lies in a run's copy of its code is no run."""
    found: set[Path] = set()
    for depth in range(4):
        marks = {mark.parent for mark in directory.glob(f"{'*/' * depth}{RUN_FILE}")}
        marks |= {mark.parent.parent for mark in directory.glob(f"{'*/' * depth}metrics/[0-9]*-[0-9]*.jsonl")}
        if marks and not depth:
            return [directory]
        found |= {
            mark
            for mark in marks
            if not any(part.name.startswith(CODE_DIRECTORY) and part.parent in found for part in (mark, *mark.parents))
        }
    return sorted(found)


def _read(directory: Path, keys: Collection[str] | None, warn: Warn) -> Run | None:
    try:
        job = load_job(directory / "job.yaml")
    except InvalidSpec as refusal:
        warn(f"{directory / 'job.yaml'} is damaged or missing, so that run is skipped. {refusal.problems[0]}")
        return None
    curve, result = read_curve(directory, keys, warn), _result(directory / "result.json", warn)
    if last := result.get("evaluation"):  # an earlier release left it out of the curve
        curve.evaluations.setdefault(last["envSteps"], last["meanReturn"])
    metrics = curve.keys | ({EVALUATION} if curve.evaluations else set())
    code = _code(directory, int(curve.lines[-1]["attempt"]) if curve.lines else None, warn)
    return Run(directory, job, curve.lines, result, curve.evaluations, metrics, code)


def _result(path: Path, warn: Warn) -> dict[str, Any]:
    try:
        result = json.loads(path.read_bytes())
        if not isinstance(result, dict) or not isinstance(result.get("phase"), str):
            raise ValueError
        if result.get("evaluation") is not None and not is_evaluation(result["evaluation"]):
            raise ValueError
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        warn(f"{_damage(path, error)}, and is skipped.")
        return {}
    return result


def _code(directory: Path, attempt: int | None, warn: Warn) -> list[CodeVersion]:
    try:
        origin = Origin.parse((directory / RUN_FILE).read_bytes())
    except (OSError, ValueError) as error:
        warn(f"{_damage(directory / RUN_FILE, error)}, and is skipped.")
        origin = Origin()
    if origin.code_versions or origin.code_digests or not (directory / CODE_DIRECTORY).is_dir():
        return origin.versions(attempt or origin.attempt)
    try:  # an earlier release stored no digests on a cluster, only the copy
        return [CodeVersion(digests=read_stored_code(directory / CODE_DIRECTORY).digests)]
    except (OSError, BadZipFile, ZlibError):
        warn(f"{directory / CODE_DIRECTORY} is damaged, so that run's code is not compared.")
        return []


def _damage(path: Path, error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{path} cannot be read ({error.strerror})"
    return f"{path}:{getattr(error, 'lineno', 1)} is damaged"


def require_metric(runs: Iterable[Run], metric: str) -> None:
    known = {name for run in runs for name in run.metrics}
    if metric not in known:
        guess = nearest(metric, known)
        advice = f"Did you mean {guess}?" if guess else f"They have: {', '.join(sorted(known)) or 'no report yet'}."
        raise refuse("--metric", printable(f"these runs have no {metric}. {advice}"))
