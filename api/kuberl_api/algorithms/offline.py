"""The settings of behaviour cloning and IQL, which learn from actions that the policy did not choose."""

from typing import ClassVar, Literal

from pydantic import Field

from kuberl_api.algorithms.base import ACTOR, SQUASHED_ACTOR, AlgorithmSettings
from kuberl_api.algorithms.on_policy import on_ranks
from kuberl_api.base import LiveFloat, Rule
from kuberl_api.errors import refuse
from kuberl_api.policies import Player
from kuberl_api.sizes import MAX_BATCH, Layout, Sizes, fit, multiples_around

DEFAULT_BUFFER_STEPS = 1_000_000
LEAST_BUFFER_STEPS = 1024  # on each rank
_FRAGMENT_LENGTH = 32


class OfflineSettings(AlgorithmSettings):
    """The settings that bc and iql share."""

    batch_size: int = Field(256, ge=1, le=MAX_BATCH)
    """Steps in one update, over all ranks."""
    learning_rate: LiveFloat = Field(1e-3, gt=0, le=1)
    """Adam's learning rate, for every network."""
    learning_rate_schedule: Literal["constant", "linear", "cosine"] = "constant"
    """With `linear` or `cosine`, the policy's rate falls to zero at stop.updates (or stop.envSteps)."""
    max_gradient_norm: float = Field(10.0, gt=0, le=1e9)
    """Gradients are clipped to this norm, after they are averaged over the ranks."""
    buffer_steps: int | None = Field(None, ge=LEAST_BUFFER_STEPS, le=2**31 - 1)
    """Steps that are held in memory, over all ranks. A larger dataset streams through them. Default: 1000000, or as
    many as fit in 512 MB."""
    replay_ratio: float | None = Field(None, gt=0, le=1e9)
    """Steps trained on for each new step, while a dataset streams or a teacher labels. Default: 4 for a dataset, and
    32 for a teacher."""
    min_std: float = Field(0.1, gt=0, le=100)
    """The least standard deviation of continuous actions, where 1 is half the range between their bounds. A job that
    starts from this policy explores with the deviation that it learned."""
    squash: bool | None = None
    """Train SAC's policy network, whose actions pass through a tanh, so that sac can start from it. With false, train
    PPO's, so that ppo, appo and impala can. Default: false, but true for iql with bounded Box actions."""

    @property
    def replay_capacity(self) -> int:
        return self.buffer_steps or DEFAULT_BUFFER_STEPS

    @property
    def reads_datasets(self) -> bool:
        return True

    def policy_network(self, has_bounded_actions: bool) -> str:
        return SQUASHED_ACTOR if self.squash else ACTOR

    def sizes(self, layout: Layout, path: str) -> Sizes:
        notes: list[str] = []
        length = self.steps_in_a_sample(layout.recurrent)
        sizes = multiples_around(self.batch_size, length * layout.ranks)
        requirement = (f"hold whole sequences of {length}" if length > 1 else "split evenly") + on_ranks(layout.ranks)
        batch = fit(f"{path}.batchSize", self.batch_size, sizes, requirement, notes)
        if self.replay_capacity < (least := self.least_buffer_steps(layout.envs_per_worker) * layout.ranks):
            cause = f"{self.replay_capacity} cannot hold two fragments{on_ranks(layout.ranks)}"
            raise refuse(f"{path}.bufferSteps", f"{cause}. Use {least}.")
        return Sizes(batch, _FRAGMENT_LENGTH, batch, tuple(notes))

    def steps_in_a_sample(self, is_recurrent: bool) -> int:
        return 1

    def least_buffer_steps(self, envs_per_worker: int) -> int:
        """Return the smallest buffer that one rank can use."""
        return LEAST_BUFFER_STEPS


class BCSettings(OfflineSettings):
    """The settings of behaviour cloning."""

    rules = (
        Rule(
            "!has(self.teacher) || !has(self.teacher.random)",
            lambda bc: bc.teacher is None or bc.teacher.random is None,
            "a random teacher has nothing to teach, so name a run or a factory",
        ),
    )
    unused_model_fields: ClassVar[tuple[str, ...]] = ("critic", "state_dependent_std")

    teacher: Player | None = None
    """Distil this player instead of cloning a dataset. The policy acts, and learns what the teacher would have done.
    The teacher may read parts of the observation that model.inputs leaves out."""
    held_out_share: float = Field(0.05, ge=0, le=0.5)
    """The share of the dataset's episodes that are never trained on, and give heldOutLoss."""
    sequence_length: int = Field(32, ge=2, le=4096)
    """With model.recurrent, the consecutive steps in one sample. The policy cannot learn to remember for longer."""
    burn_in: int = Field(8, ge=0, le=4095)
    """With model.recurrent, the first steps of a sequence that begins in mid-episode only warm up the memory."""

    def steps_in_a_sample(self, is_recurrent: bool) -> int:
        return self.sequence_length if is_recurrent else 1

    def least_buffer_steps(self, envs_per_worker: int) -> int:
        of_fragments = 2 * (2 * _FRAGMENT_LENGTH + 1) * envs_per_worker if self.teacher else 0
        return max(LEAST_BUFFER_STEPS, of_fragments)

    def sizes(self, layout: Layout, path: str) -> Sizes:
        if layout.recurrent and self.squash:
            raise refuse(f"{path}.squash", "trains SAC's network, which cannot be recurrent. Remove one of them.")
        if layout.recurrent and self.burn_in >= self.sequence_length:
            cause = f"{self.burn_in} leaves no step of a sequence to learn from"
            raise refuse(f"{path}.burnIn", f"{cause}. Lower it below sequenceLength ({self.sequence_length}).")
        return super().sizes(layout, path)


class IQLSettings(OfflineSettings):
    """The settings of implicit Q-learning."""

    unused_model_fields: ClassVar[tuple[str, ...]] = ("recurrent", "state_dependent_std")
    model_advice: ClassVar[str] = "Remove it."

    learning_rate: LiveFloat = Field(3e-4, gt=0, le=1)
    """Adam's learning rate, for every network."""
    gamma: LiveFloat = Field(0.99, ge=0, le=1)
    """The discount factor."""
    reward_scale: float = Field(1.0, gt=0, le=1e9)
    """Multiplies rewards for learning. It is usual to make the dataset's best and worst returns differ by 1000."""
    tau: LiveFloat = Field(0.005, gt=0, le=1)
    """The Polyak coefficient: how far each update moves the target critics towards the trained ones."""
    expectile: float = Field(0.7, ge=0.5, lt=1)
    """A state's value is this expectile of its actions' values: their mean at 0.5, and their maximum towards 1."""
    inverse_temperature: float = Field(3.0, ge=0, le=1000)
    """The policy clones each action with the weight exp(inverseTemperature * advantage). With 0, it clones all."""
    max_weight: float = Field(100.0, ge=1, le=1e9)
    """The largest such weight."""

    def policy_network(self, has_bounded_actions: bool) -> str:
        return SQUASHED_ACTOR if self.squash or (self.squash is None and has_bounded_actions) else ACTOR
