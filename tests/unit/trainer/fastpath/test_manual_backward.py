"""The manual backward passes train as autograd does."""

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym

from kuberl_api.algorithms.ppo import PPOSettings
from kuberl_api.spec import Model
from kuberl_trainer.algorithms.base import Metrics
from kuberl_trainer.algorithms.ppo import PreparedBatch
from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.envs.spaces import describe
from kuberl_trainer.fastpath import native, native_mlp
from kuberl_trainer.registry import ALGORITHMS
from kuberl_trainer.replay.buffer import Transitions
from kuberl_trainer.spaces import MASK
from tests.jobs import build_algorithm, job

BOX, ROWS = gym.Box(-9, 9, (3,)), 96
MIXED = gym.Dict({"a": BOX, "b": gym.Discrete(3)})
MASKED = gym.Dict({"a": BOX, "action_mask": gym.MultiBinary(4)})


@pytest.fixture(autouse=True, params=["stacks in the kernel", "without the kernel"])
def _kernel(request, monkeypatch):
    if request.param == "without the kernel":
        monkeypatch.setattr(native, "kernels", lambda: None)
    if request.param == "stacks in the kernel":  # as with AVX-512
        monkeypatch.setattr(native_mlp, "_kernel_beats_torch", lambda: bool(native.kernels()))


def is_on_fast_path(algorithm):
    return bool(algorithm.stacked or getattr(algorithm, "native", None))


def twins(name, settings, model, observation_space, action_space):
    """The fast path, and the reference class with the same weights."""
    spaces = describe(observation_space, action_space, "action_mask", {})
    torch.manual_seed(0)
    quick = build_algorithm(job(algorithm={name: settings}, model=model).spec, spaces)
    for parameter in quick.modules().parameters():
        parameter.data.add_(torch.randn_like(parameter), alpha=0.3)
    plain = ALGORITHMS[name](quick.settings, quick.setup)
    plain.load_state_dict(quick.state_dict())
    assert is_on_fast_path(quick)
    return quick, plain


def observations(algorithm):
    def column(leaf):
        if leaf.key == MASK:  # some rows allow nothing
            return torch.rand(ROWS, 4) < 0.5
        return torch.randint(3, (ROWS,)) if leaf.kind == "discrete" else torch.randn(ROWS, *leaf.shape)

    return {leaf.key: column(leaf) for leaf in algorithm.setup.spaces.observation}


@torch.no_grad()
def batch_near_policy(ppo, obs):
    distribution = ppo.policy.distribution(ppo.policy.encoder(obs), obs)
    action = distribution.sample()
    numbers = torch.stack(
        [distribution.log_prob(action) + 0.3 * torch.randn(len(action)), *torch.randn(2, len(action))]
    )
    return PreparedBatch({key: rows[None] for key, rows in obs.items()}, None, None, action[None], numbers[:, None])


def assert_trained_alike(pair, update):
    """Adam's moments are in the state, so a gradient of the wrong size shows too."""
    outcomes = []
    for algorithm in pair:
        torch.manual_seed(1)
        metrics, tally = Metrics(), MetricAccumulator()
        errors = [update(algorithm, metrics) for _ in range(3)]
        metrics.read_into(tally)
        outcomes.append((algorithm.state_dict(), tally.means(), errors))
    torch.testing.assert_close(*outcomes, atol=2e-5, rtol=1e-3)
    return outcomes[0][1]


@pytest.mark.parametrize("entropy", [0, 0.3])
@pytest.mark.parametrize("model", [{}, {"hidden": [16], "activation": "relu"}, {"hidden": [12, 20, 16]}])
@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [
        (BOX, gym.Discrete(2)),
        (BOX, BOX),
        (BOX, gym.Tuple([BOX, gym.MultiDiscrete([3, 3, 2])])),
        (MASKED, gym.Discrete(4)),
        (MIXED, gym.Tuple([BOX, gym.MultiDiscrete([3, 3, 2])])),
    ],
)
def test_ppo(observation_space, action_space, model, entropy):
    settings = {"entropyCoefficient": entropy, "valueCoefficient": 0.7}
    quick, _ = pair = twins("ppo", settings, model, observation_space, action_space)
    obs = observations(quick)
    batch = batch_near_policy(quick, obs)
    means = assert_trained_alike(pair, lambda ppo, metrics: metrics.add(**ppo._step(batch, torch.randperm(ROWS)[:64])))
    assert 0.1 < means["clipfrac"] < 0.9


@pytest.mark.parametrize(
    ("inputs", "hidden", "rows"),
    [((4,), [64, 64], 2048), ((5, 20), [70, 130, 9], 600), ((1,), [300], 257), ((9,), [16], 1)],
)
def test_ppo_on_minibatches_of_any_size(inputs, hidden, rows):
    actions = gym.Tuple([BOX, gym.Discrete(2)])
    quick, plain = twins("ppo", {"entropyCoefficient": 0.1}, {"hidden": hidden}, gym.Box(-9, 9, inputs), actions)
    assert (quick.native is None) == (native.kernels() is None)
    obs = {"obs": torch.randn(2100, *inputs)}
    batch = batch_near_policy(plain, obs)
    indices, found = torch.randperm(2100)[:rows], []
    for ppo in (quick, plain):
        ppo.optimiser.descend = lambda gradient: gradient
        found.append(ppo._step(batch, indices))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)
    with pytest.raises((IndexError, RuntimeError)):
        quick._step(batch, torch.tensor([2100]))


@pytest.mark.parametrize("hidden", [[], [2], [64, 64]])
def test_ppo_with_more_outputs_than_features_is_left_to_the_kernel_or_to_autograd(hidden):
    spaces = describe(BOX, gym.Tuple([BOX, gym.Discrete(80)]), "action_mask", {})
    torch.manual_seed(0)
    quick = build_algorithm(job(algorithm={"ppo": {"entropyCoefficient": 0.1}}, model={"hidden": hidden}).spec, spaces)
    assert (quick.stacked, bool(quick.native)) == (None, bool(native.kernels()))
    plain = ALGORITHMS["ppo"](quick.settings, quick.setup)
    plain.load_state_dict(quick.state_dict())
    obs = observations(quick)
    batch = batch_near_policy(plain, obs)
    assert assert_trained_alike(
        (quick, plain), lambda ppo, metrics: metrics.add(**ppo._step(batch, torch.arange(ROWS)))
    )


def test_no_setting_is_new_to_ppos_fast_path():
    """A setting that changes the loss or the networks must be added to the fast path, or to `_is_covered`."""
    followed = """entropy_coefficient entropy_coefficient_schedule value_coefficient clip_range clip_range_schedule
        inputs hidden activation"""
    left_to_autograd = """value_clip_range bounds_coefficient symmetry layer_norm state_dependent_std image_encoder
        encoder recurrent critic"""
    used_elsewhere = """learning_rate learning_rate_schedule gamma max_gradient_norm normalize_advantages epochs overlap
        normalize_values reward_scale clip_rewards critic_warmup_env_steps batch_size fragment_length minibatch_size
        gae_lambda target_kl initial_std normalize_observations"""
    known = f"{followed} {left_to_autograd} {used_elsewhere}".split()
    assert {*PPOSettings.model_fields, *Model.model_fields} == set(known)


def test_ppo_with_no_hidden_layer():
    quick, _ = pair = twins("ppo", {}, {"hidden": []}, BOX, gym.Discrete(2))
    obs = {key: rows[None] for key, rows in observations(quick).items()}
    batch = PreparedBatch(obs, None, None, torch.randint(2, (1, ROWS, 1)).float(), -torch.rand(3, 1, ROWS))
    assert assert_trained_alike(pair, lambda ppo, metrics: metrics.add(**ppo._step(batch, torch.arange(ROWS))))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", [{"hidden": [16, 24]}, {"hidden": [8], "activation": "tanh"}, {"hidden": []}])
@pytest.mark.parametrize(("observation_space", "actions"), [(BOX, 1), (MIXED, 3)])
def test_sac(observation_space, actions, model, weighted):
    settings = {"tau": 0.3, "initialTemperature": 0.4, "replay": {"capacity": 8192}}
    quick, plain = pair = twins("sac", settings, model, observation_space, gym.Box(-1, 1, (actions,), np.float32))
    for sac in (quick, plain):
        sac.policy.actor.mlp.output.bias.data[-1] += 2  # so that some spreads are at their cap
    action, reward, discount = torch.rand(ROWS, actions) * 2 - 1, torch.randn(ROWS), torch.rand(ROWS)
    drawn = Transitions(observations(quick), action, reward, discount, observations(quick))
    weights = torch.rand(ROWS) if weighted else None
    assert assert_trained_alike(pair, lambda sac, metrics: sac.learn(drawn, weights, metrics).detach())


@pytest.mark.parametrize(
    "model", [{"activation": "elu"}, {"recurrent": {"type": "lstm", "size": 8}}, {"layerNorm": True}], ids=str
)
def test_other_models_keep_autograd(model):
    assert not is_on_fast_path(build_algorithm(job(model=model).spec, describe(BOX, BOX, "action_mask", {})))


def test_a_large_network_leaves_the_fast_path_and_its_gradient_is_joined_to_the_same_numbers(monkeypatch):
    spaces = describe(BOX, BOX, "action_mask", {})
    algorithm = build_algorithm(job(algorithm={"sac": {}}, model={"hidden": [1500, 1500]}).spec, spaces)
    assert not algorithm.stacked
    loss = algorithm.critics.forward(observations(algorithm), torch.randn(ROWS, 3)).square().mean()
    parts = torch.autograd.grad(loss, list(algorithm.critics.parameters()), retain_graph=True)
    monkeypatch.setattr(algorithm.optimiser, "descend", lambda gradient: gradient)
    assert torch.equal(algorithm.optimiser.step(loss), torch.cat([part.flatten() for part in parts]))


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_a_subclass_runs_the_reference_code(monkeypatch, name):
    own = type("Own", (ALGORITHMS[name],), {})
    monkeypatch.setattr("kuberl_trainer.registry.load_callable", lambda factory: own)
    spec = job(algorithm={name: {}, "custom": {"factory": "own:Own"}}).spec
    assert type(build_algorithm(spec, describe(BOX, BOX, "action_mask", {}))) is own
