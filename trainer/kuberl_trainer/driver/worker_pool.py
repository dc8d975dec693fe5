"""Keeps a working sampler in every rollout slot."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from time import monotonic

from kuberl_api.report import Failure
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.errors import ENVIRONMENT_ERROR, PROCESS_DIED, STALLED, RunError, run_error
from kuberl_trainer.common.rpc import ActorBackend, ActorHandle, Slot, SlotProvider, Trace, collect_traces, with_trace
from kuberl_trainer.spaces import Spaces

_INQUEST_SECONDS = 120


@dataclass
class _PoolEntry:
    key: int
    member: ActorHandle
    envs: int
    starting: Future[Spaces] | None
    since: float
    inquest: tuple[RunError, Future[Trace]] | None = None


class WorkerPool:
    def __init__(
        self, backend: ActorBackend, slot_provider: SlotProvider, restarts: "RestartBudget", first_step: int
    ) -> None:
        self._backend, self._slot_provider, self._restarts, self._first_step = (
            backend,
            slot_provider,
            restarts,
            first_step,
        )
        self._posts: dict[Slot, _PoolEntry] = {}
        self._keys, self._lives = count(), Counter[int]()
        self.spaces: Spaces | None = None
        self.resumed_spaces: Spaces | None = None
        """Those of the checkpoint, whose order of parts the job keeps. Otherwise the first copy's order holds."""

    def working(self) -> dict[int, ActorHandle]:
        posts = sorted(self._posts.values(), key=lambda post: post.member.slot.number)
        return {post.key: post.member for post in posts if post.starting is None and post.inquest is None}

    @property
    def changing(self) -> bool:
        return len(self.working()) < len(self._posts)

    def poll(self, spec: JobSpec) -> None:
        slots = dict.fromkeys(self._slot_provider.slots("rollout", spec))
        for slot, post in list(self._posts.items()):
            if slot not in slots or post.envs != spec.rollout.envs_per_worker:
                self._dismiss(post)
            elif post.inquest is not None:
                self._conclude(post, *post.inquest, spec)
            elif post.starting is not None:
                self._greet(post, post.starting, spec)
        for slot in slots:
            if slot not in self._posts:
                self._hire(slot, spec)

    def report(self, key: int, error: RunError, spec: JobSpec) -> None:
        for post in list(self._posts.values()):
            if post.key == key and post.inquest is None:
                self._fail(post, error, spec)

    def agree_on(self, spaces: Spaces) -> None:
        spaces = spaces.in_order_of(self.spaces or self.resumed_spaces)
        if self.spaces not in (None, spaces):
            assert self.spaces is not None
            message = f"Its spaces differ between copies: {self.spaces.summary()}, but also {spaces.summary()}."
            raise run_error(ENVIRONMENT_ERROR, message)
        self.spaces = spaces

    def _hire(self, slot: Slot, spec: JobSpec) -> None:
        member = self._backend.spawn(slot)
        starting = member.call("start", spec, (self._first_step, self._lives[slot.number]))
        self._lives[slot.number] += 1
        self._posts[slot] = _PoolEntry(next(self._keys), member, spec.rollout.envs_per_worker, starting, monotonic())

    def _greet(self, post: _PoolEntry, starting: Future[Spaces], spec: JobSpec) -> None:
        try:
            if starting.done():
                self.agree_on(starting.result())
                in_order = starting.result() == self.spaces
                post.starting = None if in_order else post.member.call("arrange_like", self.spaces)
            elif monotonic() - post.since > (deadline := spec.start_deadline_seconds):
                message = f"The worker did not start within startDeadlineSeconds ({deadline})."
                raise run_error(STALLED, message, retryable=True)
        except RunError as error:
            self._fail(post, error.at(**post.member.slot.place), spec)

    def _fail(self, post: _PoolEntry, error: RunError, spec: JobSpec) -> None:
        if error.reason in (PROCESS_DIED, STALLED):
            post.inquest, post.since = (error, self._backend.trace(post.member.slot)), monotonic()
        else:
            self._dismiss(post)
            self._restarts.spend(error, spec.rollout.max_restarts, monotonic())

    def _conclude(self, post: _PoolEntry, error: RunError, examination: Future[Trace], spec: JobSpec) -> None:
        """A worker that went down with its pod is not at fault, and its slot soon goes too."""
        answered = examination.done() and examination.exception() is None
        if answered or monotonic() - post.since > _INQUEST_SECONDS:
            self._dismiss(post)
            traced = with_trace(error, examination.result()) if answered else error
            self._restarts.spend(traced, spec.rollout.max_restarts, monotonic())

    def _dismiss(self, post: _PoolEntry) -> None:
        del self._posts[post.member.slot]
        self._backend.stop(post.member)


WINDOW_SECONDS = 600
log = logging.getLogger(__name__)


class RestartBudget:
    def __init__(self, on_restart: Callable[[Failure], None] = lambda failure: None) -> None:
        self.count, self._on_restart = 0, on_restart
        self.last: Failure | None = None
        self._recent: defaultdict[Hashable, list[tuple[float, RunError]]] = defaultdict(list)

    def spend(self, error: RunError, allowed: int, now: float) -> None:
        """Raises if the error would only repeat, or, with the first cause, if its process has failed too often."""
        if not error.retryable:
            raise error
        who = error.failure.role, error.failure.rank, error.failure.worker
        recent = self._recent[who] = [
            *(past for past in self._recent[who] if now - past[0] < WINDOW_SECONDS),
            (now, error),
        ]
        if len(recent) > allowed:
            raise recent[0][1]
        self.count, self.last = self.count + 1, error.failure
        self._on_restart(error.failure)
        what = (
            "the evaluator"
            if error.failure.role == "driver"
            else "a worker"
            if error.failure.role == "rollout"
            else "its sampler"
        )
        log.warning("Replacing %s (%d of %d in ten minutes) after: %s", what, len(recent), allowed, error)
        for frame in error.failure.frames[-1:]:
            log.warning("  %s", frame)


class StallDetector:
    def __init__(self, backend: ActorBackend, workers: WorkerPool, restarts: RestartBudget) -> None:
        self._backend, self._workers, self._restarts = backend, workers, restarts
        self.moved()

    def moved(self) -> None:
        self._since, self._restarts_then = monotonic(), self._restarts.count

    @contextmanager
    def not_counting(self) -> Iterator[None]:
        began_at = monotonic()
        yield
        self._since += monotonic() - began_at

    def check(self, spec: JobSpec, allowance_for_pods: int) -> None:
        seconds = spec.progress_deadline_seconds
        if monotonic() - self._since <= seconds:
            return
        # Workers that fail too seldom for rollout.maxRestarts may still never finish a fragment.
        if self._restarts.count > self._restarts_then and self._restarts.last is not None:
            raise RunError(STALLED, self._restarts.last, retryable=True)
        slots = [member.slot for member in self._workers.working().values()]
        if not slots and not self._workers.changing and monotonic() - self._since <= seconds + allowance_for_pods:
            return
        if not self._workers.changing and not any(
            trace.busy or trace.verdict for trace in collect_traces(self._backend, slots)
        ):
            cause = "No worker is sampling." if slots else "No rollout worker is ready."
            message = f"Nothing was sampled or learned for progressDeadlineSeconds ({seconds}). {cause}"
            raise run_error(STALLED, message, retryable=True).at(role="rollout")
        self._since = monotonic()
