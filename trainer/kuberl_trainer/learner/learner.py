"""A learner rank: its device, its collectives, its algorithm and its collectors."""

from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

import torch
from numpy.typing import NDArray

from kuberl_api.plan import Plan
from kuberl_api.report import RankDevice
from kuberl_api.spec import Evaluation, JobSpec
from kuberl_trainer.algorithms.base import Algorithm, Clock, Setup
from kuberl_trainer.algorithms.memory_check import MemoryCheck
from kuberl_trainer.algorithms.state import finite_state, keys_not_restored, live_state, read_state, restore
from kuberl_trainer.common.errors import (
    ALGORITHM_ERROR,
    COLLECTIVE_FAILED,
    ENVIRONMENT_ERROR,
    INVALID_DATASET,
    RunError,
    blamed_on,
    run_error,
)
from kuberl_trainer.common.heartbeat import HEARTBEAT, learning_timeout, setup_timeout
from kuberl_trainer.common.messages import (
    NO_PLAYERS,
    RESTORE_ALL,
    DatasetSummary,
    LearnerApi,
    RestoreOptions,
    State,
    StoredPlayers,
    TrainRequest,
    TrainResult,
    policy_part,
)
from kuberl_trainer.common.pieces import Outline, Pending
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.common.seeds import SeedRange, derived_seed, first_env_seed
from kuberl_trainer.envs.base import BatchedEnv
from kuberl_trainer.envs.games import Games
from kuberl_trainer.hardware.collectives import Collectives, ProcessGroup, Rendezvous, join_rendezvous
from kuberl_trainer.hardware.compile import EAGER, Compiler
from kuberl_trainer.hardware.compiled_code import CompiledCode
from kuberl_trainer.hardware.devices import HOST, identify, seed_generators, use_precision
from kuberl_trainer.hardware.gpu_meter import GpuMeter
from kuberl_trainer.hardware.preflight.all_reduce import measure_all_reduce, with_network_hint
from kuberl_trainer.hardware.preflight.checks import check_precision
from kuberl_trainer.learner.collectors import Collector, DatasetCollector, LocalCollector, RemoteCollector
from kuberl_trainer.learner.game_collectors import LocalGameCollector, RemoteGameCollector
from kuberl_trainer.learner.loop import TrainingLoop
from kuberl_trainer.learner.policy_group import PolicyGroup
from kuberl_trainer.learner.transfer import Incoming, Outgoing
from kuberl_trainer.registry import build_algorithm
from kuberl_trainer.rollout.base_actor import BaseActor, keep_freed_memory
from kuberl_trainer.rollout.players import make_teacher
from kuberl_trainer.rollout.scoring import play
from kuberl_trainer.spaces import Spaces

if TYPE_CHECKING:
    from kuberl_trainer.datasets.share import DatasetShare

_WORK_FOR_A_THREAD = 4_000_000  # weights times minibatch rows; with less, waking a thread costs more than it saves
_LARGE_MODEL_WEIGHTS = 2**25  # above this, freed gradients that malloc keeps add several copies of the weights


class Learner(BaseActor, LearnerApi):
    """The actor of one rank. `LearnerApi` describes the methods that the driver calls."""

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        self._collectives = Collectives()
        self._local: LocalCollector | None = None
        self._dataset: DatasetShare | None = None
        self._envs_seeded = 0
        self._notices: dict[str, str] = {}
        self._compiled_code = CompiledCode(self._warn)
        self._meter = None if self.device == HOST else GpuMeter(self.device)

    def start(
        self, spec: JobSpec, env_steps: int, updates: int, players: StoredPlayers = NO_PLAYERS
    ) -> tuple[RankDevice, list[str]]:
        self._spec, self._clock, self._players = spec, Clock(env_steps, updates), players
        use_precision(spec.learner.precision)
        uuid, model = identify(self.device)
        slot = self.slot
        place = RankDevice(
            rank=slot.number, pod=slot.pod, node=slot.node, device=str(self.device), uuid=uuid, model=model
        )
        return place, self.warnings + check_precision(self.device, spec.learner.precision)

    def host_rendezvous(self, one_machine: bool) -> tuple[str, int] | str:
        self._rendezvous = Rendezvous(self.slot.address, self._spec.learner.collective_deadline_seconds, one_machine)
        return self._rendezvous.place

    def join_process_group(self, rendezvous: tuple[str, int] | str, ranks: int, backend: str) -> float:
        seconds = self._spec.learner.collective_deadline_seconds
        nccl_device = self.device if backend == "nccl" else None
        try:
            with blamed_on(COLLECTIVE_FAILED, retryable=True):
                store = join_rendezvous(rendezvous, seconds)
                self._collectives = ProcessGroup(
                    store, self.slot.number, ranks, self.slot.address, seconds, nccl_device
                )
                return measure_all_reduce(self._collectives, self.device)
        except RunError as error:
            raise with_network_hint(error, backend) if error.reason == COLLECTIVE_FAILED else error from None

    def spaces(self) -> Spaces:
        with HEARTBEAT.within(learning_timeout(self._spec)):
            return self._own_env().spaces

    def open_dataset(self, spaces: Spaces) -> DatasetSummary:
        with HEARTBEAT.within(setup_timeout(self._spec)), blamed_on(INVALID_DATASET):
            from kuberl_trainer.datasets.share import DatasetShare

            ranks = self._collectives
            self._dataset = DatasetShare(self._spec, spaces, ranks.rank, ranks.size, in_a_pod=bool(self.slot.pod))
        return self._dataset.summary

    def load_compiled_code(self, stored: bytes) -> None:
        if self.slot.pod:  # loading runs code, and a run directory on a laptop may have come from anyone
            with HEARTBEAT.within(setup_timeout(self._spec)):
                self._compiled_code.load(stored)

    def build(self, plan: Plan, spaces: Spaces, state: Outline | None, options: RestoreOptions = RESTORE_ALL) -> None:
        spec = self._spec
        check = self._memory_check = MemoryCheck(spec, spaces, self.slot, plan)
        check.check_device(self.device)
        ranks, memory = self._collectives, check.for_replay()
        compiler = Compiler(self.device, self._warn) if spec.learner.compile else EAGER
        basics = spaces, spec.model, plan, self.device, ranks, self._clock, spec.seed
        setup = Setup(*basics, spec.learner.precision, memory, compiler, self._warn, partial(self._any_env, spaces))
        seed_generators(self.device, derived_seed(spec.seed))
        with HEARTBEAT.within(setup_timeout(spec)):
            if state is None:
                self._begin(self._build_algorithm(setup))
                return
            self._incoming = self._receiver_for(state, setup, options)
        if not any(isinstance(entry, Pending) for entry in state.values()):
            self.finish_building()

    def _receiver_for(self, state: Outline, setup: Setup, options: RestoreOptions) -> Incoming:
        if options.weights_only:
            return Incoming(state, {}, lambda whole: self._begin(self._build_algorithm(setup, whole)))
        algorithm = self._build_algorithm(setup)

        def finish(whole: dict[str, Any]) -> None:
            restore(algorithm, whole, options)
            self._begin(algorithm)

        skipped = keys_not_restored(algorithm, options)
        return Incoming(state, {key: each for key, each in live_state(algorithm).items() if key not in skipped}, finish)

    def _build_algorithm(self, setup: Setup, weights: State | None = None) -> Algorithm[Any]:
        with self._memory_check.building():
            if setup.spaces.policies is None:
                algorithm = build_algorithm(self._spec, setup, weights and policy_part(weights))
            else:
                algorithm = PolicyGroup(self._spec, setup, weights)
        self._memory_check.check_built(algorithm)
        return algorithm

    def take_piece(self, key: str, span: slice, piece: NDArray[Any]) -> None:
        with HEARTBEAT.within(setup_timeout(self._spec)):
            self._incoming.take(key, span, piece)

    def finish_building(self) -> None:
        with HEARTBEAT.within(setup_timeout(self._spec)):
            self._incoming.finish()
        del self._incoming

    def _begin(self, algorithm: Algorithm[Any]) -> None:
        plan, spaces = algorithm.setup.plan, algorithm.setup.spaces
        # One seed gives the same weights only where libraries, threads and a user's encoder all behave alike.
        for parameter in algorithm.modules().parameters():
            self._collectives.broadcast(parameter.detach())
        if self._dataset is not None:
            algorithm.load_dataset(self._dataset)
        algorithm.reseed()
        self._loop = TrainingLoop(algorithm)
        self._remote = (
            RemoteGameCollector(algorithm) if isinstance(algorithm, PolicyGroup) else RemoteCollector(algorithm)
        )
        weights = sum(parameter.numel() for parameter in algorithm.modules().parameters())
        if self.device == HOST and weights > _LARGE_MODEL_WEIGHTS:
            keep_freed_memory(2**20)
        work = weights * plan.minibatch_size // plan.ranks
        if self.device == HOST and all(leaf.kind != "image" for leaf in spaces.inputs):
            torch.set_num_threads(max(1, min(self.slot.threads, work // _WORK_FOR_A_THREAD)))

    def _warn(self, reason: str, message: str) -> None:
        self._notices.setdefault(reason, message)

    def advance(self, request: TrainRequest) -> TrainResult:
        spec, algorithm = request.spec, self._loop.algorithm
        if spec.algorithm.settings != self._spec.algorithm.settings:
            algorithm.change_settings(spec.algorithm.settings)
        self._spec, algorithm.setup.samplers.fragment_length = spec, request.fragment_length
        self._clock.env_steps_budget, self._clock.updates_budget = spec.stop.env_steps, spec.stop.updates
        self._remote.envs_per_worker = spec.rollout.envs_per_worker
        self._remote.all_workers = spec.rollout.replicas * spec.rollout.workers_per_pod
        self._remote.deadline_seconds = spec.rollout.fragment_deadline_seconds or inf
        if request.workers is not None:
            self._remote.set_workers(request.workers)
        with HEARTBEAT.within(learning_timeout(spec)):
            collector = self._collector(request)
            collector.attributes = request.attributes
            result = self._loop.advance(collector, request.seconds, request.env_steps, request.updates)
        result.gpu = self._meter.read() if self._meter else None
        if spec.learner.compile and self.slot.pod and self.slot.number == 0:  # elsewhere, torch's own cache lasts
            result.compiled_code = self._compiled_code.if_grown()
        result.notices = dict(self._notices)
        return result

    def finish(self) -> TrainResult:
        with HEARTBEAT.within(learning_timeout(self._spec)):
            result = self._loop.finish()
        result.gpu = self._meter.read() if self._meter else None
        return result

    def _collector(self, request: TrainRequest) -> Collector:
        if self._dataset is not None and self._spec.is_offline:
            return DatasetCollector(self._loop.algorithm, self._dataset.fragments)
        return self._local_collector() if request.samples_itself else self._remote

    def _local_collector(self) -> LocalCollector:
        if self.env is not None and (self.env.packed_width or self.env.count) != self._spec.rollout.envs_per_worker:
            if self.env.spaces.tensors:
                message = "rollout.envsPerWorker changed, and a process builds its simulator only once."
                raise run_error("SimulatorResized", f"{message} The next attempt has the new size.", retryable=True)
            self._local = self._collector_of(self._new_env())
        self._local = self._local or self._collector_of(self._own_env())
        return self._local

    def _collector_of(self, env: BatchedEnv | Games) -> LocalCollector:
        if isinstance(algorithm := self._loop.algorithm, PolicyGroup):
            return LocalGameCollector(algorithm, env, self._new_env, self._players)
        teacher = partial(make_teacher, self._spec, stored=self._players, device=self.device)
        return LocalCollector(algorithm, env, self._new_env, teacher)

    def snapshot(self) -> State:
        """Return a copy of the state that all ranks share, in one piece."""
        with HEARTBEAT.within(setup_timeout(self._spec)):
            return read_state(self._loop.algorithm)

    def shard(self) -> State:
        with HEARTBEAT.within(setup_timeout(self._spec)):
            return self._loop.algorithm.shard()

    def offer_snapshot(self) -> Outline:
        with HEARTBEAT.within(setup_timeout(self._spec)):
            self._outgoing = Outgoing(finite_state(self._loop.algorithm))
        return self._outgoing.outline

    def offer_shard(self) -> Outline:
        self._outgoing = Outgoing(self.shard())
        return self._outgoing.outline

    def piece(self, key: str, span: slice) -> NDArray[Any]:
        with HEARTBEAT.within(setup_timeout(self._spec)):
            return self._outgoing.piece(key, span)

    def evaluate(self, settings: Evaluation) -> list[float]:
        share = len(range(self.slot.number, settings.episodes, self._collectives.size))
        if not share:
            return []
        env, policy, cap = self._own_env(), self._loop.algorithm.policy, settings.max_episode_steps
        assert isinstance(env, BatchedEnv)
        env.arrange_like(self._loop.algorithm.setup.spaces)
        seed = first_env_seed(
            SeedRange.EVALUATION, (self._spec.evaluation_seed,), self.slot.number * max(share, env.count)
        )
        with HEARTBEAT.within(learning_timeout(self._spec)):
            returns = play(env, policy, self.device, share, cap, seed, bool(settings.explore))
            with blamed_on(ENVIRONMENT_ERROR, retryable=True):
                env.reset(self._next_seed())
        self._local = None
        return returns

    def _next_seed(self) -> int:
        self._envs_seeded += 1
        entropy = (self._spec.seed, self._clock.env_steps, self._envs_seeded, 0)  # one longer than a worker's
        return first_env_seed(SeedRange.TRAINING, entropy, self.slot.number * self._spec.rollout.envs_per_worker)

    def _own_env(self) -> BatchedEnv | Games:
        return self.env or self._new_env()

    def _any_env(self, spaces: Spaces) -> BatchedEnv:
        """A rank that does not sample builds only one copy, unless it is a simulator, which is built only once."""
        if self.env is None and self._spec.rollout.replicas and not spaces.tensors:
            self.build_env(self._spec, 1, self._next_seed())
        if not isinstance(env := self._own_env(), BatchedEnv):
            raise run_error(ALGORITHM_ERROR, "setup.environment() is not available in a multi-agent game.")
        return env

    def _new_env(self) -> BatchedEnv | Games:
        self.close()
        self.seed_everything(seed := self._next_seed())
        return self.build_env(self._spec, self._spec.rollout.envs_per_worker, seed)
