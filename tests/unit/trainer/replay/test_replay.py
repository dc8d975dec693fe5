import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kuberl_trainer.algorithms.returns import n_step
from kuberl_trainer.fragment import following
from kuberl_trainer.hardware.devices import to_array
from kuberl_trainer.replay.buffer import ReplayBuffer
from kuberl_trainer.replay.priorities import SumTree
from tests.jobs import sampling_algorithm

LENGTH, GAMMA = 5, 0.5
REWARDS = [1, 2, 4, 8, 16]


def chain_sampler(ending="terminated", envs=3):
    environment = {"factory": "known:Chain", "kwargs": {"length": LENGTH, "ending": ending, "rewards": REWARDS}}
    return sampling_algorithm(environment=environment, rollout={"envsPerWorker": envs})[1]


def filled(samplers, lengths, capacity=1000, alpha=None):
    buffer = ReplayBuffer(samplers[0].env.spaces, capacity, alpha)
    for length in lengths:
        for sampler in samplers:
            buffer.add(sampler.sample(length).map(to_array))
    return buffer


def check_transitions(buffer, steps, ending, whole):
    drawn = buffer.transitions(np.flatnonzero(buffer.storage.acted), steps, GAMMA)
    starts, ends = drawn.obs["obs"][:, 0].astype(int), drawn.next_obs["obs"][:, 0].astype(int)
    for start, end, reward, discount in zip(starts, ends, drawn.reward, drawn.discount, strict=True):
        assert end == min(start + steps, LENGTH) if whole else start < end <= min(start + steps, LENGTH)
        assert reward == sum(GAMMA**index * each for index, each in enumerate(REWARDS[start:end]))
        assert discount == (0 if (end, ending) == (LENGTH, "terminated") else GAMMA ** (end - start))
    return len(starts)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    lengths=st.lists(st.integers(1, 7), min_size=1, max_size=12),
    capacity=st.integers(90, 400),
    steps=st.integers(1, 6),
    ending=st.sampled_from(["terminated", "truncated"]),
)
def test_n_step_returns_hold_across_fragments_workers_and_the_rings_end(lengths, capacity, steps, ending):
    buffer = filled([chain_sampler(ending), chain_sampler(ending)], lengths, capacity)
    assert check_transitions(buffer, steps, ending, whole=False) >= min(6 * sum(lengths), capacity / 2)


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_fragments_of_one_step_give_whole_returns_and_store_each_observation_once(ending):
    buffer = filled([chain_sampler(ending), chain_sampler(ending)], [1] * 10)
    assert check_transitions(buffer, 3, ending, whole=True) == 60
    assert len(buffer.storage) == 6 * (2 * (LENGTH + 1) + 1)


def test_a_lost_fragment_is_not_bridged():
    buffer = filled([sampler := chain_sampler()], [2])
    sampler.sample(1)
    buffer.add(sampler.sample(2).map(to_array))
    assert check_transitions(buffer, 5, "terminated", whole=False) == 12


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_workers_sum_the_same_returns_as_the_replay(ending):
    sampler = chain_sampler(ending)
    batch, buffer = sampler.sample(13), ReplayBuffer(sampler.env.spaces, 100)
    _, slots = buffer.storage.add(batch.map(to_array))
    drawn = buffer.transitions(slots.ravel(), 3, GAMMA)
    next_value = following(batch, batch.obs["obs"], batch.final_obs["obs"])[..., 0]
    summed = n_step(batch.reward, next_value, batch.terminated, batch.truncated, gamma=GAMMA, steps=3)
    np.testing.assert_allclose(summed.flatten(), drawn.reward + drawn.discount * drawn.next_obs["obs"][:, 0])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_sequences_run_through_episodes_and_say_how_each_row_was_reached(mode):
    environment = {"vectorFactory": "known:chains", "kwargs": {"mode": mode, "lengths": [3, 3, 3, 3]}}
    buffer = filled([sampling_algorithm(environment=environment, rollout={"envsPerWorker": 4})[1]], [2, 1, 5] * 20, 500)
    drawn = buffer.sequences(50, 12, np.random.default_rng(0))
    position = drawn.obs["obs"][..., 0]
    assert (drawn.first[1:] | (position[1:] == position[:-1] + 1)).all()
    assert drawn.first[0].all()
    assert drawn.first[position == 0].all()
    assert drawn.first[1:][position[1:] > 0].mean() < 0.1
    np.testing.assert_equal(drawn.terminated, position == 3)
    np.testing.assert_equal(drawn.reward, ~drawn.first)


def test_an_export_fits_a_ring_of_any_size():
    buffer = filled([chain_sampler()], [4] * 30, capacity=100, alpha=0.5)
    for capacity, copies in [(100, 1), (37, 1), (150, 2)]:
        other = ReplayBuffer(chain_sampler().env.spaces, capacity, 0.5)
        for _ in range(copies):
            other.extend(buffer.export())
        assert check_transitions(other, 3, "terminated", whole=False) > capacity / 2
        np.testing.assert_equal(other.tree.leaves[:capacity] > 0, other.storage.acted)


@pytest.mark.parametrize("alpha", [None, 0.6])
def test_draws_match_their_distribution(alpha):
    buffer, random = filled([chain_sampler()], [6] * 40, capacity=300, alpha=alpha), np.random.default_rng(0)
    slots = np.flatnonzero(buffer.storage.acted)
    errors = random.exponential(size=len(slots)) + 0.1
    if alpha:
        buffer.set_errors(slots, -errors)
    counts = np.bincount(np.concatenate([buffer.draw(4, random) for _ in range(5000)]), minlength=300)
    assert counts[slots].sum() == 20_000

    def surprise(power):
        """Pearson's statistic, in standard deviations above its mean."""
        expected = 20_000 * errors**power / (errors**power).sum()
        return (((counts[slots] - expected) ** 2 / expected).sum() - len(slots)) / np.sqrt(2 * len(slots))

    assert abs(surprise(alpha or 0)) < 4
    assert surprise((alpha or 0) + 0.25) > 8


def test_the_tree_never_finds_an_empty_slot():
    tree, slots = SumTree(5000), np.array([17, 18, 4000])
    tree.set(np.arange(5000), 1e30)
    tree.set(np.arange(5000), 0)
    tree.set(slots, np.array([1, 1e-20, 3]))
    assert tree.total == 4
    assert tree.find(np.array([0, 0.2499, 0.2501, np.nextafter(1, 0), 1])).tolist() == [17, 17, 4000, 4000, 4000]


def test_float64_observations_are_held_as_float32():
    assert filled([chain_sampler()], [1]).storage.arrays["obs"].dtype == np.float32
    assert torch.float32 == chain_sampler().sample(1).obs["obs"].dtype
