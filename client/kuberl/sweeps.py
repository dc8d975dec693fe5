"""Expands one job into several, for `--seeds` and `--sweep`."""

import json
from collections.abc import Sequence
from itertools import product
from math import prod

from kuberl_api.contract import SWEEP_LABEL
from kuberl_api.errors import refuse
from kuberl_api.job import MAX_NAME_LENGTH, RLTrainingJob, parse_job
from kuberl_api.kubectl_yaml import read_documents
from kuberl_api.loading import overridden

MAX_JOBS = 1000


def expand(job: RLTrainingJob, sweeps: Sequence[str], seeds: int | None) -> list[RLTrainingJob]:
    """Return a job for each combination of swept values and each seed. Seeds count up from the job's own."""
    if not sweeps and seeds is None:
        return [job]
    by_path: dict[str, list[str]] = {}
    for sweep in sweeps:  # merge sweeps of the same field, or the later would override the earlier in every job
        by_path.setdefault(sweep.partition("=")[0], []).extend(_overrides_of(sweep))
    axes = [list(dict.fromkeys(values)) for values in by_path.values()]
    if (count := prod(map(len, axes)) * (seeds or 1)) > MAX_JOBS:
        raise refuse("--sweep", f"makes {count} jobs, above {MAX_JOBS}. Give fewer values or --seeds.")
    jobs = []
    for number, settings in enumerate(product(*axes), start=1):
        variant = overridden(job, settings)
        for seed in range(variant.spec.seed, variant.spec.seed + (seeds or 1)):
            suffix = f"{f'-v{number}' * bool(axes)}{f'-s{seed}' * bool(seeds)}"
            document = overridden(variant, [f"seed={seed}"]).as_written()
            metadata = document["metadata"]
            labels = {SWEEP_LABEL: metadata["name"], "kuberl.dev/variant": str(number), "kuberl.dev/seed": str(seed)}
            metadata["labels"] = (metadata.get("labels") or {}) | labels
            metadata["annotations"] = (metadata.get("annotations") or {}) | {SWEEP_LABEL: "\n".join(settings)}
            metadata["name"] = metadata["name"][: MAX_NAME_LENGTH - len(suffix)].rstrip("-") + suffix
            jobs.append(parse_job(document))
    return jobs


def _overrides_of(sweep: str) -> list[str]:
    source, (path, _, text) = f"--sweep {sweep}", sweep.partition("=")
    values = read_documents(f"[{text}]", source)[0]
    if not path or not values:
        raise refuse(source, "must be PATH=VALUE,VALUE, such as algorithm.ppo.gamma=0.9,0.99.")
    return [f"{path}={json.dumps(value)}" for value in values]
