"""Starts a new run from the checkpoint of the run that `checkpoint.resumeFrom` names."""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from kuberl_api.algorithms.base import SQUASHED_ACTOR
from kuberl_api.algorithms.offline import OfflineSettings
from kuberl_api.algorithms.q_learning import DDPGSettings, DQNSettings, QLearningSettings
from kuberl_api.dotted import value_at
from kuberl_api.edits import changes
from kuberl_api.errors import InvalidSpec, Problem, refuse
from kuberl_api.plan import make_plan
from kuberl_api.run_layout import JOB_FILE
from kuberl_api.spec import JobSpec, Model
from kuberl_trainer.common.messages import (
    EXTRA_SETTINGS,
    POLICY_PREFIX,
    POOL_PREFIX,
    RestoreOptions,
    State,
    below,
    policy_part,
    split_shards,
    state_prefix,
)
from kuberl_trainer.spaces import Leaf, Spaces
from kuberl_trainer.storage.checkpoint_names import choose_checkpoint
from kuberl_trainer.storage.checkpoints import Checkpoint, TrialProgress
from kuberl_trainer.storage.run_directory import RunDirectory

_MOMENTS = f"{POLICY_PREFIX}normalizer.moments."
FIELD = "spec.checkpoint.resumeFrom"
_SECTIONS_THAT_MATTER = ("environment.", "algorithm.", "model.", "policies", "selfPlay")


@dataclass(frozen=True)
class WarmStart:
    checkpoint: Checkpoint
    options: RestoreOptions
    notes: list[str]


def plan_warm_start(spec: JobSpec, source: RunDirectory) -> WarmStart:
    """Choose what to take from `source`, or raise InvalidSpec. The spaces are compared later, once they are known."""
    wanted, location = spec.checkpoint.resume_from, source.store.location
    assert wanted is not None
    if (earlier := source.job()) is None:
        advice = "Name a run directory: an earlier --output, or a job's status.runDirectory."
        if inside := re.search(r"^(.*)/((checkpoints|best|milestones)/\d+-\d+)", location):
            advice = f"For one checkpoint of a run, end the path at {inside[1]} and set checkpoint: {inside[2]}."
        raise refuse(FIELD, f"{location} has no {JOB_FILE}. {advice}")
    before, name = earlier.spec, spec.algorithm.name
    path, checkpoint = choose_checkpoint(source, wanted.checkpoint, f"{FIELD}.checkpoint")
    networks = [
        each.algorithm.settings.policy_network(checkpoint.metadata.spaces.has_bounded_actions)
        for each in (before, spec)
    ]
    if (is_another_algorithm := before.algorithm.name != name) or networks[0] != networks[1]:
        _check_same_network(before, spec, networks, location)
    is_relu = networks[1] == SQUASHED_ACTOR or isinstance(spec.algorithm.settings, QLearningSettings)
    activation = "relu" if is_relu else "tanh"
    sources = _source_policies(before, spec, location, activation)
    differing = [path for path in changes(before, spec) if path.startswith(_SECTIONS_THAT_MATTER)]
    if is_another_algorithm:
        differing = [path for path in differing if not path.startswith(("algorithm.", "model.critic"))]
    settings = [path.removeprefix(f"algorithm.{name}.") for path in differing]
    advice = f"differs from the run in {location}, whose weights need it as it was."
    if problems := [
        Problem(f"spec.{path}", f"{advice} Set it to {_value(before, path)}.")
        for path, setting in zip(differing, settings, strict=True)
        if _shapes_a_loaded_network(setting, spec) or _changes_the_model(path, before, spec, activation)
    ]:
        raise InvalidSpec(*problems)

    # Returns that were scored under other settings must not meet this job's targets.
    no_returns: dict[str, Any] = {"mean_return": None, "recent_returns": [], "evaluation": None, "policies": {}}
    of_that_run: dict[str, Any] = {"settings": None, "edited_settings": [], "trial": TrialProgress(), "diagnostics": []}
    metadata = checkpoint.metadata.model_copy(update=no_returns | of_that_run | {"dataset": None})
    if (stored := metadata.spaces).policies is not None:
        spaces = Spaces.of_game({own: stored.of(old) for own, old in sources.items()})
        metadata = metadata.model_copy(update={"spaces": spaces})
    if wanted.weights_only or not spec.callbacks:
        metadata = metadata.model_copy(update={"attributes": {}})
    what = "Taking the weights of" if wanted.weights_only else "Going on from"
    notes = [f"{what} {location}/{path}, at {metadata.env_steps:,} steps."]
    notes += [f"{each} changes from {_value(before, each)} to {_value(spec, each)}." for each in differing]
    if wanted.weights_only:
        warmup = (
            spec.algorithm.settings.default_critic_warmup(make_plan(spec).batch_size) if is_another_algorithm else None
        )
        metadata = metadata.model_copy(update={"env_steps": 0, "updates": 0, "seconds": 0.0, "critic_warmup": warmup})
        if steps := spec.with_critic_warmup(warmup).algorithm.settings.critic_warmup:
            notes.append(f"Only the critic learns for the first {steps:,} steps. See criticWarmupEnvSteps.")
        weights = {
            state_prefix(metadata.spaces, own) + POLICY_PREFIX + key: array
            for own, old in sources.items()
            for key, array in policy_part(checkpoint.state, state_prefix(stored, old)).items()
        }
        return WarmStart(Checkpoint(metadata, weights), RestoreOptions(weights_only=True), notes)

    for field, budget, used in (
        ("envSteps", spec.stop.env_steps, metadata.env_steps),
        ("updates", spec.stop.updates, metadata.updates),
        ("seconds", spec.stop.seconds, int(metadata.seconds)),
    ):
        if budget is not None and used >= budget:
            raise refuse(
                f"spec.stop.{field}", f"is used up, since {path} has {used:,} already. Raise it, or set weightsOnly."
            )
    state, (shared, shards) = checkpoint.state, split_shards(checkpoint.state)
    replay_fields = spec.algorithm.settings.replay_fields
    if shards and any(each in replay_fields or each.startswith("environment.") for each in settings):
        state = shared
        notes.append("Its replay no longer fits these settings, and is left behind.")
    if spec.self_play is None:
        state = {key: array for key, array in state.items() if not key.startswith(POOL_PREFIX)}
    changes_optimisers = any(each.startswith(("algorithm.custom", "learningRate")) for each in settings)
    if resets_schedulers := EXTRA_SETTINGS in state and changes_optimisers:
        notes.append("Its own optimisers keep their moments. Their learning rates and schedulers start as this job's.")
    return WarmStart(Checkpoint(metadata, state), RestoreOptions(False, tuple(settings), resets_schedulers), notes)


def with_other_critic_inputs(weights: Checkpoint, spaces: Spaces) -> Checkpoint:
    """Fit a policy's weights to spaces that differ from its own only in what the critic reads.

    Its normaliser serves the critic too, and has statistics for each Box in turn. Those of a new Box start afresh.
    """
    earlier, state = weights.metadata.spaces, weights.state
    if earlier.policies or earlier.leaves == spaces.leaves or _read_by_policy(earlier) != _read_by_policy(spaces):
        return weights
    if stored := {key: state.pop(key) for key in list(state) if key.startswith(_MOMENTS)}:
        known = [leaf for leaf in earlier.observation if leaf.kind == "box"]
        indices = {(leaf.key, leaf.shape): index for index, leaf in enumerate(known)}
        for index, leaf in enumerate(each for each in spaces.observation if each.kind == "box"):
            own = below(stored, f"{_MOMENTS}{indices.get((leaf.key, leaf.shape))}.") or _fresh_moments(leaf.shape)
            state |= {f"{_MOMENTS}{index}.{name}": array for name, array in own.items()}
    return Checkpoint(weights.metadata.model_copy(update={"spaces": spaces}), state)


def _read_by_policy(spaces: Spaces) -> list[Leaf]:
    return [leaf.model_copy(update={"only_for": None}) for leaf in spaces.of_policy.leaves]


def _fresh_moments(shape: tuple[int, ...]) -> State:
    zeros, ones = np.zeros(shape), np.ones(shape)
    return {"count": np.zeros(()), "mean": zeros, "variance": ones, "scale": ones, "shift": zeros}


def _check_same_network(before: JobSpec, spec: JobSpec, networks: list[str | None], location: str) -> None:
    """`networks` holds the earlier policy's network, and then this job's."""
    cause = f"is {spec.algorithm.name}, but {location} was trained by {before.algorithm.name}"
    if None in networks:
        raise refuse("spec.algorithm", f"{cause}. Use the same algorithm.")
    if networks[0] != networks[1]:
        advice = "Use the same algorithm."
        if isinstance(spec.algorithm.settings, OfflineSettings):
            advice = f"Set squash to {json.dumps(networks[0] == SQUASHED_ACTOR)}."
        elif isinstance(before.algorithm.settings, OfflineSettings):
            advice = f"Train that run again with squash: {json.dumps(networks[1] == SQUASHED_ACTOR)}."
        raise refuse("spec.algorithm", f"{cause}, with {networks[0]} policy network and not {networks[1]}. {advice}")
    if not (spec.checkpoint.resume_from and spec.checkpoint.resume_from.weights_only):
        raise refuse("spec.algorithm", f"{cause}. Use the same algorithm, or set weightsOnly to take only its policy.")


def _source_policies(before: JobSpec, spec: JobSpec, location: str, activation: str) -> dict[str, str]:
    """Return the earlier run's name for each of this job's trained policies."""
    earlier, own, wanted = before.trained_policies, spec.trained_policies, spec.checkpoint.resume_from
    if list(earlier) == list(own) or len(earlier) == len(own) == 1:
        sources = dict(zip(own, earlier, strict=True))
    elif wanted and wanted.weights_only and own.keys() <= earlier.keys():
        sources = {name: name for name in own}
    else:
        advice = "Train the same policies in the same order, or set weightsOnly and train some of them."
        raise refuse("spec.policies", f"trains {', '.join(own)}, but {location} trained {', '.join(earlier)}. {advice}")
    for name, new in own.items():
        old = earlier[sources[name]]
        overridden = (old.model, new.model) != (before.model, spec.model)
        for path in changes(old, new) if overridden else ():
            if path.startswith("model.") and _changes_the_model(path, old, new, activation):
                cause = f"the {path} of {name} differs from the run in {location}, whose weights need it as it was"
                raise refuse("spec.policies", f"{cause}. Set it to {_value(old, path)}.")
    return sources


def _shapes_a_loaded_network(setting: str, spec: JobSpec) -> bool:
    settings, source = spec.algorithm.settings, spec.checkpoint.resume_from
    if setting.startswith("distributional") and source is not None and source.weights_only:
        # Only these policies include a critic.
        return isinstance(settings, DQNSettings) or (isinstance(settings, DDPGSettings) and settings.prioritized)
    return setting in settings.network_fields


def _changes_the_model(path: str, before: JobSpec, spec: JobSpec, default_activation: str) -> bool:
    if path == "model.activation":
        return (before.model.activation or default_activation) != (spec.model.activation or default_activation)
    if path == "model.layerNorm":  # false is the same as unset
        return bool(before.model.layer_norm) != bool(spec.model.layer_norm)
    if path == "model.stateDependentStd":
        return bool(before.model.state_dependent_std) != bool(spec.model.state_dependent_std)
    if path == "environment.actionBounds":  # the policy's outputs are on their scale
        return True
    if path == "model.hidden":  # the default depends on the spaces, so there the weights' shapes decide
        return None not in (before.model.hidden, spec.model.hidden)
    if path == "model.inputs" and before.algorithm.name != spec.algorithm.name:
        return _inputs(before.model)[0] != _inputs(spec.model)[0]
    if path == "model.inputs" or path.startswith("model.critic"):
        same_layers = before.model.critic_hidden == spec.model.critic_hidden
        only_policy = spec.checkpoint.resume_from is not None and spec.checkpoint.resume_from.weights_only
        same_state = before.model.reads_global_state == spec.model.reads_global_state
        return _inputs(before.model) != _inputs(spec.model) or not same_state or not (same_layers or only_policy)
    return path.startswith("model.") and path != "model.initialStd"


def _inputs(model: Model) -> tuple[set[str], set[str]]:
    """Return the keys of the policy and of the critic, whose order does not matter."""
    return set(model.inputs or ()), set((model.critic and model.critic.inputs) or model.inputs or ())


def _value(spec: JobSpec, path: str) -> str:
    return json.dumps(value_at(spec.to_dict(), path))[:200]
