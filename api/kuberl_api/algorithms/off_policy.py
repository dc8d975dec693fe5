"""The settings of algorithms that learn from a replay buffer, and the sizes that follow from them."""

from math import ceil
from typing import ClassVar

from pydantic import Field

from kuberl_api.algorithms.base import AlgorithmSettings
from kuberl_api.algorithms.on_policy import on_ranks
from kuberl_api.base import MAX_STEPS, Rule, Section
from kuberl_api.errors import refuse
from kuberl_api.sizes import MAX_BATCH, Layout, Sizes, fit, multiples_around

_LONGEST_DERIVED_FRAGMENT = 32


class Replay(Section):
    """The settings of a replay buffer."""

    capacity: int = Field(1_000_000, ge=1, le=2**31 - 1)
    """Observations that the buffer holds, over all ranks. The last observation of each episode counts too."""
    save_in_checkpoints: bool = False
    """Store the buffer in every checkpoint. Without it, a resumed job samples learningStarts steps before it
    updates."""
    on_device: bool = False
    """Keep observations and actions on each rank's GPU, if they fit in half of its free memory. Otherwise they stay in
    host memory, and an Event says so."""


class Hindsight(Section):
    """Hindsight experience replay (Andrychowicz et al., arXiv:1707.01495)."""

    goals: int = Field(4, ge=1, le=100)
    """Replayed steps with a substitute goal, for each step with its own goal. The substitute is a goal that was
    achieved later in the same episode."""


class PrioritizedReplay(Replay):
    """The settings of a replay buffer of transitions, which can be prioritised or replayed with other goals."""

    rules = (
        Rule(
            "!has(self.hindsight) || !has(self.prioritized) || !self.prioritized",
            lambda replay: replay.hindsight is None or not replay.prioritized,
            "a step's priority would not fit its substitute goal, so set only one of hindsight and prioritized",
        ),
        Rule(
            "!has(self.hindsight) || !has(self.onDevice) || !self.onDevice",
            lambda replay: replay.hindsight is None or not replay.on_device,
            "hindsight chooses its goals in host memory, so set only one of hindsight and onDevice",
        ),
    )

    hindsight: Hindsight | None = None
    """Also replay steps as if their goal had been one that was achieved. The observation must have the keys
    achieved_goal and desired_goal, and the environment a compute_reward method."""
    prioritized: bool = False
    """Sample steps in proportion to their TD errors (Schaul et al., arXiv:1511.05952)."""
    alpha: float = Field(0.6, ge=0, le=10)
    """The exponent of the TD error in a step's priority. With 0, replay is uniform."""
    beta: float = Field(0.4, ge=0, le=1)
    """The exponent of the importance weights. With 1, they fully correct the bias of prioritised replay."""


class OffPolicySettings(AlgorithmSettings):
    """The settings that all algorithms with a replay buffer share."""

    unused_model_fields: ClassVar[tuple[str, ...]] = ("recurrent", "state_dependent_std")
    replay_fields: ClassVar[tuple[str, ...]] = ("rewardScale", "clipRewards", "replay.prioritized", "replay.alpha")

    batch_size: int = Field(256, ge=1, le=MAX_BATCH)
    """Environment steps in one update, over all ranks."""
    fragment_length: int | None = Field(None, ge=1, le=MAX_BATCH)
    """Steps that a worker takes in each environment before it sends them and gets new weights. Default: enough for
    one update at replayRatio, and at most 32; with prioritised replay, 32."""
    replay: Replay = Replay()
    """The replay buffer. Each rank holds an equal share of it."""
    replay_ratio: float = Field(0.0, ge=0, le=1e9)
    """Steps trained on for each step sampled, counted from learningStarts. Sampling or training waits when it gets
    ahead of this ratio. With 0, neither waits."""
    learning_starts: int = Field(1000, ge=1, le=MAX_STEPS)
    """Environment steps to gather before the first update."""
    publish_every_updates: int = Field(1, ge=1, le=1_000_000)
    """Publish new weights to the workers after this many updates."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount factor."""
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
    def reads_datasets(self) -> bool:
        return True

    @property
    def prioritized(self) -> bool:
        return isinstance(self.replay, PrioritizedReplay) and self.replay.prioritized

    @property
    def run_length(self) -> int:
        """The length of each sequence that is sampled from the buffer."""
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
            cut_short = "n-step returns, sequences and the search for hindsight goals"
            notes.append(f"Ranks share workers, so {cut_short} end with each fragment. Add workers.")
        return Sizes(batch, length, batch, tuple(notes))

    def _derived_length(self, rank_batch: int, envs: int) -> int:
        if self.prioritized or not self.replay_ratio:
            return _LONGEST_DERIVED_FRAGMENT
        return min(ceil(rank_batch / (self.replay_ratio * envs)), _LONGEST_DERIVED_FRAGMENT)
