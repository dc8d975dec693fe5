"""A pod's log stays bounded, whatever its ranks and workers print."""

import json
import subprocess
import sys
from time import monotonic

import pytest

from kuberl_trainer.runtime.output import BURST_BYTES, BYTES_PER_SECOND

# The logging and the relay of a pod's first process, and a child that prints a megabyte.
POD = """
import os, sys
from pathlib import Path
from kuberl_api.logs import log_to_stdout
from kuberl_trainer.runtime.output import relaying_output, send_output_to_relay
from kuberl_trainer.common import SCRATCH_VARIABLE

_, os.environ[SCRATCH_VARIABLE], line = sys.argv
log_to_stdout("json", "INFO", "%(message)s", role="rollout", index=0, attempt=1)
with relaying_output(Path(sys.argv[1])):
    if os.fork() == 0:
        send_output_to_relay()
        print(f"{line}\\n" * (2**20 // (len(line) + 1)), end="", flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.parametrize("length", [8, 1000])
def test_a_pods_log_is_capped_though_each_line_becomes_a_json_record(tmp_path, length):
    command, started = [sys.executable, "-c", POD, tmp_path, "x" * length], monotonic()
    log = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert len(log) < 4 * (BURST_BYTES + BYTES_PER_SECOND * (monotonic() - started))
    messages = [json.loads(line)["message"] for line in log.splitlines()]
    assert messages.count("x" * length) > 250
    assert sum("The excess is dropped" in message for message in messages) == 1
