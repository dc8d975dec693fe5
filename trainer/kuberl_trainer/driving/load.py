"""What the autoscaler goes by: how the present workers have kept the ranks fed."""

from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from kuberl_api.report import Load
from kuberl_api.roles import Autoscale
from kuberl_trainer.driving.bottleneck import RANK_PARTS, SAMPLER_PARTS
from kuberl_trainer.messages import Advance

_SETTLING_SHARE = 0.25  # of a window. New workers start slowly, and old queues drain.


class _Mark(NamedTuple):
    seconds: float
    env_steps: int
    totals: Counter[str]


class LoadGauge:
    """Marks are taken only where the steps have moved, so a window holds whole batches however long one takes."""

    def __init__(self) -> None:
        self.load: Load | None = None
        self._marks: deque[_Mark] = deque()
        self._totals = Counter[str]()
        self._workers, self._changed_at, self._env_steps = 0, 0.0, 0

    def enter(self, advances: Sequence[Advance], seconds: float, workers: int, autoscale: Autoscale | None) -> None:
        if autoscale is None or workers != self._workers:
            self.load, self._workers, self._changed_at = None, workers if autoscale else 0, seconds
            self._marks.clear()
        if autoscale is None or not workers:
            return
        for advance in advances:
            self._totals = self._totals + advance.tally.totals
        moved, self._env_steps = advances[0].env_steps != self._env_steps, advances[0].env_steps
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
    of_ranks, of_workers = (sum(spent[f"{part}_seconds"] for part in parts) for parts in (RANK_PARTS, SAMPLER_PARTS))
    return Load(
        workers=workers,
        env_steps_per_second=(last.env_steps - first.env_steps) / seconds,
        waiting=spent["waiting_seconds"] / of_ranks if of_ranks else 0.0,
        sampling=min(of_workers / (workers * seconds), 1.0),
    )
