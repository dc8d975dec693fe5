"""Runs that a release stored still score, act, export and resume as they did. See tests/stored_runs/README.md."""

import json
import shutil
from collections import Counter
from functools import reduce
from operator import getitem

import numpy as np
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from safetensors.numpy import load_file

import kuberl
from kuberl.cli import main
from tests.jobs import ROOT

STORED = ROOT / "tests" / "stored_runs"
JOBS = STORED / "jobs"
RUNS = sorted(STORED.glob("*/trained/*"))
ROUNDING = {"rtol": 0, "atol": 1e-4}  # processors round differently
BETA1, BETA2 = 0.9, 0.999


def label(source):
    return f"{source.parents[1].name}/{source.name}"


def runs(*names):
    return pytest.mark.parametrize("source", [run for run in RUNS if not names or run.name in names], ids=label)


def read(file):
    return json.loads(file.read_text())


@pytest.fixture
def run(source, tmp_path):
    """A copy of the stored run, which finds its modules where they are now."""
    copy = shutil.copytree(source, tmp_path / "run")
    (copy / "run.json").write_text(json.dumps(read(copy / "run.json") | {"codePath": str(JOBS)}))
    return copy


@pytest.fixture
def expected(source):
    return read(source.parents[1] / "expected" / f"{source.name}.json")


def newest_state(run):
    return load_file(run / read(run / "result.json")["checkpoint"]["path"] / "state.safetensors")


def resume_for_one_update(source, run):
    """From the job file as its user wrote it, so that a changed default would show too."""
    updates = read(run / "result.json")["updates"] + 1
    report = kuberl.train(JOBS / f"{source.name}.yaml", run, overrides=[f"stop.updates={updates}"], serial=True)
    assert (report.phase, report.attempt, report.updates) == ("Succeeded", 2, updates), report.message
    return report


def test_every_algorithm_has_a_stored_run():
    stored = {name for run in RUNS for name in kuberl.load_job(run / "job.yaml").to_dict()["spec"]["algorithm"]}
    assert stored == {"ppo", "appo", "impala", "dqn", "ddpg", "sac", "dreamerv3", "custom"}


@runs()
def test_it_scores_the_same(run, expected, caplog):
    result = CliRunner().invoke(main, ["evaluate", str(run), "--episodes=4", "--json"])
    assert result.exit_code == 0, result.output
    score = json.loads(result.stdout)
    assert {key: score[key] for key in expected["score"]} == pytest.approx(expected["score"], abs=1e-3)
    assert "changed" not in result.stderr + caplog.text


@runs()
def test_it_gives_the_same_actions(run, expected):
    policy = kuberl.load_policy(run)
    for episode in expected["episodes"]:
        policy.reset()
        for step in episode:
            action, wanted = policy.act(step["obs"]), step["action"]
            if isinstance(wanted, dict):
                assert action.keys() == wanted.keys()
                action, wanted = (np.hstack([each[key] for key in wanted]) for each in (action, wanted))
            np.testing.assert_allclose(action, wanted, **ROUNDING)


def assert_exported_actions(source, expected, call):
    """Inputs and outputs keep their order, which is that of the spaces in the stored checkpoint."""
    spaces = read(next(source.glob("checkpoints/*/facts.json")))["spaces"]
    types = {"box": np.float32, "discrete": np.int64, "mask": bool}
    state = np.zeros((len(expected["episodes"]), expected["stateSize"]), np.float32)
    for time, steps in enumerate(zip(*expected["episodes"], strict=True)):
        inputs = {
            leaf["key"]: np.array([reduce(getitem, leaf["path"], step["obs"]) for step in steps], types[leaf["kind"]])
            for leaf in spaces["observation"]
        }
        if state.size:
            *actions, state = call(inputs | {"state": state, "first": np.full(len(steps), time == 0)})
        else:
            actions = call(inputs)
        for leaf, action in zip(spaces["action"], actions, strict=True):
            wanted = [reduce(getitem, leaf["path"], step["action"]) for step in steps]
            np.testing.assert_allclose(action, wanted, **ROUNDING, err_msg=leaf["key"])


@runs()
def test_it_exports_the_same_actions(source, run, expected, tmp_path):
    kuberl.export_policy(kuberl.load_policy(run), file := tmp_path / "policy.pt2")
    module = torch.export.load(file).module()
    assert_exported_actions(
        source, expected, lambda inputs: [each.numpy() for each in module(*map(torch.from_numpy, inputs.values()))]
    )


@runs("ppo-dict", "ppo-lstm")
def test_it_exports_to_onnx_under_the_same_names(source, run, expected, tmp_path):
    kuberl.export_policy(kuberl.load_policy(run), file := tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(file)
    actions = read(next(source.glob("checkpoints/*/facts.json")))["spaces"]["action"]
    names = [leaf["key"] for leaf in actions] + ["next_state"] * bool(expected["stateSize"])
    assert_exported_actions(source, expected, lambda inputs: session.run(names, inputs))


@runs()
def test_it_resumes_with_each_parameters_own_adam_moments(source, run, expected):
    """One update ties a parameter's change to its slice of the flat moments, and those to the stored ones."""
    before = newest_state(run)
    resume_for_one_update(source, run)
    after = newest_state(run)
    assert {key for key in before if not key.startswith("shard.")} <= after.keys()
    assert {key for key in before if key.endswith(".first_moment")} == {
        f"{name}.first_moment" for name in expected["optimisers"]
    }
    for name, optimiser in expected["optimisers"].items():
        (old_first, old_second, old_steps, _), (first, second, steps, rate) = (
            [
                state[f"{name}.{key}"].astype(float)
                for key in ("first_moment", "second_moment", "steps", "learning_rate")
            ]
            for state in (before, after)
        )
        assert steps == old_steps + 1
        gradient = (first - BETA1 * old_first) / (1 - BETA1)
        np.testing.assert_allclose(
            second, BETA2 * old_second + (1 - BETA2) * gradient**2, rtol=1e-4, atol=1e-20, err_msg=name
        )
        change = -rate * first / (1 - BETA1**steps) / (np.sqrt(second / (1 - BETA2**steps)) + optimiser["epsilon"])
        for key, start in optimiser["starts"].items():
            if key.startswith("critic.mlp.output.") and before["critic.units.count"]:
                continue  # normalizeValues rescales this layer as well. The run of IMPALA has that off.
            wanted = change[start : start + before[key].size].reshape(before[key].shape)
            assert np.abs(wanted).max() > 1e-5, f"{key} hardly moves, so it would pass with any moments"
            np.testing.assert_allclose(after[key] - before[key], wanted, rtol=1e-3, atol=5e-7, err_msg=key)


def replayed_steps(state):
    """Each step's observation, action, reward and next observation, from every rank."""
    steps = Counter()
    for shard in (key.removesuffix("acted") for key in state if key.endswith(".acted")):
        obs, action, reward, distance = (state[shard + key] for key in ("obs", "action", "reward", "next"))
        for row in np.flatnonzero(state[shard + "acted"]):
            steps[(*obs[row], *action[row], reward[row], *obs[row + distance[row]])] += 1
    return steps


@runs("dqn", "dreamerv3")
def test_its_saved_replay_is_kept_and_needs_no_refill(source, run):
    before, env_steps = replayed_steps(newest_state(run)), read(run / "result.json")["envSteps"]
    report = resume_for_one_update(source, run)
    assert before.total() == env_steps
    assert before <= replayed_steps(newest_state(run))
    assert report.env_steps - env_steps < kuberl.load_job(run / "job.yaml").spec.algorithm.settings.learning_starts


@runs()
def test_its_curve_is_read_and_goes_on_with_the_same_names(source, run):
    stored = [json.loads(line) for file in source.glob("metrics/*.jsonl") for line in file.read_text().splitlines()]
    updates = read(run / "result.json")["updates"]
    overrides = [f"stop.updates={updates + 4}"]
    kuberl.train(JOBS / f"{source.name}.yaml", run, overrides=overrides, serial=True)
    (found,) = kuberl.read_runs(run)
    earlier, later = ([line for line in found.curve if line["attempt"] == attempt] for attempt in (1, 2))
    assert [line | old for line, old in zip(earlier, stored, strict=True)] == earlier
    no_episode_ended = set() if any(line["episodes"] for line in later) else {"episodeLength", "episodeReturn"}
    assert set().union(*stored) - no_episode_ended <= set().union(*later)
