"""Ranks, workers and the evaluator as Ray actors."""

import logging
import sys
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kuberl_trainer.driving.crew import CLASS_OF_ROLE, Trace
from kuberl_trainer.failures import PROCESS_DIED, RunError, from_exception, run_error
from kuberl_trainer.members import Member, Seat
from kuberl_trainer.runtime.output import send_output_to_relay
from kuberl_trainer.runtime.traces import leave_traces, read_trace
from kuberl_trainer.user_code import load_callable

_LARGEST_INLINE_BYTES = 90_000  # Ray sends arguments below 100 KB with the call itself


class Host:
    """Errors are returned, not raised: Ray would wrap them in a traceback of its own, and log them twice."""

    def __init__(self, seat: Seat) -> None:
        send_output_to_relay()
        leave_traces(seat)
        logging.basicConfig(stream=sys.stderr, format=f"{seat.role} {seat.number}: %(message)s", force=True)
        self._seat = seat
        try:
            self._guest = load_callable(CLASS_OF_ROLE[seat.role])(seat)
        except Exception as error:
            self._guest = from_exception(error, "StartError", retryable=False)

    def call(self, method: str, *args: Any) -> Any:
        if isinstance(self._guest, RunError):
            return self._guest
        try:
            return getattr(self._guest, method)(*args)
        except (Exception, SystemExit) as error:
            return from_exception(error, "TrainingError", retryable=True)


def _future(reference: Any) -> Future[Any]:
    outcome: Future[Any] = Future()

    def settle(call: Future[Any]) -> None:
        if (lost := call.exception()) is not None:
            outcome.set_exception(run_error(PROCESS_DIED, str(lost), retryable=True))
        elif isinstance(call.result(), RunError):
            outcome.set_exception(call.result())
        else:
            outcome.set_result(call.result())

    reference.future().add_done_callback(settle)
    return outcome


@dataclass(eq=False)
class RayMember:
    seat: Seat
    actor: Any

    def call(self, method: str, *args: Any) -> Future[Any]:
        return _future(self.actor.call.remote(method, *args))

    def share(self, value: Any, takers: int) -> Any:
        """From the object store, a node fetches it once for all its workers, from any node that has it."""
        return value if getattr(value, "nbytes", sys.maxsize) * takers <= _LARGEST_INLINE_BYTES else ray.put(value)


class RayCrew:
    def __init__(self) -> None:
        self._host: Any = ray.remote(Host)
        self._read_trace: Any = ray.remote(max_retries=0)(read_trace)
        self._members: set[RayMember] = set()

    def hire(self, seat: Seat) -> Member:
        self._members.add(member := RayMember(seat, self._host.options(**_on_node_of(seat)).remote(seat)))
        return member

    def dismiss(self, member: Member) -> None:
        assert isinstance(member, RayMember)
        self._members.remove(member)
        ray.kill(member.actor)

    def close(self) -> None:
        for member in list(self._members):
            self.dismiss(member)

    def examine(self, seat: Seat) -> Future[Trace]:
        return _future(self._read_trace.options(**_on_node_of(seat)).remote(seat))


def _on_node_of(seat: Seat) -> dict[str, Any]:
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(seat.host, soft=False)}
