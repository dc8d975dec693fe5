"""The interface that every algorithm implements, and the `Setup` that it is built with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Generic, Protocol, TypeVar

import torch
from torch import Tensor, nn

from kuberl_api.algorithms.base import AlgorithmSettings
from kuberl_api.plan import Plan
from kuberl_api.spec import Model
from kuberl_trainer.algorithms.compiled_update import CompiledUpdate, Update
from kuberl_trainer.algorithms.metrics import Metrics as Metrics
from kuberl_trainer.common.errors import ALGORITHM_ERROR, run_error
from kuberl_trainer.common.messages import State
from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.common.seeds import derived_seed
from kuberl_trainer.envs.base import BatchedEnv
from kuberl_trainer.fragment import Batch
from kuberl_trainer.hardware.collectives import Collectives
from kuberl_trainer.hardware.compile import EAGER, Compiler, Eager, Warn
from kuberl_trainer.hardware.devices import HOST, seed_generators
from kuberl_trainer.models.policy import Policy
from kuberl_trainer.spaces import Spaces

Settings = TypeVar("Settings", bound=AlgorithmSettings)


@dataclass
class Clock:
    """The run's progress over all ranks, and the budgets at which its schedules end."""

    env_steps: int = 0
    updates: int = 0
    env_steps_budget: int | None = None
    updates_budget: int | None = None
    of_run: "Clock | None" = None
    """One of several policies counts its own updates, and its schedules follow this clock."""

    @property
    def fraction(self) -> float:
        if self.of_run is not None:
            return self.of_run.fraction
        shares = ((self.env_steps, self.env_steps_budget), (self.updates, self.updates_budget))
        return min(1.0, max((used / budget for used, budget in shares if budget), default=0.0))


@dataclass(frozen=True)
class Memory:
    """The host memory that one rank may use for replay."""

    bytes_for_a_rank: float
    source: str
    """Names the limit, for an error message."""


@dataclass
class SamplerInfo:
    """Describes the samplers that send fragments to this rank. The learner updates it as the job is scaled."""

    num_envs: int
    fragment_length: int
    """The length that the plan wants now. An algorithm adopts it as soon as it can."""
    remote: bool = False
    """Whether they are rollout workers, and so can sample while this rank trains."""


@dataclass(frozen=True)
class Setup:
    """Everything that an algorithm is built from, other than its settings."""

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
    environment: Callable[[], BatchedEnv] | None = None
    """Returns environments of this rank, for methods such as `compute_reward`. They must not be stepped or reset."""

    @cached_property
    def samplers(self) -> SamplerInfo:
        return SamplerInfo(self.plan.envs_per_worker, self.plan.fragment_length)

    @property
    def plain_cpu(self) -> bool:
        """Whether updates run uncompiled, in float32, on a CPU, with no image encoder or custom encoder to train."""
        encodes = self.model.encoder is not None or any(leaf.kind == "image" for leaf in self.spaces.inputs)
        return self.device == HOST and self.precision != "bf16" and self.compiler is EAGER and not encodes


class Dataset(Protocol):
    """One rank's share of a job's dataset."""

    steps: int
    episodes: int
    """Both count only what may be trained on."""

    def start_reading(self, seed: int, fragment_length: int) -> Iterator[Batch]:
        """Return fragments without end, on the host. Each pass over the episodes has a new random order."""

    def held_out(self, fragment_length: int) -> Iterator[Batch]:
        """Return one pass over the episodes that are never trained on."""


class Algorithm(ABC, Generic[Settings]):
    """An algorithm owns its buffer and optimisers. Each rank has one, and the training loop calls it.

    Implement `make_policy`, `room`, `ingest`, `ready` and `train`. The other methods have defaults.

    A checkpoint holds every attribute that is a torch module, parameter, optimiser or scheduler, also inside a list, a
    dict or an object of your own. Create them in `__init__`, so that they exist when a run resumes.
    """

    policy: Policy
    ingests_on_host = False
    """Whether `ingest` wants fragments on the host. Those of the rank's own simulator still come on its device."""
    takes_uneven_fragments = False
    """Whether `ingest` takes fragments of any shape. If not, samplers discard steps to give the requested length."""
    orders_ahead: float = 2
    """The most requests that one worker may have pending. With two, it starts the next as it finishes one."""
    state_keys_of_setting: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "learningRate": tuple(f"{name}optimiser.learning_rate" for name in ("", "actor_", "temperature_")),
        "learningRateSchedule": ("optimiser.learning_rate",),
    }
    """The checkpoint keys that each setting initialises. `resumeFrom` does not restore them if the setting changed."""

    def __init__(self, settings: Settings, setup: Setup) -> None:
        self.settings, self.setup, self.clock, self.collectives = settings, setup, setup.clock, setup.collectives
        self.tally = MetricAccumulator()
        """Counts and means on the host, for the next report. The `Metrics` that `train` returns are added to it."""
        self.version = 0
        """The policy version. Increment it when samplers should get new weights."""
        self.steps_used = 0
        """This rank's environment steps that count towards envSteps, in this attempt."""
        self.fragment_length = setup.plan.fragment_length
        """The length of the fragments to ask samplers for."""
        self.autocast = torch.autocast(setup.device.type, torch.bfloat16, enabled=setup.precision == "bf16")

    @classmethod
    @abstractmethod
    def make_policy(cls, settings: Settings, model: Model, spaces: Spaces) -> Policy:
        """Build the policy, on the host. Workers and the evaluator call this without building the algorithm."""

    @abstractmethod
    def ingest(self, fragment: Batch) -> None:
        """Add a fragment to the buffer. It must not communicate with other ranks."""

    @abstractmethod
    def room(self) -> int:
        """Return how many more environment steps the buffer wants.

        Whole fragments are requested while this is positive, so `ingest` may get more.
        """

    @abstractmethod
    def ready(self) -> int:
        """Return how many updates this rank could run now."""

    @abstractmethod
    def train(self, updates: int) -> Metrics:
        """Run at most that many updates. Every rank must make the same collective calls in the same order.

        Add each update to `clock.updates`, and the environment steps consumed to `steps_used`. Increment `version`
        when samplers should get new weights.
        """

    def propose_updates(self) -> int:
        """Like `ready`, but every rank calls it at the same point of the loop, so it may communicate."""
        return self.ready()

    def load_dataset(self, dataset: Dataset) -> None:
        """Take in the job's dataset, after any checkpoint is loaded. It must not communicate with other ranks."""
        raise run_error(ALGORITHM_ERROR, f"spec.dataset: {type(self).__name__} has no method load_dataset. Add one.")

    def before_collecting(self) -> None:
        """Runs on every rank each time the agreed updates are done and the loop turns to sampling."""

    def compiled_update(self, update: Update) -> Update:
        """Return the function to call in place of `update(metrics, *batch)`, which includes the optimiser steps.

        With `learner.compile`, the update is captured as one graph. A class of your own must allow that by setting
        `capturable = True`, since its Python code then no longer runs at each update.
        """
        compiler = self.setup.compiler
        return CompiledUpdate(self, update, compiler) if isinstance(compiler, Compiler) else update

    def branches(self) -> tuple[Hashable, ...]:
        """Return the Python values that the next update depends on, other than its settings and arguments.

        A captured update is compiled once for each combination of them, so there must be only a few.
        """
        return ()

    def take_tally(self) -> MetricAccumulator:
        return self.tally.take()

    @property
    def sampling_version(self) -> int:
        """The version of the weights that workers should sample with now."""
        return self.version

    def sampling_weights(self) -> Tensor:
        return self.policy.flat_weights()

    @property
    def between_batches(self) -> bool:
        """Whether no batch is partly trained on."""
        return True

    def change_settings(self, settings: Settings) -> None:
        """Adopt new values of scalar settings, such as the learning rate, from the next batch on.

        Sizes, and settings that samplers read, must stay as they were.
        """
        old, new, self.settings = self.settings.to_dict(), settings.to_dict(), settings
        state = self.modules().state_dict()
        for name, keys in self.state_keys_of_setting.items():
            if isinstance(new.get(name), float) and new[name] != old[name]:
                for key in state.keys() & set(keys):
                    state[key].fill_(new[name])

    def modules(self) -> nn.Module:
        """Return the networks and optimisers as one module, for checkpoints and for the broadcast at the start."""
        return nn.ModuleDict({name: value for name, value in vars(self).items() if isinstance(value, nn.Module)})

    def state_dict(self) -> dict[str, Tensor]:
        return self.modules().state_dict()

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.modules().load_state_dict(state)

    def shard(self) -> State:
        """Return the state that only this rank holds, such as its replay shard."""
        return {}

    def load_shards(self, shards: list[State]) -> None:
        """Load this rank's share of the stored shards. There may be none or several, if the rank count changed."""

    def reseed(self) -> None:
        """Seed torch from the rank and the update count, so that a checkpoint needs no random state."""
        seed_generators(self.setup.device, derived_seed(self.setup.seed, self.collectives.rank, self.clock.updates))

    # Version 0.1.0's names for the fields of `setup.samplers`, which users' subclasses may read.
    envs_feeding = property(lambda self: self.setup.samplers.num_envs)
    fed_by_workers = property(lambda self: self.setup.samplers.remote)
    planned_length = property(lambda self: self.setup.samplers.fragment_length)
