"""A pod that is told to stop while it starts, as the first process of its own PID namespace."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kuberl_api import __version__, contract
from tests.isolation import isolated
from tests.jobs import manifest
from tests.runs import eventually

# It runs the image's entry point, with a listening driver, and hangs for good at the audit event that it is given.
POD = """
import ctypes, runpy, socket, sys
from pathlib import Path
from kuberl_api import contract

contract.TERMINATION_MESSAGE_PATH, contract.ASSIGNMENT_PATH, contract.RUNS_PATH = "outcome", "assignment", "runs"
role, wanted, words = sys.argv[1:]
driver = role != "driver" and socket.create_server(("127.0.0.1", contract.RAY_PORT))

def hang(event, args):
    if event == wanted and words in str(args[:2]):
        Path("hanging").touch()
        while True:
            ctypes.CDLL(None).sleep(3600)

sys.addaudithook(hang)
sys.argv = ["kuberl_trainer", role]
runpy.run_module("kuberl_trainer", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("role", "event", "words"),
    [
        pytest.param("driver", "import", "'ray'", id="driver-imports"),
        pytest.param("learner", "import", "'ray'", id="learner-imports"),
        pytest.param("rollout", "socket.getaddrinfo", "localhost", id="rollout-looks for the driver"),
        pytest.param("driver", "subprocess.Popen", "gcs_server", id="driver-starts Ray"),
    ],
)
def test_a_starting_pod_ends_on_sigterm_whatever_it_waits_for(tmp_path, role, event, words):
    node = {"head": "localhost", "attempt": 1, "index": 0, "slots": 1, "gpus": 0, "threads": 1}
    variables = {
        contract.NODE_VARIABLE: json.dumps(node | {"objectStoreBytes": 2**27}),
        contract.POD_NAME_VARIABLE: "pod",
        contract.POD_IP_VARIABLE: "127.0.0.1",
    }
    job = {"name": "job", "namespace": "team", "generation": 1, "attempt": 1, "spec": manifest()["spec"]}
    (tmp_path / "assignment").write_text(json.dumps(job | {"operatorVersion": __version__, "runPath": "run"}))
    (tmp_path / "outcome").touch()
    container = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    own_scratch = ["sh", "-c", 'mount -t tmpfs tmpfs /var/tmp && TMPDIR=/var/tmp exec "$@"', "sh"]
    command = isolated(*container, *own_scratch, sys.executable, "-c", POD, role, event, words)
    with subprocess.Popen(command, env=os.environ | variables, cwd=tmp_path) as pod:
        try:
            eventually(lambda: (tmp_path / "hanging").exists() or pod.poll() is not None)
            os.kill(int(Path(f"/proc/{pod.pid}/task/{pod.pid}/children").read_text()), signal.SIGTERM)
            assert pod.wait(20) == 0
        finally:
            pod.kill()
    if role == "driver":
        assert json.loads((tmp_path / "outcome").read_text())["phase"] == "Suspended"
