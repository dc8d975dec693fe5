"""The `driver`, `learner` and `rollout` sections: how many pods there are, and what they are given."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, field_validator

from kuberl_api.base import EXTENDED_RESOURCE_PATTERN, MAX_SECONDS, Edit, ImageName, ObjectName, Rule, Section
from kuberl_api.gpu_resources import is_gpu_resource
from kuberl_api.quantity import QUANTITY_PATTERN, parse_quantity

Role = Literal["driver", "learner", "rollout"]
ROLES: tuple[Role, ...] = ("driver", "learner", "rollout")
CORE: tuple[Role, ...] = ("driver", "learner")
ASK_FOR_GPUS = "Ask for GPUs with gpusPerPod, and name their kind with gpuResourceName or gpuClaimTemplate"


def _checked_quantity(value: Any) -> Any:
    if isinstance(value, float):  # admission takes integers and strings only
        raise ValueError(f'a fraction must be in quotes. Write "{value}"')
    if len(str(value)) > 32:
        raise ValueError("is too long for a quantity. Write one such as 2, 500m or 4Gi")
    parse_quantity(value)
    return value


Quantity = Annotated[
    int | str,
    BeforeValidator(_checked_quantity),
    Field(json_schema_extra={"maxLength": 32, "pattern": QUANTITY_PATTERN}),  # the same check, for admission
]


class Resources(Section):
    """Overrides for a container's planned resources."""

    requests: dict[str, Quantity] = Field({}, max_length=16)
    """Resource amounts, as on a Kubernetes container. Each entry overrides the planned one."""
    limits: dict[str, Quantity] = Field({}, max_length=16)
    """Resource amounts, as on a Kubernetes container. Each entry overrides the planned one."""

    @field_validator("requests", "limits")
    @classmethod
    def _no_gpus(cls, amounts: dict[str, Quantity]) -> dict[str, Quantity]:
        if name := next(filter(is_gpu_resource, amounts), None):
            raise ValueError(f"{name} cannot be set here. {ASK_FOR_GPUS}")
        return amounts


class PodSettings(Section):
    """The settings that the pods of every role have."""

    image: ImageName | None = None
    """This role's image. Default: spec.image, or else the chart's CPU or CUDA trainer image."""
    resources: Resources = Resources()
    """Overrides the CPU and memory that `kuberl plan` shows."""
    shared_memory: Quantity | None = None
    """The size of /dev/shm, which counts as memory. The default, and the minimum, is what Ray's object store and NCCL
    need."""
    pod_template: dict[str, Any] | None = None
    """A pod template, merged strategically onto each pod of this role. Its container is named `trainer`."""


class GpuPodSettings(PodSettings):
    """The settings of a role whose pods can have GPUs."""

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "!has(self.gpuResourceName) || !has(self.gpuClaimTemplate)",
            lambda role: role.gpu_resource_name is None or role.gpu_claim_template is None,
            "GPUs come from a device plugin or from DRA, so remove gpuResourceName or gpuClaimTemplate",
        ),
        Rule(
            "!has(self.gpuResourceName) && !has(self.gpuClaimTemplate) || has(self.gpusPerPod) && self.gpusPerPod > 0",
            lambda role: role.gpus_per_pod > 0 or not (role.gpu_resource_name or role.gpu_claim_template),
            "gpuResourceName and gpuClaimTemplate only name a kind of GPU, so set gpusPerPod too, or remove them",
        ),
    )

    gpus_per_pod: int = Field(0, ge=0, le=64)
    gpu_resource_name: str | None = Field(None, pattern=EXTENDED_RESOURCE_PATTERN, max_length=253)
    """The resource that gpusPerPod counts, such as nvidia.com/mig-1g.10gb, nvidia.com/gpu.shared or amd.com/gpu.
    Default: nvidia.com/gpu."""
    gpu_claim_template: ObjectName | None = None
    """Get GPUs through Dynamic Resource Allocation (DRA) instead. This names a ResourceClaimTemplate for one GPU, in
    the job's namespace. Each pod gets gpusPerPod claims from it."""


class LearnerSpec(GpuPodSettings):
    """The `learner` section."""

    rules = (
        *GpuPodSettings.rules,
        Rule(
            "!has(self.ranksPerPod) || !has(self.gpusPerPod) || self.gpusPerPod == 0",
            lambda learner: learner.ranks_per_pod is None or learner.gpus_per_pod == 0,
            "a pod with GPUs runs one rank on each, so remove ranksPerPod or gpusPerPod",
        ),
    )

    replicas: int = Field(1, ge=1, le=256)
    """Learner pods."""
    gpus_per_pod: int = Field(0, ge=0, le=64)
    """GPUs in each learner pod. Each GPU runs one rank."""
    ranks_per_pod: int | None = Field(None, ge=1, le=64)
    """Ranks in each learner pod that has no GPU. Default: 1."""

    precision: Literal["fp32", "tf32", "bf16"] = "fp32"
    """The floating-point precision of updates. Weights, losses and checkpoints stay fp32. `tf32` changes nothing on a
    CPU."""
    compile: bool = False
    """Use torch.compile for updates, and for a simulator that a rank steps itself. On a GPU, updates also use CUDA
    graphs. Whatever cannot be compiled runs as usual, and an Event says so. It needs a C++ compiler in the image."""
    collective_deadline_seconds: int = Field(600, ge=1, le=86_400)
    """Fail the attempt if ranks wait this long for one another."""

    @property
    def slots(self) -> int:
        return self.gpus_per_pod or self.ranks_per_pod or 1


class Autoscale(Section):
    """The `rollout.autoscale` section."""

    rules = (
        Rule(
            "!has(self.minReplicas) || self.minReplicas <= self.maxReplicas",
            lambda bounds: bounds.min_replicas <= bounds.max_replicas,
            "minReplicas is above maxReplicas, so lower the first or raise the second",
        ),
    )

    min_replicas: int = Field(1, ge=1, le=10_000)
    """The fewest rollout pods."""
    max_replicas: int = Field(ge=1, le=10_000)
    """The most rollout pods, such as 16."""
    window_seconds: int = Field(30, ge=2, le=3600)
    """How long throughput is measured before the number of pods is changed again."""


class Rollout(GpuPodSettings):
    """The `rollout` section."""

    replicas: Annotated[int, Edit.LIVE] = Field(1, ge=0, le=10_000)
    """Rollout pods; `kubectl scale` sets this. With 0, each learner rank samples for itself."""
    autoscale: Annotated[Autoscale | None, Edit.LIVE] = None
    """On a cluster, add rollout pods while the learner waits for data, and remove them when it cannot keep up. Scaling
    starts from `replicas`, and never rewrites that field."""
    workers_per_pod: int = Field(1, ge=1, le=256)
    """Sampling processes in each rollout pod."""
    envs_per_worker: int = Field(8, ge=1, le=2**20)
    """Environments that each worker steps as one batch."""
    gpus_per_pod: int = Field(0, ge=0, le=64)
    """GPUs in each rollout pod, shared by its workers for inference."""
    max_restarts: Annotated[int, Edit.LIVE] = Field(3, ge=0, le=1000)
    """How often one worker, or one crashed pod, may be replaced within ten minutes before the attempt fails."""
    wait_deadline_seconds: Annotated[int, Edit.LIVE] = Field(600, ge=1, le=MAX_SECONDS)
    """When no rollout pod has been ready for this long, store a checkpoint, free the learners and try again later."""
    step_deadline_seconds: int = Field(600, ge=1, le=MAX_SECONDS)
    """Replace a worker or evaluator that takes this long to build, reset or step its environments once, since it has
    probably hung. A lower progressDeadlineSeconds has the same effect."""
    fragment_deadline_seconds: Annotated[int | None, Edit.LIVE] = Field(None, ge=1, le=MAX_SECONDS)
    """Replace a worker that takes this long to sample one fragment, even if it has not hung."""
