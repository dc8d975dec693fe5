import pytest

from kuberl_api.plan import make_plan
from kuberl_trainer.driver.metrics import find_bottleneck
from tests.jobs import job

TOO_MANY = {"algorithm": {"ppo": {"batchSize": 256}}, "rollout": {"replicas": 64}}
ONE_FRAGMENT = {"algorithm": {"ppo": {"batchSize": 128}}, "rollout": {"replicas": 1, "envsPerWorker": 8}}


@pytest.mark.parametrize(
    ("seconds", "spec", "expected"),
    [
        ({"waiting": 9, "environment": 8}, {}, ("environment", "rollout.replicas")),
        ({"waiting": 9, "inference": 8}, {}, ("inference", "rollout.envsPerWorker")),
        ({"waiting": 9, "environment": 8}, TOO_MANY, ("environment", "algorithm.ppo.batchSize")),
        ({"waiting": 9, "environment": 8}, ONE_FRAGMENT, ("environment", "algorithm.ppo.batchSize")),
        ({"transfer": 9}, {}, ("transfer", "rollout.envsPerWorker")),
        ({"waiting": 0.8}, {}, ("update", "algorithm.ppo.overlap")),
        ({}, {}, ("update", "learner.gpusPerPod")),
        ({}, {"learner": {"gpusPerPod": 1}}, ("update", "learner.precision")),
    ],
)
def test_the_limit_and_its_setting_are_named(seconds, spec, expected):
    spec, totals = job(**spec).spec, {f"{part}_seconds": value for part, value in ({"update": 1} | seconds).items()}
    assert find_bottleneck(totals, spec, make_plan(spec))[:2] == expected
