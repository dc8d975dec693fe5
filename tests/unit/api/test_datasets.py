import pytest

from kuberl_api.errors import InvalidSpec
from kuberl_api.plan import make_plan
from kuberl_api.pods import plan_pods
from tests.jobs import job

CLONE = {"dataset": {"path": "data"}, "algorithm": {"bc": {}}}
TEACHER = {"bc": {"teacher": {"factory": "bots:greedy"}}}


@pytest.mark.parametrize("rollout", [None, {"replicas": 1}, {"envsPerWorker": 2}])
def test_only_a_job_that_trains_only_on_a_dataset_has_no_rollout_pods(rollout):
    def replicas(**spec):
        return plan_pods(job(rollout=rollout, **spec).spec, 256)["rollout"].replicas

    assert (replicas(**CLONE), replicas(algorithm=TEACHER), replicas(**CLONE | {"algorithm": {"dqn": {}}})) == (0, 1, 1)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"algorithm": {"iql": {}}}, "spec.dataset: is missing, and iql needs one"),
        (CLONE | {"algorithm": {"ppo": {}}}, "spec.dataset: cannot be used by ppo"),
        (CLONE | {"algorithm": TEACHER}, "spec.algorithm.bc.teacher: takes the place of spec.dataset"),
        ({"algorithm": {"bc": {"teacher": {"random": {}}}}}, "a random teacher has nothing to teach"),
        (CLONE | {"rollout": {"replicas": 3}}, "spec.rollout.replicas: is for rollout pods"),
        (CLONE | {"rollout": {"autoscale": {"maxReplicas": 3}}}, "spec.rollout.autoscale: is for rollout pods"),
        (CLONE | {"stop": {"meanReturn": 1}}, "spec.stop.meanReturn: needs training episodes"),
        (CLONE | {"model": {"critic": {"hidden": [4]}}}, "spec.model.critic: has no meaning for bc"),
        (CLONE | {"algorithm": {"bc": {"squash": True}}, "model": {"recurrent": {}}}, "bc.squash: trains SAC's"),
        (CLONE | {"algorithm": {"bc": {"burnIn": 32}}, "model": {"recurrent": {}}}, "bc.burnIn: 32 leaves no step"),
        (CLONE | {"environment": {"factory": "a:b"}, "selfPlay": {}}, "spec.selfPlay: is for multi-agent games"),
        (CLONE | {"dataset": {"claimName": "data"}}, "set at least one of: path, uri"),
        ({"algorithm": {"ppo": {"criticWarmupEnvSteps": 5}}}, "criticWarmupEnvSteps: holds a trained policy still"),
    ],
)
def test_a_job_that_cannot_work_is_refused_by_name(spec, message):
    with pytest.raises(InvalidSpec, match=message):
        make_plan(job(**spec).spec)
