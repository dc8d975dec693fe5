"""The Nodes that the agent simulates."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tests.cluster.harness.agent.api import Api, timestamp
from tests.cluster.harness.process import network

GPU = "nvidia.com/gpu"
# Pods in a namespace with this mark get no process.
PROCESSLESS_LABEL = "node-agent.test/processless"
# Far more than the machine has, so that requests sized for a real cluster can be scheduled.
CAPACITY = {"cpu": "4096", "memory": "16Ti", "ephemeral-storage": "1Ti", "pods": "2500"}
HEARTBEAT_SECONDS = 5
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


@dataclass(frozen=True)
class Node:
    name: str
    address: str
    gpus: tuple[int, ...]  # host indices


# No GPU is number 0, so code that mistakes a host index for a CUDA index fails.
NODES = {
    node.name: node
    for node in (
        Node("node-a", network.NODE_ADDRESSES[0], gpus=(2, 3, 5, 7)),
        Node("node-b", network.NODE_ADDRESSES[1], gpus=(4, 5, 6, 7)),
    )
}


def silence_mark(directory: Path, node: str) -> Path:
    """While this file exists, the node is cut off from the API server."""
    return directory / f"{node}.silent"


async def connected(directory: Path, node: str) -> bool:
    """Wait until the node is connected. Return whether it was disconnected."""
    waited = False
    while silence_mark(directory, node).exists():
        waited = True
        await asyncio.sleep(0.2)
    return waited


def _ready() -> dict[str, str]:
    return {"type": "Ready", "status": "True", "reason": "AgentReady", "lastHeartbeatTime": timestamp()}


async def register(api: Api, node: Node) -> None:
    capacity = CAPACITY | {GPU: str(len(node.gpus))}
    labels = {"kubernetes.io/hostname": node.name, "kubernetes.io/os": "linux"}
    status = {
        "capacity": capacity,
        "allocatable": capacity,
        "addresses": [{"type": "InternalIP", "address": node.address}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": network.KUBELET_PORT}},
        "conditions": [_ready()],
    }
    await api.create("/api/v1/nodes", {"metadata": {"name": node.name, "labels": labels}, "status": status})
    await api.create(_LEASES, {"metadata": {"name": node.name}, "spec": {"holderIdentity": node.name}})


async def keep_alive(api: Api, node: Node, directory: Path, on_return: Callable[[], None]) -> None:
    while True:
        was_silent = await connected(directory, node.name)
        # Each time, as a kubelet does: the node controller looks at a node's taints again only when its status changes.
        await api.patch(f"/api/v1/nodes/{node.name}/status", {"status": {"conditions": [_ready()]}})
        if was_silent:
            on_return()
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        await api.patch(f"{_LEASES}/{node.name}", {"spec": {"renewTime": now}})
        await asyncio.sleep(HEARTBEAT_SECONDS)
