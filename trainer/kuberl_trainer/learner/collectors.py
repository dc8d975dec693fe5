"""A rank's source of fragments."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from math import ceil, inf
from time import monotonic, perf_counter, sleep
from typing import Any

from kuberl_trainer.algorithms.base import Algorithm
from kuberl_trainer.algorithms.off_policy import OffPolicy
from kuberl_trainer.common.errors import ENVIRONMENT_ERROR, STALLED, RunError, run_error
from kuberl_trainer.common.messages import Attributes, ExplorationContext, WorkerFault
from kuberl_trainer.common.rpc import ActorHandle
from kuberl_trainer.envs.base import BatchedEnv
from kuberl_trainer.envs.spaces import difference
from kuberl_trainer.fragment import Batch
from kuberl_trainer.hardware.devices import HOST, Uploader, to_array
from kuberl_trainer.rollout.sampler import Sampler


class Collector(ABC):
    def __init__(self, algorithm: Algorithm[Any]) -> None:
        self.algorithm, self.tally = algorithm, algorithm.tally
        self.fills_replay = isinstance(algorithm, OffPolicy)
        """A replay buffer takes fragments of any shape, so no step has to be dropped to make them even."""
        self.attributes: Attributes = {}
        self.faults: list[WorkerFault] = []

    @abstractmethod
    def exchange(self, patience: float) -> None:
        """Put the algorithm's room to use, and hand it what is finished. If it cannot train yet, wait a little."""

    @abstractmethod
    def flush(self) -> None:
        """Hand the algorithm the steps that are still on their way, or count them as dropped."""

    @abstractmethod
    def drop_pending(self) -> None:
        """Count the steps that are still on their way as dropped."""

    def count_lost(self, steps: int) -> None:
        """For a fragment that never came. How far its sampler got is not known, so all of it counts as dropped."""
        self.tally.count("sampled_steps", steps)
        self.tally.count("discarded_steps", steps)


_LONGEST_TURN = 0.25  # so that a slow environment holds up neither the other ranks nor the driver


class LocalCollector(Collector):
    def __init__(self, algorithm: Algorithm[Any], env: BatchedEnv, rebuild: Callable[[], BatchedEnv]) -> None:
        super().__init__(algorithm)
        self._rebuild = rebuild
        self._sampler = self._sampler_of(env)

    def _sampler_of(self, env: BatchedEnv) -> Sampler:
        setup = self.algorithm.setup
        env.arrange_like(setup.spaces)
        if env.spaces != setup.spaces:
            raise run_error(
                ENVIRONMENT_ERROR, f"Its spaces differ between copies: {difference(setup.spaces, env.spaces)}."
            )
        return Sampler(env, self.algorithm.policy, setup.device, setup.compiler)

    def exchange(self, patience: float) -> None:
        algorithm, sampler = self.algorithm, self._sampler
        ranks, algorithm.envs_feeding, algorithm.fed_by_workers = algorithm.collectives, sampler.env.count, False
        algorithm.policy.briefing = ExplorationContext(ranks.rank, ranks.size, algorithm.clock.env_steps)
        if algorithm.room() <= 0:
            sleep(0 if algorithm.ready() else patience)
            return
        sampler.env.set_attributes(self.attributes)
        sampler.version, started = algorithm.sampling_version, perf_counter()
        sample = sampler.sample_all if self.fills_replay else self._sample_evenly
        try:
            fragments = sample(algorithm.fragment_length, started + _LONGEST_TURN)
        except RunError as error:
            # A simulator on a device may not survive being built twice.
            if error.reason != ENVIRONMENT_ERROR or not error.retryable or sampler.env.spaces.tensors:
                raise
            self.faults.append(WorkerFault(None, error))
            self.flush()
            self.count_lost(algorithm.fragment_length * algorithm.envs_feeding)
            self._sampler = self._sampler_of(self._rebuild())
            return
        self.tally.count("waiting_seconds", perf_counter() - started)
        self._hand_over(fragments)

    def flush(self) -> None:
        if self.fills_replay:
            self._hand_over(self._sampler.take_unfinished())
        else:
            self.drop_pending()

    def drop_pending(self) -> None:
        self._sampler.drop_unfinished()
        self.tally.absorb(self._sampler.env.tally.take())

    def _sample_evenly(self, length: int, deadline: float) -> list[Batch]:
        fragment = self._sampler.sample(length, deadline)
        return [] if fragment is None else [fragment]

    def _hand_over(self, fragments: list[Batch]) -> None:
        self.tally.absorb(self._sampler.env.tally.take())
        started = perf_counter()
        for fragment in fragments:
            self.algorithm.ingest(fragment)
        self.tally.count("transfer_seconds", perf_counter() - started)


_STRAGGLER_FACTOR, _STRAGGLER_SECONDS = 5, 1.0
_FLUSH_SECONDS = 1.0
_REMOVED_WORKER_SECONDS = 60


@dataclass
class _Line:
    """The orders that one worker has yet to fill, oldest first, each with its number of steps."""

    member: ActorHandle
    orders: list[tuple[Future[Any], int]] = field(default_factory=list)
    version: int = -1
    since: float = 0.0
    """When it began on the oldest order."""
    turn: int = 0
    attributes: Attributes = field(default_factory=dict)


class RemoteCollector(Collector):
    def __init__(self, algorithm: Algorithm[Any]) -> None:
        super().__init__(algorithm)
        self.envs_per_worker, self.all_workers, self.deadline_seconds = 1, 1, inf
        self._lines: dict[int, _Line] = {}
        self._removed: list[_Line] = []
        """Workers that the job no longer uses, and that may yet fill their last orders."""
        self._uploader = Uploader(HOST if algorithm.ingests_on_host else algorithm.setup.device)
        self._weights: tuple[int, Any] = (-1, None)
        self._usual_seconds, self._waited, self._turn, self._steps_wanted = 0.0, 0.0, 0, inf

    def use(self, workers: dict[int, ActorHandle]) -> None:
        for key in self._lines.keys() - workers.keys():
            self._removed.append(replace(self._lines[key], since=monotonic()))
        self._lines = {key: self._lines.get(key) or _Line(member) for key, member in workers.items()}

    def exchange(self, patience: float) -> None:
        started, self._waited = monotonic(), 0.0
        self.algorithm.envs_feeding = max(len(self._lines), 1) * self.envs_per_worker
        self.algorithm.fed_by_workers, self._steps_wanted = True, self._share_of_budget()
        self._receive()
        self._order()
        if not self.algorithm.ready():
            self._waited += self._wait(patience)
            self._receive()
            self._order()
        self.tally.count("waiting_seconds", self._waited)
        self.tally.count("transfer_seconds", monotonic() - started - self._waited)

    def flush(self) -> None:
        wait(self._pending(), _FLUSH_SECONDS)
        self._receive()
        self._drop_orders()

    def drop_pending(self) -> None:
        wait(self._pending(), _FLUSH_SECONDS)
        self._drop_orders()

    def _pending(self) -> list[Future[Any]]:
        return [order for line in (*self._lines.values(), *self._removed) for order, _ in line.orders]

    def _drop_orders(self) -> None:
        for line in (*self._lines.values(), *self._removed):
            for order, steps in line.orders:
                filled = order.done() and order.exception() is None
                self.count_lost(order.result()[1].totals["sampled_steps"] if filled else steps)
            line.orders.clear()

    def _share_of_budget(self) -> float:
        """Steps for a replay buffer count as they arrive, so any beyond the job's budget would be thrown away."""
        clock = self.algorithm.clock
        if not self.fills_replay or clock.env_steps_budget is None:
            return inf
        return ceil((clock.env_steps_budget - clock.env_steps) / self.algorithm.collectives.size)

    def _wait(self, seconds: float) -> float:
        started = monotonic()
        if oldest := [line.orders[0][0] for line in self._lines.values() if line.orders]:
            wait(oldest, seconds, FIRST_COMPLETED)
        else:
            sleep(seconds)
        return monotonic() - started

    def _order(self) -> None:
        # A straggler's orders hold no credit, so that the other workers make up for it.
        overdue = monotonic() - max(_STRAGGLER_SECONDS, _STRAGGLER_FACTOR * self._usual_seconds)
        lines = [line for line in self._lines.values() if not line.orders or line.since > overdue]
        length = self.algorithm.fragment_length
        on_order = sum(steps for line in lines for _, steps in line.orders)
        credit = min(self.algorithm.room(), self._steps_wanted) - on_order
        while credit > 0 and lines:
            line = min(lines, key=lambda line: (len(line.orders), line.turn))
            if len(line.orders) >= self.algorithm.orders_ahead:
                return
            if not line.orders:
                line.since = monotonic()
            version, steps = self.algorithm.sampling_version, length * self.envs_per_worker
            weights = None if line.version == version else self._shared_weights(line.member)
            briefing = ExplorationContext(line.member.slot.number, self.all_workers, self.algorithm.clock.env_steps)
            asked_at, news = monotonic(), None if line.attributes == self.attributes else self.attributes
            order, line.attributes = (
                line.member.call("sample", length, version, weights, briefing, news),
                self.attributes,
            )
            if order.done():  # with --serial, the call itself samples
                self._waited += monotonic() - asked_at
            line.orders.append((order, steps))
            self._turn += 1
            line.version, line.turn, credit = version, self._turn, credit - steps

    def _shared_weights(self, member: ActorHandle) -> Any:
        if self._weights[0] != (version := self.algorithm.sampling_version):
            self._weights = version, member.share(to_array(self.algorithm.sampling_weights()), len(self._lines))
        return self._weights[1]

    def _receive(self) -> None:
        for key, line in list(self._lines.items()):
            if error := self._receive_from(line, self.deadline_seconds):
                self.faults.append(WorkerFault(key, error.at(**line.member.slot.place)))
                del self._lines[key]
        self._removed = [
            line for line in self._removed if not self._receive_from(line, _REMOVED_WORKER_SECONDS) and line.orders
        ]

    def _receive_from(self, line: _Line, deadline_seconds: float) -> RunError | None:
        """Take in the worker's filled orders. If it has failed, return its error."""
        try:
            while line.orders and line.orders[0][0].done():
                filled = line.orders[0][0].result()
                del line.orders[0]
                self._accept(*filled)
                line.since = monotonic()
            if line.orders and monotonic() - line.since > deadline_seconds:
                message = f"No fragment came within rollout.fragmentDeadlineSeconds ({deadline_seconds})."
                raise run_error(STALLED, message, retryable=True)
        except RunError as error:
            self.count_lost(sum(steps for _, steps in line.orders))
            return error
        return None

    def _accept(self, fragments: list[Any], tally: Any, seconds: float) -> None:
        self._usual_seconds += (seconds - self._usual_seconds) * (0.1 if self._usual_seconds else 1)
        self.tally.absorb(tally)
        for fragment in fragments:
            with self._uploader.copying() as upload:
                batch = fragment.map(upload)
            self.algorithm.ingest(batch)
            self._steps_wanted -= fragment.steps
