"""Taking snapshots from the ranks, and deciding when one becomes a checkpoint."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from kuberl_api.plan import Plan
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.messages import RestoreOptions, State, shard_owners, with_shards
from kuberl_trainer.common.pieces import Outline, Pending, empty_on_disk, outline_of, pieces_of
from kuberl_trainer.driver.evaluation import Evaluations
from kuberl_trainer.driver.learner_group import LearnerGroup
from kuberl_trainer.driver.metrics import RunMetrics
from kuberl_trainer.driver.writer import AsyncWriter
from kuberl_trainer.spaces import Spaces
from kuberl_trainer.storage.checkpoints import Checkpoint, CheckpointMetadata


class CheckpointManager:
    def __init__(
        self, ranks: LearnerGroup, spaces: Spaces, ledger: RunMetrics, evaluations: Evaluations, writer: AsyncWriter
    ) -> None:
        self._ranks, self._spaces, self._ledger = ranks, spaces, ledger
        self._evaluations, self._writer = evaluations, writer
        self._snapshots = Snapshots()
        self._kept_at, self._last_milestone = monotonic(), ledger.env_steps
        self._kept: tuple[int, int] | None = self._counters

    @property
    def _counters(self) -> tuple[int, int]:
        return self._ledger.env_steps, self._ledger.updates

    def due(self, spec: JobSpec) -> bool:
        return monotonic() - self._kept_at >= spec.checkpoint.every_seconds or self._at_milestone(spec)

    def next_milestone(self, spec: JobSpec) -> int | None:
        every = spec.checkpoint.keep_every_env_steps
        return every and (self._last_milestone // every + 1) * every

    def _at_milestone(self, spec: JobSpec) -> bool:
        return (steps := self.next_milestone(spec)) is not None and self._ledger.env_steps >= steps

    def keep_inherited(self, spec: JobSpec) -> None:
        """So that this run no longer needs the one that it started from."""
        self._kept = None
        self.keep(spec)

    def forget_checkpoint(self) -> None:
        """Make a checkpoint due, even if nothing has been learned since the last one."""
        self._kept, self._kept_at = None, -inf

    def snapshot(self) -> Checkpoint:
        """Of what the ranks share, which is enough to evaluate."""
        return self._described(self._shared(self._ranks.one, self._snapshots.memory_is_taken))

    def _shared(self, ask: Callable[..., Any], on_disk: bool) -> State:
        return self._snapshots.fetch(ask(0, "offer_snapshot"), partial(ask, 0), on_disk)

    def _shards(self, ask: Callable[..., Any], on_disk: bool) -> list[State]:
        ranks = range(len(self._ranks.members))
        return [self._snapshots.fetch(ask(rank, "offer_shard"), partial(ask, rank), on_disk) for rank in ranks]

    def keep(self, spec: JobSpec) -> Checkpoint:
        """Gives the snapshot that it was made from."""
        on_disk, snapshot = self._snapshots.memory_is_taken, self.snapshot()
        if self._counters != self._kept:
            whole = replace(snapshot, state=with_shards(snapshot.state, self._shards(self._ranks.one, on_disk)))
            self._writer.keep(whole, spec.checkpoint.keep)
            if self._at_milestone(spec):
                self._writer.keep_as_milestone(whole)
        self._last_milestone = self._ledger.env_steps
        self._kept_at, self._kept = monotonic(), self._counters
        return snapshot

    def salvage(self, spec: JobSpec, seconds: float) -> None:
        """After a failure outside the ranks, what they have learned is still good."""
        if self._counters != self._kept and not self._ranks.broken:

            def ask(rank: int, method: str, *args: Any) -> Any:
                return self._ranks.members[rank].call(method, *args).result(seconds)

            on_disk = self._snapshots.memory_is_taken
            whole = with_shards(self._shared(ask, on_disk), self._shards(ask, on_disk))
            self._writer.keep(self._described(whole), spec.checkpoint.keep)

    def _described(self, state: State) -> Checkpoint:
        ledger = self._ledger
        metadata = CheckpointMetadata(
            env_steps=ledger.env_steps,
            updates=ledger.updates,
            seconds=ledger.seconds,
            spaces=self._spaces,
            mean_return=ledger.mean_return,
            recent_returns=list(ledger.recent_returns),
            evaluation=self._evaluations.latest,
            attributes=ledger.attributes,
        )
        return Checkpoint(metadata, state)


_MOST_HELD_BYTES = 32 * 2**20


class Snapshots:
    """Keeps one large snapshot in memory. While an evaluation or a write still needs that one, the next goes to a
    temporary file."""

    def __init__(self) -> None:
        self._in_memory: WeakValueDictionary[int, NDArray[Any]] = WeakValueDictionary()

    @property
    def memory_is_taken(self) -> bool:
        return sum(array.nbytes for array in self._in_memory.values()) > _MOST_HELD_BYTES

    def fetch(self, outline: Outline, ask: Callable[..., Any], on_disk: bool) -> State:
        """`ask` calls a method of the rank that gave the outline."""
        state = {}
        for key, entry in outline.items():
            if not isinstance(entry, Pending):
                state[key] = entry.copy()  # a view would keep the whole reply in Ray's object store
                continue
            array = state[key] = empty_on_disk(entry) if on_disk else np.empty(entry.shape, entry.dtype)
            if array.flags.owndata:
                self._in_memory[id(array)] = array
            for span, piece in pieces_of(array):
                piece[:] = ask("piece", key, span)
        return state


def build(ranks: LearnerGroup, plan: Plan, spaces: Spaces, state: State | None, inheritance: RestoreOptions) -> None:
    """Have each rank build its algorithm, with `state` if there is one."""
    outline, first = state and outline_of(state), ranks.members[0]
    ranks.all("build", plan, spaces, outline and first.share(outline, len(ranks.members)), inheritance)
    if not state or not (pending := [key for key, entry in (outline or {}).items() if isinstance(entry, Pending)]):
        return
    owners = shard_owners(state, len(ranks.members))
    for key in pending:
        for span, piece in pieces_of(state[key]):
            if key in owners:
                ranks.one(owners[key], "take_piece", key, span, piece)
            else:
                ranks.all("take_piece", key, span, first.share(piece, len(ranks.members)))
    ranks.all("finish_building")
