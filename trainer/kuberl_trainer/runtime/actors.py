"""Ranks, workers and the evaluator as Ray actors."""

import logging
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from threading import Thread
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from kuberl_trainer.common.errors import PROCESS_DIED, RunError, from_exception, run_error
from kuberl_trainer.common.rpc import CLASS_OF_ROLE, ActorHandle, Slot, Trace
from kuberl_trainer.common.user_code import load_callable
from kuberl_trainer.runtime.output import send_output_to_relay
from kuberl_trainer.runtime.stopping import STOP_SECONDS, GracefulExit, stop_process
from kuberl_trainer.runtime.traces import leave_traces, read_trace

_LARGEST_INLINE_BYTES = 90_000  # Ray sends arguments below 100 KB with the call itself
_SECONDS_FOR_AN_IDLE_ACTOR = 0.5
_SECONDS_TO_START_A_TASK = 3
log = logging.getLogger(__name__)


class ActorWrapper:
    """The Ray actor that holds a learner, a worker or the evaluator.

    It returns errors and does not raise them, since Ray would wrap them in its own traceback and log them twice.
    """

    def __init__(self, slot: Slot) -> None:
        send_output_to_relay()
        logging.basicConfig(stream=sys.stderr, format=f"{slot.role} {slot.number}: %(message)s", force=True)
        self._actor: Any = None
        stop_process(f"{slot.role}-{slot.number}.*")  # its predecessor may hold a licence that this one needs
        self._exit = GracefulExit(slot, self._close)
        leave_traces(slot)
        try:
            self._actor = load_callable(CLASS_OF_ROLE[slot.role])(slot)
        except Exception as error:
            self._actor = from_exception(error, "StartError", retryable=False)

    def pid(self) -> int:
        return os.getpid()

    def exit(self) -> None:
        self._exit.exit()

    def _close(self) -> None:
        if not isinstance(self._actor, RunError | None):
            self._actor.close()

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._exit.run(lambda: self._call(method, *args, **kwargs))

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        if isinstance(self._actor, RunError):
            return self._actor
        try:
            return getattr(self._actor, method)(*args, **kwargs)
        except (Exception, SystemExit) as error:
            return from_exception(error, "TrainingError", retryable=True)


def _stop_on_its_node(name: str) -> None:
    send_output_to_relay()  # for the warning if it has to be killed
    stop_process(name)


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
class RayHandle:
    slot: Slot
    actor: Any

    def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
        return _future(self.actor.call.remote(method.__name__, *args, **kwargs))

    def share(self, value: Any, receivers: int) -> Any:
        """Put it in the object store, from which each node fetches it once for all of its workers."""
        return value if getattr(value, "nbytes", sys.maxsize) * receivers <= _LARGEST_INLINE_BYTES else ray.put(value)


class RayBackend:
    def __init__(self) -> None:
        self._wrapper: Any = ray.remote(ActorWrapper)
        self._read_trace: Any = ray.remote(max_retries=0)(read_trace)
        self._stop_process: Any = ray.remote(max_retries=0)(_stop_on_its_node)
        self._pids: dict[RayHandle, Future[int]] = {}
        """Each future is done once its actor has started."""
        self._stopping: list[Thread] = []

    def spawn(self, slot: Slot) -> ActorHandle[Any]:
        actor = self._wrapper.options(**_on_node_of(slot)).remote(slot)
        self._pids[handle := RayHandle(slot, actor)] = _future(actor.pid.remote())
        return handle

    def stop(self, handle: ActorHandle[Any]) -> None:
        assert isinstance(handle, RayHandle)
        (thread := Thread(target=self._stop, args=({handle: self._pids.pop(handle)},), daemon=True)).start()
        self._stopping = [*filter(Thread.is_alive, self._stopping), thread]

    def close(self) -> None:
        pids, self._pids = self._pids, {}
        self._stop(pids)
        for thread in self._stopping:
            thread.join(STOP_SECONDS + _SECONDS_TO_START_A_TASK)

    def _stop(self, pids: dict[RayHandle, Future[int]]) -> None:
        """Have each close its environments and exit. One that has not started has none, and is only killed."""
        started = [handle for handle, pid in pids.items() if pid.done() and not pid.exception()]
        exits = {_future(handle.actor.exit.remote()): handle for handle in started}
        for busy in wait(exits, _SECONDS_FOR_AN_IDLE_ACTOR).not_done:
            slot, pid = exits[busy].slot, pids[exits[busy]].result()
            self._stop_process.options(**_on_node_of(slot)).remote(f"{slot.role}-{slot.number}.{pid}")
        for late in wait(exits, STOP_SECONDS + _SECONDS_TO_START_A_TASK).not_done:
            slot = exits[late].slot
            log.warning("%s %d: It did not answer in time, so its environments may be open.", slot.role, slot.number)
        for handle in pids:
            ray.kill(handle.actor)

    def trace(self, slot: Slot) -> Future[Trace]:
        return _future(self._read_trace.options(**_on_node_of(slot)).remote(slot))


def _on_node_of(slot: Slot) -> dict[str, Any]:
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(slot.host, soft=False)}
