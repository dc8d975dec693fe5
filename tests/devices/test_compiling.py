"""`learner.compile` on a GPU. The simulated one compiles nothing, but reuses memory as CUDA graphs do."""

import pytest
import torch

from kuberl_trainer.hardware.compile import Compiler
from kuberl_trainer.models.distributions import Distribution
from tests.devices.bench import TEST_GPU, drive, succeeded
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
    training = job(**ROBOT_JOBS[case], learner={"gpusPerPod": 1, "compile": True}, stop={"updates": 8})
    report = succeeded(drive(training, tmp_path))
    assert (report.updates, report.notices) == (8, [])
    assert machine is None or machine.graph_replays > 4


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
