"""What a user's algorithm holds outside its module attributes is in checkpoints, and weightsOnly changes no class."""

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym
from torch import nn
from torch.optim import SGD, Adam
from torch.optim.lr_scheduler import LambdaLR, MultiStepLR, ReduceLROnPlateau

from kuberl_api.plan import make_plan
from kuberl_trainer.algorithms.ppo import PPO
from kuberl_trainer.common.messages import RestoreOptions
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.envs.spaces import describe
from kuberl_trainer.inference.load import open_policy
from kuberl_trainer.learner.learner import Learner
from tests.jobs import job, small, train_serially

BOX = gym.Box(-1, 1, (3,))
SPACES = describe(BOX, BOX, "action_mask", {})


class Helper:
    def __init__(self):
        self.network = nn.Linear(2, 1)
        self.optimiser = SGD(self.network.parameters(), 0.1, momentum=0.9)


class Holder(PPO):
    def __init__(self, settings, setup, rate=0.1):
        super().__init__(settings, setup)
        self.head = nn.Linear(2, 1)
        self.head.optimiser = Adam(self.head.parameters(), rate)
        self.ensemble, self.helper = [nn.Linear(2, 1), nn.Linear(2, 1)], Helper()
        self.log_alpha = torch.zeros(1, requires_grad=True)
        self.optimisers = {
            "ensemble": Adam(nn.ModuleList(self.ensemble).parameters(), rate),
            "alpha": Adam([self.log_alpha], rate),
        }
        self.schedulers = (
            MultiStepLR(self.head.optimiser, [2, 5]),
            LambdaLR(self.optimisers["ensemble"], lambda step: np.cos(step / 20)),
        )
        self.plateau = ReduceLROnPlateau(self.optimisers["alpha"], patience=3)

    def own_step(self):
        networks = self.head, *self.ensemble, self.helper.network
        outputs = torch.cat([self.log_alpha, *(network(torch.ones(2)) for network in networks)])
        (outputs - 3).square().sum().backward()
        for optimiser in (self.head.optimiser, *self.optimisers.values(), self.helper.optimiser):
            optimiser.step()
            optimiser.zero_grad()
        for scheduler in self.schedulers:
            scheduler.step()
        self.plateau.step(1.0)
        return outputs.tolist()

    def train(self, updates):
        self.own_step()
        return super().train(updates)


def holder(**kwargs):
    return small("ppo") | {"custom": {"factory": f"{__name__}:Holder", "kwargs": kwargs}}


def rank_of(algorithm, *state, spaces=SPACES):
    spec, rank = job(algorithm=algorithm).spec, Learner(Slot("learner", 0))
    rank.start(spec, 0, 0)
    rank.build(make_plan(spec), spaces, *state or [None])
    return rank


@pytest.mark.parametrize("steps", [0, 3])
def test_optimisers_schedulers_and_containers_go_on_as_if_the_run_had_not_stopped(steps):
    original = rank_of(holder())
    for _ in range(steps):
        original._loop.algorithm.own_step()
    resumed = rank_of(holder(), original.snapshot())
    ours, theirs = ([each._loop.algorithm.own_step() for _ in range(6)] for each in (original, resumed))
    assert ours == theirs
    assert not resumed._notices


class Collector(PPO):
    def __init__(self, settings, setup):
        super().__init__(settings, setup)
        self.scaler = torch.amp.GradScaler("cpu", init_scale=8)
        self.parameters = [nn.Parameter(torch.zeros(1)) for _ in range(1024)]


def test_a_gradient_scaler_and_the_longest_list_are_restored():
    algorithm = small("ppo") | {"custom": {"factory": f"{__name__}:Collector"}}
    original = rank_of(algorithm)
    collector = original._loop.algorithm
    collector.parameters[-1].data.fill_(5)
    collector.scaler.scale(torch.ones(1))
    collector.scaler.update(2.0)
    resumed = rank_of(algorithm, original.snapshot())._loop.algorithm
    assert (resumed.scaler.get_scale(), resumed.parameters[-1].item()) == (2, 5)


def test_a_checkpoint_without_them_resumes_with_a_note():
    state = {key: array for key, array in rank_of(holder()).snapshot().items() if not key.startswith("held/")}
    state["head.bias"] = np.float32([7])
    resumed = rank_of(holder(), state)
    assert resumed._loop.algorithm.head.bias.item() == 7
    assert "head.optimiser" in resumed._notices["StateNotRestored"]


def test_a_new_run_with_other_kwargs_keeps_the_moments_and_takes_its_own_rates(tmp_path):
    train_serially(tmp_path / "first", algorithm=holder(), stop={"envSteps": 128})
    source = {"resumeFrom": {"path": str(tmp_path / "first")}}
    train_serially(tmp_path / "second", algorithm=holder(rate=0.5), checkpoint=source, stop={"envSteps": 256})
    first, second = (
        rank_of(holder(), stored.state, spaces=stored.metadata.spaces)._loop.algorithm.optimisers["alpha"]
        for stored in (open_policy(tmp_path / name).checkpoint for name in ("first", "second"))
    )
    steps = [state["step"].item() for optimiser in (first, second) for state in optimiser.state.values()]
    assert 0 < steps[0] < steps[1]
    assert (first.param_groups[0]["lr"], second.param_groups[0]["lr"]) == (0.1, 0.5)


def test_a_new_learning_rate_restarts_its_own_schedules(tmp_path):
    def schedule_steps(name, algorithm, **spec):
        train_serially(tmp_path / name, algorithm=algorithm, **spec)
        stored = open_policy(tmp_path / name).checkpoint
        return rank_of(holder(), stored.state, spaces=stored.metadata.spaces)._loop.algorithm.schedulers[0].last_epoch

    first = schedule_steps("first", holder(), stop={"updates": 2})
    spec = {"checkpoint": {"resumeFrom": {"path": str(tmp_path / "first")}}, "stop": {"updates": 4}}
    kept = schedule_steps("kept", holder(), **spec)
    restarted = schedule_steps("restarted", holder() | small("ppo", learningRate=0.01), **spec)
    assert 0 < restarted < kept
    assert first < kept


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_weights_only_keeps_the_fast_path(name):
    state = {
        key: np.asarray(array + 1)
        for key, array in rank_of(small(name)).snapshot().items()
        if key.startswith("policy.")
    }
    started = rank_of(small(name), state, RestoreOptions(weights_only=True))
    assert started._loop.algorithm.stacked or started._loop.algorithm.native
    np.testing.assert_equal({key: started.snapshot()[key] for key in state}, state)


@pytest.mark.parametrize("name", ["ppo", "appo", "sac", "dreamerv3"])
def test_a_built_in_algorithm_stores_nothing_beyond_its_modules(name):
    rank = rank_of(small(name))
    assert list(rank.snapshot()) == list(rank._loop.algorithm.state_dict())
