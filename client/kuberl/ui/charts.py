"""The data of the page's charts. `static/page.js` draws them."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from kuberl.experiments.display import latest_value
from kuberl.results.bands import axis_label, band_of
from kuberl.results.runs import EVALUATION, Run, default_axis, default_metrics
from kuberl_api.errors import refuse, shown
from kuberl_api.experiments.spec import ExperimentSpec
from kuberl_api.experiments.status import ExperimentStatus
from kuberl_api.text import printable

AXES = ("envSteps", "seconds", "updates")
_MOST_PANELS, _MOST_TICKS = 16, 12
_USUAL = ("episodeLength", "entropy", "approxKl", "explainedVariance", "qValue", "heldOutLoss", "envStepsPerSecond")
_COUNTERS = {"attempt", "evaluationEnvSteps", *AXES}


@dataclass(frozen=True)
class Charts:
    panels: list[dict[str, Any]]
    chosen: Sequence[str] = ()
    known: Sequence[str] = ()
    axis: str = "envSteps"


def curve_charts(groups: dict[str, list[Run]], wanted: list[str], axis: str | None) -> Charts:
    runs = [run for members in groups.values() for run in members]
    if (axis := axis or default_axis(runs)) not in AXES:
        raise refuse("x", f"is {shown(axis)}, but must be one of: {', '.join(AXES)}.")
    if len(wanted) > _MOST_PANELS:
        raise refuse("metric", f"is given {len(wanted)} times. Choose at most {_MOST_PANELS}.")
    known = sorted({name for run in runs for name in run.metrics} - _COUNTERS, key=str.lower)
    if not wanted:
        own = [name for name in known if name.startswith(("episode/", "info/"))]
        usual = [*default_metrics(runs), EVALUATION, *own, *(_USUAL if len(runs) == 1 else ())]
        wanted = [name for name in dict.fromkeys(usual) if name in known][:_MOST_PANELS]
    panels = [_panel(axis_label(metric), axis_label(axis), _lines(groups, metric, axis)) for metric in wanted]
    return Charts([panel for panel in panels if panel["lines"]], wanted, known, axis)


def _lines(groups: dict[str, list[Run]], metric: str, axis: str) -> list[dict[str, Any]]:
    lines = []
    for colour, (label, members) in enumerate(groups.items()):
        if band := band_of(members, metric, axis):
            spread = {"low": band.lowest.tolist(), "high": band.highest.tolist()} if band.seeds > 1 else {}
            lines.append(
                {"label": _text(label), "colour": colour, "x": band.xs.tolist(), "y": band.mean.tolist(), **spread}
            )
    return lines


def trial_chart(spec: ExperimentSpec, status: ExperimentStatus) -> Charts:
    lines = []
    for colour, state in enumerate(("Succeeded", "Running", "Pruned")):
        scores = {trial.number: latest_value(spec, trial) for trial in status.history if trial.state == state}
        if scored := {number: value for number, value in scores.items() if value is not None}:
            lines.append(
                {"label": state, "colour": colour, "x": list(scored), "y": list(scored.values()), "dots": True}
            )
    whole_ticks = {"tickStep": 1} if len(status.history) <= _MOST_TICKS else {}  # or a trial would be numbered 0.5
    return Charts([_panel(spec.objective.metric, "Trial", lines) | whole_ticks] if lines else [])


def _panel(title: str, axis: str, lines: list[dict[str, Any]]) -> dict[str, Any]:
    return {"title": _text(title), "axis": axis, "lines": lines}


def _text(text: str) -> str:
    """plotly.js reads a subset of HTML in its labels."""
    return escape(printable(text), quote=False)
