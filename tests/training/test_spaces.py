"""Each kind of space is learned, not merely run: guessing scores 0.7 or less on every task here."""

from math import log

import pytest

from kuberl_trainer.local.train import train
from tests.jobs import EXAMPLES, curve_of, job, train_serially
from tests.toys.puzzles import ACTIONS, OBSERVATIONS

QUICK = {"batchSize": 256, "minibatchSize": 64, "epochs": 4, "learningRate": 3e-3}


def best_score(directory, environment, target=0.95, algorithm=None, **spec):
    report = train_serially(
        directory,
        environment=environment,
        algorithm=algorithm or {"ppo": QUICK},
        evaluation={"everyEnvSteps": 1024, "episodes": 64},
        stop={"evaluationReturn": target, "envSteps": 30_000},
        **spec,
    )
    assert report.phase == "Succeeded", report.message
    return report.best_evaluation.mean_return


@pytest.mark.parametrize("kind", OBSERVATIONS)
def test_observations(tmp_path, kind):
    assert (
        best_score(
            tmp_path,
            {"factory": "puzzles:Read", "kwargs": {"kind": kind}},
            algorithm={"ppo": QUICK | {"learningRate": 1e-3}},
        )
        >= 0.95
    )


@pytest.mark.parametrize("kind", ACTIONS)
def test_actions(tmp_path, kind):
    assert best_score(tmp_path, {"factory": "puzzles:Act", "kwargs": {"kind": kind}}) >= 0.95


@pytest.mark.parametrize("name", ["ppo", "appo", "impala", "dqn"])
@pytest.mark.parametrize("where", ["observation", "info"])
def test_masks(tmp_path, where, name):
    environment = {"factory": "puzzles:Masked", "kwargs": {"where": where}}
    assert best_score(tmp_path, environment, algorithm={name: {"batchSize": 256}}) >= 0.95
    entropies = [line["entropy"] for line in curve_of(tmp_path) if "entropy" in line]
    assert entropies or name == "dqn"
    assert all(0 < entropy <= log(2) + 1e-6 for entropy in entropies)


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("7x7x3", {"imageEncoder": "resnet"}),
        ("nested", {"encoder": {"factory": "puzzles:CueEncoder", "kwargs": {"width": 4}}}),
    ],
    ids=["resnet", "own"],
)
def test_encoders(tmp_path, kind, model):
    environment = {"factory": "puzzles:Read", "kwargs": {"kind": kind}}
    assert best_score(tmp_path, environment, algorithm={"ppo": QUICK | {"learningRate": 1e-3}}, model=model) >= 0.95


@pytest.mark.parametrize("name", ["ppo", "impala"])
def test_agents_share_one_policy(tmp_path, name):
    """The two agents earn at most 6 and 2."""
    algorithm = {name: {"batchSize": 256, "gamma": 0.5}}
    assert best_score(tmp_path, {"factory": "games:Signals"}, 4, algorithm) == 4


@pytest.mark.parametrize(("name", "cell"), [("ppo", "gru"), ("appo", "lstm"), ("impala", "lstm"), ("appo", None)])
def test_recall_is_learned_with_memory_and_only_with_it(tmp_path, name, cell):
    settings = {"batchSize": 128, "fragmentLength": 8, "gamma": 0.3, "learningRate": 0.01}
    spec = job(
        environment={"factory": "recall:Recall", "kwargs": {"delay": 1}},
        algorithm={name: settings | ({"epochs": 2, "minibatchSize": 64} if name == "ppo" else {})},
        model={"hidden": [], **({"recurrent": {"type": cell, "size": 16}} if cell else {})},
        rollout={"envsPerWorker": 16},
        evaluation={"everyEnvSteps": 2048, "episodes": 16},
        stop={"evaluationReturn": 95, "envSteps": 40_000 if cell else 15_000},
    )
    score = train(spec, tmp_path, str(EXAMPLES), serial=True).best_evaluation.mean_return
    assert score >= 95 if cell else score < 15
