"""Which class trains each field of `spec.algorithm`."""

from typing import Any

from kuberl_api.spec import JobSpec
from kuberl_trainer.algorithms.base import Algorithm
from kuberl_trainer.algorithms.impala import APPO, IMPALA
from kuberl_trainer.algorithms.ppo import PPO
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.spaces import Spaces

ALGORITHMS: dict[str, type[Algorithm[Any]]] = {"ppo": PPO, "appo": APPO, "impala": IMPALA}


def make_policy(spec: JobSpec, spaces: Spaces) -> Policy:
    return ALGORITHMS[spec.algorithm.name].make_policy(spec.algorithm.settings, spec.model, spaces)
