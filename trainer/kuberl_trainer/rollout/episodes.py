"""Returns and lengths of episodes, from whole blocks of steps at a time."""

import torch
from torch import Tensor

from kuberl_trainer.common.metrics import MetricAccumulator


class EpisodeCounter:
    def __init__(self, count: int, device: torch.device) -> None:
        self._so_far = torch.zeros(count, 2, dtype=torch.float64, device=device)

    def count(self, reward: Tensor, done: Tensor, idle: Tensor, tally: MetricAccumulator) -> None:
        """All are [R, B]."""
        totals = torch.stack([reward.masked_fill(idle, 0), ~idle], 2).cumsum(0, dtype=torch.float64) + self._so_far
        if not done.any():
            self._so_far = totals[-1]
            return
        column, row = done.T.nonzero().unbind(1)
        reached = totals[row, column]
        episodes = reached.clone()
        episodes[1:] -= reached[:-1] * (column[1:] == column[:-1]).unsqueeze(1)
        self._so_far = totals[-1].index_add(0, column, episodes, alpha=-1)
        tally.finish_episodes(*episodes[row.argsort(stable=True)].T.tolist())
