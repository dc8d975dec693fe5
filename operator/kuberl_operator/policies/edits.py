"""Accepts or refuses an edit of the spec. Each generation is applied whole or not at all."""

from dataclasses import replace
from typing import Any

from kuberl_api.base import Edit
from kuberl_api.edits import changes, immutable_digest, pinned, with_live_settings
from kuberl_api.errors import InvalidSpec, Problem, refuse
from kuberl_api.job import parse_spec
from kuberl_api.manifests import Manifest
from kuberl_api.plan import make_plan
from kuberl_api.pods import check_size_was_asked_for
from kuberl_api.roles import ROLES
from kuberl_api.spec import JobSpec
from kuberl_api.status import AppliedSpec
from kuberl_operator.manifests.gangs import SYSTEMS_WITH_QUEUES
from kuberl_operator.manifests.pods import Blueprint, build_pod
from kuberl_operator.observed import Job
from kuberl_operator.policies.templates import check_templates
from kuberl_operator.settings import Settings


def accept(job: Job, settings: Settings) -> AppliedSpec:
    """Return the spec that the job runs on from now. Raise InvalidSpec if the job must keep its current one."""
    before, written = job.status.applied, parse_spec(job.spec)
    if job.status.finished:
        _check_only_ttl_changed(before, job, written)
    if before and before.immutable_digest != immutable_digest(JobSpec, job.spec):
        _check_none_immutable(changes(parse_spec(before.spec), written))
    if before is None or job.status.attempt == 0:
        applied = _first(job, written, settings)
    else:
        applied = _edited(before, job, written)
    blueprint = Blueprint(job, applied, job.status.attempt, settings)
    make_plan(blueprint.spec)
    _check_source(blueprint.spec)
    if bounds := blueprint.spec.rollout.autoscale:
        for replicas in (bounds.min_replicas, bounds.max_replicas):
            make_plan(replace(blueprint, autoscaled_replicas=replicas).spec)
    if changes_pods(applied):  # so that a stricter chart never stops a running job from being scaled or suspended
        check_size_was_asked_for(blueprint.spec)
        _check_queue(blueprint.spec, settings)
        check_templates(blueprint)
        if blueprint.spec.requirements and not settings.allow.pip:
            advice = "Build an image that has the packages and name it in spec.image, or see the chart's allow.pip."
            raise refuse("spec.code.pip", f"is not allowed on this cluster. {advice}")
    return applied


def _check_source(spec: JobSpec) -> None:
    for field, source in spec.source_runs().items():
        if not (source.claim_name or source.uri) and (spec.storage is None or spec.storage.ephemeral):
            advice = "Add the claimName or uri that holds it, from the status of the job that made it."
            raise refuse(f"spec.{field}", f"has only a path, and this job's storage is new. {advice}")
    if (dataset := spec.dataset) and not (dataset.claim_name or dataset.uri or (dataset.path or "").startswith("/")):
        advice = "Add the claimName or uri that holds it, or give its absolute path in the learner's image or volumes."
        raise refuse("spec.dataset", f"has only a relative path, which no pod can find. {advice}")


def _check_queue(spec: JobSpec, settings: Settings) -> None:
    if spec.queue and (system := settings.scheduling.system) not in SYSTEMS_WITH_QUEUES:
        advice = "Remove it, or have the chart's scheduling.system set to kueue or volcano."
        raise refuse("spec.queue", f"this cluster has no queues: its scheduling.system is {system}. {advice}")


def changes_pods(applied: AppliedSpec) -> bool:
    return applied.generation in (applied.restart_generation, applied.rollout_generation)


def trial_pods(blueprint: Blueprint) -> tuple[Manifest, ...]:
    """Return a pod to dry-run for each role that sets something which only the API server can check."""
    if not changes_pods(blueprint.applied):
        return ()
    fields = {"pod_template", "resources", "gpu_resource_name"}
    unchecked = [role for role in ROLES if blueprint.section(role).model_fields_set & fields]
    return tuple(build_pod(blueprint, role, 0) for role in unchecked)


def _first(job: Job, written: JobSpec, settings: Settings) -> AppliedSpec:
    return AppliedSpec(
        generation=job.generation,
        restart_generation=job.generation,
        rollout_generation=job.generation,
        immutable_digest=immutable_digest(JobSpec, job.spec),
        default_image=settings.trainer_image,
        default_cuda_image=settings.trainer_cuda_image,
        pull_secrets=settings.job_defaults.image_pull_secrets[:32],
        spec=pinned(written),
    )


def _repinned(before: AppliedSpec, job: Job, written: JobSpec) -> dict[str, Any]:
    spec = pinned(written, before.spec)
    return spec if before.immutable_digest == immutable_digest(JobSpec, job.spec) else with_live_settings(spec, written)


def _edited(before: AppliedSpec, job: Job, written: JobSpec) -> AppliedSpec:
    spec, generation = _repinned(before, job, written), job.generation
    edits = changes(parse_spec(before.spec), parse_spec(spec))
    _check_none_immutable(edits)
    if job.status.env_steps and job.status.trainer_version is None:
        text = "cannot be edited in this job, whose image has KubeRL 0.1.0. Undo the edit, or first change its image."
        if problems := [Problem(f"spec.{path}", text) for path in edits if path.startswith("algorithm.")]:
            raise InvalidSpec(*problems)
    update: dict[str, Any] = {
        "generation": generation,
        "spec": spec,
        "immutable_digest": immutable_digest(JobSpec, job.spec),
    }
    if Edit.RESTARTS in edits.values():
        update["restart_generation"] = generation
    if Edit.REPLACES_ROLLOUT in edits.values():
        update["rollout_generation"] = generation
    return before.model_copy(update=update)


def _check_none_immutable(edits: dict[str, Edit]) -> None:
    text = "is immutable. Undo the edit, or create a new job."
    if problems := [Problem(f"spec.{path}", text) for path, edit in edits.items() if edit is Edit.FIXED]:
        raise InvalidSpec(*problems)


def _check_only_ttl_changed(before: AppliedSpec | None, job: Job, written: JobSpec) -> None:
    if before is None or (
        changes(parse_spec(before.spec), parse_spec(_repinned(before, job, written))).keys()
        - {"ttlSecondsAfterFinished"}
    ):
        raise refuse("spec", "the job has finished, so only ttlSecondsAfterFinished still applies. Create a new job.")
