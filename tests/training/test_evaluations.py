"""Every evaluation is stored, and one whose episodes were cut off says so."""

import json

import pytest
from click.testing import CliRunner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from kuberl import read_runs
from kuberl.cli import main
from kuberl_api.progress_text import progress_line
from tests.jobs import curve_of, small, train_serially

SCORES = [90, *range(-1, -9, -1)]


def kuberl(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    """Its evaluations come faster than its reports."""
    directory = tmp_path_factory.mktemp("scripted")
    report = train_serially(
        directory / "run",
        environment={"factory": "scored:Scripted", "kwargs": {"scores": [0, *SCORES]}},
        algorithm=small("ppo"),
        evaluation={"everyEnvSteps": 128, "episodes": 1},
        callbacks=[{"factory": "scored:records", "kwargs": {"path": str(directory / "heard.jsonl")}}],
        stop={"envSteps": 1024},
    )
    return directory / "run", report


def test_every_evaluation_reaches_the_curve_tensorboard_and_callbacks_once(scripted):
    run, report = scripted
    scores = SCORES[: SCORES.index(report.evaluation.mean_return) + 1]  # one that falls due during another is put off
    stored = [line["evaluation"] for line in curve_of(run) if "evaluation" in line]
    expected = list(dict.fromkeys((each["envSteps"], each["meanReturn"]) for each in stored))
    assert ([mean for _, mean in expected], expected[0][0], expected[-1][0]) == (scores, 128, 1024)
    assert read_runs(run)[0].points("evaluationReturn") == expected
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [(each.step, each.value) for each in events.Scalars("evaluationReturn")] == expected
    heard = map(json.loads, (run.parent / "heard.jsonl").read_text().splitlines())
    assert [each["evaluationReturn"] for each in heard if "evaluationReturn" in each] == scores


def test_the_line_of_an_evaluation_counts_no_step_twice(scripted):
    *_, before, last = curve_of(scripted[0])
    assert (before["envSteps"], last["envSteps"], last["evaluationEnvSteps"]) == (1024, 1024, 1024)
    assert (last.get("sampledSteps", 0), last["episodes"], last.get("episodeReturn")) == (0, 0, None)


def test_the_outcome_shows_the_best_evaluation_and_says_that_export_takes_it(scripted, tmp_path):
    run, report = scripted
    assert f"eval {report.evaluation.mean_return:.0f}  best 90" in progress_line(report, None, 0)
    assert "`kuberl export` takes the best snapshot, which scored 90 at 128 steps." in report.message
    taken = json.loads(kuberl("evaluate", run, "--json"))
    assert (taken["checkpoint"].partition("/")[0], taken["envSteps"]) == ("best", 128)


def test_a_run_that_fails_stores_the_evaluations_that_it_had(tmp_path):
    report = train_serially(
        tmp_path,
        environment={"factory": "scored:Scripted", "kwargs": {"scores": [0, 90, "no number"]}},
        algorithm=small("ppo"),
        evaluation={"everyEnvSteps": 128, "episodes": 1},
        rollout={"maxRestarts": 0},
        stop={"envSteps": 10**9},
    )
    assert report.phase == "Failed"
    assert read_runs(tmp_path)[0].points("evaluationReturn") == [(128, 90)]


def year(directory, length, **spec):
    environment = {"factory": "scored:Year", "kwargs": {"length": length}}
    return train_serially(directory, environment=environment, algorithm=small("ppo"), stop={"envSteps": 128}, **spec)


def test_evaluate_counts_the_episodes_that_it_cut_off_and_has_a_flag_for_the_cap(tmp_path):
    year(tmp_path, 10_001)
    said = kuberl("evaluate", tmp_path, "--episodes=1")
    assert "1 of 1 episodes had not ended after 10,000 steps" in said
    assert "--max-episode-steps" in said
    whole = json.loads(kuberl("evaluate", tmp_path, "--episodes=1", "--max-episode-steps=10001", "--json"))
    assert (whole["meanReturn"], whole["cutOff"]) == (100, 0)


@pytest.mark.parametrize(("cap", "cut_off"), [(29, 3), (30, 0)])
def test_an_evaluation_beside_training_counts_the_episodes_that_it_cut_off(tmp_path, cap, cut_off):
    report = year(tmp_path, 30, evaluation={"everyEnvSteps": 128, "episodes": 3, "maxEpisodeSteps": cap})
    assert [each.reason for each in report.notices] == ["EpisodesCutOff"] * bool(cut_off)
    assert (report.evaluation.cut_off, curve_of(tmp_path)[-1]["evaluationCutOff"]) == (cut_off, cut_off)


@pytest.mark.parametrize(("environment", "cap"), [({"id": "ALE/Pong-v5"}, 27_000), ({"id": "CartPole-v1"}, 10_000)])
def test_ataris_default_cap_is_the_standard_one(environment, cap):
    from kuberl_trainer.common.episode_cap import default_cap
    from kuberl_trainer.envs.build import build_envs
    from kuberl_trainer.hardware.devices import HOST
    from tests.jobs import job

    env = build_envs(job(environment=environment).spec.environment, 1, 0, HOST)
    assert default_cap(env.inner[0]) == cap
    env.close()
