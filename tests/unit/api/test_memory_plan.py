"""The plan covers the model, and refuses what cannot fit."""

import pytest

from kuberl_api.errors import InvalidSpec
from kuberl_api.plan import make_plan
from kuberl_api.pods import plan_pods
from kuberl_api.quantity import MIB, parse_quantity
from tests.jobs import job

WIDE = {"hidden": [4096] * 3}
WIDE_MLP = 4 * 2 * 4096**2


def pods_of(**spec):
    spec = job(**spec).spec
    return plan_pods(spec, make_plan(spec).batch_size)


def limited(memory):
    return {"resources": {"limits": {"memory": memory}}}


@pytest.mark.parametrize(
    ("spec", "weights", "checkpoint"),
    [
        ({"model": WIDE}, 2 * WIDE_MLP, 6 * WIDE_MLP),
        ({"model": WIDE, "algorithm": {"sac": {}}}, 3 * WIDE_MLP, 11 * WIDE_MLP),
        ({"model": {"recurrent": {"size": 8192}}}, 32 * 8192**2, 96 * 8192**2),
        ({"algorithm": {"dreamerv3": {"size": "XL"}}}, 2334 * MIB // 3, 2334 * MIB),
    ],
)
def test_the_limits_cover_the_model(spec, weights, checkpoint):
    pods, base = pods_of(**spec), 1024 * MIB
    assert parse_quantity(pods["learner"].limits["memory"]) > base + 6 * weights
    assert parse_quantity(pods["driver"].limits["memory"]) > base + 1.5 * checkpoint


def test_each_process_of_a_pod_has_room_for_its_own_copy():
    def growth(role, **spec):
        wide, usual = (parse_quantity(pods_of(**spec, model=each)[role].requests["memory"]) for each in (WIDE, {}))
        return wide - usual

    assert growth("learner", learner={"ranksPerPod": 4}) > 4 * 4 * 2 * WIDE_MLP
    assert growth("rollout", rollout={"workersPerPod": 8}) > 8 * 3 * WIDE_MLP


def test_scaling_changes_no_pod_of_a_large_model():
    plans = [pods_of(model=WIDE, rollout={"replicas": count}) for count in (0, 1, 7, 64)]
    sizes = [[(pod.requests, pod.limits, pod.shared_memory_bytes) for pod in plan.values()] for plan in plans]
    assert sizes == sizes[:1] * 4


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"model": WIDE, "learner": limited("1Gi")}, r"model.hidden: .* learner pod needs at least 1\.\d GiB.* 1Gi\b"),
        ({"model": WIDE, "driver": limited("1Gi")}, r"model.hidden: .* driver pod needs at least 1\.\d GiB.* 1Gi\b"),
        ({"model": WIDE, "rollout": limited("600Mi")}, r"model.hidden: .* rollout pod needs at least 8\d\d MiB.*600Mi"),
        ({"model": {"recurrent": {"size": 8192}}, "learner": limited("4Gi")}, "spec.model.recurrent.size: .* 4Gi"),
        ({"algorithm": {"dreamerv3": {"size": "XL"}}, "driver": limited("1Gi")}, "spec.algorithm.dreamerv3.size: "),
        ({"algorithm": {"ppo": {"batchSize": 2**24}}, "learner": limited("4Gi")}, "spec.algorithm.ppo.batchSize: "),
        ({"learner": {"sharedMemory": "9999999999999Ei"}}, "spec.learner.sharedMemory: 9+Ei .* limit is 64.0 TiB"),
        ({"driver": limited("9Ei")}, "spec.driver.resources.limits.memory: 9Ei .* limit is 64.0 TiB"),
        ({"rollout": {"resources": {"requests": {"cpu": "9E"}}}}, "spec.rollout.resources.requests.cpu: .* 100,000"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_field_the_need_and_the_limit(spec, words):
    with pytest.raises(InvalidSpec, match=words):
        pods_of(**spec)


@pytest.mark.parametrize(
    "spec",
    [
        {"model": WIDE, "learner": limited("2Gi"), "driver": limited("1536Mi")},
        {"model": WIDE, "rollout": {"replicas": 0} | limited("512Mi")},
        {"model": WIDE, "learner": {"gpusPerPod": 1} | limited("1Gi")},
        {"model": WIDE, "learner": {"sharedMemory": "256Mi"}},
    ],
)
def test_a_tight_limit_that_can_hold_the_job_is_accepted(spec):
    pods = pods_of(**spec)
    assert all(pod.object_store_bytes < pod.shared_memory_bytes for pod in pods.values())


@pytest.mark.parametrize("algorithm", [{"ppo": {"batchSize": 2**26}}, {"dqn": {"replay": {"capacity": 10**9}}}])
def test_a_very_large_request_is_noted_unless_the_job_sets_it(algorithm):
    def noted(**more):
        notes = make_plan(job(algorithm=algorithm, model={"hidden": [32, 32]}, **more).spec).notes
        return any(note.startswith("Each learner pod requests") for note in notes)

    assert noted()
    assert not noted(learner={"resources": {"requests": {"memory": "600Gi"}}})
