"""Tracks time in a queue, which no deadline counts, and releases Kueue's groups when their attempt ends."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from kuberl_api.roles import CORE
from kuberl_api.status import JobStatus
from kuberl_operator.decision import ReleasePods
from kuberl_operator.observed import Pod, pods_of


def _in_queue(status: JobStatus, pods: Sequence[Pod]) -> bool:
    if (current := status.current_attempt) is None:
        return False
    core, rollouts = (pods_of(pods, status.attempt, *roles) for roles in (CORE, ("rollout",)))
    if any(pod.gated for pod in core):
        return True
    if current.starved_since and rollouts and all(pod.gated for pod in rollouts):
        return True
    # Other systems queue a gang by leaving all of it unscheduled.
    in_gang = any(pod.group and pod.group.system != "kueue" for pod in core)
    return current.core_created and in_gang and not any(pod.placed for pod in core)


def track_queueing(status: JobStatus, pods: Sequence[Pod], now: datetime) -> JobStatus:
    if _in_queue(status, pods):
        return status.replace(queued_since=status.queued_since or now)
    return leave_queue(status, now)


def leave_queue(status: JobStatus, now: datetime) -> JobStatus:
    if status.queued_since is None or (current := status.current_attempt) is None:
        return status
    seconds = max(0, int((now - status.queued_since).total_seconds()))
    current = current.model_copy(update={"waited_seconds": current.waited_seconds - seconds})
    return status.replace(queued_since=None, queued_seconds=status.queued_seconds + seconds, current_attempt=current)


def releases(pods: Sequence[Pod]) -> list[ReleasePods]:
    """Return a release for each group whose pods are all deleted. Kueue holds such pods until their Workload goes."""
    groups: dict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.group and pod.group.system == "kueue":
            groups[pod.group.name].append(pod)
    return [
        ReleasePods(name, tuple((pod.name, pod.uid) for pod in members if pod.held_by_kueue))
        for name, members in groups.items()
        if all(pod.deleting for pod in members) and any(pod.held_by_kueue for pod in members)
    ]
