"""Options and error handling that subcommands share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

if TYPE_CHECKING:
    from kuberl_api.report import Failure

FAILED, REFUSED = 1, 2

job_file = click.argument("file", type=click.Path(path_type=Path))
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
overrides = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="PATH=VALUE",
    help="Change a field below spec, as in rollout.replicas=4.",
)


@contextmanager
def refusals() -> Iterator[None]:
    from kuberl_api.errors import InvalidSpec

    try:
        yield
    except InvalidSpec as refusal:
        for problem in refusal.problems:
            click.echo(f"error: {problem}", err=True)
        sys.exit(REFUSED)


def fail(reason: str, message: str, failure: "Failure | None") -> NoReturn:
    click.echo(f"Failed ({reason}). {message}", err=True)
    for frame in failure.frames if failure else ():
        click.echo(f"  {frame}", err=True)
    sys.exit(FAILED)


def has_trainer() -> bool:
    return all(find_spec(name) for name in ("torch", "gymnasium", "safetensors", "prometheus_client"))


def require_trainer(command: str, *more: str) -> None:
    if not has_trainer() or not all(map(find_spec, more)):
        click.echo(f"error: `kuberl {command}` needs the trainer. Install KubeRL with its [trainer] extra.", err=True)
        sys.exit(REFUSED)
