"""A `kuberl run` in the background, with loopback as its only network."""

import os
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from kuberl_trainer.common import SCRATCH_VARIABLE
from tests.isolation import KUBERL, isolated
from tests.jobs import curve_of, job_file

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

    def __init__(self, directory, spec, arguments=(), prefix=(), **streams):
        self.directory, self.mark = directory / "run", uuid.uuid4().hex
        command = isolated(*prefix, KUBERL, "run", job_file(directory, **spec), "--output", self.directory, *arguments)
        environment = os.environ | {"TEST_MARK": self.mark, "SPT_NOENV": "1"}  # or Ray's titles overwrite the mark
        self.process = subprocess.Popen(command, env=environment, start_new_session=True, **streams)

    def wait_for_an_update(self, below=""):
        def trained():
            return any(line["updates"] for line in curve_of(self.directory / below))

        eventually(lambda: trained() or self.process.poll() is not None)
        assert trained(), f"the run exited with {self.process.returncode}"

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
    with started(directory, spec) as run:
        run.wait_for_an_update()
        yield run


@contextmanager
def started(directory, spec, *arguments, **options):
    run = Run(directory, {"algorithm": SMALL, "stop": FOR_EVER, "backoffLimit": 0} | spec, arguments, **options)
    try:
        yield run
    finally:
        for pid in run.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        run.process.wait(30)
