"""Jobs that cannot fit are refused as they start, and large states move in pieces."""

import os
import re
import tracemalloc
from contextlib import contextmanager

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
import torch
from click.testing import CliRunner
from gymnasium import spaces as gym

from kuberl.cli import main
from kuberl_trainer.envs.spaces import describe
from kuberl_trainer.storage.checkpoints import Checkpoint, CheckpointDirectory, CheckpointMetadata, read_checkpoint
from kuberl_trainer.storage.run_directory import RunDirectory
from kuberl_trainer.storage.store import DiskStore
from tests.jobs import CONTINUOUS_ONLY, build_algorithm, job, job_file, small, train_serially
from tests.training.test_storage import in_s3

MIB = 2**20
VECTOR, IMAGE = gym.Box(-1, 1, (40,)), gym.Box(0, 255, (4, 84, 84), np.uint8)


class Wide(gymnasium.Env):
    observation_space, action_space = gym.Box(-1, 1, (100_000,)), gym.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(100_000, np.float32), {}

    def step(self, action):
        raise AssertionError("the job should have been refused before its first step")


def huge_encoder(observation_space):
    return torch.nn.Sequential(torch.nn.Linear(4, 2**15), torch.nn.Linear(2**15, 2**15))


def limited(memory, **more):
    return {"resources": {"limits": {"memory": memory}}, **more}


@pytest.fixture
def small_machine(monkeypatch):
    """It has 16 GiB."""
    real = os.sysconf
    pages = 16 * 2**30 // real("SC_PAGE_SIZE")
    monkeypatch.setattr("os.sysconf", lambda name: pages if name == "SC_PHYS_PAGES" else real(name))


@pytest.mark.usefixtures("small_machine")
@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"model": {"hidden": [16384] * 4}}, "model.hidden"),
        ({"algorithm": {"ppo": {"batchSize": 67108864}}}, "algorithm.ppo.batchSize"),
        ({"algorithm": {"dqn": {"batchSize": 67108864}}}, "algorithm.dqn.batchSize"),
    ],
)
@pytest.mark.parametrize("command", [["plan"], ["run", "--serial"]], ids=" ".join)
def test_a_job_beyond_the_machine_is_refused_before_anything_starts(tmp_path, monkeypatch, command, spec, field):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kuberl_trainer.local.train.Driver", lambda *_: pytest.fail("the job was started"))
    result = CliRunner().invoke(main, [*command, str(job_file(tmp_path, **spec))])
    assert result.exit_code == 2
    assert re.search(rf"spec\.{field}: .* needs at least [\d.]+ GiB, and .* [\d.]+ GiB", result.stderr)
    assert not (tmp_path / "runs").exists()


@pytest.mark.usefixtures("small_machine")
def test_a_job_that_asks_for_much_memory_is_planned_on_a_small_machine(tmp_path):
    spec = {"model": {"hidden": [16384] * 4}, "learner": limited("64Gi")}
    assert CliRunner().invoke(main, ["plan", str(job_file(tmp_path, **spec))]).exit_code == 0


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"environment": {"factory": f"{__name__}:Wide"}, "model": {"hidden": [512]}}, "model.hidden"),
        ({"model": {"encoder": {"factory": f"{__name__}:huge_encoder"}}}, "model.encoder"),
    ],
)
def test_the_real_spaces_and_encoder_are_checked_against_the_limit(tmp_path, spec, field, workers):
    roles = {"learner": limited("1Gi"), "rollout": limited("1Gi", replicas=workers)}
    report = train_serially(tmp_path, algorithm=small("ppo"), stop={"updates": 1}, **roles, **spec)
    assert (report.phase, report.reason, report.retryable, report.env_steps) == ("Failed", "JobTooLarge", False, 0)
    assert re.search(rf"spec\.{field}: .* needs at least [\d.]+ GiB, and its memory limit is 1Gi", report.message)


@pytest.mark.parametrize(
    ("name", "observations", "model"),
    [
        *((name, VECTOR, {"hidden": [300, 200]}) for name in ("ppo", "appo", "impala", "dqn", "ddpg", "sac")),
        *((name, IMAGE, {}) for name in ("ppo", "dqn", "sac", "dreamerv3")),
        ("ppo", IMAGE, {"imageEncoder": "resnet"}),
        ("ppo", VECTOR, {"recurrent": {"size": 200}}),
        ("ppo", VECTOR, {"recurrent": {"size": 200, "type": "gru"}}),
        ("dreamerv3", VECTOR, {}),
    ],
)
def test_the_counted_sizes_are_just_below_the_real_ones(name, observations, model):
    from kuberl_api.footprint import Footprint
    from kuberl_trainer.hardware.memory import shapes_of

    spec = job(algorithm=small(name, size="XS"), model=model).spec
    spaces = describe(observations, gym.Box(-1, 1, (3,)) if name in CONTINUOUS_ONLY else gym.Discrete(3), "", {})
    algorithm, counted = build_algorithm(spec, spaces), Footprint(spec, shapes_of(spaces)).networks
    assert 0.95 < counted.checkpoint_bytes / sum(each.nbytes for each in algorithm.state_dict().values()) <= 1
    assert 0.95 < counted.policy / algorithm.policy.flat_weights().numel() <= 1


@contextmanager
def allocating_at_most(size):
    """NumPy reports its arrays to tracemalloc, and torch does not."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def checkpoint_of(state):
    spaces = describe(VECTOR, gym.Discrete(2), "", {})
    counters = {"env_steps": 1, "updates": 1, "seconds": 1, "recent_returns": []}
    return Checkpoint(CheckpointMetadata(spaces=spaces, mean_return=None, evaluation=None, **counters), state)


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_checkpoint_is_written_without_a_copy_and_read_into_one(request, tmp_path, place):
    store = DiskStore(tmp_path) if place == "disk" else request.getfixturevalue("s3") and in_s3()
    checkpoints, size = CheckpointDirectory(store, "checkpoints"), 96 * MIB
    state = {"moments": np.arange(size // 4, dtype=np.int32), "steps": np.array(3.5)}
    checkpoints.put(checkpoint_of({}), 1, keep=1)  # the first use of S3 loads its client
    with allocating_at_most(0.4 * size):
        checkpoints.put(checkpoint_of(state), 1, keep=1)
    with allocating_at_most(1.25 * size):
        read = checkpoints.newest()[1].state
    np.testing.assert_equal(read, state)


def test_the_safetensors_library_reads_a_checkpoint_of_any_type_shape_and_layout(tmp_path):
    numbers = np.arange(30).reshape(2, 3, 5)
    state = {kind: numbers.astype(kind) for kind in ("bool", "uint8", "int16", "int64", "float16", "float64")}
    state |= {"scalar": np.array(2, np.float32), "empty": np.zeros((0, 4), np.float32), "transposed": numbers.T}
    checkpoints = CheckpointDirectory(DiskStore(tmp_path), "checkpoints")
    checkpoints.put(checkpoint_of(state), 1, keep=1)
    for read in (safetensors.numpy.load_file(next(tmp_path.rglob("*.safetensors"))), checkpoints.newest()[1].state):
        assert read.keys() == state.keys()
        for key, array in state.items():
            np.testing.assert_array_equal(read[key], array, strict=True)


def test_a_large_run_holds_one_checkpoint_at_a_time_and_resumes_with_the_same_state(tmp_path):
    spec = {
        "algorithm": small("dqn", batchSize=16, replay={"capacity": 8192, "saveInCheckpoints": True}),
        "model": {"hidden": [2048, 2048]},
        "rollout": {"replicas": 0},
        "evaluation": {"everyEnvSteps": 8, "episodes": 1, "maxEpisodeSteps": 2},
        "checkpoint": {"keepEveryEnvSteps": 140},
    }
    size = 4 * 4 * 2048**2
    for updates in (2, 4):
        with allocating_at_most(1.5 * size):
            last = train_serially(tmp_path / "run", stop={"updates": updates}, **spec)
        assert (last.phase, last.attempt) == ("Succeeded", updates // 2)
    # A run that starts from another stores what its ranks have loaded, before any update.
    spec["checkpoint"] = {"resumeFrom": {"path": str(tmp_path / "run")}}
    train_serially(tmp_path / "next", stop={"updates": last.updates + 1}, **spec)
    sent = RunDirectory(DiskStore(tmp_path / "run")).checkpoints.newest()[1].state
    np.testing.assert_equal(read_checkpoint(DiskStore(tmp_path / "next"), "checkpoints/1-1").state, sent)
