"""Seats on a cluster. Each pod is a Ray node that says what it offers, so the driver needs no Kubernetes access."""

from collections.abc import Iterator
from time import monotonic
from typing import Any

import ray
from ray._private.node import Node

from kuberl_api.base import Document
from kuberl_api.contract import NodeSettings
from kuberl_api.roles import Role
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.rpc import Slot

_NAMESPACE, _LOGS = b"kuberl", b"kuberl-logs"
_REFRESH_SECONDS = 0.5
_DEADLINE_SECONDS = 10


class Offer(Document):
    role: Role
    pod: str
    node: str | None
    address: str
    code_path: str | None
    settings: NodeSettings
    leaving: bool = False


def post_offer(node: Node, offer: Offer) -> None:
    value = offer.model_dump_json().encode()
    node.get_gcs_client().internal_kv_put(node.node_id.encode(), value, True, _NAMESPACE, _DEADLINE_SECONDS)


def post_last_lines(node: Node, text: str) -> None:
    node.get_gcs_client().internal_kv_put(
        node.node_id.encode(), text.encode(errors="replace"), True, _LOGS, _DEADLINE_SECONDS
    )


class PodSlots:
    elastic = True

    def __init__(self, node: Node) -> None:
        self._store: Any = node.get_gcs_client()
        self._offers: dict[str, Offer] = {}
        self._lost: dict[str, str] = {}
        self._read_at = -_REFRESH_SECONDS

    def _current(self) -> dict[str, Offer]:
        if monotonic() - self._read_at >= _REFRESH_SECONDS:
            alive = [node["NodeID"].encode() for node in ray.nodes() if node["Alive"]]
            posted = self._store.internal_kv_multi_get(alive, _NAMESPACE, _DEADLINE_SECONDS)
            offers = {host.decode(): Offer.model_validate_json(offer) for host, offer in posted.items()}
            for host in self._offers.keys() - offers.keys():
                self._forget(host)
            self._offers, self._read_at = offers, monotonic()
        return self._offers

    def _forget(self, host: str) -> None:
        if not (offer := self._offers[host]).leaving:
            self._lost[offer.pod] = self._lines_of(host)
        for namespace in (_NAMESPACE, _LOGS):
            self._store.internal_kv_del(host.encode(), False, namespace, _DEADLINE_SECONDS)

    def _lines_of(self, host: str) -> str:
        return (self._store.internal_kv_get(host.encode(), _LOGS, _DEADLINE_SECONDS) or b"").decode(errors="replace")

    def last_lines(self, pod: str) -> str:
        return "".join(self._lines_of(host) for host, offer in self._offers.items() if offer.pod == pod)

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
            for host, offer in self._current().items()
            if offer.role == role
            and not offer.leaving
            and offer.settings.index < pods
            and offer.settings.slots == per_pod
            for slot in _slots_of(host, offer)
        ]
        return sorted(slots, key=lambda slot: slot.number)

    def learners_leaving(self) -> bool:
        return any(offer.role == "learner" and offer.leaving for offer in self._current().values())


def _slots_of(host: str, offer: Offer) -> Iterator[Slot]:
    settings = offer.settings
    for index in range(settings.slots):
        yield Slot(
            role=offer.role,
            number=settings.index * settings.slots + index,
            threads=settings.threads,
            gpu=index % settings.gpus if settings.gpus else None,
            gpus=settings.gpus,
            address=offer.address,
            code_path=offer.code_path,
            host=host,
            pod=offer.pod,
            node=offer.node,
        )
