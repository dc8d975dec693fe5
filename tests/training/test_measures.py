"""Episode metrics, held-out data, baselines, the origin of a NaN, and the ways to end a run."""

import json
import re

import numpy as np
import pytest
from click.testing import CliRunner
from gymnasium.wrappers import TransformObservation

from kuberl.cli import main
from kuberl_api.errors import InvalidSpec
from kuberl_trainer.inference.load import open_policy
from kuberl_trainer.local.doctor import examine_job
from kuberl_trainer.local.train import train
from tests.jobs import TOYS, curve_of, job, latest_metrics, score, small, train_serially

PAIR = {"factory": "measured:CountingPair"}
KINDS = {
    "single": ({"factory": "measured:Counts"}, {}),
    **{
        mode: ({"vectorFactory": "measured:counting", "kwargs": {"mode": mode}}, {})
        for mode in ("NextStep", "SameStep", "Disabled")
    },
    "shared policy": (PAIR, {}),
    "two policies": (PAIR, {"policies": [{"name": name, "agents": [name]} for name in ("left", "right")]}),
}
WANTED = [
    {"key": "success"},
    {"key": "reward.*", "reduce": "sum"},
    {"key": "height", "reduce": "max"},
]
every_kind = pytest.mark.parametrize("kind", KINDS)


def counting(kind="single", metrics=None, kwargs=None, **spec):
    environment, more = KINDS[kind]
    environment = environment | {"episodeMetrics": metrics, "kwargs": environment.get("kwargs", {}) | (kwargs or {})}
    rollout = {"replicas": 0, "envsPerWorker": 4}
    return {"environment": environment, "algorithm": small("ppo"), "rollout": rollout, **more, **spec}


@every_kind
def test_episode_metrics_are_means_over_episodes_in_training_and_in_evaluations(kind, tmp_path):
    report = train_serially(tmp_path, **counting(kind, WANTED, evaluation={"episodes": 4}))
    lines = [line for line in curve_of(tmp_path) if "episode/success" in line]
    for line in lines:  # the share of long episodes follows from the mean length
        long = (line["episodeLength"] - 2) / 2
        expected = {"success": long, "reward.speed": 3 + 7 * long, "reward.fuel": -2 - 2 * long, "height": 1 + long}
        assert {key: line[f"episode/{key}"] for key in expected} == pytest.approx(expected, abs=0.2)
    assert 0.45 < lines[0]["episode/success"] < 0.55  # as a mean over steps, it would be 1/6
    first_episodes = {"height": 2, "reward.fuel": -4, "reward.speed": 10, "success": 1}
    assert report.evaluation.metrics == score(open_policy(tmp_path), 6, 1).metrics == first_episodes
    assert (latest_metrics(tmp_path)["evaluation/reward.speed"], report.notices) == (10, [])


@pytest.mark.parametrize(("reduce", "cap", "expected"), [("mean", 9, 1), ("min", 9, 0), ("last", 9, 2), ("sum", 3, 2)])
def test_each_reduction_leaves_the_reset_out_and_covers_an_episode_that_is_cut_off(reduce, cap, expected, tmp_path):
    train_serially(tmp_path, **counting(metrics=[{"key": "height", "reduce": reduce}], stop={"updates": 1}))
    assert score(open_policy(tmp_path), 3, 0, cap=cap).metrics == {"height": expected}


def test_an_episode_metric_that_is_misspelt_or_not_a_number_is_named(tmp_path):
    (notice,) = train_serially(tmp_path / "a", **counting(metrics=[{"key": "succes"}])).notices
    assert (notice.reason, "'succes'" in notice.message) == ("EpisodeMetricAbsent", True)
    report = train_serially(tmp_path / "b", **counting(metrics=[{"key": "reward.name"}]))
    assert "reward.name is 'text', but episodeMetrics needs one number" in report.message


@every_kind
def test_a_player_is_scored_on_the_policys_own_episodes(kind, tmp_path):
    """With no pay, an episode's return depends on its seed alone."""
    train_serially(tmp_path, **counting(kind, kwargs={"tips": True}, stop={"updates": 1}))
    policy, unpaid = open_policy(tmp_path), ["environment.kwargs.pay=0"]
    tips = score(policy, 40, 3, overrides=unpaid).mean_return
    assert tips != score(policy, 40, 4, overrides=unpaid).mean_return
    for player in ("random", str(tmp_path)):
        assert score(policy, 40, 3, overrides=unpaid, player=player).mean_return == tips
    assert score(policy, 40, 3, player="measured:Eager").mean_return == pytest.approx(tips + 3)
    assert 1.2 < score(policy, 40, 3, player="random").mean_return - tips < 2.8


def test_evaluations_use_their_own_kwargs_and_the_command_line_wins_over_those(tmp_path):
    held_out = {"episodes": 2, "environmentKwargs": {"pay": 100}}
    report = train_serially(tmp_path, **counting(evaluation=held_out, algorithm=small("ppo", learningRate=0.01)))
    assert (report.evaluation.mean_return, report.mean_return <= 4) == (400, True)

    def evaluate(*options):
        return CliRunner().invoke(main, ["evaluate", str(tmp_path), *options])

    assert json.loads(evaluate("--json").stdout)["meanReturn"] == 400
    scored = json.loads(evaluate("--json", "--set=environment.kwargs.pay=7", "--player=measured:Eager").stdout)
    assert (scored["meanReturn"], scored["player"], "checkpoint" in scored) == (21, "measured:Eager", False)
    assert re.search(r"success +1\n", evaluate("--set=environment.episodeMetrics=[{key: success}]").stdout)
    with pytest.raises(InvalidSpec, match="Only paths below environment and evaluation"):
        score(open_policy(tmp_path), 1, 0, overrides=["model.hidden=[4]"])


@pytest.mark.parametrize("kind", ["single", "two policies"])
def test_held_out_kwargs_that_do_not_work_fail_before_training(kind, tmp_path):
    spec = counting(kind, evaluation={"environmentKwargs": {"dta": "test.csv"}})
    report = train_serially(tmp_path, **spec)
    assert (report.phase, report.env_steps, "'dta'" in report.message) == ("Failed", 0, True)
    assert "'dta'" in list(examine_job(job(**spec).spec, str(TOYS)))[-1].text


@every_kind
@pytest.mark.parametrize(("where", "step"), [("reward", 3), ("obs", 3), ("last", 4), ("reset", 0)])
def test_a_nan_is_reported_with_its_environment_step_and_action(kind, where, step, tmp_path):
    """Fragments of two steps, so that the episode began in an earlier one."""
    spec = counting(kind, kwargs={"nan": where}, algorithm=small("ppo", fragmentLength=2))
    message = train_serially(tmp_path, **spec).message
    assert "a NaN or an infinity" in message
    source = r"(environment \d of this process|the agent '\w+' of game \d)"
    if (kind, where) != ("two policies", "last"):  # a game's last observation is checked with its fragment
        place = f"{source}, at step {step} of its episode, after the action [01]" if step else f"the reset of {source}"
        assert re.search(f"It came from {place}\\.", message), message


@pytest.mark.parametrize("kind", ["single", "two policies"])
def test_the_doctor_gives_a_random_players_return_and_the_ranges(kind):
    findings = examine_job(job(**counting(kind, kwargs={"pay": 10})).spec, str(TOYS))
    returned, *ranges = [each.text for each in findings if each.subject == "random player"]
    assert 11 < float(re.match(r"mean return (\S+)", returned)[1]) < 24
    assert ranges == (["obs ranged from 0 to 3", "reward ranged from 0 to 10"] if kind == "single" else [])


def test_the_doctor_warns_of_an_observation_whose_numbers_differ_but_never_change():
    environment = {"id": "CartPole-v1", "wrappers": [{"factory": f"{__name__}:stuck"}]}
    warned = [each.text for each in examine_job(job(environment=environment).spec, str(TOYS)) if each.verdict != "ok"]
    assert [text.partition(".")[0] for text in warned] == ["The observation never changed"]


def stuck(env):
    return TransformObservation(env, lambda obs: np.array([1, 0, 0, 0], np.float32), None)


def test_the_doctor_blames_the_evaluation_for_its_own_kwargs():
    spec = job(evaluation={"environmentKwargs": {"absent": 1}}).spec
    assert [each.subject for each in examine_job(spec, str(TOYS)) if each.verdict == "error"] == ["evaluation"]


def test_a_budget_of_seconds_ends_the_run_and_counts_earlier_attempts(tmp_path):
    first = train_serially(tmp_path, **counting(stop={"seconds": 1}))
    assert (first.phase, "stop.seconds (1)" in first.message, first.seconds >= 1) == ("Succeeded", True, True)
    assert train_serially(tmp_path, **counting(stop={"seconds": 1})).env_steps == first.env_steps


def test_a_budget_of_seconds_ends_with_the_batch_that_reaches_it(tmp_path):
    """The ranks return at a timer, which seldom falls between batches that take this many updates."""
    algorithm, reports = {"ppo": {"batchSize": 256, "minibatchSize": 8, "epochs": 30}}, []
    spec = job(**counting(algorithm=algorithm, stop={"seconds": 1}))
    last = train(spec, tmp_path, str(TOYS), serial=True, publish=lambda status: reports.append(status.report))
    assert last.env_steps == next((each for each in reports if each.seconds > 1), last).env_steps


def test_a_callback_can_fail_a_run_at_its_last_report(tmp_path):
    callbacks = [{"factory": "measured:stop_at", "kwargs": {"env_steps": 256, "failed": True}}]
    assert train_serially(tmp_path, **counting(callbacks=callbacks, stop={"envSteps": 256})).phase == "Failed"


@pytest.mark.parametrize(("failed", "phase"), [(False, "Succeeded"), (True, "Failed")])
def test_a_callback_ends_the_run_with_a_checkpoint_and_an_evaluation(failed, phase, tmp_path):
    callbacks = [{"factory": "measured:stop_at", "kwargs": {"env_steps": 256, "failed": failed}}]
    report = train_serially(tmp_path, **counting(callbacks=callbacks, evaluation={}, stop={"envSteps": 10**9}))
    assert (report.phase, report.reason, report.retryable) == (phase, "StoppedByCallback", False)
    assert report.message == "measured:stop_at ended the run. That is enough."
    assert report.checkpoint.env_steps == report.evaluation.env_steps == report.env_steps >= 256
