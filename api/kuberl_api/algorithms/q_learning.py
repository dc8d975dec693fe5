"""The settings of DQN, DDPG and SAC."""

from typing import ClassVar, Literal

from pydantic import Field

from kuberl_api.algorithms.off_policy import OffPolicySettings, PrioritizedReplay
from kuberl_api.base import MAX_STEPS, Section


class QLearningSettings(OffPolicySettings):
    replay: PrioritizedReplay = PrioritizedReplay()
    """The buffer, of which each rank holds an equal share."""
    n_step: int = Field(1, ge=1, le=100)
    """Rewards summed before a target bootstraps. The sum stops at the end of an episode."""
    learning_rate: float = Field(1e-3, gt=0, le=1)
    """Adam's step size, for every network."""
    max_gradient_norm: float = Field(10.0, gt=0, le=1e9)
    """Gradients are scaled down to this norm, after they are averaged over the ranks."""
    tau: float = Field(0.005, gt=0, le=1)
    """How far the target networks move towards the trained ones, each time that they do."""
    target_update_every_env_steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    """Environment steps between moves of the target networks. Default: they move at every update."""


class Ladder(Section):
    ladder: bool | None = None
    """Give each worker a rate of its own, as Ape-X does. Default: with prioritised replay and two workers or more."""


class EpsilonGreedy(Ladder):
    initial: float = Field(1.0, ge=0, le=1)
    """The chance of a random action at the start."""
    final: float = Field(0.05, ge=0, le=1)
    """The chance of a random action after decayEnvSteps."""
    decay_env_steps: int = Field(20_000, ge=1, le=MAX_STEPS)
    """Environment steps over which the chance falls, in a straight line."""
    ladder_top: float = Field(0.4, gt=0, le=1)
    """On the ladder, worker i of N acts at random with chance ladderTop ^ (1 + ladderSpan * i / (N - 1))."""
    ladder_span: float = Field(7.0, ge=0, le=100)
    """See ladderTop."""


class ActionNoise(Ladder):
    noise: Literal["gaussian", "ornsteinUhlenbeck"] = "gaussian"
    """Independent at each step, or drifting, and then reset with each episode."""
    scale: float = Field(0.1, ge=0, le=100)
    """The standard deviation of each step's new noise, where 1 is half the range between an action's bounds."""
    theta: float = Field(0.15, gt=0, le=1)
    """The share of Ornstein-Uhlenbeck noise that fades at each step."""
    ladder_bottom: float = Field(0.1, gt=0, le=1)
    """On the ladder, the noise of worker i of N is scale * ladderBottom ^ (i / (N - 1))."""


class DQNSettings(QLearningSettings):
    network_fields: ClassVar[tuple[str, ...]] = ("dueling",)

    n_step: int = Field(3, ge=1, le=100)
    """Rewards summed before a target bootstraps. The sum stops at the end of an episode."""
    double: bool = True
    """Choose the next action with the trained network, and value it with the target network."""
    dueling: bool = True
    """Predict a state's value and its actions' advantages apart."""
    exploration: EpsilonGreedy = EpsilonGreedy()
    """How often workers act at random."""


class DDPGSettings(QLearningSettings):
    network_fields: ClassVar[tuple[str, ...]] = ("twinCritics",)

    exploration: ActionNoise = ActionNoise()
    """The noise on workers' actions. Until learningStarts they act at random instead, unless the noise drifts."""
    twin_critics: bool = False
    """Bootstrap from the lower of two critics, as TD3 does."""
    policy_delay: int = Field(1, ge=1, le=1000)
    """Updates of the critics for each of the actor and the target networks. TD3 uses 2."""
    target_noise: float = Field(0.0, ge=0, le=100)
    """The standard deviation of the noise that smooths the target action. TD3 uses 0.2."""
    target_noise_clip: float = Field(0.5, ge=0, le=100)
    """The bound on that noise."""


class SACSettings(QLearningSettings):
    replay_ratio: float = Field(256.0, ge=0, le=1e9)
    """Steps trained on for each step sampled, counted from learningStarts. Whichever side is ahead waits for the
    other. With 0, both run freely."""
    initial_temperature: float = Field(1.0, gt=0, le=1000)
    """The weight of the entropy bonus at the start."""
    tune_temperature: bool = True
    """Change the temperature so as to hold the policy's entropy at targetEntropy."""
    target_entropy: float | None = None
    """In nats, for actions scaled to lie between -1 and 1. Default: minus the number of entries in an action."""
