"""`kuberl submit`, `watch`, `logs` and `fetch`."""

import shlex
import sys
from itertools import count
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import click

from kuberl.commands import common

if TYPE_CHECKING:
    from kuberl.cluster.client import Client

_OPERATOR_SECONDS = 30


def _again(command: str, name: str, where: dict[str, str | None]) -> str:
    program = "kubectl rl" if click.get_current_context().find_root().info_name == "kubectl rl" else "kuberl"
    return f"{program} " + shlex.join([command, name, *(f"--{key}={value}" for key, value in where.items() if value)])


@click.command()
@common.job_file
@common.overrides
@common.several
@click.option("--name", help="In place of the file's metadata.name.")
@click.option("--include", multiple=True, metavar="PATH", help="Also ship this file or directory from beside FILE.")
@click.option("--watch", "follow", is_flag=True, help="Then follow it, as `kuberl watch` does.")
@common.cluster_options
def submit(
    file: Path,
    overrides: tuple[str, ...],
    seeds: int | None,
    sweeps: tuple[str, ...],
    name: str | None,
    include: tuple[str, ...],
    follow: bool,
    **where: str | None,
) -> None:
    """Create the job in FILE on a cluster.

    The modules beside FILE that it needs go with it, so there is no image to build.
    """
    from kuberl.local import job_and_code
    from kuberl_api.job import parse_job

    with common.refusals():
        job, code = job_and_code(file, overrides, None)
        document = job.as_written()
        job = parse_job(document | {"metadata": document["metadata"] | {"name": name or job.metadata.name}})
    where["namespace"] = where["namespace"] or job.metadata.namespace
    with common.connected(where) as client:
        made = client.submit(job, seeds=seeds, sweeps=sweeps, code=code, include=include)
        for each in made:
            click.echo(f"Created {each.name} in {each.namespace}.")
        if files := sorted({str(file) for each in made for file in each.files}):
            click.echo(f"Shipped {', '.join(files[:8])}{f' and {len(files) - 8} more' * (len(files) > 8)}.")
        for note in dict.fromkeys(note for each in made for note in each.notes):
            click.echo(f"note: {note}", err=True)
        if follow:
            _follow_all(client, job.metadata.name, [each.name for each in made], where)
        click.echo(f"Next: {_again('watch', job.metadata.name, where)}")


@click.command()
@click.argument("name")
@common.cluster_options
def watch(name: str, **where: str | None) -> None:
    """Follow a job, or a sweep's jobs, to the end.

    It exits 1 if one fails. Ctrl-C leaves them running.
    """
    with common.connected(where) as client:
        _follow_all(client, name, client.names(name), where)


def _follow_all(client: "Client", name: str, names: list[str], where: dict[str, str | None]) -> None:
    codes = []
    try:
        for each in names:
            if len(names) > 1:
                click.echo(f"{each}:")
            codes.append(_follow(client, each))
    except KeyboardInterrupt:
        click.echo("It goes on without this terminal.", err=True)
        sys.exit(130)
    click.echo(f"Next: {_again('logs' if all(codes) else 'fetch', names[0] if all(codes) else name, where)}")
    sys.exit(max(codes))


def _follow(client: "Client", name: str) -> int:
    from kuberl.progress import View, showing_progress
    from kuberl_api.progress_text import progress_line
    from kuberl_api.spec import Stop

    began_at, crashes = monotonic(), 0
    with showing_progress() as show:
        for state in client.watch(name):
            status = state.status
            if status.finished:
                break
            if status.failed_attempts > crashes and status.failure:
                crashes = status.failed_attempts
                click.echo(f"An attempt failed: {status.failure.summary()}")
            trouble = f"{status.reason}. {status.message}".strip() if status.reason != "Training" else ""
            if not status.reason:
                late = monotonic() - began_at > _OPERATOR_SECONDS
                trouble = "Waiting for the operator." + " Check it with `kuberl doctor --cluster`." * late
            show(
                View(
                    status,
                    state.spec.stop if state.spec else Stop.model_construct(),
                    None,
                    status.rollout.ready,
                    trouble,
                )
            )
    if status.env_steps:
        click.echo(progress_line(status, None, status.plan.workers if status.plan else 0))
    return common.tell_outcome(status.phase, status.reason, status.message, status.failure)


@click.command()
@click.argument("name")
@click.option("--role", type=click.Choice(["driver", "learner", "rollout"]), default="driver", show_default=True)
@click.option("--index", type=click.IntRange(0), default=0, show_default=True, help="Which pod of that role.")
@click.option("--follow", "-f", is_flag=True, help="Go on until the pod ends.")
@common.cluster_options
def logs(name: str, role: Any, index: int, follow: bool, **where: str | None) -> None:
    """Print a pod's log, or what an ended job kept of it.

    What an environment prints is in the log of its rollout pod.
    """
    with common.connected(where) as client:
        for line in client.logs(name, role, index, follow=follow):
            click.echo(line)


@click.command()
@click.argument("name")
@click.option("--output", "-o", metavar="DIR", type=click.Path(path_type=Path), help="Default: runs/NAME.")
@common.cluster_options
def fetch(name: str, output: Path | None, **where: str | None) -> None:
    """Copy a job's run, or a sweep's runs, to this machine.

    It works from a claim or from S3, while the job runs and after it has ended.
    """
    places = (Path("runs", Path(name).name + f"-{number}" * (number > 1)) for number in count(1))
    output = output or next(place for place in places if not place.exists())
    with common.connected(where) as client, common.writing(output):
        names = client.names(name)
        for each in names:
            click.echo(f"Fetched {each} to {client.fetch(each, output if names == [name] else output / each)}.")
