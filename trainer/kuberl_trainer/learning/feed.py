"""A rank's source of fragments."""

from abc import ABC, abstractmethod
from typing import Any

from kuberl_trainer.algorithms.base import Algorithm
from kuberl_trainer.messages import Attributes, WorkerFault


class Feed(ABC):
    def __init__(self, algorithm: Algorithm[Any]) -> None:
        self.algorithm, self.tally = algorithm, algorithm.tally
        self.attributes: Attributes = {}
        self.faults: list[WorkerFault] = []

    @abstractmethod
    def exchange(self, patience: float) -> None:
        """Put the algorithm's room to use, and hand it what is finished. If it cannot train yet, wait a little."""
