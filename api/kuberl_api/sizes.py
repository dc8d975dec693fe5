"""The plan's arithmetic: adjusting sizes so that they divide evenly, and sharing workers among ranks."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil, isqrt
from typing import TypeVar

from kuberl_api.errors import refuse

LARGEST_MOVE = 0.25
MAX_BATCH = 2**26

Worker = TypeVar("Worker")


@dataclass(frozen=True)
class Layout:
    """The numbers of ranks, workers and environments. With no workers, every rank samples for itself."""

    ranks: int
    workers: int
    envs_per_worker: int
    recurrent: bool = False

    @property
    def envs(self) -> int:
        return (self.workers or self.ranks) * self.envs_per_worker

    def rounds(self, trajectories: int) -> int:
        """Return how many fragments the busiest sampler makes in turn, while each rank gathers `trajectories`."""
        requests = ceil(trajectories / self.envs_per_worker)
        if 0 < self.workers < self.ranks:
            return requests * ceil(self.ranks / self.workers)
        return ceil(requests / max(self.workers // self.ranks, 1))


@dataclass(frozen=True)
class Sizes:
    """An algorithm's batch sizes for one layout, in environment steps. Batches are counted over all ranks."""

    batch: int
    fragment_length: int
    minibatch: int
    notes: tuple[str, ...]
    idle_workers: int = 0
    """The number of workers that have nothing to do at this batch size."""


def workers_of_rank(workers: list[Worker], rank: int, ranks: int) -> list[Worker]:
    """Return the workers that sample for this rank. With fewer workers than ranks, ranks share them."""
    if 0 < len(workers) < ranks:
        return [workers[rank % len(workers)]]
    return workers[rank::ranks]


def divisors(number: int) -> list[int]:
    small = [factor for factor in range(1, isqrt(number) + 1) if number % factor == 0]
    return sorted({*small, *(number // factor for factor in small)})


def multiples_around(size: int, unit: int) -> list[int]:
    below = size // unit * unit
    return [multiple for multiple in (below, below + unit) if 0 < multiple <= MAX_BATCH]


def next_multiple(unit: int | None, after: int) -> int | None:
    return unit and (after // unit + 1) * unit


def closest(size: int, candidates: Iterable[int]) -> int:
    return min(candidates, key=lambda candidate: (abs(candidate - size), candidate))


def fit(path: str, size: int, candidates: list[int], requirement: str, notes: list[str]) -> int:
    """Return the candidate nearest to `size`, or the lower of two. A change is noted, and one above 25% is refused."""
    chosen = closest(size, candidates)
    if abs(chosen - size) > LARGEST_MOVE * size:
        neighbours = [value for value in candidates if value < size][-1:] + [v for v in candidates if v > size][:1]
        raise refuse(
            path,
            f"{size} must {requirement}, and the nearest size that does is over 25% away. "
            f"Use {' or '.join(map(str, neighbours))}.",
        )
    if chosen != size:
        notes.append(f"{path.rpartition('.')[2]} {size} becomes {chosen}, so as to {requirement}.")
    return chosen


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
