"""PID 1 of a cluster's namespaces: starts the components and lives until its standard input closes.
A line there names a component to kill and start again.

When it exits, the kernel ends every process in the namespace, and their mounts and links go with them.
"""

import http.client
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tests.cluster.harness.process import components, network
from tests.cluster.harness.process.credentials import Credentials

READY = "ready"
START_SECONDS = 180


class Supervisor:
    def __init__(self, directory: Path) -> None:
        self._logs = directory / "logs"
        self._logs.mkdir()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._deadline = time.monotonic() + START_SECONDS

    def start(self, name: str, argv: list[str]) -> None:
        with (self._logs / f"{name}.log").open("a") as log:
            self._processes[name] = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def wait_for(self, name: str, is_ready: Callable[[], bool]) -> None:
        while not is_ready():
            self.watch(seconds=0.1)
            if time.monotonic() > self._deadline:
                self._fail(name, f"was not ready after {START_SECONDS} s")

    def watch(self, seconds: float | None) -> None:
        """Sleeps, but exits as soon as the owner has gone or a component has died."""
        exits = {os.pidfd_open(process.pid): name for name, process in self._processes.items()}
        woken, _, _ = select.select([sys.stdin, *exits], [], [], seconds)
        for descriptor, name in exits.items():
            os.close(descriptor)
            if descriptor in woken:
                self._fail(name, f"exited with status {self._processes[name].wait()}")
        if sys.stdin in woken:
            if not (name := sys.stdin.readline().strip()):
                sys.exit(0)
            self._restart(name)

    def _restart(self, name: str) -> None:
        process = self._processes[name]
        process.kill()
        process.wait()
        self.start(name, process.args)

    def _fail(self, name: str, problem: str) -> None:
        sys.exit(f"{name} {problem}. Its log ends:\n{(self._logs / f'{name}.log').read_text()[-4000:]}")


def _serves(connection: http.client.HTTPConnection, path: str) -> bool:
    try:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
    finally:
        connection.close()


def main(directory: Path) -> None:
    network.configure()
    credentials = Credentials(directory)
    credentials.create()
    etcd = http.client.HTTPConnection("127.0.0.1", 2379, timeout=5)
    dns = http.client.HTTPConnection("127.0.0.1", 8181, timeout=5)
    api = http.client.HTTPSConnection(network.API_SERVER, timeout=5, context=credentials.client_context())

    supervisor = Supervisor(directory)
    supervisor.start("etcd", components.etcd(directory))
    supervisor.wait_for("etcd", lambda: _serves(etcd, "/version"))
    supervisor.start("api-server", components.api_server(credentials))
    supervisor.wait_for("api-server", lambda: _serves(api, "/readyz"))
    supervisor.start("controller-manager", components.controller_manager(credentials))
    supervisor.start("scheduler", components.scheduler(credentials))
    supervisor.start("coredns", components.coredns(directory, credentials))
    supervisor.start("node-agent", components.node_agent(directory))
    # Each of these objects is made by the component named.
    supervisor.wait_for("node-agent", lambda: _serves(api, "/apis/storage.k8s.io/v1/storageclasses/standard"))
    account = "/api/v1/namespaces/default/serviceaccounts/default"
    supervisor.wait_for("controller-manager", lambda: _serves(api, account))
    supervisor.wait_for("coredns", lambda: _serves(dns, "/ready"))
    print(READY, flush=True)
    while True:
        supervisor.watch(seconds=None)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
