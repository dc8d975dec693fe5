"""`kuberl run`."""

import shlex
import signal
import sys
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kuberl.commands import common
from kuberl.commands.plan import describe_plan

if TYPE_CHECKING:
    from kuberl_api.report import Report
    from kuberl_trainer.driving.bulletin import Bulletin


@click.command()
@common.job_file
@click.option(
    "--output",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="The run directory. The same DIR resumes. Default: a new one under runs/.",
)
@common.overrides
@click.option("--devices", metavar="LIST", help="The host's GPUs to use, by index or UUID, as in 1,3.")
@click.option("--cpu", is_flag=True, help="Keep the job's ranks, but drop its GPUs.")
@click.option("--serial", is_flag=True, help="One process and one rank, with no Ray, for debuggers.")
@click.option("--metrics-port", type=click.IntRange(1, 65535), help="Serve /metrics and /status on 127.0.0.1.")
@click.option("--profile", is_flag=True, help="At the end, show where the time went and what to change.")
def run(
    file: Path,
    output: Path | None,
    overrides: tuple[str, ...],
    devices: str | None,
    cpu: bool,
    serial: bool,
    metrics_port: int | None,
    profile: bool,
) -> None:
    """Train the job in FILE on this machine. Modules beside FILE are importable.

    Ctrl-C stores a checkpoint and stops. A second Ctrl-C stops without one.
    """
    from kuberl_api.loading import load_job
    from kuberl_api.plan import make_plan

    with common.refusals(), ExitStack() as stack:
        job, code_path = load_job(file, overrides), str(file.resolve().parent)
        make_plan(job.spec)
        common.require_trainer("run", *([] if serial else ["ray"]))
        from kuberl.progress import showing_progress
        from kuberl_trainer.failures import RunError
        from kuberl_trainer.local.cards import choose_cards
        from kuberl_trainer.local.checks import check_names
        from kuberl_trainer.local.training import adapted, train

        job = adapted(job, cpu=cpu, serial=serial)
        planned = make_plan(job.spec)
        check_names(job.spec, code_path)
        choose_cards(job.spec, devices)
        latest: deque[Bulletin] = deque(maxlen=1)
        listeners = [latest.append, *([_serving(stack, metrics_port)] if metrics_port else [])]
        directory = output or _new_directory(job.metadata.name)
        click.echo("\n".join([*describe_plan(job.metadata.name, job.spec, planned), f"  output {directory}"]))
        listeners.append(stack.enter_context(showing_progress(job.spec.stop)))

        def publish(bulletin: "Bulletin") -> None:
            for listener in listeners:
                listener(bulletin)

        signals = _catch_signals()
        try:
            report = train(
                job, directory, code_path, serial=serial, told_to_stop=lambda: bool(signals), publish=publish
            )
        except RunError as error:
            common.fail(error.reason, str(error), error.failure)
        except KeyboardInterrupt:
            click.echo("Stopped without a new checkpoint.", err=True)
            sys.exit(128 + signals[0])
    if profile:
        from kuberl.profile import describe_profile

        click.echo("\n".join(describe_profile(latest[0])))
    _conclude(report, directory, signals)


def _new_directory(name: str) -> Path:
    """Made here, so that runs that start in the same second do not take one for their own."""
    from kuberl_api.errors import refuse

    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    for number in count(1):
        directory = Path("runs", stem if number == 1 else f"{stem}-{number}")
        try:
            directory.mkdir(parents=True)
        except OSError as error:
            if directory.exists():
                continue
            raise refuse(
                "--output", f"{directory} cannot be made ({error.strerror}). Name another directory."
            ) from None
        break
    return directory


def _serving(stack: ExitStack, port: int) -> "Callable[[Bulletin], None]":
    from kuberl_api.errors import refuse
    from kuberl_api.report import Report
    from kuberl_trainer.driving.bulletin import Bulletin
    from kuberl_trainer.driving.server import driver_pages, serving

    latest = [Bulletin(Report(attempt=0))]
    try:
        stack.enter_context(serving("127.0.0.1", port, driver_pages(lambda: latest[0])))
    except OSError as error:
        raise refuse("--metrics-port", f"{port} cannot be used ({error.strerror}). Choose another.") from None
    return lambda bulletin: latest.__setitem__(0, bulletin)


def _catch_signals() -> list[int]:
    caught: list[int] = []

    def catch(number: int, frame: Any) -> None:
        caught.append(number)
        if len(caught) == 2:
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, catch)
    return caught


def _conclude(report: "Report", directory: Path, signals: list[int]) -> None:
    from kuberl_trainer.driving.log_lines import progress_line

    if report.env_steps:
        click.echo(progress_line(report))
    if report.last_worker_failure and report.phase != "Failed":
        click.echo(f"Restarts after errors: {report.worker_restarts}. The last: {report.last_worker_failure.summary()}")
    if report.phase == "Failed":
        common.fail(report.reason, report.message, report.failure)
    quoted = shlex.quote(str(directory))
    if report.phase == "Suspended":
        stored = f"Stored {report.checkpoint.path}." if report.checkpoint else "Nothing was learned yet."
        click.echo(f"Stopped. {stored} To go on, run the same job with --output {quoted}")
        sys.exit(128 + signals[0])
    click.echo(f"Succeeded ({report.reason}). {report.message}\nScore it with: kuberl evaluate {quoted}")
