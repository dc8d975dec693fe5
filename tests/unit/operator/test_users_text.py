"""What users and their code write stays text in the status and in Events."""

import json

from kuberl_api.kubectl_yaml import read_documents
from kuberl_api.report import MAX_TEXT
from tests.unit.operator.world import World

HOSTILE = "boom\x1b[2J\nSucceeded\u202e"
SHOWN = r"boom\x1b[2J\nSucceeded\u202e"


def texts_in(value):
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in texts_in(item)]
    return [value] if isinstance(value, str) else []


def assert_all_printable(world):
    status = {key: value for key, value in world.job["status"].items() if key != "applied"}
    assert all(text.isprintable() for text in [*texts_in(status), *(event.message for event in world.events)])


def test_the_report_of_an_older_trainer_is_escaped_within_its_limits():
    world = World.training(backoffLimit=0)
    failure = {"message": HOSTILE + "\x1b" * 900, "exception": "\x1b" * 200, "frames": [HOSTILE + "\n" * 200]}
    world.exit("1-driver-0", 1, report={"phase": "Failed", "reason": "Oops", "message": HOSTILE, "failure": failure})
    world.step()
    assert SHOWN in world.status.message
    assert len(world.status.failure.message) == MAX_TEXT
    assert_all_printable(world)


def test_the_last_lines_of_a_crashed_pod_are_escaped():
    world = World.training(backoffLimit=0)
    world.exit("1-driver-0", 1, message=f"{json.dumps({'message': HOSTILE})}\n\x1b]0;title\x07\n")
    world.step()
    assert SHOWN in world.status.failure.message
    assert_all_printable(world)


def test_a_refusal_escapes_the_text_of_the_job():
    world = World(**{HOSTILE: 1, "other": 2})
    world.step()
    assert SHOWN in world.status.message
    assert_all_printable(world)


def test_a_key_that_kubectl_turned_into_a_boolean_gets_one_event():
    world = World.training(environment=read_documents("{id: CartPole-v1, kwargs: {n: 5}}", "test")[0])
    world.edit(rollout={"replicas": 2})
    (event,) = [event for event in world.events if event.reason == "BooleanKey"]
    assert event.type == "Warning"
    assert '"false" in spec.environment.kwargs' in event.message
    assert "Quote the key" in event.message
