"""The parts of Dict spaces are matched by name, in whatever order each process has them."""

import json

import pytest
from click.testing import CliRunner

from kuberl.cli import main
from tests.jobs import curve_of, small, train_serially

VARIABLE = "KUBERL_TEST_REVERSED"


def train(directory, steps, workers):
    algorithm = small("ppo", epochs=8, learningRate=0.01)
    spec = {"environment": {"factory": "contracts:Shuffled"}, "rollout": {"replicas": workers, "envsPerWorker": 1}}
    report = train_serially(directory, algorithm=algorithm, stop={"envSteps": steps}, **spec)
    assert report.phase == "Succeeded", report.message
    return report


@pytest.mark.parametrize("workers", [0, 1])
def test_a_run_resumes_and_scores_with_its_keys_in_another_order(tmp_path, monkeypatch, workers):
    assert train(tmp_path, 1024, workers).mean_return > 2.9
    monkeypatch.setenv(VARIABLE, "yes")
    scored = CliRunner().invoke(main, ["evaluate", str(tmp_path), "--json"])
    assert json.loads(scored.stdout)["meanReturn"] == 3
    train(tmp_path, 1024 + 128, workers)
    assert next(line for line in curve_of(tmp_path) if line["attempt"] == 2 and line["episodes"])["episodeReturn"] > 2.9


def test_workers_whose_keys_come_in_different_orders_train_one_policy(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, "by seed")
    assert train(tmp_path, 1024, workers=2).mean_return > 2.9
