"""The job's `status`: what users read, and all that the operator remembers."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field

from kuberl_api.base import Document, ImageName
from kuberl_api.contract import Reader
from kuberl_api.plan import Plan
from kuberl_api.report import Count, Name, Phase, Text, TrainingProgress

MAX_CRASHING_PODS = 128
MAX_CRASH_TIMES = 1001  # one more than the highest rollout.maxRestarts


class Condition(Document):
    type: Name
    """Running, Suspended, Succeeded, Failed or SpecApplied; or Ready, Reconciling or Stalled, for health checks."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: Name
    """Why, in one word."""
    message: Text = ""
    """Why, in a sentence."""
    observed_generation: Count
    """The generation of the job that it speaks of."""
    last_transition_time: datetime
    """When `status` last changed."""


class RolloutStatus(Document):
    replicas: Count = 0
    """Rollout pods that exist and are not ending."""
    ready: Count = 0
    """Rollout pods that are ready."""
    selector: Name = ""
    """The label selector of the rollout pods."""


class AutoscaleStep(Document):
    replicas: Count
    """Rollout pods before the last change."""
    env_steps_per_second: float
    """The speed with that many."""


class AutoscaleStatus(Document):
    replicas: Count
    """Rollout pods that are wanted now."""
    message: Text
    """Why that many."""
    change_time: datetime
    """When that was decided."""
    spec_replicas: Count
    """rollout.replicas as last seen. A new value is an order to start again from there."""
    before: AutoscaleStep | None = None
    """What the last change is to be judged against."""
    floor: Count | None = None
    """Until holdUntil, no fewer than this."""
    ceiling: Count | None = None
    """Until holdUntil, no more than this."""
    hold_until: datetime | None = None
    """When `floor` and `ceiling` lapse."""


class AppliedSpec(Document):
    generation: Count
    """The generation that it came from."""
    restart_generation: Count
    """The last generation that needed a new attempt."""
    rollout_generation: Count
    """The last generation that needed new rollout pods."""
    immutable_digest: Name
    """A digest of the immutable fields, as they were written."""
    default_image: ImageName
    """The chart's CPU trainer image at the first attempt."""
    default_cuda_image: ImageName
    """The chart's CUDA trainer image at the first attempt."""
    pull_secrets: list[Name] = Field([], max_length=32)
    """The chart's image pull secrets then, which `kuberl fetch` needs for its pod."""
    spec: dict[str, Any]
    """The spec itself, with the first attempt's defaults in its immutable fields."""

    @property
    def reader(self) -> Reader:
        image = self.spec.get("driver", {}).get("image") or self.spec.get("image") or self.default_image
        return Reader(image=image, pull_secrets=self.pull_secrets)


class RolloutCrashes(Document):
    index: Count
    """The rollout pod's index."""
    generation: Count
    """The generation that the last pod to crash was made from."""
    pod_uid: Name
    """That pod's UID, so that it is counted once."""
    times: list[datetime] = Field(max_length=MAX_CRASH_TIMES)
    """When each crash was counted."""


class CurrentAttempt(Document):
    cause: Name
    """Why it was begun."""
    message: Text
    """The same, in a sentence."""
    generation: Count
    """The generation that it began with."""
    start_time: datetime
    """No pod is made before this."""
    waited_seconds: int = 0
    """What counts against startDeadlineSeconds beside the time since then: earlier tries at finding room, less time in
    a queue."""
    starved_since: datetime | None = None
    """Since when the learners have been ready with no rollout pod to feed them."""
    core_created: bool = False
    """Whether the driver and every learner pod have been seen. From then on, a missing one was deleted."""
    has_trained: bool = False
    """Whether it has begun training."""
    worker_restarts: Count = 0
    """Rollout workers replaced after an error."""
    notices: Count = 0
    """The driver's warnings that have been posted as Events."""
    rollout_crashes: list[RolloutCrashes] = Field([], max_length=MAX_CRASHING_PODS)
    """The crashes of rollout pods in the last ten minutes, which rollout.maxRestarts limits."""
    quiet_since: datetime | None = None
    """Since when the driver has not answered, or has given its outcome without exiting."""


class JobStatus(TrainingProgress):
    phase: Phase = "Pending"
    """Where the job is in its life. Succeeded and Failed are final."""
    reason: Name = ""
    """Why it is in that phase, in one word."""
    message: Text = ""
    """The same, in a sentence, with what to do about it."""
    conditions: list[Condition] = Field(
        [], max_length=16, json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    )
    """For `kubectl wait --for=condition=TYPE`."""
    observed_generation: Count = 0
    """The newest generation that the operator has applied or refused."""
    attempt: Count = 0
    """Attempts begun. Each has its own pods and resumes from the newest checkpoint."""
    failed_attempts: Count = 0
    """Attempts that counted against backoffLimit."""
    setbacks: Count = 0
    """Those of them since the last new checkpoint. The pause before a retry doubles with each."""
    start_time: datetime | None = None
    """When the job started or was last resumed. activeDeadlineSeconds counts from it."""
    queued_since: datetime | None = None
    """Since when the job has been in a queue."""
    queued_seconds: Count = 0
    """Earlier time in queues since startTime, which activeDeadlineSeconds leaves out."""
    completion_time: datetime | None = None
    """When the job succeeded or failed."""
    progress_time: datetime | None = None
    """When the counters were last copied from the driver."""
    plan: Plan | None = None
    """The sizes that follow from the spec."""
    rollout: RolloutStatus = RolloutStatus()
    """The rollout pods."""
    autoscale: AutoscaleStatus | None = None
    """What rollout.autoscale has decided."""
    claim_name: Name | None = None
    """The PersistentVolumeClaim that holds the run."""
    run_directory: Name | None = None
    """The run's directory, from the root of that claim, or as an s3:// URI."""
    current_attempt: CurrentAttempt | None = None
    """The attempt that should have pods. A suspended or finished job has none."""
    applied: AppliedSpec | None = None
    """The last spec that was accepted, which the job runs on."""

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    def condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)

    def replace(self, **fields: object) -> Self:
        assert fields.keys() <= type(self).model_fields.keys(), fields.keys()
        return self.model_copy(update=fields)
