"""Counts, means and peaks, as plain numbers that can be added up across processes."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic.alias_generators import to_camel

RETURN_WINDOW = 100
EPISODE_PREFIX, EVALUATION_PREFIX = "episode/", "evaluation/"
"""The curve's keys for environment.episodeMetrics, in training and in evaluations."""
RANK_PARTS, SAMPLER_PARTS = ("update", "transfer", "waiting"), ("environment", "inference")
"""The parts that the time of a rank and of a sampler is split into. Each is counted as `<part>_seconds`."""
_LINE_FIELDS = {
    *("attempt", "seconds", "envSteps", "updates", "meanReturn", "envStepsPerSecond", "workers", "diagnostics"),
    *("evaluation", "evaluationReturn", "evaluationEnvSteps", "evaluationCutOff"),
    *("evaluationWinRate", "evaluationDrawRate", "evaluationLossRate"),
}
_RUN_METRICS = {
    *("episodes", "episodeReturn", "episodeLength", "sampledSteps", "discardedSteps", "learnerWaitingRatio"),
    "actionSaturation",
    *(f"{part}Seconds" for part in (*RANK_PARTS, *SAMPLER_PARTS)),
}


def curve_key(name: str) -> str:
    """Return a metric's key in the curve. It never replaces a field that the driver fills in."""
    key = name if "/" in name else to_camel(name)
    return f"algorithm/{key}" if key in _LINE_FIELDS else key


def algorithm_metric(name: str) -> str:
    """Return the name to record an algorithm's metric under, so that it is not mixed with one of the run's own."""
    return f"algorithm/{curve_key(name)}" if curve_key(name) in _RUN_METRICS else name


class PoolGame(NamedTuple):
    """The result of a self-play game against a snapshot."""

    policy: str
    snapshot: int
    outcome: int
    """1 if the policy won, 0 for a draw and -1 if it lost."""


@dataclass
class MetricAccumulator:
    """`count` adds to a total, `observe` to a mean, and `note_peak` to a maximum."""

    episodes: int = 0
    recent_returns: list[float] = field(default_factory=list)
    first_returns: list[float] = field(default_factory=list)
    totals: Counter[str] = field(default_factory=Counter)
    """Counts and seconds."""
    peaks: dict[str, float] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)
    """Messages for the user, by reason."""
    checked_steps: int = 0
    """The sampled steps that the next two fields describe. Those of an unfinished or lost fragment are left out."""
    has_reward: bool = False
    """Whether any step had a reward other than 0."""
    observations_vary: bool = False
    """Whether a sampler has shown its policy two different observations."""
    policies: "dict[str, MetricAccumulator]" = field(default_factory=dict)
    """In a game, each policy's own episodes and losses."""
    pool_games: Counter[PoolGame] = field(default_factory=Counter)
    rating: float | None = None
    """A policy's latest rating in self-play."""
    _sums: Counter[str] = field(default_factory=Counter)
    _counts: Counter[str] = field(default_factory=Counter)

    def count(self, name: str, amount: float = 1) -> None:
        self.totals[name] += amount  # type: ignore[assignment]

    def observe(self, name: str, total: float, count: int = 1) -> None:
        self._sums[name] += total  # type: ignore[assignment]
        self._counts[name] += count

    def note_peak(self, name: str, value: float) -> None:
        self.peaks[name] = max(value, self.peaks.get(name, value))

    def finish_episodes(self, returns: list[float], lengths: list[float]) -> None:
        self.episodes += len(returns)
        self.observe("episode_return", sum(returns), len(returns))
        self.observe("episode_length", sum(lengths), len(lengths))
        self.recent_returns = (self.recent_returns + returns)[-RETURN_WINDOW:]
        self.first_returns = (self.first_returns + returns)[:RETURN_WINDOW]

    def of_policy(self, name: str) -> "MetricAccumulator":
        if name not in self.policies:
            self.policies[name] = MetricAccumulator()
        return self.policies[name]

    def means(self) -> dict[str, float]:
        return {name: self._sums[name] / count for name, count in self._counts.items() if count}

    def absorb(self, other: "MetricAccumulator") -> None:
        self.episodes += other.episodes
        self.recent_returns = (self.recent_returns + other.recent_returns)[-RETURN_WINDOW:]
        self.first_returns = (self.first_returns + other.first_returns)[:RETURN_WINDOW]
        self.checked_steps += other.checked_steps
        self.has_reward |= other.has_reward
        self.observations_vary |= other.observations_vary
        self.totals.update(other.totals)
        self.warnings = other.warnings | self.warnings
        for name, value in other.peaks.items():
            self.note_peak(name, value)
        self._sums.update(other._sums)
        self._counts.update(other._counts)
        for name, own in other.policies.items():
            self.of_policy(name).absorb(own)
        if other.pool_games:
            self.pool_games.update(other.pool_games)
        self.rating = self.rating if other.rating is None else other.rating

    def take(self) -> "MetricAccumulator":
        """Return everything so far, and reset."""
        taken = MetricAccumulator(**vars(self))
        vars(self).update(vars(MetricAccumulator()))
        return taken
