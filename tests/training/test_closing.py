"""Every environment is closed, however its process ends."""

import os
import signal
from collections import Counter

import pytest

from tests.isolation import kuberl
from tests.jobs import curve_of, job_file, result_of, train_serially
from tests.runs import SMALL, eventually, training


def leased(tmp_path, **kwargs):
    return {"factory": "leased:Leased", "kwargs": {"leases": str(tmp_path / "leases"), **kwargs}}


def leases(tmp_path):
    return Counter(file.suffix for file in (tmp_path / "leases").glob("*.*"))


def test_a_finished_run_closes_the_copies_of_a_replaced_worker_its_successor_and_the_evaluator(tmp_path):
    spec = {"rollout": {"envsPerWorker": 4}, "evaluation": {"episodes": 2}, "stop": {"updates": 2}}
    environment = leased(tmp_path, in_step="raise", in_close="raise")
    result = kuberl("run", job_file(tmp_path, environment=environment, algorithm=SMALL, **spec), cwd=tmp_path)
    assert leases(tmp_path) == {".closed": 4 + 4 + 2 - 1, ".open": 1}
    assert result.returncode == 0
    assert "close() raised in 1 of 4 copies: RuntimeError: the simulator refused" in result.stderr
    assert {file.read_text() for file in (tmp_path / "leases").glob("*.closed")} == {"True"}, "on the wrong thread"


@pytest.mark.long
def test_a_hung_worker_closes_its_copies_and_so_do_the_others_on_a_stop_signal(tmp_path):
    rollout = {"envsPerWorker": 4, "stepDeadlineSeconds": 5}
    with training(tmp_path, environment=leased(tmp_path, in_step="hang"), rollout=rollout) as run:
        assert leases(tmp_path) == {".closed": 4, ".open": 4}
        os.killpg(run.process.pid, signal.SIGTERM)  # as `timeout` and Slurm send it
        assert run.process.wait(60) == 143
    assert leases(tmp_path) == {".closed": 8}
    assert result_of(run.directory)["checkpoint"]["updates"] >= curve_of(run.directory)[-1]["updates"] > 0


@pytest.mark.long
def test_a_failed_run_closes_what_its_ranks_sampled_and_kills_a_close_that_cannot_be_interrupted(tmp_path):
    spec = {"rollout": {"replicas": 0, "envsPerWorker": 1}, "learner": {"ranksPerPod": 2}, "backoffLimit": 0}
    (tmp_path / "giving_up.py").write_text("make = lambda: lambda progress: 1 / 0\n")
    callbacks = [{"factory": "giving_up:make"}]
    environment = leased(tmp_path, in_close="spin")
    path = job_file(tmp_path, environment=environment, algorithm=SMALL, callbacks=callbacks, **spec)
    result = kuberl("run", path, cwd=tmp_path)
    assert leases(tmp_path) == {".closed": 1, ".open": 1}
    assert "Failed (CallbackError)" in result.stderr
    assert "close() did not run or return in time" in result.stderr


@pytest.mark.parametrize(
    ("fault", "words"), [("hang", "did not return within 1 s in 1 of 4"), ("raise", "raised in 1")]
)
def test_a_close_that_hangs_or_raises_gets_a_warning_and_spares_the_other_copies(
    tmp_path, monkeypatch, caplog, fault, words
):
    monkeypatch.setattr("kuberl_trainer.envs.closing.CLOSE_SECONDS", 1)
    spec = {"algorithm": SMALL, "rollout": {"envsPerWorker": 4}, "stop": {"updates": 1}}
    report = train_serially(tmp_path / "run", environment=leased(tmp_path, in_close=fault), **spec)
    assert report.phase == "Succeeded"
    assert words in caplog.text
    eventually(lambda: leases(tmp_path) == {".closed": 3, ".open": 1})
