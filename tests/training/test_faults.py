"""Crashes and hangs under a real Ray: what is replaced, what is retried, and which cause is named."""

import os
import signal
from itertools import pairwise
from threading import Event

import pytest

from kuberl_trainer.local.training import train
from kuberl_trainer.runtime.self_watch import watching_self
from tests.isolation import kuberl
from tests.jobs import curve_of, job, job_file, result_of
from tests.runs import FOR_EVER, SMALL, eventually, training


def faulty(fault=None, **kwargs):
    return {"factory": "faulty:Faulty", "kwargs": {"fault": fault, **kwargs}}


def finished(directory, **spec):
    path = job_file(directory, **{"algorithm": SMALL, "stop": FOR_EVER, "backoffLimit": 0} | spec)
    done = kuberl("run", path, "--output", directory / "run", timeout=400)
    result = result_of(directory / "run")
    assert done.returncode == (result["phase"] == "Failed"), done.stderr
    return result, done.stderr


def test_a_killed_run_leaves_no_process_though_a_worker_hangs_and_has_a_child(tmp_path):
    environment = faulty("spin", at=200, once=str(hung := tmp_path / "hung"), child=True)
    with training(tmp_path, environment=environment, rollout={"envsPerWorker": 2}) as run:
        eventually(hung.exists)
        scratch = run.scratch()
        assert any(command.startswith("sleep") for command in run.processes().values())
        run.process.kill()
        eventually(lambda: not run.processes(), 20)
    eventually(lambda: not scratch.exists(), 10)


def test_a_lost_rank_is_the_cause_and_is_retried_within_the_limit(tmp_path):
    spec = {"learner": {"ranksPerPod": 2}, "rollout": {"replicas": 0}, "checkpoint": {"everySeconds": 1}}
    with training(tmp_path, **spec, backoffLimit=1) as run:
        eventually(lambda: list(run.directory.glob("checkpoints/*/manifest.json")))
        os.kill(run.rank(0), signal.SIGKILL)
        eventually(lambda: curve_of(run.directory)[-1]["attempt"] == 2)
        os.kill(run.rank(1), signal.SIGKILL)
        assert run.process.wait(90) == 1
    result = result_of(run.directory)
    assert (result["reason"], result["failure"]["rank"], result["attempt"]) == ("LearnerLost", 1, 2)
    assert "ran out of memory" in result["failure"]["message"]
    assert result["resumedFrom"]["path"].startswith("checkpoints/1-")


def test_a_crashing_worker_is_replaced_within_its_budget_and_then_named(tmp_path):
    result, errors = finished(tmp_path, environment=faulty("segfault"), rollout={"maxRestarts": 1})
    assert (result["reason"], result["workerRestarts"], result["failure"]["worker"]) == ("ProcessDied", 1, 0)
    assert "SIGSEGV" in result["failure"]["message"]
    assert any("faulty.py" in frame and frame in errors for frame in result["failure"]["frames"])


def test_an_exception_in_another_thread_is_the_cause_and_not_the_hang_that_follows(tmp_path):
    result, _ = finished(tmp_path, environment=faulty("thread"), rollout={"maxRestarts": 0})
    failure = result["failure"]
    assert (result["reason"], failure["exception"], failure["worker"]) == ("ThreadError", "ConnectionError", 0)
    assert "in listen" in failure["frames"][-1]
    assert "the simulator hung up" in (tmp_path / "run/logs/1-driver.log").read_text()


def test_a_hung_worker_holds_nobody_up_and_is_replaced_with_its_children(tmp_path):
    environment = faulty("hang", once=str(tmp_path / "hung"), child=True)
    rollout = {"replicas": 2, "envsPerWorker": 1, "stepDeadlineSeconds": 10}
    with training(tmp_path, environment=environment, rollout=rollout) as run:
        eventually(lambda: [1, 2] in [[a["workers"], b["workers"]] for a, b in pairwise(curve_of(run.directory))])
        assert sum(command.startswith("sleep") for command in run.processes().values()) == 2
        run.process.terminate()
        assert run.process.wait(60) == 143
    curve = curve_of(run.directory)
    dropped = next(a["seconds"] for a, b in pairwise(curve) if (a["workers"], b["workers"]) == (2, 1))
    # It had hung for ten seconds by then. How quickly the other worker went on depends on the machine.
    assert len({line["envSteps"] for line in curve if dropped - 8 < line["seconds"] < dropped}) > 1
    failure = result_of(run.directory)["lastWorkerFailure"]
    assert "rollout.stepDeadlineSeconds (10)" in failure["message"]
    assert failure["frames"][-1].endswith("in step")


def test_the_rank_that_hangs_is_named_and_not_the_one_that_waits_for_it(tmp_path):
    environment = faulty("spin", once=str(hung := tmp_path / "hung"))
    spec = {"learner": {"ranksPerPod": 2}, "rollout": {"replicas": 0}, "progressDeadlineSeconds": 6}
    result, _ = finished(tmp_path, environment=environment, **spec)
    assert (result["reason"], result["failure"]["role"], hung.exists()) == ("Stalled", "learner", True)
    assert "progressDeadlineSeconds (6)" in result["message"]
    assert any("faulty.py" in frame for frame in result["failure"]["frames"])


@pytest.mark.long
def test_a_hung_collective_names_the_rank_that_is_missing_from_it(tmp_path):
    learner = {"ranksPerPod": 2, "collectiveDeadlineSeconds": 5}
    with training(tmp_path, learner=learner, rollout={"replicas": 0}) as run:
        os.kill(run.rank(1), signal.SIGSTOP)
        assert run.process.wait(90) == 1
        eventually(lambda: not run.processes(), 20)
    result = result_of(run.directory)
    assert (result["reason"], result["failure"]["rank"]) == ("Stalled", 1)


@pytest.mark.long
def test_a_hung_evaluator_is_named(tmp_path):
    spec = {"evaluation": {"everyEnvSteps": 1}, "rollout": {"maxRestarts": 0, "stepDeadlineSeconds": 5}}
    result, _ = finished(tmp_path, environment={"factory": "faulty:HangsInEvaluation"}, **spec)
    assert (result["reason"], result["failure"]["role"]) == ("Stalled", "driver")
    assert result["failure"]["frames"][-1].endswith("in reset")
    assert result["checkpoint"]["updates"] == result["updates"] > 0


@pytest.mark.long
def test_a_slow_environment_and_a_long_compile_are_no_hang(tmp_path):
    """A fragment, an evaluation and a compile each take longer than every deadline."""
    result, _ = finished(
        tmp_path,
        environment=faulty(pause=0.8),
        algorithm={"ppo": {"batchSize": 16, "epochs": 1}},
        model={"encoder": {"factory": "faulty:SlowToCompile", "kwargs": {"seconds": 8}}},
        rollout={"envsPerWorker": 1},
        evaluation={"episodes": 1},
        progressDeadlineSeconds=5,
        stop={"updates": 1},
    )
    assert (result["phase"], result["attempt"], result["workerRestarts"]) == ("Succeeded", 1, 0)
    assert result["seconds"] > 16 * 0.8 + 8


@pytest.mark.long
def test_a_step_of_a_second_needs_no_setting(tmp_path):
    spec = {"algorithm": {"ppo": {"batchSize": 128}}, "rollout": {"envsPerWorker": 1}, "stop": {"envSteps": 128}}
    result, _ = finished(tmp_path, environment=faulty(pause=1), **spec)
    assert (result["phase"], result["envSteps"], result["workerRestarts"]) == ("Succeeded", 128, 0)


@pytest.mark.long
def test_a_slow_worker_is_replaced_only_on_request(tmp_path):
    rollout = {"envsPerWorker": 1, "fragmentDeadlineSeconds": 2, "maxRestarts": 0}
    result, _ = finished(tmp_path, environment=faulty(pause=0.2), rollout=rollout)
    assert (result["reason"], "fragmentDeadlineSeconds (2)" in result["message"]) == ("Stalled", True)


def test_the_active_deadline_ends_a_run_with_its_checkpoint(tmp_path):
    report = train(job(algorithm=SMALL, activeDeadlineSeconds=3, stop=FOR_EVER), tmp_path, serial=True)
    assert (report.phase, result_of(tmp_path)["reason"]) == ("Failed", "DeadlineExceeded")
    assert report.checkpoint.updates == report.updates > 0


def test_a_driver_whose_loop_hangs_gives_its_own_stack():
    errors, given_up = [], Event()
    with watching_self(lambda: 0, lambda: 0.6, lambda error: (errors.append(error), given_up.set())):
        assert given_up.wait(30)
    assert (errors[0].reason, errors[0].retryable) == ("Stalled", True)
    assert any("gives_its_own_stack" in frame for frame in errors[0].failure.frames)
