"""The examples that ask for a GPU."""

import pytest
import torch

from kuberl_api.loading import load_job
from kuberl_trainer.inference.load import open_policy
from kuberl_trainer.local.slots import LocalSlots
from kuberl_trainer.local.train import adapted
from tests.devices.bench import REAL, TEST_GPU, OnOneGpu, drive, succeeded
from tests.devices.forked import ForkedBackend
from tests.jobs import EXAMPLES, score

GPU = torch.device("cuda", TEST_GPU)
# On the simulated GPU these take many minutes. Ape-X needs about a million steps with its default seed.
slow_when_simulated = pytest.mark.gpu if REAL else pytest.mark.long


@pytest.mark.gpu
def test_the_simulator_example_reaches_its_target_on_a_gpu(machine, tmp_path):
    report = succeeded(drive(load_job(EXAMPLES / "ppo-gpu-simulator.yaml", ()), tmp_path))
    assert (report.reason, report.devices[0].device) == ("TargetReached", str(GPU))
    assert machine is None or machine.touched == {GPU}


def test_the_simulator_example_reaches_its_target_on_the_cpu(tmp_path):
    def reaches_target(*overrides):
        example = load_job(EXAMPLES / "ppo-gpu-simulator.yaml", overrides)
        return succeeded(drive(adapted(example, cpu=True, serial=False), tmp_path)).reason == "TargetReached"

    assert reaches_target()
    # That target is met by episodes that earlier weights played. An evaluation's is met by the weights that are kept.
    assert reaches_target(
        "stop={evaluationReturn: 500, envSteps: 4000000}", "evaluation={everyEnvSteps: 65536, episodes: 256}"
    )
    assert score(open_policy(tmp_path, code_path=str(EXAMPLES)), 32, 0).mean_return >= 475


@pytest.mark.gpu
def test_the_one_gpu_example_runs_on_a_gpu(machine, tmp_path):
    report = succeeded(drive(load_job(EXAMPLES / "ppo-one-gpu.yaml", ()), tmp_path))
    assert (report.env_steps >= 10_000, report.devices[0].device) == (True, str(GPU))


def test_the_one_gpu_example_runs_on_the_cpu(tmp_path):
    report = drive(adapted(load_job(EXAMPLES / "ppo-one-gpu.yaml", ()), cpu=True, serial=False), tmp_path)
    assert (succeeded(report).env_steps >= 10_000, report.devices[0].device) == (True, "cpu")


@slow_when_simulated
def test_the_apex_example_reaches_its_target(machine, tmp_path):
    report = succeeded(drive(load_job(EXAMPLES / "apex-ddpg-mountaincar.yaml", ()), tmp_path))
    assert (report.reason, report.devices[0].device) == ("TargetReached", str(GPU))


@slow_when_simulated
def test_the_two_gpu_example_reaches_its_target_even_on_one_card(tmp_path):
    """Without Ray, ranks cannot call workers, so each samples from its own share of the environments."""
    example = load_job(EXAMPLES / "impala-two-gpus.yaml", ["rollout={replicas: 0, envsPerWorker: 8}"])
    slot_provider = OnOneGpu if REAL and torch.cuda.device_count() < 2 else LocalSlots
    report = succeeded(drive(example, tmp_path, ForkedBackend(), slot_provider))
    assert (report.reason, len(report.devices)) == ("TargetReached", 2)


@pytest.mark.long
@pytest.mark.skipif(not REAL, reason="this takes hours or days without a real GPU")
@pytest.mark.parametrize("name", ["dreamerv3-cartpole", "drones-fastsac", "pong"])
def test_a_large_example_reaches_its_target(name, tmp_path):
    assert succeeded(drive(load_job(EXAMPLES / f"{name}.yaml", ()), tmp_path)).reason == "TargetReached"
