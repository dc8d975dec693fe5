"""The run's counters and recent history."""

from collections import Counter, deque
from collections.abc import Sequence
from statistics import fmean
from time import monotonic
from typing import Any

from pydantic.alias_generators import to_camel

from kuberl_trainer.driving.bottleneck import RANK_PARTS
from kuberl_trainer.messages import Advance, GpuUse
from kuberl_trainer.storage.checkpoints import Facts
from kuberl_trainer.tally import RETURN_WINDOW, Tally

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.4, 10.0
_REPORTS_FOR_SPEED = 10


def _key(name: str) -> str:
    return name if "/" in name else to_camel(name)


class Ledger:
    def __init__(self, resumed: Facts | None) -> None:
        self.env_steps = resumed.env_steps if resumed else 0
        self.updates = resumed.updates if resumed else 0
        self.seconds = resumed.seconds if resumed else 0.0
        self.mean_return = resumed.mean_return if resumed else None
        self.recent_returns = deque(resumed.recent_returns if resumed else (), maxlen=RETURN_WINDOW)
        self.attributes = resumed.attributes if resumed else {}
        self.between_batches = True
        self.speed: float | None = None
        self.means: dict[str, float] = {}
        self.totals = Counter[str]()
        self.gpus: dict[int, GpuUse] = {}
        self.count_keys: list[str] = []
        """The keys of the last line that hold its interval's counts and seconds."""
        self._interval = Tally()
        self._recent: deque[Counter[str]] = deque(maxlen=_REPORTS_FOR_SPEED)
        self._marks = deque([(self.seconds, self.env_steps)], maxlen=_REPORTS_FOR_SPEED + 1)

    def begin(self) -> None:
        self._origin = monotonic() - self.seconds

    def enter(self, advances: Sequence[Advance]) -> bool:
        """Gives whether anything moved."""
        first = advances[0]
        sampled = any(advance.tally.totals["inference_seconds"] for advance in advances)
        moved = sampled or first.updates > self.updates
        self.env_steps, self.updates, self.between_batches = first.env_steps, first.updates, first.between_batches
        self.seconds = monotonic() - self._origin
        self.gpus = {rank: advance.gpu for rank, advance in enumerate(advances) if advance.gpu}
        for advance in advances:
            self._interval.absorb(advance.tally)
        return moved

    @property
    def report_due(self) -> bool:
        """Reports thin out as a run goes on, which keeps both a short curve fine and a long one small."""
        return self.seconds - self._marks[-1][0] >= min(max(self.seconds / 100, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)

    @property
    def unreported(self) -> bool:
        return self.seconds > self._marks[-1][0]

    def close_interval(self) -> dict[str, Any]:
        """Gives the interval's line of the curve."""
        interval = self._interval.take()
        means, spent = interval.means() | interval.peaks, interval.totals
        if rank_seconds := sum(spent[f"{part}_seconds"] for part in RANK_PARTS):
            means["learner_waiting_ratio"] = spent["waiting_seconds"] / rank_seconds
        self._recent.append(spent)
        self.recent_returns.extend(interval.recent_returns)
        if interval.episodes:
            many = interval.episodes > RETURN_WINDOW
            self.mean_return = means["episode_return"] if many else fmean(self.recent_returns)
        self.means = self.means | means
        self.totals = self.totals + interval.totals + Counter(episodes=interval.episodes)
        self._marks.append((self.seconds, self.env_steps))
        (then, steps_then), (now, steps_now) = self._marks[0], self._marks[-1]
        self.speed = (steps_now - steps_then) / max(now - then, 1e-9)
        details = {**means, **interval.totals, "episodes": interval.episodes}
        self.count_keys = [_key(name) for name in (*interval.totals, "episodes")]
        return {
            "seconds": round(self.seconds, 3),
            "envSteps": self.env_steps,
            "updates": self.updates,
            "meanReturn": self.mean_return,
            "envStepsPerSecond": round(self.speed, 1),
            **{_key(name): value for name, value in details.items()},
            **{f"env/{name}": value for name, value in self.attributes.items() if isinstance(value, int | float)},
        }

    @property
    def recent_totals(self) -> Counter[str]:
        return sum(self._recent, Counter())

    @property
    def settled_return(self) -> float | None:
        """The mean return, once there are enough episodes for it to stop a run."""
        return self.mean_return if len(self.recent_returns) == RETURN_WINDOW else None
