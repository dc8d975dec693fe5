"""The settings that PPO, APPO and IMPALA share."""

from typing import Literal

from pydantic import Field

from kuberl_api.algorithms.base import ACTOR, AlgorithmSettings
from kuberl_api.base import MAX_STEPS, LiveFloat
from kuberl_api.errors import refuse
from kuberl_api.sizes import MAX_BATCH, closest, fit, multiples_around


class OnPolicySettings(AlgorithmSettings):
    """The settings that all on-policy algorithms share."""

    learning_rate: LiveFloat = Field(1e-3, gt=0, le=1)
    """Adam's learning rate, before any schedule is applied."""
    learning_rate_schedule: str = "constant"
    gamma: LiveFloat = Field(0.99, ge=0, le=1)
    """The discount factor."""
    entropy_coefficient: LiveFloat = Field(0.0, ge=0, le=100)
    """The weight of the entropy bonus."""
    entropy_coefficient_schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How entropyCoefficient falls over the run."""
    value_coefficient: LiveFloat = Field(0.5, ge=0, le=1000)
    """The weight of the value loss, a mean squared error."""
    max_gradient_norm: float = Field(0.5, gt=0, le=1e9)
    """Gradients are clipped to this norm, after they are averaged over the ranks."""
    normalize_advantages: bool = True
    """Give each batch's advantages mean 0 and variance 1, over all ranks."""
    normalize_values: bool = True
    """Normalise value targets by their running mean and variance, so that the scale of rewards does not matter."""
    reward_scale: float = Field(1.0, gt=0, le=1e9)
    """Multiplies rewards for learning. Reported returns stay raw."""
    clip_rewards: bool = False
    """Learn from the sign of each reward, as is usual for Atari. Reported returns stay raw."""
    critic_warmup_env_steps: int | None = Field(None, ge=0, le=MAX_STEPS)
    """With resumeFrom.weightsOnly, only the new critic learns for this many environment steps. The learning rate then
    rises from zero over as many again, unless it is adaptive. Default: 10000 or five batches, whichever is more, for a
    policy from another algorithm, and otherwise 0."""

    def policy_network(self, has_bounded_actions: bool) -> str:
        return ACTOR

    def default_critic_warmup(self, batch_size: int) -> int:
        return max(10_000, 5 * batch_size)


def on_ranks(ranks: int) -> str:
    return f" on each of {ranks} ranks" if ranks > 1 else ""


def whole_fragments(size: int | None, default: int, length: int, ranks: int, path: str, notes: list[str]) -> int:
    """Return a batch size that gives each rank the same number of whole fragments."""
    if length * ranks > MAX_BATCH:
        raise refuse(f"{path}.fragmentLength", f"is too long{on_ranks(ranks)}. Use {MAX_BATCH // ranks} or less.")
    sizes = multiples_around(size or default, length * ranks)
    if size is None:
        return closest(default, sizes)
    return fit(f"{path}.batchSize", size, sizes, f"hold whole fragments of {length}{on_ranks(ranks)}", notes)
