"""The `algorithm` section: one spec model for each algorithm."""

from dataclasses import replace
from typing import Any

from pydantic import model_validator

from kuberl_api.algorithms.base import AlgorithmSettings
from kuberl_api.algorithms.dreamerv3 import DreamerV3Settings
from kuberl_api.algorithms.impala import APPOSettings, IMPALASettings
from kuberl_api.algorithms.offline import BCSettings, IQLSettings
from kuberl_api.algorithms.ppo import PPOSettings
from kuberl_api.algorithms.q_learning import DDPGSettings, DQNSettings, SACSettings
from kuberl_api.base import Section, exactly_one
from kuberl_api.factory import Factory

NAMES = ("ppo", "appo", "impala", "dqn", "ddpg", "sac", "dreamerv3", "bc", "iql")
_ONE = exactly_one(*NAMES)
_NONE = " && ".join(f"!has(self.{name})" for name in NAMES)


class AlgorithmChoice(Section):
    """Names one algorithm, and holds its settings."""

    rules = (replace(_ONE, cel=f"{_ONE.cel} || has(self.custom) && {_NONE}"),)

    ppo: PPOSettings | None = None
    """Proximal policy optimisation. `ppo: {}` takes the defaults."""
    appo: APPOSettings | None = None
    """IMPALA with PPO's clipped loss, a target network and several passes over each batch."""
    impala: IMPALASettings | None = None
    """IMPALA: workers sample while the learner trains, and V-trace corrects for the policy lag."""
    dqn: DQNSettings | None = None
    """Deep Q-learning, for one Discrete action. With several workers and prioritised replay it is Ape-X."""
    ddpg: DDPGSettings | None = None
    """DDPG or TD3, for bounded Box actions. With several workers and prioritised replay it is Ape-X."""
    sac: SACSettings | None = None
    """Soft actor-critic, for bounded Box actions."""
    dreamerv3: DreamerV3Settings | None = None
    """DreamerV3: learns a model of the environment, and trains the policy inside that model."""
    bc: BCSettings | None = None
    """Behaviour cloning of the job's `dataset`, or distillation of a teacher."""
    iql: IQLSettings | None = None
    """Implicit Q-learning: offline RL, which can do better than the job's `dataset` without acting."""
    custom: Factory | None = None
    """Your own subclass of Algorithm, called as (settings, setup, **kwargs). It takes its settings and batch sizes from
    the built-in algorithm that is set beside it, or else from `ppo: {}`."""

    @model_validator(mode="before")
    @classmethod
    def _custom_alone_is_sized_as_ppo(cls, data: Any) -> Any:
        alone = isinstance(data, dict) and data.get("custom") and all(data.get(name) is None for name in NAMES)
        return data | {"ppo": {}} if alone else data

    @property
    def name(self) -> str:
        return next(name for name in NAMES if getattr(self, name) is not None)

    @property
    def settings(self) -> AlgorithmSettings:
        settings: AlgorithmSettings = getattr(self, self.name)
        return settings
