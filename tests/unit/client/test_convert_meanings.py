"""A converted setting means what it meant in its own trainer, or is listed."""

import re
from functools import reduce

import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
import yaml
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise

from kuberl.converting import convert_file
from kuberl_api.errors import InvalidSpec
from kuberl_api.job import parse_job
from kuberl_trainer.envs.actions import ActionDecoder
from tests.jobs import manifest, sampling_algorithm

ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"


def zoo(algorithm, env, **entry):
    return algorithm, {env: {"n_timesteps": 10_000, "policy": "MlpPolicy"} | entry}


def rllib(run, env, stop=None, **config):
    return "rllib", {"tuned": {"run": run, "env": env, "stop": stop or {"timesteps_total": 10_000}, "config": config}}


def rl_games(algorithm="a2c_continuous", **config):
    usual = {"name": "test", "env_name": "Pendulum-v1", "num_actors": 4, "horizon_length": 16, "max_epochs": 100}
    return "rl_games", {"params": {"algo": {"name": algorithm}, "config": usual | config}}


@pytest.fixture
def convert(tmp_path):
    """Return the job's spec as written, and its notes."""

    def converted(source, entry=None):
        name, document = source
        (file := tmp_path / f"{name}.yml").write_text(yaml.safe_dump(document))
        job, notes = convert_file(file, entry, None)
        return job["spec"], "\n".join(notes)

    return converted


def values_at(spec, paths):
    """Return fields with KubeRL's defaults filled in. A path that starts with a dot is in the algorithm's section."""
    whole = parse_job(manifest(**spec)).spec.model_dump(by_alias=True)
    whole[""] = whole["algorithm"][next(iter(spec["algorithm"]))]
    return {path: reduce(lambda node, key: node and node[key], path.split("."), whole) for path in paths}


def train_ours(spec, steps):
    """Feed the job's algorithm one fragment at a time. Return its number of updates, and each target update."""
    algorithm, sampler = sampling_algorithm(**spec)
    moves, targets_due = [], algorithm.targets_due

    def recording():
        if due := targets_due():
            moves.append(algorithm.settings.tau)
        return due

    algorithm.targets_due = recording
    while algorithm.clock.env_steps < steps:
        fragment = sampler.sample(algorithm.planned_length)
        algorithm.clock.env_steps += fragment.steps
        algorithm.ingest(fragment)
        algorithm.train(algorithm.ready())
    return algorithm.clock.updates, moves


@pytest.mark.parametrize(("env", "log_std"), [("Humanoid-v5", -2), ("Pendulum-v1", -1), ("InvertedPendulum-v5", None)])
def test_actions_start_with_the_spread_that_stable_baselines3_gives_them(convert, env, log_std):
    options = {} if log_std is None else {"log_std_init": log_std}
    spec, _ = convert(zoo("ppo", env, policy_kwargs=repr(options)))
    algorithm, sampler = sampling_algorithm(**spec)
    ours = ActionDecoder(algorithm.setup.spaces)(sampler.sample(600).action[:, 0].numpy())
    peer = stable_baselines3.PPO("MlpPolicy", env, policy_kwargs=options, device="cpu")
    theirs, _ = peer.predict(np.zeros((600, *peer.observation_space.shape)))
    assert ours.std() == pytest.approx(theirs.std(), rel=0.15)


@pytest.mark.parametrize(
    ("name", "envs", "settings"),
    [
        ("sac", 2, {"train_freq": 4, "gradient_steps": 4, "target_update_interval": 2}),
        ("sac", 1, {"train_freq": 4, "gradient_steps": 1, "target_update_interval": 3}),
        ("dqn", 4, {"train_freq": 2, "target_update_interval": 22, "tau": 0.01}),
        ("dqn", 1, {"train_freq": 8, "gradient_steps": 2, "target_update_interval": 1, "tau": 0.01}),
    ],
)
def test_updates_and_targets_keep_stable_baselines3s_pace(convert, monkeypatch, name, envs, settings):
    env, steps = "Pendulum-v1" if name == "sac" else "CartPole-v1", 240
    settings = settings | {"learning_starts": 1, "batch_size": 8, "buffer_size": 500}
    settings["policy_kwargs"] = {"net_arch": [8]}
    theirs = []

    def record(parameters, _, tau):
        if parameters != []:  # it is also called for batch normalisation, which these networks lack
            theirs.append(tau)

    monkeypatch.setattr(f"stable_baselines3.{name}.{name}.polyak_update", record)
    peer = getattr(stable_baselines3, name.upper())("MlpPolicy", make_vec_env(env, envs), device="cpu", **settings)
    peer.learn(steps)
    updates, ours = train_ours(convert(zoo(name, env, n_envs=envs, **settings))[0], steps)
    assert updates == pytest.approx(peer._n_updates, abs=1)
    assert np.log1p(-np.array(ours)).sum() == pytest.approx(np.log1p(-np.array(theirs)).sum(), rel=0.04)


def test_drifting_noise_has_the_steps_and_the_memory_of_stable_baselines3s(convert):
    spec, _ = convert(zoo("td3", "Pendulum-v1", noise_type="ornstein-uhlenbeck", noise_std=0.5))
    algorithm, _ = sampling_algorithm(**spec)
    obs, first = {"obs": torch.zeros(2000, 3)}, torch.zeros(2000, dtype=torch.bool)
    with torch.no_grad():
        ours = algorithm.policy.act(obs, torch.ones(2000, 1), first, True).state.numpy()
    theirs = OrnsteinUhlenbeckActionNoise(np.zeros(2000), np.full(2000, 0.5), initial_noise=np.ones(2000))()
    assert ours.std() == pytest.approx(theirs.std(), rel=0.1)
    assert ours.mean() == pytest.approx(theirs.mean(), abs=0.01)


def test_wrappers_and_stacked_frames_reach_the_environment(convert):
    limit = {"gymnasium.wrappers.time_limit.TimeLimit": {"max_episode_steps": 5}}
    _, sampler = sampling_algorithm(**convert(zoo("ppo", "Pendulum-v1", env_wrapper=[limit], frame_stack=2))[0])
    fragment = sampler.sample(20)
    assert (fragment.obs["obs"][0, 0].numel(), int(fragment.truncated.sum())) == (6, 4)


def test_an_envpool_config_gets_envpools_own_environment(convert):
    options = {"env_name": "Pendulum-v1", "max_episode_steps": 5, "seed": 3}
    spec, notes = convert(rl_games(env_name="envpool", env_config=options))
    assert spec["environment"]["vectorFactory"].endswith(":EnvPool")
    assert sampling_algorithm(**spec)[1].sample(8).truncated.sum() == 4
    assert "Not carried over: config.env_config.seed: 3" in notes


@pytest.mark.parametrize("old", ["Pendulum-v0", "LunarLander-v2", "HalfCheetah-v2", "FrozenLake-v0", "Pusher-v2"])
def test_a_dropped_id_becomes_one_that_gymnasium_makes_and_is_listed(convert, old):
    spec, notes = convert(rllib("PPO", old))
    gymnasium.make(spec["environment"]["id"]).close()
    assert f"Not carried over: the id {old}" in notes


def test_the_table_of_tasks_matches_gymnasium():
    from kuberl.converting.environments import TASKS

    for name, task in TASKS.items():
        with gymnasium.make(f"{name}-v{task.oldest}") as env:
            space = env.action_space
        assert task.discrete == isinstance(space, gymnasium.spaces.Discrete), name
        if not task.discrete:
            ranges = set((space.high - space.low) / 2)
            assert task.half_range == (pytest.approx(ranges.pop()) if len(ranges) == 1 else None), name


BURSTS = {"num_envs_per_env_runner": 4, "training_intensity": 32, "tau": 0.005}


# The tests cannot import RLlib. These counts are Ray 2.60's: SAC on its old API stack, and DQN on its new one.
@pytest.mark.parametrize(
    ("run", "config", "steps", "updates", "moves"),
    [
        ("SAC", {"target_network_update_freq": 1}, 48, 48, 48),
        ("SAC", {"target_network_update_freq": 1, "num_envs_per_env_runner": 4, "training_intensity": 32}, 48, 6, 6),
        ("SAC", {"target_network_update_freq": 10, "rollout_fragment_length": 4}, 48, 12, 4),
        ("SAC", {"n_step": 3}, 48, 16, 16),
        ("DQN", {"rollout_fragment_length": 4, "target_network_update_freq": 50}, 156, 39, 3),
        # Counted over 10 and 11 rounds of sampling. The steps are those that it asks for: it may take a few more.
        ("DQN", BURSTS | {"target_network_update_freq": 1}, 40, 40, 10),
        ("DQN", BURSTS | {"target_network_update_freq": 0}, 44, 44, 44),
        ("DQN", {"rollout_fragment_length": 4, "training_intensity": 3, "target_network_update_freq": 25}, 144, 12, 4),
    ],
)
def test_updates_and_targets_keep_rllibs_pace(convert, run, config, steps, updates, moves):
    env, tau = ("Pendulum-v1", 0.005) if run == "SAC" else ("CartPole-v1", config.get("tau", 1))
    spec, _ = convert(rllib(run, env, learning_starts=0, buffer_size=5000, **config))
    # The extra steps pay for learningStarts, which cannot be 0.
    our_updates, our_moves = train_ours(spec | {"model": {"hidden": [8]}}, 3 * steps + 1)
    assert our_updates == pytest.approx(3 * updates, rel=0.04)
    assert sum(our_moves) == pytest.approx(3 * moves * tau, rel=0.04)


NO_STICKING = {"repeat_action_probability": 0.0}
CARRIED = {
    "RLlib's defaults for DQN on Atari": (
        rllib("DQN", "BreakoutNoFrameskip-v4", rollout_fragment_length=4, train_batch_size=32),
        {".replayRatio": 8, ".clipRewards": True, ".targetUpdateEveryEnvSteps": 500, ".replay.capacity": 50_000},
    ),
    "Atari without clipping": (rllib("PPO", "ALE/Pong-v5", clip_rewards=False), {".clipRewards": False}),
    "an old game with sticky actions": (
        rllib("PPO", "PongDeterministic-v0", model={"dim": 42}),
        {
            "environment.id": "ALE/Pong-v5",
            "environment.kwargs": {"repeat_action_probability": 0.25},
            "environment.atari.frameSkip": 4,
            "environment.atari.screenSize": 42,
        },
    ),
    "frameskip as a keyword": (
        rllib("IMPALA", "ALE/Pong-v5", env_config={"frameskip": 1} | NO_STICKING),
        {"environment.kwargs": NO_STICKING, "environment.atari.frameSkip": 4, ".valueCoefficient": 0.25},
    ),
    "uniform replay": (rllib("DQN", "CartPole-v1", prioritized_replay=False), {".replay.prioritized": False}),
    "uniform replay by type": (
        rllib("SAC", "Pendulum-v1", replay_buffer_config={"type": "MultiAgentReplayBuffer"}),
        {".replay.prioritized": False, ".learningRate": 3e-4, ".learningStarts": 1500},
    ),
    "RLlib's delayed policy": (
        rllib("TD3", "Pendulum-v1"),
        {".tau": 0.009975, ".targetNoise": 0.2, ".exploration.scale": 0.1, ".replayRatio": 100},
    ),
    "noise on raw actions": (
        rllib("TD3", "Pendulum-v1", normalize_actions=False),
        {".targetNoise": 0.1, ".exploration.scale": 0.05},
    ),
    "a falling rate": (
        rllib("PPO", "CartPole-v1", lr_schedule=[[0, 0.002], [10_000, 0]]),
        {".learningRate": 0.002, ".learningRateSchedule": "linear", ".maxGradientNorm": 1e9},
    ),
    "Dreamer's batch on two learners": (
        rllib("DreamerV3", "CartPole-v1", num_learners=2, batch_size_B=8),
        {".batchSize": 512, ".replayRatio": 1024, ".size": "XS"},
    ),
    "the Zoo's TD3 has no noise": (zoo("td3", "Pendulum-v1"), {".exploration.scale": 0, ".maxGradientNorm": 1e9}),
    "only rewards are normalised": (
        zoo("ppo", "CartPole-v1", normalize="dict(norm_obs=False)"),
        {"model.normalizeObservations": False, ".normalizeValues": True},
    ),
    "observations are normalised unless it is said": (
        zoo("ppo", "CartPole-v1", normalize={"norm_reward": False}),
        {"model.normalizeObservations": True, ".normalizeValues": False},
    ),
    "AtariWrapper's arguments": (
        zoo("dqn", "QbertNoFrameskip-v4", env_wrapper=[{ATARI_WRAPPER: {"clip_reward": False, "frame_skip": 2}}]),
        {".clipRewards": False, "environment.atari.frameSkip": 2, "environment.atari.frameStack": 1},
    ),
    "the nearest minibatch": (
        zoo("ppo_lstm", "CartPole-v1", policy="MlpLstmPolicy", n_envs=32, n_steps=256, batch_size=64),
        {".minibatchSize": 256},
    ),
    "a Gymnasium id in env_config": (
        rl_games(env_name="gymnasium", env_config={"env_name": "Ant-v5", "ctrl_cost_weight": 0.1}),
        {"environment.id": "Ant-v5", "environment.kwargs": {"ctrl_cost_weight": 0.1}, ".normalizeValues": False},
    ),
    "the first limit": (rl_games(max_frames=1000), {"stop.envSteps": 1000}),
    "rl_games' SAC": (
        rl_games("sac", batch_size=64, utd_ratio=0.5, num_steps_per_episode=8, num_warmup_steps=5),
        {".replayRatio": 32, ".learningStarts": 160, "stop.envSteps": 3200},
    ),
}


@pytest.mark.parametrize("case", CARRIED)
def test_carried_values(convert, case):
    source, wanted = CARRIED[case]
    assert values_at(convert(source)[0], wanted) == wanted


@pytest.mark.parametrize(
    ("source", "listed"),
    [
        (rllib("DQN", "BreakoutNoFrameskip-v4"), "life loss"),
        (zoo("ppo", "atari", env_wrapper=[ATARI_WRAPPER]), "terminal_on_life_loss"),
        (rl_games("a2c_discrete", env_name="PongNoFrameskip-v4"), "episode_life"),
        (rllib("PPO", "CartPole-v1"), "the default kl_coeff: 0.2"),
        (rllib("PPO", "Pendulum-v1", clip_rewards=2.0), "clip_rewards: 2.0"),
        (rllib("SAC", "Pendulum-v1", lr=0.01), "lr: 0.01"),
        (rllib("PPO", "CartPole-v1", lr_schedule=[[0, 0.002], [500, 0.001]]), "lr_schedule"),
        (zoo("ppo", "my_robots:Arm-v0"), "the units of policy_kwargs.log_std_init"),
        (zoo("sac", "Pendulum-v1", tau=1, gradient_steps=8, target_update_interval=4), "target_update_interval"),
        (zoo("sac", "Pendulum-v1", normalize=True), "norm_reward"),
        (rl_games(num_actors=-1), "config.max_epochs: 100"),
        (rl_games(lr_schedule="linear", max_frames=1000), "config.lr_schedule"),
        (rl_games(gamma="${...gamma}"), "Fill it in"),
    ],
)
def test_what_cannot_be_carried_is_listed(convert, source, listed):
    assert re.search(f"Not carried over: .*{re.escape(listed)}", convert(source)[1])


def test_a_time_limit_does_not_become_a_deadline_that_fails_the_job(convert):
    spec, notes = convert(rllib("PPO", "CartPole-v1", stop={"time_total_s": 60, "timesteps_total": 500}))
    assert "activeDeadlineSeconds" not in spec
    assert "Not carried over: stop.time_total_s: 60" in notes


def test_any_game_takes_the_zoos_atari_entry(convert):
    spec, _ = convert(zoo("ppo", "atari", env_wrapper=[ATARI_WRAPPER], frame_stack=4), "QbertNoFrameskip-v4")
    assert (spec["environment"]["id"], spec["environment"]["atari"]["frameStack"]) == ("ALE/Qbert-v5", 4)


def test_nested_aliases_are_refused_before_they_are_expanded(convert):
    nested = reduce(lambda inner, _: {str(key): inner for key in range(10)}, range(9), 1)
    with pytest.raises(InvalidSpec, match="expands to more than"):
        convert(rllib("PPO", "CartPole-v1", model=nested))
