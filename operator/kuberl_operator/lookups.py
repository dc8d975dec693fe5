"""Finds out what no watch tells: which of a job's supports have gone, and why a pod is slow or a group waits."""

from collections.abc import Sequence

from kuberl_operator.kube import ApiError, Kube
from kuberl_operator.manifests import resources
from kuberl_operator.observed import Job, Pod

_MOST_PODS = 3


async def lost_network(kube: Kube, job: Job) -> set[str]:
    """The kinds that have gone, of the job's NetworkPolicy and Service."""
    lost = set()
    for manifest in (resources.network_policy(job, []), resources.service(job)):
        found = await kube.get(manifest["kind"], job.namespace, manifest["metadata"]["name"])
        if found is None or not job.owns(found):
            lost.add(manifest["kind"])
    return lost


async def workload_warnings(kube: Kube, job: Job, name: str) -> dict[str, str]:
    """By the Workload's name: why Kueue has not admitted it."""
    try:
        workload = await kube.get("Workload", job.namespace, name) or {}
    except ApiError:
        return {}
    conditions = workload.get("status", {}).get("conditions", [])
    unmet = [each for each in conditions if each["type"] in ("QuotaReserved", "Admitted") and each["status"] == "False"]
    return {name: f"Kueue: {unmet[0].get('message', '')}"} if unmet else {}


async def pod_warnings(kube: Kube, job: Job, pods: Sequence[Pod]) -> dict[str, str]:
    """By UID. A kubelet says only in Events that it cannot mount a volume, or set up a pod's network."""
    warnings = {}
    for pod in pods[:_MOST_PODS]:
        events = await kube.list("Event", job.namespace, fieldSelector=f"involvedObject.uid={pod.uid},type=Warning")
        if events := [event for event in events if event.get("reason") != "FailedScheduling"]:
            warnings[pod.uid] = max(events, key=lambda event: event.get("lastTimestamp") or "").get("message", "")
    return warnings


async def token_is_lost(kube: Kube, job: Job) -> bool:
    """The operator may not read Secrets, but a dry run of creating one tells whether it exists."""
    try:
        await kube.create(resources.token_secret(job), dry_run=True)
    except ApiError as error:
        if error.code not in (400, 403, 409, 422):  # a quota or a webhook answers before the name is checked
            raise
        return False
    return True
