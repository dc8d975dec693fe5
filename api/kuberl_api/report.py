"""The driver's status report. It is served at /status, and ends up in the termination message and result.json."""

import json
from typing import Annotated, Literal, Self

from pydantic import Field

from kuberl_api.base import Document
from kuberl_api.plan import Plan
from kuberl_api.policies import MAX_OPPONENTS, MAX_POLICIES
from kuberl_api.roles import Role
from kuberl_api.trial import MAX_SCORES, Score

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
MAX_DIAGNOSTICS = 16
MAX_EPISODE_METRICS = 64
MAX_OUTCOME_BYTES = 3072
_POD_MESSAGE_BYTES = 12 * 1024  # a kubelet shares this evenly among the termination messages of a pod's containers
_INJECTED_CONTAINERS = 2  # allows for those that a webhook adds, which the operator does not know of

# Reasons that the operator acts on.
STORAGE_UNAVAILABLE = "StorageUnavailable"
LEARNER_LOST = "LearnerLost"
LEARNER_UNREACHABLE = "LearnerUnreachable"

WAITING_FOR_WORKERS = "Waiting for rollout workers."


class Failure(Document):
    """An error, and where it happened."""

    role: Role | None = None
    """The role of the process that failed."""
    pod: Name | None = None
    """The pod that failed."""
    rank: Count | None = None
    """The learner rank, if a rank failed."""
    worker: Count | None = None
    """The rollout worker, if a worker failed."""
    exception: Name | None = None
    """The exception's type."""
    message: Text
    """What went wrong."""
    frames: list[Annotated[str, Field(max_length=MAX_FRAME)]] = Field([], max_length=MAX_FRAMES)
    """The last frames of the traceback, innermost last."""

    def summary(self) -> str:
        """Return one line that says where the failure happened and what it was."""
        slots = [
            f"{kind} {index}" for kind, index in (("rank", self.rank), ("worker", self.worker)) if index is not None
        ]
        place = " ".join(filter(None, [self.role, *slots, self.pod and f"in pod {self.pod}"]))
        return ": ".join(filter(None, [place, self.exception, self.message]))[:MAX_TEXT]


class GameRates(Document):
    """How games against opponents ended. A side wins if its mean return is above its opponents'."""

    win_rate: float | None = None
    """The share of games against opponents that the policy's side won, by having the higher mean return."""
    draw_rate: float | None = None
    """The share of those games in which the returns were equal."""
    loss_rate: float | None = None
    """The share of those games that it lost."""


class OpponentResult(GameRates):
    """The part of an evaluation that was played against one opponent."""

    name: Name
    """`random`, the opponent's factory, or its run."""
    mean_return: float
    """The policy's mean return against it."""


class PolicyStatus(Document):
    """The training results of one policy."""

    name: Name
    """The policy's name."""
    mean_return: float | None = None
    """The mean training return of its agents."""
    rating: float | None = None
    """In self-play, its Elo rating against the pool. The weights that it started from have 1000."""


class EvaluationResult(GameRates):
    """The result of one evaluation of the policy."""

    env_steps: Count
    """The environment steps that the evaluated policy had been trained on."""
    updates: Count | None = None
    """Its updates, if the job trains only on a dataset."""
    mean_return: float
    """The mean return of the episodes."""
    std_return: float
    """The standard deviation of the episodes' returns."""
    episodes: Count
    """How many episodes were played."""
    cut_off: Count | None = None
    """How many episodes were cut off at evaluation.maxEpisodeSteps. Each of those scores its return so far."""
    cut_off_at: Count | None = None
    """The number of steps at which episodes were cut off, if any were."""
    opponents: list[OpponentResult] | None = Field(None, max_length=MAX_OPPONENTS)
    """The result against each opponent, if there are several."""
    metrics: dict[Name, float] | None = Field(None, max_length=MAX_EPISODE_METRICS)
    """The mean of each of environment.episodeMetrics over the episodes."""

    @property
    def progress_text(self) -> str:
        return f"{self.env_steps:,} steps" if self.updates is None else f"{self.updates:,} updates"


class StoredCheckpoint(Document):
    """A checkpoint that is complete in storage."""

    path: Name
    """The checkpoint's directory, within the run directory."""
    env_steps: Count
    """Environment steps at the checkpoint."""
    updates: Count
    """Updates at the checkpoint."""

    def made_by(self, attempt: int) -> bool:
        return self.path.rpartition("/")[2].startswith(f"{attempt}-")


class RankDevice(Document):
    """The pod, node and device of one learner rank."""

    rank: Count
    """The learner rank."""
    pod: Name | None = None
    """The pod that the rank runs in."""
    node: Name | None = None
    """The node that the pod runs on."""
    device: Name
    """The device, as numbered inside the pod."""
    uuid: Name | None = None
    """The GPU's UUID."""
    model: Name | None = None
    """The GPU's model."""


class LearnerStatus(Document):
    """How the learner's ranks communicate."""

    backend: Backend
    """The torch.distributed backend that averages gradients. A single rank needs none."""
    all_reduce_bytes_per_second: Count | None = None
    """All-reduce throughput in bytes per second, as the slowest rank measured it before training."""
    notes: list[Annotated[str, Field(max_length=MAX_NOTE)]] = Field([], max_length=MAX_NOTES)
    """Warnings from the preflight checks, and the reason if GPUs do not use NCCL."""


class Notice(Document):
    """Something that went wrong without ending the attempt."""

    reason: Annotated[str, Field(pattern="^[A-Za-z]{1,64}$")]
    message: Text


class Diagnostic(Document):
    """Something in the run's own numbers that looks wrong. It never stops the run."""

    reason: Name
    """What looks wrong, in one word."""
    message: Text
    """The evidence, and the setting to try."""


class Load(Document):
    """How busy the learner and a constant number of workers were, over at least rollout.autoscale.windowSeconds."""

    workers: Count
    env_steps_per_second: float = Field(ge=0, le=1e15)
    waiting: float = Field(ge=0, le=1)
    """The share of their time that the ranks spent waiting for data."""
    sampling: float = Field(ge=0, le=1)
    """The share of their time that the workers spent sampling."""


class TrainingProgress(Document):
    """The part of a report that the job's status repeats."""

    env_steps: Count = 0
    """Environment steps trained on. After a restart this goes back to the checkpoint's. A job that trains only on a
    dataset counts a step each time that it is in a batch."""
    updates: Count = 0
    """Minibatches trained on."""
    seconds: float = 0.0
    """Time spent training, over all attempts."""
    mean_return: float | None = None
    """The mean unscaled training return, over the last 100 episodes or the last report interval, whichever has more
    episodes."""
    policies: list[PolicyStatus] | None = Field(None, max_length=MAX_POLICIES)
    """Each policy's results, in a job with `policies` or `selfPlay`."""
    env_steps_per_second: float | None = None
    """Recent training throughput, in environment steps per second."""
    updates_per_second: float | None = None
    """Recent training throughput of a job that trains only on a dataset."""
    evaluation: EvaluationResult | None = None
    """The latest evaluation."""
    best_evaluation: EvaluationResult | None = None
    """The evaluation with the highest return. Its policy is kept, and `kuberl export` and `kuberl evaluate` use it."""
    score: float | None = None
    """In a job of an experiment, the latest value of trial.metric."""
    scores: list[Score] | None = Field(None, max_length=MAX_SCORES)
    """In a job of an experiment, the newest scores at the step counts that `trial` names."""
    trainer_version: Name | None = None
    """The version of KubeRL in the driver's image. Version 0.1.0 does not report it."""
    checkpoint: StoredCheckpoint | None = None
    """The newest checkpoint that is safely stored."""
    resumed_from: StoredCheckpoint | None = None
    """The checkpoint that this attempt resumed from. It is absent if the attempt began afresh or from another run."""
    devices: list[RankDevice] = Field([], max_length=16384)
    """Where each rank runs."""
    learner: LearnerStatus | None = None
    """How the ranks are connected."""
    diagnostics: list[Diagnostic] = Field([], max_length=MAX_DIAGNOSTICS)
    """What looks wrong with the training now. An entry goes when it stops being true."""
    failure: Failure | None = None
    """The first cause of the failure."""


class Report(TrainingProgress):
    """The state of one attempt, as its driver reports it."""

    attempt: Count
    generation: Count = 0
    """The generation of the job whose live fields are in force."""
    phase: Phase = "Pending"
    """Suspended means that the driver stopped because it was told to."""
    reason: Name = "Starting"
    message: Text = ""
    retryable: bool = False
    """With phase Failed: whether another attempt could end differently."""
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
    """The first notice with each reason, in this attempt."""

    def as_outcome(self, containers: int = 1) -> Self:
        """Return this report, shortened to fit a termination message. Details are dropped before the cause is."""
        room = min(MAX_OUTCOME_BYTES, _POD_MESSAGE_BYTES // (containers + _INJECTED_CONTAINERS))
        outcome = self.model_copy(update={"plan": None, "last_worker_failure": None, "notices": []})
        if len(json.dumps(outcome.to_dict())) >= room:
            outcome = outcome.model_copy(update={"devices": []})
        if len(json.dumps(outcome.to_dict())) >= room:
            results = {name: getattr(outcome, name) for name in ("evaluation", "best_evaluation")}
            details = {"opponents": None, "metrics": None}
            totals = {name: each and each.model_copy(update=details) for name, each in results.items()}
            outcome = outcome.model_copy(update=totals | {"policies": None})
        while outcome.diagnostics and len(json.dumps(outcome.to_dict())) >= room:
            outcome = outcome.model_copy(update={"diagnostics": outcome.diagnostics[:-1]})
        while len(json.dumps(outcome.to_dict())) >= room:
            failure, halved = outcome.failure, outcome.message[: len(outcome.message) // 2]
            if len(outcome.message) > 200:
                outcome = outcome.model_copy(update={"message": halved})
            elif failure is None:
                return outcome.model_copy(update={"learner": None})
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
