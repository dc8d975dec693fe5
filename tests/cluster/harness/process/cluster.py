"""The process cluster as a test sees it, from outside its namespaces."""

import os
import select
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.harness import project
from tests.cluster.harness.agent.nodes import PROCESSLESS_LABEL, silence_mark
from tests.cluster.harness.cluster import Cluster
from tests.cluster.harness.images import catalogue
from tests.cluster.harness.images.image import Registry
from tests.cluster.harness.process import supervisor

# The shell outlives the supervisor to remove the directory, so that happens even when the test process was killed.
_KEEPER = """
unshare --pid --fork --kill-child --mount-proc "$1" -m tests.cluster.harness.process.supervisor "$2"
rm -rf "$2"
"""


class ProcessCluster(Cluster):
    def __init__(self) -> None:
        super().__init__()
        self.registry = Registry(self.directory)
        self._keeper: subprocess.Popen[str] | None = None

    @staticmethod
    def missing_part() -> str | None:
        if sys.platform != "linux" or os.geteuid() != 0:
            return "the process cluster needs root on Linux"
        if missing := [program for program in ("ip", "mount", "nsenter", "unshare") if not shutil.which(program)]:
            return f"the process cluster needs {', '.join(missing)} on PATH (iproute2 and util-linux)"
        trial = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, text=True, timeout=30)
        return f"the process cluster needs to make namespaces ({trial.stderr.strip()})" if trial.returncode else None

    def start(self) -> None:
        for name, image in catalogue.public_images().items():
            self.registry.add(name, image)
        self._keeper = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", _KEEPER, "keeper", sys.executable, self.directory],
            cwd=project.ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        answered, _, _ = select.select([self._keeper.stdout], [], [], supervisor.START_SECONDS + 30)
        first_line = self._keeper.stdout.readline() if answered else "It gave no answer."
        if first_line.strip() != supervisor.READY:
            self._keeper.stdin.close()
            self._keeper.wait(timeout=60)
            raise RuntimeError(f"The cluster did not start. {first_line}{self._keeper.stdout.read()}")

    def stop(self) -> None:
        if self._keeper is None:
            shutil.rmtree(self.directory)
        elif not self._keeper.stdin.closed:
            output, _ = self._keeper.communicate(timeout=120)
            if output := output.removeprefix(supervisor.READY).strip():
                raise RuntimeError(f"The cluster had failed: {output}")

    def command(self, *argv: str | Path) -> list[str]:
        return super().command("nsenter", f"--net=/proc/{self._keeper.pid}/ns/net", *argv)

    def environment(self) -> dict[str, str]:
        # No proxy can be reached from inside.
        return {name: value for name, value in super().environment().items() if not name.lower().endswith("_proxy")}

    def load_images(self) -> None:
        for name, image in catalogue.project_images().items():
            self.registry.add(name, image)

    def tag_image(self, image: str, new_name: str) -> None:
        found = self.registry.find(image)
        assert found, f"{image} is not loaded"
        self.registry.add(new_name, found)

    def skip_processes(self, namespace: str) -> None:
        """From now on, new pods in this namespace are Running and Ready at once, with no process. For scale tests."""
        self.kubectl("label", "namespace", namespace, f"{PROCESSLESS_LABEL}=true")

    def restart_api_server(self) -> None:
        """Kill the API server, and return once its replacement is ready."""
        print("api-server", file=self._keeper.stdin, flush=True)
        self.wait_until(lambda: self.run("kubectl", "get", "--raw=/readyz", check=False).returncode, "it to stop")
        self.wait_until(lambda: self.kubectl("get", "--raw=/readyz"), "the API server", timeout=180)

    @contextmanager
    def silenced(self, node: str) -> Iterator[None]:
        """Disconnect the node from the API server. Its pods keep running."""
        (mark := silence_mark(self.directory, node)).touch()
        try:
            yield
        finally:
            mark.unlink()
            self.wait_for("node", node, lambda found: not found["spec"].get("taints"), namespace="default")

    def diagnostics(self, namespace: str | None = None) -> str:
        log = self.directory / "logs" / "node-agent.log"
        agent = log.read_text()[-4000:] if log.exists() else "The cluster has stopped."
        return f"{super().diagnostics(namespace)}--- node agent\n{agent}"
