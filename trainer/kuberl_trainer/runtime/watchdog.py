"""Ends a node's ranks, workers and evaluator when they hang, and whatever they started once they have ended."""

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
from kuberl_trainer.runtime.traces import leave_verdict, trace_at

_TICK_SECONDS = 0.5
# The files that are left out are those through which code runs once it has been compiled.
_COMPILER = re.compile(
    r"/torch/_(dynamo|inductor)/(?!eval_frame|external_utils|output_code|utils\.|runtime/|cudagraph)"
    r"|/torch/utils/cpp_extension\.py|/(triton|numba|jax)/.*compiler\.py"
)


@dataclass
class _Silence:
    """Counted in ticks, so that a machine which was itself frozen blames nobody when it wakes."""

    beat: float
    seconds: float = 0.0
    excused: float = 0.0


@contextmanager
def watchdog(scratch: Path) -> Iterator[None]:
    over = Event()
    Thread(target=_watch, args=(scratch, over), daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _watch(scratch: Path, over: Event) -> None:
    silences: dict[Path, _Silence] = {}
    while not over.wait(_TICK_SECONDS):
        earlier, silences = silences, {}
        for pulse in scratch.glob("*.pulse"):
            with suppress(OSError):
                silences[pulse] = _look_at(pulse, earlier.get(pulse))


def _look_at(pulse: Path, silence: _Silence | None) -> _Silence:
    slot, pid, _ = pulse.name.split(".")
    beat, allowance = read_heartbeat(pulse)
    if not is_alive(int(pid)):
        pulse.unlink()
        pulse.with_suffix(".stop").unlink(missing_ok=True)
        os.killpg(int(pid), signal.SIGKILL)
    if silence is None or silence.beat != beat or not allowance.seconds or pulse.with_suffix(".stop").exists():
        return _Silence(beat)
    silence.seconds += _TICK_SECONDS
    if silence.seconds - silence.excused < allowance.seconds:
        return silence
    os.kill(int(pid), signal.SIGCONT)  # one that was merely stopped goes on
    frames = trace_at(trace := pulse.with_name(f"{slot}.trace")).frames
    message = f"It gave no sign of life for {allowance.field} ({allowance.seconds}). If it is only slow, raise that."
    if any(map(_COMPILER.search, frames)):
        if silence.seconds < allowance.compiling_seconds:
            silence.excused = silence.seconds
            return silence
        message = f"It was still compiling after startDeadlineSeconds ({allowance.compiling_seconds})."
    elif read_heartbeat(pulse)[0] != beat:
        return _Silence(beat)
    leave_verdict(trace, run_error(STALLED, message, retryable=True, frames=frames))
    Thread(target=stop_processes, args=(pulse.parent, pulse.stem), daemon=True).start()
    return _Silence(beat)
