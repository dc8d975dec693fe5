import json
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from kuberl_trainer.common.errors import RunError
from kuberl_trainer.datasets.share import DatasetShare
from kuberl_trainer.envs.spaces import describe
from kuberl_trainer.learner.collectors import DatasetCollector
from kuberl_trainer.learner.loop import TrainingLoop
from kuberl_trainer.replay.buffer import ReplayBuffer
from tests.datasets import PENDULUM, PENDULUM_SPACES, pendulum_episode, written
from tests.jobs import EXAMPLES, build_algorithm, job

OBS, ACTION = PENDULUM_SPACES
SPACES = describe(OBS, ACTION, "", {})


def spec_of(dataset, **bc):
    return job(environment=PENDULUM, dataset=dataset, algorithm={"bc": bc}).spec


def refusal(dataset, spaces=SPACES, ranks=1):
    with pytest.raises(RunError) as caught:
        DatasetShare(spec_of(dataset), spaces, 0, ranks)
    assert (caught.value.reason, caught.value.retryable) == ("InvalidDataset", False)
    return str(caught.value)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_the_ranks_hold_every_training_step_once_with_its_true_successor(tmp_path, data_format):
    lengths = [1, 7, 8, 9, 16, 2, 30, 5, 1, 11]
    dataset = written(tmp_path / "d", map(pendulum_episode, range(10), lengths), data_format=data_format)
    rewards, held_out = [], []
    for rank in range(3):
        share, buffer = DatasetShare(spec_of(dataset, heldOutShare=0.2), SPACES, rank, 3), ReplayBuffer(SPACES, 200)
        fragments = share.start_reading(seed=rank, fragment_length=8)
        while buffer.storage.acted.sum() < share.steps:
            buffer.add(next(fragments).map(np.asarray))
        batch = buffer.transitions(np.flatnonzero(buffer.storage.acted), 1, 0.5)
        episode, step = batch.obs["obs"][:, :2].astype(int).T
        np.testing.assert_equal(batch.next_obs["obs"][:, :2], np.column_stack([episode, step + 1]))
        np.testing.assert_equal(batch.reward, 1000 * episode + step)
        np.testing.assert_allclose(batch.action[:, 0], np.tanh(batch.obs["obs"][:, 2]) / 2, atol=1e-6)
        terminates = (step + 1 == np.take(lengths, episode)) & (episode % 2 == 0)
        np.testing.assert_equal(batch.discount, np.where(terminates, 0, 0.5))
        rewards += batch.reward.tolist()
        held_out += [reward for each in share.held_out(8) for reward in each.reward.flatten().tolist()]
    every = [1000 * number + step for number, length in enumerate(lengths) for step in range(length)]
    assert sorted(held_out) == [each for each in every if each // 1000 in (4, 9)]
    assert sorted(rewards + held_out) == every


def test_a_dataset_larger_than_the_buffer_streams_through_it_at_the_replay_ratio(tmp_path):
    dataset = written(tmp_path / "d", (pendulum_episode(number, 200) for number in range(30)))
    spec = spec_of(dataset, bufferSteps=1024, heldOutShare=0, batchSize=64, replayRatio=2)
    algorithm, share, seen = build_algorithm(spec, SPACES), DatasetShare(spec, SPACES), []
    ingest = algorithm.ingest
    algorithm.ingest = lambda fragment: (seen.append(int(fragment.reward[0]) // 1000), ingest(fragment))
    algorithm.load_dataset(share)
    assert len(seen) == 6
    result = TrainingLoop(algorithm).advance(DatasetCollector(algorithm, share.fragments), 600, None, updates=200)
    assert (result.updates, result.env_steps, algorithm.replay.storage.capacity) == (200, 200 * 64, 1024)
    assert sorted(seen[:30]) == list(range(30)) != seen[:30]
    assert 200 * 32 <= 200 * (len(seen) - 6) <= 200 * 32 + 600


def test_a_sequence_that_starts_in_mid_episode_counts_only_after_its_burn_in(tmp_path):
    share = DatasetShare(spec_of(written(tmp_path / "d", map(pendulum_episode, range(6)))), SPACES)
    buffer = ReplayBuffer(SPACES, 200)
    for fragment in islice(share.start_reading(0, 16), 6):
        buffer.add(fragment.map(np.asarray))
    batch = buffer.demonstrations(200, 8, 3, np.random.default_rng(0))
    for steps, first, counts in zip(batch.obs["obs"][..., 1].T, batch.first.T, batch.in_loss.T, strict=True):
        for row in range(8):
            start = max(np.flatnonzero(first[: row + 1]))
            assert steps[row] == steps[start] + row - start
            if steps[row] == 10 or (steps[start] > 0 and row - start < 3):
                assert not counts[row]
            elif row - start >= 3:
                assert counts[row]
    assert set(batch.obs["obs"][..., 1][batch.in_loss]) == set(range(10))


def with_value(field, step, value):
    values = np.array(getattr(pendulum_episode(3), field), float)
    values[step] = value
    return {field: values if values.ndim > 1 else values.tolist()}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (with_value("observations", 4, np.nan), "episode 3 has nan in obs at step 4"),
        (with_value("observations", 10, 1e300), "episode 3 has 1e+300 in obs at step 10"),
        (with_value("actions", 2, np.inf), "episode 3 has inf in action at step 2"),
        (with_value("rewards", 9, np.nan), "episode 3 has nan in rewards at step 9"),
        (with_value("terminations", 5, True), "episode 3 ends at step 5, but goes on for 10 steps"),
        ({"observations": np.zeros((10, 3))}, "episode 3 has obs of shape [10, 3], but needs [11, 3]. An episode has"),
        ({"actions": np.zeros(10)}, "episode 3 has action of shape [10], but needs [10, 1]."),
        ({"truncations": [False] * 7}, "episode 3 has truncations of shape [7], but needs [10]"),
    ],
)
def test_a_bad_episode_is_named(tmp_path, changes, message):
    episodes = [pendulum_episode(number, **changes if number == 3 else {}) for number in range(5)]
    assert message in refusal(written(tmp_path / "d", episodes))


@pytest.mark.parametrize(
    ("obs", "action", "message"),
    [
        (Box(-1, 1, (4,)), ACTION, "obs is float32 [4] in the environment, but float32 [3] in the dataset"),
        (Dict(arm=OBS), ACTION, "the environment has obs.arm, but the dataset has only obs"),
        (OBS, Box(-1, 1, (1,)), "action is float32 [1] from -1 to 1 in the environment, but float32 [1] from -2 to 2"),
        (OBS, Discrete(3), "action is discrete [3] in the environment, but float32 [1]"),
    ],
)
def test_spaces_that_differ_are_named(tmp_path, obs, action, message):
    assert message in refusal(written(tmp_path / "d", [pendulum_episode(0)]), describe(obs, action, "", {}))


@pytest.mark.parametrize(
    ("actions", "infos", "message"),
    [
        ([0, 3], {"action_mask": np.ones((3, 3))}, "an action at step 1 that is not one of its space's choices"),
        ([0, 1], {"action_mask": np.tile([1, 0, 1], (3, 1))}, "an action at step 1 that the action mask forbids"),
        ([0, 1], {}, "episode 0 has no infos.action_mask, but the environment gives an action mask"),
    ],
)
def test_discrete_actions_are_checked_against_their_space_and_mask(tmp_path, actions, infos, message):
    episode = pendulum_episode(0, 2, actions=np.array(actions), infos=infos)
    spaces = describe(OBS, Discrete(3), "action_mask", {"action_mask": MultiBinary(3).sample()})
    assert message in refusal(written(tmp_path / "d", [episode], (OBS, Discrete(3))), spaces)


def test_actions_outside_their_bounds_are_clipped_with_a_note(tmp_path):
    dataset = written(tmp_path / "d", [pendulum_episode(0, 3, actions=np.array([[2.0], [-5], [2.5]]))])
    share = DatasetShare(spec := spec_of(dataset), SPACES)
    assert next(share.start_reading(0, 8)).action.flatten().tolist() == [1, -1, 1]
    assert "2 of the dataset's 3 actions lie outside their bounds" in share.summary.notes(spec)["ActionsClipped"]


def test_a_missing_empty_or_small_dataset_is_refused(tmp_path):
    assert "does not exist" in refusal({"path": str(tmp_path / "none")})
    assert "it is empty" in refusal(written(tmp_path / "empty", []))
    assert "has no data/metadata.json" in refusal({"path": str(tmp_path)})
    assert "each of the 2 ranks needs an episode" in refusal(written(tmp_path / "one", [pendulum_episode(0)]), ranks=2)


@pytest.mark.parametrize(
    ("data_format", "file", "message"),
    [
        ("hdf5", "main_data.hdf5", "episode 0 cannot be read"),
        ("arrow", "2/part-0.arrow", "episode 2 cannot be read"),
        ("hdf5", "metadata.json", "Minari cannot open it (JSONDecodeError"),
    ],
)
def test_a_file_that_is_cut_short_is_refused(tmp_path, data_format, file, message):
    dataset = written(tmp_path / "d", map(pendulum_episode, range(4)), data_format=data_format)
    path = tmp_path / "d" / "data" / file
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert message in refusal(dataset)


def test_the_environment_that_the_metadata_names_is_never_built(tmp_path):
    dataset, mark = written(tmp_path / "d", [pendulum_episode(0)]), tmp_path / "ran"
    env_spec = {"id": "X-v0", "entry_point": "os:mkdir", "kwargs": {"path": str(mark)}, "additional_wrappers": []}
    file = tmp_path / "d" / "data" / "metadata.json"
    metadata = json.loads(file.read_text()) | {"env_spec": json.dumps(env_spec)}
    file.write_text(json.dumps(metadata))
    assert DatasetShare(spec_of(dataset), SPACES).steps == 10
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    assert "has no action_space" in refusal(dataset)
    assert not mark.exists()


def test_the_example_turns_a_table_into_a_dataset(tmp_path):
    rows = ["episode,cos,sin,speed,torque,reward,next_cos,next_sin,next_speed,terminated"]
    rows += ["a,1,0,0,2,-1,1,0,1,0", "a,1,0,1,-1,-2,1,0,2,0", "b,0,1,5,0,-4,0,1,6,1"]
    as_exported = [rows[0].title().replace(",", ", "), *rows[1:3], " ", ",,,,,,,,,", f"{rows[3]}.0"]
    (tmp_path / "steps.csv").write_text("\r\n".join(as_exported), encoding="utf-8-sig")
    script = EXAMPLES / "data" / "from_table.py"
    (tmp_path / "mixed.csv").write_text("\n".join([*rows, rows[1]]))
    refused = subprocess.run(
        [sys.executable, script, "mixed.csv", "logs"], cwd=tmp_path, capture_output=True, timeout=120
    )
    assert b"The rows of episode a are not together" in refused.stderr
    subprocess.run([sys.executable, script, "steps.csv", "logs"], cwd=tmp_path, check=True, timeout=120)
    share = DatasetShare(spec_of({"path": str(tmp_path / "logs")}), SPACES)
    assert str(share.summary) == "2 episodes and 3 steps, with a mean return of -3.5."
    short, long = sorted(islice(share.start_reading(0, 8), 2), key=lambda each: each.steps)
    assert (long.obs["obs"][:, 0, 2].tolist(), long.action.flatten().tolist()) == ([0, 1, 2], [1, -0.5])
    assert (bool(short.terminated[-1]), bool(long.terminated[-1])) == (True, False)
