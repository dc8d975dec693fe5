"""Whole runs in one process: stopping, storing, resuming and failing."""

import shutil

import numpy as np
import pytest

from kuberl_api.errors import InvalidSpec
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.inference.load import open_policy
from kuberl_trainer.learner.learner import Learner
from kuberl_trainer.local.run_lock import claimed
from kuberl_trainer.local.train import train
from tests.jobs import CONTINUOUS_ONLY, ON_POLICY, ONLINE, ROOT, curve_of, job, result_of, score, small, train_serially

SMALL = {"ppo": {"batchSize": 256, "minibatchSize": 128, "epochs": 2}}


def quick(name, **settings):
    environment = {"id": "Pendulum-v1" if name in CONTINUOUS_ONLY else "CartPole-v1"}
    return {"environment": environment, "algorithm": small(name, **settings)}


def state_of(directory):
    return open_policy(directory, "latest").checkpoint.state


def same(state, other):
    return state.keys() == other.keys() and all(np.array_equal(state[key], other[key]) for key in state)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", ONLINE)
def test_a_seed_gives_the_same_weights_bit_for_bit(tmp_path, name, workers):
    for directory, seed in (("first", 0), ("again", 0), ("other", 1)):
        spec = quick(name) | {"rollout": {"replicas": workers}, "stop": {"envSteps": 512}}
        train_serially(tmp_path / directory, **spec, seed=seed)
    assert same(state_of(tmp_path / "first"), state_of(tmp_path / "again"))
    assert not same(state_of(tmp_path / "first"), state_of(tmp_path / "other"))


def test_a_run_that_stops_by_updates_ends_alike_however_slowly_it_samples(tmp_path, monkeypatch):
    spec = quick("dqn") | {"rollout": {"replicas": 0}, "stop": {"updates": 3}}
    quickly = train_serially(tmp_path / "quickly", **spec)
    monkeypatch.setattr("kuberl_trainer.learner.collectors._MAX_SAMPLING_SECONDS", 0)
    assert train_serially(tmp_path / "slowly", **spec).env_steps == quickly.env_steps
    assert same(state_of(tmp_path / "quickly"), state_of(tmp_path / "slowly"))


def test_every_environment_has_a_seed_of_its_own(tmp_path):
    def seeds(name, seed):
        environment = {"factory": "known:Seeded", "kwargs": {"log": str(log := tmp_path / f"{name}.log")}}
        rollout = {"replicas": 2, "envsPerWorker": 2}
        spec = {"environment": environment, "rollout": rollout, "evaluation": {"episodes": 3}, "seed": seed}
        train_serially(tmp_path / name, **spec, algorithm=SMALL, stop={"updates": 1})
        given = log.read_text().split()
        score(open_policy(tmp_path / name), 3, seed)
        return given[:4], set(given[4:]), set(log.read_text().split()[len(given) :])

    zero, again, one = seeds("zero", 0), seeds("again", 0), seeds("one", 1)
    assert zero == again
    assert len({seed for group in (*zero, *one) for seed in group}) == 2 * (4 + 3 + 3)


def test_stop_updates_is_exact_and_steps_count_whole_batches(tmp_path):
    report = train_serially(tmp_path, algorithm=SMALL, stop={"updates": 7})
    assert (report.updates, report.env_steps, report.checkpoint.updates) == (7, 512, 7)
    assert result_of(tmp_path) == report.to_dict() | {"runDirectory": str(tmp_path)}
    assert {"attempt": 1, "envSteps": 512, "updates": 7, "meanReturn": report.mean_return}.items() <= curve_of(
        tmp_path
    )[-1].items()


def test_an_endless_episode_is_capped_in_evaluation(tmp_path):
    environment = {"factory": "known:Chain", "kwargs": {"length": -1}}
    report = train_serially(
        tmp_path, environment=environment, algorithm=SMALL, evaluation={"episodes": 2, "maxEpisodeSteps": 30}
    )
    assert (report.reason, report.mean_return, report.evaluation.mean_return) == ("BudgetExhausted", None, 30)


@pytest.mark.parametrize("name", ONLINE)
def test_a_resumed_rank_holds_all_that_the_checkpoint_did(tmp_path, name):
    spec = quick(name, learningRateSchedule="linear") | {"stop": {"envSteps": 2048}}
    bulletins = []
    stopped = train(
        job(**spec, evaluation={"everyEnvSteps": 1024, "episodes": 1}),
        tmp_path,
        serial=True,
        told_to_stop=lambda: any(status.report.env_steps for status in bulletins),
        publish=bulletins.append,
    )
    assert (stopped.phase, stopped.checkpoint.env_steps) == ("Suspended", stopped.env_steps)
    assert 0 < stopped.env_steps < 2048

    stored, rank = open_policy(tmp_path, "latest"), Learner(Slot("learner", 0))
    rank.start(stored.spec, stopped.env_steps, stopped.updates)
    rank.build(stopped.plan, stored.checkpoint.metadata.spaces, stored.checkpoint.state)
    assert same(rank.snapshot(), stored.checkpoint.state)

    finished = train_serially(tmp_path, **spec)
    # On CartPole, replay also keeps the fragments that resets shorten, so it ends within one of them.
    uneven = name in ("dqn", "dreamerv3")
    fragment = finished.plan.fragment_length * finished.plan.envs_per_worker
    assert finished.attempt == 2
    assert finished.env_steps in range(2048, 2048 + (fragment if uneven else 1))
    assert state_of(tmp_path)["optimiser.steps"] == finished.updates > stopped.updates
    if name in ON_POLICY:
        train_serially(tmp_path / ".whole", **spec)
        for key in ("optimiser.learning_rate", "policy.normalizer.moments.0.count"):
            assert state_of(tmp_path)[key] == state_of(tmp_path / ".whole")[key]


def test_a_finished_run_goes_on_only_if_its_stop_is_raised(tmp_path):
    reports = [train_serially(tmp_path, algorithm=SMALL, stop={"envSteps": steps}) for steps in (256, 256, 512)]
    assert [(report.updates, report.checkpoint.path) for report in reports] == [
        (4, "checkpoints/1-1"),
        (4, "checkpoints/1-1"),
        (8, "checkpoints/3-1"),
    ]


def test_a_directory_is_not_given_to_another_job_or_a_second_run(tmp_path):
    train_serially(tmp_path / "run", algorithm=SMALL)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(InvalidSpec, match=r"spec\.algorithm\.ppo\.epochs: differs.*\nspec\.seed: differs"):
        train_serially(tmp_path / "run", algorithm={"ppo": SMALL["ppo"] | {"epochs": 5}}, seed=3)
    with claimed(tmp_path / "run", job(algorithm=SMALL)), pytest.raises(InvalidSpec, match="another run is using"):
        train_serially(tmp_path / "run", algorithm=SMALL)
    with pytest.raises(InvalidSpec, match="files that are not a run's"):
        train_serially(tmp_path, algorithm=SMALL)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("fault", "at", "restarts"), [("build", 0, 0), ("raise", 1, 0), ("raise", 50, 3), ("nan", 50, 3)]
)
def test_a_failing_environment_ends_the_run_with_its_error(tmp_path, workers, fault, at, restarts):
    environment = {"factory": "faulty:Faulty", "kwargs": {"fault": fault, "at": at}}
    report = train_serially(
        tmp_path, environment=environment, algorithm=SMALL, rollout={"replicas": workers}, stop={"envSteps": 10**9}
    )
    failure = report.failure
    assert (report.phase, report.reason, report.worker_restarts) == ("Failed", "EnvironmentError", restarts)
    assert (failure.role, failure.worker, failure.rank) == (("rollout", 0, None) if workers else ("learner", None, 0))
    assert report.retryable == bool(restarts)
    assert result_of(tmp_path)["failure"] == failure.to_dict()
    if fault == "nan":
        assert "obs.position holds a NaN" in failure.message
        assert all(np.isfinite(array).all() for array in state_of(tmp_path).values())
    else:
        assert failure.exception == "RuntimeError"
        assert "faulty.py" in failure.frames[-1]


def test_an_error_that_does_not_repeat_costs_one_restart(tmp_path):
    environment = {"factory": "faulty:Faulty", "kwargs": {"fault": "raise", "once": str(tmp_path / "raised")}}
    report = train_serially(tmp_path / "run", environment=environment, algorithm=SMALL)
    assert (report.phase, report.env_steps, report.worker_restarts) == ("Succeeded", 1024, 1)
    assert "the arm fell off" in report.last_worker_failure.message


def test_a_loss_that_overflows_is_named_and_not_stored(tmp_path):
    environment = {"factory": "known:Chain", "kwargs": {"rewards": [1e30, 0, 0]}}
    report = train_serially(
        tmp_path, environment=environment, algorithm={"ppo": SMALL["ppo"] | {"normalizeValues": False}}
    )
    assert (report.reason, report.checkpoint) == ("Diverged", None)
    assert "value_loss" in report.message


@pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests" / "stored_runs").glob("format-*")), ids=lambda path: path.name
)
def test_runs_stored_in_every_format_still_score_and_resume(tmp_path, stored):
    directory = shutil.copytree(stored, tmp_path / "run")
    policy, before = open_policy(directory), result_of(directory)
    assert score(policy, 10, 0).mean_return > 150  # a random policy scores about 20
    spec = policy.spec.to_dict() | {"stop": {"updates": before["updates"] + 1}}
    assert train_serially(directory, **spec).updates == before["updates"] + 1


def test_running_a_finished_job_again_changes_no_result(tmp_path):
    first, again = (train_serially(tmp_path, algorithm=SMALL, evaluation={"episodes": 2}) for _ in range(2))
    assert again.evaluation == first.evaluation
    assert again.evaluation.env_steps == again.env_steps == 1024


def test_games_are_scored_whole(tmp_path):
    report = train_serially(
        tmp_path,
        environment={"factory": "games:Signals"},
        algorithm=SMALL,
        evaluation={"episodes": 3},
        stop={"updates": 1},
    )
    assert report.evaluation.episodes == 4


def test_keys_that_the_environment_lacks_are_named(tmp_path, caplog):
    report = train_serially(tmp_path, environment={"id": "CartPole-v1", "actionMaskKey": "legal"})
    assert (report.reason, report.env_steps) == ("InvalidSpec", 0)
    assert "actionMaskKey: neither the observation nor the first `info` has a 'legal'" in report.message
    with pytest.raises(InvalidSpec, match="failed before its first checkpoint"):
        open_policy(tmp_path)
    train_serially(tmp_path, environment={"factory": "known:Chain", "infoMetrics": ["bonus", "bonsu"]}, algorithm=SMALL)
    assert "has had 'bonsu' so far" in caplog.text


def test_a_syntax_error_ends_at_the_users_line(tmp_path):
    (tmp_path / "misspelt.py").write_text("def make(:\n")
    report = train(job(environment={"factory": "misspelt:make"}), tmp_path / "run", str(tmp_path), serial=True)
    assert report.failure.frames[-1].endswith("misspelt.py:1: def make(:")
    assert not [frame for frame in report.failure.frames if "importlib" in frame]
