import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from kuberl_trainer.common.errors import RunError
from kuberl_trainer.inference import record
from tests.datasets import PENDULUM, recorded


def episodes_in(directory):
    return list(minari.MinariDataset(directory / "data"))


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_each_episode_is_whole_however_its_environment_resets(tmp_path, mode):
    vector = mode and {"vectorFactory": "known:chains", "kwargs": {"mode": mode.value, "lengths": [1, 25, 30]}}
    environment = vector or {"factory": "known:Chain", "kwargs": {"length": 25}}
    recorded(tmp_path / "d", environment, episodes=7, rollout={"envsPerWorker": 3})
    episodes = episodes_in(tmp_path / "d")
    assert [len(each) for each in episodes] == ([1, 25, 30, 1, 25, 30, 1] if mode else [25] * 7)
    for each in episodes:
        assert each.observations.tolist() == [[step] for step in range(len(each) + 1)]
        assert (each.observations.dtype, each.terminations.sum(), each.terminations[-1]) == (np.float64, 1, True)
        assert not each.truncations.any()


def test_minari_loads_a_recording_by_its_id_and_its_actions_give_its_rewards(tmp_path, monkeypatch):
    recorded(tmp_path / "swing-v0", PENDULUM, episodes=3, cap=30)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset, env = minari.load_dataset("swing-v0"), gymnasium.make("Pendulum-v1").unwrapped
    assert (dataset.spec.total_steps, dataset.action_space, dataset.observation_space) == (
        90,
        env.action_space,
        env.observation_space,
    )
    for episode in dataset:
        cosine, sine, speed = episode.observations[0]
        env.state = np.array([np.arctan2(sine, cosine), speed])
        obs, rewards = list(zip(*map(env.step, episode.actions), strict=True))[:2]
        np.testing.assert_allclose(obs, episode.observations[1:], atol=2e-3)
        np.testing.assert_allclose(rewards, episode.rewards, atol=2e-3)
        assert episode.truncations.tolist() == [False] * 29 + [True]
    assert len({episode.observations[0, 0] for episode in dataset}) == 3


def test_parts_that_no_network_reads_are_recorded_but_for_text(tmp_path):
    player = {"factory": "experts:privileged"}
    recorded(tmp_path / "d", {"factory": "experts:Secret"}, player, episodes=4, model={"inputs": ["hint"]})
    for episode in episodes_in(tmp_path / "d"):
        assert (sorted(episode.observations), episode.rewards.sum()) == (["hint", "secret"], 4)


def test_a_recording_that_fails_leaves_nothing(tmp_path):
    with pytest.raises(RunError, match="experts:constant chose an action that is NaN or infinite"):
        recorded(tmp_path / "d", PENDULUM, {"factory": "experts:constant", "kwargs": {"action": [None]}})
    assert not list(tmp_path.iterdir())


def test_a_game_is_refused(tmp_path):
    with pytest.raises(RunError, match="multi-agent game"):
        recorded(tmp_path / "d", {"factory": "mpe2.simple_spread_v4:parallel_env"})


@pytest.mark.parametrize(
    ("kind", "action", "message"),
    [
        ("unbounded box", [1], r"has 1 entries, but its space has the shape \[2\]"),
        ("multi-discrete", [1.9, 0], "is not one of its space's choices"),
    ],
)
def test_an_action_that_would_be_changed_is_refused(tmp_path, kind, action, message):
    player = {"factory": "experts:constant", "kwargs": {"action": action}}
    with pytest.raises(RunError, match=message):
        recorded(tmp_path / "d", {"factory": "puzzles:Act", "kwargs": {"kind": kind}}, player)


def test_an_action_outside_its_bounds_is_clipped_with_a_note(tmp_path, monkeypatch):
    notes = []
    monkeypatch.setattr(record.log, "warning", lambda text, *values: notes.append(text % values))
    recorded(tmp_path / "d", PENDULUM, {"factory": "experts:constant", "kwargs": {"action": [50]}}, episodes=1)
    assert notes == ["note: experts:constant chose actions outside their bounds, and they are clipped to them."]
    assert (episodes_in(tmp_path / "d")[0].actions == 2).all()
