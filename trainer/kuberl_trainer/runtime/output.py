"""Relays the output of ranks and workers to their own pod's log, or to the terminal, at a limited rate."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from time import monotonic

from kuberl_api.text import printable
from kuberl_trainer.common import SCRATCH_VARIABLE
from kuberl_trainer.common.log_tail import RELAY_LOGGER, TAIL

BURST_BYTES, BYTES_PER_SECOND = 256 * 1024, 4 * 1024
_MAX_LINE_BYTES = 4096
_MIN_LINE_BYTES = 64  # in a pod, even an empty line becomes a JSON record of about 160 bytes
_END_MARKER = b"\0%s\n" % os.urandom(8).hex().encode()  # no environment prints this
log = logging.getLogger(RELAY_LOGGER)


def send_output_to_relay() -> None:
    pipe = os.open(Path(os.environ[SCRATCH_VARIABLE]) / "output", os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os.dup2(pipe, 1)
    os.dup2(pipe, 2)
    os.close(pipe)
    sys.stdout = sys.stderr = os.fdopen(1, "w", buffering=1, errors="replace", closefd=False)


@contextmanager
def relaying_output(scratch: Path) -> Iterator[None]:
    os.mkfifo(scratch / "output", 0o600)
    pipe = os.open(scratch / "output", os.O_RDWR)  # also open for writing, so that reads never see end-of-file
    relay = Thread(target=_relay, args=(pipe,), daemon=True)
    relay.start()
    try:
        yield
    finally:
        os.write(pipe, _END_MARKER)
        relay.join(5)


def _relay(pipe: int) -> None:
    budget, refilled_at, dropping = float(BURST_BYTES), monotonic(), False
    with os.fdopen(pipe, "rb") as lines:
        while not (line := lines.readline(_MAX_LINE_BYTES)).endswith(_END_MARKER):
            now, text = monotonic(), printable(line.decode(errors="replace").rstrip().expandtabs())
            TAIL.add(text)
            budget, refilled_at = min(BURST_BYTES, budget + (now - refilled_at) * BYTES_PER_SECOND), now
            if budget >= (size := max(len(line), len(text), _MIN_LINE_BYTES)):
                budget -= size
                log.info("%s", text)
            elif not dropping:
                dropping = True
                log.warning("The job prints more than %d bytes a second. The excess is dropped.", BYTES_PER_SECOND)
