"""Options and error handling that subcommands share."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kuberl import extras
from kuberl_api.text import printable

if TYPE_CHECKING:
    from kuberl.cluster.client import Client
    from kuberl_api.report import Diagnostic, Failure

FAILED, REFUSED = 1, 2
Command = Callable[..., Any]

job_file = click.argument("file", type=click.Path(path_type=Path))
job_name = click.argument("name", callback=lambda _, __, name: name.rpartition("/")[2])  # kubectl writes rljob/NAME
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
overrides = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="PATH=VALUE",
    help="Override a field of the job's spec, as in rollout.replicas=4.",
)


@contextmanager
def refusals() -> Iterator[None]:
    """Print the problems of an InvalidSpec, and exit with code 2."""
    from kuberl_api.errors import InvalidSpec

    try:
        yield
    except InvalidSpec as refusal:
        for problem in refusal.problems:
            click.echo(f"error: {problem}", err=True)
        sys.exit(REFUSED)


def print_outcome(phase: str, reason: str, message: str, failure: "Failure | None") -> int:
    """Print how a run ended, and return the exit code."""
    failed = phase == "Failed"
    click.echo(printable(f"{phase} ({reason}). {message}"), err=failed)
    for frame in failure.frames if failure and failed else ():
        click.echo(f"  {printable(frame)}", err=True)
    return FAILED if failed else 0


def print_diagnostics(diagnostics: "Iterable[Diagnostic]") -> None:
    for each in diagnostics:
        click.echo(printable(f"warning: {each.reason}. {each.message}"), err=True)


@contextmanager
def failures() -> Iterator[None]:
    """Like `refusals`, for a command that runs the user's code. It requires the trainer, and also reports RunError."""
    with refusals():
        extras.require("this command", "trainer")
        from kuberl_trainer.common.errors import RunError

        try:
            yield
        except RunError as error:
            sys.exit(print_outcome("Failed", error.reason, str(error), error.failure))


@contextmanager
def writing(path: Path, *suffixes: str) -> Iterator[None]:
    from kuberl_api.errors import refuse

    if suffixes and path.suffix not in suffixes:
        raise refuse(str(path), f"must end in {' or '.join(suffixes)}.")
    try:
        yield
    except OSError as error:
        raise refuse(str(path), f"cannot be written ({error.strerror}). Choose another place.") from None


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


sweep_options = options(
    click.option(
        "--seeds",
        type=click.IntRange(1),
        metavar="N",
        help="Make a job for each of N seeds, counting up from spec.seed.",
    ),
    click.option(
        "--sweep", "sweeps", multiple=True, metavar="PATH=A,B", help="Make a job for each of these values of a field."
    ),
)
code_directory = click.option(
    "--code",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="The directory of your modules, if they have moved since the run.",
)
stored_policy = options(
    click.argument("directory", metavar="DIR", type=click.Path()),
    click.option(
        "--checkpoint",
        metavar="NAME",
        help="The checkpoint to load: best, latest, or a name such as 1-3. Default: best, or else latest.",
    ),
    code_directory,
)
run_directories = click.argument("directories", metavar="DIR...", nargs=-1, required=True, type=click.Path())
all_namespaces = click.option("--all-namespaces", "-A", is_flag=True, help="Cover every namespace.")
cluster_options = options(
    click.option("--namespace", "-n", metavar="NAME", help="The namespace to use. Default: the context's namespace."),
    click.option("--context", metavar="NAME", help="The kubeconfig's context to use."),
    click.option(
        "--kubeconfig", type=click.Path(), help="The kubeconfig file. Default: $KUBECONFIG, or else ~/.kube/config."
    ),
)


@contextmanager
def connected(where: dict[str, str | None]) -> Iterator["Client"]:
    """Yield a client for the cluster, and report its errors. `where` holds the values of `cluster_options`."""
    from kuberl.cluster.client import Client
    from kuberl.cluster.kubectl import ClusterError

    with refusals():
        try:
            yield Client(**where)
        except ClusterError as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(REFUSED)
