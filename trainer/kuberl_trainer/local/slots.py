"""Shares this machine's cores and GPUs among the learners and rollout workers of all of a job's pods."""

import os
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path

from kuberl_api.roles import Role
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.rpc import Slot


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return cores


def gpus_wanted(spec: JobSpec) -> int:
    return spec.learner.replicas * spec.learner.gpus_per_pod + spec.rollout.replicas * spec.rollout.gpus_per_pod


@dataclass
class LocalSlots:
    """The `SlotProvider` for one machine. Learners get the first GPUs, and rollout workers get the rest."""

    code_path: str | None
    cores: int
    host: str = ""
    elastic: bool = False

    def slots(self, role: Role, spec: JobSpec) -> list[Slot]:
        learner, rollout = spec.learner, spec.rollout
        slot, ranks = Slot(role, 0, code_path=self.code_path, host=self.host), learner.replicas * learner.slots
        if role == "driver":
            return [slot]
        slot = replace(slot, gpus=gpus_wanted(spec))
        if role == "learner":
            taking_turns = spec.algorithm.ppo is not None and not spec.algorithm.ppo.overlap
            busy = 0 if taking_turns else min(rollout.replicas * rollout.workers_per_pod, self.cores // 2)
            threads = max(1, (self.cores - busy) // ranks)
            return [
                replace(slot, number=rank, threads=threads, gpu=rank if learner.gpus_per_pod else None)
                for rank in range(ranks)
            ]
        first_gpu, gpus_per_pod = learner.replicas * learner.gpus_per_pod, rollout.gpus_per_pod
        return [
            replace(
                slot,
                number=pod * rollout.workers_per_pod + index,
                gpu=first_gpu + pod * gpus_per_pod + index % gpus_per_pod if gpus_per_pod else None,
            )
            for pod in range(rollout.replicas)
            for index in range(rollout.workers_per_pod)
        ]

    def learners_leaving(self) -> bool:
        return False

    def last_lines(self, pod: str) -> str:
        return ""

    def lost_pods(self) -> dict[str, str]:
        return {}
