"""Remote calls. An actor is a learner rank, a rollout worker or the evaluator, and usually has its own process.

`runtime/actors.py` implements these interfaces with Ray, and `local/serial.py` in one process. `messages.py` declares
each actor's methods.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from kuberl_api.roles import Role
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.errors import PROCESS_DIED, RunError, run_error

Api_co = TypeVar("Api_co", covariant=True)
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

TRACE_SECONDS = 10
CLASS_OF_ROLE: dict[Role, str] = {
    "driver": "kuberl_trainer.rollout.evaluator:Evaluator",
    "learner": "kuberl_trainer.learner.learner:Learner",
    "rollout": "kuberl_trainer.rollout.worker:Worker",
}


@dataclass(frozen=True)
class Slot:
    """The place where one actor runs, and the resources that it has there."""

    role: Role
    number: int
    """The rank, or the worker's index."""
    threads: int = 1
    gpu: int | None = None
    """The index of its GPU, among the `gpus` that its process should see."""
    gpus: int = 0
    address: str = "127.0.0.1"
    code_path: str | None = None
    host: str = ""
    """The Ray node."""
    pod: str | None = None
    node: str | None = None

    @property
    def place(self) -> dict[str, Any]:
        """The fields of a `Failure` that say where it happened."""
        index = {"learner": {"rank": self.number}, "rollout": {"worker": self.number}, "driver": {}}[self.role]
        return {"role": self.role, "pod": self.pod, **index}


class ActorHandle(Protocol[Api_co]):
    """A reference to one actor, which other processes can use too."""

    slot: Slot

    def call(
        self,
        method: Callable[Concatenate[Api_co, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Future[Result]:
        """Call a method of the actor's interface, as in `handle.call(WorkerApi.start, spec, incarnation)`.

        Calls run in order. The only error that the future can hold is a `RunError`.
        """

    def share(self, value: Result, receivers: int) -> Result:
        """Return a reference to pass in place of a large argument, so that it is copied once for all receivers."""


@dataclass(frozen=True)
class Trace:
    """The stack of a process that is stuck or dead, and what killed it."""

    cause: str | None
    frames: list[str]
    verdict: RunError | None = None
    """Why its node ended it: it hung, or one of its threads raised."""
    alive: bool = False
    busy: bool = False
    """Whether it is doing work that its node's watchdog supervises."""


class SlotProvider(Protocol):
    """Says where actors can run: in a cluster's pods, or on this machine."""

    elastic: bool
    """Whether slots come and go. If not, training waits for every worker before it begins."""

    def slots(self, role: Role, spec: JobSpec) -> list[Slot]:
        """Return the slots of that role that exist now and that the spec wants."""

    def learners_leaving(self) -> bool:
        """Return whether a learner's pod was told to stop, and is waiting for a checkpoint."""

    def last_lines(self, pod: str) -> str:
        """Return the end of a pod's log."""

    def lost_pods(self) -> dict[str, str]:
        """Return the end of the log of each pod that has vanished since the last call."""


class ActorBackend(Protocol):
    """Starts, stops and inspects actors."""

    def spawn(self, slot: Slot) -> ActorHandle[Any]:
        """Start the slot's actor without waiting. If it cannot start, every call to it fails with the reason."""

    def stop(self, actor: ActorHandle[Any]) -> None:
        """Have the actor close its environments and exit. This need not wait for that, and never raises."""

    def trace(self, slot: Slot) -> Future[Trace]:
        """Inspect the slot's process. The future fails if its node is gone."""

    def close(self) -> None:
        """Stop every actor, and wait, within a deadline, until their environments are closed."""


def collect_traces(backend: ActorBackend, slots: Iterable[Slot]) -> list[Trace]:
    """Return the traces of those slots whose nodes answer in time."""
    requests = [backend.trace(slot) for slot in slots]
    wait(requests, TRACE_SECONDS)
    return [each.result() for each in requests if each.done() and each.exception() is None]


def with_trace(error: RunError, trace: Trace) -> RunError:
    """Return the error with the cause and the stack that the trace shows."""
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
