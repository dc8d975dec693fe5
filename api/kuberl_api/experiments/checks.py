"""Refuses an experiment whose mistakes can be known before any trial runs."""

import json
from contextlib import suppress
from itertools import islice, product
from typing import Any

from kuberl_api.dotted import keys_of
from kuberl_api.errors import InvalidSpec, Problem, nearest, refuse
from kuberl_api.experiments.jobs import job_spec_with, parameters_at, value_of
from kuberl_api.experiments.population import replaced_members
from kuberl_api.experiments.spec import MAX_TRIALS, ExperimentSpec, Parameter, RLExperiment
from kuberl_api.experiments.status import MAX_EXCHANGES
from kuberl_api.job import API_VERSION, KIND, RLTrainingJob, parse_job, parse_spec
from kuberl_api.plan import make_plan
from kuberl_api.spec import JobSpec
from kuberl_api.trial import MAX_SCORES

_NOT_PARAMETERS = {
    "seed": "For several seeds of each trial, set spec.seeds.",
    **dict.fromkeys(("storage", "code", "trial", "suspend", "ttlSecondsAfterFinished"), "Set it in the template."),
}
_RATES = ("evaluationWinRate", "evaluationDrawRate", "evaluationLossRate")
_OF_EVALUATIONS = ("evaluationReturn", "evaluationEnvSteps", "evaluationCutOff", *_RATES)
_OTHER_NAMES_OF_THE_RETURN = ("meanreturn", "return", "reward", "meanreward", "episoderewardmean", "episodereturnmean")
_MOST_PLANNED = 100
_TEMPLATE = "spec.template.spec"


def check_experiment(spec: ExperimentSpec) -> None:
    """Raise InvalidSpec for the problems that the CRD's validation cannot catch."""
    for field in ("trial", "suspend"):
        if getattr(spec.template.spec, field):
            raise refuse(f"{_TEMPLATE}.{field}", "is set by the experiment itself. Remove it.")
    for index, parameter in enumerate(spec.parameters):
        _check_parameter(spec, parameter, f"spec.parameters[{index}]", spec.parameters[:index])
    _check_metric(spec.objective.metric, first_job(spec))
    _check_search(spec)
    if spec.pruning:
        _check_pruning(spec)
    if spec.search.pbt:
        _check_population(spec)


def first_job(spec: ExperimentSpec) -> JobSpec:
    """Return a job that the experiment might run. Raise if it is plain that the plan would refuse them all."""
    points, problems = list(islice(product(*map(_ends, spec.parameters)), _MOST_PLANNED)), []
    for point in points:
        try:
            make_plan(job := parse_spec(job_spec_with(spec, parameters_at(spec, list(point)))))
            return job
        except InvalidSpec as refusal:
            problems.append(refusal.problems[0])
    try:
        make_plan(spec.template.spec)
    except InvalidSpec as refusal:
        own = (Problem(_TEMPLATE + each.path.removeprefix("spec"), each.text) for each in refusal.problems)
        raise InvalidSpec(*own) from None
    if len(points) < _MOST_PLANNED and all(each.choices for each in spec.parameters):
        raise refuse("spec.parameters", f"every combination is refused. The first: {problems[0]}")
    return spec.template.spec


def example_job(experiment: RLExperiment) -> RLTrainingJob:
    spec = first_job(experiment.spec).model_dump(mode="json", exclude_unset=True)
    return parse_job(
        {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": experiment.metadata.name}, "spec": spec}
    )


def variants(spec: ExperimentSpec) -> list[JobSpec]:
    """Return a job for each choice of each parameter, which between them name every module that a trial may need."""
    found = [first_job(spec)]
    for parameter in spec.parameters:
        for value in parameter.choices or ():
            with suppress(InvalidSpec):
                found.append(parse_spec(job_spec_with(spec, {parameter.path: value})))
    return found


def _ends(parameter: Parameter) -> list[float]:
    """Return the coordinates of a range's bounds, or of every choice."""
    bounds = parameter.bounds
    return [bounds.min, bounds.max] if bounds else list(range(parameter.grid_size or 0))


def _check_parameter(spec: ExperimentSpec, parameter: Parameter, field: str, earlier: list[Parameter]) -> None:
    path, keys = parameter.path, keys_of(parameter.path)
    if keys[0] == "spec":
        raise refuse(f"{field}.path", f"paths start below spec. Write {path.removeprefix('spec.')}.")
    if not all(keys):
        raise refuse(f"{field}.path", "must be names with dots between them, such as algorithm.ppo.gamma.")
    if keys[0] in _NOT_PARAMETERS:
        raise refuse(f"{field}.path", f"{keys[0]} cannot be searched. {_NOT_PARAMETERS[keys[0]]}")
    for other in earlier:
        if all(mine == theirs for mine, theirs in zip(keys, keys_of(other.path), strict=False)):
            raise refuse(f"{field}.path", f"{path} overlaps the earlier parameter {other.path}. Remove one of them.")
    for index, value in enumerate(choices := [json.dumps(each, sort_keys=True) for each in parameter.choices or ()]):
        if value in choices[:index]:
            raise refuse(f"{field}.choices", f"has {value:.60} twice. Remove one. For repeats, set spec.seeds.")
    for value in parameter.initial or ():
        if not _allows(parameter, value):
            raise refuse(f"{field}.initial", f"{value!r:.60} is not among the parameter's values. Widen them.")
    others = {each.path: value_of(each, _ends(each)[0]) for each in spec.parameters}
    for value in (value_of(parameter, end) for end in _ends(parameter)):
        # A value that is refused only beside some others makes a failed trial, not a refused experiment.
        if (problem := _problem_with(spec, {path: value})) and _problem_with(spec, others | {path: value}):
            advice = " For whole numbers, use `integer`." * ("whole number" in problem.text and not parameter.grid_size)
            raise refuse(field, f"no job takes {path}={value!r:.60}. {problem}{advice}")


def _allows(parameter: Parameter, value: Any) -> bool:
    if (bounds := parameter.bounds) is None:
        return value in (parameter.choices or ())
    return type(value) in ((int,) if parameter.integer else (int, float)) and bounds.min <= value <= bounds.max


def _problem_with(spec: ExperimentSpec, parameters: dict[str, Any]) -> Problem | None:
    try:
        parse_spec(job_spec_with(spec, parameters))
    except InvalidSpec as refusal:
        return refusal.problems[0]
    return None


def _check_metric(metric: str, job: JobSpec) -> None:
    """The keys of an algorithm's own metrics are known only once it has trained. A job checks those."""
    group, _, name = metric.partition("/")
    names, per_episode, advice = list(job.trained_policies), job.environment.episode_metrics or (), None
    if (metric in _OF_EVALUATIONS or metric.startswith("evaluation/")) and job.evaluation is None:
        advice = "Add `evaluation: {}` to the template's spec, or use meanReturn."
    elif metric in _RATES and not job.opponents:
        advice = "Set evaluation.opponents in the template's spec."
    elif metric == "rating" and job.self_play is None:
        advice = "Only self-play has a rating."
    elif metric == "meanReturn" and job.self_play:
        raise refuse("spec.objective.metric", "meanReturn does not show skill in self-play. Use evaluationReturn.")
    elif metric == "meanReturn" and job.is_offline:
        advice = "A job that trains only on a dataset plays no training episodes. Use evaluationReturn."
    elif group == "info" and name not in job.environment.info_metrics:
        advice = f"Add {name} to environment.infoMetrics in the template's spec."
    elif group in ("episode", "evaluation") and name and not any(each.matches(name) for each in per_episode):
        advice = f"Add {name} to environment.episodeMetrics in the template's spec."
    elif group == "policy" and name.partition("/")[0] not in [each.name for each in job.policies or ()]:
        advice = f"The policies are: {', '.join(names)}." if job.policies else "The job sets no `policies`."
    elif metric not in _OF_EVALUATIONS and metric.startswith("eval") and not name:
        advice = f"Did you mean {nearest(metric, _OF_EVALUATIONS) or 'evaluationReturn'}?"
    elif metric != "meanReturn" and metric.lower().replace("_", "") in _OTHER_NAMES_OF_THE_RETURN:
        advice = "Did you mean meanReturn?"
    if advice:
        raise refuse("spec.objective.metric", f"no trial would report {metric}. {advice}")


def _check_search(spec: ExperimentSpec) -> None:
    for index, parameter in enumerate(spec.parameters if spec.search.grid else ()):
        if parameter.grid_size is None:
            raise refuse(f"spec.parameters[{index}]", "a grid cannot cover a range of numbers. List them in `choices`.")
        if parameter.initial:
            raise refuse(f"spec.parameters[{index}].initial", "has no meaning in a grid. Remove it.")
    if spec.trials not in (None, spec.trial_count):
        raise refuse("spec.trials", f"is {spec.trials}, but {spec.search.name} makes {spec.trial_count:,}. Remove it.")
    if (jobs := spec.trial_count * spec.seeds) > MAX_TRIALS:
        field = "spec.seeds" if spec.trial_count <= MAX_TRIALS else "spec.parameters"
        raise refuse(field, f"the search has {jobs:,} jobs, above {MAX_TRIALS:,}. Give fewer trials, values or seeds.")


def _budget(spec: ExperimentSpec, field: str) -> int:
    if any(keys_of(each.path)[:2] in (["stop"], ["stop", "envSteps"]) for each in spec.parameters):
        raise refuse(field, "needs the same stop.envSteps in every trial. Remove that parameter.")
    if (budget := spec.template.spec.stop.env_steps) is None:
        raise refuse(field, "needs a budget. Set stop.envSteps in the template's spec.")
    return budget


def _check_fills_a_batch(spec: ExperimentSpec, env_steps: int, field: str) -> None:
    job = first_job(spec)
    if env_steps < (batch := make_plan(job).batch_size) and not job.algorithm.settings.replay_capacity:
        raise refuse(field, f"is less than one batch. Use {batch:,} or more.")


def _check_pruning(spec: ExperimentSpec) -> None:
    budget, field = _budget(spec, "spec.pruning"), "spec.pruning.minEnvSteps"
    if not spec.rungs:
        raise refuse(field, f"is not below stop.envSteps ({budget:,}), so no trial would be pruned. Lower it.")
    _check_fills_a_batch(spec, spec.rungs[0], field)
    if len(spec.rungs) > MAX_SCORES:
        raise refuse(field, f"gives {len(spec.rungs)} comparisons, above {MAX_SCORES}. Raise it, or reductionFactor.")


def _check_population(spec: ExperimentSpec) -> None:
    settings, job = spec.search.pbt, spec.template.spec
    assert settings is not None
    for field, is_set in {"pruning": spec.pruning, "confirm": spec.confirm, "seeds": spec.seeds > 1}.items():
        if is_set:
            raise refuse(f"spec.{field}", "does not work with pbt, whose members change as they train. Remove it.")
    rounds, field = (_budget(spec, "spec.search.pbt") - 1) // settings.every_env_steps, "spec.search.pbt.everyEnvSteps"
    if not rounds:
        raise refuse(field, "is not below stop.envSteps, so there would be no exchange. Lower it.")
    if (exchanges := rounds * max(replaced_members(settings, settings.population), 1)) > MAX_EXCHANGES:
        raise refuse(field, f"gives {exchanges:,} exchanges, above {MAX_EXCHANGES:,}. Raise it.")
    _check_fills_a_batch(spec, settings.every_env_steps, field)
    live = [f"algorithm.{job.algorithm.name}.{name}" for name in job.algorithm.settings.live_values]
    for index, parameter in enumerate(spec.parameters):
        if parameter.path not in live and not parameter.path.startswith("environment.kwargs."):
            advice = f"pbt can search environment.kwargs.NAME, and: {', '.join(live)}."
            raise refuse(f"spec.parameters[{index}].path", f"{parameter.path} cannot change in mid-run. {advice}")
    if job.algorithm.settings.replay_capacity and not job.algorithm.settings.stores_replay:
        path = f"{_TEMPLATE}.algorithm.{job.algorithm.name}.replay.saveInCheckpoints"
        raise refuse(path, "must be true with pbt, or a member would lose its replay at each exchange. Set it.")


def check_shared_storage(spec: ExperimentSpec, access_modes: list[str] | None = None) -> None:
    """On a cluster, a population's members must read one another's runs. `access_modes` are those of their claim."""
    storage = spec.template.spec.storage
    if spec.search.pbt and (storage is None or storage.ephemeral or access_modes == ["ReadWriteOncePod"]):
        ways = "a claim that is ReadWriteMany (or ReadWriteOnce, which keeps the drivers on one node), or an S3 `uri`"
        raise refuse(f"{_TEMPLATE}.storage", f"pbt needs storage that all its members can use. Name {ways}.")
