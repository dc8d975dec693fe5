"""The learner ranks, called together, and the first cause when that fails."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from time import monotonic
from typing import Any

from kuberl_api.report import LEARNER_LOST, LEARNER_UNREACHABLE, MAX_NOTE, MAX_NOTES, Backend, LearnerStatus, RankDevice
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.errors import COLLECTIVE_FAILED, PROCESS_DIED, STALLED, RunError, run_error
from kuberl_trainer.common.messages import TrainRequest, TrainResult
from kuberl_trainer.common.rpc import SECONDS_FOR_A_CAUSE, ActorBackend, Slot, collect_traces, with_trace

_TICK_SECONDS = 0.1
_SLACK_SECONDS = 2
log = logging.getLogger(__name__)


class LearnerGroup:
    def __init__(self, backend: ActorBackend, slots: Sequence[Slot], tick: Callable[[], JobSpec]) -> None:
        """`tick` runs while the ranks are waited for, gives the spec in force, and ends the wait by raising."""
        self._backend, self._tick = backend, tick
        self.members = [backend.spawn(slot) for slot in slots]
        self.broken = False
        self.status: LearnerStatus | None = None

    def start(self, spec: JobSpec, env_steps: int, updates: int) -> list[RankDevice]:
        started: list[tuple[RankDevice, list[str]]] = self.all("start", spec, env_steps, updates)
        devices = [device for device, _ in started]
        backend, note = choose_backend(devices)
        notes = list(dict.fromkeys(filter(None, [note, *(text for _, warnings in started for text in warnings)])))
        for text in notes:
            log.warning("%s", text)
        speeds = []
        if len(devices) > 1:
            meeting = self.first("host_meeting", len({member.slot.host for member in self.members}) == 1)
            speeds = self.all("meet", meeting, len(devices), backend)
        self.status = LearnerStatus(
            backend=backend,
            all_reduce_bytes_per_second=round(min(speeds)) if speeds else None,
            notes=[text[:MAX_NOTE] for text in notes[:MAX_NOTES]],
        )
        return devices

    def first(self, method: str, *args: Any) -> Any:
        return self.one(0, method, *args)

    def one(self, rank: int, method: str, *args: Any) -> Any:
        answered: Future[Any] = Future()
        answered.set_result(None)
        return self.collect([*[answered] * rank, self.members[rank].call(method, *args)])[-1]

    def all(self, method: str, *args: Any) -> list[Any]:
        return self.collect([member.call(method, *args) for member in self.members])

    def advance(self, goals: Sequence[TrainRequest]) -> list[TrainResult]:
        calls = [member.call("advance", goal) for member, goal in zip(self.members, goals, strict=True)]
        return self.collect(calls, patient=False)

    def collect(self, calls: list[Future[Any]], patient: bool = True) -> list[Any]:
        """`calls` are in the order of the ranks."""
        since = monotonic()
        while True:
            try:
                spec = self._tick()
                seconds = max(spec.progress_deadline_seconds, spec.start_deadline_seconds if patient else 0)
                if monotonic() - since > seconds + _SLACK_SECONDS:
                    self._check_busy(calls, seconds)
                    since = monotonic()
            except RunError as error:
                if error.reason == STALLED and error.failure.role is None and (stuck := self._silent(calls)):
                    self.broken = True
                    raise self._examined(error, stuck[0]) from None
                raise
            done, running = wait(calls, _TICK_SECONDS, FIRST_EXCEPTION)
            if any(call.exception() for call in done):
                self.broken = True
                raise self._first_cause(calls)
            if not running:
                return [call.result() for call in calls]

    def _silent(self, calls: list[Future[Any]]) -> list[Slot]:
        return [member.slot for member, call in zip(self.members, calls, strict=False) if not call.done()]

    def _check_busy(self, calls: list[Future[Any]], seconds: int) -> None:
        """A rank that hangs at its own work is its node's to end. This is for one that hangs anywhere else."""
        silent = self._silent(calls)
        busy = any(trace.busy or trace.verdict for trace in collect_traces(self._backend, silent))
        if silent and not busy and silent == self._silent(calls):
            raise run_error(STALLED, f"It did not answer for {seconds} s. See progressDeadlineSeconds.", retryable=True)

    def _first_cause(self, calls: list[Future[Any]]) -> RunError:
        """A broken collective only follows from something that befell another rank: a death, an error or a hang."""

        def errors() -> list[tuple[RunError, Slot]]:
            found = [
                (call.exception(), member.slot)
                for member, call in zip(self.members, calls, strict=False)
                if call.done()
            ]
            return [(error, slot) for error, slot in found if isinstance(error, RunError)]

        if all(error.reason == COLLECTIVE_FAILED for error, _ in errors()):
            wait(calls, SECONDS_FOR_A_CAUSE)
        error, slot = min(errors(), key=lambda found: found[0].reason == COLLECTIVE_FAILED)
        if error.reason == PROCESS_DIED:
            return self._examined(error, slot)
        if error.reason == COLLECTIVE_FAILED and (silent := self._silent(calls)):
            message = f"The other ranks gave up waiting for this one: {error.failure.message}"
            return self._examined(run_error(STALLED, message, retryable=True), silent[0])
        return error.at(**slot.place)

    def _examined(self, error: RunError, slot: Slot) -> RunError:
        if not (traces := collect_traces(self._backend, [slot])):
            message = "Its pod stopped answering: it was killed or frozen, or its node or network is down."
            return run_error(LEARNER_UNREACHABLE, message, retryable=error.retryable).at(**slot.place)
        error = with_trace(error, traces[0]).at(**slot.place)
        return RunError(LEARNER_LOST, error.failure, retryable=True) if error.reason == PROCESS_DIED else error


_SLOWER = "so gradients go over gloo, by way of the host. For NCCL, give each rank a whole card."


def choose_backend(devices: Sequence[RankDevice]) -> tuple[Backend, str | None]:
    """With a note wherever GPUs do without NCCL, which refuses two ranks on one card."""
    if len(devices) == 1:
        return "none", None
    if any(device.uuid is None for device in devices):
        return "gloo", None
    # Slices of one card can each have a UUID of their own, so only the model gives them away.
    if sliced := [device.rank for device in devices if "MIG" in (device.model or "").split()]:
        return "gloo", f"Rank {sliced[0]} has a MIG slice, {_SLOWER}"
    holders: dict[str | None, int] = {}
    for device in devices:
        if (first := holders.setdefault(device.uuid, device.rank)) != device.rank:
            return "gloo", f"Ranks {first} and {device.rank} share a card, {_SLOWER}"
    return "nccl", None
