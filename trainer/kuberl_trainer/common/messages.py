"""The methods that one trainer process calls on another, and their arguments: arrays and numbers, never tensors."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from math import isclose
from operator import add
from typing import Any, NamedTuple, Protocol, TypeVar

from numpy.typing import NDArray

from kuberl_api.base import MAX_STEPS
from kuberl_api.plan import Plan
from kuberl_api.progress_text import score
from kuberl_api.report import RankDevice
from kuberl_api.spec import Evaluation, JobSpec
from kuberl_trainer.common.episode_cap import GameScore
from kuberl_trainer.common.errors import RunError
from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.common.pieces import Outline
from kuberl_trainer.common.rpc import ActorHandle
from kuberl_trainer.common.seeds import SeedRange
from kuberl_trainer.spaces import Spaces

State = dict[str, NDArray[Any]]
Attributes = dict[str, Any]  # that callbacks set on the environments
POLICY_PREFIX = "policy."
EXTRA_PREFIX = "held/"  # state that a user's algorithm holds outside its module attributes
EXTRA_SETTINGS = f"{EXTRA_PREFIX}settings"  # its optimisers' learning rates and the like, and its schedulers
POOL_PREFIX = "pool/"  # self-play's snapshots and ratings
OTHER_POLICIES_PREFIX = "policies/"
_SHARD_PREFIX = "shard."
_POLICY_WEIGHTS = re.compile(rf"({OTHER_POLICIES_PREFIX}[^/]+/)?{re.escape(POLICY_PREFIX)}")
Value = TypeVar("Value")


def state_prefix(spaces: Spaces, policy: str) -> str:
    """Return the prefix of a policy's keys in a checkpoint. The first policy's keys have none."""
    is_first = spaces.policies is None or policy == next(iter(spaces.policies))
    return "" if is_first else f"{OTHER_POLICIES_PREFIX}{policy}/"


def below(state: Mapping[str, Value], prefix: str) -> dict[str, Value]:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def policy_part(state: State, prefix: str = "") -> State:
    return below(state, prefix + POLICY_PREFIX)


def only_policies(state: State) -> State:
    """Return the weights of every policy, under their keys in the checkpoint."""
    return {key: value for key, value in state.items() if _POLICY_WEIGHTS.match(key)}


def with_shards(state: State, shards: list[State]) -> State:
    """Combine the state that all ranks share with each rank's own shard."""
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
    """Return the rank that loads each key of a shard. Shards are assigned round-robin."""
    stored_by = {key: int(key.split(".")[1]) for key in state if key.startswith(_SHARD_PREFIX)}
    order = sorted(set(stored_by.values()))
    return {key: order.index(rank) % ranks for key, rank in stored_by.items()}


@dataclass(frozen=True)
class RestoreOptions:
    """How much of a checkpoint to restore. By default, all of it."""

    weights_only: bool = False
    changed_settings: tuple[str, ...] = ()
    """The algorithm's settings that differ from those of the run that stored it."""
    resets_schedulers: bool = False
    """Whether the learning rates and schedulers of a user's own optimisers start afresh."""


RESTORE_ALL = RestoreOptions()


class ExplorationContext(NamedTuple):
    """The facts that a policy's exploration may depend on."""

    worker: int = 0
    workers: int = 1
    env_steps: int = 0


END_OF_TRAINING = ExplorationContext(env_steps=MAX_STEPS)
"""A stored policy that explores does so at its final rate."""


@dataclass(frozen=True)
class PlayerWeights:
    """The policies of a stored run, to play with."""

    spec: JobSpec
    spaces: Spaces
    state: State
    code_digests: Mapping[str, str] = field(default_factory=dict)
    """Of the user's files that it was trained with."""


StoredPlayers = Mapping[str, PlayerWeights]  # by `StoredRun.digest`
NO_PLAYERS: StoredPlayers = {}


class WeightsId(NamedTuple):
    """Names one policy's weights: a version of those that are trained, or a snapshot in the self-play pool."""

    policy: str
    number: int
    is_snapshot: bool = False


@dataclass(frozen=True)
class GameRequest:
    """Asks a sampler to play until it has a fragment. Its dicts are by trained policy."""

    lengths: dict[str, int]
    versions: dict[str, int]
    chances: dict[str, dict[int, float]]
    """In self-play, the weight with which to draw each snapshot as that policy's opponent."""

    @property
    def weights(self) -> list[WeightsId]:
        snapshots = [WeightsId(name, number, True) for name, chances in self.chances.items() for number in chances]
        return [*(WeightsId(name, version) for name, version in self.versions.items()), *snapshots]


@dataclass(frozen=True)
class TrainRequest:
    """Asks a rank to train for a short while. The ranks stop together, at `seconds`, `env_steps` or `updates`."""

    spec: JobSpec
    seconds: float
    env_steps: int | None
    fragment_length: int
    workers: "dict[int, ActorHandle[WorkerApi]] | None"
    """This rank's workers, each with a key that changes when it is replaced. None leaves them as they were."""
    samples_itself: bool
    attributes: Attributes = field(default_factory=dict)
    updates: int | None = None


@dataclass
class WorkerFault:
    key: int | None
    """The worker's key in `TrainRequest.workers`, or None for a rank's own sampler."""
    error: RunError


@dataclass(frozen=True)
class GpuUse:
    utilization: float | None
    reserved_bytes: int
    """Reserved by this rank's torch. The other numbers are for the whole GPU."""
    used_bytes: int
    total_bytes: int


@dataclass
class TrainResult:
    """A rank's answer to a `TrainRequest`."""

    env_steps: int
    updates: int
    between_batches: bool
    tally: MetricAccumulator
    faults: list[WorkerFault] = field(default_factory=list)
    gpu: GpuUse | None = None
    notices: dict[str, str] = field(default_factory=dict)
    """The first warning so far for each reason."""
    compiled_code: bytes | None = None
    """torch's compiler caches, whenever they have grown, for the next attempt."""


class DatasetSummary(NamedTuple):
    """Totals over some of a dataset's episodes."""

    episodes: int = 0
    steps: int = 0
    reward: float = 0.0
    clipped_actions: int = 0
    held_out: int = 0
    """The number of the episodes that are never trained on."""
    action_size: float = 0.0
    """The sum of the actions' magnitudes. It tells apart datasets of one size that have no rewards."""

    @property
    def fingerprint(self) -> list[float]:
        return [self.episodes, self.steps, self.reward, self.action_size]

    @classmethod
    def total(cls, parts: "Iterable[DatasetSummary]") -> "DatasetSummary":
        return reduce(lambda total, part: cls(*map(add, total, part)), parts, cls())

    def __str__(self) -> str:
        held_out = f" {self.held_out:,} of the episodes are held out." if self.held_out else ""
        mean = score(self.reward / self.episodes)
        return f"{self.episodes:,} episodes and {self.steps:,} steps, with a mean return of {mean}.{held_out}"

    def notes(self, spec: JobSpec, earlier: list[float] | None = None) -> dict[str, str]:
        """Return what the user should know of the whole dataset, by reason. `earlier` is a `fingerprint`."""
        notes = {}
        if earlier and not all(map(partial(isclose, abs_tol=1e-6), earlier, self.fingerprint)):
            effect = "The policy keeps what the earlier one taught it. To start afresh, use a new run"
            notes["DatasetChanged"] = f"note: the dataset has changed since this run last trained. {effect}."
        if self.clipped_actions:
            cause = f"{self.clipped_actions:,} of the dataset's {self.steps:,} actions lie outside their bounds"
            notes["ActionsClipped"] = f"note: {cause}, and are clipped to them."
        if (bc := spec.algorithm.bc) and bc.held_out_share and not self.held_out:
            cause = f"algorithm.bc.heldOutShare ({bc.held_out_share:g}) is less than one of the dataset's episodes"
            notes["NothingHeldOut"] = f"note: {cause}, so there is no heldOutLoss."
        return notes


class SampleResult(NamedTuple):
    fragments: list[Any]
    tally: MetricAccumulator
    seconds: float


class LearnerApi(Protocol):
    """The methods that the driver calls on a learner rank, in the order of a run."""

    def start(
        self, spec: JobSpec, env_steps: int, updates: int, players: StoredPlayers = NO_PLAYERS
    ) -> tuple[RankDevice, list[str]]:
        """Return where this rank runs, and the warnings of its preflight."""

    def host_rendezvous(self, one_machine: bool) -> tuple[str, int] | str:
        """On rank 0, open the rendezvous and return its address."""

    def join_process_group(self, rendezvous: tuple[str, int] | str, ranks: int, backend: str) -> float:
        """Connect to the other ranks, and return the all-reduce's measured bytes per second."""

    def spaces(self) -> Spaces:
        """Build this rank's own environments, and return their spaces."""

    def open_dataset(self, spaces: Spaces) -> DatasetSummary:
        """Check this rank's share of the job's dataset, and return its totals."""

    def load_compiled_code(self, stored: bytes) -> None:
        """Take the `compiled_code` of an earlier attempt's `TrainResult`."""

    def build(self, plan: Plan, spaces: Spaces, state: Outline | None, options: RestoreOptions = RESTORE_ALL) -> None:
        """Build the algorithm. If any of `state` is pending, follow with `take_piece` and `finish_building`."""

    def take_piece(self, key: str, span: slice, piece: NDArray[Any]) -> None:
        """Receive one piece of a large array of the checkpoint."""

    def finish_building(self) -> None:
        """Load the checkpoint, once all of its pieces have arrived."""

    def advance(self, request: TrainRequest) -> TrainResult:
        """Sample and train for a short while."""

    def offer_snapshot(self) -> Outline:
        """Return the state that all ranks share. Fetch its large arrays with `piece`, before the next update."""

    def offer_shard(self) -> Outline:
        """Like `offer_snapshot`, for the state that only this rank holds."""

    def piece(self, key: str, span: slice) -> NDArray[Any]:
        """Return one piece of an offered array. Each can be fetched once, in order."""

    def evaluate(self, settings: Evaluation) -> list[float]:
        """Play this rank's share of the episodes on the simulator that it trains on, and then reset that."""

    def finish(self) -> TrainResult:
        """Count the steps that were sampled and will now never be trained on."""


class WorkerApi(Protocol):
    """The methods of a rollout worker. The driver starts it, and ranks ask it for fragments."""

    def start(self, spec: JobSpec, incarnation: tuple[int, int], players: StoredPlayers = NO_PLAYERS) -> Spaces:
        """Build the environments and the policy, and return the spaces.

        `incarnation` is the step that the attempt began at, and the number of earlier workers in this slot. It enters
        the seed, so that neither a resumed run nor a replacement plays the same episodes again.
        """

    def arrange_like(self, spaces: Spaces) -> Spaces:
        """Order the parts of Dict spaces as the job does, if this process's environments have another order."""

    def sample(
        self,
        length: int,
        version: int,
        weights: NDArray[Any] | None,
        context: ExplorationContext,
        attributes: Attributes | None,
    ) -> SampleResult:
        """Step each environment `length` times. `weights` and `attributes` are None if they have not changed."""

    def sample_games(
        self,
        request: GameRequest,
        context: ExplorationContext,
        attributes: Attributes | None,
        sent: list[WeightsId],
        *weights: NDArray[Any],
    ) -> SampleResult:
        """Like `sample`, if the spaces have `policies`. `sent` names the `weights`, which this worker does not have."""


class EvaluatorApi(Protocol):
    def evaluate(
        self, spec: JobSpec, settings: Evaluation, spaces: Spaces, weights: State, seed_range: SeedRange, seed: int
    ) -> list[float]:
        """Play episodes, and return their returns."""

    def evaluate_games(
        self,
        spec: JobSpec,
        settings: Evaluation,
        own: PlayerWeights,
        players: StoredPlayers,
        seed_range: SeedRange,
        seed: int,
    ) -> list[GameScore]:
        """Play games with the policies in `own`, against `settings.opponents` if any, and score the first policy."""

    def try_environment(self, spec: JobSpec, settings: Evaluation, spaces: Spaces) -> dict[str, str]:
        """Build the environments, so that broken ones fail before training. Return warnings by reason."""

    def try_opponents(self, spec: JobSpec, settings: Evaluation, players: StoredPlayers) -> dict[str, str]:
        """Play briefly against each opponent, so that a broken one fails before training. Return warnings by reason."""
