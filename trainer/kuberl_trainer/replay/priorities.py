"""The sum tree for prioritised replay."""

import numpy as np

from kuberl_trainer.replay.storage import Array

_BRANCHING = 16  # a wide tree has few levels, and each level costs a few array operations whatever its width


class SumTree:
    """Holds a priority for each slot, and finds slots in proportion to their priorities."""

    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []  # leaves first, each as [parents, _BRANCHING]
        while not self._levels or size > 1:
            size = -(-size // _BRANCHING)
            self._levels.append(np.zeros((size, _BRANCHING), np.float64 if self._levels else np.float32))
        self.leaves = self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum(dtype=np.float64))

    def set(self, slots: Array, priorities: Array | float) -> None:
        """Set the priorities. Parents are summed again from their children, so that rounding errors never build up."""
        self.leaves[slots] = priorities
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            slots = slots // _BRANCHING
            parents.reshape(-1)[slots] = children[slots].sum(1, dtype=np.float64)

    def find(self, fractions: Array) -> Array:
        """Return the leaf at each fraction, in [0, 1), of the cumulative priority. It never has priority 0."""
        nodes, rows = np.zeros(len(fractions), np.int64), np.arange(len(fractions))
        for level in reversed(self._levels):
            children = level[nodes]
            sums = children.cumsum(1, dtype=np.float64)
            targets = np.minimum(fractions, 1 - 1e-12) * sums[:, -1]
            indices = (sums > targets[:, None]).argmax(1)
            fractions = np.maximum(1 - (sums[rows, indices] - targets) / children[rows, indices], 0)
            nodes = nodes * _BRANCHING + indices
        return nodes
