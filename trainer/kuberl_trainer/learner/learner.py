"""A learner rank: its device, its collectives, its algorithm and its feed."""

from math import inf
from typing import Any

import torch
from numpy.typing import NDArray

from kuberl_api.plan import Plan
from kuberl_api.report import RankDevice
from kuberl_api.spec import Evaluation, JobSpec
from kuberl_trainer.algorithms.base import Algorithm, Clock, Setup
from kuberl_trainer.algorithms.memory_check import MemoryCheck
from kuberl_trainer.algorithms.state import finite_state, live_state, read_state
from kuberl_trainer.common.errors import COLLECTIVE_FAILED, ENVIRONMENT_ERROR, RunError, blamed_on, run_error
from kuberl_trainer.common.heartbeat import HEARTBEAT, learning_timeout, setup_timeout
from kuberl_trainer.common.messages import RESTORE_ALL, RestoreOptions, State, TrainRequest, TrainResult, policy_part
from kuberl_trainer.common.pieces import Outline, Pending
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.common.seeds import Use, derived, first_env_seed
from kuberl_trainer.envs.base import BatchedEnv
from kuberl_trainer.hardware.collectives import Collectives, ProcessGroup, Rendezvous, join_rendezvous
from kuberl_trainer.hardware.compile import EAGER, Compiler
from kuberl_trainer.hardware.devices import HOST, identify, seed_generators, use_precision
from kuberl_trainer.hardware.gpu_meter import GpuMeter
from kuberl_trainer.hardware.preflight.all_reduce import measure_all_reduce, with_network_hint
from kuberl_trainer.hardware.preflight.checks import check_precision
from kuberl_trainer.learner.collectors import LocalCollector, RemoteCollector
from kuberl_trainer.learner.loop import TrainingLoop
from kuberl_trainer.learner.transfer import Incoming, Outgoing
from kuberl_trainer.registry import built, restored
from kuberl_trainer.rollout.base_actor import BaseActor
from kuberl_trainer.rollout.scoring import play
from kuberl_trainer.spaces import Spaces

_WORK_FOR_A_THREAD = 4_000_000  # weights times minibatch rows; with less, waking a thread costs more than it saves


class Learner(BaseActor):
    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        self._collectives = Collectives()
        self._own: LocalCollector | None = None
        self._envs_seeded = 0
        self._notices: dict[str, str] = {}
        self._meter = None if self.device == HOST else GpuMeter(self.device)

    def start(self, spec: JobSpec, env_steps: int, updates: int) -> tuple[RankDevice, list[str]]:
        """Gives where this rank runs, and the warnings of its preflight."""
        self._spec, self._clock = spec, Clock(env_steps, updates)
        use_precision(spec.learner.precision)
        uuid, model = identify(self.device)
        slot = self.slot
        place = RankDevice(
            rank=slot.number, pod=slot.pod, node=slot.node, device=str(self.device), uuid=uuid, model=model
        )
        return place, self.warnings + check_precision(self.device, spec.learner.precision)

    def host_meeting(self, one_machine: bool) -> tuple[str, int] | str:
        self._meeting = Rendezvous(self.slot.address, self._spec.learner.collective_deadline_seconds, one_machine)
        return self._meeting.place

    def meet(self, meeting: tuple[str, int] | str, ranks: int, backend: str) -> float:
        """Gives the all-reduce's bytes a second."""
        seconds = self._spec.learner.collective_deadline_seconds
        nccl_device = self.device if backend == "nccl" else None
        try:
            with blamed_on(COLLECTIVE_FAILED, retryable=True):
                store = join_rendezvous(meeting, seconds)
                self._collectives = ProcessGroup(
                    store, self.slot.number, ranks, self.slot.address, seconds, nccl_device
                )
                return measure_all_reduce(self._collectives, self.device)
        except RunError as error:
            raise with_network_hint(error, backend) if error.reason == COLLECTIVE_FAILED else error from None

    def spaces(self) -> Spaces:
        with HEARTBEAT.allowed(learning_timeout(self._spec)):
            return self._own_env().spaces

    def build(
        self, plan: Plan, spaces: Spaces, state: Outline | None, inheritance: RestoreOptions = RESTORE_ALL
    ) -> None:
        """If any of `state` is pending, call `take_piece` with each of its pieces, and then `finish_building`."""
        spec = self._spec
        check = self._memory_check = MemoryCheck(spec, spaces, self.slot, plan)
        check.check_device(self.device)
        ranks, memory = self._collectives, check.for_replay()
        compiler = Compiler(self.device, self._warn) if spec.learner.compile else EAGER
        basics = spaces, spec.model, plan, self.device, ranks, self._clock, spec.seed
        setup = Setup(*basics, spec.learner.precision, memory, compiler, self._warn)
        seed_generators(self.device, derived(spec.seed))
        with HEARTBEAT.allowed(setup_timeout(spec)):
            if state is None:
                return self._begin(self._built(setup))
            if inheritance.weights_only:
                self._incoming = Incoming(state, {}, lambda whole: self._begin(self._built(setup, policy_part(whole))))
            else:
                algorithm = self._built(setup)
                live = {key: each for key, each in live_state(algorithm).items() if key not in inheritance.fresh_keys}
                self._incoming = Incoming(
                    state, live, lambda whole: self._begin(restored(algorithm, whole, inheritance))
                )
        return None if any(isinstance(entry, Pending) for entry in state.values()) else self.finish_building()

    def _built(self, setup: Setup, weights: State | None = None) -> Algorithm[Any]:
        with self._memory_check.building():
            algorithm = built(self._spec, setup, weights)
        self._memory_check.check_built(algorithm)
        return algorithm

    def take_piece(self, key: str, span: slice, piece: NDArray[Any]) -> None:
        with HEARTBEAT.allowed(setup_timeout(self._spec)):
            self._incoming.take(key, span, piece)

    def finish_building(self) -> None:
        with HEARTBEAT.allowed(setup_timeout(self._spec)):
            self._incoming.finish()
        del self._incoming

    def _begin(self, algorithm: Algorithm[Any]) -> None:
        plan, spaces = algorithm.setup.plan, algorithm.setup.spaces
        # One seed gives the same weights only where libraries, threads and a user's encoder all behave alike.
        for parameter in algorithm.modules().parameters():
            self._collectives.broadcast(parameter.detach())
        algorithm.reseed()
        self._learner, self._workers = TrainingLoop(algorithm), RemoteCollector(algorithm)
        work = (
            sum(parameter.numel() for parameter in algorithm.modules().parameters()) * plan.minibatch_size // plan.ranks
        )
        if self.device == HOST and all(leaf.kind != "image" for leaf in spaces.inputs):
            torch.set_num_threads(max(1, min(self.slot.threads, work // _WORK_FOR_A_THREAD)))

    def _warn(self, reason: str, message: str) -> None:
        self._notices.setdefault(reason, message)

    def advance(self, goal: TrainRequest) -> TrainResult:
        spec, algorithm = goal.spec, self._learner.algorithm
        self._spec, algorithm.planned_length = spec, goal.fragment_length
        self._clock.env_steps_budget, self._clock.updates_budget = spec.stop.env_steps, spec.stop.updates
        self._workers.envs_per_worker = spec.rollout.envs_per_worker
        self._workers.all_workers = spec.rollout.replicas * spec.rollout.workers_per_pod
        self._workers.deadline_seconds = spec.rollout.fragment_deadline_seconds or inf
        if goal.workers is not None:
            self._workers.use(goal.workers)
        with HEARTBEAT.allowed(learning_timeout(spec)):
            feed = self._own_feed() if goal.samples_itself else self._workers
            feed.attributes = goal.attributes
            advance = self._learner.advance(feed, goal.seconds, goal.env_steps)
        advance.gpu = self._meter.read() if self._meter else None
        advance.notices = dict(self._notices)
        return advance

    def finish(self) -> TrainResult:
        """Count the steps that were sampled and will now never be trained on."""
        with HEARTBEAT.allowed(learning_timeout(self._spec)):
            advance = self._learner.finish()
        advance.gpu = self._meter.read() if self._meter else None
        return advance

    def _own_feed(self) -> LocalCollector:
        algorithm = self._learner.algorithm
        if self.env is not None and (self.env.packed_width or self.env.count) != self._spec.rollout.envs_per_worker:
            if self.env.spaces.tensors:
                message = "rollout.envsPerWorker changed, and a process builds its simulator only once."
                raise run_error("SimulatorResized", f"{message} The next attempt has the new size.", retryable=True)
            self._own = LocalCollector(algorithm, self._new_env(), self._new_env)
        self._own = self._own or LocalCollector(algorithm, self._own_env(), self._new_env)
        return self._own

    def snapshot(self) -> State:
        with HEARTBEAT.allowed(setup_timeout(self._spec)):
            return read_state(self._learner.algorithm)

    def shard(self) -> State:
        with HEARTBEAT.allowed(setup_timeout(self._spec)):
            return self._learner.algorithm.shard()

    def offer_snapshot(self) -> Outline:
        """As `snapshot`, but large arrays are left for `piece` to give."""
        with HEARTBEAT.allowed(setup_timeout(self._spec)):
            self._outgoing = Outgoing(finite_state(self._learner.algorithm))
        return self._outgoing.outline

    def offer_shard(self) -> Outline:
        self._outgoing = Outgoing(self.shard())
        return self._outgoing.outline

    def piece(self, key: str, span: slice) -> NDArray[Any]:
        with HEARTBEAT.allowed(setup_timeout(self._spec)):
            return self._outgoing.piece(key, span)

    def evaluate(self, settings: Evaluation) -> list[float]:
        """This rank's share of the episodes, on the simulator that it trains on, which is reset afterwards."""
        share = len(range(self.slot.number, settings.episodes, self._collectives.size))
        if not share:
            return []
        env = self._own_env()
        env.arrange_like(self._learner.algorithm.setup.spaces)
        seed = first_env_seed(Use.EVALUATION, (self._spec.seed,), self.slot.number * max(share, env.count))
        with HEARTBEAT.allowed(learning_timeout(self._spec)):
            returns = play(env, self._learner.algorithm.policy, self.device, share, settings.max_episode_steps, seed)
            with blamed_on(ENVIRONMENT_ERROR, retryable=True):
                env.reset(self._next_seed())
        self._own = None
        return returns

    def _next_seed(self) -> int:
        self._envs_seeded += 1
        entropy = (self._spec.seed, self._clock.env_steps, self._envs_seeded, 0)  # one longer than a worker's
        return first_env_seed(Use.TRAINING, entropy, self.slot.number * self._spec.rollout.envs_per_worker)

    def _own_env(self) -> BatchedEnv:
        return self.env or self._new_env()

    def _new_env(self) -> BatchedEnv:
        self.close()
        self.seed_everything(seed := self._next_seed())
        return self.build_env(self._spec, self._spec.rollout.envs_per_worker, seed)
