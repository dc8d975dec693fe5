import pytest

from tests.unit.operator.world import World

DRIVER, LEARNER, ROLLOUT = "1-driver-0", "1-learner-0", "1-rollout-0"
CAUSE = {
    "role": "rollout",
    "pod": "p",
    "worker": 1,
    "exception": "ValueError",
    "message": "no",
    "frames": ["maze.py:9"],
}
DONE = {"phase": "Succeeded", "reason": "TargetReached", "envSteps": 5000}
FATAL = {"phase": "Failed", "reason": "EnvironmentError", "failure": CAUSE}
RETRYABLE = FATAL | {"retryable": True}
LEARNER_LOST = {"phase": "Failed", "reason": "LearnerLost", "retryable": True}
NO_GPU = {"phase": "Failed", "reason": "DeviceError", "failure": {"message": "no GPU"}}

GOES_ON, NOT_COUNTED, COUNTED = ("Running", 1, 0), ("Pending", 2, 0), ("Pending", 2, 1)
SUCCEEDED, FAILED = ("Succeeded", 1, 0), ("Failed", 1, 0)


@pytest.mark.parametrize(
    ("happenings", "seconds", "expected"),
    [
        pytest.param([("exit", DRIVER, 0, DONE)], 0, SUCCEEDED, id="succeeds, though a sidecar runs on"),
        pytest.param([("exit", DRIVER, 0, DONE), ("exit", LEARNER, 1)], 0, SUCCEEDED, id="untidy learner"),
        pytest.param([("exit", DRIVER, 0, DONE), ("delete", DRIVER)], 0, SUCCEEDED, id="deleted as it succeeds"),
        pytest.param([("exit", DRIVER, 1, FATAL)], 0, FAILED, id="error that would repeat"),
        pytest.param([("exit", LEARNER, 1, NO_GPU)], 0, FAILED, id="learner cannot start"),
        pytest.param([("exit", ROLLOUT, 1, NO_GPU)], 0, FAILED, id="rollout pod cannot start"),
        pytest.param([("exit", DRIVER, 1, RETRYABLE)], 0, COUNTED, id="retryable error"),
        pytest.param([("exit", DRIVER, 137)], 0, COUNTED, id="killed driver"),
        pytest.param([("exit", DRIVER, 0)], 0, COUNTED, id="driver leaves without a word"),
        pytest.param([("exit", LEARNER, 0)], 19, GOES_ON, id="learner's exit shows before the driver's"),
        pytest.param([("exit", LEARNER, 137)], 20, COUNTED, id="driver misses a lost learner"),
        pytest.param([("exit", ROLLOUT, 137)], 60, GOES_ON, id="killed rollout pod"),
        pytest.param([("delete", DRIVER)], 0, NOT_COUNTED, id="driver being deleted"),
        pytest.param([("reap", LEARNER)], 0, NOT_COUNTED, id="learner gone"),
        pytest.param([("disrupt", LEARNER)], 0, GOES_ON, id="eviction called off"),
        pytest.param([("disrupt", DRIVER), ("exit", DRIVER, 137)], 0, NOT_COUNTED, id="node pressure"),
        pytest.param(
            [("disrupt", DRIVER, "TerminationTarget"), ("exit", DRIVER, 143)], 0, NOT_COUNTED, id="queue preempts"
        ),
        pytest.param(
            [("delete", LEARNER), ("exit", DRIVER, 1, LEARNER_LOST)], 0, NOT_COUNTED, id="crash after eviction"
        ),
        pytest.param([("exit", DRIVER, 0, {"phase": "Suspended"})], 0, NOT_COUNTED, id="told to stop"),
    ],
)
def test_how_an_attempt_ends(happenings, seconds, expected):
    world = World.training()
    for what, place, *details in happenings:
        if what == "exit":
            world.exit(place, details[0], report=details[1] if details[1:] else None)
        else:
            getattr(world, what)(place, *details)
    status = world.step(seconds).status
    assert (status.phase, status.attempt, status.failed_attempts) == expected


def test_the_cause_is_stored_and_outlives_the_pods():
    world = World.training(backoffLimit=0)
    world.exit(DRIVER, 1, report=RETRYABLE)
    world.step()
    world.reap()
    world.report = None
    status = world.step().status
    assert (world.pods, status.phase, status.reason) == ({}, "Failed", "BackoffLimitExceeded")
    assert status.failure.to_dict() == CAUSE
    assert "ValueError: no" in status.message


def test_a_learners_own_end_is_a_better_cause_than_its_loss():
    world = World.training()
    world.exit(LEARNER, 137, "OOMKilled")
    world.exit(DRIVER, 1, report=LEARNER_LOST)
    failure = world.step().status.failure
    assert (failure.role, failure.pod) == ("learner", "job-0123abcd-1-learner-0")
    assert "OOMKilled" in failure.message
    assert "spec.learner.resources.limits.memory" in failure.message


def test_a_failed_init_container_is_named():
    world = World.pending()
    ended = {"name": "fetch", "state": {"terminated": {"exitCode": 3, "message": "no data"}}}
    world.pods[DRIVER]["status"] = {"phase": "Failed", "initContainerStatuses": [ended]}
    assert world.step().status.failure.message == "container fetch exited with code 3. no data"


@pytest.mark.parametrize("message", ["{", '{"attempt": -1}', '{"attempt": 1, "meanReturn": NaN}', "x" * 4096])
def test_a_garbled_termination_message_is_a_crash(message):
    world = World.training()
    world.exit(DRIVER, 1, message=message)
    assert world.step().status.current_attempt.cause == "DriverLost"


def test_a_driver_that_gives_its_outcome_and_never_exits():
    world = World.training()
    world.say(**DONE)
    assert [world.step(seconds).status.phase for seconds in (0, 29, 1)] == ["Running", "Running", "Succeeded"]
