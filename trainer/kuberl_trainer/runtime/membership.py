"""Tracks which pods have joined a job, and the slots that they provide.

Each pod is a Ray node that describes itself in Ray's key-value store, so the driver needs no Kubernetes access.
"""

from collections.abc import Iterator
from time import monotonic

import ray

from kuberl_api.base import Document
from kuberl_api.contract import NodeSettings
from kuberl_api.roles import Role
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.runtime.ray_private import RayNode

_PODS_NAMESPACE, _LOGS_NAMESPACE = b"kuberl", b"kuberl-logs"
_REFRESH_SECONDS = 0.5


class PodInfo(Document):
    """The description that a pod publishes of itself when it joins, and again when it is about to leave."""

    role: Role
    pod: str
    node: str | None
    address: str
    code_path: str | None
    settings: NodeSettings
    leaving: bool = False


def publish_pod_info(node: RayNode, info: PodInfo) -> None:
    node.key_value_store().put(_PODS_NAMESPACE, node.node_id, info.model_dump_json().encode())


def publish_log_tail(node: RayNode, text: str) -> None:
    node.key_value_store().put(_LOGS_NAMESPACE, node.node_id, text.encode(errors="replace"))


class PodSlots:
    """The `SlotProvider` on a cluster. Its slots come and go as pods join and leave."""

    elastic = True

    def __init__(self, node: RayNode) -> None:
        self._store = node.key_value_store()
        self._pods: dict[str, PodInfo] = {}
        self._lost: dict[str, str] = {}
        self._read_at = -_REFRESH_SECONDS

    def _current(self) -> dict[str, PodInfo]:
        if monotonic() - self._read_at >= _REFRESH_SECONDS:
            alive = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
            published = self._store.get_many(_PODS_NAMESPACE, alive)
            pods_by_host = {host: PodInfo.model_validate_json(info) for host, info in published.items()}
            for host in self._pods.keys() - pods_by_host.keys():
                self._forget(host)
            self._pods, self._read_at = pods_by_host, monotonic()
        return self._pods

    def _forget(self, host: str) -> None:
        if not (info := self._pods[host]).leaving:
            self._lost[info.pod] = self._log_tail_of(host)
        for namespace in (_PODS_NAMESPACE, _LOGS_NAMESPACE):
            self._store.delete(namespace, host)

    def _log_tail_of(self, host: str) -> str:
        return (self._store.get(_LOGS_NAMESPACE, host) or b"").decode(errors="replace")

    def last_lines(self, pod: str) -> str:
        return "".join(self._log_tail_of(host) for host, info in self._pods.items() if info.pod == pod)

    def lost_pods(self) -> dict[str, str]:
        lost, self._lost = self._lost, {}
        return lost

    def slots(self, role: Role, spec: JobSpec) -> list[Slot]:
        pods, per_pod = {
            "driver": (1, 1),
            "learner": (spec.learner.replicas, spec.learner.slots),
            "rollout": (spec.rollout.replicas, spec.rollout.workers_per_pod),
        }[role]
        slots = [
            slot
            for host, info in self._current().items()
            if info.role == role and not info.leaving and info.settings.index < pods and info.settings.slots == per_pod
            for slot in _slots_of(host, info)
        ]
        return sorted(slots, key=lambda slot: slot.number)

    def learners_leaving(self) -> bool:
        return any(info.role == "learner" and info.leaving for info in self._current().values())


def _slots_of(host: str, info: PodInfo) -> Iterator[Slot]:
    settings = info.settings
    for index in range(settings.slots):
        yield Slot(
            role=info.role,
            number=settings.index * settings.slots + index,
            threads=settings.threads,
            gpu=index % settings.gpus if settings.gpus else None,
            gpus=settings.gpus,
            address=info.address,
            code_path=info.code_path,
            host=host,
            pod=info.pod,
            node=info.node,
        )
