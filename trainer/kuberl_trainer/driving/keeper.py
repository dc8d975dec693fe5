"""Taking snapshots from the ranks, and deciding when one becomes a checkpoint."""

from dataclasses import replace
from math import inf
from time import monotonic

from kuberl_api.spec import JobSpec
from kuberl_trainer.driving.archivist import Archivist
from kuberl_trainer.driving.evaluations import Evaluations
from kuberl_trainer.driving.ledger import Ledger
from kuberl_trainer.driving.ranks import Ranks
from kuberl_trainer.messages import State, with_shards
from kuberl_trainer.spaces import Spaces
from kuberl_trainer.storage.checkpoints import Checkpoint, Facts


class Keeper:
    def __init__(
        self, ranks: Ranks, spaces: Spaces, ledger: Ledger, evaluations: Evaluations, archivist: Archivist
    ) -> None:
        self._ranks, self._spaces, self._ledger = ranks, spaces, ledger
        self._evaluations, self._archivist = evaluations, archivist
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
        return self._described(self._ranks.first("snapshot"))

    def keep(self, spec: JobSpec) -> Checkpoint:
        """Gives the snapshot that it was made from."""
        snapshot = self.snapshot()
        if self._counters != self._kept:
            whole = replace(snapshot, state=with_shards(snapshot.state, self._ranks.all("shard")))
            self._archivist.keep(whole, spec.checkpoint.keep)
            if self._at_milestone(spec):
                self._archivist.keep_as_milestone(whole)
        self._last_milestone = self._ledger.env_steps
        self._kept_at, self._kept = monotonic(), self._counters
        return snapshot

    def salvage(self, spec: JobSpec, seconds: float) -> None:
        """After a failure outside the ranks, what they have learned is still good."""
        if self._counters != self._kept and not self._ranks.broken:
            members = self._ranks.members
            shared = members[0].call("snapshot").result(seconds)
            whole = with_shards(shared, [member.call("shard").result(seconds) for member in members])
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
