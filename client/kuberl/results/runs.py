"""Finds stored runs and reads their metrics and results. It works without the [trainer] extra."""

import json
import logging
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile
from zlib import error as ZlibError

from kuberl.results.curves import Line, Warn, is_evaluation, is_number, read_curve
from kuberl.results.locations import Location, names_in, on_disk, parse_location
from kuberl_api.code_digests import read_stored_code
from kuberl_api.errors import InvalidSpec, nearest, refuse
from kuberl_api.job import RLTrainingJob
from kuberl_api.loading import load_job, parse_job_file
from kuberl_api.run_layout import (
    CODE_DIRECTORY,
    JOB_FILE,
    METRICS_DIRECTORY,
    RESULT_FILE,
    RUN_FILE,
    is_written_by_run,
    parse_metrics_name,
)
from kuberl_api.run_metadata import CodeVersion, RunMetadata
from kuberl_api.text import printable

EVALUATION = "evaluationReturn"
_MAX_DEPTH = 3  # how many directories deep to look for runs
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """One stored run, as `read_runs` returns it."""

    directory: Location
    job: RLTrainingJob
    curve: Sequence[Line]
    """The lines of its metrics files, without those for steps that were lost when it resumed from a checkpoint."""
    result: dict[str, Any]
    """The contents of result.json. It is empty until an attempt has ended."""
    evaluations: dict[float, float] = field(default_factory=dict)
    """Each evaluation's mean return, by the step that it scored."""
    metrics: set[str] = field(default_factory=set)
    """The names of all its numeric metrics."""
    code: list[CodeVersion] = field(default_factory=list)
    """Each version of the user's code that it trained with, as far as that is known."""
    is_coarse: bool = False
    """Whether its curve is only the few points that a job's status holds."""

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
    """Read the runs in `directories`. Each is a path or an s3:// URI of one run, or of a directory of runs.

    With `keys`, the curves hold only those metrics, plus `attempt` and `envSteps`. A damaged line or file is skipped,
    and `warn` is called with a message about it.
    """
    places: dict[Location, Location] = {}
    for directory in map(parse_location, directories):
        with _refusing_storage_errors(directory):
            found = find_runs(directory)
        if not found:
            local = isinstance(directory, Path)
            advice = "a directory that `kuberl run` or `kuberl fetch` made" if local else "a job's status.runDirectory"
            raise refuse(str(directory), f"holds no run. Give {advice}.")
        places |= {place.resolve(): place for place in found}
    runs = []
    for place in places.values():
        with _refusing_storage_errors(place):
            if run := read_run(place, keys, warn):
                runs.append(run)
    if directories and not runs:
        raise refuse(str(directories[0]), "holds no run that can be read. Restore its job.yaml, or fetch it again.")
    return runs


@contextmanager
def _refusing_storage_errors(location: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise refuse(str(location), f"cannot be read: {error}") from None


def find_runs(directory: Location, depth: int = 0) -> list[Location]:
    """Return the run directories at or below `directory`. A run that has lost run.json is recognised by its metrics."""
    names = names_in(directory)
    is_run = RUN_FILE in names or (
        METRICS_DIRECTORY in names and any(map(parse_metrics_name, names_in(directory / METRICS_DIRECTORY)))
    )
    found = [directory] if is_run else []
    if depth == _MAX_DEPTH or (is_run and depth == 0):
        return found
    for name in names:
        if not (is_run and is_written_by_run(name)):  # a run's copy of its code may hold another run's files
            found += find_runs(directory / name, depth + 1)
    return found


def read_run(
    directory: Location, keys: Collection[str] | None, warn: Warn, sample_size: int | None = None
) -> Run | None:
    """Return None if its job file is damaged. `read_curve` explains `sample_size`."""
    file = directory / JOB_FILE
    try:
        job = load_job(file) if isinstance(file, Path) else parse_job_file(file.read_bytes(), str(file))
    except (InvalidSpec, FileNotFoundError) as error:
        cause = error.problems[0] if isinstance(error, InvalidSpec) else f"{error.strerror}."
        warn(f"{file} is damaged or missing, so that run is skipped. {cause}")
        return None
    curve, result = read_curve(directory, keys, warn, sample_size), read_result(directory / RESULT_FILE, warn)
    if last := result.get("evaluation"):  # an earlier release left the last evaluation out of the metrics files
        curve.evaluations.setdefault(last["envSteps"], last["meanReturn"])
    metrics = curve.keys | ({EVALUATION} if curve.evaluations else set())
    code = _code(directory, int(curve.lines[-1]["attempt"]) if curve.lines else None, warn)
    return Run(directory, job, curve.lines, result, curve.evaluations, metrics, code)


def read_result(path: Location, warn: Warn) -> dict[str, Any]:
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


def _code(directory: Location, attempt: int | None, warn: Warn) -> list[CodeVersion]:
    try:
        metadata = RunMetadata.parse((directory / RUN_FILE).read_bytes())
    except (OSError, ValueError) as error:
        warn(f"{_damage(directory / RUN_FILE, error)}, and is skipped.")
        metadata = RunMetadata()
    if metadata.code_versions or metadata.code_digests or not names_in(directory / CODE_DIRECTORY):
        return metadata.versions(attempt or metadata.attempt)
    try:  # an earlier release stored no digests on a cluster, only the copy
        with on_disk(directory / CODE_DIRECTORY) as code:
            return [CodeVersion(digests=read_stored_code(code).digests)]
    except (OSError, BadZipFile, ZlibError):
        warn(f"{directory / CODE_DIRECTORY} is damaged, so that run's code is not compared.")
        return []


def _damage(path: Location, error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{path} cannot be read ({error.strerror or error})"
    return f"{path}:{getattr(error, 'lineno', 1)} is damaged"


def default_metrics(runs: Sequence[Run]) -> list[str]:
    """Return the metrics that show these runs' progress. In games, meanReturn alone may not."""
    known = {name for run in runs for name in run.metrics}
    specs = [run.job.spec for run in runs]
    score = "rating" if all(spec.self_play for spec in specs) else "meanReturn"
    names = dict.fromkeys(name for spec in specs if len(spec.trained_policies) > 1 for name in spec.trained_policies)
    wanted = [EVALUATION] * all(spec.opponents for spec in specs) + (
        [f"policy/{name}/{score}" for name in names] or [score]
    )
    if any(spec.is_offline for spec in specs) and EVALUATION in known:  # such a job has no training return
        wanted = [EVALUATION]
    elif all(spec.is_offline for spec in specs):
        wanted = ["heldOutLoss" if "heldOutLoss" in known else "policyLoss"]
    return [name for name in wanted if name in known] or ["meanReturn"]


def default_axis(runs: Sequence[Run]) -> str:
    return "updates" if runs and all(run.job.spec.is_offline for run in runs) else "envSteps"


def require_metric(runs: Iterable[Run], metric: str) -> None:
    known = {name for run in runs for name in run.metrics}
    if metric not in known:
        guess = nearest(metric, known)
        advice = f"Did you mean {guess}?" if guess else f"They have: {', '.join(sorted(known)) or 'no report yet'}."
        if metric == "meanReturn":
            advice = "No episode has ended in any of them. If they failed, their result.json says why."
        raise refuse("--metric", printable(f"these runs have no {metric}. {advice}"))
