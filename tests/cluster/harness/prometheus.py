"""A real Prometheus server, run as a pod, that scrapes every pod's port named `metrics` each second."""

import json
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from tests.cluster.harness import project
from tests.cluster.harness.cluster import Cluster

_NAMESPACE = "monitoring"
_POD = "prometheus"


class Sample(NamedTuple):
    labels: dict[str, str]
    value: float


class Prometheus:
    """Each series gets the labels `namespace` and `pod` of the pod that served it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def start(self) -> None:
        manifests = Path(__file__).with_suffix(".yaml").read_text().replace("$IMAGE", project.PROMETHEUS_IMAGE)
        self._cluster.create_namespace(_NAMESPACE)
        self._cluster.apply(manifests, namespace=_NAMESPACE)
        self._cluster.wait_for_ready_pod(_POD, namespace=_NAMESPACE, timeout=180)

    def query(self, expression: str) -> list[Sample]:
        """Evaluates PromQL that yields an instant vector."""
        path = f"/api/v1/query?{urlencode({'query': expression})}"
        results = json.loads(self._cluster.http_get(_POD, 9090, path, namespace=_NAMESPACE))["data"]["result"]
        return [Sample(result["metric"], float(result["value"][1])) for result in results]

    def value(self, expression: str) -> float | None:
        """The value of the one series that matches, or None while there is none."""
        samples = self.query(expression)
        assert len(samples) <= 1, f"{expression} matches several series: {samples}"
        return samples[0].value if samples else None
