"""`kuberl doctor`."""

import sys
from contextlib import redirect_stdout
from itertools import chain
from pathlib import Path

import click

from kuberl.commands import common

_INDENT = 21


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@common.overrides
@click.option("--devices", metavar="LIST", help="With FILE: the host's GPUs to use, as for `kuberl run`.")
@click.option("--cpu", is_flag=True, help="With FILE: drop the job's GPUs.")
def doctor(file: Path | None, overrides: tuple[str, ...], devices: str | None, cpu: bool) -> None:
    """Check this machine and its GPUs. With FILE, also that the job's GPUs are there and its environment steps."""
    if file is None and (overrides or devices is not None or cpu):
        raise click.UsageError("--set, --devices and --cpu apply to a job. Give its FILE.")
    common.require_trainer("doctor")
    from kuberl_api.loading import load_job
    from kuberl_api.plan import make_plan
    from kuberl_trainer.local.cards import choose_cards
    from kuberl_trainer.local.checks import check_names
    from kuberl_trainer.local.training import adapted

    job = None
    if file is not None:
        with common.refusals():
            spec, code_path = adapted(load_job(file, overrides), cpu=cpu, serial=False).spec, str(file.resolve().parent)
            make_plan(spec)
            check_names(spec, code_path)
            choose_cards(spec, devices)
        job = spec, code_path
    from kuberl_trainer.local.examining import examine_job, examine_machine

    failed, output = False, sys.stdout
    with redirect_stdout(sys.stderr):  # what an environment prints is not a finding
        for verdict, subject, text in chain(examine_machine(), examine_job(*job) if job else ()):
            click.echo(f"{verdict:8}{subject:13}{text}".replace("\n", "\n" + " " * _INDENT), output)
            failed |= verdict == "error"
    sys.exit(common.FAILED if failed else 0)
