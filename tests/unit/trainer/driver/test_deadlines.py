"""The driver's parts, with a clock that the test moves and actors that answer when the test says so."""

from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from gymnasium import spaces as gym

from kuberl_trainer.common.errors import COLLECTIVE_FAILED, PROCESS_DIED, RunError, run_error
from kuberl_trainer.common.messages import LearnerApi
from kuberl_trainer.common.rpc import Trace
from kuberl_trainer.driver.checkpointing import CheckpointManager
from kuberl_trainer.driver.evaluation import Evaluations
from kuberl_trainer.driver.learner_group import LearnerGroup
from kuberl_trainer.driver.metrics import RunMetrics
from kuberl_trainer.driver.status import Notices
from kuberl_trainer.driver.worker_pool import RestartBudget, StallDetector, WorkerPool
from kuberl_trainer.driver.writer import AsyncWriter, OutagePolicy
from kuberl_trainer.envs.spaces import describe
from kuberl_trainer.local.slots import LocalSlots
from kuberl_trainer.storage.run_directory import RunDirectory
from kuberl_trainer.storage.store import DiskStore
from tests.jobs import job

SPACES = describe(gym.Box(-1, 1, (2,)), gym.Discrete(2), "", {})
SLOTS = LocalSlots(None, 1)
SPEC = job(
    startDeadlineSeconds=100,
    progressDeadlineSeconds=60,
    rollout={"replicas": 1, "maxRestarts": 1},
    evaluation={},
    checkpoint={"everySeconds": 30, "keepEveryEnvSteps": 1000, "pauseAfterSeconds": 10},
).spec


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def answered(value):
    (future := Future()).set_result(value)
    return future


class Handle:
    def __init__(self, slot):
        self.slot, self.calls = slot, []

    def call(self, method, *args):
        is_snapshot = method in (LearnerApi.offer_snapshot, LearnerApi.offer_shard)
        self.calls.append(answered({}) if is_snapshot else Future())
        return self.calls[-1]


class Backend:
    def __init__(self):
        self.spawned, self.stopped, self.busy = [], [], False

    def spawn(self, slot):
        self.spawned.append(Handle(slot))
        return self.spawned[-1]

    def stop(self, handle):
        self.stopped.append(handle)

    def trace(self, slot):
        return answered(Trace(None, ["env.py:7 in step"], alive=True, busy=self.busy))


@pytest.fixture
def world():
    clock, backend, restarts = Clock(), Backend(), RestartBudget()
    pool = WorkerPool(backend, SLOTS, restarts, 0, clock)

    def poll_at(seconds):
        clock.now = seconds
        for _ in range(2):  # one notices a failure, and the next reads its trace
            pool.poll(SPEC)

    def start_worker():
        poll_at(clock.now)
        backend.spawned[-1].calls[0].set_result(SPACES)
        poll_at(clock.now)

    return SimpleNamespace(**locals())


def test_a_worker_that_does_not_start_is_replaced_at_its_deadline_and_then_ends_the_attempt(world):
    world.poll_at(0)
    world.poll_at(100)
    assert (len(world.backend.spawned), world.backend.stopped) == (1, [])
    world.poll_at(101)
    assert (len(world.backend.spawned), world.backend.stopped) == (2, world.backend.spawned[:1])
    with pytest.raises(RunError, match=r"startDeadlineSeconds \(100\)") as raised:
        world.poll_at(202)
    assert raised.value.failure.frames == ["env.py:7 in step"]


def test_a_dead_worker_whose_node_is_silent_is_replaced_after_two_minutes(world):
    world.start_worker()
    world.backend.trace = lambda slot: Future()
    (key,) = world.pool.working()
    world.pool.report_failure(key, run_error(PROCESS_DIED, "gone", retryable=True), SPEC)
    world.poll_at(120)
    assert (world.pool.working(), world.restarts.count) == ({}, 0)
    world.poll_at(121)
    assert (len(world.backend.spawned), world.restarts.count) == (2, 1)


def test_a_stall_counts_neither_pauses_nor_time_in_which_a_worker_is_busy(world):
    world.start_worker()
    stalls = StallDetector(world.backend, world.pool, world.restarts, world.clock)
    with stalls.paused():
        world.clock.now = 1000
    world.clock.now = 1060
    stalls.check(SPEC, 0)
    world.clock.now, world.backend.busy = 1061, True
    stalls.check(SPEC, 0)
    world.clock.now, world.backend.busy = 1122, False
    with pytest.raises(RunError, match="No worker is sampling"):
        stalls.check(SPEC, 0)


def test_a_silent_evaluator_is_replaced_unless_it_is_busy(world):
    evaluations = Evaluations(world.backend, SLOTS, None, world.restarts, 0, world.clock)
    evaluations.begin(SimpleNamespace(metadata=SimpleNamespace(spaces=SPACES, env_steps=5, updates=0), state={}), SPEC)
    for world.clock.now, world.backend.busy in [(60, False), (61, True), (121, False)]:
        evaluations.poll(SPEC)
    assert (evaluations.busy, world.restarts.count) == (True, 0)
    world.clock.now = 122
    evaluations.poll(SPEC)
    assert (evaluations.busy, world.restarts.count, len(world.backend.stopped)) == (False, 1, 1)


def test_a_rank_that_does_not_answer_is_named_with_its_stack(world):
    def tick():
        world.clock.now += 40
        return SPEC

    learners = LearnerGroup(world.backend, SLOTS.slots("learner", SPEC), tick, world.clock)
    with pytest.raises(RunError, match="did not answer for 60 s") as raised:
        learners.advance([None])
    assert (world.clock.now, raised.value.failure.rank, raised.value.failure.frames) == (80, 0, ["env.py:7 in step"])


def test_a_failed_collective_is_blamed_on_the_rank_that_never_joined_it(world, monkeypatch):
    monkeypatch.setattr("kuberl_trainer.driver.learner_group.TRACE_SECONDS", 0)
    spec, calls = job(learner={"ranksPerPod": 2}).spec, [Future(), Future()]
    learners = LearnerGroup(world.backend, SLOTS.slots("learner", spec), lambda: spec, world.clock)
    calls[0].set_exception(run_error(COLLECTIVE_FAILED, "timed out", retryable=True))
    with pytest.raises(RunError, match="gave up waiting") as raised:
        learners.collect(calls)
    assert (raised.value.reason, raised.value.failure.rank) == ("Stalled", 1)


def test_a_checkpoint_is_due_by_time_or_milestone_and_is_stored_only_after_progress(world):
    saved, metrics = [], RunMetrics(None, world.clock)
    writer = SimpleNamespace(
        save_checkpoint=lambda checkpoint, keep: saved.append(checkpoint.metadata.env_steps),
        save_milestone=lambda checkpoint: saved.append("milestone"),
    )
    learners = LearnerGroup(world.backend, SLOTS.slots("learner", SPEC), lambda: SPEC, world.clock)
    checkpoints = CheckpointManager(learners, SPACES, metrics, SimpleNamespace(latest=None), writer, world.clock)
    for world.clock.now, metrics.env_steps in [(29, 10), (30, 20), (60, 20), (61, 1000), (62, 1010)]:
        if checkpoints.due(SPEC):
            checkpoints.save(SPEC)
    assert saved == [20, 1000, "milestone"]


def test_an_outage_is_announced_and_ends_the_attempt_at_the_progress_deadline(tmp_path):
    clock, announced = Clock(), []
    writer = AsyncWriter(RunDirectory(DiskStore(tmp_path)), 1, Notices(), clock=clock)

    def write():
        raise OSError("No space left on device")

    def spec():
        clock.now += 0.5
        return SPEC

    outages = OutagePolicy(writer, spec, lambda: False, announced.append, clock)
    writer.submit("checkpoint", write)
    with pytest.raises(RunError, match="No space left on device") as raised:
        outages.flush()
    assert (raised.value.reason, raised.value.retryable) == ("StorageUnavailable", True)
    assert outages.should_pause()
    assert "The job waits for it" in announced[0]
    assert clock.now > 60
