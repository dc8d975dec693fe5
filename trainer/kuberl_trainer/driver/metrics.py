"""The run's counters and curve, and what its timings say: the workers' load, and the bottleneck."""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from statistics import fmean
from time import monotonic
from typing import Any, NamedTuple

from kuberl_api.footprint import layout_of
from kuberl_api.plan import Plan
from kuberl_api.report import Load
from kuberl_api.roles import Autoscale
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.messages import GpuUse, TrainResult
from kuberl_trainer.common.metrics import RANK_PARTS, RETURN_WINDOW, SAMPLER_PARTS, MetricAccumulator, curve_key
from kuberl_trainer.storage.checkpoints import CheckpointMetadata, PolicyReturns, TrialProgress

_FEW_ENVS = 256
_SETTLING_SHARE = 0.25  # of the autoscaler's window. New workers start slowly, and old queues drain.
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.4, 10.0
_REPORTS_FOR_SPEED = 10
log = logging.getLogger(__name__)


class PolicyMetrics:
    """The returns, rating and losses of one policy of a game."""

    def __init__(self, resumed: PolicyReturns | None = None) -> None:
        self.mean_return = resumed.mean_return if resumed else None
        self.rating = resumed.rating if resumed else None
        self.means: dict[str, float] = {}
        self._recent_returns = deque(resumed.recent_returns if resumed else (), maxlen=RETURN_WINDOW)

    def close_interval(self, interval: MetricAccumulator) -> dict[str, Any]:
        """Take in the policy's part of an interval, and return its fields of the curve."""
        self.mean_return = _mean_return(self._recent_returns, interval, self.mean_return)
        self.means = self.means | (means := interval.means() | interval.peaks)
        details = {curve_key(name): value for name, value in means.items()}
        return details | {"meanReturn": self.mean_return} | ({} if self.rating is None else {"rating": self.rating})

    def stored(self) -> PolicyReturns:
        return PolicyReturns(
            mean_return=self.mean_return, recent_returns=list(self._recent_returns), rating=self.rating
        )


def _mean_return(recent: deque[float], interval: MetricAccumulator, earlier: float | None) -> float | None:
    """Add an interval's returns to `recent`, and return the mean of whichever has more episodes."""
    recent.extend(interval.recent_returns)
    if not interval.episodes:
        return earlier
    return interval.means()["episode_return"] if interval.episodes > RETURN_WINDOW else fmean(recent)


class RunMetrics:
    """Adds up the ranks' results, and turns each report interval into a line of the curve."""

    def __init__(self, resumed: CheckpointMetadata | None, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self.env_steps = resumed.env_steps if resumed else 0
        self.updates = resumed.updates if resumed else 0
        self.seconds = resumed.seconds if resumed else 0.0
        self.mean_return = resumed.mean_return if resumed else None
        self.recent_returns = deque(resumed.recent_returns if resumed else (), maxlen=RETURN_WINDOW)
        self.first_returns = resumed.first_returns if resumed else []
        self.diagnostics = resumed.diagnostics if resumed else []
        self.dataset = resumed.dataset if resumed else None
        self.critic_warmup = resumed.critic_warmup if resumed else None
        self.checked_steps = 0
        self.has_reward = self.observations_vary = False
        self.last_interval = MetricAccumulator()
        self.attributes = resumed.attributes if resumed else {}
        stored = {name: PolicyMetrics(each) for name, each in resumed.policies.items()} if resumed else {}
        self.policies = defaultdict(PolicyMetrics, stored)
        self.settings = resumed.settings if resumed else None
        self.edited_settings = resumed.edited_settings if resumed else []
        self.trial = resumed.trial if resumed else TrialProgress()
        self.between_batches = True
        self.speed: float | None = None
        self.means: dict[str, float] = {}
        self.totals = Counter[str]()
        self.gpus: dict[int, GpuUse] = {}
        self.count_keys: list[str] = []
        """The keys of the last line that hold its interval's counts and seconds."""
        self._interval = MetricAccumulator()
        self._recent: deque[Counter[str]] = deque(maxlen=_REPORTS_FOR_SPEED)
        self._marks = deque([(self.seconds, self.env_steps)], maxlen=_REPORTS_FOR_SPEED + 1)

    def begin(self) -> None:
        self._began_at = self._clock() - self.seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The time inside does not count as training."""
        began_at = self._clock()
        yield
        self._began_at += self._clock() - began_at

    def record_settings(self, settings: dict[str, float]) -> list[str]:
        """Record the live settings that the ranks are about to be given, and return the names of those that change."""
        earlier, self.settings = self.settings or settings, settings
        changed = [name for name, value in settings.items() if earlier.get(name, value) != value]
        for name in changed:
            log.info("%s changes from %g to %g.", name, earlier[name], settings[name])
        self.edited_settings = list(dict.fromkeys([*self.edited_settings, *changed]))
        return changed

    def add(self, results: Sequence[TrainResult]) -> bool:
        """Add one result from each rank, and return whether anything was sampled or learned."""
        first = results[0]
        sampled = any(result.tally.totals["inference_seconds"] for result in results)
        moved = sampled or first.updates > self.updates
        self.env_steps, self.updates, self.between_batches = first.env_steps, first.updates, first.between_batches
        self.seconds = self._clock() - self._began_at
        self.gpus = {rank: result.gpu for rank, result in enumerate(results) if result.gpu}
        for result in results:
            self._interval.absorb(result.tally)
        for name, own in first.tally.policies.items():
            self.policies[name].rating = own.rating
        return moved

    def has_reached(self, env_steps: int | None, updates: int | None) -> bool:
        """Return whether the run has reached either count. None is never reached."""
        return self.env_steps >= (env_steps or inf) or self.updates >= (updates or inf)

    @property
    def report_due(self) -> bool:
        """The interval grows with the run, so that short runs have detail and long ones stay small."""
        return self.seconds - self._marks[-1][0] >= min(max(self.seconds / 100, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)

    @property
    def unreported(self) -> bool:
        return self.seconds > self._marks[-1][0]

    def close_interval(self) -> dict[str, Any]:
        """End the interval, and return its line of the curve."""
        interval = self.last_interval = self._interval.take()
        self.checked_steps += interval.checked_steps
        self.has_reward |= interval.has_reward
        self.observations_vary |= interval.observations_vary
        if self.first_returns is not None:
            self.first_returns = (self.first_returns + interval.first_returns)[:RETURN_WINDOW]
        means, spent = interval.means() | interval.peaks, interval.totals
        if rank_seconds := sum(spent[f"{part}_seconds"] for part in RANK_PARTS):
            means["learner_waiting_ratio"] = spent["waiting_seconds"] / rank_seconds
        self._recent.append(spent)
        self.mean_return = _mean_return(self.recent_returns, interval, self.mean_return)
        self.means = self.means | means
        self.totals = self.totals + interval.totals + Counter(episodes=interval.episodes)
        self._marks.append((self.seconds, self.env_steps))
        (then, steps_then), (now, steps_now) = self._marks[0], self._marks[-1]
        self.speed = (steps_now - steps_then) / max(now - then, 1e-9)
        details = {**means, **interval.totals, "episodes": interval.episodes}
        self.count_keys = [curve_key(name) for name in (*interval.totals, "episodes")]
        return {
            "seconds": round(self.seconds, 3),
            "envSteps": self.env_steps,
            "updates": self.updates,
            "meanReturn": self.mean_return,
            "envStepsPerSecond": round(self.speed, 1),
            **{curve_key(name): value for name, value in details.items()},
            **{f"env/{name}": value for name, value in self.attributes.items() if isinstance(value, int | float)},
            **{
                f"settings/{name}": value
                for name, value in (self.settings or {}).items()
                if name in self.edited_settings
            },
            **({} if interval.rating is None else {"rating": interval.rating}),
            **{
                f"policy/{name}/{key}": value
                for name, own in interval.policies.items()
                for key, value in self.policies[name].close_interval(own).items()
            },
        }

    @property
    def recent_totals(self) -> Counter[str]:
        return sum(self._recent, Counter())

    @property
    def settled_return(self) -> float | None:
        """The mean return, once there are enough episodes for it to stop a run."""
        return self.mean_return if len(self.recent_returns) == RETURN_WINDOW else None


class _Mark(NamedTuple):
    seconds: float
    env_steps: int
    totals: Counter[str]


class LoadGauge:
    """Measures how well the workers keep the ranks supplied, for the autoscaler.

    It takes a mark only when the step count has moved, so a window holds whole batches however long one takes.
    """

    def __init__(self) -> None:
        self.load: Load | None = None
        self._marks: deque[_Mark] = deque()
        self._totals = Counter[str]()
        self._workers, self._changed_at, self._env_steps = 0, 0.0, 0

    def add(self, results: Sequence[TrainResult], seconds: float, workers: int, autoscale: Autoscale | None) -> None:
        if autoscale is None or workers != self._workers:
            self.load, self._workers, self._changed_at = None, workers if autoscale else 0, seconds
            self._marks.clear()
        if autoscale is None or not workers:
            return
        for result in results:
            self._totals = self._totals + result.tally.totals
        moved, self._env_steps = results[0].env_steps != self._env_steps, results[0].env_steps
        window, marks = autoscale.window_seconds, self._marks
        if not moved or seconds - self._changed_at < _SETTLING_SHARE * window:
            return
        marks.append(_Mark(seconds, self._env_steps, self._totals))
        while len(marks) > 2 and seconds - marks[1].seconds >= window:
            marks.popleft()
        if seconds - marks[0].seconds >= window:
            self.load = _between(marks[0], marks[-1], workers)


def _between(first: _Mark, last: _Mark, workers: int) -> Load:
    spent, seconds = last.totals - first.totals, last.seconds - first.seconds
    rank_total, worker_total = (
        sum(spent[f"{part}_seconds"] for part in parts) for parts in (RANK_PARTS, SAMPLER_PARTS)
    )
    return Load(
        workers=workers,
        env_steps_per_second=(last.env_steps - first.env_steps) / seconds,
        waiting=spent["waiting_seconds"] / rank_total if rank_total else 0.0,
        sampling=min(worker_total / (workers * seconds), 1.0),
    )


class Bottleneck(NamedTuple):
    """The part of a run that limits its speed, and the setting to change."""

    part: str
    setting: str
    advice: str


def seconds_by_part(totals: Mapping[str, float]) -> dict[str, float]:
    return {part: totals.get(f"{part}_seconds", 0.0) for part in (*RANK_PARTS, *SAMPLER_PARTS)}


def find_bottleneck(totals: Mapping[str, float], spec: JobSpec, plan: Plan) -> Bottleneck | None:
    spent, algorithm = seconds_by_part(totals), f"algorithm.{spec.algorithm.name}"
    if not spent["update"]:
        return None
    if (largest := max(RANK_PARTS, key=spent.__getitem__)) == "transfer" and spec.is_offline:
        return Bottleneck(largest, f"{algorithm}.bufferSteps", "Raise it, or replayRatio, so that less is read.")
    if largest == "transfer":
        return Bottleneck("transfer", "rollout.envsPerWorker", "Raise it, so that fragments are fewer and larger.")
    if largest == "update":
        if (
            spec.algorithm.ppo
            and not spec.algorithm.ppo.overlap
            and plan.workers
            and spent["waiting"] > spent[largest] / 2
        ):
            return Bottleneck(
                "update", f"{algorithm}.overlap", "With cores to spare, set it, to sample during updates."
            )
        if spec.learner.gpus_per_pod:
            return Bottleneck("update", "learner.precision", "Try bf16. More GPUs, or learner.compile, may help too.")
        advice = "Give the learner a GPU, or more cores (on a cluster, in learner.resources)."
        return Bottleneck("update", "learner.gpusPerPod", advice)
    part = max(SAMPLER_PARTS, key=spent.__getitem__)
    if _idle_workers(spec, plan.workers):
        return Bottleneck(part, f"{algorithm}.batchSize", "Raise it: at this size, some workers have nothing to do.")
    if part == "inference" and plan.envs_per_worker < _FEW_ENVS:
        return Bottleneck(part, "rollout.envsPerWorker", "Raise it, so that one pass of the policy serves more steps.")
    if plan.workers and _idle_workers(spec, 2 * plan.workers) == plan.workers:
        return Bottleneck(
            part, f"{algorithm}.batchSize", "Raise it: at this size, more workers would have nothing to do."
        )
    return Bottleneck(part, "rollout.replicas", "Raise it: the learner waits for samples.")


def _idle_workers(spec: JobSpec, workers: int) -> int:
    return spec.algorithm.settings.sizes(replace(layout_of(spec), workers=workers), "").idle_workers
