"""Deletes jobs, sweeps and experiments, and only on request their stored runs."""

import json
from collections.abc import Iterator
from contextlib import suppress
from time import monotonic, sleep

from kuberl.cluster.fetch import StoredRun, remove_run
from kuberl.cluster.kept_runs import CLAIMS, job_claims, left_behind, named, run_name
from kuberl.cluster.kubectl import EXPERIMENTS, JOBS, ClusterError, Kubectl
from kuberl_api.contract import EXPERIMENT_LABEL, JOB_LABEL, SWEEP_LABEL
from kuberl_api.errors import refuse
from kuberl_api.manifests import Manifest
from kuberl_api.status import JobStatus

_STOP_SECONDS = 300
_KINDS = {
    "": (JOBS, EXPERIMENTS),
    **dict.fromkeys(("rljob", "rltrainingjob"), (JOBS,)),
    **dict.fromkeys(("rlexp", "rlexperiment"), (EXPERIMENTS,)),
}


def delete(kubectl: Kubectl, wanted: str, runs: bool) -> Iterator[str]:
    """Yield a line about each thing as it is deleted. `wanted` is a name, perhaps after its kind, as in rlexp/tune."""
    prefix, _, name = wanted.rpartition("/")
    if (kinds := _KINDS.get(prefix.partition(".")[0].removesuffix("s"))) is None:
        raise refuse(
            wanted, "is not a name on a cluster. Give NAME, rljob/NAME or rlexp/NAME, and a namespace with -n."
        )
    job, is_experiment = kubectl.get(JOBS, name) if JOBS in kinds else None, False
    if job is None and EXPERIMENTS in kinds:
        with suppress(ClusterError):  # an older chart has no experiments
            is_experiment = kubectl.get(EXPERIMENTS, name) is not None
    jobs = [job] if job else []
    if is_experiment or not (job or prefix):
        jobs = kubectl.labelled(JOBS, EXPERIMENT_LABEL if is_experiment else SWEEP_LABEL, name)
    if not jobs and not is_experiment:
        yield _delete_left_behind(kubectl, name, runs)
        return
    if runs:
        if is_experiment:  # or it would start other jobs meanwhile
            _suspend(kubectl, EXPERIMENTS, name)
            jobs = kubectl.labelled(JOBS, EXPERIMENT_LABEL, name)
        for each in jobs:  # first, so that after a failure the job still says where its run is
            yield from _delete_run(kubectl, each)
    for kind, own in [(EXPERIMENTS, name)] if is_experiment else [(JOBS, job["metadata"]["name"]) for job in jobs]:
        kubectl.run("delete", kind, "--wait=false", "--ignore-not-found", "--", own)
        yield f"Deleted {own}."
    if not runs and (kept := [status for each in jobs if _keeps_a_run(status := _status(each), each)]):
        where = f"on the claim {kept[0].claim_name}" if kept[0].claim_name else f"at {kept[0].run_directory}"
        yield f"Its run is kept {where}." if len(kept) == 1 else f"The {len(kept)} runs are kept, the first {where}."


def _delete_left_behind(kubectl: Kubectl, name: str, runs: bool) -> str:
    """A claim is deleted only by its own name, since a job's name may have been used for several runs."""
    names = [each["metadata"]["name"] for each in named(left_behind(job_claims(kubectl), kubectl.list(JOBS)), name)]
    if not names:
        raise ClusterError(f"There is no job, experiment or kept run {name} in {kubectl.place}. See `kuberl list`.")
    if not runs or names != [name]:
        command = f"kuberl delete {' '.join(names)} --runs"
        raise ClusterError(f"{name} has no job, only kept runs. To delete those for good, run: {command}")
    kubectl.run("delete", CLAIMS, "--wait=false", "--", name)
    return f"Deleted the claim {name}."


def _delete_run(kubectl: Kubectl, job: Manifest) -> Iterator[str]:
    name, status = job["metadata"]["name"], _status(job)
    if not _keeps_a_run(status, job):
        return
    if status.claim_name == run_name(job) and "storage" not in job["spec"]:
        kubectl.run("delete", CLAIMS, "--wait=false", "--ignore-not-found", "--", run_name(job))
        yield f"Deleted the claim {run_name(job)}."
        return
    if status.env_steps and status.trainer_version is None:
        advice = f"Delete the job without --runs, and then remove {status.run_directory} yourself."
        raise ClusterError(f"The image of {name} has KubeRL 0.1.0, which cannot delete a run. {advice}")
    if not status.finished:
        _suspend(kubectl, JOBS, name)
    deadline = monotonic() + _STOP_SECONDS
    while any(pod["status"]["phase"] in ("Pending", "Running") for pod in kubectl.labelled("pods", JOB_LABEL, name)):
        if monotonic() > deadline:
            raise ClusterError(f"{name} still has pods after {_STOP_SECONDS} s, so its run is not deleted. Try again.")
        sleep(1)
    remove_run(kubectl, StoredRun.of_job(job))
    yield f"Deleted the run {status.run_directory}."


def _status(job: Manifest) -> JobStatus:
    return JobStatus.model_validate(job.get("status", {}))


def _keeps_a_run(status: JobStatus, job: Manifest) -> bool:
    return bool(status.attempt) and not job["spec"].get("storage", {}).get("ephemeral")


def _suspend(kubectl: Kubectl, kind: str, name: str) -> None:
    kubectl.run("patch", kind, "--type=merge", f"--patch={json.dumps({'spec': {'suspend': True}})}", "--", name)
