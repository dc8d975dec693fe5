"""The processes that a driver has at its disposal."""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from kuberl_api.roles import Role
from kuberl_api.spec import JobSpec
from kuberl_trainer.failures import PROCESS_DIED, RunError, run_error
from kuberl_trainer.members import Member, Seat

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


class Seating(Protocol):
    elastic: bool
    """Whether seats come and go. If not, training waits for every worker before it begins."""

    def seats(self, role: Role, spec: JobSpec) -> list[Seat]:
        """Those that exist now, and that the spec wants."""

    def learners_leaving(self) -> bool:
        """Whether a learner's pod was told to stop, and is waiting for a checkpoint."""


class Crew(Protocol):
    def hire(self, seat: Seat) -> Member:
        """Returns at once. If the member cannot be made, each call to it gives the reason."""

    def dismiss(self, member: Member) -> None: ...

    def examine(self, seat: Seat) -> Future[Trace]:
        """Succeeds only if the seat's machine is still there."""


def with_trace(error: RunError, trace: Trace) -> RunError:
    message = error.failure.message
    if error.reason == PROCESS_DIED:
        killed = "The process exited or was killed. If it ran out of memory, raise resources.limits.memory."
        message = f"The process died of {trace.cause}." if trace.cause else killed
    traced = run_error(error.reason, message, retryable=error.retryable, frames=trace.frames)
    return traced.at(**error.failure.model_dump(by_alias=False, exclude={"message", "frames"}))
