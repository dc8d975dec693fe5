"""Each hook that docs/guides/own-algorithm.md promises, used from a job file."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import kuberl
from tests import isolation
from tests.jobs import CONTINUOUS_ONLY, TOYS, curve_of, job, job_file, result_of, small

WITH_REWARDS, WITH_LEARN = ("ppo", "impala", "appo"), ("dqn", "ddpg", "sac")
OBS = np.ones(1, np.float32)


def on_lever(name, factory=None, kwargs=None, **settings):
    custom = {"custom": {"factory": f"hooks:{factory}", "kwargs": kwargs or {}}} if factory else {}
    return {
        "environment": {"factory": "hooks:Lever", "kwargs": {"continuous": name in CONTINUOUS_ONLY}},
        "algorithm": small(name, **settings) | custom,
        "model": {"hidden": [16]},
    }


def trained(directory, **spec):
    report = kuberl.train(job(**spec), directory, code=TOYS, serial=True)
    assert report.phase == "Succeeded", report.message
    return report


def exported_action(run):
    kuberl.export_policy(kuberl.load_policy(run), file := run.with_suffix(".pt2"))
    return torch.export.load(file).module()(torch.ones(1, 1))[0].item()


def last_value(run, name):
    return [line[name] for line in curve_of(run) if name in line][-1]


@pytest.mark.parametrize("name", [*WITH_REWARDS, *WITH_LEARN])
def test_negating_rewards_in_rewards_or_learn_teaches_the_opposite(tmp_path, name):
    settings = {"learningRate": 0.02, "replayRatio": 16, "initialTemperature": 0.05}
    for directory, factory in (("parent", None), ("subclass", f"Contrary{name.upper()}")):
        report = trained(tmp_path / directory, **on_lever(name, factory, **settings), stop={"updates": 60})
    best, worst = (kuberl.load_policy(tmp_path / directory).act(OBS).item() for directory in ("parent", "subclass"))
    assert best > 0.5
    assert worst < -0.5 if name in CONTINUOUS_ONLY else worst == 0
    if name in WITH_LEARN:
        assert -1 < last_value(tmp_path / "subclass", "replayedReward") < 1
    else:
        assert 0 <= report.mean_return < 0.5  # the environment's own, which is never negative


def test_negating_the_advantage_in_surrogate_teaches_the_opposite(tmp_path):
    trained(tmp_path, **on_lever("ppo", "ContrarySurrogate", learningRate=0.02), stop={"updates": 60})
    assert kuberl.load_policy(tmp_path).act(OBS).item() == 0
    assert last_value(tmp_path, "episodeReturn") < 0.25


@pytest.mark.parametrize("workers", [0, 1])
def test_only_an_off_policy_subclass_gets_fragments_of_varying_shape(tmp_path, workers):
    """CartPole's own vector environment spends a step on each reset, and its episodes are of unequal length."""

    def shapes(name):
        custom = {"factory": f"hooks:Logging{name.upper()}", "kwargs": {"log": str(log := tmp_path / f"{name}.log")}}
        spec = {"algorithm": small(name, fragmentLength=16) | {"custom": custom}, "stop": {"envSteps": 1024}}
        trained(tmp_path / name, **spec, rollout={"replicas": workers, "envsPerWorker": 8})
        return np.loadtxt(log, int).T

    lengths, widths = shapes("dqn")
    assert (len(set(lengths)) > 1, len(set(widths)) > 1) == (True, True)
    lengths, widths = shapes("ppo")
    assert (set(lengths), set(widths)) == ({16}, {8})


def test_learn_gets_importance_weights_and_its_errors_become_priorities(tmp_path):
    replay = {"capacity": 8192, "prioritized": True, "alpha": 1, "saveInCheckpoints": True}
    report = trained(tmp_path, **on_lever("dqn", "FixedErrors", replay=replay), stop={"updates": 16})
    priorities = load_file(tmp_path / report.checkpoint.path / "state.safetensors")["shard.0.priority"]
    assert priorities.max() == pytest.approx(7, abs=0.01)
    assert last_value(tmp_path, "largestWeight") == 1


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", [*WITH_REWARDS, *WITH_LEARN])
def test_make_policy_decides_what_acts_in_training_evaluation_and_use(tmp_path, name, workers):
    spec = on_lever(name, f"Pulling{name.upper()}", {"only_for_ranks": True})
    spec["environment"]["kwargs"]["log"] = str(log := tmp_path / "actions")
    run = tmp_path / "run"
    report = trained(run, **spec, rollout={"replicas": workers}, evaluation={"episodes": 2}, stop={"updates": 2})
    assert set(log.read_text().split()) == {"1.0"}
    assert report.mean_return == report.evaluation.mean_return == kuberl.load_policy(run).act(OBS).item() == 1
    assert workers or exported_action(run) == 1


REINFORCE = on_lever("ppo", "Reinforce", {"rate": 0.2})


@pytest.mark.parametrize("workers", [0, 1])
def test_an_algorithm_written_from_scratch_learns_resumes_and_exports(tmp_path, workers):
    run, spec = tmp_path / "run", REINFORCE | {"rollout": {"replicas": workers}, "evaluation": {"episodes": 2}}
    first = trained(run, **spec, stop={"updates": 20})
    assert (first.env_steps, first.evaluation.mean_return, first.mean_return > 0.9) == (20 * 128, 1, True)
    assert last_value(run, "reinforceLoss") <= 0

    again = trained(run, **spec, stop={"updates": 21})
    state = load_file(run / again.checkpoint.path / "state.safetensors")
    assert (again.resumed_from, again.env_steps, state["optimiser.steps"]) == (first.checkpoint, 21 * 128, 21)
    assert again.mean_return > 0.9  # the samplers began with the stored weights
    assert exported_action(run) == 1


@pytest.mark.long
def test_an_algorithm_written_from_scratch_trains_on_two_ranks_with_worker_processes(tmp_path):
    path = job_file(tmp_path, **REINFORCE, learner={"ranksPerPod": 2}, rollout={"replicas": 2}, stop={"updates": 30})
    done = isolation.kuberl("run", path, "--output", tmp_path / "run")
    assert done.returncode == 0, done.stderr
    result = result_of(tmp_path / "run")
    assert (result["updates"], len(result["devices"]), result["meanReturn"] > 0.9) == (30, 2, True)


@pytest.mark.long
def test_a_checkpoint_holds_the_first_ranks_own_state(tmp_path):
    spec = on_lever("ppo", "KnowsItsRank") | {"learner": {"ranksPerPod": 2}, "rollout": {"replicas": 0}}
    done = isolation.kuberl("run", job_file(tmp_path, **spec, stop={"updates": 2}), "--output", run := tmp_path / "run")
    assert done.returncode == 0, done.stderr
    assert load_file(run / result_of(run)["checkpoint"]["path"] / "state.safetensors")["held/tensor.mark"] == 10
