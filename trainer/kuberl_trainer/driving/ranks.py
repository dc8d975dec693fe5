"""The learner ranks, called together, and the first cause when that fails."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import Any

from kuberl_api.report import MAX_NOTE, MAX_NOTES, LearnerStatus, RankDevice
from kuberl_api.spec import JobSpec
from kuberl_trainer.driving.backend import choose_backend
from kuberl_trainer.driving.crew import Crew, with_trace
from kuberl_trainer.failures import COLLECTIVE_FAILED, PROCESS_DIED, STALLED, RunError
from kuberl_trainer.members import Seat

_TICK_SECONDS = 0.1
_SECONDS_FOR_A_CAUSE = 10
log = logging.getLogger(__name__)


class Ranks:
    def __init__(self, crew: Crew, seats: Sequence[Seat], tick: Callable[[], None]) -> None:
        """`tick` runs while the ranks are waited for, and ends the wait by raising."""
        self._crew, self._tick = crew, tick
        self.members = [crew.hire(seat) for seat in seats]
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
            meeting = self.first("host_meeting", len({member.seat.host for member in self.members}) == 1)
            speeds = self.all("meet", meeting, len(devices), backend)
        self.status = LearnerStatus(
            backend=backend,
            all_reduce_bytes_per_second=round(min(speeds)) if speeds else None,
            notes=[text[:MAX_NOTE] for text in notes[:MAX_NOTES]],
        )
        return devices

    def first(self, method: str, *args: Any) -> Any:
        return self.collect([self.members[0].call(method, *args)])[0]

    def all(self, method: str, *args: Any) -> list[Any]:
        return self.collect([member.call(method, *args) for member in self.members])

    def collect(self, calls: list[Future[Any]]) -> list[Any]:
        """`calls` are in the order of the ranks."""
        while True:
            try:
                self._tick()
            except RunError as error:
                stuck = [member.seat for member, call in zip(self.members, calls, strict=False) if not call.done()]
                if error.reason == STALLED and error.failure.role is None and stuck:
                    self.broken = True
                    raise self._examined(error, stuck[0]) from None
                raise
            done, running = wait(calls, _TICK_SECONDS, FIRST_EXCEPTION)
            if any(call.exception() for call in done):
                self.broken = True
                raise self._first_cause(calls)
            if not running:
                return [call.result() for call in calls]

    def _first_cause(self, calls: list[Future[Any]]) -> RunError:
        """A broken collective only follows from something that befell another rank: a death, an error or a hang."""

        def errors() -> list[tuple[RunError, Seat]]:
            found = [
                (call.exception(), member.seat)
                for member, call in zip(self.members, calls, strict=False)
                if call.done()
            ]
            return [(error, seat) for error, seat in found if isinstance(error, RunError)]

        if all(error.reason == COLLECTIVE_FAILED for error, _ in errors()):
            wait(calls, _SECONDS_FOR_A_CAUSE)
        error, seat = min(errors(), key=lambda found: found[0].reason == COLLECTIVE_FAILED)
        if error.reason == PROCESS_DIED:
            return RunError("LearnerLost", self._examined(error, seat).failure, retryable=True)
        silent = [member.seat for member, call in zip(self.members, calls, strict=False) if not call.done()]
        if error.reason == COLLECTIVE_FAILED and silent:
            message = f"The other ranks gave up waiting for this one: {error.failure.message}"[:1000]
            hang = RunError(STALLED, error.failure.model_copy(update={"message": message, **silent[0].place}), True)
            return self._examined(hang, silent[0])
        return error.at(**seat.place)

    def _examined(self, error: RunError, seat: Seat) -> RunError:
        examination = self._crew.examine(seat)
        if wait([examination], _SECONDS_FOR_A_CAUSE).done and examination.exception() is None:
            error = with_trace(error, examination.result())
        return error.at(**seat.place)
