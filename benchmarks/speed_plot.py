"""The speed table as bars: medians, with the range of the rounds."""

from pathlib import Path
from statistics import median

from matplotlib.figure import Figure


def plot(speeds: dict[str, dict[str, list[float]]], path: Path) -> None:
    heights = [len(each) + 0.3 for each in speeds.values()]
    figure = Figure(figsize=(7, 0.25 * sum(heights) + 0.4 * len(heights)), layout="constrained")
    panels = figure.subplots(len(speeds), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (workload, contenders) in zip(panels, speeds.items(), strict=True):
        for place, (name, each) in enumerate(contenders.items()):
            middle = median(each)
            spread = [[middle - min(each)], [max(each) - middle]]
            axes.barh(name, middle, xerr=spread, color="#b8bec6" if place else "#2563eb", ecolor="#333")
            axes.annotate(f"{middle:,.0f}", (max(each), place), (5, 0), textcoords="offset points", va="center")
        axes.set_title(f"{workload}, steps a second", loc="left", fontweight="bold", fontsize=10)
        axes.set(xticks=[], xmargin=0.15)
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)
