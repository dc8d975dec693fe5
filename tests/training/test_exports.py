"""A policy outside its run acts as it does in evaluation, over whole episodes."""

import json
import subprocess
import sys

import av
import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from click.testing import CliRunner

import kuberl
from kuberl.cli import main
from kuberl_trainer.algorithms.state import load_state
from kuberl_trainer.common.messages import policy_part
from kuberl_trainer.envs.actions import ActionDecoder
from kuberl_trainer.envs.build import build_envs
from kuberl_trainer.hardware.devices import HOST
from kuberl_trainer.inference.load import open_policy
from kuberl_trainer.registry import make_policy
from kuberl_trainer.rollout.env_runner import EnvRunner
from tests.jobs import ONLINE, small, train_serially

PENDULUM = {"id": "Pendulum-v1", "kwargs": {"max_episode_steps": 40}}
CARTPOLE = {"id": "CartPole-v1", "kwargs": {"max_episode_steps": 40}}


def puzzle(name, **kwargs):
    return {"factory": f"puzzles:{name}", "kwargs": kwargs}


CASES = {
    **{name: (name, CARTPOLE if name == "dqn" else PENDULUM, {}) for name in ONLINE},
    "lstm": ("ppo", PENDULUM, {"recurrent": {"type": "lstm", "size": 8}}),
    "gru": ("appo", CARTPOLE, {"recurrent": {"type": "gru", "size": 8}}),
    "from -1": ("ppo", puzzle("Act", kind="discrete from -1"), {}),
    "tuple action": ("ppo", puzzle("Act", kind="tuple"), {}),
    "nested": ("ppo", puzzle("Read", kind="nested"), {}),
    "image": ("impala", puzzle("Read", kind="2x9x9x3"), {"imageEncoder": "resnet"}),
    "mask": ("dqn", puzzle("Masked", where="info"), {}),
    "dreamer's image": ("dreamerv3", puzzle("Read", kind="3x12x20"), {}),
    "action bounds": ("sac", puzzle("Act", kind="unbounded box") | {"actionBounds": [2, 6]}, {"layerNorm": True}),
    "state-dependent std": ("ppo", PENDULUM, {"stateDependentStd": True, "layerNorm": True}),
    "distributional": ("dqn", CARTPOLE, {}, {"distributional": {"atoms": 11, "min": 0, "max": 9}}),
}


def trained(directory, name, environment, model, settings=None):
    algorithm = small(name, learningRate=0.01, **settings or {})
    report = train_serially(directory, algorithm=algorithm, environment=environment, model=model, stop={"updates": 4})
    assert report.phase == "Succeeded", report.message
    return open_policy(directory)


def as_evaluation_plays(stored, envs=3, steps=90):
    """Raw observations, episode starts, and the actions that the environments were given, each [steps, envs, ...]."""
    env = build_envs(stored.spec.environment, envs, 7, HOST)
    policy = make_policy(stored.spec, env.spaces)
    load_state(policy, policy_part(stored.checkpoint.state))
    rows = EnvRunner(env, policy, HOST).record(steps, explore=False)
    assert rows.done.any(0).all()
    return rows.obs, rows.first, [ActionDecoder(env.spaces).leaves(action.numpy()) for action in rows.action]


def runner(path):
    if path.suffix == ".pt2":
        module = torch.export.load(path).module()
        return lambda inputs: [each.numpy() for each in module(*map(torch.from_numpy, inputs.values()))]
    session = onnxruntime.InferenceSession(path)
    return lambda inputs: session.run(None, inputs)


@pytest.mark.parametrize("case", CASES)
def test_both_files_give_the_trained_policys_actions(tmp_path, case):
    obs, first, actions = as_evaluation_plays(trained(tmp_path / "run", *CASES[case]))
    policy = kuberl.load_policy(tmp_path / "run")
    for file in (tmp_path / "policy.onnx", tmp_path / "policy.pt2"):
        kuberl.export_policy(policy, file)
        run, state = runner(file), np.zeros((3, policy.module.policy.state_size), np.float32)
        for step, wanted in enumerate(actions):
            inputs = {key: rows[step].numpy() for key, rows in obs.items()}
            if "state" in policy.module.inputs:
                inputs |= {"state": state, "first": first[step].numpy()}
            outputs = run(inputs)
            for got, leaf in zip(outputs, wanted, strict=False):
                assert got.dtype == leaf.dtype
                np.testing.assert_allclose(got, leaf, atol=1e-4, rtol=0)
            state = outputs[-1]
        assert len(run({key: value[:1] for key, value in inputs.items()})[0]) == 1
    given = np.concatenate([leaves[0].ravel() for leaves in actions])
    if CASES[case][1] is PENDULUM:
        assert 0 < np.abs(given).max() <= 2
    if case in ("from -1", "mask"):
        assert set(given) <= ({-1, 0, 1} if case == "from -1" else {0, 2})


def test_a_loaded_policy_scores_what_evaluate_does_and_needs_no_ray(tmp_path):
    stored = trained(tmp_path, *CASES["lstm"])
    obs, first, actions = as_evaluation_plays(stored, envs=1)
    policy = kuberl.load_policy(tmp_path)
    for step, (wanted,) in enumerate(actions):
        if first[step, 0]:
            policy.reset()
        action = policy.act(obs["obs"][step, 0].tolist())
        assert gymnasium.spaces.Box(-2, 2, (1,)).contains(action)
        np.testing.assert_allclose(action, wanted[0], atol=1e-4)
    script = (
        f"import kuberl, sys; kuberl.load_policy({str(tmp_path)!r}).act([0, 1, 0]); assert 'ray' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.parametrize("suffix", [".mp4", ".gif"])
def test_the_video_is_of_the_episode_that_was_scored(tmp_path, suffix):
    trained(tmp_path / "run", "ppo", CARTPOLE, {})
    video = tmp_path / f"episode{suffix}"
    result = CliRunner().invoke(main, ["evaluate", str(tmp_path / "run"), "--episodes=1", "--json", f"--video={video}"])
    with av.open(video) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert (len(frames), frames[0].shape) == (json.loads(result.stdout)["meanReturn"], (400, 600, 3))
    assert (frames[0] != frames[-1]).any()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["export", "--output=policy.zip"], "must end in .onnx or .pt2"),
        (["export", "--output=/proc/policy.pt2"], "cannot be written"),
        (["evaluate", "--video=episode.mp4"], 'must take render_mode="rgb_array"'),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    trained(tmp_path / "run", *CASES["from -1"])
    result = CliRunner().invoke(main, [*arguments, "run"])
    assert (result.exit_code, words in result.stderr, len(list(tmp_path.iterdir()))) == (2, True, 1), result.stderr
