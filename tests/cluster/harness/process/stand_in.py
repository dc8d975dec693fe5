"""Runs a stand-in for a cluster component, in the cluster's network, for the length of a `with` block."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tests.cluster.harness import project
from tests.cluster.harness.process.cluster import ProcessCluster


@contextmanager
def standing_in(cluster: ProcessCluster, module: str) -> Iterator[None]:
    """The module prints a line when it is ready, and ends when its input closes."""
    command = cluster.command(sys.executable, "-m", module, cluster.directory)
    with subprocess.Popen(command, cwd=project.ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline(), f"{module} did not start"
            yield
            assert process.poll() is None, f"{module} ended by itself"
        finally:
            process.kill()
