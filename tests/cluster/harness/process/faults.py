"""Faults to inject into a pod of the process cluster. Each finds its processes by the pod's UID."""

import os
import signal
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path

from tests.cluster.harness.cluster import Cluster, Manifest
from tests.cluster.harness.process import network


def processes(pod_uid: str) -> list[int]:
    """Return the pod's container processes, with their pids as this process sees them."""
    found, depth = [], _depth(Path("/proc/self")) + 2  # below the cluster's pid namespace, and then the container's
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if _depth(process) == depth and pod_uid in (process / "mountinfo").read_text():
                found.append(int(process.name))
    return sorted(found)


def _depth(process: Path) -> int:
    return len((process / "status").read_text().partition("NSpid:")[2].partition("\n")[0].split())


def _send(pod: Manifest, number: signal.Signals) -> None:
    pids = processes(pod["metadata"]["uid"])
    assert pids, f"{pod['metadata']['name']} has no process"
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def freeze(pod: Manifest) -> None:
    _send(pod, signal.SIGSTOP)


def thaw(pod: Manifest) -> None:
    _send(pod, signal.SIGCONT)


def kill(pod: Manifest) -> None:
    freeze(pod)  # so that none has time to report another's exit
    _send(pod, signal.SIGKILL)


def _link(pod: Manifest) -> str:
    return f"veth{int(IPv4Address(pod['status']['podIP'])):x}"


def cut_off(cluster: Cluster, pod: Manifest) -> None:
    """Drop all the pod's packets, in both directions."""
    cluster.run("ip", "link", "set", _link(pod), "nomaster")


def reconnect(cluster: Cluster, pod: Manifest) -> None:
    cluster.run("ip", "link", "set", _link(pod), "master", network.BRIDGE, check=False)  # it may have gone since


def separate(cluster: Cluster, pod: Manifest, other: Manifest) -> None:
    """Block traffic between two pods. Both can still reach everything else."""
    inside = ["nsenter", f"--net=/proc/{processes(pod['metadata']['uid'])[0]}/ns/net"]
    cluster.run(*inside, "ip", "route", "add", "blackhole", other["status"]["podIP"])
