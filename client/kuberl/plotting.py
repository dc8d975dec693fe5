"""Learning curves: a line for each group of runs, and a band over its seeds."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from kuberl.grouping import grouped
from kuberl.runs import EVALUATION, Run
from kuberl_api.sizes import counted

_WORDS = {
    "meanReturn": "Mean training return",
    EVALUATION: "Evaluation return",
    "envSteps": "Environment steps",
    "seconds": "Seconds of training",
    "updates": "Updates",
}


def draw(runs: list[Run], metric: str, axis: str) -> Figure:
    figure = Figure(figsize=(7.5, 4.2), dpi=130, layout="constrained")
    axes, banded = figure.subplots(), False
    for number, (label, members) in enumerate(grouped(runs).items()):
        curves = [np.array(points).T for run in members if (points := run.points(metric, axis))]
        if not curves:
            continue
        places = np.unique(np.concatenate([x for x, _ in curves]))
        places = places[places >= max(x[0] for x, _ in curves)]
        # A run that has ended keeps its last value. Leaving it out would drop the best seeds first.
        values = np.array([np.interp(places, x, y) for x, y in curves])
        label = f"{label} ({counted(len(curves), 'seed')})" if len(curves) > 1 else label
        style = {"color": f"C{number}", "linestyle": ("-", "--", ":")[number // 10 % 3]}
        axes.plot(places, values.mean(0), label=_literal(label), marker="o" if len(places) == 1 else "", **style)  # type: ignore[arg-type]
        if len(curves) > 1:
            axes.fill_between(places, values.min(0), values.max(0), color=f"C{number}", alpha=0.18, linewidth=0)
            banded = True
    environments = {(each := run.job.spec.environment).id or each.factory or each.vector_factory or "" for run in runs}
    axes.set_title(_literal(", ".join(sorted(environments))[:60]), loc="left")
    if banded:
        axes.set_title("mean and range over seeds", loc="right", fontsize="small", color="gray")
    axes.set(xlabel=_WORDS[axis], ylabel=_literal(_WORDS.get(metric, metric)), xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, fontsize="small")
    return figure


def _literal(text: str) -> str:
    """matplotlib reads $ as the start of a formula, and hides a label that begins with _."""
    return (" " * text.startswith("_")) + text.replace("$", r"\$")
