"""The `model` section."""

from typing import Annotated, Literal

from pydantic import Field

from kuberl_api.base import Section
from kuberl_api.factory import Factory


class Recurrent(Section):
    """A recurrent layer."""

    type: Literal["lstm", "gru"] = "lstm"
    """The type of recurrent cell."""
    size: int = Field(64, ge=1, le=16384)
    """The size of the recurrent state."""


InputKeys = Annotated[list[Annotated[str, Field(min_length=1, max_length=256)]], Field(min_length=1, max_length=64)]
LayerWidths = Annotated[list[Annotated[int, Field(ge=1, le=16384)]], Field(max_length=16)]


class CriticModel(Section):
    """How the critic differs from the policy."""

    inputs: InputKeys | None = None
    """The keys of the observation that the critic reads. They may include keys that the policy does not read, such as
    a simulator's privileged state. Default: the policy's."""
    hidden: LayerWidths | None = None
    """The widths of the critic's hidden layers. Default: model.hidden."""
    global_state: bool | None = None
    """In a multi-agent game, the critic also reads the game's `state()`, or else all agents' observations. With ppo,
    this is MAPPO. Default: false."""


class Model(Section):
    """The `model` section."""

    inputs: InputKeys | None = None
    """The keys of a Dict observation that the policy reads, dotted where nested. A loaded or exported policy takes only
    these. Keys that no network reads are dropped. Default: all."""
    hidden: LayerWidths | None = None
    """The widths of the hidden layers, which follow any encoder and recurrent cell. The policy and the value function
    each have their own. Default: [64, 64], but [256, 256] for dqn, ddpg, sac, iql's critics and a policy with `squash`;
    or none when every observation is an image."""
    activation: Literal["tanh", "relu", "elu", "gelu", "silu"] | None = None
    """The activation after each hidden layer. Default: tanh, but relu where `hidden` defaults to [256, 256]."""
    layer_norm: bool | None = None
    """Apply layer normalisation before the activation of each hidden layer, in the policy and in the critic. Default:
    false."""
    initial_std: float = Field(1.0, gt=0, le=100)
    """The standard deviation that continuous actions start with, where 1 is half the range between their bounds."""
    state_dependent_std: bool | None = None
    """Let the policy's network predict the standard deviation of continuous actions, for ppo, appo and impala. Default:
    false, so that it is learned but is the same in every state."""
    normalize_observations: bool = True
    """Standardise Box observations by their running mean and variance. Images are only scaled."""
    image_encoder: Literal["auto", "nature", "resnet"] = "auto"
    """`nature` is the DQN paper's network and `resnet` is IMPALA's. `auto` is `nature` for images of 36 pixels a side
    or more, and a small network for smaller ones."""
    encoder: Factory | None = None
    """Your own encoder, in place of the built-in ones. It is called as (observation_space, **kwargs) and returns a
    torch module that turns a batch of observations into [batch, features]."""
    recurrent: Recurrent | None = None
    """Adds an LSTM or GRU layer, for tasks that need memory."""
    critic: CriticModel | None = None
    """The critic's own inputs and layers, for ppo, appo, impala, sac, ddpg and iql."""

    @property
    def critic_hidden(self) -> list[int] | None:
        return self.hidden if self.critic is None or self.critic.hidden is None else self.critic.hidden

    @property
    def reads_global_state(self) -> bool:
        return self.critic is not None and bool(self.critic.global_state)


class PolicyModel(Model):
    """How one policy's networks differ from the job's `model`."""

    # None stands for the job's value, so that a stored job still shows which fields a policy overrides.
    initial_std: float | None = Field(None, gt=0, le=100)  # type: ignore[assignment]
    normalize_observations: bool | None = None  # type: ignore[assignment]
    image_encoder: Literal["auto", "nature", "resnet"] | None = None  # type: ignore[assignment]

    def applied_to(self, model: Model) -> Model:
        base, own = model.to_dict(), self.to_dict()
        critic = base.get("critic", {}) | own.get("critic", {})
        return Model.model_validate(base | own | {"critic": critic or None})
