"""The claims, runtime class and tolerations that a pod with GPUs needs."""

from copy import deepcopy

from kuberl_api.manifests import Manifest
from kuberl_api.pods import PodPlan
from kuberl_operator.settings import GpuNodes


def claims(plan: PodPlan) -> list[Manifest]:
    """Return one resource claim for each GPU, so that gpusPerPod gives the count with DRA too."""
    if plan.gpu_claim_template is None:
        return []
    template = {"resourceClaimTemplateName": plan.gpu_claim_template}
    return [{"name": f"kuberl-gpu-{number}", **template} for number in range(plan.gpus)]


def admit_to_gpu_nodes(pod_spec: Manifest, nodes: GpuNodes) -> None:
    """Add the GPU nodes' runtime class and tolerations. A template opts out by setting either to an empty value."""
    if not pod_spec.setdefault("runtimeClassName", nodes.runtime_class_name):
        del pod_spec["runtimeClassName"]
    if pod_spec.get("tolerations") != []:
        # A merge would replace the list, and a job that tolerates spot nodes must still tolerate GPU nodes.
        own = pod_spec.get("tolerations", [])
        keys = [toleration.get("key") for toleration in own]
        pod_spec["tolerations"] = own + [deepcopy(each) for each in nodes.tolerations if each.get("key") not in keys]
