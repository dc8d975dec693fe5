"""Decides whether `learner.compile` may capture an algorithm's update whole, and reports its metrics if it does."""

from collections.abc import Callable, Hashable
from functools import cached_property, partial
from typing import Any, Concatenate, Protocol

from torch import Tensor, nn

from kuberl_trainer.algorithms.metrics import Metrics, RunningMetrics
from kuberl_trainer.hardware.capture import CapturedFunction, is_capturable
from kuberl_trainer.hardware.collectives import Collectives
from kuberl_trainer.hardware.compile import Compiler

Update = Callable[Concatenate[Metrics, ...], Tensor | None]


class _Algorithm(Protocol):
    @property
    def settings(self) -> object: ...

    @property
    def collectives(self) -> Collectives: ...

    def modules(self) -> nn.Module: ...

    def branches(self) -> Hashable: ...


class CompiledUpdate:
    """Runs an update as one graph where that is safe. Elsewhere, only the parts given to the compiler are compiled."""

    def __init__(self, algorithm: _Algorithm, update: Update, compiler: Compiler) -> None:
        self._algorithm, self._update, self._compiler = algorithm, update, compiler
        self._metrics = RunningMetrics(compiler.device)
        self._settings: object = None
        self._captured: CapturedFunction  # made at the first update, and again whenever the settings change

    def __call__(self, metrics: Metrics, /, *args: Any) -> Tensor | None:
        algorithm = self._algorithm
        if not self.may_be_captured:
            return self._update(metrics, *args)
        if algorithm.settings is not self._settings:  # a graph holds the values of the settings that it read
            self._settings = algorithm.settings
            self._captured = CapturedFunction(partial(self._update, self._metrics), self._compiler)
        metrics.absorb(self._metrics)
        return self._captured(algorithm.branches(), *args)

    @cached_property
    def may_be_captured(self) -> bool:
        """Several ranks are left out, because a collective operation within a graph would have no deadline."""
        parts = self._algorithm, *self._algorithm.modules().modules()
        return self._algorithm.collectives.size == 1 and all(map(is_capturable, parts))


def is_captured(update: Update) -> bool:
    return isinstance(update, CompiledUpdate) and update.may_be_captured
