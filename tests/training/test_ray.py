"""Runs through a real Ray, each with loopback as its only network."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

from kuberl_trainer.runtime.output import BURST_BYTES
from kuberl_trainer.scratch import SCRATCH_VARIABLE
from tests.isolation import KUBERL, isolated, kuberl
from tests.jobs import curve_of, job_file, result_of

SMALL = {"ppo": {"batchSize": 256, "epochs": 2}}
FOR_EVER = {"envSteps": 10**12}


def eventually(look, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return found


class Run:
    """Its processes are known by a mark in their environment."""

    def __init__(self, directory, spec):
        self.directory, self.mark = directory / "run", uuid.uuid4().hex
        command = isolated(KUBERL, "run", job_file(directory, **spec), "--output", self.directory)
        environment = os.environ | {"TEST_MARK": self.mark, "SPT_NOENV": "1"}  # or Ray's titles overwrite the mark
        self.process = subprocess.Popen(command, env=environment, start_new_session=True)

    def processes(self):
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if self.mark.encode() in (process / "environ").read_bytes():
                    found[int(process.name)] = (process / "cmdline").read_text()
        return found

    def scratch(self):
        variables = Path(f"/proc/{next(pid for pid, name in self.processes().items() if 'raylet' in name)}/environ")
        return Path(dict(entry.partition("=")[::2] for entry in variables.read_text().split("\0"))[SCRATCH_VARIABLE])

    def rank(self, number):
        return int((self.scratch() / f"learner-{number}.trace").read_text().split()[0])


@contextmanager
def training(directory, **spec):
    run = Run(directory, {"algorithm": SMALL, "stop": FOR_EVER} | spec)
    try:
        eventually(lambda: any(line["updates"] for line in curve_of(run.directory)))
        yield run
    finally:
        for pid in run.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        run.process.wait(30)


def test_ctrl_c_stores_a_checkpoint_and_leaves_no_process(tmp_path):
    with training(tmp_path, learner={"ranksPerPod": 2}) as run:
        assert len(run.processes()) >= 6
        os.killpg(run.process.pid, signal.SIGINT)  # as a terminal sends it
        assert run.process.wait(60) == 130
        eventually(lambda: not run.processes(), 10)
    result = result_of(run.directory)
    assert (result["phase"], len(result["devices"])) == ("Suspended", 2)
    assert result["checkpoint"]["updates"] == result["updates"] > 0


def test_a_killed_run_leaves_no_process(tmp_path):
    with training(tmp_path, rollout={"replicas": 0}) as run:
        scratch = run.scratch()
        run.process.kill()
        eventually(lambda: not run.processes(), 20)
    assert not scratch.exists()


def test_a_lost_rank_is_the_cause_and_not_the_collective_that_broke(tmp_path):
    with training(tmp_path, learner={"ranksPerPod": 2}, rollout={"replicas": 0}) as run:
        os.kill(run.rank(1), signal.SIGKILL)
        assert run.process.wait(90) == 1
    result = result_of(run.directory)
    assert (result["reason"], result["failure"]["rank"], result["retryable"]) == ("LearnerLost", 1, True)


def test_a_crashing_worker_is_replaced_within_its_budget_and_then_named(tmp_path):
    environment = {"factory": "faulty:Faulty", "kwargs": {"fault": "segfault"}}
    path = job_file(tmp_path, environment=environment, algorithm=SMALL, rollout={"maxRestarts": 1}, stop=FOR_EVER)
    assert kuberl("run", path, "--output", tmp_path / "run").returncode == 1
    result = result_of(tmp_path / "run")
    assert (result["workerRestarts"], result["failure"]["worker"]) == (1, 0)
    assert "SIGSEGV" in result["failure"]["message"]
    assert any("faulty.py" in frame for frame in result["failure"]["frames"])


def test_a_hung_worker_holds_nobody_up_and_is_replaced(tmp_path):
    hung = tmp_path / "hung"
    environment = {"factory": "faulty:Faulty", "kwargs": {"fault": "hang", "once": str(hung)}}
    rollout = {"replicas": 2, "envsPerWorker": 4, "fragmentDeadlineSeconds": 15}
    with training(tmp_path, environment=environment, rollout=rollout) as run:
        eventually(lambda: [1, 2] in [[a["workers"], b["workers"]] for a, b in pairwise(curve_of(run.directory))])
        run.process.terminate()
        assert run.process.wait(60) == 143
    steps = {line["envSteps"] for line in curve_of(run.directory) if 4 < line["seconds"] < 14}
    assert len(steps) > 3  # training went on while it hung
    failure = result_of(run.directory)["lastWorkerFailure"]
    assert "fragmentDeadlineSeconds (15)" in failure["message"]
    assert failure["frames"][-1].endswith("in step")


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
