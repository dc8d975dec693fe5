"""`kuberl plan`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kuberl import extras
from kuberl.commands import common
from kuberl.tables import table

if TYPE_CHECKING:
    from kuberl_api.plan import Plan
    from kuberl_api.pods import PodPlan
    from kuberl_api.spec import JobSpec


@click.command()
@common.job_file
@common.overrides
@common.as_json
def plan(file: Path, overrides: tuple[str, ...], as_json: bool) -> None:
    """Check FILE, and print its sizes, pods and resources.

    Nothing is started or created.
    """
    from kuberl_api.experiments.checks import check_experiment, example_job
    from kuberl_api.experiments.spec import RLExperiment
    from kuberl_api.footprint import machine_bytes
    from kuberl_api.loading import load_job_or_experiment
    from kuberl_api.plan import make_plan
    from kuberl_api.pods import check_size_was_asked_for, plan_pods

    with common.refusals():
        job, experiment = load_job_or_experiment(file, overrides), None
        if isinstance(job, RLExperiment):
            check_experiment(job.spec)
            experiment, job = job, example_job(job)
        planned = make_plan(job.spec)
        check_size_was_asked_for(job.spec, machine_bytes())
        _check_names(job.spec, file)
    pods = list(plan_pods(job.spec, planned.batch_size).values())
    if as_json:
        spec = experiment and experiment.spec
        search = (
            {"experiment": {"trials": spec.trial_count, "jobs": spec.most_jobs, "rungs": spec.rungs}} if spec else {}
        )
        click.echo(json.dumps({**planned.to_dict(), "pods": [pod.to_dict() for pod in pods], **search}, indent=1))
        return
    if experiment:
        from kuberl.experiments.display import describe_experiment

        click.echo("\n".join([*describe_experiment(experiment), ""]))
    name = "An example of its jobs" if experiment else job.metadata.name
    click.echo("\n".join([*describe_plan(name, job.spec, planned), "", _pod_table(pods)]))


def _check_names(spec: "JobSpec", file: Path) -> None:
    """Check the environment id and modules, unless they may come from the job's own image or ConfigMap."""
    if not (spec.image or spec.rollout.image or spec.learner.image) and extras.has("trainer"):
        from kuberl_trainer.local.checks import check_names

        check_names(spec, str(file.resolve().parent), modules=spec.code is None)


def describe_plan(name: str, spec: "JobSpec", planned: "Plan") -> list[str]:
    from kuberl_api.sizes import counted

    environment, envs = spec.environment, counted(planned.envs_per_worker, "environment")
    samplers = f"{counted(planned.workers, 'worker')} of {envs}" if planned.workers else f"each sampling {envs} itself"
    other_sizes = f", fragmentLength {planned.fragment_length}, minibatchSize {planned.minibatch_size}"
    if spec.is_offline:
        samplers, other_sizes = "training only on the dataset", ""
    algorithm = spec.algorithm.custom.factory if spec.algorithm.custom else spec.algorithm.name
    return [
        f"{name}: {algorithm} on {environment.id or environment.factory or environment.vector_factory}",
        f"  {counted(planned.ranks, 'rank')}, {samplers}",
        f"  batchSize {planned.batch_size}{other_sizes}",
        *_describe_policies(spec),
        *(
            ["  learner.compile: the first updates wait for the compiler, for up to minutes"]
            if spec.learner.compile
            else []
        ),
        *(f"  note: {note}" for note in planned.notes),
    ]


def _describe_policies(spec: "JobSpec") -> list[str]:
    from kuberl_api.text import printable

    lines = [
        f"policy {each.name} plays {', '.join(each.agents)}" + (f", fixed as {each.fixed.label}" if each.fixed else "")
        for each in spec.policies or ()
    ]
    if pool := spec.self_play:
        lines.append(f"self-play against {pool.pool_size} snapshots, one every {pool.snapshot_every_env_steps:,} steps")
    if spec.dataset:
        lines.append(f"{'trains on' if spec.is_offline else 'fills its replay from'} {spec.dataset.location}")
    if spec.teacher:
        lines.append(f"learns from the teacher {spec.teacher.label}")
    if source := spec.checkpoint.resume_from:
        lines.append(f"starts from {'the weights of ' * source.weights_only}{source.checkpoint} in {source.location}")
    return [f"  {printable(line)}" for line in lines]


def _pod_table(pods: "list[PodPlan]") -> str:
    rows = [("ROLE", "PODS", "PROCESSES", "GPUS", "CPU", "MEMORY", "MEMORY LIMIT")]
    for pod in pods:
        amounts = pod.requests["cpu"], pod.requests["memory"], pod.limits["memory"]
        rows.append((pod.role, str(pod.replicas), str(pod.slots), str(pod.gpus), *amounts))
    return table(rows)
