"""Formats a run's progress for a terminal of 80 columns."""

from collections.abc import Callable
from time import monotonic

from kuberl_api.report import EvaluationResult, TrainingProgress
from kuberl_api.spec import Stop

_WIDEST = 78  # after a spinner
_SECONDS_BETWEEN_LINES = 5


def duration(seconds: float) -> str:
    minutes, hours = round(seconds) // 60, round(seconds) // 3600
    if hours >= 48:
        return f"{hours // 24}d{hours % 24:02}h"
    if hours:
        return f"{hours}h{minutes % 60:02}m"
    return f"{minutes}m{round(seconds) % 60:02}s" if minutes else f"{seconds:.0f}s"


def _count(number: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6)):
        if number >= size:
            return f"{number / size:.2f}{unit}"
    return f"{number:,.0f}"


def score(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def progress_line(progress: TrainingProgress, seconds: float | None, workers: int, outlook: str = "") -> str:
    """Return one line of progress. If it is too wide, drop the worker count, and then the outlook."""
    parts = [*([] if seconds is None else [duration(seconds)]), f"{_count(progress.env_steps)} steps"]
    if progress.mean_return is not None:
        parts.append(f"return {score(progress.mean_return)}")
    if progress.evaluation is not None:
        parts.append(f"eval {score(progress.evaluation.mean_return)}")
    if progress.best_evaluation is not None and progress.best_evaluation != progress.evaluation:
        parts.append(f"best {score(progress.best_evaluation.mean_return)}")
    if progress.env_steps_per_second is not None:
        parts.append(f"{_count(progress.env_steps_per_second)} steps/s")
    endings = [[f"{workers} worker{'s' * (workers != 1)}", outlook], [outlook], []]
    lines = ["  ".join(parts + ending).strip() for ending in endings]
    return next((line for line in lines if len(line) <= _WIDEST), lines[-1])


def cut_off_text(result: EvaluationResult) -> str:
    return (
        f"{result.cut_off} of {result.episodes} episodes had not ended after {result.cut_off_at:,} steps, and were "
        "cut off with their return so far."
    )


def share_done(progress: TrainingProgress, stop: Stop) -> float | None:
    """Return the share of the step or update budget that is used, or None if there is no budget."""
    budgets = (progress.env_steps, stop.env_steps), (progress.updates, stop.updates)
    return max((min(used / budget, 1) for used, budget in budgets if budget), default=None)


def time_left(progress: TrainingProgress, stop: Stop) -> str:
    share, speed = share_done(progress, stop), progress.env_steps_per_second
    if not share or not speed:
        return ""
    has_target = stop.mean_return is not None or stop.evaluation_return is not None
    return f"{'at most ' * has_target}{duration(progress.env_steps * (1 / share - 1) / speed)} left"


class ProgressLines:
    """Writes a run's progress as plain lines: each change of state at once, and new numbers every few seconds."""

    def __init__(self, write: Callable[[str], object], state: str = "", clock: Callable[[], float] = monotonic) -> None:
        """`state` is the initial state, which is not written."""
        self._write, self._state, self._clock = write, state, clock
        self._numbers, self._written_at = "", clock()

    def update(self, state: str, numbers: str | None) -> None:
        """`numbers` is a `progress_line`, or None while the run is not training."""
        now = self._clock()
        if state != self._state:
            self._write(state)
            self._state, self._written_at = state, now
        elif numbers and numbers != self._numbers and now - self._written_at >= _SECONDS_BETWEEN_LINES:
            self._write(numbers)
            self._numbers, self._written_at = numbers, now
