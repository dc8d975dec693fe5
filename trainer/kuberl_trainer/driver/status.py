"""What the driver is told, and what it tells."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kuberl_api.job import RLTrainingJob
from kuberl_api.report import MAX_NOTICES, MAX_TEXT, EvaluationResult, Notice, Phase, Report
from kuberl_api.spec import Stop
from kuberl_api.text import printable
from kuberl_trainer.common.messages import GpuUse
from kuberl_trainer.driver.metrics import Bottleneck


@dataclass(frozen=True)
class JobVersion:
    job: RLTrainingJob
    generation: int = 0


@dataclass(frozen=True)
class StatusSnapshot:
    report: Report
    means: Mapping[str, float] = field(default_factory=dict)
    """The latest of each loss and other averaged number."""
    totals: Mapping[str, float] = field(default_factory=dict)
    """Counts and seconds over this attempt."""
    gpus: Mapping[int, GpuUse] = field(default_factory=dict)
    """By rank."""
    bottleneck: Bottleneck | None = None


log = logging.getLogger(__name__)


class Notices:
    def __init__(self) -> None:
        self.firsts: list[Notice] = []
        self._heard: set[str] = set()

    def add(self, reason: str, message: str) -> None:
        message = printable(message)
        log.warning("%s", message)
        if all(notice.reason != reason for notice in self.firsts):
            self.firsts = [*self.firsts, Notice(reason=reason, message=message[:MAX_TEXT])][:MAX_NOTICES]

    def add_new(self, by_reason: dict[str, str]) -> None:
        for reason in by_reason.keys() - self._heard:
            self._heard.add(reason)
            self.add(reason, by_reason[reason])


@dataclass(frozen=True)
class Outcome:
    phase: Phase
    reason: str
    message: str


def ending(
    stop: Stop, env_steps: int, updates: int, between_batches: bool, mean: float | None, best: EvaluationResult | None
) -> Outcome | None:
    outcome = _rule_met(stop, env_steps, updates, between_batches, mean, best)
    if outcome is None or best is None:
        return outcome
    taken = f"`kuberl export` takes the best snapshot, which scored {best.mean_return:.6g} at {best.env_steps:,} steps."
    return replace(outcome, message=f"{outcome.message} {taken}")


def _rule_met(
    stop: Stop, env_steps: int, updates: int, between_batches: bool, mean: float | None, best: EvaluationResult | None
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
    else:
        return None
    if stop.require_target:
        return Outcome("Failed", "BudgetExhausted", f"The run used up {budget} before it reached its target.")
    return Outcome("Succeeded", "BudgetExhausted", f"The run used up {budget}.")
