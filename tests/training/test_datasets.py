"""Cloning, distillation and offline RL, and the jobs that start from them."""

import shutil
from pathlib import Path

import minari
import numpy as np
import onnxruntime
import pytest
from gymnasium.vector import AutoresetMode

from kuberl import export_policy, load_policy
from kuberl.results.runs import default_axis, default_metrics, read_runs
from kuberl_api.errors import InvalidSpec
from kuberl_api.progress_text import progress_line
from kuberl_trainer.inference.load import open_policy
from kuberl_trainer.storage.places import open_location
from tests.datasets import PENDULUM, pendulum_episode, recorded, written
from tests.isolation import kuberl
from tests.jobs import curve_of, job_file, latest_metrics, score, small, train_serially
from tests.s3 import BUCKET
from tests.toys.puzzles import ACTIONS, OBSERVATIONS

QUICK = {"batchSize": 32, "learningRate": 0.01}
SECRET = {"factory": "experts:Secret"}
STUDENT = {"inputs": ["hint"], "recurrent": {"size": 8}, "hidden": []}
MEMORY = {"batchSize": 128, "learningRate": 0.02, "sequenceLength": 8, "burnIn": 4}
OBS = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)


def trained(directory, **spec):
    report = train_serially(directory, **spec)
    assert report.phase == "Succeeded", report.message
    return report


def mean_return(directory):
    return score(open_policy(directory), 30, 0).mean_return


def actions_of(directory):
    return np.array([load_policy(directory, "latest").act(each) for each in OBS])


@pytest.fixture(scope="module")
def swings(tmp_path_factory):
    return written(tmp_path_factory.mktemp("data") / "swings", (pendulum_episode(number, 20) for number in range(40)))


@pytest.mark.parametrize(
    ("task", "player", "kwargs"),
    [
        *(("Read", "reader", {"kind": kind}) for kind in OBSERVATIONS if kind not in ("16x16x3", "7x7x3")),
        *(("Act", "actor", {"kind": kind}) for kind in ACTIONS),
        *(("Masked", "masked", {"where": where}) for where in ("info", "obs")),
    ],
    ids=str,
)
def test_a_recorded_player_is_cloned_in_every_kind_of_space(tmp_path, task, player, kwargs):
    environment = {"factory": f"puzzles:{task}", "kwargs": kwargs}
    expert = {"factory": f"experts:{player}", "kwargs": {} if task == "Masked" else kwargs}
    dataset = recorded(tmp_path / "data", environment, expert, episodes=24)
    algorithm = {"bc": QUICK | {"learningRate": 0.003}}
    trained(tmp_path / "run", environment=environment, dataset=dataset, algorithm=algorithm, stop={"updates": 80})
    assert mean_return(tmp_path / "run") > 0.97


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_dataset_that_minari_created_is_cloned(tmp_path, monkeypatch, data_format):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [pendulum_episode(number, 20) for number in range(40)]
    minari.create_dataset_from_buffers("logs/swing-v0", episodes, "Pendulum-v1", data_format=data_format)
    dataset = {"path": str(tmp_path / "logs" / "swing-v0")}
    trained(tmp_path / "run", environment=PENDULUM, dataset=dataset, algorithm={"bc": QUICK}, stop={"updates": 200})
    policy = load_policy(tmp_path / "run")
    np.testing.assert_allclose([policy.act([20, 10, x])[0] for x in (-1, 0, 1)], np.tanh([-1, 0, 1]), atol=0.15)


def test_progress_evaluations_and_milestones_go_by_updates(tmp_path, swings):
    schedule = {"evaluation": {"everyUpdates": 50, "episodes": 1}, "checkpoint": {"keepEveryUpdates": 70}}
    report = trained(
        tmp_path, environment=PENDULUM, dataset=swings, algorithm={"bc": QUICK}, stop={"updates": 210}, **schedule
    )
    evaluated = {line["evaluation"]["updates"] for line in curve_of(tmp_path) if "evaluationReturn" in line}
    assert evaluated == {50, 100, 150, 200, 210}
    milestones = [open_policy(tmp_path, f"milestones/1-{number}").checkpoint.metadata.updates for number in (1, 2, 3)]
    assert (milestones, report.env_steps, report.plan.workers) == ([70, 140, 210], 210 * 32, 0)
    assert progress_line(report, None, 0).startswith("210 updates  eval ")
    runs = read_runs(tmp_path)
    assert (default_axis(runs), default_metrics(runs)) == ("updates", ["evaluationReturn"])


def test_the_held_out_loss_shows_what_training_never_saw(tmp_path):
    def episode(number):  # only the held-out episodes push the other way
        return pendulum_episode(number, 20, actions=np.full((20, 1), -1.0 if number % 10 == 9 else 1.0))

    dataset = written(tmp_path / "data", map(episode, range(20)))
    algorithm = {"bc": QUICK | {"heldOutShare": 0.1}}
    # A report averages whatever its seconds covered. The second attempt's can cover only the last update.
    for updates in (399, 400):
        trained(tmp_path / "run", environment=PENDULUM, dataset=dataset, algorithm=algorithm, stop={"updates": updates})
    # At minStd, a miss of one half range costs 1 / (2 * 0.1 ** 2), less the density's peak.
    assert latest_metrics(tmp_path / "run")["heldOutLoss"] == pytest.approx(50 - 1.38, rel=0.1)


@pytest.mark.parametrize("name", ["bc", "iql"])
def test_a_resumed_run_ends_with_the_weights_of_one_that_never_stopped(tmp_path, swings, name):
    spec = {"environment": PENDULUM, "dataset": swings, "algorithm": {name: QUICK}, "model": {"hidden": [8]}}
    for run, updates in (("whole", 30), ("parts", 13), ("parts", 30)):
        trained(tmp_path / run, stop={"updates": updates}, **spec)
    np.testing.assert_equal(*(open_policy(tmp_path / run).checkpoint.state for run in ("whole", "parts")))


def test_a_run_that_resumes_on_other_data_says_so(tmp_path):
    for updates, torque, changed in ((1, 1.0, False), (2, 1.0, False), (3, 0.5, True)):
        shutil.rmtree(tmp_path / "data", ignore_errors=True)
        dataset = written(tmp_path / "data", [pendulum_episode(0, actions=np.full((10, 1), torque))])
        spec = {"environment": PENDULUM, "dataset": dataset, "algorithm": {"bc": {"heldOutShare": 0}}}
        report = trained(tmp_path / "run", stop={"updates": updates}, **spec)
        assert [each.reason for each in report.notices] == ["DatasetChanged"] * changed


@pytest.mark.parametrize("name", ["bc", "iql"])
def test_an_exported_policy_acts_as_the_trained_one(tmp_path, swings, name):
    trained(tmp_path / "run", environment=PENDULUM, dataset=swings, algorithm={name: QUICK}, stop={"updates": 20})
    export_policy(load_policy(tmp_path / "run"), tmp_path / "policy.onnx")
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"obs": OBS})
    np.testing.assert_allclose(actions, actions_of(tmp_path / "run"), atol=1e-4)


def test_a_student_starts_ppo_with_a_critic_that_reads_what_its_teacher_did(tmp_path):
    teacher, model = {"factory": "experts:privileged"}, {"inputs": ["secret"]}
    trained(
        tmp_path / "clone", environment=SECRET, algorithm={"bc": {"teacher": teacher}}, model=model, stop={"updates": 9}
    )
    trained(
        tmp_path / "run",
        environment=SECRET,
        algorithm=small("ppo"),
        model=model | {"critic": {"inputs": ["hint", "secret"]}},
        checkpoint={"resumeFrom": {"path": str(tmp_path / "clone"), "weightsOnly": True}},
        stop={"envSteps": 256},
    )
    clone, tuned = (open_policy(tmp_path / run).weights for run in ("clone", "run"))
    assert tuned["normalizer.moments.0.count"] == 256  # `hint` comes first, and is the critic's alone
    for key, array in clone.items():
        np.testing.assert_equal(tuned[key.replace("moments.0", "moments.1")], array)


def test_a_recurrent_clone_learns_to_remember(tmp_path):
    dataset = recorded(tmp_path / "data", SECRET, {"factory": "experts:privileged"}, model={"inputs": ["hint"]})
    spec = {"environment": SECRET, "dataset": dataset, "algorithm": {"bc": MEMORY}, "model": STUDENT}
    trained(tmp_path / "run", stop={"updates": 80}, **spec)
    assert mean_return(tmp_path / "run") == 4


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    directory, algorithm = (
        tmp_path_factory.mktemp("teacher"),
        {"bc": QUICK | {"teacher": {"factory": "experts:privileged"}}},
    )
    trained(directory, environment=SECRET, algorithm=algorithm, model={"inputs": ["secret"]}, stop={"updates": 30})
    return {"run": {"path": str(directory)}}


@pytest.mark.parametrize(
    ("is_network", "mode", "workers"),
    [(True, None, 1), (True, None, 0), *((each, mode, 1) for each in (True, False) for mode in AutoresetMode)],
)
def test_a_student_learns_from_a_teacher_that_reads_other_inputs(tmp_path, teacher, is_network, mode, workers):
    environment = {"vectorFactory": "experts:secrets", "kwargs": {"mode": mode.value}} if mode else SECRET
    algorithm = {"bc": MEMORY | {"teacher": teacher if is_network else {"factory": "experts:privileged"}}}
    spec = {"environment": environment, "algorithm": algorithm, "model": STUDENT, "rollout": {"replicas": workers}}
    trained(tmp_path, stop={"updates": 80}, **spec)
    assert mean_return(tmp_path) == 4
    assert list(load_policy(tmp_path).module.inputs) == ["obs.hint", "state", "first"]


def test_the_student_acts_and_the_teacher_only_labels(tmp_path, teacher):
    algorithm = {"bc": {"teacher": teacher, "learningRate": 1e-9}}
    report = trained(
        tmp_path, environment=SECRET, algorithm=algorithm, model={"inputs": ["hint"]}, stop={"envSteps": 512}
    )
    assert report.mean_return == pytest.approx(2, abs=0.5)


def test_a_teacher_of_another_environment_is_refused(tmp_path, teacher):
    report = train_serially(tmp_path, algorithm={"bc": {"teacher": teacher}})
    assert "its policy has obs.secret, but the environment has only obs" in report.message


@pytest.mark.parametrize("continuous", [False, True])
def test_iql_finds_the_reward_that_a_clone_of_the_same_data_misses(tmp_path, continuous):
    environment = {"factory": "experts:Corridor", "kwargs": {"continuous": continuous}}
    dataset, returns = recorded(tmp_path / "data", environment, episodes=300), {}
    for name, settings in (("iql", {"rewardScale": 10, "tau": 0.1}), ("bc", {})):
        algorithm = {name: settings | {"batchSize": 128, "learningRate": 0.005, "learningRateSchedule": "linear"}}
        spec = {"environment": environment, "dataset": dataset, "algorithm": algorithm, "model": {"hidden": [32]}}
        trained(tmp_path / name, stop={"updates": 300}, **spec)
        returns[name] = mean_return(tmp_path / name)
    assert returns["iql"] == 1
    assert not continuous or returns["bc"] == 0  # among equally likely choices, a clone's best is a matter of chance


@pytest.mark.parametrize(
    ("source", "name"), [("bc", "ppo"), ("bc", "appo"), ("bc", "impala"), ("bc", "sac"), ("iql", "sac")]
)
def test_a_clone_starts_rl_and_holds_still_while_the_critic_learns(tmp_path, swings, source, name):
    spec = {"environment": PENDULUM, "model": {"hidden": [16]}}
    algorithm = {source: QUICK | {"squash": name == "sac"}}
    trained(tmp_path / "clone", dataset=swings, algorithm=algorithm, stop={"updates": 50}, **spec)
    spec["checkpoint"] = {"resumeFrom": {"path": str(tmp_path / "clone"), "weightsOnly": True}}
    critics = []
    for steps in (512, 1024):  # the second attempt takes the default warm-up from its own checkpoint
        report = trained(tmp_path / "held", algorithm=small(name), stop={"envSteps": steps}, **spec)
        assert "PolicyNotTrained" in [each.reason for each in report.notices]
        np.testing.assert_equal(actions_of(tmp_path / "held"), actions_of(tmp_path / "clone"))
        state = open_policy(tmp_path / "held").checkpoint.state
        critics.append(next(array for key, array in state.items() if key.startswith("critic") and "hidden" in key))
    assert (critics[0] != critics[1]).any()
    trained(tmp_path / "freed", algorithm=small(name, criticWarmupEnvSteps=256), stop={"envSteps": 1024}, **spec)
    assert (actions_of(tmp_path / "freed") != actions_of(tmp_path / "clone")).all()


@pytest.mark.parametrize(
    ("name", "weights_only", "message"),
    [
        ("sac", True, "with PPO's policy network and not SAC's. Train that run again with squash: true."),
        ("ddpg", True, "was trained by bc. Use the same algorithm."),
        ("ppo", False, "set weightsOnly to take only its policy."),
    ],
)
def test_a_clone_that_does_not_fit_is_refused(tmp_path, swings, name, weights_only, message):
    trained(tmp_path / "clone", environment=PENDULUM, dataset=swings, algorithm={"bc": {}}, stop={"updates": 1})
    checkpoint = {"resumeFrom": {"path": str(tmp_path / "clone"), "weightsOnly": weights_only}}
    with pytest.raises(InvalidSpec, match=message):
        train_serially(tmp_path / "run", environment=PENDULUM, algorithm={name: {}}, checkpoint=checkpoint)


@pytest.mark.parametrize("name", ["sac", "ddpg", "dreamerv3"])
def test_replay_is_filled_from_a_dataset_once(tmp_path, swings, name):
    algorithm = small(name, learningStarts=800, replay={"capacity": 8192, "saveInCheckpoints": True})
    for updates in (1, 2):
        report = trained(tmp_path, environment=PENDULUM, dataset=swings, algorithm=algorithm, stop={"updates": updates})
    state = open_policy(tmp_path).checkpoint.state
    rewards = state["shard.0.reward"][state["shard.0.acted"]]  # Pendulum's own are negative
    assert sorted(rewards[rewards >= 0]) == [1000 * number + step for number in range(40) for step in range(20)]
    assert (rewards < 0).sum() == report.env_steps < 800


def test_the_commands_record_check_and_clone_on_two_ranks(tmp_path):
    file = job_file(
        tmp_path, environment=PENDULUM, algorithm={"bc": QUICK}, dataset={"path": "data"}, stop={"updates": 20}
    )
    assert "--player: is needed with a job file" in kuberl("record", file, "--episodes=2", "-o", "data").stderr
    done = kuberl("record", file, "--player=random", "--episodes=4", "-o", "data", cwd=tmp_path)
    assert done.stdout.startswith("Wrote data: 4 episodes and 800 steps"), done.stderr
    assert "4 episodes and 800 steps" in kuberl("doctor", file, cwd=tmp_path).stdout
    done = kuberl("run", file, "--set=learner.ranksPerPod=2", "--output=run", cwd=tmp_path)
    assert "The dataset has 4 episodes and 800 steps" in done.stderr
    assert "Succeeded" in done.stdout


def test_a_dataset_is_read_from_s3(tmp_path, swings, s3):
    store = open_location(uri := f"s3://{BUCKET}/datasets")
    for each in Path(swings["path"], "data").iterdir():
        store.write(f"swing/data/{each.name}", each.read_bytes())
    spec = {"environment": PENDULUM, "algorithm": {"iql": QUICK}, "stop": {"updates": 2}}
    assert trained(tmp_path / "from-s3", dataset={"uri": uri, "path": "swing"}, **spec).updates == 2
    assert "does not exist" in train_serially(tmp_path / "none", dataset={"uri": f"{uri}/none"}, **spec).message
