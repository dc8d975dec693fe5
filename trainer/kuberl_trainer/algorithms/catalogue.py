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
from kuberl_trainer.failures import ALGORITHM_ERROR, INVALID_SPEC, blamed_on, run_error
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.spaces import Spaces
from kuberl_trainer.user_code import load_callable

ALGORITHMS: dict[str, type[Algorithm[Any]]] = {
    "ppo": PPO,
    "appo": APPO,
    "impala": IMPALA,
    "dqn": DQN,
    "ddpg": DDPG,
    "sac": SAC,
    "dreamerv3": DreamerV3,
}


def algorithm_class(spec: JobSpec) -> type[Algorithm[Any]]:
    name, custom = spec.algorithm.name, spec.algorithm.custom
    if custom is None:
        return ALGORITHMS[name]
    with blamed_on(ALGORITHM_ERROR):
        kind = load_callable(custom.factory)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        advice = "Name a subclass of kuberl_trainer.algorithms.base.Algorithm, or of a built-in algorithm."
        raise run_error(INVALID_SPEC, f"spec.algorithm.custom.factory: {custom.factory} is no Algorithm. {advice}")
    extended = next((key for parent in kind.__mro__ for key, each in ALGORITHMS.items() if each is parent), name)
    if extended != name:
        message = (
            f"{custom.factory} extends {extended}, but has {name}'s settings. Put `{extended}: {{}}` beside `custom`."
        )
        raise run_error(INVALID_SPEC, f"spec.algorithm: {message}")
    return kind


def make_policy(spec: JobSpec, spaces: Spaces) -> Policy:
    return algorithm_class(spec).make_policy(spec.algorithm.settings, spec.model, spaces)
