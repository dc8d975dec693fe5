"""The page's views: the table, a run, several runs, and an experiment."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

from flask import Flask, render_template, request
from markupsafe import Markup, escape
from werkzeug.exceptions import BadGateway, HTTPException, NotFound

from kuberl.cluster.kubectl import ClusterError
from kuberl.experiments.display import counts_line, ranked, trial_cells
from kuberl.results.code_differences import code_notes
from kuberl.results.groups import differing_settings, grouped
from kuberl.results.rows import Row
from kuberl.results.runs import Run
from kuberl.ui import charts, table
from kuberl.ui.source import Source
from kuberl_api.errors import InvalidSpec, refuse
from kuberl_api.progress_text import duration, score
from kuberl_api.text import printable_lines

Found = TypeVar("Found")
MOST_COMPARED = 64
_LINES_OF_ONE_RUN, _LINES_OF_EACH_COMPARED = 1500, 400


def add_pages(app: Flask, sources: Sequence[Source]) -> None:
    app.jinja_env.finalize = _as_printable
    app.jinja_env.filters.update(score=score, duration=duration, thousands="{:,.0f}".format, setting=_setting)
    app.jinja_env.filters.update(with_code=_with_code)
    app.jinja_env.globals.update(address=_address, axes=charts.AXES, places=[source.label for source in sources])

    def find(id: str, read: Callable[[Source], Found | None]) -> Found:
        errors = []
        for source in sources:
            try:
                if (found := read(source)) is not None:
                    return found
            except (InvalidSpec, ClusterError) as error:  # another source may still have it
                errors.append(str(error))
        if errors:
            raise BadGateway(" ".join(errors))
        name = id.removeprefix("rljob:").removeprefix("rlexp:").replace(":", "/")
        raise NotFound(f"There is no {name} among the runs that this page shows. It may have been deleted or moved.")

    @app.get("/")
    def runs() -> str:
        rows, errors = dict[str, Row](), []
        for source in sources:
            try:
                rows |= source.rows()
            except (InvalidSpec, ClusterError) as error:
                errors.append(f"Cannot read {source.label}: {error}")
        return render_template("runs.html", table=table.make_table(rows, request.args), layout=table, errors=errors)

    @app.get("/run")
    def run() -> str:
        details = find(id := request.args.get("id", ""), lambda source: source.details(id, _LINES_OF_ONE_RUN))
        groups = {details.row.name: [details.run]} if details.run else {}
        return render_template("run.html", details=details, row=details.row, charts=_charts(groups))

    @app.get("/compare")
    def compare() -> str:
        def read(id: str) -> Run:
            return find(id, lambda source: source.run(id, _LINES_OF_EACH_COMPARED))

        if not 0 < len(ids := list(dict.fromkeys(request.args.getlist("id")))) <= MOST_COMPARED:
            raise refuse("Compare", f"takes 1 to {MOST_COMPARED} runs, not {len(ids)}. Tick them in the table.")
        runs = list(map(read, ids))
        groups, id_of = grouped(runs), {run.directory: id for run, id in zip(runs, ids, strict=True)}
        settings = dict(zip(groups, differing_settings(list(groups.values())), strict=True))
        shown = {"groups": groups, "settings": settings, "id_of": id_of, "notes": _notes_on(runs)}
        return render_template("compare.html", charts=_charts(groups), **shown)

    @app.get("/experiment")
    def experiment() -> str:
        details = find(id := request.args.get("id", ""), lambda source: source.experiment(id))
        spec, status = details.spec, details.status
        head, *cells = trial_cells(spec, status, order := ranked(spec, status))
        trials = [(trial, own) for (trial, _), own in zip(order, cells, strict=True)]
        shown = {"head": head, "trials": trials, "counts": counts_line(spec, status), "row": details.row}
        return render_template("experiment.html", details=details, charts=charts.trial_chart(spec, status), **shown)

    @app.errorhandler(InvalidSpec)
    def refused(error: InvalidSpec) -> tuple[str, int]:
        return render_template("error.html", title="That cannot be shown", message=str(error)), 400

    @app.errorhandler(HTTPException)
    def failed(error: HTTPException) -> tuple[str, int]:
        return render_template("error.html", title=error.name, message=error.description), error.code or 500


def _notes_on(runs: list[Run]) -> list[str]:
    notes = list(code_notes(runs))
    if coarse := [run.directory.name for run in runs if run.is_coarse and run.curve]:
        advice = "For whole curves, `kuberl fetch` them and give the page their directory."
        notes.append(f"For {', '.join(coarse)}, this shows only the few points in the job's status. {advice}")
    if empty := [run.directory.name for run in runs if not run.curve]:
        notes.append(f"There is no curve for {', '.join(empty)}.")
    return notes


def _charts(groups: dict[str, list[Run]]) -> charts.Charts:
    return charts.curve_charts(groups, request.args.getlist("metric"), request.args.get("x"))


def _address(path: str | None = None, **changes: Any) -> str:
    """Return an address on this server. Without a path, it is that of the present view with these changes."""
    kept = [] if path else [(key, value) for key, value in request.args.items(multi=True) if key not in changes]
    return f"{path or request.path}?{urlencode([*kept, *changes.items()], safe='/:', errors='replace')}"


def _as_printable(value: Any) -> Any:
    """Jinja escapes HTML. This also shows control characters, and bytes that are not UTF-8, as escapes."""
    return printable_lines(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _setting(value: Any) -> str:
    return value if isinstance(value, str) else "default" if value is None else json.dumps(value)


def _with_code(text: str) -> Markup:
    """Show what a message has in backticks as code. The text is escaped first."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(printable_lines(text)))))
