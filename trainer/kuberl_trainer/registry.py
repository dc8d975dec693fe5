"""Chooses and builds the class that trains a job's `spec.algorithm`."""

from contextlib import nullcontext
from copy import deepcopy
from typing import Any, cast

from kuberl_api.spec import JobSpec, Model
from kuberl_trainer.algorithms.base import Algorithm, Setup
from kuberl_trainer.algorithms.bc import BC
from kuberl_trainer.algorithms.ddpg import DDPG
from kuberl_trainer.algorithms.dqn import DQN
from kuberl_trainer.algorithms.dreamer.algorithm import DreamerV3
from kuberl_trainer.algorithms.impala import APPO, IMPALA
from kuberl_trainer.algorithms.iql import IQL
from kuberl_trainer.algorithms.ppo import PPO
from kuberl_trainer.algorithms.sac import SAC
from kuberl_trainer.algorithms.state import load_state
from kuberl_trainer.common.errors import ALGORITHM_ERROR, INVALID_SPEC, blamed_on, run_error
from kuberl_trainer.common.messages import State
from kuberl_trainer.common.user_code import load_callable
from kuberl_trainer.fastpath.ppo import FastPPO
from kuberl_trainer.fastpath.sac import FastSAC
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
    "bc": BC,
    "iql": IQL,
}
# Each replaces only that exact class, so a user's subclass always runs the reference code.
FAST_PATHS: dict[type[Algorithm[Any]], type[Algorithm[Any]]] = {PPO: FastPPO, SAC: FastSAC}


def algorithm_class(spec: JobSpec) -> type[Algorithm[Any]]:
    name, custom = spec.algorithm.name, spec.algorithm.custom
    if custom is None:
        return ALGORITHMS[name]
    with blamed_on(ALGORITHM_ERROR):
        kind = load_callable(custom.factory)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        advice = "Name a subclass of kuberl_trainer.algorithms.base.Algorithm, or of a built-in algorithm."
        cause = f"{custom.factory} is not an Algorithm."
        raise run_error(INVALID_SPEC, f"spec.algorithm.custom.factory: {cause} {advice}")
    extended = next((key for parent in kind.__mro__ for key, each in ALGORITHMS.items() if each is parent), name)
    if extended != name:
        message = (
            f"{custom.factory} extends {extended}, but has {name}'s settings. Put `{extended}: {{}}` beside `custom`."
        )
        raise run_error(INVALID_SPEC, f"spec.algorithm: {message}")
    return kind


def make_policy(spec: JobSpec, spaces: Spaces) -> Policy:
    return algorithm_class(spec).make_policy(spec.algorithm.settings, spec.model, spaces)


def build_algorithm(spec: JobSpec, setup: Setup, weights: State | None = None) -> Algorithm[Any]:
    """The policy is given `weights` as soon as it is made, so that target networks start as copies of them."""
    kind, custom = algorithm_class(spec), spec.algorithm.custom
    kind = FAST_PATHS.get(kind, kind)
    with nullcontext() if custom is None else blamed_on(ALGORITHM_ERROR):
        arguments, kwargs = (spec.algorithm.settings, setup), deepcopy(custom.kwargs) if custom else {}
        if weights is None:
            return kind(*arguments, **kwargs)

        def make_policy(settings: Any, model: Model, spaces: Spaces) -> Policy:
            policy = kind.make_policy(settings, model, spaces)
            load_state(policy, weights)
            return policy

        # Replacing the method on the instance keeps the class that the user named.
        algorithm: Any = kind.__new__(kind)
        vars(algorithm)["make_policy"] = make_policy
        algorithm.__init__(*arguments, **kwargs)
        del algorithm.make_policy
        load_state(algorithm.policy, weights)  # for a class that makes its policy in another way
        return cast("Algorithm[Any]", algorithm)
