"""Calling an object that may live in another process. Ray and `--serial` each provide one kind."""

from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from kuberl_api.roles import Role


@dataclass(frozen=True)
class Seat:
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
        slot = {"learner": {"rank": self.number}, "rollout": {"worker": self.number}, "driver": {}}[self.role]
        return {"role": self.role, "pod": self.pod, **slot}


class Member(Protocol):
    seat: Seat

    def call(self, method: str, *args: Any) -> Future[Any]:
        """Calls run in order. The only error that the future can hold is a RunError."""

    def share(self, value: Any, takers: int) -> Any:
        """A stand-in for a large argument, so that passing it to many members copies it only once."""
