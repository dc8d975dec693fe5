"""The plan: one pure function of the spec that derives every size."""

import json
from typing import Annotated

from pydantic import Field
from pydantic.alias_generators import to_camel

from kuberl_api.algorithms.offline import OfflineSettings
from kuberl_api.base import Document
from kuberl_api.boolean_keys import boolean_key_notes
from kuberl_api.errors import refuse
from kuberl_api.footprint import layout_of
from kuberl_api.ignored import ignored_settings
from kuberl_api.pods import large_request_notes, plan_pods
from kuberl_api.spec import JobSpec

MAX_SPEC_BYTES = 96 * 1024  # the spec reaches the driver in a pod annotation, and those share 256 KiB
_MOST_NOTES = 16


class Plan(Document):
    """The batch sizes and process counts that are derived from a spec."""

    batch_size: int
    """Environment steps in a batch, over all ranks."""
    fragment_length: int
    """Consecutive steps of one environment in a batch."""
    minibatch_size: int
    """Environment steps in one update, over all ranks."""
    ranks: int
    """Learner processes."""
    workers: int
    """Sampling processes. With 0, each rank samples for itself."""
    envs_per_worker: int
    """Environments that each worker, or each rank that samples, steps together."""
    notes: list[Annotated[str, Field(max_length=1024)]] = Field(max_length=_MOST_NOTES)
    """Notes on sizes that were adjusted to divide evenly, on wasted workers or steps, and on settings with no
    effect."""


def make_plan(spec: JobSpec) -> Plan:
    """Derive the plan. Raise InvalidSpec for the problems that the CRD's validation cannot catch."""
    settings, path, layout = spec.algorithm.settings, f"spec.algorithm.{spec.algorithm.name}", layout_of(spec)
    if (schedule := settings.needs_budget()) and spec.stop.env_steps is None and spec.stop.updates is None:
        raise refuse(f"{path}.{schedule}", "has no end to run to. Set stop.envSteps or stop.updates, or use constant.")
    if (size := len(json.dumps(spec.to_dict()))) > MAX_SPEC_BYTES:
        raise refuse("spec", f"is {size} bytes, above {MAX_SPEC_BYTES}. Move large data from kwargs into your code.")
    _check_policies(spec)
    _check_data(spec)
    _check_critic_warmup(spec)
    models = {f"spec.policies[{index}].model": each.model for index, each in enumerate(spec.all_policies) if each.model}
    for field, model in {"spec.model": spec.model, **models}.items():
        for name in settings.unused_model_fields:
            if getattr(model, name) not in (None, False):
                cause = f"has no meaning for {spec.algorithm.name}. {settings.model_advice}"
                raise refuse(f"{field}.{to_camel(name)}", cause)
    sizes = settings.sizes(layout, path)
    pods = plan_pods(spec, sizes.batch)
    notes = [*sizes.notes, *settings.budget_notes(spec.stop.env_steps), *large_request_notes(spec, pods)]
    return Plan(
        batch_size=sizes.batch,
        fragment_length=sizes.fragment_length,
        minibatch_size=sizes.minibatch,
        ranks=layout.ranks,
        workers=layout.workers,
        envs_per_worker=layout.envs_per_worker,
        notes=[*boolean_key_notes(spec.to_dict()), *notes, *ignored_settings(spec)][:_MOST_NOTES],
    )


def _check_policies(spec: JobSpec) -> None:
    names = [each.name for each in spec.all_policies]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise refuse(f"spec.policies[{index}].name", f"{name} is the name of an earlier policy. Choose another.")
    if not spec.trained_policies:
        raise refuse("spec.policies", "are all fixed, so there is nothing to train. Remove `fixed` from one of them.")
    if (field := spec.multi_agent_field()) and spec.environment.factory is None:
        advice = "Name a PettingZoo game in environment.factory, or remove it."
        raise refuse(f"spec.{field}", f"is for multi-agent games. {advice}")
    if spec.self_play and spec.stop.mean_return is not None:
        advice = "Use stop.evaluationReturn, which is scored against opponents that stay the same."
        raise refuse("spec.stop.meanReturn", f"does not show skill in self-play, where opponents improve too. {advice}")
    if spec.evaluation and spec.evaluation.teams and not spec.opponents:
        raise refuse("spec.evaluation.teams", "is for games against opponents. Set evaluation.opponents, or remove it.")
    if spec.algorithm.dreamerv3 and (spec.policies or spec.self_play):
        advice = "Use ppo, appo, impala, dqn, ddpg or sac."
        raise refuse(f"spec.{field}", f"does not work with dreamerv3. {advice}")


def _check_data(spec: JobSpec) -> None:
    name, settings = spec.algorithm.name, spec.algorithm.settings
    if spec.dataset and not settings.reads_datasets:
        advice = "Clone it with bc, and start this job from that run with checkpoint.resumeFrom.weightsOnly."
        raise refuse("spec.dataset", f"cannot be used by {name}, which learns only from its own actions. {advice}")
    if isinstance(settings, OfflineSettings) and not (spec.dataset or spec.teacher):
        other = ", or set algorithm.bc.teacher" if spec.algorithm.bc else ""
        raise refuse("spec.dataset", f"is missing, and {name} needs one. `kuberl record` writes one{other}.")
    if spec.dataset and spec.teacher:
        advice = "Remove one. To do both, clone first, and start from that run with checkpoint.resumeFrom.weightsOnly."
        raise refuse("spec.algorithm.bc.teacher", f"takes the place of spec.dataset. {advice}")
    if (spec.dataset or spec.teacher) and (field := spec.multi_agent_field()):
        raise refuse(f"spec.{field}", "is for multi-agent games, but a dataset or a teacher has one agent. Remove it.")
    if not spec.is_offline:
        return
    if spec.stop.mean_return is not None:
        cause = f"needs training episodes, and {name} plays none on a dataset"
        raise refuse("spec.stop.meanReturn", f"{cause}. Use stop.evaluationReturn or stop.updates.")
    rollout = spec.rollout
    pod_fields = {"replicas": rollout.replicas, "autoscale": rollout.autoscale, "gpusPerPod": rollout.gpus_per_pod}
    for field in filter(pod_fields.get, pod_fields):
        advice = "Remove it. To train faster, add ranks or GPUs in `learner`."
        raise refuse(f"spec.rollout.{field}", f"is for rollout pods, and {name} has none with a dataset. {advice}")


def _check_critic_warmup(spec: JobSpec) -> None:
    source = spec.checkpoint.resume_from
    if spec.algorithm.settings.critic_warmup and source is None:
        cause = "holds a trained policy still while a new critic learns, but this job starts with no policy"
        field = f"spec.algorithm.{spec.algorithm.name}.criticWarmupEnvSteps"
        raise refuse(field, f"{cause}. Set checkpoint.resumeFrom with weightsOnly, or remove it.")
