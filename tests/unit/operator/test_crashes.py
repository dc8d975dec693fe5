import pytest

from kuberl_api.status import MAX_CRASHING_PODS
from tests.unit.operator.world import World


def lose(world, index=0, *, code=137, disrupted=False):
    """Ends a rollout pod and, if the attempt survives, starts its replacement."""
    place = f"1-rollout-{index}"
    world.exit(place, code, "OOMKilled")
    if disrupted:
        world.disrupt(place)
    world.step(10)
    if world.status.current_attempt and world.status.attempt == 1:
        world.reap()
        world.step()
        world.train()


@pytest.mark.parametrize(
    ("limit", "indices", "seconds_apart", "failed"),
    [
        pytest.param(3, [0, 0, 0], 0, 0, id="at the limit"),
        pytest.param(3, [0, 0, 0, 0], 0, 1, id="one more"),
        pytest.param(0, [0], 0, 1, id="no restart allowed"),
        pytest.param(1, [0, 1], 0, 0, id="each index has its own count"),
        pytest.param(1, [0, 0], 589, 1, id="just within ten minutes"),
        pytest.param(1, [0, 0, 0], 590, 0, id="ten minutes apart"),
    ],
)
def test_crashes_above_max_restarts_fail_the_attempt(limit, indices, seconds_apart, failed):
    world = World.training(rollout={"replicas": 2, "maxRestarts": limit})
    for index in indices:
        world.step(seconds_apart)
        lose(world, index)
    assert (world.status.failed_attempts, world.status.attempt) == (failed, 1 + failed)


def test_the_job_fails_with_the_pods_cause():
    world = World.training(rollout={"maxRestarts": 1}, backoffLimit=0)
    lose(world)
    lose(world)
    status = world.status
    assert (status.phase, status.failure.pod) == ("Failed", "job-0123abcd-1-rollout-0")
    for words in ("RolloutCrashLoop", "rollout.maxRestarts (1)", "OOMKilled", "spec.rollout.resources.limits.memory"):
        assert words in status.message


@pytest.mark.parametrize(("how", "failed"), [({"disrupted": True}, 0), ({"code": 0}, 1)])
def test_disruption_is_free_and_a_quiet_exit_is_not(how, failed):
    world = World.training(rollout={"maxRestarts": 0})
    lose(world, **how)
    assert world.status.failed_attempts == failed


def test_a_crash_counts_once_however_often_it_is_seen():
    world = World.training(rollout={"maxRestarts": 1})
    world.exit("1-rollout-0", 1)
    for _ in range(3):
        world.step(10)
        del world.pods["1-rollout-0"]["metadata"]["deletionTimestamp"]  # as if the deletion had failed
    assert [len(record.times) for record in world.status.current_attempt.rollout_crashes] == [1]


def test_an_edit_that_replaces_the_pods_starts_the_count_again():
    world = World.training(rollout={"maxRestarts": 1})
    lose(world)
    world.edit(rollout={"maxRestarts": 1, "resources": {"limits": {"memory": "8Gi"}}})
    world.reap()
    world.step()
    world.train()
    lose(world)
    assert (world.status.attempt, len(world.status.current_attempt.rollout_crashes)) == (1, 1)


@pytest.mark.parametrize("driver", ["has not started", "is finishing"])
def test_an_exit_for_want_of_a_driver_is_not_counted(driver):
    world = World.pending(rollout={"maxRestarts": 0})
    if driver == "is finishing":
        world.train()
        world.say(phase="Succeeded")
    world.exit("1-rollout-0", 1)
    assert world.step(10).status.failed_attempts == 0


def test_a_large_job_whose_pods_all_crash_keeps_a_status_that_can_be_stored():
    world = World.pending(rollout={"replicas": MAX_CRASHING_PODS + 1})
    world.step()
    world.train()
    for index in range(MAX_CRASHING_PODS + 1):
        world.exit(f"1-rollout-{index}", 1)
    world.step(10)
    assert len(world.status.current_attempt.rollout_crashes) == MAX_CRASHING_PODS
