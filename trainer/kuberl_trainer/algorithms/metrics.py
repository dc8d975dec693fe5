"""The numbers that an algorithm reports about its updates."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.nn.functional import pad

from kuberl_trainer.common.metrics import MetricAccumulator, algorithm_metric


class Metrics:
    """Losses and other scalars to average. They stay on the device until a report, so adding one never waits."""

    def __init__(self) -> None:
        self._rows: defaultdict[tuple[str, ...], list[Tensor]] = defaultdict(list)
        self._numbers: list[tuple[str, float]] = []
        self._running: set[RunningMetrics] = set()
        self.policies: defaultdict[str, Metrics] = defaultdict(Metrics)
        """Each policy's own, if a job has several."""

    def add(self, **values: Tensor | float) -> None:
        """Record scalars by name. The curve gets the mean of each over a report interval."""
        tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
        if tensors:
            if shaped := [name for name, value in tensors.items() if value.dim()]:
                raise ValueError(f"The metric {shaped[0]} must be a scalar, with no dimensions. Take its mean().")
            self._add_row(tuple(tensors), torch.stack(list(tensors.values())).detach())
        self._numbers += [(name, float(value)) for name, value in values.items() if name not in tensors]

    def _add_row(self, names: tuple[str, ...], row: Tensor) -> None:
        self._rows[names].append(row)

    def absorb(self, other: "Metrics") -> None:
        for names, rows in other._rows.items():
            self._rows[names] += rows
        self._numbers += other._numbers
        self._running |= other._running
        for name, own in other.policies.items():
            self.policies[name].absorb(own)

    def read_into(self, tally: MetricAccumulator) -> None:
        for name, own in self.policies.items():
            own.read_into(tally.of_policy(name))
        for running in self._running:
            running.move_into(tally)
        for name, number in self._numbers:
            tally.observe(algorithm_metric(name), number)
        for names, rows in self._rows.items():
            for name, total in zip(names, torch.stack(rows).sum(0).tolist(), strict=True):
                tally.observe(algorithm_metric(name), total, len(rows))


class RunningMetrics(Metrics):
    """Keeps sums and counts in place on the device, so that each replay of a captured update adds to them."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self._sums: dict[tuple[str, ...], Tensor] = {}  # the last entry of each counts its rows
        self._running = {self}

    def add(self, **values: Tensor | float) -> None:
        numbers = {name: value for name, value in values.items() if not isinstance(value, Tensor)}
        super().add(**values | {name: torch.full((), value, device=self._device) for name, value in numbers.items()})

    def _add_row(self, names: tuple[str, ...], row: Tensor) -> None:
        if names not in self._sums:
            self._sums[names] = row.new_zeros(len(names) + 1, dtype=torch.float64)
        self._sums[names].add_(pad(row, (0, 1), value=1))

    def move_into(self, tally: MetricAccumulator) -> None:
        for names, sums in self._sums.items():
            *totals, count = sums.tolist()
            sums.zero_()
            for name, total in zip(names, totals, strict=True) if count else ():
                tally.observe(algorithm_metric(name), total, int(count))
