"""The chart's operator, as an administrator sees it."""

import json

from prometheus_client.parser import text_string_to_metric_families

from tests.cluster.harness import project
from tests.cluster.harness.cluster import Cluster, Manifest

NAME = f"{project.RELEASE}-operator"
ACCOUNT = f"system:serviceaccount:{project.SYSTEM_NAMESPACE}:{NAME}"


def replicas(cluster: Cluster) -> list[Manifest]:
    return cluster.get_all(
        "pods", namespace=project.SYSTEM_NAMESPACE, selector="app.kubernetes.io/name=kuberl-operator"
    )


def holder(cluster: Cluster) -> str:
    return cluster.get("lease", NAME, namespace=project.SYSTEM_NAMESPACE)["spec"]["holderIdentity"]


def leader(cluster: Cluster) -> Manifest:
    def found():
        name = holder(cluster).partition("_")[0]
        return next((pod for pod in replicas(cluster) if pod["metadata"]["name"] == name), None)

    return cluster.wait_until(found, "a leader")


def metric(cluster: Cluster, pod: Manifest, name: str, wanted=lambda labels: True) -> float:
    """Return the sum of a metric over its series."""
    page = cluster.http_get(pod["metadata"]["name"], 8080, "/metrics", namespace=project.SYSTEM_NAMESPACE)
    samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and wanted(sample.labels))


def writes(cluster: Cluster, pod: Manifest) -> float:
    """Return the operator's write requests, other than those for the Lease."""
    name = "kuberl_operator_api_requests_total"
    return metric(cluster, pod, name, lambda labels: labels["method"] != "GET" and labels["resource"] != "leases")


def log(cluster: Cluster, pod: Manifest) -> list[dict]:
    text = cluster.kubectl("logs", pod["metadata"]["name"], namespace=project.SYSTEM_NAMESPACE)
    return [json.loads(line) for line in text.splitlines()]
