"""`--serial`: every member in this process, called in turn, so that a debugger sees it all."""

from concurrent.futures import Future
from typing import Any

import torch

from kuberl_trainer.common.errors import from_exception
from kuberl_trainer.common.rpc import CLASS_OF_ROLE, ActorHandle, Slot, Trace
from kuberl_trainer.common.user_code import load_callable


class SerialHandle:
    def __init__(self, slot: Slot) -> None:
        self.slot, self._threads = slot, slot.threads
        self.guest: Any = None

    def call(self, method: str, *args: Any) -> Future[Any]:
        outcome: Future[Any] = Future()
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        try:
            self.guest = self.guest or load_callable(CLASS_OF_ROLE[self.slot.role])(self.slot)
            outcome.set_result(getattr(self.guest, method)(*args))
        except Exception as error:
            outcome.set_exception(from_exception(error, "TrainingError", retryable=True))
        self._threads = torch.get_num_threads()
        return outcome

    def share(self, value: Any, takers: int) -> Any:
        return value


class SerialBackend:
    def __init__(self) -> None:
        self._members: list[SerialHandle] = []

    def spawn(self, slot: Slot) -> ActorHandle:
        self._members.append(SerialHandle(slot))
        return self._members[-1]

    def stop(self, member: ActorHandle) -> None:
        assert isinstance(member, SerialHandle)
        self._members.remove(member)
        if member.guest is not None:
            member.guest.close()

    def trace(self, slot: Slot) -> Future[Trace]:
        outcome: Future[Trace] = Future()
        outcome.set_result(Trace(None, [], alive=True, busy=True))  # a debugger may hold a call for as long as it likes
        return outcome

    def close(self) -> None:
        for member in list(self._members):
            self.stop(member)
