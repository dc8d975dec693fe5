"""The driver's input (the job) and its outputs: status snapshots, warnings, and the outcome that stop rules give."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kuberl_api.job import RLTrainingJob
from kuberl_api.report import MAX_NOTICES, MAX_TEXT, EvaluationResult, Notice, Phase, Report
from kuberl_api.spec import Stop
from kuberl_api.text import printable
from kuberl_trainer.common.messages import GpuUse
from kuberl_trainer.driver.metrics import Bottleneck

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobVersion:
    """The job as it is now. Each edit gives a new one."""

    job: RLTrainingJob
    generation: int = 0


@dataclass(frozen=True)
class StatusSnapshot:
    """Everything that /status, /metrics and the progress bar show at one moment."""

    report: Report
    means: Mapping[str, float] = field(default_factory=dict)
    """The latest value of each loss, and of every other averaged metric."""
    totals: Mapping[str, float] = field(default_factory=dict)
    """Counts and seconds over this attempt."""
    gpus: Mapping[int, GpuUse] = field(default_factory=dict)
    """By rank."""
    bottleneck: Bottleneck | None = None
    policy_means: Mapping[str, Mapping[str, float]] | None = None
    """In a job that sets `policies`, each one's own `means`."""


class Notices:
    """Logs warnings, and keeps the first of each reason for the job's Events."""

    def __init__(self) -> None:
        self.first_per_reason: list[Notice] = []
        self._seen: set[str] = set()

    def add(self, reason: str, message: str) -> None:
        message = printable(message)
        log.warning("%s", message)
        if all(notice.reason != reason for notice in self.first_per_reason):
            notice = Notice(reason=reason, message=message[:MAX_TEXT])
            self.first_per_reason = [*self.first_per_reason, notice][:MAX_NOTICES]

    def add_new(self, by_reason: dict[str, str]) -> None:
        for reason in by_reason.keys() - self._seen:
            self._seen.add(reason)
            self.add(reason, by_reason[reason])


@dataclass(frozen=True)
class Outcome:
    phase: Phase
    reason: str
    message: str


def check_stop_rules(
    stop: Stop,
    env_steps: int,
    updates: int,
    between_batches: bool,
    mean: float | None,
    best: EvaluationResult | None,
    seconds: float = 0,
) -> Outcome | None:
    """Return the run's outcome if it has met a stop rule."""
    outcome = _rule_met(stop, env_steps, updates, between_batches, mean, best, seconds)
    if outcome is None or best is None:
        return outcome
    taken = f"`kuberl export` takes the best snapshot, which scored {best.mean_return:.6g} at {best.progress_text}."
    return replace(outcome, message=f"{outcome.message} {taken}")


def _rule_met(
    stop: Stop,
    env_steps: int,
    updates: int,
    between_batches: bool,
    mean: float | None,
    best: EvaluationResult | None,
    seconds: float,
) -> Outcome | None:
    if stop.mean_return is not None and mean is not None and mean >= stop.mean_return:
        return Outcome(
            "Succeeded", "TargetReached", f"The mean return reached {mean:.6g}, for a target of {stop.mean_return:g}."
        )
    if stop.evaluation_return is not None and best is not None and best.mean_return >= stop.evaluation_return:
        message = f"An evaluation scored {best.mean_return:.6g}, for a target of {stop.evaluation_return:g}."
        return Outcome("Succeeded", "TargetReached", message)
    if stop.env_steps is not None and env_steps >= stop.env_steps and between_batches:
        budget = f"stop.envSteps ({stop.env_steps:,})"
    elif stop.updates is not None and updates >= stop.updates:
        budget = f"stop.updates ({stop.updates:,})"
    elif stop.seconds is not None and seconds >= stop.seconds and between_batches:
        budget = f"stop.seconds ({stop.seconds:,})"
    else:
        return None
    if stop.require_target:
        return Outcome("Failed", "BudgetExhausted", f"The run used up {budget} before it reached its target.")
    return Outcome("Succeeded", "BudgetExhausted", f"The run used up {budget}.")
