"""`kuberl plot` and `kuberl compare`."""

import json
from pathlib import Path
from typing import NamedTuple

import click

from kuberl import extras
from kuberl.commands import common
from kuberl.tables import table


class Result(NamedTuple):
    label: str
    seeds: int
    mean: float
    halfWidth: float | None
    envSteps: float
    seconds: float


_metric = click.option(
    "--metric", default="meanReturn", show_default=True, help="evaluationReturn, or any key of the curve."
)


@click.command()
@common.run_directories
@click.option(
    "--output", "-o", required=True, metavar="FILE", type=click.Path(path_type=Path), help=".png, .svg or .pdf."
)
@_metric
@click.option(
    "--x", "axis", type=click.Choice(["envSteps", "seconds", "updates"]), default="envSteps", show_default=True
)
def plot(directories: tuple[Path, ...], output: Path, metric: str, axis: str) -> None:
    """Draw learning curves, with bands over seeds.

    Each DIR is a run, or a directory of runs.
    """
    from kuberl.runs import read_runs, require_metric

    with common.refusals():
        extras.require("kuberl plot", "plot")
        from kuberl.plotting import draw

        require_metric(runs := read_runs(*directories), metric)
        with common.writing(output, ".png", ".svg", ".pdf"):
            output.parent.mkdir(parents=True, exist_ok=True)
            draw(runs, metric, axis).savefig(output)
    click.echo(f"Wrote {output}.")


@click.command()
@common.run_directories
@_metric
@common.as_json
def compare(directories: tuple[Path, ...], metric: str, as_json: bool) -> None:
    """Tabulate runs' last results, with intervals over seeds.

    Each DIR is a run, or a directory of runs. The highest comes first.
    """
    from statistics import fmean

    from kuberl.grouping import grouped
    from kuberl.intervals import half_width
    from kuberl.runs import read_runs, require_metric
    from kuberl_api.progress_text import duration, score

    with common.refusals():
        require_metric(runs := read_runs(*directories), metric)
    results, notes = [], []
    for label, members in grouped(runs).items():
        scored = [run for run in members if run.points(metric)]
        notes += [f"{run.directory} has no {metric}, and is left out." for run in members if run not in scored]
        for run in scored:
            if (phase := run.result.get("phase")) != "Succeeded":
                state = "failed" if phase == "Failed" else "is unfinished"
                notes.append(f"{run.directory} {state}, and counts as far as it got.")
        if values := [run.points(metric)[-1][1] for run in scored]:
            costs = {key: fmean(run.curve[-1][key] for run in scored) for key in ("envSteps", "seconds")}
            results.append(Result(label, len(values), fmean(values), half_width(values), **costs))
    results.sort(key=lambda result: -result.mean)
    if as_json:
        click.echo(json.dumps({"metric": metric, "groups": [result._asdict() for result in results], "notes": notes}))
        return
    rows = [("RUNS", "SEEDS", metric, "95% INTERVAL", "STEPS", "TIME")]
    for label, seeds, mean, half, steps, seconds in results:
        interval = "-" if half is None else f"{score(mean - half)} to {score(mean + half)}"
        rows.append((label, str(seeds), score(mean), interval, f"{steps:,.0f}", duration(seconds)))
    click.echo("\n".join([table(rows), *(f"note: {note}" for note in notes)]))
