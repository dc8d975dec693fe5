"""`kuberl doctor`."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kuberl import extras
from kuberl.commands import common
from kuberl_api.text import printable_lines

if TYPE_CHECKING:
    from kuberl_api.findings import Finding
    from kuberl_api.job import RLTrainingJob

_INDENT = 21


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@common.overrides
@click.option("--devices", metavar="LIST", help="With FILE: the host's GPUs to use, as for `kuberl run`.")
@click.option("--cpu", is_flag=True, help="With FILE: check the job on the CPU, ignoring its GPU requests.")
@click.option("--cluster", is_flag=True, help="Also check kubectl's cluster. Each option below implies this.")
@common.cluster_options
def doctor(
    file: Path | None, overrides: tuple[str, ...], devices: str | None, cpu: bool, cluster: bool, **where: str | None
) -> None:
    """Check this machine, a job and a cluster.

    With FILE, this checks that the job's environment can be stepped, that its observations match their declared
    spaces, and that the job's GPUs are available.
    """
    import shutil
    import textwrap

    if file is None and (overrides or devices is not None or cpu):
        raise click.UsageError("--set, --devices and --cpu apply to a job. Give its FILE.")
    from kuberl.local import prepared
    from kuberl_api.boolean_keys import boolean_key_notes
    from kuberl_api.findings import Finding
    from kuberl_api.plan import make_plan

    cluster = cluster or any(where.values())
    here = extras.has("trainer") or not cluster
    with common.refusals():
        job, code = (_job_in(file, overrides), file.resolve().parent) if file else (None, Path())
        local, not_tried = job, ""
        if here:
            extras.require("checking this machine", "trainer")
        if job and here:  # a job that is meant for a cluster's GPUs need not find them here
            from kuberl_trainer.local.checks import MissingPackages

            no_gpus = cpu or (cluster and devices is None)
            try:
                local = prepared(job, code, cpu=no_gpus, serial=False, devices=devices, trains_here=not cluster)
            except MissingPackages as error:
                if not cluster:
                    raise
                local, not_tried = None, f"It was not tried, since {error.problems[0].text}"
        elif job:
            make_plan(job.spec)

    def findings() -> Iterator[Finding]:
        for note in boolean_key_notes(job.spec.to_dict()) if job else ():
            yield Finding("warning", "job", note)
        if here:
            yield from _local_findings(local, code)
        if not_tried:
            yield Finding("warning", "environment", not_tried)
        if cluster:
            from kuberl.cluster.doctor import examine_cluster
            from kuberl.cluster.kubectl import Kubectl

            yield from examine_cluster(Kubectl(**where), job.spec if job else None)

    failed, output = False, sys.stdout
    width = shutil.get_terminal_size().columns - _INDENT if output.isatty() else sys.maxsize
    with redirect_stdout(sys.stderr):  # what an environment prints is not a finding
        for verdict, subject, text in findings():
            lines = [part for line in printable_lines(text).split("\n") for part in textwrap.wrap(line, max(width, 30))]
            click.echo(f"{verdict:8}{subject:12} " + f"\n{' ' * _INDENT}".join(lines), output)
            failed |= verdict == "error"
    sys.exit(common.FAILED if failed else 0)


def _job_in(file: Path, overrides: tuple[str, ...]) -> "RLTrainingJob":
    """An experiment is checked by one of its jobs."""
    from kuberl_api.experiments.checks import check_experiment, example_job
    from kuberl_api.experiments.spec import RLExperiment
    from kuberl_api.loading import load_job_or_experiment

    if not isinstance(found := load_job_or_experiment(file, overrides), RLExperiment):
        return found
    check_experiment(found.spec)
    return example_job(found)


def _local_findings(job: "RLTrainingJob | None", code: Path) -> "Iterator[Finding]":
    from kuberl_trainer.local.doctor import examine_job, examine_machine

    yield from examine_machine()
    if job:
        yield from examine_job(job.spec, str(code))
