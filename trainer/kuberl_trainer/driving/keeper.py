"""Taking snapshots from the ranks, and deciding when one becomes a checkpoint."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf
from time import monotonic
from typing import Any

from kuberl_api.spec import JobSpec
from kuberl_trainer.driving.archivist import Archivist
from kuberl_trainer.driving.evaluations import Evaluations
from kuberl_trainer.driving.ledger import Ledger
from kuberl_trainer.driving.ranks import Ranks
from kuberl_trainer.driving.transfer import Snapshots
from kuberl_trainer.messages import State, with_shards
from kuberl_trainer.spaces import Spaces
from kuberl_trainer.storage.checkpoints import Checkpoint, Facts


class Keeper:
    def __init__(
        self, ranks: Ranks, spaces: Spaces, ledger: Ledger, evaluations: Evaluations, archivist: Archivist
    ) -> None:
        self._ranks, self._spaces, self._ledger = ranks, spaces, ledger
        self._evaluations, self._archivist = evaluations, archivist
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
            self._archivist.keep(whole, spec.checkpoint.keep)
            if self._at_milestone(spec):
                self._archivist.keep_as_milestone(whole)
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
            self._archivist.keep(self._described(whole), spec.checkpoint.keep)

    def _described(self, state: State) -> Checkpoint:
        ledger = self._ledger
        facts = Facts(
            env_steps=ledger.env_steps,
            updates=ledger.updates,
            seconds=ledger.seconds,
            spaces=self._spaces,
            mean_return=ledger.mean_return,
            recent_returns=list(ledger.recent_returns),
            evaluation=self._evaluations.latest,
            attributes=ledger.attributes,
        )
        return Checkpoint(facts, state)
