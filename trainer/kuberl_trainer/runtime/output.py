"""What ranks and workers print reaches their own pod's log, or the terminal, at a bounded rate."""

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
_LONGEST_LINE = 4096
_LEAST_BYTES_OF_LINE = 64  # in a pod, even an empty line becomes a JSON record of about 160 bytes
_END = b"\0%s\n" % os.urandom(8).hex().encode()  # no environment prints this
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
    pipe = os.open(scratch / "output", os.O_RDWR)  # as a writer too, so that it never reads as closed
    relay = Thread(target=_relay, args=(pipe,), daemon=True)
    relay.start()
    try:
        yield
    finally:
        os.write(pipe, _END)
        relay.join(5)


def _relay(pipe: int) -> None:
    allowance, refilled_at, dropping = float(BURST_BYTES), monotonic(), False
    with os.fdopen(pipe, "rb") as lines:
        while not (line := lines.readline(_LONGEST_LINE)).endswith(_END):
            now, text = monotonic(), printable(line.decode(errors="replace").rstrip().expandtabs())
            TAIL.add(text)
            allowance, refilled_at = min(BURST_BYTES, allowance + (now - refilled_at) * BYTES_PER_SECOND), now
            if allowance >= (size := max(len(line), len(text), _LEAST_BYTES_OF_LINE)):
                allowance -= size
                log.info("%s", text)
            elif not dropping:
                dropping = True
                log.warning("The job prints more than %d bytes a second. The excess is dropped.", BYTES_PER_SECOND)
