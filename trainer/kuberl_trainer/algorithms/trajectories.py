"""Whole trajectories that wait to be trained on."""

from collections import deque
from collections.abc import Callable

from kuberl_trainer.fragment import Batch, columns, join


class TrajectoryQueue:
    """Its bound is the credit that its algorithm gives to samplers."""

    def __init__(self) -> None:
        self._waiting: deque[Batch] = deque()

    @property
    def steps(self) -> int:
        return sum(batch.steps for batch in self._waiting)

    def put(self, batch: Batch) -> None:
        self._waiting.append(batch)

    def take(self, trajectories: int) -> Batch:
        """The oldest, splitting a fragment if need be."""
        parts = []
        while trajectories:
            batch = self._waiting.popleft()
            if batch.width > trajectories:
                self._waiting.appendleft(columns(batch, trajectories, batch.width))
            parts.append(columns(batch, 0, trajectories))
            trajectories -= parts[-1].width
        return join(parts)

    def discard(self, unwanted: Callable[[Batch], bool]) -> int:
        """Gives the number of steps discarded."""
        before = self.steps
        self._waiting = deque(batch for batch in self._waiting if not unwanted(batch))
        return before - self.steps
