"""The settings of algorithms that learn from a replay buffer, and the sizes that follow from them."""

from math import ceil
from typing import ClassVar

from pydantic import Field

from kuberl_api.algorithms.base import AlgorithmSettings
from kuberl_api.algorithms.on_policy import on_ranks
from kuberl_api.base import MAX_STEPS, Section
from kuberl_api.errors import refuse
from kuberl_api.sizes import MAX_BATCH, Layout, Sizes, fit, multiples_around

_LONGEST_DERIVED_FRAGMENT = 32


class Replay(Section):
    capacity: int = Field(1_000_000, ge=1, le=2**31 - 1)
    """Observations held, over all ranks. The last observation of each episode takes a place too."""
    save_in_checkpoints: bool = False
    """Store the buffer in every checkpoint. Without it, a resumed job samples learningStarts steps before it
    updates."""
    on_device: bool = False
    """Keep observations on each rank's GPU, if they fit half of its free memory. If not, they stay on the host, with an
    Event."""


class PrioritizedReplay(Replay):
    prioritized: bool = False
    """Replay steps in proportion to their errors (Schaul et al., arXiv:1511.05952)."""
    alpha: float = Field(0.6, ge=0, le=10)
    """The power of the error in a step's priority. With 0, replay is uniform."""
    beta: float = Field(0.4, ge=0, le=1)
    """How fully importance weights undo the bias of prioritised replay."""


class OffPolicySettings(AlgorithmSettings):
    unused_model_fields: ClassVar[tuple[str, ...]] = ("recurrent",)
    replay_fields: ClassVar[tuple[str, ...]] = ("rewardScale", "clipRewards", "replay.prioritized", "replay.alpha")

    batch_size: int = Field(256, ge=1, le=MAX_BATCH)
    """Environment steps in one update, over all ranks."""
    fragment_length: int | None = Field(None, ge=1, le=MAX_BATCH)
    """Steps that a worker takes in each environment before it sends them and gets new weights. Default: enough for
    one update at replayRatio, and at most 32; with prioritised replay, 32."""
    replay: Replay = Replay()
    """The buffer, of which each rank holds an equal share."""
    replay_ratio: float = Field(0.0, ge=0, le=1e9)
    """Steps trained on for each step sampled, counted from learningStarts. Whichever side is ahead waits for the
    other. With 0, both run freely."""
    learning_starts: int = Field(1000, ge=1, le=MAX_STEPS)
    """Environment steps to gather before the first update."""
    publish_every_updates: int = Field(1, ge=1, le=1_000_000)
    """Updates between one set of weights for the workers and the next."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount for each step."""
    reward_scale: float = Field(1.0, gt=0, le=1e9)
    """Multiplies rewards for learning. Reported returns stay raw."""
    clip_rewards: bool = False
    """Learn from the sign of each reward, as is usual for Atari. Reported returns stay raw."""

    @property
    def replay_capacity(self) -> int:
        return self.replay.capacity

    @property
    def stores_replay(self) -> bool:
        return self.replay.save_in_checkpoints

    @property
    def prioritized(self) -> bool:
        return isinstance(self.replay, PrioritizedReplay) and self.replay.prioritized

    @property
    def run_length(self) -> int:
        """Consecutive steps that are drawn together."""
        return 1

    def budget_notes(self, env_steps: int | None) -> list[str]:
        if env_steps is None or env_steps > self.learning_starts:
            return []
        return [f"Nothing will be learned: stop.envSteps is not above learningStarts ({self.learning_starts})."]

    def sizes(self, layout: Layout, path: str) -> Sizes:
        notes: list[str] = []
        unit, whole = self.run_length * layout.ranks, self.run_length > 1
        requirement = f"hold whole sequences of {self.run_length}" if whole else "split evenly"
        batch = fit(
            f"{path}.batchSize",
            self.batch_size,
            multiples_around(self.batch_size, unit),
            requirement + on_ranks(layout.ranks),
            notes,
        )
        length = self.fragment_length or self._derived_length(batch // layout.ranks, layout.envs_per_worker)
        if self.replay.capacity < (least := 2 * (2 * length + 1) * layout.envs_per_worker * layout.ranks):
            raise refuse(
                f"{path}.replay.capacity",
                f"{self.replay.capacity} cannot hold two fragments{on_ranks(layout.ranks)}. Use {least}.",
            )
        if 0 < layout.workers < layout.ranks:
            notes.append("Ranks share workers, so n-step returns and sequences end with each fragment. Add workers.")
        return Sizes(batch, length, batch, tuple(notes))

    def _derived_length(self, rank_batch: int, envs: int) -> int:
        if self.prioritized or not self.replay_ratio:
            return _LONGEST_DERIVED_FRAGMENT
        return min(ceil(rank_batch / (self.replay_ratio * envs)), _LONGEST_DERIVED_FRAGMENT)
