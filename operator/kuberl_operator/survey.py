"""Finds out what no watch tells: which of a job's supports have gone, and why a pod is slow to be created."""

from collections.abc import Sequence

from kuberl_operator.kube import ApiError, Kube
from kuberl_operator.manifests import supports
from kuberl_operator.observed import Job, Manifest, Pod

_MOST_PODS = 3


async def lost_supports(kube: Kube, job: Job) -> frozenset[str]:
    """Their kinds."""
    lost = {"Secret"} if await _name_is_free(kube, supports.token_secret(job)) else set()
    for manifest in (supports.network_policy(job, []), supports.service(job)):
        found = await kube.get(manifest["kind"], job.namespace, manifest["metadata"]["name"])
        if found is None or not job.owns(found):
            lost.add(manifest["kind"])
    return frozenset(lost)


async def pod_warnings(kube: Kube, job: Job, pods: Sequence[Pod]) -> dict[str, str]:
    """By UID. A kubelet says only in Events that it cannot mount a volume, or set up a pod's network."""
    warnings = {}
    for pod in pods[:_MOST_PODS]:
        events = await kube.list("Event", job.namespace, fieldSelector=f"involvedObject.uid={pod.uid},type=Warning")
        if events := [event for event in events if event.get("reason") != "FailedScheduling"]:
            warnings[pod.uid] = max(events, key=lambda event: event.get("lastTimestamp") or "").get("message", "")
    return warnings


async def _name_is_free(kube: Kube, manifest: Manifest) -> bool:
    """The operator may not read Secrets, but a dry run of creating one tells whether it exists."""
    try:
        await kube.create(manifest, dry_run=True)
    except ApiError as error:
        if error.code not in (400, 403, 409, 422):  # a quota or a webhook answers before the name is checked
            raise
        return False
    return True
