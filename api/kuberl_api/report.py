"""What the driver says of a run: at /status while it lasts, and in its termination message and result.json after."""

import json
from typing import Annotated, Literal, Self

from pydantic import Field

from kuberl_api.base import Document
from kuberl_api.plan import Plan
from kuberl_api.roles import Role

Phase = Literal["Pending", "Running", "Suspended", "Succeeded", "Failed"]
Backend = Literal["none", "gloo", "nccl"]
Name = Annotated[str, Field(max_length=253)]
Text = Annotated[str, Field(max_length=1024)]
Count = Annotated[int, Field(ge=0, le=2**63 - 1)]

MAX_TEXT = 1024
MAX_FRAMES = 8
MAX_FRAME = 256
MAX_NOTES = 3
MAX_NOTE = 256
MAX_NOTICES = 8
MAX_OUTCOME_BYTES = 3072

# Reasons that the operator acts on.
STORAGE_UNAVAILABLE = "StorageUnavailable"
LEARNER_LOST = "LearnerLost"
LEARNER_UNREACHABLE = "LearnerUnreachable"

WAITING_FOR_WORKERS = "Waiting for rollout workers."


class Failure(Document):
    role: Role | None = None
    """The role of the process in which it happened."""
    pod: Name | None = None
    """The pod in which it happened."""
    rank: Count | None = None
    """The learner rank, if it was one."""
    worker: Count | None = None
    """The rollout worker, if it was one."""
    exception: Name | None = None
    """The exception's type."""
    message: Text
    """What went wrong."""
    frames: list[Annotated[str, Field(max_length=MAX_FRAME)]] = Field([], max_length=MAX_FRAMES)
    """The last frames of the traceback, innermost last."""

    def summary(self) -> str:
        """One line: where, and what."""
        slots = [
            f"{kind} {index}" for kind, index in (("rank", self.rank), ("worker", self.worker)) if index is not None
        ]
        place = " ".join(filter(None, [self.role, *slots, self.pod and f"in pod {self.pod}"]))
        return ": ".join(filter(None, [place, self.exception, self.message]))[:MAX_TEXT]


class EvaluationResult(Document):
    env_steps: Count
    """The age of the evaluated snapshot."""
    mean_return: float
    """The mean over its episodes."""
    std_return: float
    """The standard deviation over its episodes."""
    episodes: Count
    """How many episodes were played."""
    cut_off: Count | None = None
    """How many of them had not ended at evaluation.maxEpisodeSteps. Each of those scores its return so far."""
    cut_off_at: Count | None = None
    """The number of steps at which they were cut off, if any were."""


class StoredCheckpoint(Document):
    path: Name
    """Its directory, within the run directory."""
    env_steps: Count
    """Environment steps when it was taken."""
    updates: Count
    """Updates when it was taken."""

    def made_by(self, attempt: int) -> bool:
        return self.path.rpartition("/")[2].startswith(f"{attempt}-")


class RankDevice(Document):
    rank: Count
    """The learner rank."""
    pod: Name | None = None
    """The pod that it runs in."""
    node: Name | None = None
    """The node that the pod runs on."""
    device: Name
    """The device, as numbered inside the pod."""
    uuid: Name | None = None
    """The GPU's UUID."""
    model: Name | None = None
    """The GPU's model."""


class LearnerStatus(Document):
    backend: Backend
    """What carries gradients between the ranks. A single rank needs none."""
    all_reduce_bytes_per_second: Count | None = None
    """Bytes of gradient summed in a second, as the slowest rank measured it before training."""
    notes: list[Annotated[str, Field(max_length=MAX_NOTE)]] = Field([], max_length=MAX_NOTES)
    """Why GPUs do without NCCL, and the preflight's warnings."""


class Notice(Document):
    """Something that went wrong without ending the attempt."""

    reason: Annotated[str, Field(pattern="^[A-Za-z]{1,64}$")]
    message: Text


class Load(Document):
    """How an unchanged number of workers kept the ranks fed, over rollout.autoscale.windowSeconds or more."""

    workers: Count
    env_steps_per_second: float = Field(ge=0, le=1e15)
    waiting: float = Field(ge=0, le=1)
    """The share of their time that the ranks waited."""
    sampling: float = Field(ge=0, le=1)
    """The share of their time that the workers sampled."""


class TrainingProgress(Document):
    """The part of a report that the job's status repeats."""

    env_steps: Count = 0
    """Environment steps trained on. After a restart this goes back to the checkpoint's."""
    updates: Count = 0
    """Minibatches trained on."""
    mean_return: float | None = None
    """The raw training return over the last 100 episodes or the last report interval, whichever holds more."""
    env_steps_per_second: float | None = None
    """Recent speed."""
    evaluation: EvaluationResult | None = None
    """The latest evaluation."""
    best_evaluation: EvaluationResult | None = None
    """The highest evaluation. Its snapshot is kept, and is what `kuberl export` and `kuberl evaluate` take."""
    checkpoint: StoredCheckpoint | None = None
    """The newest checkpoint that is safely stored."""
    resumed_from: StoredCheckpoint | None = None
    """The checkpoint that this attempt began at, unless it began afresh or from another run."""
    devices: list[RankDevice] = Field([], max_length=16384)
    """Where each rank runs."""
    learner: LearnerStatus | None = None
    """How the ranks are connected."""
    failure: Failure | None = None
    """The first cause of the failure."""


class Report(TrainingProgress):
    attempt: Count
    generation: Count = 0
    """The generation of the job whose live fields are in force."""
    phase: Phase = "Pending"
    """Suspended means that the driver was told to stop, and did."""
    reason: Name = "Starting"
    message: Text = ""
    retryable: bool = False
    """With phase Failed: whether another attempt could end differently."""
    seconds: float = 0.0
    """Time spent training, over all attempts."""
    plan: Plan | None = None
    workers: Count = 0
    """Rollout workers that are sampling."""
    ranks_sample: bool = False
    """Whether the ranks sample for themselves, and so need no worker."""
    waiting_for_workers: bool = False
    """Whether the learner has started, and training waits only for a rollout worker."""
    load: Load | None = None
    worker_restarts: Count = 0
    """Workers replaced after an error, in this attempt."""
    last_worker_failure: Failure | None = None
    notices: list[Notice] = Field([], max_length=MAX_NOTICES)
    """The first of each reason, in this attempt."""

    def as_outcome(self) -> Self:
        """This report, cut to fit a termination message. Details go before the cause does."""
        outcome = self.model_copy(update={"plan": None, "last_worker_failure": None, "notices": []})
        if len(json.dumps(outcome.to_dict())) >= MAX_OUTCOME_BYTES:
            outcome = outcome.model_copy(update={"devices": []})
        while len(json.dumps(outcome.to_dict())) >= MAX_OUTCOME_BYTES:
            failure, halved = outcome.failure, outcome.message[: len(outcome.message) // 2]
            if failure is None or len(outcome.message) > 200:
                outcome = outcome.model_copy(update={"message": halved})
            elif len(failure.frames) > 2:
                outcome = outcome._with_failure(frames=failure.frames[1:])
            elif len(failure.message) > 100:
                outcome = outcome._with_failure(message=failure.message[: len(failure.message) // 2])
            else:
                outcome = outcome._with_failure(frames=[], exception=(failure.exception or "")[:40] or None)
                return outcome.model_copy(update={"message": outcome.message[:40]})
        return outcome

    def _with_failure(self, **fields: object) -> Self:
        assert self.failure is not None
        return self.model_copy(update={"failure": self.failure.model_copy(update=fields)})
