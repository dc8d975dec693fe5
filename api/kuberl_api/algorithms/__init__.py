"""The `algorithm` section: one spec model for each algorithm."""

from kuberl_api.algorithms.base import AlgorithmSettings
from kuberl_api.algorithms.impala import APPOSettings, IMPALASettings
from kuberl_api.algorithms.ppo import PPOSettings
from kuberl_api.base import Section, exactly_one


class AlgorithmChoice(Section):
    rules = (exactly_one("ppo", "appo", "impala"),)

    ppo: PPOSettings | None = None
    """Proximal policy optimisation. `ppo: {}` takes the defaults."""
    appo: APPOSettings | None = None
    """IMPALA with PPO's clipped loss, a target network and several passes over each batch."""
    impala: IMPALASettings | None = None
    """Sampling that overlaps learning, corrected by V-trace."""

    @property
    def name(self) -> str:
        return next(name for name, settings in self if settings is not None)

    @property
    def settings(self) -> AlgorithmSettings:
        settings: AlgorithmSettings = getattr(self, self.name)
        return settings
