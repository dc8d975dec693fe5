"""The TCP connections into a job's pods, and whether its NetworkPolicy would admit each."""

from ipaddress import IPv4Address, ip_network
from pathlib import Path
from typing import NamedTuple

from tests.cluster.harness.cluster import Manifest
from tests.cluster.harness.process import faults

_LISTENING = "0A"


class Connection(NamedTuple):
    source: str
    target: str
    port: int


def _end(text: str) -> tuple[str, int]:
    address, port = text.split(":")
    return str(IPv4Address(bytes.fromhex(address[-8:])[::-1])), int(port, 16)


def _sockets(pod: Manifest) -> list[list[str]]:
    pids = faults.processes(pod["metadata"]["uid"])
    tables = [Path(f"/proc/{pid}/net/{name}") for pid in pids[:1] for name in ("tcp", "tcp6")]
    return [line.split()[1:4] for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]


def connections_into(targets: list[Manifest], everyone: list[Manifest]) -> set[Connection]:
    """Return the connections into the pods, including those closed in the last minute, which are in TIME_WAIT."""
    sockets = {pod["metadata"]["uid"]: _sockets(pod) for pod in everyone}
    listeners = {
        (pod["status"]["podIP"], _end(near)[1])
        for pod in targets
        for near, _, state in sockets[pod["metadata"]["uid"]]
        if state == _LISTENING
    }
    pairs = [(_end(near), _end(far)) for table in sockets.values() for near, far, state in table if state != _LISTENING]
    return {
        Connection(client[0], *server) for pair in pairs for client, server in (pair, pair[::-1]) if server in listeners
    }


def _selects(selector: Manifest, labels: dict[str, str]) -> bool:
    assert selector.keys() <= {"matchLabels"}
    return selector.get("matchLabels", {}).items() <= labels.items()


def admits(policy: Manifest, source: Manifest, target: Manifest, port: int) -> bool:
    def is_peer(peer: Manifest) -> bool:
        if "ipBlock" in peer:
            return IPv4Address(source["status"]["podIP"]) in ip_network(peer["ipBlock"]["cidr"])
        namespace = {"kubernetes.io/metadata.name": source["metadata"]["namespace"]}
        own = {"matchLabels": {"kubernetes.io/metadata.name": policy["metadata"]["namespace"]}}
        in_namespace = _selects(peer.get("namespaceSelector", own), namespace)
        return in_namespace and _selects(peer.get("podSelector", {}), source["metadata"].get("labels", {}))

    assert _selects(policy["spec"]["podSelector"], target["metadata"]["labels"]), "the policy leaves this pod open"
    return any(
        (not rule.get("from") or any(map(is_peer, rule["from"])))
        and (not rule.get("ports") or port in [each["port"] for each in rule["ports"]])
        for rule in policy["spec"]["ingress"]
    )
