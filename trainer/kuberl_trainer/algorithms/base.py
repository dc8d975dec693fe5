"""What every algorithm provides, and what it is given."""

from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from kuberl_api.algorithms.base import AlgorithmSettings
from kuberl_api.plan import Plan
from kuberl_api.spec import Model
from kuberl_trainer.common.messages import State
from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.common.seeds import derived
from kuberl_trainer.fragment import Batch
from kuberl_trainer.hardware.collectives import Collectives
from kuberl_trainer.hardware.compile import EAGER, Eager, Warn
from kuberl_trainer.hardware.devices import HOST, seed_generators
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.spaces import Spaces

Settings = TypeVar("Settings", bound=AlgorithmSettings)


@dataclass
class Clock:
    """How far the run has come, over all ranks, and the budgets that schedules run to."""

    env_steps: int = 0
    updates: int = 0
    env_steps_budget: int | None = None
    updates_budget: int | None = None

    @property
    def fraction(self) -> float:
        shares = ((self.env_steps, self.env_steps_budget), (self.updates, self.updates_budget))
        return min(1.0, max((used / budget for used, budget in shares if budget), default=0.0))


@dataclass(frozen=True)
class Memory:
    bytes_for_a_rank: float
    source: str
    """The limit, in words."""


@dataclass(frozen=True)
class Setup:
    spaces: Spaces
    model: Model
    plan: Plan
    device: torch.device
    collectives: Collectives
    clock: Clock
    seed: int
    precision: str = "fp32"
    memory: Memory | None = None
    compiler: Eager = EAGER
    warn: Warn = lambda reason, message: None

    @property
    def plain_cpu(self) -> bool:
        """Whether updates run as they are written, in float32, on a CPU, with no image or user's encoder to train."""
        encodes = self.model.encoder is not None or any(leaf.kind == "image" for leaf in self.spaces.inputs)
        return self.device == HOST and self.precision != "bf16" and self.compiler is EAGER and not encodes


class Metrics:
    """Means of numbers that stay on the device until a report wants them."""

    def __init__(self) -> None:
        self._rows: defaultdict[tuple[str, ...], list[Tensor]] = defaultdict(list)

    def add(self, **values: Tensor) -> None:
        self._rows[tuple(values)].append(torch.stack(list(values.values())).detach())

    def absorb(self, other: "Metrics") -> None:
        for names, rows in other._rows.items():
            self._rows[names] += rows

    def read_into(self, tally: MetricAccumulator) -> None:
        for names, rows in self._rows.items():
            for name, total in zip(names, torch.stack(rows).sum(0).tolist(), strict=True):
                tally.observe(name, total, len(rows))


class Algorithm(ABC, Generic[Settings]):
    """Owns its buffer and optimisers.

    A checkpoint holds every attribute that is a torch module, parameter, optimiser or scheduler, also inside a list, a
    dict or an object of your own. Create them in `__init__`, so that they exist when a run resumes.
    """

    policy: Policy
    ingests_on_host = False
    orders_ahead: float = 2
    """The most that one worker may owe: by default one in hand and one waiting, so that it does not idle."""

    def __init__(self, settings: Settings, setup: Setup) -> None:
        self.settings, self.setup, self.clock, self.collectives = settings, setup, setup.clock, setup.collectives
        self.tally = MetricAccumulator()
        self.version = 0
        """Rises whenever samplers should have new weights."""
        self.steps_used = 0
        """This rank's environment steps that count towards envSteps, in this attempt."""
        self.fragment_length = self.planned_length = setup.plan.fragment_length
        """What to ask samplers for now, and what the plan would like once that can change."""
        self.envs_feeding = setup.plan.envs_per_worker
        """Environments that sample for this rank."""
        self.fed_by_workers = False
        self.autocast = torch.autocast(setup.device.type, torch.bfloat16, enabled=setup.precision == "bf16")

    @classmethod
    @abstractmethod
    def make_policy(cls, settings: Settings, model: Model, spaces: Spaces) -> Policy:
        """On the host. Samplers and evaluators build it alone."""

    @abstractmethod
    def ingest(self, fragment: Batch) -> None:
        """Never a collective."""

    @abstractmethod
    def room(self) -> int:
        """How many more environment steps this rank can take: its samplers' credit."""

    @abstractmethod
    def ready(self) -> int:
        """Updates that this rank could run now."""

    @abstractmethod
    def train(self, updates: int) -> Metrics:
        """At most that many updates, each counted on the clock, with the same collectives on every rank."""

    @property
    def sampling_version(self) -> int:
        """That of the weights that workers should sample with now."""
        return self.version

    def sampling_weights(self) -> Tensor:
        return self.policy.flat_weights()

    @property
    def between_batches(self) -> bool:
        """Whether the steps counted so far have had all their updates."""
        return True

    def modules(self) -> nn.Module:
        return nn.ModuleDict({name: value for name, value in vars(self).items() if isinstance(value, nn.Module)})

    def state_dict(self) -> dict[str, Tensor]:
        return self.modules().state_dict()

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.modules().load_state_dict(state)

    def shard(self) -> State:
        """What a checkpoint should hold of that which differs between the ranks."""
        return {}

    def load_shards(self, shards: list[State]) -> None:
        """This rank's share of a checkpoint's, which may come from another number of ranks."""

    def reseed(self) -> None:
        """Randomness follows from the counters, so a checkpoint resumes it on any device and any number of ranks."""
        seed_generators(self.setup.device, derived(self.setup.seed, self.collectives.rank, self.clock.updates))
