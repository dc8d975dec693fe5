"""The settings of DQN, DDPG and SAC."""

from typing import ClassVar, Literal

from pydantic import Field

from kuberl_api.algorithms.base import SQUASHED_ACTOR
from kuberl_api.algorithms.off_policy import OffPolicySettings, PrioritizedReplay
from kuberl_api.base import MAX_STEPS, LiveFloat, Rule, Section


class Distributional(Section):
    """The values to which a distributional critic gives probabilities (Bellemare et al., arXiv:1707.06887)."""

    rules = (Rule("self.min < self.max", lambda support: support.min < support.max, "min must be below max"),)

    atoms: int = Field(101, ge=2, le=1024)
    """The number of values, which are evenly spaced from min to max."""
    min: float = Field(ge=-1e15, le=1e15)
    """The lowest discounted return that the critic can predict, after rewardScale."""
    max: float = Field(ge=-1e15, le=1e15)
    """The highest discounted return that the critic can predict, after rewardScale. A reward of r in every step gives a
    return of r / (1 - gamma)."""


class QLearningSettings(OffPolicySettings):
    """The settings that DQN, DDPG and SAC share."""

    network_fields: ClassVar[tuple[str, ...]] = (
        "distributional",
        *(f"distributional.{name}" for name in ("atoms", "min", "max")),
    )

    distributional: Distributional | None = None
    """Predict a distribution over returns, and learn it by cross-entropy. Default: predict only the mean."""
    replay: PrioritizedReplay = PrioritizedReplay()
    """The replay buffer. Each rank holds an equal share of it."""
    n_step: int = Field(1, ge=1, le=100)
    """The n of n-step returns: the rewards summed before bootstrapping. The sum stops at the end of an episode."""
    learning_rate: LiveFloat = Field(1e-3, gt=0, le=1)
    """Adam's learning rate, for every network."""
    max_gradient_norm: float = Field(10.0, gt=0, le=1e9)
    """Gradients are clipped to this norm, after they are averaged over the ranks."""
    tau: LiveFloat = Field(0.005, gt=0, le=1)
    """The Polyak coefficient: how far each target update moves the target networks towards the trained ones."""
    target_update_every_env_steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    """Environment steps between target network updates. Default: the targets are updated with the trained networks."""


class Ladder(Section):
    """Ape-X's exploration ladder, on which each worker explores at a different, fixed rate."""

    ladder: bool | None = None
    """Give each worker its own exploration rate, as Ape-X does. Default: true with prioritised replay and two or more
    workers."""


class EpsilonGreedy(Ladder):
    """DQN's epsilon-greedy exploration."""

    initial: float = Field(1.0, ge=0, le=1)
    """Epsilon, the probability of a random action, at the start."""
    final: float = Field(0.05, ge=0, le=1)
    """Epsilon after decayEnvSteps."""
    decay_env_steps: int = Field(20_000, ge=1, le=MAX_STEPS)
    """Environment steps over which epsilon falls linearly."""
    ladder_top: float = Field(0.4, gt=0, le=1)
    """With `ladder`, worker i of N has the epsilon ladderTop ^ (1 + ladderSpan * i / (N - 1))."""
    ladder_span: float = Field(7.0, ge=0, le=100)
    """With `ladder`, how widely the workers' epsilons are spread. See ladderTop."""


class ActionNoise(Ladder):
    """DDPG's exploration noise."""

    noise: Literal["gaussian", "ornsteinUhlenbeck"] = "gaussian"
    """Gaussian noise is independent at each step. Ornstein-Uhlenbeck noise is correlated in time, and is reset with
    each episode."""
    scale: float = Field(0.1, ge=0, le=100)
    """The standard deviation of each step's new noise, where 1 is half the range between an action's bounds."""
    theta: float = Field(0.15, gt=0, le=1)
    """The share of Ornstein-Uhlenbeck noise that fades at each step."""
    ladder_bottom: float = Field(0.1, gt=0, le=1)
    """With `ladder`, the noise of worker i of N is scale * ladderBottom ^ (i / (N - 1))."""


class DQNSettings(QLearningSettings):
    """The settings of DQN."""

    unused_model_fields: ClassVar[tuple[str, ...]] = (*QLearningSettings.unused_model_fields, "critic")
    network_fields: ClassVar[tuple[str, ...]] = (*QLearningSettings.network_fields, "dueling")

    n_step: int = Field(3, ge=1, le=100)
    """The n of n-step returns: the rewards summed before bootstrapping. The sum stops at the end of an episode."""
    double: bool = True
    """Double DQN: choose the next action with the trained network, and value it with the target network."""
    dueling: bool = True
    """Dueling DQN: predict a state's value and its actions' advantages separately."""
    exploration: EpsilonGreedy = EpsilonGreedy()
    """How often workers act at random."""


class DDPGSettings(QLearningSettings):
    """The settings of DDPG and TD3."""

    network_fields: ClassVar[tuple[str, ...]] = (*QLearningSettings.network_fields, "twinCritics")

    exploration: ActionNoise = ActionNoise()
    """The noise on workers' actions. With Gaussian noise, workers act at random until learningStarts."""
    twin_critics: bool = False
    """Bootstrap from the lower of two critics, as TD3 does."""
    policy_delay: int = Field(1, ge=1, le=1000)
    """Critic updates for each update of the actor and the target networks. TD3 uses 2."""
    target_noise: float = Field(0.0, ge=0, le=100)
    """The standard deviation of the noise that smooths the target action. TD3 uses 0.2."""
    target_noise_clip: float = Field(0.5, ge=0, le=100)
    """targetNoise is clipped to this magnitude."""


class SACSettings(QLearningSettings):
    """The settings of SAC."""

    replay_ratio: float = Field(256.0, ge=0, le=1e9)
    """Steps trained on for each step sampled, counted from learningStarts. Sampling or training waits when it gets
    ahead of this ratio. With 0, neither waits."""
    average_critics: bool | None = None
    """Use the mean of the two critics, as FastSAC does. Default: false, which uses the lower one."""
    initial_temperature: float = Field(1.0, gt=0, le=1000)
    """The weight of the entropy bonus at the start."""
    tune_temperature: bool = True
    """Change the temperature so as to hold the policy's entropy at targetEntropy."""
    target_entropy: float | None = None
    """The entropy to aim for, in nats, with actions scaled to lie between -1 and 1. Default: minus the number of action
    dimensions."""
    critic_warmup_env_steps: int | None = Field(None, ge=0, le=MAX_STEPS)
    """With resumeFrom.weightsOnly, only the new critics learn for this many environment steps, and the policy acts
    from the first step. Default: 5000 more than learningStarts for a policy from another algorithm, and otherwise 0."""

    def policy_network(self, has_bounded_actions: bool) -> str:
        return SQUASHED_ACTOR

    def default_critic_warmup(self, batch_size: int) -> int:
        return self.learning_starts + 5000
