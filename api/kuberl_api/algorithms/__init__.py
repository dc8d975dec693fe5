"""The `algorithm` section: one spec model for each algorithm."""

from kuberl_api.algorithms.base import AlgorithmSettings
from kuberl_api.algorithms.dreamerv3 import DreamerV3Settings
from kuberl_api.algorithms.impala import APPOSettings, IMPALASettings
from kuberl_api.algorithms.ppo import PPOSettings
from kuberl_api.algorithms.q_learning import DDPGSettings, DQNSettings, SACSettings
from kuberl_api.base import Section, exactly_one


class AlgorithmChoice(Section):
    rules = (exactly_one("ppo", "appo", "impala", "dqn", "ddpg", "sac", "dreamerv3"),)

    ppo: PPOSettings | None = None
    """Proximal policy optimisation. `ppo: {}` takes the defaults."""
    appo: APPOSettings | None = None
    """IMPALA with PPO's clipped loss, a target network and several passes over each batch."""
    impala: IMPALASettings | None = None
    """Sampling that overlaps learning, corrected by V-trace."""
    dqn: DQNSettings | None = None
    """Deep Q-learning, for one Discrete action. With several workers and prioritised replay it is Ape-X."""
    ddpg: DDPGSettings | None = None
    """DDPG or TD3, for bounded Box actions. With several workers and prioritised replay it is Ape-X."""
    sac: SACSettings | None = None
    """Soft actor-critic, for bounded Box actions."""
    dreamerv3: DreamerV3Settings | None = None
    """Learns a model of the environment, and a policy inside that model."""

    @property
    def name(self) -> str:
        return next(name for name, settings in self if settings is not None)

    @property
    def settings(self) -> AlgorithmSettings:
        settings: AlgorithmSettings = getattr(self, self.name)
        return settings
