"""The processes that a driver has at its disposal."""

from collections.abc import Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Protocol

from kuberl_api.roles import Role
from kuberl_api.spec import JobSpec
from kuberl_trainer.failures import PROCESS_DIED, RunError, run_error
from kuberl_trainer.members import Member, Seat

SECONDS_FOR_A_CAUSE = 10
CLASS_OF_ROLE: dict[Role, str] = {
    "driver": "kuberl_trainer.roles.evaluator:Evaluator",
    "learner": "kuberl_trainer.roles.rank:Rank",
    "rollout": "kuberl_trainer.roles.worker:Worker",
}


@dataclass(frozen=True)
class Trace:
    """Where a process is stuck, or where it died and of what."""

    cause: str | None
    frames: list[str]
    verdict: RunError | None = None
    """Why it was ended: it hung, or one of its threads raised."""
    alive: bool = False
    busy: bool = False
    """At work that its node's watchdog would end if it hung."""


class Seating(Protocol):
    elastic: bool
    """Whether seats come and go. If not, training waits for every worker before it begins."""

    def seats(self, role: Role, spec: JobSpec) -> list[Seat]:
        """Those that exist now, and that the spec wants."""

    def learners_leaving(self) -> bool:
        """Whether a learner's pod was told to stop, and is waiting for a checkpoint."""

    def last_lines(self, pod: str) -> str:
        """The end of its log."""

    def lost_pods(self) -> dict[str, str]:
        """Those that have gone without notice since this was last asked, each with the end of its log."""


class Crew(Protocol):
    def hire(self, seat: Seat) -> Member:
        """Returns at once. If the member cannot be made, each call to it gives the reason."""

    def dismiss(self, member: Member) -> None:
        """The member closes its environments and ends. This need not wait for that, and never raises."""

    def examine(self, seat: Seat) -> Future[Trace]:
        """Succeeds only if the seat's machine is still there."""

    def close(self) -> None:
        """Dismisses every member, and waits, within a deadline, until their environments are closed."""


def examined(crew: Crew, seats: Iterable[Seat]) -> list[Trace]:
    """Of those whose machines answer."""
    examinations = [crew.examine(seat) for seat in seats]
    wait(examinations, SECONDS_FOR_A_CAUSE)
    return [each.result() for each in examinations if each.done() and each.exception() is None]


def with_trace(error: RunError, trace: Trace) -> RunError:
    place = error.failure.model_dump(by_alias=False, include={"role", "pod", "rank", "worker"})
    if trace.verdict is not None:
        return trace.verdict.at(**place)
    message = error.failure.message
    if error.reason == PROCESS_DIED and trace.alive:
        message = f"The process is alive, but could not be reached. {message}"
    elif error.reason == PROCESS_DIED:
        killed = "The process exited or was killed. If it ran out of memory, raise resources.limits.memory."
        message = f"The process died of {trace.cause}." if trace.cause else killed
    return run_error(error.reason, message, retryable=error.retryable, frames=trace.frames).at(**place)
