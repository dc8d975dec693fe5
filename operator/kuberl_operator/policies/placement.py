"""Frees a job's pods when it holds GPUs that it cannot use: only some pods are scheduled, or no worker is ready."""

from collections.abc import Sequence
from datetime import datetime

from kuberl_api.report import Report
from kuberl_api.roles import CORE, ROLES
from kuberl_api.status import JobStatus
from kuberl_operator.manifests.pods import Blueprint
from kuberl_operator.observed import Pod, pods_of
from kuberl_operator.policies.attempts import NO_WORKERS, PARTLY_PLACED, AttemptEnd, Verdict


def _core_size(blueprint: Blueprint) -> int:
    return 1 + blueprint.spec.learner.replicas


def core_is_placed(blueprint: Blueprint, pods: Sequence[Pod]) -> bool:
    return sum(pod.placed for pod in pods_of(pods, blueprint.attempt, *CORE)) >= _core_size(blueprint)


def track_starving(
    blueprint: Blueprint, status: JobStatus, pods: Sequence[Pod], report: Report | None, now: datetime
) -> JobStatus:
    if (current := status.current_attempt) is None:
        return status
    core_is_ready = sum(pod.ready for pod in pods_of(pods, status.attempt, *CORE)) >= _core_size(blueprint)
    has_sampler = any(pod.ready for pod in pods_of(pods, status.attempt, "rollout"))
    has_sampler = has_sampler or bool(report and (report.workers or report.ranks_sample))
    starving = core_is_ready and blueprint.spec.rollout.replicas and not has_sampler
    since = (current.starved_since or now) if starving else None
    return status.replace(current_attempt=current.model_copy(update={"starved_since": since}))


def idle_too_long(blueprint: Blueprint, status: JobStatus, pods: Sequence[Pod], now: datetime) -> AttemptEnd | None:
    spec, current = blueprint.spec, status.current_attempt
    assert current is not None
    if current.starved_since and (now - current.starved_since).total_seconds() >= spec.rollout.wait_deadline_seconds:
        message = f"No rollout pod was ready for rollout.waitDeadlineSeconds ({spec.rollout.wait_deadline_seconds})."
        return AttemptEnd(Verdict.NOT_COUNTED, NO_WORKERS, f"{message} {status.message}")
    placed = [pod.placement_time for pod in pods_of(pods, status.attempt, *ROLES) if pod.placed]
    limit = spec.placement_deadline_seconds
    if placed and not core_is_placed(blueprint, pods) and (now - min(placed)).total_seconds() >= limit:
        message = f"Only some pods found room within placementDeadlineSeconds ({limit}), so they were freed."
        return AttemptEnd(Verdict.NOT_COUNTED, PARTLY_PLACED, f"{message} {status.message}")
    return None
