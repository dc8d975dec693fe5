"""Checks a job against its environment's spaces, which are known only once the environment has been built."""

from kuberl_api.spec import Environment, JobSpec
from kuberl_trainer.common.errors import INVALID_SPEC, run_error
from kuberl_trainer.spaces import MASK, Spaces


def check_mask(environment: Environment, spaces: Spaces) -> None:
    """Raise if the job names an action mask that the environment does not give."""
    key, default = environment.action_mask_key, Environment.model_fields["action_mask_key"].default
    if key not in ("", default) and all(
        leaf.key != MASK for each in spaces.of_each_policy for leaf in each.observation
    ):
        raise run_error(
            INVALID_SPEC,
            f"spec.environment.actionMaskKey: neither the observation nor the first `info` has a {key!r} for discrete "
            f"actions. Correct it or remove it. The spaces are {spaces.summary()}.",
        )


def check_spaces(trained_on: Spaces, spaces: Spaces) -> None:
    if [each.leaves for each in trained_on.of_each_policy] != [each.leaves for each in spaces.of_each_policy]:
        parts = " and ".join(leaf.key for leaf in spaces.leaves if leaf not in trained_on.leaves)
        bounds_hint = (
            f" Their bounds differ{parts and f', in {parts}'}." if trained_on.summary() == spaces.summary() else ""
        )
        message = f"The checkpoint is for {trained_on.summary()}, but the environment has {spaces.summary()}."
        raise run_error("IncompatibleCheckpoint", f"{message}{bounds_hint} Give it the same spaces, or start afresh.")


def check_held_out(spec: JobSpec, spaces: Spaces) -> None:
    if spaces.tensors and spec.evaluation and spec.evaluation.environment_kwargs:
        cause = "a simulator on a device is built only once, so evaluations use the one that trains"
        advice = "Remove it, and afterwards use `kuberl evaluate --set environment.kwargs.NAME=VALUE`."
        raise run_error(INVALID_SPEC, f"spec.evaluation.environmentKwargs: {cause}. {advice}")
