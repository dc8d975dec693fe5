"""Environments from other packages train with no glue."""

import pytest
import torch

from tests.jobs import sampling_algorithm, train_serially

ENVPOOL = {"vectorFactory": "kuberl_trainer.adapters.envpool:EnvPool", "kwargs": {"id": "CartPole-v1"}}


@pytest.mark.parametrize(
    "environment",
    [{"id": "Blackjack-v1"}, {"id": "Taxi"}, {"id": "LunarLander-v3"}, {"id": "Hopper-v5"}, ENVPOOL],
    ids=lambda environment: environment.get("id", "EnvPool"),
)
def test_trains_and_is_evaluated(tmp_path, environment):
    report = train_serially(
        tmp_path,
        environment=environment,
        algorithm={"ppo": {"batchSize": 512, "epochs": 1}},
        rollout={"envsPerWorker": 2},
        evaluation={"episodes": 2, "maxEpisodeSteps": 50},
        stop={"envSteps": 1024},
    )
    assert (report.phase, report.env_steps, report.evaluation.episodes) == ("Succeeded", 1024, 2), report.message
    assert report.mean_return is not None


def test_envpool_is_seeded_and_its_resets_are_not_steps():
    first, again, other = (sampling_algorithm(environment=ENVPOOL, seed=seed)[1].sample(100) for seed in (0, 0, 1))
    assert torch.equal(first.obs["obs"], again.obs["obs"])
    assert len({tuple(row) for batch in (first, other) for row in batch.obs["obs"][0].tolist()}) == 16
    assert first.terminated.any()
    assert first.reward.unique().tolist() == [1]


def test_atari_learns_from_signs_and_reports_whole_games():
    impala, sampler = sampling_algorithm(
        environment={"id": "ALE/SpaceInvaders-v5"},
        algorithm={"impala": {"clipRewards": True, "batchSize": 32}},
        rollout={"envsPerWorker": 1},
    )
    batches = []
    while not sampler.env.tally.episodes:
        batches.append(sampler.sample(32))
    frames = batches[0].obs["obs"]
    assert (frames.dtype, frames.shape) == (torch.uint8, (33, 1, 4, 84, 84))
    assert torch.cat([impala.rewards(batch) for batch in batches]).unique().tolist() == [0, 1]
    reward, ended = (
        torch.cat([getattr(batch, name) for batch in batches]).flatten() for name in ("reward", "terminated")
    )
    assert sampler.env.tally.recent_returns == [reward[: ended.nonzero()[0, 0] + 1].sum()]
    assert reward.max() >= 5
    impala.ingest(batches[0])
    impala.train(1)
    assert impala.clock.updates == 1
