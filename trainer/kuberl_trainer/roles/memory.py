"""How much memory a rank has for its replay."""

import os
from contextlib import suppress
from pathlib import Path

from kuberl_api.plan import Plan
from kuberl_api.pods import plan_pods
from kuberl_api.quantity import parse_quantity
from kuberl_api.spec import JobSpec
from kuberl_trainer.algorithms.base import Memory

_RANK_ITSELF = 300 * 2**20


def rank_memory(spec: JobSpec, plan: Plan, in_pod: bool) -> Memory:
    """A limit that the job sets holds on one machine too, so that a trial there finds what a cluster would."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError):
        machine = min(machine, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    limits = [(machine / (spec.learner.slots if in_pod else plan.ranks), f"this machine's {machine / 1e9:.1f} GB")]
    if in_pod or "memory" in spec.learner.resources.limits:
        limit = plan_pods(spec, plan.batch_size)["learner"].limits["memory"]
        limits.insert(0, (float(parse_quantity(limit)) / spec.learner.slots, f"the learner's memory limit of {limit}"))
    size, source = min(limits, key=lambda limit: limit[0])
    return Memory(max(size - _RANK_ITSELF, 0), source)
