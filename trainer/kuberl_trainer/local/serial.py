"""`--serial`: every actor runs in this process, in turn, so that a debugger can step through it."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import torch

from kuberl_trainer.common.errors import from_exception
from kuberl_trainer.common.rpc import CLASS_OF_ROLE, ActorHandle, Slot, Trace
from kuberl_trainer.common.user_code import load_callable


class SerialHandle:
    def __init__(self, slot: Slot) -> None:
        self.slot, self._threads = slot, slot.threads
        self.actor: Any = None

    def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
        outcome: Future[Any] = Future()
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        try:
            self.actor = self.actor or load_callable(CLASS_OF_ROLE[self.slot.role])(self.slot)
            outcome.set_result(getattr(self.actor, method.__name__)(*args, **kwargs))
        except Exception as error:
            outcome.set_exception(from_exception(error, "TrainingError", retryable=True))
        self._threads = torch.get_num_threads()
        return outcome

    def share(self, value: Any, receivers: int) -> Any:
        return value


class SerialBackend:
    def __init__(self) -> None:
        self._handles: list[SerialHandle] = []

    def spawn(self, slot: Slot) -> ActorHandle[Any]:
        self._handles.append(SerialHandle(slot))
        return self._handles[-1]

    def stop(self, handle: ActorHandle[Any]) -> None:
        assert isinstance(handle, SerialHandle)
        self._handles.remove(handle)
        if handle.actor is not None:
            handle.actor.close()

    def trace(self, slot: Slot) -> Future[Trace]:
        outcome: Future[Trace] = Future()
        outcome.set_result(Trace(None, [], alive=True, busy=True))  # a debugger may hold a call for as long as it likes
        return outcome

    def close(self) -> None:
        for handle in list(self._handles):
            self.stop(handle)
