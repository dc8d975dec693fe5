"""`learner.compile` on a GPU. The simulated one compiles nothing, but reuses memory as CUDA graphs do."""

from math import inf

import pytest
import torch

from kuberl_trainer.algorithms.compiled_update import CompiledUpdate
from kuberl_trainer.hardware.capture import CapturedFunction
from kuberl_trainer.hardware.compile import Compiler
from kuberl_trainer.hardware.torch_private import tensors_in
from kuberl_trainer.models.distributions import Distribution
from kuberl_trainer.rollout.captured_steps import CapturedSteps
from tests.devices.bench import TEST_GPU, drive, stored, succeeded
from tests.jobs import CONTINUOUS_ONLY, ONLINE, job, latest_metrics, small
from tests.robot_jobs import ROBOT_JOBS

pytestmark = pytest.mark.gpu
GPU = torch.device("cuda", TEST_GPU)


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()


@pytest.mark.parametrize("name", ONLINE)
def test_an_algorithm_trains_and_acts_in_cuda_graphs(name, machine, tmp_path):
    """A CUDA graph is warmed up, recorded and then replayed, so each part must run at least three times."""
    factory = "tests.devices.environments:Drift" if name in CONTINUOUS_ONLY else "tensor_cartpole:TensorCartPole"
    training = job(
        environment={"vectorFactory": factory},
        algorithm=small(name, sequenceLength=4, horizon=2),
        rollout={"replicas": 0, "envsPerWorker": 8},
        learner={"gpusPerPod": 1, "compile": True},
        evaluation={"everyEnvSteps": 256, "episodes": 2, "maxEpisodeSteps": 10},
        stop={"updates": 8},
    )
    report = succeeded(drive(training, tmp_path))
    assert (report.updates, [each.message for each in report.notices if each.reason == "NotCompiled"]) == (8, [])
    assert latest_metrics(tmp_path)["gradientNorm"] > 0
    assert machine is None or machine.graph_replays > 8


@pytest.mark.parametrize("case", ROBOT_JOBS)
def test_a_robot_job_trains_in_cuda_graphs(case, machine, tmp_path):
    training = job(**ROBOT_JOBS[case], learner={"gpusPerPod": 1, "compile": True}, stop={"updates": 16})
    report = succeeded(drive(training, tmp_path))
    assert (report.updates, report.notices) == (16, [])
    assert machine is None or machine.graph_replays > 4


@pytest.mark.parametrize("name", ONLINE)
def test_a_captured_update_launches_only_its_input_copies_and_never_waits(name, machine, monkeypatch, tmp_path):
    call, replayed = CompiledUpdate.__call__, []

    def counted(update, metrics, *args):
        if machine is None:
            return call(update, metrics, *args)
        launches, waits, replays = machine.launches.copy(), len(machine.waits), machine.graph_replays
        call(update, metrics, *args)
        if machine.graph_replays > replays:
            outside = machine.launches - launches
            replayed.append((machine.graph_replays - replays, len(machine.waits) - waits, set(outside)))
            assert outside["copy"] <= len(tensors_in(args))
        return None

    monkeypatch.setattr(CompiledUpdate, "__call__", counted)
    states = []
    for compiles in (True, False):
        training = job(
            environment={"id": "CartPole-v1" if name == "dqn" else "Pendulum-v1"},
            algorithm=small(name, sequenceLength=4, horizon=2),
            rollout={"replicas": 0, "envsPerWorker": 8},
            learner={"gpusPerPod": 1, "compile": compiles},
            stop={"updates": 8},
        )
        assert succeeded(drive(training, tmp_path / str(compiles))).notices == []
        states.append(stored(tmp_path / str(compiles)).checkpoints.newest()[1].state)
    torch.testing.assert_close(*states, rtol=1e-2, atol=1e-3)
    assert machine is None or replayed == [(1, 0, {"copy"})] * 4


def test_a_captured_fragment_is_the_same_and_its_steps_never_wait(machine, monkeypatch, tmp_path):
    record, counts = CapturedSteps.record, []

    def counted(steps, rows, deadline):
        if machine is None:
            return record(steps, rows, inf)
        waits, replays = len(machine.waits), machine.graph_replays
        taken = record(steps, rows, inf)
        counts.append((taken - (machine.graph_replays - replays), len(machine.waits) - waits))
        return taken

    monkeypatch.setattr(CapturedSteps, "record", counted)
    states = []
    for compiles in (True, False):
        learner = {"gpusPerPod": 1, "compile": compiles}
        training = job(**ROBOT_JOBS["ppo's recipe"], learner=learner, stop={"updates": 16})
        assert succeeded(drive(training, tmp_path / str(compiles))).notices == []
        states.append(stored(tmp_path / str(compiles)).checkpoints.newest()[1].state)
    torch.testing.assert_close(*states, rtol=1e-2, atol=1e-3)
    assert machine is None or set(counts[1:]) == {(0, 0)}


def test_an_update_that_cuda_refuses_to_capture_still_runs_once_for_each_call(machine, monkeypatch):
    def refuse(*args, **kwargs):
        raise RuntimeError("operation not permitted when stream is capturing")

    torch.cuda.set_device(GPU)
    monkeypatch.setattr(torch.cuda, "graph", refuse)
    notes, total = [], torch.zeros((), device=GPU)
    update = CapturedFunction(total.add_, Compiler(GPU, lambda reason, message: notes.append(message)))
    assert [update((), torch.ones((), device=GPU)).item() for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    [message] = notes
    assert "without a CUDA graph. operation not permitted" in message


def test_a_distribution_is_kept_until_its_backward_pass(machine):
    torch.cuda.set_device(GPU)
    compiler = Compiler(GPU, pytest.fail)
    actor, critic = compiler(lambda weight: Distribution([], weight.sin(), weight)), compiler(lambda x: x.cos())
    for _ in range(4):
        weight = torch.zeros(4, device=GPU, requires_grad=True)
        (actor(weight).mean + critic(weight)).sum().backward()
        assert weight.grad.tolist() == [1] * 4


def test_forward_passes_may_overlap_and_their_results_may_be_kept(machine):
    """The order of SAC's update, which a user's algorithm may have too."""
    torch.cuda.set_device(GPU)
    notes, kept = [], []
    compiler = Compiler(GPU, lambda *note: notes.append(note))
    actor, critic = compiler(lambda weight: weight.sin().sin()), compiler(lambda weight: weight.cos().cos())
    for step in range(5):
        weight = torch.full((4,), step / 5, device=GPU, requires_grad=True)
        action = actor(weight)
        torch.autograd.grad(critic(weight).sum(), weight)
        [found] = torch.autograd.grad(critic(action).sum(), weight)
        torch.testing.assert_close(found, torch.autograd.grad(weight.sin().sin().cos().cos().sum(), weight)[0])
        kept.append(action.detach()[0])
    torch.testing.assert_close(torch.stack(kept).cpu(), (torch.arange(5) / 5).sin().sin())
    assert notes == []
