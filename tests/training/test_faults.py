"""Crashes and hangs under a real Ray: what is replaced, what is retried, and which cause is named."""

import os
import signal
from threading import Event

import pytest

from kuberl_trainer.local.train import train
from kuberl_trainer.runtime.driver_watchdog import driver_watchdog
from tests.isolation import kuberl
from tests.jobs import curve_of, job, job_file, result_of, train_serially
from tests.runs import FOR_EVER, SMALL, eventually, training


def faulty(fault=None, **kwargs):
    return {"factory": "faulty:Faulty", "kwargs": {"fault": fault, **kwargs}}


def finished(directory, **spec):
    path = job_file(directory, **{"algorithm": SMALL, "stop": FOR_EVER, "backoffLimit": 0} | spec)
    done = kuberl("run", path, "--output", directory / "run", timeout=400)
    assert (directory / "run" / "result.json").exists(), done.stderr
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
    """In two runs, so that the other worker's progress does not race the deadline."""

    def with_hang(name, deadline):
        (directory := tmp_path / name).mkdir()
        environment = faulty("hang", once=str(directory / "hung"), child=True)
        rollout = {"replicas": 2, "envsPerWorker": 1, "stepDeadlineSeconds": deadline}
        return training(directory, environment=environment, rollout=rollout)

    def child_of_hung_worker(run):
        hung = run.directory.with_name("hung")
        return int(eventually(lambda: hung.exists() and hung.read_text()))

    def children(run):
        return {pid for pid, command in run.processes().items() if command.startswith("sleep")}

    with with_hang("waited for", 3600) as run:
        child, reported = child_of_hung_worker(run), len(curve_of(run.directory))
        eventually(lambda: len({line["updates"] for line in curve_of(run.directory)[reported:]}) > 4)
        assert child in children(run)

    with with_hang("replaced", 5) as run:
        child = child_of_hung_worker(run)
        eventually(lambda: child not in (now := children(run)) and len(now) == 2)
        reported = len(curve_of(run.directory))
        eventually(lambda: any(line["workers"] == 2 for line in curve_of(run.directory)[reported:]))
        run.process.terminate()
        assert run.process.wait(60) == 143
    failure = result_of(run.directory)["lastWorkerFailure"]
    assert "rollout.stepDeadlineSeconds (5)" in failure["message"]
    assert failure["frames"][-1].endswith("in step")


@pytest.mark.parametrize("at", [pytest.param(0, id="the first", marks=pytest.mark.long), pytest.param(10, id="later")])
def test_a_hang_in_reset_is_named(tmp_path, at):
    rollout = {"maxRestarts": 0, "stepDeadlineSeconds": 3}
    result, _ = finished(tmp_path, environment=faulty("hang_in_reset", at=at), rollout=rollout)
    failure = result["failure"]
    assert (result["reason"], failure["role"], failure["worker"]) == ("Stalled", "rollout", 0)
    assert "rollout.stepDeadlineSeconds (3)" in failure["message"]
    assert failure["frames"][-1].endswith("in reset")


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("fault", "at"),
    [("infinite", 5), ("infinite", 10), ("infinite_reset", 0), ("infinite_reset", 10), ("beyond_float32", 5)],
    ids=["midway", "final observation", "first reset", "later reset", "too large for float32"],
)
def test_an_infinite_observation_is_named_and_never_trained_on(tmp_path, fault, at, workers):
    """Though the space is unbounded, and the normaliser would clip the value to a finite one."""
    environment = {"factory": "faulty:Unbounded", "kwargs": {"fault": fault, "at": at}}
    rollout = {"replicas": workers, "maxRestarts": 0}
    report = train_serially(tmp_path, environment=environment, algorithm=SMALL, rollout=rollout)
    assert (report.phase, report.reason, report.updates) == ("Failed", "EnvironmentError", 0)
    assert "obs.position holds a NaN or an infinity" in report.message


def test_a_worker_computes_on_one_thread(tmp_path, monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    spec = {"environment": {"factory": "faulty:CountsThreads"}, "rollout": {"envsPerWorker": 1}, "stop": {"updates": 1}}
    _, printed = finished(tmp_path, **spec)
    assert "Threads: 1 set, 1 used by torch, 1 used by NumPy." in printed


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
    with driver_watchdog(lambda: 0, lambda: 0.6, lambda error: (errors.append(error), given_up.set())):
        assert given_up.wait(30)
    assert (errors[0].reason, errors[0].retryable) == ("Stalled", True)
    assert any("gives_its_own_stack" in frame for frame in errors[0].failure.frames)
