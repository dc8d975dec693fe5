"""`kuberl plot` and `kuberl compare`."""

import json
import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from kuberl import extras
from kuberl.commands import common, experiments
from kuberl.tables import table
from kuberl_api.text import printable

if TYPE_CHECKING:
    from kuberl.results.runs import Run

_MAX_METRICS = 16


class Result(NamedTuple):
    """One row of `kuberl compare`. Its field names are the keys that `--json` prints."""

    label: str
    seeds: int
    mean: float
    halfWidth: float | None
    envSteps: float
    seconds: float
    directories: list[str]
    settings: dict[str, Any]
    """The group's values of the settings that differ between groups."""


_metrics = click.option(
    "--metric",
    "metrics",
    multiple=True,
    callback=lambda _, __, metrics: list(dict.fromkeys(metrics)),
    help="The metric to show: evaluationReturn, or any key in the run's metrics files. Repeat it to show several. "
    "Default: meanReturn, or each policy's in a game, or the rating and evaluationReturn in self-play.",
)


def _is_of_an_experiment(directories: tuple[str, ...], metrics: list[str]) -> bool:
    from kuberl_api.experiments.stored import holds_experiment

    return len(directories) == 1 and not metrics and holds_experiment(directories[0])


def _fetched(name: str, into: Path, where: dict[str, str | None]) -> str:
    """Return a directory with the curves of a job, a sweep or an experiment on a cluster."""
    from kuberl.cluster.client import Client
    from kuberl.cluster.kubectl import ClusterError
    from kuberl_api.errors import InvalidSpec, refuse

    try:
        Client(**where).fetch_curves(name.removeprefix("rljob/"), into)
    except (ClusterError, InvalidSpec) as error:
        cause = error.problems[0].text if isinstance(error, InvalidSpec) else error
        raise refuse(name, f"there is no such directory. On the cluster: {cause}") from None
    return str(into)


def _read(
    directories: tuple[str, ...], metrics: list[str], axis: str, where: dict[str, str | None]
) -> "tuple[list[Run], list[str], list[str]]":
    """Return the runs with only the needed numbers, the metrics to show, and the warnings that were printed."""
    from kuberl_api.base import DNS_LABEL_PATTERN

    jobs = [
        each
        for each in directories
        if re.fullmatch(DNS_LABEL_PATTERN, each.removeprefix("rljob/")) and not Path(each).exists()
    ]
    with TemporaryDirectory(prefix="kuberl-") as scratch:
        places = [_fetched(each, Path(scratch), where) if each in jobs else each for each in directories]
        runs, metrics, warnings = _read_directories(places, metrics, axis)
    for index, run in enumerate(runs):
        if run.directory.parent == Path(scratch):
            runs[index] = replace(run, directory=Path("rljob", run.directory.name))
    return runs, metrics, warnings


def _read_directories(
    directories: list[str], metrics: list[str], axis: str
) -> "tuple[list[Run], list[str], list[str]]":
    from kuberl.results.runs import default_metrics, read_runs, require_metric
    from kuberl_api.errors import refuse

    warnings: list[str] = []

    def warn(message: str) -> None:
        warnings.append(message)
        click.echo(f"warning: {printable(message)}", err=True)

    if len(metrics) > _MAX_METRICS:
        raise refuse("--metric", f"is given {len(metrics)} times. Give at most {_MAX_METRICS}.")
    runs = read_runs(*directories, keys=[*(metrics or ["meanReturn"]), axis, "evaluationCutOff"], warn=warn)
    if not metrics and (metrics := default_metrics(runs)[:_MAX_METRICS]) != ["meanReturn"]:
        runs = read_runs(*directories, keys=[*metrics, axis, "evaluationCutOff"], warn=lambda message: None)
    for metric in metrics:
        require_metric(runs, metric)
    return runs, metrics, warnings


@click.command()
@common.run_directories
@click.option(
    "--output",
    "-o",
    required=True,
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The image to write: .png, .svg or .pdf.",
)
@_metrics
@click.option(
    "--x",
    "axis",
    type=click.Choice(["envSteps", "seconds", "updates"]),
    help="The x axis. Default: envSteps, or updates for jobs that train only on a dataset.",
)
@common.cluster_options
def plot(directories: tuple[str, ...], output: Path, metrics: list[str], axis: str | None, **where: str | None) -> None:
    """Draw learning curves, with bands over seeds.

    Each DIR is a run or a directory of runs, on this machine or at an s3:// URI, or else the name of a job, a
    sweep or an experiment on a cluster. Each --metric gets a panel. For an experiment's directory with no --metric, it
    draws the search's progress and each parameter against the objective.
    """
    from kuberl.results.code_differences import code_notes

    with common.refusals():
        extras.require("kuberl plot", "plot")
        from kuberl.results.plots import draw
        from kuberl.results.runs import default_axis

        if _is_of_an_experiment(directories, metrics) and axis in (None, "envSteps"):
            from kuberl.experiments.plots import draw_search
            from kuberl_api.experiments.stored import StoredExperiment

            stored, runs = StoredExperiment.read(directories[0]), list["Run"]()
            figure = draw_search(stored.experiment.spec, stored.status, stored.experiment.metadata.name)
        else:
            runs, metrics, _ = _read(directories, metrics, axis or "updates", where)
            figure = draw(runs, metrics, axis or default_axis(runs))
        with common.writing(output, ".png", ".svg", ".pdf"):
            output.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(output)
    for note in code_notes(runs):
        click.echo(f"note: {printable(note)}", err=True)
    click.echo(printable(f"Wrote {output}."))


@click.command()
@common.run_directories
@_metrics
@click.option(
    "--minimize",
    "minimized",
    multiple=True,
    metavar="METRIC",
    help="Show this metric too, sorted from lowest to highest. Repeat it for several.",
)
@common.as_json
@common.cluster_options
def compare(
    directories: tuple[str, ...], metrics: list[str], minimized: tuple[str, ...], as_json: bool, **where: str | None
) -> None:
    """Compare runs' final results, with confidence intervals over seeds.

    Each DIR is a run or a directory of runs, on this machine or at an s3:// URI, or else the name of a job, a
    sweep or an experiment on a cluster. Each --metric gets a table, sorted from highest to lowest. An experiment's
    directory with no --metric gets a table of its trials, best first.
    """
    from kuberl.results.code_differences import code_notes
    from kuberl.results.groups import grouped

    with common.refusals():
        if _is_of_an_experiment(directories, metrics := list(dict.fromkeys([*metrics, *minimized]))):
            experiments.compare_trials(directories[0], as_json)
            return
        runs, metrics, warnings = _read(directories, metrics, "seconds", where)
    groups, notes = grouped(runs), code_notes(runs)
    results = {metric: _results(groups, metric, metric in minimized, notes) for metric in metrics}
    notes = list(dict.fromkeys(notes))
    if as_json:
        each = [{"metric": metric, "groups": [row._asdict() for row in rows]} for metric, rows in results.items()]
        click.echo(json.dumps({**each[0], "metrics": each, "notes": notes, "warnings": warnings}))
        return
    for metric, rows in results.items():
        if rows and (best := " ".join(f"{path}={json.dumps(value)}" for path, value in rows[0].settings.items())):
            notes.append(f"the best by {metric} has {best}")
    tables = "\n\n".join(_table(metric, rows) for metric, rows in results.items())
    click.echo("\n".join([tables, *(f"note: {printable(note)}" for note in notes)]))


def _results(groups: "dict[str, list[Run]]", metric: str, is_minimized: bool, notes: list[str]) -> list[Result]:
    from statistics import fmean

    from kuberl.results.groups import differing_settings
    from kuberl_api.intervals import half_width

    results = []
    for (label, members), settings in zip(groups.items(), differing_settings(list(groups.values())), strict=True):
        values, steps, seconds, directories = [], [], [], []
        for run in members:
            if not (points := run.points(metric)):
                notes.append(f"{run.directory} has no {metric}, and is left out.")
                continue
            if (phase := run.result.get("phase")) != "Succeeded":
                state = "failed" if phase == "Failed" else "is unfinished"
                notes.append(f"{run.directory} {state}, and counts as far as it got.")
            if metric == "evaluationReturn" and (cut_off := run.points("evaluationCutOff")) and cut_off[-1][1]:
                notes.append(f"{run.directory}: {cut_off[-1][1]:.0f} of its last evaluation's episodes were cut off.")
            directories.append(str(run.directory))
            values.append(points[-1][1])
            steps.append(run.curve[-1]["envSteps"] if run.curve else points[-1][0])
            seconds += [value for _, value in run.points("seconds")[-1:]]
        if values:
            costs = fmean(steps), fmean(seconds or [0])
            results.append(Result(label, len(values), fmean(values), half_width(values), *costs, directories, settings))
    return sorted(results, key=lambda result: result.mean if is_minimized else -result.mean)


def _table(metric: str, results: list[Result]) -> str:
    from kuberl_api.progress_text import duration, score

    parents = (each.split("/")[:-1] for result in results for each in result.directories)
    common_parts = takewhile(lambda parts: len(set(parts)) == 1, zip(*parents, strict=False))
    shared = "".join(f"{parts[0]}/" for parts in common_parts)
    rows = [("RUNS", "SEEDS", printable(metric), "95% INTERVAL", "STEPS", "TIME", "DIRECTORY")]
    for label, seeds, mean, half, steps, seconds, directories, _ in results:
        interval = "-" if half is None else f"{score(mean - half)} to {score(mean + half)}"
        place = directories[0].removeprefix(shared) + f" +{len(directories) - 1}" * (len(directories) > 1)
        rows.append((printable(label), str(seeds), score(mean), interval, f"{steps:,.0f}", duration(seconds), place))
    return table(rows)
