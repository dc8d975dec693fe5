"""Gang scheduling: what each queueing system needs in order to start an attempt's driver and learners together."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

from kuberl_api.manifests import Manifest
from kuberl_api.pods import PodPlan
from kuberl_api.quantity import parse_quantity
from kuberl_api.roles import CORE, Role
from kuberl_operator.manifests import names
from kuberl_operator.observed import GROUP_ANNOTATION, KUEUE_QUEUE_LABEL, Job, SchedulingGroup
from kuberl_operator.settings import Settings

POD_GROUP_VERSIONS = {
    "volcano": "scheduling.volcano.sh/v1beta1",
    "coscheduling": "scheduling.x-k8s.io/v1alpha1",
    "native": "scheduling.k8s.io/v1beta1",
}
_USUAL_SCHEDULERS = {"volcano": "volcano", "coscheduling": "scheduler-plugins-scheduler"}
SYSTEMS_WITH_QUEUES = ("kueue", "volcano")


@dataclass(frozen=True)
class Gang:
    """An attempt's driver and learner pods, which are scheduled all together or not at all."""

    group: SchedulingGroup
    queue: str
    scheduler_name: str
    plans: Mapping[Role, PodPlan]

    @property
    def size(self) -> int:
        return sum(self.plans[role].replicas for role in CORE)


def gang_of(
    job: Job, queue: str | None, attempt: int, plans: Mapping[Role, PodPlan], settings: Settings
) -> Gang | None:
    system = settings.scheduling.system
    queue = queue or (job.queue_label if system == "kueue" else "") or settings.job_defaults.queue
    if system == "none" or (system == "kueue" and not queue):
        return None
    scheduler = settings.scheduling.scheduler_name or _USUAL_SCHEDULERS.get(system, "")
    # Kueue keeps a group's deleted pods, so each attempt needs a group of its own.
    return Gang(SchedulingGroup(system, f"{names.stem(job)}-{attempt}"), queue, scheduler, plans)


def pod_parts(gang: Gang, role: Role) -> Manifest:
    """Return the gang's additions to a pod. Rollout pods share its queue and scheduler, but not its fixed-size
    group."""
    (system, name), in_core = gang.group, role in CORE
    labels: dict[str, str] = {}
    annotations = {GROUP_ANNOTATION: f"{system}/{name}"} if in_core else {}
    spec: Manifest = {"schedulerName": gang.scheduler_name} if gang.scheduler_name else {}
    if system == "kueue":
        labels[KUEUE_QUEUE_LABEL] = gang.queue
        if in_core:
            labels["kueue.x-k8s.io/pod-group-name"] = name
            annotations["kueue.x-k8s.io/pod-group-total-count"] = str(gang.size)
            annotations["kueue.x-k8s.io/retriable-in-group"] = "false"
    elif system == "volcano":
        if gang.queue:
            annotations["scheduling.volcano.sh/queue-name"] = gang.queue
        if in_core:
            annotations |= {"scheduling.k8s.io/group-name": name, "volcano.sh/task-spec": role}
    elif system == "coscheduling" and in_core:
        labels["scheduling.x-k8s.io/pod-group"] = name
    elif system == "native" and in_core:
        spec["schedulingGroup"] = {"podGroupName": name}
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}


def pod_group(job: Job, gang: Gang, priority_class: str | None) -> Manifest | None:
    """Return the gang's PodGroup, or None for Kueue, which creates its own Workload from the pods."""
    system, name = gang.group
    priority = {"priorityClassName": priority_class} if priority_class else {}
    minimum = {"minMember": gang.size, "minResources": _core_requests(gang.plans)}
    if system == "volcano":
        members = {role: gang.plans[role].replicas for role in CORE}
        spec = {**minimum, **priority, "minTaskMember": members, **({"queue": gang.queue} if gang.queue else {})}
    elif system == "coscheduling":
        spec = minimum
    elif system == "native":
        spec = {**priority, "schedulingPolicy": {"gang": {"minCount": gang.size}}}
    else:
        return None
    metadata = names.owned_metadata(job, name)
    return {"apiVersion": POD_GROUP_VERSIONS[system], "kind": "PodGroup", "metadata": metadata, "spec": spec}


def _core_requests(plans: Mapping[Role, PodPlan]) -> dict[str, str]:
    thousandths = Counter[str]()
    for role in CORE:
        for resource, amount in plans[role].requests.items():
            thousandths[resource] += ceil(parse_quantity(amount) * 1000) * plans[role].replicas
    return {name: f"{total}m" if total % 1000 else str(total // 1000) for name, total in thousandths.items()}
