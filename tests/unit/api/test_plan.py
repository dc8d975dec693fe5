import pytest

from kuberl_api.errors import InvalidSpec
from kuberl_api.job import parse_spec
from kuberl_api.plan import make_plan
from kuberl_api.pods import plan_pods


def spec_of(algorithm, workers=1, envs=8, ranks=1, **more):
    rollout, learner = {"replicas": workers, "envsPerWorker": envs}, {"ranksPerPod": ranks}
    required = {"environment": {"id": "CartPole-v1"}, "stop": {"envSteps": 1}}
    return parse_spec(required | {"algorithm": algorithm, "rollout": rollout, "learner": learner} | more)


def plan_of(*args, **kwargs):
    return make_plan(spec_of(*args, **kwargs))


def test_the_batch_does_not_follow_the_workers():
    plans = [plan_of({"ppo": {"batchSize": 2048}}, workers) for workers in (2, 8, 32)]
    assert [(plan.batch_size, plan.minibatch_size) for plan in plans] == [(2048, 256)] * 3
    assert [plan.fragment_length for plan in plans] == [128, 32, 16]
    assert plans[0].notes == plans[1].notes == []
    assert "16 of 32 workers cannot help" in plans[2].notes[0]


def test_a_minibatch_that_would_leave_one_step_grows():
    plan = plan_of({"ppo": {"batchSize": 65, "fragmentLength": 65, "minibatchSize": 64}}, envs=1)
    assert plan.minibatch_size == 65
    assert plan.notes == ["minibatchSize 64 becomes 65, so as to divide the batch of 65."]


@pytest.mark.parametrize("name", ["ppo", "appo", "impala"])
@pytest.mark.parametrize(("asked", "planned"), [(512, 500), (550, 500), (551, 600)])
def test_a_batch_moves_to_the_nearest_that_divides_with_ties_down(name, asked, planned):
    plan = plan_of({name: {"batchSize": asked, "fragmentLength": 50}}, envs=1, ranks=2)
    assert plan.batch_size == planned
    assert f"{asked} becomes {planned}, so as to hold whole fragments of 50 on each of 2 ranks" in plan.notes[0]


def test_a_large_move_is_refused_with_sizes_that_work():
    with pytest.raises(InvalidSpec, match=r"spec.algorithm.impala.batchSize: 150 must .* Use 100 or 200\."):
        plan_of({"impala": {"batchSize": 150, "fragmentLength": 50}}, ranks=2)


def test_recurrent_minibatches_hold_whole_fragments_however_the_job_scales():
    plans = [plan_of({"ppo": {}}, workers, model={"recurrent": {}}) for workers in (0, 1, 5, 64)]
    assert {plan.minibatch_size for plan in plans} == {256}
    assert {plan.fragment_length for plan in plans} == {16, 32}


def test_a_falling_schedule_needs_a_budget():
    with pytest.raises(InvalidSpec, match=r"learningRateSchedule: has no end.*stop\.envSteps"):
        plan_of({"appo": {"learningRateSchedule": "linear"}}, stop={"meanReturn": 1})


def test_workers_that_the_lag_cap_would_idle_are_named():
    assert plan_of({"impala": {"maxPolicyLag": 0}}, workers=5).notes[0].startswith("3 of 5 workers cannot help")


@pytest.mark.parametrize(("limit", "threads"), [("500m", 1), (2, 1), (8, 4)])
def test_threads_follow_the_cpu_limit(limit, threads):
    spec = spec_of({"ppo": {}}, rollout={"workersPerPod": 2, "resources": {"limits": {"cpu": limit}}})
    assert plan_pods(spec, 2048)["rollout"].threads == threads


def test_a_budget_that_ends_before_learning_starts_is_noted():
    assert plan_of({"dqn": {}}, stop={"envSteps": 1000}).notes[0].startswith("Nothing will be learned")
    assert plan_of({"dqn": {}}, stop={"envSteps": 1001}).notes == []


@pytest.mark.parametrize(("name", "field"), [("sac", {"recurrent": {}}), ("dreamerv3", {"hidden": [8]})])
def test_a_model_field_that_would_be_ignored_is_refused(name, field):
    with pytest.raises(InvalidSpec, match=f"spec.model.{next(iter(field))}: has no meaning for {name}"):
        plan_of({name: {}}, model=field)
