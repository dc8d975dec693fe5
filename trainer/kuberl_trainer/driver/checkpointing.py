"""Decides when to checkpoint, and moves state between the ranks and the driver in pieces."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from time import monotonic
from typing import Any, Concatenate, Protocol
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from kuberl_api.plan import Plan
from kuberl_api.sizes import next_multiple
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.messages import LearnerApi, RestoreOptions, State, shard_owners, with_shards
from kuberl_trainer.common.pieces import Outline, Pending, empty_on_disk, outline_of, pieces_of
from kuberl_trainer.common.rpc import Arguments, Result
from kuberl_trainer.driver.evaluation import Evaluations
from kuberl_trainer.driver.learner_group import LearnerGroup
from kuberl_trainer.driver.metrics import RunMetrics
from kuberl_trainer.driver.writer import AsyncWriter
from kuberl_trainer.spaces import Spaces
from kuberl_trainer.storage.checkpoints import Checkpoint, CheckpointMetadata

_MAX_HELD_BYTES = 32 * 2**20


class _CallRank(Protocol):
    def __call__(
        self,
        rank: int,
        method: Callable[Concatenate[LearnerApi, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result: ...


class CheckpointManager:
    """Takes snapshots from the ranks, and gives them to the writer.

    It keeps one large snapshot in memory. While an evaluation or a write still needs that one, the next goes to a
    temporary file.
    """

    def __init__(
        self,
        learners: LearnerGroup,
        spaces: Spaces,
        metrics: RunMetrics,
        evaluations: Evaluations,
        writer: AsyncWriter,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self._learners, self._spaces, self._metrics = learners, spaces, metrics
        self._evaluations, self._writer, self._clock = evaluations, writer, clock
        self._arrays_in_memory: WeakValueDictionary[int, NDArray[Any]] = WeakValueDictionary()
        self._saved_at, self._last_milestone = clock(), self._counters
        self._saved_counters: tuple[int, int] | None = self._counters

    @property
    def _counters(self) -> tuple[int, int]:
        return self._metrics.env_steps, self._metrics.updates

    def due(self, spec: JobSpec) -> bool:
        return self._clock() - self._saved_at >= spec.checkpoint.every_seconds or self._at_milestone(spec)

    def next_milestone(self, spec: JobSpec) -> int | None:
        return next_multiple(spec.checkpoint.keep_every_env_steps, self._last_milestone[0])

    def next_milestone_update(self, spec: JobSpec) -> int | None:
        return next_multiple(spec.checkpoint.keep_every_updates, self._last_milestone[1])

    def _at_milestone(self, spec: JobSpec) -> bool:
        return self._metrics.has_reached(self.next_milestone(spec), self.next_milestone_update(spec))

    def invalidate(self) -> None:
        """Make a checkpoint due, even if nothing has been learned since the last one."""
        self._saved_counters, self._saved_at = None, -inf

    def snapshot(self) -> Checkpoint:
        """Fetch the state that the ranks share, which is enough to evaluate."""
        return self._with_metadata(self._fetch_shared(self._learners.one, self._memory_is_taken))

    def save(self, spec: JobSpec, for_exchange_at: int | None = None) -> Checkpoint:
        """Store a checkpoint unless nothing has changed, and return its snapshot."""
        on_disk, snapshot = self._memory_is_taken, self.snapshot()
        if self._counters != self._saved_counters:
            shards = self._fetch_shards(self._learners.one, on_disk)
            checkpoint = replace(snapshot, state=with_shards(snapshot.state, shards))
            if for_exchange_at is not None:  # first, since a job that resumes from the other does not store it again
                self._writer.save_for_exchange(checkpoint, for_exchange_at)
            self._writer.save_checkpoint(checkpoint, spec.checkpoint.keep)
            if self._at_milestone(spec):
                self._writer.save_milestone(checkpoint)
        self._last_milestone = self._counters
        self._saved_at, self._saved_counters = self._clock(), self._counters
        return snapshot

    def save_after_failure(self, spec: JobSpec, timeout: float) -> None:
        """Store a checkpoint if the ranks are still healthy. This skips the driver's checks, which would raise."""
        if self._counters == self._saved_counters or self._learners.broken:
            return

        def call(rank: int, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            return self._learners.handles[rank].call(method, *args, **kwargs).result(timeout)

        on_disk = self._memory_is_taken
        state = with_shards(self._fetch_shared(call, on_disk), self._fetch_shards(call, on_disk))
        self._writer.save_checkpoint(self._with_metadata(state), spec.checkpoint.keep)

    @property
    def _memory_is_taken(self) -> bool:
        return sum(array.nbytes for array in self._arrays_in_memory.values()) > _MAX_HELD_BYTES

    def _fetch_shared(self, call: _CallRank, on_disk: bool) -> State:
        return self._fetch(call, 0, call(0, LearnerApi.offer_snapshot), on_disk)

    def _fetch_shards(self, call: _CallRank, on_disk: bool) -> list[State]:
        ranks = range(len(self._learners.handles))
        return [self._fetch(call, rank, call(rank, LearnerApi.offer_shard), on_disk) for rank in ranks]

    def _fetch(self, call: _CallRank, rank: int, outline: Outline, on_disk: bool) -> State:
        state = {}
        for key, entry in outline.items():
            if not isinstance(entry, Pending):
                state[key] = entry.copy()  # a view would keep the whole reply in Ray's object store
                continue
            array = state[key] = empty_on_disk(entry) if on_disk else np.empty(entry.shape, entry.dtype)
            if array.flags.owndata:
                self._arrays_in_memory[id(array)] = array
            for span, piece in pieces_of(array):
                piece[:] = call(rank, LearnerApi.piece, key, span)
        return state

    def _with_metadata(self, state: State) -> Checkpoint:
        metrics = self._metrics
        metadata = CheckpointMetadata(
            env_steps=metrics.env_steps,
            updates=metrics.updates,
            seconds=metrics.seconds,
            spaces=self._spaces,
            mean_return=metrics.mean_return,
            recent_returns=list(metrics.recent_returns),
            evaluation=self._evaluations.latest,
            attributes=metrics.attributes,
            policies={name: each.stored() for name, each in metrics.policies.items()},
            settings=metrics.settings,
            edited_settings=metrics.edited_settings,
            trial=metrics.trial,
            first_returns=metrics.first_returns,
            diagnostics=metrics.diagnostics,
            dataset=metrics.dataset,
            critic_warmup=metrics.critic_warmup,
        )
        return Checkpoint(metadata, state)


def build_algorithms(
    learners: LearnerGroup, plan: Plan, spaces: Spaces, state: State | None, options: RestoreOptions
) -> None:
    """Have each rank build its algorithm, and load `state` if there is one."""
    if state is None:
        learners.all(LearnerApi.build, plan, spaces, None, options)
        return
    outline, share, ranks = outline_of(state), learners.handles[0].share, len(learners.handles)
    learners.all(LearnerApi.build, plan, spaces, share(outline, ranks), options)
    pending = [key for key, entry in outline.items() if isinstance(entry, Pending)]
    owners = shard_owners(state, ranks)
    for key in pending:
        for span, piece in pieces_of(state[key]):
            if key in owners:
                learners.one(owners[key], LearnerApi.take_piece, key, span, piece)
            else:
                learners.all(LearnerApi.take_piece, key, span, share(piece, ranks))
    if pending:
        learners.all(LearnerApi.finish_building)
