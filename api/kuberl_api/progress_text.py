"""Formats a run's progress for a terminal of 80 columns."""

from collections.abc import Callable
from time import monotonic

from kuberl_api.report import EvaluationResult, GameRates, TrainingProgress
from kuberl_api.spec import Stop

_WIDEST = 78  # after a spinner
_SECONDS_BETWEEN_LINES = 5
_MOST_POLICIES_SHOWN = 3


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
    """Return one line of progress. If it is too wide, drop the worker count, then the outlook, and then the speed."""
    done, rate, unit = progress.env_steps, progress.env_steps_per_second, "steps"
    samplers = [f"{workers} worker{'s' * (workers != 1)}"]
    if progress.updates_per_second is not None:
        done, rate, unit, samplers = progress.updates, progress.updates_per_second, "updates", []
    parts = [*([] if seconds is None else [duration(seconds)]), f"{_count(done)} {unit}"]
    parts += _training_scores(progress)
    if progress.evaluation is not None:
        parts.append(f"eval {score(progress.evaluation.mean_return)}")
        if (won := progress.evaluation.win_rate) is not None:
            parts[-1] += f" (won {won:.0%})"
    if progress.best_evaluation is not None and progress.best_evaluation != progress.evaluation:
        parts.append(f"best {score(progress.best_evaluation.mean_return)}")
    speed = [] if rate is None else [f"{_count(rate)} {unit}/s"]
    endings = [[*speed, *samplers, outlook], [*speed, outlook], speed, []]
    lines = ["  ".join(parts + ending).strip() for ending in endings]
    return next((line for line in lines if len(line) <= _WIDEST), lines[-1])


def _training_scores(progress: TrainingProgress) -> list[str]:
    """In self-play the return stays level as both sides improve, so the rating is shown in its place."""
    policies = progress.policies or []
    ratings = {each.name: f"{each.rating:.0f}" for each in policies if each.rating is not None}
    scores = ratings or {each.name: score(each.mean_return) for each in policies if each.mean_return is not None}
    if len(scores) > 1:
        named = [f"{name} {text}" for name, text in scores.items()][:_MOST_POLICIES_SHOWN]
        return [f"{'rating' if ratings else 'return'} {', '.join(named)}"]
    if ratings:
        return [f"rating {text}" for text in ratings.values()]
    return [] if progress.mean_return is None else [f"return {score(progress.mean_return)}"]


def rates_text(result: GameRates) -> str:
    return f"won {result.win_rate:.1%}, drew {result.draw_rate:.1%} and lost {result.loss_rate:.1%}"


def cut_off_text(result: EvaluationResult) -> str:
    return (
        f"{result.cut_off} of {result.episodes} episodes had not ended after {result.cut_off_at:,} steps, and were "
        "cut off with their return so far."
    )


def share_done(progress: TrainingProgress, stop: Stop) -> float | None:
    return stop.share_used(progress.env_steps, progress.updates, progress.seconds)


def time_left(progress: TrainingProgress, stop: Stop) -> str:
    counted, speed = stop.share_used(progress.env_steps, progress.updates, 0), progress.env_steps_per_second
    estimates = [progress.env_steps * (1 / counted - 1) / speed] if counted and speed else []
    if stop.seconds:
        estimates.append(max(stop.seconds - progress.seconds, 0))
    has_target = stop.mean_return is not None or stop.evaluation_return is not None
    return f"{'at most ' * has_target}{duration(min(estimates))} left" if estimates else ""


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
