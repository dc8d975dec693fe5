import pytest

from kuberl_operator.decision import DeleteJob
from tests.unit.operator.world import World


def test_the_next_attempt_waits_until_the_old_driver_is_gone():
    world = World.training()
    world.delete("1-learner-0")
    world.step()
    world.reap("1-learner-0", "1-rollout-0")
    assert world.step().status.reason == "Restarting"
    assert list(world.pods) == ["1-driver-0"]
    world.reap()
    world.step()
    assert list(world.pods) == ["2-driver-0", "2-learner-0", "2-rollout-0"]


def test_crashes_back_off_until_the_limit():
    world = World.training(backoffLimit=2)
    for attempt, pause in ((1, 2), (2, 4)):
        world.exit(f"{attempt}-driver-0", 137)
        world.step()
        world.reap()
        assert (world.step(pause - 1).status.reason, world.pods) == ("BackOff", {})
        world.step(1)
        world.train()
    world.exit("3-driver-0", 137)
    assert world.step().status.reason == "BackoffLimitExceeded"
    assert [event.reason for event in world.events].count("AttemptFailed") == 3


def test_suspend_frees_the_pods_and_keeps_the_last_checkpoint():
    world = World.training()
    assert world.edit(suspend=True).status.reason == "Suspending"
    assert (len(world.deleting()), world.condition("Suspended")) == (3, "False")
    checkpoint = {"path": "checkpoints/1-4", "envSteps": 4096, "updates": 9}
    world.exit("1-driver-0", 0, report={"phase": "Suspended", "envSteps": 4096, "checkpoint": checkpoint})
    world.reap()
    assert world.step().status.checkpoint.to_dict() == checkpoint
    assert world.condition("Suspended") == "True"
    status = world.edit(suspend=False).status
    assert (status.attempt, status.failed_attempts, status.current_attempt.cause) == (2, 0, "Resumed")


def test_a_job_created_suspended_gets_nothing():
    decision = World(suspend=True).step()
    assert (decision.status.phase, decision.status.attempt, decision.writes) == ("Suspended", 0, ())


@pytest.mark.parametrize(
    ("stage", "spec", "age", "reason"),
    [
        pytest.param("training", {"activeDeadlineSeconds": 60}, 59, "Training", id="one second left"),
        pytest.param("training", {"activeDeadlineSeconds": 60}, 60, "DeadlineExceeded", id="at the deadline"),
        pytest.param("pending", {"activeDeadlineSeconds": 60, "suspend": True}, 99, "Suspended", id="suspended"),
        pytest.param("pending", {"startDeadlineSeconds": 60}, 59, "Starting", id="one second to start"),
        pytest.param("pending", {"startDeadlineSeconds": 60}, 60, "StartDeadlineExceeded", id="never starts"),
        pytest.param("training", {"startDeadlineSeconds": 60}, 99, "Training", id="started in time"),
    ],
)
def test_deadlines(stage, spec, age, reason):
    world = getattr(World, stage)(**spec)
    assert world.step(age).status.reason == reason
    assert len(world.deleting()) == (3 if "Deadline" in reason else 0)


def test_waiting_for_the_first_worker_is_not_training():
    world = World.pending(startDeadlineSeconds=60)
    world.say(reason="WaitingForWorkers")
    assert [world.step(30).status.reason for _ in range(2)] == ["WaitingForWorkers", "StartDeadlineExceeded"]


def test_suspending_resets_the_active_deadline():
    world = World.training(activeDeadlineSeconds=60)
    world.step(59)
    world.edit(suspend=True)
    world.reap()
    world.edit(suspend=False)
    assert [world.step(seconds).status.phase for seconds in (59, 1)] == ["Pending", "Failed"]


def test_a_silent_driver_is_named_and_then_replaced():
    world = World.training(progressDeadlineSeconds=100)
    world.report = None
    reasons = [world.step(seconds).status.reason for seconds in (0, 29, 1, 70)]
    assert reasons == ["Training", "Training", "DriverUnreachable", "BackOff"]
    assert world.status.current_attempt.cause == "Stalled"


@pytest.mark.parametrize(
    ("ttl", "age", "deleted", "recheck"),
    [(None, 10**6, False, None), (60, 59, False, 1), (60, 60, True, None), (0, 0, True, None)],
)
def test_ttl(ttl, age, deleted, recheck):
    world = World.training(ttlSecondsAfterFinished=ttl)
    world.exit("1-driver-0", 0, report={"phase": "Succeeded"})
    world.step()
    decision = world.step(age)
    assert (DeleteJob() in decision.writes, decision.recheck_seconds) == (deleted, recheck)


def test_a_job_that_is_being_deleted_gets_no_write():
    world = World.training()
    world.job["metadata"]["deletionTimestamp"] = world.now.isoformat()
    world.reap("1-driver-0")
    decision = world.decide()
    assert (decision.status, decision.writes) == (world.status, ())
