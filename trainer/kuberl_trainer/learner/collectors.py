"""Collectors bring fragments to a rank's algorithm, from its own environments, a dataset or rollout workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field, replace
from math import ceil, inf
from time import monotonic, perf_counter, sleep
from typing import Any

from kuberl_trainer.algorithms.base import Algorithm
from kuberl_trainer.common.errors import ENVIRONMENT_ERROR, STALLED, RunError, run_error
from kuberl_trainer.common.messages import (
    Attributes,
    ExplorationContext,
    SampleResult,
    WeightsId,
    WorkerApi,
    WorkerFault,
)
from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.common.rpc import ActorHandle
from kuberl_trainer.envs.base import BatchedEnv, Environments
from kuberl_trainer.envs.spaces import difference
from kuberl_trainer.fragment import Batch
from kuberl_trainer.games.sampler import GameSampler
from kuberl_trainer.hardware.devices import HOST, Uploader, to_array
from kuberl_trainer.rollout.players import BatchPlayer
from kuberl_trainer.rollout.sampler import Sampler

_MAX_SAMPLING_SECONDS = 0.25  # so that a slow environment holds up neither the other ranks nor the driver
_STRAGGLER_FACTOR, _STRAGGLER_SECONDS = 5, 1.0
_FLUSH_SECONDS = 1.0
_REMOVED_WORKER_SECONDS = 60


class Collector(ABC):
    """A source of fragments. It asks for them only while the algorithm has room.

    A source that has no steps on their way between calls implements only `collect`.
    """

    def __init__(self, algorithm: Algorithm[Any]) -> None:
        self.algorithm, self.tally = algorithm, algorithm.tally
        self.attributes: Attributes = {}
        self.faults: list[WorkerFault] = []

    @abstractmethod
    def collect(self, timeout: float) -> None:
        """Request fragments, and ingest the finished ones. If the algorithm cannot train, wait up to `timeout`."""

    def flush(self) -> None:
        """Ingest the steps that are still on their way, or count them as discarded."""
        self.drop_pending()

    def drop_pending(self) -> None:  # noqa: B027
        """Count the steps that are still on their way as discarded."""

    def count_lost(self, steps: int) -> None:
        """Count a fragment that never came. How far its sampler got is not known, so all of it counts as discarded."""
        self.tally.count("sampled_steps", steps)
        self.tally.count("discarded_steps", steps)


class DatasetCollector(Collector):
    """Reads on through a dataset that is too large for the algorithm to hold."""

    def __init__(self, algorithm: Algorithm[Any], fragments: Iterator[Batch]) -> None:
        super().__init__(algorithm)
        self._fragments = fragments

    def collect(self, timeout: float) -> None:
        started = perf_counter()
        while self.algorithm.room() > 0:
            self.algorithm.ingest(next(self._fragments))
        self.tally.count("transfer_seconds", perf_counter() - started)


class LocalCollector(Collector):
    """Samples in the rank's own process, on its device and with its live weights."""

    def __init__(
        self,
        algorithm: Algorithm[Any],
        env: Environments,
        rebuild: Callable[[], Environments],
        make_teacher: Callable[[BatchedEnv], BatchPlayer | None] = lambda env: None,
    ) -> None:
        super().__init__(algorithm)
        self._rebuild, self._make_teacher = rebuild, make_teacher
        self._sampler = self._sampler_of(env)

    def _sampler_of(self, env: Environments) -> Sampler | GameSampler:
        setup = self.algorithm.setup
        env.arrange_like(setup.spaces)
        if env.spaces != setup.spaces:
            raise run_error(
                ENVIRONMENT_ERROR,
                f"The environment's spaces differ between copies: {difference(setup.spaces, env.spaces)}.",
            )
        return self._build_sampler(env)

    def _build_sampler(self, env: Environments) -> Sampler | GameSampler:
        assert isinstance(env, BatchedEnv)
        algorithm, setup, teacher = self.algorithm, self.algorithm.setup, self._make_teacher(env)
        return Sampler(env, algorithm.policy, setup.device, setup.compiler, algorithm.ingests_on_host, teacher)

    def _sample(self, context: ExplorationContext, deadline: float) -> list[Batch]:
        algorithm, sampler = self.algorithm, self._sampler
        assert isinstance(sampler, Sampler)
        algorithm.policy.exploration_context, sampler.version = context, algorithm.sampling_version
        if algorithm.takes_uneven_fragments:
            return sampler.sample_all(algorithm.fragment_length, deadline)
        fragment = sampler.sample(algorithm.fragment_length, deadline)
        return [] if fragment is None else [fragment]

    def collect(self, timeout: float) -> None:
        algorithm, sampler = self.algorithm, self._sampler
        ranks, samplers = algorithm.collectives, algorithm.setup.samplers
        samplers.num_envs, samplers.remote = sampler.env.count, False
        if algorithm.room() <= 0:
            sleep(0 if algorithm.ready() else timeout)
            return
        sampler.env.set_attributes(self.attributes)
        context, started = ExplorationContext(ranks.rank, ranks.size, algorithm.clock.env_steps), perf_counter()
        try:
            fragments = self._sample(context, started + _MAX_SAMPLING_SECONDS)
        except RunError as error:
            # A simulator on a device may not survive being built twice.
            if error.reason != ENVIRONMENT_ERROR or not error.retryable or sampler.env.spaces.tensors:
                raise
            self.faults.append(WorkerFault(None, error))
            self.flush()
            self.count_lost(algorithm.fragment_length * samplers.num_envs)
            self._sampler = self._sampler_of(self._rebuild())
            return
        self.tally.count("waiting_seconds", perf_counter() - started)
        self._ingest(fragments)

    def flush(self) -> None:
        if self.algorithm.takes_uneven_fragments:
            self._ingest(self._sampler.take_unfinished())
        else:
            self.drop_pending()

    def drop_pending(self) -> None:
        self._sampler.drop_unfinished()
        self.tally.absorb(self._sampler.env.tally.take())

    def _ingest(self, fragments: list[Batch]) -> None:
        self.tally.absorb(self._sampler.env.tally.take())
        started = perf_counter()
        for fragment in fragments:
            self.algorithm.ingest(fragment)
        self.tally.count("transfer_seconds", perf_counter() - started)


@dataclass
class WorkerState:
    """One worker, and its pending requests, oldest first, each with its number of steps."""

    handle: ActorHandle[WorkerApi]
    requests: list[tuple[Future[SampleResult], int]] = field(default_factory=list)
    version: int = -1
    weights: frozenset[WeightsId] = frozenset()
    """The weights that it holds, if it plays games. Otherwise `version` says that."""
    since: float = 0.0
    """When it began the oldest request."""
    turn: int = 0
    attributes: Attributes = field(default_factory=dict)


class RemoteCollector(Collector):
    """Requests fragments from rollout workers. It sends weights with a request only when they have changed."""

    def __init__(self, algorithm: Algorithm[Any]) -> None:
        super().__init__(algorithm)
        self.envs_per_worker, self.all_workers, self.deadline_seconds = 1, 1, inf
        self._workers: dict[int, WorkerState] = {}
        self._removed: list[WorkerState] = []
        """Workers that the job no longer uses, and that may yet answer their last requests."""
        self._uploader = Uploader(HOST if algorithm.ingests_on_host else algorithm.setup.device)
        self._weights: tuple[int, Any] = (-1, None)
        self._usual_seconds, self._waited, self._turn, self._steps_wanted = 0.0, 0.0, 0, inf

    def set_workers(self, handles: dict[int, ActorHandle[WorkerApi]]) -> None:
        for key in self._workers.keys() - handles.keys():
            self._removed.append(replace(self._workers[key], since=monotonic()))
        self._workers = {key: self._workers.get(key) or WorkerState(handle) for key, handle in handles.items()}

    def collect(self, timeout: float) -> None:
        started, self._waited = monotonic(), 0.0
        samplers = self.algorithm.setup.samplers
        samplers.num_envs, samplers.remote = max(len(self._workers), 1) * self.envs_per_worker, True
        self._steps_wanted = self._share_of_budget()
        self._receive()
        self._send_requests()
        if not self.algorithm.ready():
            self._waited += self._wait(timeout)
            self._receive()
            self._send_requests()
        self.tally.count("waiting_seconds", self._waited)
        self.tally.count("transfer_seconds", monotonic() - started - self._waited)

    def flush(self) -> None:
        wait(self._pending(), _FLUSH_SECONDS)
        self._receive()
        self._drop_requests()

    def drop_pending(self) -> None:
        wait(self._pending(), _FLUSH_SECONDS)
        self._drop_requests()

    def _pending(self) -> list[Future[SampleResult]]:
        return [request for worker in (*self._workers.values(), *self._removed) for request, _ in worker.requests]

    def _drop_requests(self) -> None:
        for worker in (*self._workers.values(), *self._removed):
            for request, steps in worker.requests:
                finished = request.done() and request.exception() is None
                self.count_lost(request.result().tally.totals["sampled_steps"] if finished else steps)
            worker.requests.clear()

    def _share_of_budget(self) -> float:
        """Steps for a replay buffer count as they arrive, so any beyond the job's budget would be thrown away."""
        clock = self.algorithm.clock
        if not self.algorithm.takes_uneven_fragments or clock.env_steps_budget is None:
            return inf
        return ceil((clock.env_steps_budget - clock.env_steps) / self.algorithm.collectives.size)

    def _wait(self, seconds: float) -> float:
        started = monotonic()
        if oldest := [worker.requests[0][0] for worker in self._workers.values() if worker.requests]:
            wait(oldest, seconds, FIRST_COMPLETED)
        else:
            sleep(seconds)
        return monotonic() - started

    def _send_requests(self) -> None:
        # A straggler's requests take up no room, so that the other workers make up for it.
        overdue = monotonic() - max(_STRAGGLER_SECONDS, _STRAGGLER_FACTOR * self._usual_seconds)
        workers = [worker for worker in self._workers.values() if not worker.requests or worker.since > overdue]
        length = self.algorithm.fragment_length
        requested = sum(steps for worker in workers for _, steps in worker.requests)
        room = min(self.algorithm.room(), self._steps_wanted) - requested
        while room > 0 and workers:
            worker = min(workers, key=lambda worker: (len(worker.requests), worker.turn))
            if len(worker.requests) >= self.algorithm.orders_ahead:
                return
            if not worker.requests:
                worker.since = monotonic()
            steps = length * self.envs_per_worker
            context = ExplorationContext(worker.handle.slot.number, self.all_workers, self.algorithm.clock.env_steps)
            changed_attributes = None if worker.attributes == self.attributes else self.attributes
            worker.attributes, asked_at = self.attributes, monotonic()
            request = self._ask(worker, context, changed_attributes)
            if request.done():  # with --serial, the call itself samples
                self._waited += monotonic() - asked_at
            worker.requests.append((request, steps))
            self._turn += 1
            worker.turn, room = self._turn, room - steps

    def _ask(
        self, worker: WorkerState, context: ExplorationContext, attributes: Attributes | None
    ) -> Future[SampleResult]:
        length, version = self.algorithm.fragment_length, self.algorithm.sampling_version
        weights, worker.version = None if worker.version == version else self._shared_weights(worker.handle), version
        return worker.handle.call(WorkerApi.sample, length, version, weights, context, attributes)

    def _shared_weights(self, handle: ActorHandle[WorkerApi]) -> Any:
        if self._weights[0] != (version := self.algorithm.sampling_version):
            self._weights = -1, None  # so that the new weights can reuse the old ones' place in the object store
            self._weights = version, handle.share(to_array(self.algorithm.sampling_weights()), len(self._workers))
        return self._weights[1]

    def _receive(self) -> None:
        for key, worker in list(self._workers.items()):
            if error := self._receive_from(worker, self.deadline_seconds):
                self.faults.append(WorkerFault(key, error.at(**worker.handle.slot.place)))
                del self._workers[key]
        self._removed = [
            worker
            for worker in self._removed
            if not self._receive_from(worker, _REMOVED_WORKER_SECONDS) and worker.requests
        ]

    def _receive_from(self, worker: WorkerState, deadline_seconds: float) -> RunError | None:
        """Ingest the worker's finished fragments. If it has failed, return its error."""
        try:
            while worker.requests and worker.requests[0][0].done():
                finished = worker.requests[0][0].result()
                del worker.requests[0]
                self._accept(*finished)
                worker.since = monotonic()
            if worker.requests and monotonic() - worker.since > deadline_seconds:
                message = f"No fragment came within rollout.fragmentDeadlineSeconds ({deadline_seconds})."
                raise run_error(STALLED, message, retryable=True)
        except RunError as error:
            self.count_lost(sum(steps for _, steps in worker.requests))
            return error
        return None

    def _accept(self, fragments: list[Any], tally: MetricAccumulator, seconds: float) -> None:
        self._usual_seconds += (seconds - self._usual_seconds) * (0.1 if self._usual_seconds else 1)
        self.tally.absorb(tally)
        for fragment in fragments:
            with self._uploader.copying() as upload:
                batch = fragment.map(upload)
            self.algorithm.ingest(batch)
            self._steps_wanted -= fragment.steps
