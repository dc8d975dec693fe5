"""`--serial`: every member in this process, called in turn, so that a debugger sees it all."""

from concurrent.futures import Future
from typing import Any

import torch

from kuberl_trainer.driving.crew import CLASS_OF_ROLE, Trace
from kuberl_trainer.failures import from_exception
from kuberl_trainer.members import Member, Seat
from kuberl_trainer.user_code import load_callable


class SerialMember:
    def __init__(self, seat: Seat) -> None:
        self.seat, self._threads = seat, seat.threads
        self.guest: Any = None

    def call(self, method: str, *args: Any) -> Future[Any]:
        outcome: Future[Any] = Future()
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        try:
            self.guest = self.guest or load_callable(CLASS_OF_ROLE[self.seat.role])(self.seat)
            outcome.set_result(getattr(self.guest, method)(*args))
        except Exception as error:
            outcome.set_exception(from_exception(error, "TrainingError", retryable=True))
        self._threads = torch.get_num_threads()
        return outcome

    def share(self, value: Any, takers: int) -> Any:
        return value


class SerialCrew:
    def __init__(self) -> None:
        self._members: list[SerialMember] = []

    def hire(self, seat: Seat) -> Member:
        self._members.append(SerialMember(seat))
        return self._members[-1]

    def dismiss(self, member: Member) -> None:
        assert isinstance(member, SerialMember)
        self._members.remove(member)
        if member.guest is not None:
            member.guest.close()

    def examine(self, seat: Seat) -> Future[Trace]:
        outcome: Future[Trace] = Future()
        outcome.set_result(Trace(None, [], alive=True, busy=True))  # a debugger may hold a call for as long as it likes
        return outcome

    def close(self) -> None:
        for member in list(self._members):
            self.dismiss(member)
