"""Notes on settings that a job changes from their defaults, but that have no effect on it."""

from collections.abc import Iterable, Iterator

from pydantic import BaseModel

from kuberl_api.algorithms.dreamerv3 import DreamerV3Settings
from kuberl_api.algorithms.impala import IMPALASettings
from kuberl_api.algorithms.off_policy import OffPolicySettings
from kuberl_api.algorithms.offline import BCSettings, IQLSettings, OfflineSettings
from kuberl_api.algorithms.on_policy import OnPolicySettings
from kuberl_api.algorithms.q_learning import DDPGSettings, DQNSettings, QLearningSettings, SACSettings
from kuberl_api.spec import JobSpec

_IgnoreRule = tuple[bool, str, str]
"""Whether the rule applies, the paths of the fields that are then ignored, and why."""
_OF_HIDDEN_LAYERS = "model.activation model.layerNorm"


def ignored_settings(spec: JobSpec) -> list[str]:
    own = f"algorithm.{spec.algorithm.name}."
    of_algorithm = (
        (applies, " ".join(own + path for path in paths.split()), why) for applies, paths, why in _algorithm_rules(spec)
    )
    notes = [note for each in spec.trained_policies.values() for note in _notes(each, _model_rules(each))]
    return list(dict.fromkeys(notes)) + _notes(spec, [*of_algorithm, *_job_rules(spec)])


def ignored_with_spaces(spec: JobSpec, observation_kinds: set[str], continuous_actions: bool) -> list[str]:
    """Return the further notes that depend on the environment's spaces."""
    images_go_straight_to_outputs = (
        observation_kinds == {"image"}
        and spec.model.hidden is None
        and not spec.model.critic_hidden
        and not isinstance(spec.algorithm.settings, DDPGSettings | SACSettings | IQLSettings)
    )
    no_box = "the environment has no continuous actions"
    has_min_std = isinstance(spec.algorithm.settings, OfflineSettings)
    rules = [
        (not continuous_actions, "model.initialStd model.stateDependentStd", no_box),
        (not continuous_actions and spec.algorithm.name == "ppo", "algorithm.ppo.boundsCoefficient", no_box),
        (not continuous_actions and has_min_std, f"algorithm.{spec.algorithm.name}.minStd", no_box),
        ("image" not in observation_kinds, "model.imageEncoder", "no observation is an image"),
        ("box" not in observation_kinds, "model.normalizeObservations", "no observation is a Box of plain numbers"),
        (images_go_straight_to_outputs, _OF_HIDDEN_LAYERS, "images get no hidden layers unless model.hidden is set"),
    ]
    noted = {path for applies, paths, _ in _model_rules(spec) if applies for path in paths.split()}
    return _notes(spec, rules, noted)


def _job_rules(spec: JobSpec) -> Iterator[_IgnoreRule]:
    if spec.evaluation:
        yield spec.evaluation.every_updates is not None, "evaluation.everyEnvSteps", "evaluation.everyUpdates is set"
    yield (
        spec.is_offline,
        "environment.infoMetrics environment.randomFirstEpisodeLength rollout.workersPerPod rollout.podTemplate",
        "a job that trains only on a dataset takes no training steps in its environment",
    )
    if spec.self_play:
        yield spec.self_play.pool_size == 1, "selfPlay.sampling", "the pool holds one snapshot"


def _model_rules(spec: JobSpec) -> Iterator[_IgnoreRule]:
    model, name, atari = spec.model, spec.algorithm.name, spec.environment.atari
    yield (
        name == "dreamerv3",
        "model.initialStd model.normalizeObservations model.imageEncoder",
        "dreamerv3 builds its own networks from dreamerv3.size",
    )
    yield name == "sac", "model.initialStd", "sac learns its noise. See sac.initialTemperature"
    yield name in ("dqn", "ddpg"), "model.initialStd", f"{name} explores as {name}.exploration says"
    yield spec.checkpoint.resume_from is not None, "model.initialStd", "the weights of checkpoint.resumeFrom include it"
    yield model.encoder is not None, "model.imageEncoder", "model.encoder replaces the built-in encoders"
    yield model.hidden == [] == model.critic_hidden, _OF_HIDDEN_LAYERS, "model.hidden has no layers"
    yield (
        atari is not None and not atari.preprocess,
        " ".join(f"environment.atari.{field}" for field in ("frameSkip", "frameStack", "screenSize", "noopMax")),
        "atari.preprocess is false",
    )


def _algorithm_rules(spec: JobSpec) -> Iterator[_IgnoreRule]:
    settings, rollout = spec.algorithm.settings, spec.rollout
    workers = (rollout.autoscale.max_replicas if rollout.autoscale else rollout.replicas) * rollout.workers_per_pod
    if isinstance(settings, OnPolicySettings):
        yield not settings.entropy_coefficient, "entropyCoefficientSchedule", "entropyCoefficient is 0"
    if isinstance(settings, IMPALASettings):
        yield not settings.vtrace_lambda, "traceClip", "vtraceLambda is 0"
    if isinstance(settings, OffPolicySettings):
        yield not spec.learner.gpus_per_pod, "replay.onDevice", "the learner has no GPU"
        yield not workers, "publishEveryUpdates", "the ranks sample for themselves, always with their newest weights"
    if isinstance(settings, BCSettings):
        yield spec.model.recurrent is None, "sequenceLength burnIn", "the model is not recurrent"
        yield settings.teacher is not None, "heldOutShare", "a teacher's steps are all trained on"
    if isinstance(settings, IQLSettings):
        yield not settings.inverse_temperature, "maxWeight", "inverseTemperature is 0"
    if isinstance(settings, DreamerV3Settings):
        yield settings.horizon == 1, "returnLambda", "horizon is 1"
    if isinstance(settings, QLearningSettings):
        yield not settings.prioritized, "replay.alpha replay.beta", "replay.prioritized is false"
        yield not settings.replay.alpha, "replay.beta", "replay.alpha is 0"
    if isinstance(settings, SACSettings):
        yield not settings.tune_temperature, "targetEntropy", "tuneTemperature is false"
    if isinstance(settings, DQNSettings | DDPGSettings):
        yield from _exploration_rules(settings, workers or spec.learner.replicas * spec.learner.slots)


def _exploration_rules(settings: DQNSettings | DDPGSettings, samplers: int) -> Iterator[_IgnoreRule]:
    wanted = settings.prioritized if settings.exploration.ladder is None else settings.exploration.ladder
    is_dqn = isinstance(settings, DQNSettings)
    ladder = "exploration.ladderTop exploration.ladderSpan" if is_dqn else "exploration.ladderBottom"
    yield not wanted, ladder, "the ladder is off. Set exploration.ladder to true"
    yield wanted and samplers < 2, f"exploration.ladder {ladder}", "a ladder needs two workers or more"
    if isinstance(settings, DQNSettings):
        rates = settings.exploration
        yield (
            wanted and samplers > 1,
            "exploration.initial exploration.final exploration.decayEnvSteps",
            "each worker has a fixed rate on the ladder. Set exploration.ladder to false",
        )
        yield rates.initial == rates.final, "exploration.decayEnvSteps", "exploration.initial equals exploration.final"
    else:
        noise = settings.exploration
        yield noise.noise == "gaussian", "exploration.theta", "exploration.noise is gaussian"
        yield not noise.scale, f"exploration.theta {ladder}", "exploration.scale is 0"
        yield not settings.target_noise, "targetNoiseClip", "targetNoise is 0"


def _notes(spec: JobSpec, rules: Iterable[_IgnoreRule], noted_earlier: Iterable[str] = ()) -> list[str]:
    notes, noted = [], set(noted_earlier)
    unless = ", unless algorithm.custom reads it" if spec.algorithm.custom else ""
    for applies, paths, why in rules:
        if applies and (changed := [path for path in paths.split() if path not in noted and _is_changed(spec, path)]):
            noted.update(changed)
            notes.append(f"{' and '.join(changed)} {'have' if changed[1:] else 'has'} no effect{unless}: {why}.")
    return notes


def _is_changed(section: BaseModel, path: str) -> bool:
    """Return whether a field differs from its default. Presence would not do: a stored job has every field set."""
    alias, _, rest = path.partition(".")
    name, field = next(each for each in type(section).model_fields.items() if each[1].alias == alias)
    value = getattr(section, name)
    if rest:
        return _is_changed(value, rest)
    return bool(value != field.default)
