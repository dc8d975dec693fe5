"""Which class trains each field of `spec.algorithm`."""

from typing import Any

from kuberl_api.spec import JobSpec
from kuberl_trainer.algorithms.base import Algorithm
from kuberl_trainer.algorithms.ddpg import DDPG
from kuberl_trainer.algorithms.dqn import DQN
from kuberl_trainer.algorithms.dreamer.algorithm import DreamerV3
from kuberl_trainer.algorithms.impala import APPO, IMPALA
from kuberl_trainer.algorithms.ppo import PPO
from kuberl_trainer.algorithms.sac import SAC
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.spaces import Spaces

ALGORITHMS: dict[str, type[Algorithm[Any]]] = {
    "ppo": PPO,
    "appo": APPO,
    "impala": IMPALA,
    "dqn": DQN,
    "ddpg": DDPG,
    "sac": SAC,
    "dreamerv3": DreamerV3,
}


def make_policy(spec: JobSpec, spaces: Spaces) -> Policy:
    return ALGORITHMS[spec.algorithm.name].make_policy(spec.algorithm.settings, spec.model, spaces)
