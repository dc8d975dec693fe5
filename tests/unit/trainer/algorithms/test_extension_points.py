"""The extension points that docs/concepts/architecture.md lists, each used as a new feature would use it."""

from dataclasses import replace
from itertools import cycle

import gymnasium
import numpy as np
import pytest
import torch

from kuberl_api.plan import make_plan
from kuberl_trainer import registry
from kuberl_trainer.algorithms.base import Algorithm, Clock, Metrics, Setup
from kuberl_trainer.algorithms.optimiser import FlatAdam
from kuberl_trainer.algorithms.state import finite_state, load_state
from kuberl_trainer.common.messages import TrainRequest
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.envs.build import build_envs
from kuberl_trainer.hardware.collectives import Collectives
from kuberl_trainer.hardware.devices import HOST
from kuberl_trainer.learner.collectors import Collector, LocalCollector
from kuberl_trainer.learner.learner import Learner
from kuberl_trainer.learner.loop import TrainingLoop
from kuberl_trainer.models.actor_critic import Critic
from tests.jobs import CONTINUOUS_ONLY, ON_POLICY, ONLINE, job, sampling_algorithm, small


class Lottery(gymnasium.Env):
    """Pays the number under `prize`, which stays the same until a time limit. `noise` says nothing about it."""

    observation_space = gymnasium.spaces.Dict({key: gymnasium.spaces.Box(-1, 1, (1,)) for key in ("noise", "prize")})
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.prize, self.steps = self.np_random.choice([-1.0, 1.0]), 0
        return self.observe(), {}

    def observe(self):
        return {"noise": np.float32(self.np_random.uniform(-1, 1, 1)), "prize": np.float32([self.prize])}

    def step(self, action):
        self.steps += 1
        return self.observe(), self.prize, False, self.steps == 2, {}


def setup_of(spec, spaces):
    return Setup(spaces, spec.model, make_plan(spec), HOST, Collectives(), Clock(), spec.seed)


def run_updates(algorithm, collector, updates):
    algorithm.clock.updates_budget = updates
    result = TrainingLoop(algorithm).advance(collector, 60, None)
    assert result.updates == updates
    return result


@pytest.mark.parametrize("name", ON_POLICY)
def test_a_critic_can_read_what_the_policy_does_not(name):
    class Privileged(registry.ALGORITHMS[name]):
        @classmethod
        def make_policy(cls, settings, model, spaces):
            return super().make_policy(
                settings, model, spaces.model_copy(update={"observation": spaces.observation[:1]})
            )

        def make_critic(self):
            return Critic(1, self.setup.spaces, self.setup.model)

        def critic_input(self, features, obs):
            return obs["obs.prize"]

    settings = small(name, gamma=0.5, learningRate=0.01)
    spec = job(environment={"factory": f"{__name__}:Lottery"}, algorithm=settings, model={"hidden": [8]}).spec
    env = build_envs(spec.environment, 8, 0, HOST)
    algorithm = Privileged(spec.algorithm.settings, setup_of(spec, env.spaces))
    run_updates(algorithm, LocalCollector(algorithm, env, None), 120)
    # The values are 1 / (1 - gamma) only if the time limit bootstraps from the final observation's prize.
    assert algorithm.critic.value(torch.tensor([[-1.0], [1.0]])).tolist() == pytest.approx([-2, 2], abs=0.2)
    assert algorithm.policy.act({"obs.noise": torch.zeros(1, 1)}, torch.zeros(1, 0), None, False).action.shape == (1, 1)


class Stored(Collector):
    """Gives the same fragments again and again."""

    def __init__(self, algorithm, fragments):
        super().__init__(algorithm)
        self.fragments = cycle(fragments)

    def collect(self, timeout):
        while self.algorithm.room() > 0:
            self.algorithm.ingest(next(self.fragments))


def test_stored_fragments_can_replace_the_samplers():
    chain = {"factory": "known:Chain", "kwargs": {"length": 1, "rewards": [3.0]}}
    algorithm, sampler = sampling_algorithm(environment=chain, algorithm=small("dqn", learningRate=0.02))
    fragments = sampler.sample_all(16)
    run_updates(algorithm, Stored(algorithm, fragments), 150)
    obs = algorithm.policy.normalizer({"obs": fragments[0].obs["obs"][0]})
    assert algorithm.policy.best_value(obs).tolist() == pytest.approx([3] * fragments[0].width, abs=0.2)


class Named(Algorithm):
    """Several algorithms as one. A fragment's extras name the one that it is for."""

    takes_uneven_fragments = True
    make_policy = None

    def __init__(self, parts, setup):
        super().__init__(None, setup)
        self.parts = parts

    def modules(self):
        return torch.nn.ModuleDict({name: part.modules() for name, part in self.parts.items()})

    def room(self):
        return max(part.room() for part in self.parts.values())

    def ingest(self, fragment):
        (name,) = fragment.extras.keys() & self.parts.keys()
        self.parts[name].ingest(fragment)

    def ready(self):
        return min(part.ready() for part in self.parts.values())

    def train(self, updates):
        metrics = Metrics()
        for part in self.parts.values():
            metrics.absorb(part.train(updates))
        self.clock.updates += updates
        self.steps_used = sum(part.steps_used for part in self.parts.values())
        self.version += 1
        return metrics


def test_algorithms_with_their_own_spaces_and_models_can_train_and_resume_as_one():
    def build():
        cart = sampling_algorithm(algorithm=small("dqn"), model={"hidden": [8]})
        pendulum = sampling_algorithm(environment={"id": "Pendulum-v1"}, algorithm=small("sac"), model={"hidden": [4]})
        both = Named({"cart": cart[0], "pendulum": pendulum[0]}, replace(cart[0].setup, clock=Clock()))
        return both, {"cart": cart[1], "pendulum": pendulum[1]}

    (trained, samplers), (resumed, _) = build(), build()
    fragments = [
        replace(fragment, extras={name: fragment.reward})
        for name, sampler in samplers.items()
        for fragment in sampler.sample_all(16)
    ]
    run_updates(trained, Stored(trained, fragments), 5)
    for name, part in trained.parts.items():
        assert not part.policy.flat_weights().equal(resumed.parts[name].policy.flat_weights())
    load_state(resumed, finite_state(trained))
    for name, part in trained.parts.items():
        assert part.policy.flat_weights().equal(resumed.parts[name].policy.flat_weights())
        assert resumed.parts[name].optimiser.steps == 5


@pytest.mark.parametrize("name", ONLINE)
def test_a_learning_rate_can_change_between_two_requests(name):
    rates = ["learningRate", "worldModelLearningRate", "actorLearningRate", "criticLearningRate"]

    def spec_with(rate, updates):
        environment = {"id": "Pendulum-v1" if name in CONTINUOUS_ONLY else "CartPole-v1"}
        settings = small(name, **dict.fromkeys(rates, rate))
        return job(environment=environment, algorithm=settings, stop={"updates": updates}).spec

    def rates_after(spec):
        learner.advance(TrainRequest(spec, 60, None, make_plan(spec).fragment_length, None, samples_itself=True))
        optimisers = [each for each in vars(learner._loop.algorithm).values() if isinstance(each, FlatAdam)]
        return {optimiser.learning_rate.item() for optimiser in optimisers}

    first, learner = spec_with(2**-10, updates=2), Learner(Slot("learner", 0))
    learner.start(first, 0, 0)
    learner.build(make_plan(first), learner.spaces(), None)
    assert rates_after(first) == {2**-10}
    assert rates_after(spec_with(2**-12, updates=4)) == {2**-12}
