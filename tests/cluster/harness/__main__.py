"""`make cluster`: starts a cluster, installs the chart, and runs a shell or one command on it."""

import os
import signal
import subprocess
import sys

from tests.cluster.harness.choice import UnavailableError, chosen_cluster


def main() -> int:
    command = os.environ.get("KUBERL_CLUSTER_COMMAND")
    try:
        cluster = chosen_cluster()
    except UnavailableError as error:
        sys.exit(f"Cannot start a cluster: {error}.")
    try:
        print("Starting the cluster.", file=sys.stderr)
        cluster.start()
        print("Building the images and installing the chart. The first build takes minutes.", file=sys.stderr)
        cluster.install_chart()
        if not command:
            print("Ready: try `kubectl get pods -A`. Leaving this shell deletes the cluster.", file=sys.stderr)
        # No start-up files: one that sets KUBECONFIG would point this shell at a real cluster.
        shell = ["bash", "--norc", *(["-c", command] if command else [])]
        # Ctrl-C is for the shell. Unlike SIG_IGN, a handler is not inherited by it.
        signal.signal(signal.SIGINT, lambda *_: None)
        return subprocess.call(cluster.command(*shell), env=cluster.environment() | {"PS1": r"(test cluster) \w\$ "})
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        cluster.stop()


if __name__ == "__main__":
    sys.exit(main())
