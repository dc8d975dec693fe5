"""Whole updates and simulators' steps, replayed from their traces. Nothing is compiled, so results must be exact."""

from math import inf

import pytest
import torch

from kuberl_trainer import registry
from kuberl_trainer.algorithms.ppo import PPO
from kuberl_trainer.common.messages import ExplorationContext
from kuberl_trainer.hardware.capture import CapturedFunction, on_host
from kuberl_trainer.hardware.compile import EAGER, Compiler
from kuberl_trainer.hardware.devices import HOST
from tests.devices.environments import Drift
from tests.jobs import sampling_algorithm, small, trained
from tests.robot_jobs import ROBOT_JOBS

UPDATES = 24
PENDULUM = {"id": "Pendulum-v1"}
SCHEDULES = dict.fromkeys(("learningRateSchedule", "clipRangeSchedule", "entropyCoefficientSchedule"), "linear")
PRIORITIES = {"capacity": 8192, "prioritized": True}
JOBS = ROBOT_JOBS | {
    "schedules": {"algorithm": small("ppo", entropyCoefficient=0.1, **SCHEDULES)},
    "an adaptive rate": {"algorithm": small("ppo", targetKl=1e-4, learningRateSchedule="adaptive")},
    "episodes that end at any step": {"algorithm": small("impala"), "model": {"recurrent": {"size": 4}}},
    "a penalty that adapts": {"algorithm": small("appo", targetKl=1e-6, targetUpdateEveryBatches=2)},
    "rare target updates": {"algorithm": small("dqn", targetUpdateEveryEnvSteps=200, replay=PRIORITIES)},
    "a delayed actor": {
        "environment": PENDULUM,
        "algorithm": small("ddpg", policyDelay=2, targetUpdateEveryEnvSteps=200),
    },
}


class Replays:
    """A compiler that leaves each trace as it is, and counts its runs."""

    def __init__(self, monkeypatch):
        self.count, self.warnings = 0, []
        self.compiler = Compiler(HOST, lambda reason, message: self.warnings.append(message))
        monkeypatch.setattr(torch, "compile", self._compile)
        monkeypatch.setattr(registry, "FAST_PATHS", {})  # they round differently

    def _compile(self, function, backend):
        def run(*args, **kwargs):
            self.count += isinstance(getattr(function, "__self__", None), torch.fx.GraphModule)
            return function(*args, **kwargs)

        return run


@pytest.fixture
def replays(monkeypatch):
    return Replays(monkeypatch)


def assert_trained_alike(replays, **spec):
    (captured, means), (eager, eager_means) = trained(UPDATES, replays.compiler, **spec), trained(UPDATES, **spec)
    torch.testing.assert_close(captured.state_dict(), eager.state_dict(), rtol=1e-4, atol=1e-5)
    assert means == pytest.approx(eager_means, rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("case", JOBS)
def test_replayed_updates_give_the_same_weights_and_metrics(case, replays):
    assert_trained_alike(replays, **JOBS[case])
    assert replays.warnings == []
    assert replays.count >= UPDATES / 2


def test_a_setting_that_is_edited_reaches_the_update(replays):
    def edit(algorithm):
        if algorithm.clock.updates == UPDATES / 2:
            algorithm.change_settings(algorithm.settings.model_copy(update={"value_coefficient": 50.0}))

    assert_trained_alike(replays, algorithm=small("ppo"), before_update=edit)
    assert replays.count == UPDATES - 6


class Annealed(PPO):
    def losses(self, batch, indices):
        loss, terms = super().losses(batch, indices)
        return loss + terms["entropy"] * self.clock.updates, terms


class WronglyCapturable(Annealed):
    capturable = True


class Capturable(PPO):
    capturable = True

    def losses(self, batch, indices):
        loss, terms = super().losses(batch, indices)
        return loss + terms["approx_kl"], terms


@pytest.mark.parametrize(
    ("kind", "count", "notes"), [(Annealed, 0, 0), (WronglyCapturable, 0, 1), (Capturable, UPDATES - 3, 0)]
)
def test_a_subclass_is_captured_only_if_it_allows_that_and_repeats_itself(kind, count, notes, replays):
    assert_trained_alike(replays, algorithm=small("ppo") | {"custom": {"factory": f"{__name__}:{kind.__name__}"}})
    assert (replays.count, len(replays.warnings)) == (count, notes)


DRONES = ROBOT_JOBS["fastsac"]["environment"] | {"kwargs": {"noise": 1}}
CART_POLE = {"vectorFactory": "tensor_cartpole:TensorCartPole", "kwargs": {"max_steps": 7}}
ACTING = {
    "ppo": {"environment": CART_POLE, "algorithm": small("ppo"), "model": {"recurrent": {"size": 4}}},
    "dqn": {"environment": CART_POLE, "algorithm": small("dqn", exploration={"decayEnvSteps": 300})},
    "sac": {"environment": DRONES, "algorithm": small("sac")},
    "ddpg": {"environment": DRONES, "algorithm": small("ddpg", exploration={"noise": "ornsteinUhlenbeck"})},
    "dreamerv3": {"environment": CART_POLE, "algorithm": small("dreamerv3")},
}


def fragments(compiler, edit=lambda env: None, deadline=inf, **spec):
    """Four fragments of 16 steps. The last two come after the warm-up, new weights and the edit."""
    algorithm, sampler = sampling_algorithm(compiler, **spec)
    found = []
    for index in range(4):
        algorithm.policy.exploration_context = ExplorationContext(env_steps=10**6 * (index >= 2))
        if index == 2:
            sampler.set_weights(algorithm.policy.flat_weights() * 1.1, 1)
            edit(sampler.env)
        while (fragment := sampler.sample(16, deadline)) is None:
            pass
        found.append({name: value for name, value in vars(fragment).items() if name not in ("span", "policy")})
    return found


@pytest.mark.parametrize("deadline", [inf, 0])
@pytest.mark.parametrize("name", ACTING)
def test_replayed_steps_give_the_same_fragments(name, deadline, replays):
    torch.testing.assert_close(
        fragments(replays.compiler, deadline=deadline, **ACTING[name]), fragments(EAGER, **ACTING[name])
    )
    assert replays.warnings == []
    assert replays.count >= 64 - 6


def test_an_attribute_that_is_set_reaches_the_simulator(replays):
    def shorten(env):
        env.set_attributes({"max_steps": 2})

    captured = fragments(replays.compiler, shorten, **ACTING["ppo"])
    torch.testing.assert_close(captured, fragments(EAGER, shorten, **ACTING["ppo"]))
    assert (captured[-1]["truncated"].float().mean(), replays.count) == (0.5, 64 - 6)


class WronglyCapturableDrift(Drift):
    capturable = True


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"vectorFactory": f"{__name__}:WronglyCapturableDrift"}, "two calls differed"),
        (DRONES | {"infoMetrics": ["speed"]}, "infoMetrics"),
        ({"vectorFactory": "tests.devices.environments:Drift"}, None),
    ],
)
def test_a_simulator_that_cannot_be_replayed_runs_as_it_is(environment, cause, replays):
    spec = {"environment": environment, "algorithm": small("sac")}
    torch.testing.assert_close(fragments(replays.compiler, **spec), fragments(EAGER, **spec))
    assert (replays.count, [cause in message for message in replays.warnings]) == (0, [True] if cause else [])


def test_a_curriculum_that_keeps_changing_the_graph_ends_the_capture(replays):
    _, sampler = sampling_algorithm(replays.compiler, **ACTING["ppo"])
    for max_steps in range(2, 20):
        sampler.env.set_attributes({"max_steps": max_steps})
        sampler.sample(4)
    assert replays.count == 16
    assert "it was compiled 16 times" in replays.warnings[0]


def test_a_draw_whose_range_changes_in_python_is_noticed(replays):
    bounds, random = iter(range(6)), torch.Generator()
    captured = CapturedFunction(
        lambda: torch.randint(low := next(bounds), low + 1, (), generator=random), replays.compiler
    )
    assert [captured(()).item() for _ in range(6)] == list(range(6))
    assert "two calls differed" in replays.warnings[0]


def test_a_draw_that_depends_on_a_tensor_is_not_replayed(replays):
    chance, random = torch.zeros(()), torch.Generator()
    captured = CapturedFunction(lambda: torch.bernoulli(chance, generator=random), replays.compiler)
    assert [(chance.fill_(step % 2), captured(()))[1].item() for step in range(6)] == [0, 1] * 3
    assert "both a tensor and a generator" in replays.warnings[0]


def add_sum_as_number(total, values):
    total.add_(values.sum().item())


def add_positives(total, values):
    total.add_(values[values > 0].sum())


def add_from_list(total, values):
    total.add_(torch.tensor(values.tolist()).sum())


@pytest.mark.parametrize(
    ("update", "cause"),
    [(add_sum_as_number, "values in Python"), (add_positives, "makes a shape"), (add_from_list, "from Python data")],
)
def test_an_update_that_depends_on_values_runs_as_it_is_with_a_note(update, cause, replays):
    total = torch.zeros(())
    captured = CapturedFunction(lambda values: update(total, values), replays.compiler)
    for step in range(8):
        captured((), torch.full((2,), float(step // 4)))
    assert (total.item(), replays.count) == (8, 0)
    [message] = replays.warnings
    assert "the update is not captured as one graph" in message
    assert cause in message


def test_a_tensor_that_is_replaced_between_updates_is_noticed(replays):
    state = {"total": torch.zeros(())}
    captured = CapturedFunction(lambda value: state.update(total=state["total"] + value), replays.compiler)
    for _ in range(8):
        captured((), torch.ones(()))
    assert state["total"].item() == 8
    assert "two calls differed" in replays.warnings[0]


def test_results_and_host_actions_are_those_of_each_call(replays):
    def update(values):
        on_host(lambda: calls.append(len(calls)))
        return torch.ones(1).add_(values.mul_(2))

    calls, values, captured = [], torch.zeros(1), CapturedFunction(update, replays.compiler)
    results = [captured((), values.add_(1) if step % 2 else values) for step in range(8)]
    assert torch.cat(results).tolist() == [1, 3, 3, 5, 5, 7, 7, 9]
    assert (calls, replays.count) == (list(range(8)), 5)


def test_shapes_that_keep_changing_end_the_capture(replays):
    captured = CapturedFunction(torch.sum, replays.compiler)
    assert [captured((), torch.ones(size)).item() for size in range(20)] == list(range(20))
    [message] = replays.warnings
    assert "more than 16 forms" in message
