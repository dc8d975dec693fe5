"""Each diagnostic, on a real run that is broken for it. `make returns` checks that the examples get none."""

from math import inf
from typing import ClassVar

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from kuberl_api.plan import make_plan
from kuberl_trainer.common.messages import TrainResult
from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.driver.diagnoser import Diagnoser
from kuberl_trainer.driver.diagnostics import RULES
from kuberl_trainer.driver.metrics import RunMetrics
from kuberl_trainer.envs.spaces import describe
from kuberl_trainer.local.train import train
from tests.jobs import TOYS, curve_of, job, result_of, sampling_algorithm, train_serially

PPO = {"batchSize": 1024, "minibatchSize": 512, "epochs": 2, "gamma": 0.5}


def signs(fault=None, continuous=False, steps=24_576, ppo=None, **spec):
    return {
        "environment": {"vectorFactory": "broken:Signs", "kwargs": {"fault": fault, "continuous": continuous}},
        "algorithm": {"ppo": PPO | (ppo or {})},
        "rollout": {"replicas": 0, "envsPerWorker": 16},
        "stop": {"envSteps": steps},
    } | spec


HELD_OUT = {"everyEnvSteps": 4096, "environmentKwargs": {"fault": "reversed"}}
BROKEN = {
    "ConstantObservations": (signs("constant", steps=4096), "one and the same observation"),
    "ZeroRewards": (signs("unpaid"), "has been 0 in all of"),
    "EpisodesNeverEnd": (signs("endless"), "gymnasium.wrappers:TimeLimit"),
    "UpdatesTooLarge": (signs(continuous=True, steps=1024, ppo={"learningRate": 0.3}), "learningRate (0.3) by 10"),
    "EntropyCollapsed": (signs("hidden", True, 4096, model={"initialStd": 0.005}), "entropyCoefficient"),
    "ValueNotFitting": (
        signs("hidden", False, 32_768, {"gamma": 0}),
        "the observation holds what the reward depends on",
    ),
    "ActionsSaturated": (signs("hidden", True, 4096, model={"initialStd": 50}), "model.initialStd"),
    "EvaluationGap": (signs(ppo={"learningRate": 0.01}, steps=32_768, evaluation=HELD_OUT), "environmentKwargs"),
}


@pytest.mark.parametrize("reason", RULES)
def test_a_broken_run_succeeds_but_says_what_looks_wrong(reason, tmp_path, caplog):
    spec, advice = BROKEN[reason]
    assert train_serially(tmp_path, **spec).phase == "Succeeded"
    found = {each["reason"]: each["message"] for each in result_of(tmp_path)["diagnostics"]}
    assert advice in found[reason]
    assert reason in [each["reason"] for each in curve_of(tmp_path)[-1]["diagnostics"]]
    assert caplog.text.count(f"warning: {reason}.") == 1


@pytest.mark.parametrize("continuous", [False, True])
def test_a_run_that_masters_its_task_gets_no_diagnostic_at_any_time(continuous, tmp_path):
    spec = signs(continuous=continuous, ppo={"learningRate": 0.003}, steps=49_152, evaluation={"everyEnvSteps": 4096})
    assert train_serially(tmp_path, **spec).mean_return > 9
    assert [line["diagnostics"] for line in curve_of(tmp_path) if "diagnostics" in line] == []


def test_a_diagnostic_outlasts_a_rerun_and_goes_when_it_stops_being_true(tmp_path):
    def reasons(steps, rate):
        spec = signs(continuous=True, steps=steps, ppo={"learningRate": rate})
        return [each.reason for each in train(job(**spec), tmp_path, str(TOYS), serial=True).diagnostics]

    assert reasons(1024, 0.3) == reasons(1024, 0.3) == ["UpdatesTooLarge"]
    assert "UpdatesTooLarge" not in reasons(2048, 1e-7)


@pytest.mark.parametrize(("trained", "reasons"), [(1, ["EntropyCollapsed"]), (2, [])])
def test_a_flat_return_says_nothing_while_another_policy_learns(trained, reasons):
    policies = [{"name": "hunter", "agents": ["a"]}, {"name": "prey", "agents": ["b"]}]
    policies[1] |= {"fixed": {"random": {}}} if trained == 1 else {}
    spec, metrics = job(environment={"factory": "games:Tag"}, policies=policies).spec, RunMetrics(None)
    (tally := MetricAccumulator()).finish_episodes([1.0] * 200, [5] * 200)
    tally.observe("entropy", 0)
    metrics.begin()
    metrics.add([TrainResult(1000, 1, True, tally)])
    metrics.close_interval()
    diagnoser = Diagnoser(metrics, describe(Discrete(2), Discrete(2), "", {}))
    diagnoser.add_interval()
    diagnoser.update(spec, make_plan(spec), [])
    assert [each.reason for each in metrics.diagnostics] == reasons


class Frozen:
    single_observation_space = single_action_space = Discrete(2)
    metadata: ClassVar = {"autoreset_mode": "SameStep"}

    def __init__(self, num_envs, device):
        self._zeros = np.zeros(num_envs, int)

    def reset(self, seed=None):
        return self._zeros, {}

    def step(self, action):
        return self._zeros, self._zeros, self._zeros, self._zeros, {}


@pytest.mark.parametrize(
    ("is_finished", "reasons"), [(False, []), (True, ["ConstantObservations", "ZeroRewards", "EpisodesNeverEnd"])]
)
def test_steps_count_as_evidence_only_once_their_fragment_is_whole(is_finished, reasons):
    spec = {"environment": {"vectorFactory": f"{__name__}:Frozen"}, "rollout": {"replicas": 0, "envsPerWorker": 4}}
    (_, sampler), spec, metrics = sampling_algorithm(**spec), job(**spec).spec, RunMetrics(None)
    sampler._record(5_100, inf, counts_idle=False)
    if is_finished:
        sampler.sample(5_100)
    metrics.begin()
    metrics.add([TrainResult(0, 0, True, sampler.env.tally.take())])
    metrics.close_interval()
    Diagnoser(metrics, sampler.env.spaces).update(spec, make_plan(spec), [])
    assert (metrics.totals["sampled_steps"], [each.reason for each in metrics.diagnostics]) == (20_400, reasons)


def reasons_with_a_flat_return(batch_size, explained_variances):
    """Each batch has a report of its own, with one of the variances."""
    spec = job(algorithm={"ppo": {"batchSize": batch_size}}).spec
    metrics = RunMetrics(None)
    diagnoser = Diagnoser(metrics, describe(Discrete(2), Discrete(2), "", {}))
    metrics.begin()
    for report, explained in enumerate(explained_variances, 1):
        tally = MetricAccumulator(checked_steps=batch_size, has_reward=True, observations_vary=True)
        tally.finish_episodes([1.0] * 96, [25] * 96)
        tally.observe("explained_variance", explained)
        metrics.add([TrainResult(batch_size * report, report, True, tally)])
        metrics.close_interval()
        diagnoser.add_interval()
    diagnoser.update(spec, make_plan(spec), [])
    return [each.reason for each in metrics.diagnostics]


@pytest.mark.parametrize(("early", "reasons"), [([0, 0.4, 0, 0, 0], ["ValueNotFitting"]), ([0, 0.1, 0.4, 0, 0.2], [])])
def test_a_critic_that_has_fitted_is_not_blamed_for_a_slow_start(early, reasons):
    assert reasons_with_a_flat_return(2048, early + [0, -0.1, 0, 0, -0.2] * 5) == reasons


@pytest.mark.parametrize(("batch_size", "enough"), [(512, 40), (2048, 30), (98_304, 30)])
def test_a_critic_is_judged_only_after_enough_steps_and_enough_batches(batch_size, enough):
    assert reasons_with_a_flat_return(batch_size, [0] * (enough - 1)) == []
    assert reasons_with_a_flat_return(batch_size, [0] * enough) == ["ValueNotFitting"]
