"""The pods that a job needs, and the CPU, memory and shared memory of each."""

from math import ceil

from kuberl_api.base import Document
from kuberl_api.errors import refuse
from kuberl_api.gpu_resources import DEFAULT_GPU_RESOURCE
from kuberl_api.quantity import MIB, parse_quantity
from kuberl_api.roles import ASK_FOR_GPUS, ROLES, GpuPodSettings, PodSettings, Role
from kuberl_api.spec import JobSpec

_RAY_NODE = 512 * MIB
_TORCH_PROCESS = 512 * MIB
_CUDA_CONTEXT = 2048 * MIB
_NCCL_SEGMENTS = 512 * MIB
_SMALLEST_STORE = 80 * MIB  # Ray refuses less than 75 MiB
_SMALLEST_LIMIT = 512 * MIB
# The plan cannot see the environment, so it allows each step as much as four stacked Atari frames.
_STEP_BYTES = 32 * 1024
_REPLAY_STEP_BYTES = 512  # a vector of about 100 numbers; a rank that needs more says so as it starts
_LARGEST_BATCH_ALLOWANCE = 1024 * MIB


class PodPlan(Document):
    role: Role
    replicas: int
    slots: int
    """Ranks or workers in each pod; the driver's one slot is for evaluation."""
    gpus: int
    gpu_claim_template: str | None = None
    """Where DRA gives the GPUs. Otherwise they are among the requests and limits."""
    threads: int
    """Torch threads for each slot."""
    requests: dict[str, str]
    limits: dict[str, str]
    object_store_bytes: int
    shared_memory_bytes: int
    """The size of the pod's memory-backed /dev/shm."""


def plan_pods(spec: JobSpec, batch_size: int) -> dict[Role, PodPlan]:
    """No size depends on `rollout.replicas`, so scaling changes no existing pod."""
    _check_no_gpus_in_resources(spec)
    learner, rollout = spec.learner, spec.rollout
    batch_bytes = min(ceil(batch_size / learner.replicas) * _STEP_BYTES, _LARGEST_BATCH_ALLOWANCE)
    algorithm = spec.algorithm.settings
    replay = algorithm.replay_capacity * _REPLAY_STEP_BYTES
    stored_replay = 2 * replay if algorithm.stores_replay else 0
    held = (replay + stored_replay) // learner.replicas
    return {
        "driver": _pod("driver", spec.driver, 1, 1, 0, 0, stored_replay),
        "learner": _pod("learner", learner, learner.replicas, learner.slots, learner.gpus_per_pod, batch_bytes, held),
        "rollout": _pod(
            "rollout", rollout, rollout.replicas, rollout.workers_per_pod, rollout.gpus_per_pod, batch_bytes
        ),
    }


def named_gpu_resources(spec: JobSpec) -> set[str]:
    """These are GPUs whatever they look like, since the job says so."""
    return {name for name in (spec.learner.gpu_resource_name, spec.rollout.gpu_resource_name) if name}


def _check_no_gpus_in_resources(spec: JobSpec) -> None:
    for role in ROLES:
        for kind, amounts in getattr(spec, role).resources:
            if names := named_gpu_resources(spec) & amounts.keys():
                raise refuse(f"spec.{role}.resources.{kind}", f"{min(names)} cannot be set here. {ASK_FOR_GPUS}.")


def _pod(
    role: Role, settings: PodSettings, replicas: int, slots: int, gpus: int, batch_bytes: int, replay_bytes: int = 0
) -> PodPlan:
    store = max(128 * MIB, 2 * batch_bytes)
    processes = slots * (_TORCH_PROCESS + (_CUDA_CONTEXT if gpus else 0))
    segments = _NCCL_SEGMENTS * gpus if role == "learner" else 0
    asked_shared = int(parse_quantity(settings.shared_memory or 0))
    memory = _RAY_NODE + processes + replay_bytes + 2 * batch_bytes + max(store + segments, asked_shared)
    requests = {"cpu": "500m" if role == "driver" else str(slots), "memory": _mebibytes(memory)}
    limits = {"memory": _mebibytes(2 * memory)}
    _override(role, settings, requests, limits)
    if "memory" in settings.resources.limits:
        limit = int(parse_quantity(limits["memory"]))
        if limit < _SMALLEST_LIMIT:
            raise refuse(
                f"spec.{role}.resources.limits.memory",
                f"{limits['memory']} cannot start Ray and torch. Use {_mebibytes(memory)}, or at least 512Mi.",
            )
        store = max(_SMALLEST_STORE, limit // 4)
    claim_template = None
    if gpus and isinstance(settings, GpuPodSettings) and not (claim_template := settings.gpu_claim_template):
        resource = settings.gpu_resource_name or DEFAULT_GPU_RESOURCE
        requests[resource] = limits[resource] = str(gpus)
    return PodPlan(
        role=role,
        replicas=replicas,
        slots=slots,
        gpus=gpus,
        gpu_claim_template=claim_template,
        threads=max(1, int(parse_quantity(limits.get("cpu", requests["cpu"]))) // slots),
        requests=requests,
        limits=limits,
        object_store_bytes=store,
        shared_memory_bytes=_shared_memory(role, settings, store + 64 * MIB + segments, limits["memory"]),
    )


def _shared_memory(role: Role, settings: PodSettings, needed: int, memory_limit: str) -> int:
    if (asked := settings.shared_memory) is None:
        return needed
    path, size = f"spec.{role}.sharedMemory", int(parse_quantity(asked))
    if size < needed:
        raise refuse(path, f"{asked} cannot hold Ray's object store and NCCL. Use at least {_mebibytes(needed)}.")
    if size > parse_quantity(memory_limit):
        raise refuse(path, f"{asked} is above the memory limit of {memory_limit}. Raise resources.limits.memory.")
    return size


def _override(role: Role, settings: PodSettings, requests: dict[str, str], limits: dict[str, str]) -> None:
    """Apply the user's amounts. Where one crosses a planned amount, the planned one gives way."""
    asked = settings.resources
    requests.update({name: str(amount) for name, amount in asked.requests.items()})
    limits.update({name: str(amount) for name, amount in asked.limits.items()})
    for name in requests.keys() & limits.keys():
        if parse_quantity(requests[name]) <= parse_quantity(limits[name]):
            continue
        if name in asked.requests and name in asked.limits:
            raise refuse(
                f"spec.{role}.resources.requests.{name}",
                f"{requests[name]} is above its limit of {limits[name]}. Lower the request or raise the limit.",
            )
        requests[name] = limits[name] = requests[name] if name in asked.requests else limits[name]


def _mebibytes(size: int) -> str:
    return f"{ceil(size / MIB)}Mi"
