import numpy as np
import pytest
import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from torch import distributions

from kuberl_trainer.algorithms.base import Metrics
from kuberl_trainer.algorithms.sac import squashed_sample
from kuberl_trainer.common.errors import RunError
from kuberl_trainer.common.messages import ExplorationContext, split_shards, with_shards
from kuberl_trainer.replay.buffer import Transitions
from tests.jobs import build_algorithm, job, sampling_algorithm
from tests.threads import group_of, together

PENDULUM = {"id": "Pendulum-v1"}
MODEL = {"hidden": [16, 16], "normalizeObservations": False}


def agree(ours, theirs, pair_up, action):
    """Six updates on the same transitions and the same random numbers leave the same weights, targets included."""
    theirs.set_logger(Logger(None, []))
    pairs = [pair for own, their in pair_up for pair in zip(own, their, strict=True)]
    with torch.no_grad():
        for own, their in pairs:
            their.copy_(own.view_as(their))
    before = [own.detach().clone() for own, _ in pairs]
    for step in range(6):
        obs, next_obs = torch.randn(2, 32, *theirs.observation_space.shape)
        reward, terminated, taken = 3 * torch.randn(32), torch.rand(32) < 0.3, action()
        samples = ReplayBufferSamples(obs, taken, next_obs, terminated[:, None].float(), reward[:, None])
        theirs.replay_buffer.sample = lambda *_, samples=samples, **__: samples
        torch.manual_seed(step)
        theirs.train(gradient_steps=1, batch_size=32)
        if isinstance(theirs, stable_baselines3.DQN):
            theirs._on_step()  # where it moves its target network
        torch.manual_seed(step)
        ours.learn(Transitions({"obs": obs}, taken, reward, 0.99 * ~terminated, {"obs": next_obs}), None, Metrics())
        ours.clock.updates += 1
    for (own, their), start in zip(pairs, before, strict=True):
        assert (own - start).abs().max() > 1e-3
        torch.testing.assert_close(own.view_as(their), their, atol=1e-4, rtol=0)


def built(name, environment=PENDULUM, **settings):
    shared = {"learningRate": 0.01, "tau": 0.1, "maxGradientNorm": 1e9, "replay": {"capacity": 2000}}
    return sampling_algorithm(environment=environment, algorithm={name: shared | settings}, model=MODEL)


THEIRS = {
    "learning_rate": 0.01,
    "tau": 0.1,
    "buffer_size": 10,
    "policy_kwargs": {"net_arch": [16, 16]},
    "device": "cpu",
}


def parameters(*pairs):
    return [(own.parameters(), their.parameters()) for own, their in pairs]


def test_dqn_agrees_with_stable_baselines3():
    ours, _ = built("dqn", {"id": "CartPole-v1"}, double=False, dueling=False)
    theirs = stable_baselines3.DQN("MlpPolicy", "CartPole-v1", target_update_interval=1, max_grad_norm=1e9, **THEIRS)
    pairs = parameters((ours.policy.values, theirs.q_net), (ours.target, theirs.q_net_target))
    agree(ours, theirs, pairs, lambda: torch.randint(2, (32, 1)).float())


@pytest.mark.parametrize("td3", [False, True])
def test_ddpg_and_td3_agree_with_stable_baselines3(td3):
    ours, _ = built("ddpg", **({"twinCritics": True, "policyDelay": 2, "targetNoise": 0.2} if td3 else {}))
    kind = stable_baselines3.TD3 if td3 else stable_baselines3.DDPG
    theirs = kind("MlpPolicy", "Pendulum-v1", **THEIRS | {"policy_kwargs": {"net_arch": [16, 16]}})
    pairs = parameters(
        (ours.policy.actor, theirs.actor),
        (ours.critics, theirs.critic),
        (ours.target_actor, theirs.actor_target),
        (ours.target_critics, theirs.critic_target),
    )
    agree(ours, theirs, pairs, lambda: torch.rand(32, 1) * 2 - 1)


def test_sac_agrees_with_stable_baselines3():
    ours, _ = built("sac")
    theirs = stable_baselines3.SAC("MlpPolicy", "Pendulum-v1", **THEIRS)
    output, actor = ours.policy.actor.mlp.output, theirs.actor
    pairs = [
        *parameters((ours.policy.actor.mlp.hidden, actor.latent_pi), (ours.critics, theirs.critic)),
        *parameters((ours.target_critics, theirs.critic_target)),
        ([output.weight[:1], output.bias[:1]], actor.mu.parameters()),
        ([output.weight[1:], output.bias[1:]], actor.log_std.parameters()),
        ([ours.temperature.log], [theirs.log_ent_coef]),
    ]
    agree(
        ours,
        theirs,
        [([own.detach() for own in owns], their) for owns, their in pairs],
        lambda: torch.rand(32, 1) * 2 - 1,
    )


def test_squashed_densities_are_right_and_stay_finite_at_the_bounds():
    outputs = torch.randn(100, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) / 2
    action, log_prob = squashed_sample(outputs)
    squashed = distributions.TransformedDistribution(
        distributions.Normal(outputs[:, :2], outputs[:, 2:].exp()), distributions.TanhTransform()
    )
    torch.testing.assert_close(log_prob, squashed.log_prob(action).sum(1), atol=1e-5, rtol=0)
    assert squashed_sample(torch.tensor([[50.0, 0.0]]))[1].isfinite().all()


@pytest.mark.parametrize(
    ("double", "mask", "target"), [(False, [1, 1, 1, 1], 40), (True, [1, 1, 1, 1], 10), (True, [0, 1, 1, 1], 30)]
)
def test_double_dqn_chooses_with_one_network_values_with_the_other_and_heeds_the_mask(double, mask, target):
    dqn, _ = built("dqn", {"factory": "puzzles:Masked", "kwargs": {"where": "info"}}, double=double, dueling=False)
    for network, values in ((dqn.policy.values, [3.0, 0, 2, 1]), (dqn.target, [10.0, 20, 30, 40])):
        network.mlp.output.weight.data.zero_()
        network.mlp.output.bias.data.copy_(torch.tensor(values))
    obs = {"obs": torch.zeros(1, dtype=torch.int64), "mask": torch.tensor([mask], dtype=torch.bool)}
    assert dqn.learn(Transitions(obs, torch.ones(1, 1), torch.zeros(1), torch.ones(1), obs), None, Metrics()) == target


def test_the_ladder_stays_whole_as_workers_come_and_go():
    policy = built("dqn", {"id": "CartPole-v1"}, replay={"prioritized": True})[0].policy

    def rates(workers, env_steps=0):
        for worker in range(workers):
            policy.exploration_context = ExplorationContext(worker, workers, env_steps)
            yield policy.epsilon

    assert list(rates(2)) == pytest.approx([0.4, 0.4**8])
    assert list(rates(8)) == pytest.approx([0.4**power for power in range(1, 9)])
    assert [next(rates(1, steps)) for steps in (0, 10_000, 10**6)] == pytest.approx([1, 0.525, 0.05])


@pytest.mark.parametrize(
    ("noise", "correlation", "spread"), [("gaussian", 0, 0.05), ("ornsteinUhlenbeck", 0.85, 0.095)]
)
def test_noise_has_the_scale_and_the_drift_asked_for(noise, correlation, spread):
    _, sampler = built("ddpg", exploration={"noise": noise, "scale": 0.05})
    sampler.policy.exploration_context = ExplorationContext(env_steps=10**6)
    for parameter in sampler.policy.parameters():
        parameter.data.zero_()
    action = sampler.sample(1000).action[..., 0]
    assert action.std().item() == pytest.approx(spread, rel=0.1)
    assert np.corrcoef(action[1:].flatten(), action[:-1].flatten())[0, 1] == pytest.approx(correlation, abs=0.05)


@pytest.mark.parametrize(("name", "environment"), [("dqn", {"id": "CartPole-v1"}), ("ddpg", PENDULUM)])
def test_workers_first_priorities_are_the_errors_that_the_learner_would_find(name, environment):
    algorithm, sampler = built(name, environment, nStep=3, rewardScale=0.5, replay={"prioritized": True, "alpha": 1})
    algorithm.ingest(sampler.sample(210))
    slots = np.flatnonzero(algorithm.replay.storage.acted)
    errors = algorithm.learn(algorithm.uploaded(algorithm.replay.transitions(slots, 3, 0.99)), None, Metrics())
    np.testing.assert_allclose(algorithm.replay.tree.leaves[slots], errors.detach().abs(), atol=1e-4)


def ranks_with_replay(count, **replay):
    algorithm = {"sac": {"learningStarts": 16, "replay": {"capacity": 4000} | replay}}
    spec = job(environment=PENDULUM, algorithm=algorithm, model=MODEL, learner={"ranksPerPod": count}).spec
    sampler = built("sac")[1]
    return [build_algorithm(spec, sampler.env.spaces, collectives) for collectives in group_of(count)], sampler


def test_importance_weights_undo_each_steps_chance_over_all_ranks():
    ranks, sampler = ranks_with_replay(2, prioritized=True, alpha=1, beta=1)
    for rank, errors in zip(ranks, ([1] * 8, [1] * 4 + [9] * 4), strict=True):
        rank.ingest(sampler.sample(1))
        rank.replay.set_errors(np.flatnonzero(rank.replay.storage.acted), np.array(errors, float))
    weights = together(lambda rank: rank._weights(np.flatnonzero(rank.replay.storage.acted)), ranks)
    # The chances are 1/16 on the first rank, and 1/80 and 9/80 on the second.
    np.testing.assert_allclose(weights, [[1 / 5] * 8, [1] * 4 + [1 / 9] * 4], rtol=1e-4)


def test_a_stored_replay_passes_from_two_ranks_to_one():
    ranks, sampler = ranks_with_replay(2, saveInCheckpoints=True)
    for rank, length in zip(ranks, (3, 5), strict=True):
        rank.ingest(sampler.sample(length))
    (alone,), _ = ranks_with_replay(1, saveInCheckpoints=True)
    alone.load_shards(split_shards(with_shards({}, [rank.shard() for rank in ranks]))[1])

    def rewards(*holders):
        return sorted(
            np.concatenate([each.replay.storage.arrays["reward"][each.replay.storage.acted] for each in holders])
        )

    assert rewards(alone) == rewards(*ranks)
    assert len(rewards(alone)) == 64


def test_targets_can_move_by_environment_steps():
    ddpg, sampler = built("ddpg", tau=1.0, targetUpdateEveryEnvSteps=500)
    ddpg.ingest(sampler.sample(32))
    copied = []
    for ddpg.clock.env_steps in (499, 500, 999, 1200):
        ddpg.train(1)
        copied.append(all(map(torch.allclose, ddpg.target_critics.parameters(), ddpg.critics.parameters())))
    assert copied == [False, True, False, True]


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("sac", "unbounded box", "sac needs bounded actions, and action has an infinite bound"),
        ("ddpg", "unbounded box", "ddpg needs bounded actions"),
        ("sac", "tuple", r"sac needs Box actions, and action\[1\] is discrete"),
        ("dqn", "multi-discrete", r"dqn needs one Discrete action, not action: discrete \[3, 2\]"),
    ],
)
def test_a_space_that_an_algorithm_cannot_act_in_is_named(name, kind, words):
    with pytest.raises(RunError, match=words) as caught:
        built(name, {"factory": "puzzles:Act", "kwargs": {"kind": kind}})
    assert not caught.value.retryable
