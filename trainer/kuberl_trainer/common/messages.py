"""What the driver, ranks and workers say to one another: arrays and plain numbers, never tensors."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kuberl_api.spec import JobSpec
from kuberl_trainer.common.errors import RunError
from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.common.rpc import ActorHandle

State = dict[str, NDArray[Any]]
Attributes = dict[str, Any]  # of the environments, as callbacks set them
POLICY_PREFIX = "policy."
EXTRA_PREFIX = "held/"  # what a user's algorithm holds outside its module attributes
EXTRA_SETTINGS = f"{EXTRA_PREFIX}settings"  # its optimisers' learning rates and the like, and its schedulers
_SHARD_PREFIX = "shard."


def policy_part(state: State) -> State:
    return {key.removeprefix(POLICY_PREFIX): value for key, value in state.items() if key.startswith(POLICY_PREFIX)}


def with_shards(state: State, shards: list[State]) -> State:
    """What all ranks share, and beside it what each holds alone."""
    return state | {
        f"{_SHARD_PREFIX}{rank}.{key}": array for rank, own in enumerate(shards) for key, array in own.items()
    }


def split_shards(state: State) -> tuple[State, list[State]]:
    shards: dict[int, State] = {}
    for key in filter(lambda key: key.startswith(_SHARD_PREFIX), state):
        rank, _, name = key.removeprefix(_SHARD_PREFIX).partition(".")
        shards.setdefault(int(rank), {})[name] = state[key]
    shared = {key: array for key, array in state.items() if not key.startswith(_SHARD_PREFIX)}
    return shared, [shards[rank] for rank in sorted(shards)]


def shard_owners(state: State, ranks: int) -> dict[str, int]:
    """Return the rank that loads each key of a shard. The shards are dealt out in turn."""
    stored_by = {key: int(key.split(".")[1]) for key in state if key.startswith(_SHARD_PREFIX)}
    order = sorted(set(stored_by.values()))
    return {key: order.index(rank) % ranks for key, rank in stored_by.items()}


@dataclass(frozen=True)
class RestoreOptions:
    """How much of a checkpoint's state applies. By default, all of it."""

    weights_only: bool = False
    fresh_keys: tuple[str, ...] = ()
    """Those that start from a setting which has changed."""


RESTORE_ALL = RestoreOptions()


class ExplorationContext(NamedTuple):
    """What a policy's exploration may depend on."""

    worker: int = 0
    workers: int = 1
    env_steps: int = 0


@dataclass(frozen=True)
class TrainRequest:
    """One short stretch of training. The ranks end it together, at whichever limit comes first."""

    spec: JobSpec
    seconds: float
    env_steps: int | None
    fragment_length: int
    workers: dict[int, ActorHandle] | None
    """This rank's, by a key that is new for each replacement. None leaves them as they were."""
    samples_itself: bool
    attributes: Attributes = field(default_factory=dict)


@dataclass
class WorkerFault:
    key: int | None
    """None for a rank's own sampler."""
    error: RunError


@dataclass(frozen=True)
class GpuUse:
    utilization: float | None
    reserved_bytes: int
    """By this rank's torch. The other numbers are the whole card's."""
    used_bytes: int
    total_bytes: int


@dataclass
class TrainResult:
    env_steps: int
    updates: int
    between_batches: bool
    tally: MetricAccumulator
    faults: list[WorkerFault] = field(default_factory=list)
    gpu: GpuUse | None = None
    notices: dict[str, str] = field(default_factory=dict)
    """The first of each reason so far."""
