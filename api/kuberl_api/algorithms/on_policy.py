"""The settings that PPO, APPO and IMPALA share."""

from typing import Literal

from pydantic import Field

from kuberl_api.algorithms.base import AlgorithmSettings


class OnPolicySettings(AlgorithmSettings):
    learning_rate: float = Field(1e-3, gt=0, le=1)
    """Adam's step size, before any schedule."""
    learning_rate_schedule: str = "constant"
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount for each step."""
    entropy_coefficient: float = Field(0.0, ge=0, le=100)
    """The weight of the entropy bonus."""
    entropy_coefficient_schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How entropyCoefficient falls over the run."""
    value_coefficient: float = Field(0.5, ge=0, le=1000)
    """The weight of the value loss, a mean squared error."""
    max_gradient_norm: float = Field(0.5, gt=0, le=1e9)
    """Gradients are scaled down to this norm, after they are averaged over the ranks."""
    normalize_advantages: bool = True
    """Give each batch's advantages mean 0 and variance 1, over all ranks."""
    normalize_values: bool = True
    """Learn values in units of their running mean and variance, so that the scale of rewards does not matter."""
    reward_scale: float = Field(1.0, gt=0, le=1e9)
    """Multiplies rewards for learning. Reported returns stay raw."""
    clip_rewards: bool = False
    """Learn from the sign of each reward, as is usual for Atari. Reported returns stay raw."""
