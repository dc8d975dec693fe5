"""Drawing slots in proportion to their priorities."""

import numpy as np

from kuberl_trainer.replay.storage import Array

_FAN = 16  # a wide tree has few levels, and each level costs a handful of array operations whatever its width


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []  # leaves first, each as [parents, _FAN]
        while not self._levels or size > 1:
            size = -(-size // _FAN)
            self._levels.append(np.zeros((size, _FAN), np.float64 if self._levels else np.float32))
        self.leaves = self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum(dtype=np.float64))

    def set(self, slots: Array, priorities: Array | float) -> None:
        """Parents are summed afresh, not adjusted, so that rounding never builds up."""
        self.leaves[slots] = priorities
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            slots = slots // _FAN
            parents.reshape(-1)[slots] = children[slots].sum(1, dtype=np.float64)

    def find(self, shares: Array) -> Array:
        """The leaves at these fractions, each in [0, 1), of the way through the total. None has priority 0."""
        nodes, rows = np.zeros(len(shares), np.int64), np.arange(len(shares))
        for level in reversed(self._levels):
            children = level[nodes]
            sums = children.cumsum(1, dtype=np.float64)
            marks = np.minimum(shares, 1 - 1e-12) * sums[:, -1]
            chosen = (sums > marks[:, None]).argmax(1)
            shares = np.maximum(1 - (sums[rows, chosen] - marks) / children[rows, chosen], 0)
            nodes = nodes * _FAN + chosen
        return nodes
