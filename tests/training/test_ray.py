"""Runs through a real Ray, each with loopback as its only network."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from kuberl_trainer.runtime.output import BURST_BYTES
from tests.isolation import KUBERL, isolated, kuberl
from tests.jobs import curve_of, job_file, result_of, small
from tests.runs import SMALL, eventually, training


def test_ctrl_c_stores_a_checkpoint_and_leaves_no_process(tmp_path):
    with training(tmp_path, learner={"ranksPerPod": 2}) as run:
        assert len(run.processes()) >= 6
        assert not any("pyarrow" in Path(f"/proc/{pid}/maps").read_text() for pid in (run.process.pid, run.rank(0)))
        os.killpg(run.process.pid, signal.SIGINT)  # as a terminal sends it
        assert run.process.wait(60) == 130
        eventually(lambda: not run.processes(), 10)
    result = result_of(run.directory)
    assert (result["phase"], len(result["devices"])) == ("Suspended", 2)
    assert result["checkpoint"]["updates"] == result["updates"] > 0


def test_what_an_environment_prints_is_shown_but_bounded(tmp_path):
    environment = {"factory": "faulty:Faulty", "kwargs": {"fault": "print"}}
    result = kuberl(
        "run", job_file(tmp_path, environment=environment, algorithm=SMALL, stop={"updates": 1}), cwd=tmp_path
    )
    assert result.returncode == 0
    assert BURST_BYTES / 2 < result.stderr.count("x") < BURST_BYTES * 4
    assert "The excess is dropped" in result.stderr


# Python's own attempts are refused before they reach the kernel, and are written down by name.
WATCH = """
import ipaddress, os, sys

def outside(host):
    try:
        return not ipaddress.ip_address(host).is_loopback and not ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return host not in ("", "localhost", os.uname().nodename)

def watch(event, args):
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and args[0]:
        host = args[0]
    else:
        return
    if outside(os.fsdecode(host)):
        with open(os.path.join(os.path.dirname(__file__), "contacts"), "a") as log:
            print(host, file=log)
        raise OSError("outside contact")

sys.addaudithook(watch)
"""
# The kernel counts what compiled code tries. Each watcher is then shown to notice an attempt, with an address
# reserved for documentation, in this namespace with no route to anywhere.
MEASURE = """
import json, socket, subprocess, sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

def unroutable():
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    six = Path("/proc/net/snmp6")
    counts = dict(line.split() for line in six.read_text().splitlines()) if six.exists() else {}
    return int(values[names.index("OutNoRoutes")]) + int(counts.get("Ip6OutNoRoutes", 0))

status = subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode
during = unroutable()
attempt = "import socket; socket.socket(type=socket.SOCK_DGRAM).connect(('192.0.2.1', 9))"
for flags in ([], ["-I"]):
    subprocess.run([sys.executable, *flags, "-c", attempt], capture_output=True)
print(json.dumps([status, during, unroutable()]))
"""


def test_the_product_itself_stops_rays_outside_calls(tmp_path):
    home, hooks = tmp_path / "home", tmp_path / "hooks"
    home.mkdir()
    hooks.mkdir()
    (hooks / "sitecustomize.py").write_text(WATCH)
    path = job_file(tmp_path, algorithm=SMALL, evaluation={"episodes": 1}, learner={"ranksPerPod": 2})
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(hooks)}
    command = isolated(sys.executable, "-c", MEASURE, KUBERL, "run", path)
    result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=180)
    assert json.loads(result.stdout) == [0, 0, 1], result.stderr
    assert (hooks / "contacts").read_text() == "192.0.2.1\n"
    assert not list(home.iterdir())


def test_a_worker_starts_by_itself_once_the_fork_server_has_gone(tmp_path):
    with training(tmp_path) as run:
        trace = run.scratch() / "rollout-0.trace"
        worker = int(trace.read_text().split()[0])
        server = int(Path(f"/proc/{worker}/stat").read_text().rpartition(")")[2].split()[1])
        assert "fork_server" in run.processes()[server]
        for pid in (server, worker):
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: trace.read_text().split()[:1] not in ([], [str(worker)]))
        steps = curve_of(run.directory)[-1]["envSteps"]
        eventually(lambda: curve_of(run.directory)[-1]["envSteps"] > steps + 5000)


def test_a_worker_that_misses_rays_deadline_for_starting_does_not_hang_the_run(tmp_path):
    path = job_file(tmp_path, algorithm=small("ppo"), stop={"updates": 1})
    impatient = os.environ | {"RAY_worker_register_timeout_seconds": "1"}
    result = kuberl("run", path, "--set=startDeadlineSeconds=60", "--set=backoffLimit=0", cwd=tmp_path, env=impatient)
    assert result.returncode == 0 or "Failed (" in result.stderr
