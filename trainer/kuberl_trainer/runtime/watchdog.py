"""Stops a node's ranks, workers and evaluator when they hang, and kills their child processes once they exit."""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread

from kuberl_trainer.common.errors import STALLED, run_error
from kuberl_trainer.common.heartbeat import read_heartbeat
from kuberl_trainer.runtime.stopping import is_alive, stop_processes
from kuberl_trainer.runtime.traces import read_trace_file, record_error

_TICK_SECONDS = 0.5
# Matches a stack frame inside a compiler. It leaves out the files that only run code which is already compiled.
_COMPILER_FRAME = re.compile(
    r"/torch/_(dynamo|inductor)/(?!eval_frame|external_utils|output_code|utils\.|runtime/|cudagraph)"
    r"|/torch/utils/cpp_extension\.py|/(triton|numba|jax)/.*compiler\.py"
)


@dataclass
class _Silence:
    """The time since a process's last heartbeat.

    It is counted in the watchdog's ticks, so that a pause of the whole machine does not look like a hang.
    """

    beat: float
    seconds: float = 0.0
    not_counted: float = 0.0
    """The part of `seconds` that the process spent compiling."""


@contextmanager
def watchdog(scratch: Path) -> Iterator[None]:
    stopped = Event()
    Thread(target=_watch, args=(scratch, stopped), daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _watch(scratch: Path, stopped: Event) -> None:
    silence_by_file: dict[Path, _Silence] = {}
    while not stopped.wait(_TICK_SECONDS):
        earlier, silence_by_file = silence_by_file, {}
        for heartbeat_file in scratch.glob("*.heartbeat"):
            with suppress(OSError):
                silence_by_file[heartbeat_file] = _check_process(heartbeat_file, earlier.get(heartbeat_file))


def _check_process(heartbeat_file: Path, silence: _Silence | None) -> _Silence:
    """Stop the process if its heartbeat is overdue, and return its updated silence."""
    slot, pid, _ = heartbeat_file.name.split(".")
    beat, timeout = read_heartbeat(heartbeat_file)
    if not is_alive(int(pid)):
        heartbeat_file.unlink()
        heartbeat_file.with_suffix(".stop").unlink(missing_ok=True)
        os.killpg(int(pid), signal.SIGKILL)
    if silence is None or silence.beat != beat or not timeout.seconds or heartbeat_file.with_suffix(".stop").exists():
        return _Silence(beat)
    silence.seconds += _TICK_SECONDS
    if silence.seconds - silence.not_counted < timeout.seconds:
        return silence
    os.kill(int(pid), signal.SIGCONT)  # resumes a process that was only paused by SIGSTOP
    frames = read_trace_file(trace := heartbeat_file.with_name(f"{slot}.trace")).frames
    limit = f"{timeout.field} ({timeout.seconds})"
    message = f"The process sent no heartbeat for {limit}. If it is just slow, raise that setting."
    if any(map(_COMPILER_FRAME.search, frames)):
        if silence.seconds < timeout.compiling_seconds:
            silence.not_counted = silence.seconds
            return silence
        message = f"The process was still compiling after startDeadlineSeconds ({timeout.compiling_seconds})."
    elif read_heartbeat(heartbeat_file)[0] != beat:
        return _Silence(beat)
    record_error(trace, run_error(STALLED, message, retryable=True, frames=frames))
    Thread(target=stop_processes, args=(heartbeat_file.parent, heartbeat_file.stem), daemon=True).start()
    return _Silence(beat)
