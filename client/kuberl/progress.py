"""A run's progress: one live line on a terminal, plain lines anywhere else."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from kuberl_api.report import Report
from kuberl_api.spec import Stop
from kuberl_trainer.driving.bulletin import Bulletin
from kuberl_trainer.driving.log_lines import LogLines, progress_line


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since the live display swaps the stream to keep its line at the bottom.
        print(record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def showing_progress(stop: Stop) -> Iterator[Callable[[Bulletin], None]]:
    log = logging.getLogger("kuberl_trainer")
    log.handlers, log.propagate = [_ToStandardError()], False
    log.setLevel(logging.INFO)
    if not sys.stdout.isatty():
        yield LogLines(click.echo)
        return
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    text = TextColumn("{task.description}", markup=False)
    with Progress(SpinnerColumn(), BarColumn(16), text, transient=True, refresh_per_second=4) as display:
        task = display.add_task("Starting.", total=None)

        def show(bulletin: Bulletin) -> None:
            report = bulletin.report
            line = progress_line(report) if report.reason == "Training" else report.message
            display.update(task, description=line, **_share_done(stop, report))

        yield show


def _share_done(stop: Stop, report: Report) -> dict[str, Any]:
    shares = [
        used / budget for used, budget in ((report.env_steps, stop.env_steps), (report.updates, stop.updates)) if budget
    ]
    return {"total": 1, "completed": max(shares)} if shares else {}
