"""Which part of a run limits its speed, and the setting that bears on it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from kuberl_api.footprint import layout_of
from kuberl_api.plan import Plan
from kuberl_api.spec import JobSpec

RANK_PARTS, SAMPLER_PARTS = ("update", "transfer", "waiting"), ("environment", "inference")
_FEW_ENVS = 256


class Bottleneck(NamedTuple):
    part: str
    setting: str
    advice: str


def seconds_by_part(totals: Mapping[str, float]) -> dict[str, float]:
    return {part: totals.get(f"{part}_seconds", 0.0) for part in (*RANK_PARTS, *SAMPLER_PARTS)}


def find_bottleneck(totals: Mapping[str, float], spec: JobSpec, plan: Plan) -> Bottleneck | None:
    spent, algorithm = seconds_by_part(totals), f"algorithm.{spec.algorithm.name}"
    if not spent["update"]:
        return None
    if (largest := max(RANK_PARTS, key=spent.__getitem__)) == "transfer":
        return Bottleneck("transfer", "rollout.envsPerWorker", "Raise it, so that fragments are fewer and larger.")
    if largest == "update":
        if (
            spec.algorithm.ppo
            and not spec.algorithm.ppo.overlap
            and plan.workers
            and spent["waiting"] > spent[largest] / 2
        ):
            return Bottleneck(
                "update", f"{algorithm}.overlap", "With cores to spare, set it, to sample during updates."
            )
        if spec.learner.gpus_per_pod:
            return Bottleneck("update", "learner.precision", "Try bf16. More GPUs, or learner.compile, may help too.")
        advice = "Give the learner a GPU, or more cores (on a cluster, in learner.resources)."
        return Bottleneck("update", "learner.gpusPerPod", advice)
    part = max(SAMPLER_PARTS, key=spent.__getitem__)
    if any("cannot help" in note for note in plan.notes):
        return Bottleneck(part, f"{algorithm}.batchSize", "Raise it: at this size, some workers have nothing to do.")
    if part == "inference" and plan.envs_per_worker < _FEW_ENVS:
        return Bottleneck(part, "rollout.envsPerWorker", "Raise it, so that one pass of the policy serves more steps.")
    if plan.workers and not _more_workers_would_help(spec):
        return Bottleneck(
            part, f"{algorithm}.batchSize", "Raise it: at this size, more workers would have nothing to do."
        )
    return Bottleneck(part, "rollout.replicas", "Raise it: the learner waits for samples.")


def _more_workers_would_help(spec: JobSpec) -> bool:
    layout = layout_of(spec)
    doubled = replace(layout, workers=2 * layout.workers)
    notes = spec.algorithm.settings.sizes(doubled, "").notes
    return not any(note.startswith(f"{layout.workers} of {doubled.workers} workers cannot help") for note in notes)
