"""Ranks as threads."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import torch

from kuberl_trainer.hardware.collectives import Collectives


class Threads(Collectives):
    """Tensors of unequal shapes, or calls out of step, break it."""

    def __init__(self, rank, table, barrier):
        self.rank, self.size, self.table, self.barrier = rank, len(table), table, barrier

    def _exchange(self, value):
        self.table[self.rank] = value
        self.barrier.wait(30)
        values = list(self.table)
        self.barrier.wait(30)
        return values

    def sum(self, tensor):
        return tensor.copy_(torch.stack(self._exchange(tensor.clone())).sum(0))

    def gather(self, numbers):
        return list(zip(*self._exchange(numbers), strict=True))


def group_of(ranks):
    table, barrier = [None] * ranks, Barrier(ranks)
    return [Threads(rank, table, barrier) for rank in range(ranks)]


def together(function, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))
