"""The cluster's addresses. They exist only inside its own network namespace, so every cluster uses the same ones."""

import subprocess
from ipaddress import IPv4Network
from pathlib import Path

BRIDGE = "cluster0"
GATEWAY = "10.244.0.1"
POD_NETWORK = IPv4Network("10.244.0.0/16")
# For pods with no process. The cluster's own namespace answers at these, so one server can speak for them all.
PROCESSLESS_NETWORK = IPv4Network("10.245.0.0/16")
NODE_ADDRESSES = ["10.244.0.11", "10.244.0.12"]
SERVICE_NETWORK = "10.96.0.0/16"
# With no kube-proxy, these two Services' addresses belong to the namespace itself.
API_SERVER = "10.96.0.1"
DNS_SERVER = "10.96.0.10"
DOMAIN = "cluster.local"
KUBELET_PORT = 10250


def configure() -> None:
    """Sets up the current, empty, network namespace. It gets no link or route to anywhere else."""
    commands = [
        "link set lo up",
        # Without an address of its own, a bridge changes its MAC address as pods come and go.
        f"link add {BRIDGE} address 02:00:00:00:00:01 up type bridge",
        f"address add {GATEWAY}/{POD_NETWORK.prefixlen} dev {BRIDGE}",
        *(f"address add {address}/32 dev lo" for address in [API_SERVER, DNS_SERVER, *NODE_ADDRESSES]),
        f"route add local {PROCESSLESS_NETWORK} dev lo",
    ]
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True, timeout=30)
    # A router answers a packet for the outside with "unreachable", where a plain host would let it time out.
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
