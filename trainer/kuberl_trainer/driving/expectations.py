"""What a job, or its checkpoint, expects of an environment that does not give it."""

import logging
from collections.abc import Mapping

from kuberl_api.spec import Environment
from kuberl_trainer.failures import INVALID_SPEC, run_error
from kuberl_trainer.spaces import MASK, Spaces

log = logging.getLogger(__name__)


def check_mask(environment: Environment, spaces: Spaces) -> None:
    key, default = environment.action_mask_key, Environment.model_fields["action_mask_key"].default
    if key not in ("", default) and all(leaf.key != MASK for leaf in spaces.observation):
        raise run_error(
            INVALID_SPEC,
            f"spec.environment.actionMaskKey: neither the observation nor the first `info` has a {key!r} for discrete "
            f"actions. Correct it or remove it. The spaces are {spaces.summary()}.",
        )


def check_spaces(trained_on: Spaces, spaces: Spaces) -> None:
    if (trained_on.observation, trained_on.action) != (spaces.observation, spaces.action):
        same_words = " Their bounds differ." if trained_on.summary() == spaces.summary() else ""
        message = f"The checkpoint is for {trained_on.summary()}, but the environment has {spaces.summary()}."
        raise run_error("IncompatibleCheckpoint", f"{message}{same_words} Give it the same spaces, or start afresh.")


def warn_of_absent_metrics(environment: Environment, means: Mapping[str, float]) -> None:
    if absent := [key for key in environment.info_metrics if f"info/{key}" not in means]:
        log.warning("environment.infoMetrics: no step's `info` has had %s so far.", " or ".join(map(repr, absent)))
