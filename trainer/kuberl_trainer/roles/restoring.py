"""Building an algorithm that holds what a checkpoint did, or the part of it that another run hands on."""

from contextlib import nullcontext
from copy import deepcopy
from typing import Any, cast

from kuberl_api.spec import JobSpec, Model
from kuberl_trainer.algorithms.base import Algorithm, Setup
from kuberl_trainer.algorithms.catalogue import algorithm_class
from kuberl_trainer.failures import ALGORITHM_ERROR, blamed_on
from kuberl_trainer.learning.state import live_state, load_state
from kuberl_trainer.messages import Inheritance, State, split_shards
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.spaces import Spaces


def restored(algorithm: Algorithm[Any], state: dict[str, Any], inheritance: Inheritance) -> Algorithm[Any]:
    """`state` holds arrays, or tensors of the algorithm that already have their values."""
    (shared, shards), ranks = split_shards(state), algorithm.collectives
    fresh = live_state(algorithm) if inheritance.fresh_keys else {}
    load_state(algorithm, {**shared, **{key: fresh[key] for key in inheritance.fresh_keys if key in fresh}})
    algorithm.load_shards(shards[ranks.rank :: ranks.size])
    return algorithm


def built(spec: JobSpec, setup: Setup, weights: State | None = None) -> Algorithm[Any]:
    """The policy gets `weights` as soon as it is made, so target networks start as copies of them."""
    kind, custom = algorithm_class(spec), spec.algorithm.custom
    with nullcontext() if custom is None else blamed_on(ALGORITHM_ERROR):
        arguments, kwargs = (spec.algorithm.settings, setup), deepcopy(custom.kwargs) if custom else {}
        if weights is None:
            return kind(*arguments, **kwargs)

        def make_policy(settings: Any, model: Model, spaces: Spaces) -> Policy:
            policy = kind.make_policy(settings, model, spaces)
            load_state(policy, weights)
            return policy

        # The method is replaced on the instance: a subclass would lose the CPU fast path, which checks the exact type.
        algorithm: Any = kind.__new__(kind)
        vars(algorithm)["make_policy"] = make_policy
        algorithm.__init__(*arguments, **kwargs)
        del algorithm.make_policy
        load_state(algorithm.policy, weights)  # for a class that makes its policy in another way
        return cast("Algorithm[Any]", algorithm)
