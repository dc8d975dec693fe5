"""Compares autoscaling with every fixed number of rollout pods. Sleeps set the speeds, so two cores are enough."""

import time

import pytest

from tests.cluster.jobs import Job

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("chart")]
MOST, WINDOW = 8, 6


def speed(job, seconds=12):
    first = job.report()
    time.sleep(seconds)
    last = job.report()
    return (last["envSteps"] - first["envSteps"]) / (last["seconds"] - first["seconds"])


def settled(job):
    """Return the number of pods, once it has been constant for several windows."""
    history = []

    def steady():
        wanted = job.status()["autoscale"]["replicas"]
        if job.report()["workers"] != wanted or not history or history[-1][0] != wanted:
            history.append((wanted, time.monotonic()))
        return time.monotonic() - history[-1][1] > 4 * WINDOW and wanted

    return job.until(steady, "autoscaling to settle", 400)


def test_it_settles_near_the_best_fixed_speed_from_below_and_from_above(cluster, namespace):
    job = Job(cluster, namespace)
    job.create(
        environment={"id": "CartPole-v1", "wrappers": [{"factory": "faulty:Paced", "kwargs": {"seconds": 0.01}}]},
        algorithm={"impala": {"batchSize": 64, "fragmentLength": 16}},
        model={"encoder": {"factory": "faulty:SlowToLearn", "kwargs": {"seconds": 0.22}}},
        rollout={"envsPerWorker": 1, "autoscale": {"maxReplicas": MOST, "windowSeconds": WINDOW}},
        code=job.with_toys(),
    )
    job.wait(reason="Training", timeout=180)
    grown, grown_speed = settled(job), speed(job)
    assert job.get()["metadata"]["generation"] == 1

    fixed = {}
    for replicas in (1, 2, 3, 4, 6, MOST):
        job.edit(rollout={"replicas": replicas, "autoscale": None})
        job.until(lambda replicas=replicas: job.report()["workers"] == replicas, f"{replicas} workers", 180)
        fixed[replicas] = round(speed(job))

    job.edit(rollout={"autoscale": {"maxReplicas": MOST, "windowSeconds": WINDOW}})
    shrunk, shrunk_speed = settled(job), speed(job)
    print(f"Fixed: {fixed}. From 1: {grown} pods, {grown_speed:.0f}. From {MOST}: {shrunk} pods, {shrunk_speed:.0f}.")
    assert min(grown_speed, shrunk_speed) >= 0.8 * max(fixed.values()) > 1.5 * fixed[1]
    assert max(grown, shrunk) < MOST
    assert job.status()["attempt"] == 1
