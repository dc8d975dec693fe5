import json
import random
from itertools import pairwise

import pytest

from tests.unit.operator.world import World

WINDOW, MOST = 30, 32


def overlapping(learner_limit):
    """Model IMPALA, where the slower side sets the pace. One worker samples one step a second."""

    def load(workers):
        speed = min(workers, learner_limit)
        return speed, 1 - speed / learner_limit, speed / workers

    return load


def taking_turns(update_seconds, most_useful=MOST):
    """Model PPO, where sampling and updates take turns. One worker samples a batch in a second."""

    def load(workers):
        sampling = 1 / min(workers, most_useful)
        share = sampling / (sampling + update_seconds)
        return 1 / (sampling + update_seconds), share, share * min(most_useful / workers, 1)

    return load


def scaled(replicas=1, **bounds):
    return World.training(rollout={"replicas": replicas, "autoscale": {"maxReplicas": MOST} | bounds})


def follow(world, model, windows, noise=lambda: 1, room=MOST):
    counts = []
    for _ in range(windows):
        workers = min(world.status.autoscale.replicas, room)
        speed, waiting, sampling = (value * noise() for value in model(workers))
        load = {
            "workers": workers,
            "envStepsPerSecond": speed,
            "waiting": min(waiting, 1),
            "sampling": min(sampling, 1),
        }
        world.say(workers=workers, load=load)
        world.step(WINDOW)
        world.reap()
        counts.append(world.status.autoscale.replicas)
    return counts


@pytest.mark.parametrize("start", [1, MOST])
@pytest.mark.parametrize(
    "model",
    [*map(overlapping, (0.5, 3.3, 11, 100)), *map(taking_turns, (0.01, 0.5, 2, 50)), taking_turns(0.05, most_useful=4)],
)
def test_it_settles_near_the_best_speed_under_noise(model, start):
    chance = random.Random(start)
    counts = follow(scaled(start), model, 20, lambda: chance.uniform(0.98, 1.02))
    best = max(model(workers)[0] for workers in range(1, MOST + 1))
    assert model(counts[-1])[0] >= 0.8 * best
    assert sum(before != after for before, after in pairwise(counts[8:])) <= 1


@pytest.mark.parametrize(("limit", "pods"), [(0.5, 1), (3.3, 5), (11, 14)])
def test_it_shrinks_to_what_the_learner_can_use(limit, pods):
    assert follow(scaled(MOST), overlapping(limit), 10)[-1] == pods


def test_pods_that_do_not_help_are_given_back_and_not_asked_for_again_soon():
    counts = follow(scaled(), taking_turns(0.05, most_useful=4), 20)
    assert counts == [2, 4, 8] + [4] * 17


def test_it_stops_asking_for_pods_that_do_not_come():
    assert follow(scaled(), overlapping(100), 20, room=4)[-8:] == [4] * 8


def test_the_spec_is_left_alone_and_the_driver_and_the_plan_follow():
    world = scaled()
    follow(world, overlapping(100), 2)
    told = json.loads(world.pods["1-driver-0"]["metadata"]["annotations"]["kuberl.dev/assignment"])
    assert (told["spec"]["rollout"]["replicas"], world.status.plan.workers, len(world.pods)) == (4, 4, 6)
    assert world.status.applied.spec["rollout"]["replicas"] == 1
    assert [event.message[:15] for event in world.events if event.reason == "Autoscaled"][-1] == "Rollout pods: 4"


def test_scaling_by_hand_holds_for_a_while_but_applying_the_same_file_changes_nothing():
    world = scaled()
    follow(world, overlapping(100), 2)
    assert world.edit(backoffLimit=9).status.autoscale.replicas == 4
    world.edit(rollout=world.job["spec"]["rollout"] | {"replicas": 3})
    assert follow(world, overlapping(100), 20) == [3] * 19 + [6]


def test_new_bounds_apply_at_once_and_without_autoscaling_replicas_rules_again():
    world = scaled(8)
    assert world.edit(rollout={"replicas": 8, "autoscale": {"maxReplicas": 3}}).status.rollout.replicas == 8
    assert len(world.deleting()) == 5
    world.reap()
    status = world.edit(rollout={"replicas": 8}).status
    assert (status.autoscale, status.plan.workers, len(world.pods), status.attempt) == (None, 8, 10, 1)
