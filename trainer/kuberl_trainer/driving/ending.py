"""Whether a run has met one of its stop rules."""

from dataclasses import dataclass, replace

from kuberl_api.report import EvaluationResult, Phase
from kuberl_api.spec import Stop


@dataclass(frozen=True)
class Ending:
    phase: Phase
    reason: str
    message: str


def ending(
    stop: Stop, env_steps: int, updates: int, between_batches: bool, mean: float | None, best: EvaluationResult | None
) -> Ending | None:
    outcome = _rule_met(stop, env_steps, updates, between_batches, mean, best)
    if outcome is None or best is None:
        return outcome
    taken = f"`kuberl export` takes the best snapshot, which scored {best.mean_return:.6g} at {best.env_steps:,} steps."
    return replace(outcome, message=f"{outcome.message} {taken}")


def _rule_met(
    stop: Stop, env_steps: int, updates: int, between_batches: bool, mean: float | None, best: EvaluationResult | None
) -> Ending | None:
    if stop.mean_return is not None and mean is not None and mean >= stop.mean_return:
        return Ending(
            "Succeeded", "TargetReached", f"The mean return reached {mean:.6g}, for a target of {stop.mean_return:g}."
        )
    if stop.evaluation_return is not None and best is not None and best.mean_return >= stop.evaluation_return:
        message = f"An evaluation scored {best.mean_return:.6g}, for a target of {stop.evaluation_return:g}."
        return Ending("Succeeded", "TargetReached", message)
    if stop.env_steps is not None and env_steps >= stop.env_steps and between_batches:
        budget = f"stop.envSteps ({stop.env_steps:,})"
    elif stop.updates is not None and updates >= stop.updates:
        budget = f"stop.updates ({stop.updates:,})"
    else:
        return None
    if stop.require_target:
        return Ending("Failed", "BudgetExhausted", f"The run used up {budget} before it reached its target.")
    return Ending("Succeeded", "BudgetExhausted", f"The run used up {budget}.")
