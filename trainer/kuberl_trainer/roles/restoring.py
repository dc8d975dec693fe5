"""Building an algorithm that holds what a checkpoint did, or the part of it that another run hands on."""

from copy import deepcopy
from typing import Any

from kuberl_api.spec import JobSpec, Model
from kuberl_trainer.algorithms.base import Algorithm, Setup
from kuberl_trainer.algorithms.catalogue import algorithm_class
from kuberl_trainer.failures import ALGORITHM_ERROR, blamed_on
from kuberl_trainer.learning.state import load_state, read_state
from kuberl_trainer.messages import Inheritance, State, policy_part, split_shards
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.spaces import Spaces


def restored(spec: JobSpec, setup: Setup, state: State | None, inheritance: Inheritance) -> Algorithm[Any]:
    kind = algorithm_class(spec)
    if state is None:
        return _built(kind, spec, setup)
    if inheritance.weights_only:
        return _built(_starting_with(kind, policy_part(state)), spec, setup)
    algorithm, (shared, shards) = _built(kind, spec, setup), split_shards(state)
    fresh = read_state(algorithm) if inheritance.fresh_keys else {}
    load_state(algorithm, shared | {key: fresh[key] for key in inheritance.fresh_keys if key in fresh})
    algorithm.load_shards(shards[setup.collectives.rank :: setup.collectives.size])
    return algorithm


def _built(kind: type[Algorithm[Any]], spec: JobSpec, setup: Setup) -> Algorithm[Any]:
    if (custom := spec.algorithm.custom) is None:
        return kind(spec.algorithm.settings, setup)
    with blamed_on(ALGORITHM_ERROR):
        return kind(spec.algorithm.settings, setup, **deepcopy(custom.kwargs))


def _starting_with(kind: Any, weights: State) -> type[Algorithm[Any]]:
    """The policy has the weights as soon as it is made, so target networks start as copies of them."""

    class Started(kind):  # type: ignore[misc]
        @classmethod
        def make_policy(cls, settings: Any, model: Model, spaces: Spaces) -> Policy:
            policy: Policy = kind.make_policy(settings, model, spaces)
            load_state(policy, weights)
            return policy

    return Started
