"""Calling an object that may live in another process. Ray and `--serial` each provide one kind."""

from collections.abc import Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, Protocol

from kuberl_api.roles import Role
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.errors import PROCESS_DIED, RunError, run_error


@dataclass(frozen=True)
class Slot:
    """Where one rank, worker or evaluator runs, and what it has there."""

    role: Role
    number: int
    """The rank, or the worker."""
    threads: int = 1
    gpu: int | None = None
    """Its position among the `gpus` cards that its process should see."""
    gpus: int = 0
    address: str = "127.0.0.1"
    code_path: str | None = None
    host: str = ""
    """The Ray node."""
    pod: str | None = None
    node: str | None = None

    @property
    def place(self) -> dict[str, Any]:
        """As fields of a Failure."""
        index = {"learner": {"rank": self.number}, "rollout": {"worker": self.number}, "driver": {}}[self.role]
        return {"role": self.role, "pod": self.pod, **index}


class ActorHandle(Protocol):
    slot: Slot

    def call(self, method: str, *args: Any) -> Future[Any]:
        """Calls run in order. The only error that the future can hold is a RunError."""

    def share(self, value: Any, takers: int) -> Any:
        """A stand-in for a large argument, so that passing it to many members copies it only once."""


SECONDS_FOR_A_CAUSE = 10
CLASS_OF_ROLE: dict[Role, str] = {
    "driver": "kuberl_trainer.rollout.evaluator:Evaluator",
    "learner": "kuberl_trainer.learner.learner:Learner",
    "rollout": "kuberl_trainer.rollout.worker:Worker",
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


class SlotProvider(Protocol):
    elastic: bool
    """Whether slots come and go. If not, training waits for every worker before it begins."""

    def slots(self, role: Role, spec: JobSpec) -> list[Slot]:
        """Those that exist now, and that the spec wants."""

    def learners_leaving(self) -> bool:
        """Whether a learner's pod was told to stop, and is waiting for a checkpoint."""

    def last_lines(self, pod: str) -> str:
        """The end of its log."""

    def lost_pods(self) -> dict[str, str]:
        """Those that have gone without notice since this was last asked, each with the end of its log."""


class ActorBackend(Protocol):
    def spawn(self, slot: Slot) -> ActorHandle:
        """Returns at once. If the member cannot be made, each call to it gives the reason."""

    def stop(self, member: ActorHandle) -> None:
        """The member closes its environments and ends. This need not wait for that, and never raises."""

    def trace(self, slot: Slot) -> Future[Trace]:
        """Succeeds only if the slot's machine is still there."""

    def close(self) -> None:
        """Dismisses every member, and waits, within a deadline, until their environments are closed."""


def collect_traces(backend: ActorBackend, slots: Iterable[Slot]) -> list[Trace]:
    """Of those whose machines answer."""
    examinations = [backend.trace(slot) for slot in slots]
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
