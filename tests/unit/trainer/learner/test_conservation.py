"""Every step that an environment takes is trained on, or counted as dropped."""

from collections import Counter
from concurrent.futures import Future
from importlib import import_module

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuberl_trainer.common.messages import WorkerApi
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.common.user_code import make_importable
from kuberl_trainer.envs.build import build_envs
from kuberl_trainer.hardware.devices import HOST
from kuberl_trainer.learner import collectors
from kuberl_trainer.learner.loop import TrainingLoop
from kuberl_trainer.local.serial import SerialHandle
from kuberl_trainer.replay.storage import NO_SLOT
from tests.jobs import CONTINUOUS_ONLY, ON_POLICY, ONLINE, TOYS, build_algorithm, curve_of, job, small, train_serially

make_importable(str(TOYS))
TAKEN = import_module("contracts").TAKEN
KINDS = {
    "single": {"factory": "contracts:Numbered"},
    "agents": {"factory": "contracts:NumberedGame"},
    **{
        mode: {"vectorFactory": "contracts:numbered", "kwargs": {"mode": mode}}
        for mode in ("NextStep", "SameStep", "Disabled")
    },
}


def numbered(kind, algorithm, lengths, **more):
    kwargs = {"lengths": lengths, "continuous": algorithm in CONTINUOUS_ONLY, **more}
    return KINDS[kind] | {"kwargs": KINDS[kind].get("kwargs", {}) | kwargs}


def quick(name, length):
    batch = 8 * length if name in ON_POLICY else 16
    return small(name, fragmentLength=length, batchSize=batch, minibatchSize=batch, epochs=1, replayRatio=0.25)


class Rig:
    """A learner whose number of workers changes as a rank's does. With none, it samples for itself."""

    def __init__(self, spec):
        TAKEN.clear()
        self.spec, self.totals, self.workers, self.hired = spec, Counter(), {}, 0
        env = build_envs(spec.environment, spec.rollout.envs_per_worker, 0, HOST)
        self.algorithm = build_algorithm(spec, env.spaces)
        self.learner, self.own = TrainingLoop(self.algorithm), collectors.LocalCollector(self.algorithm, env, None)
        self.remote = collectors.RemoteCollector(self.algorithm)
        self.remote.envs_per_worker = spec.rollout.envs_per_worker

    def scale(self, count, kind=SerialHandle):
        self.workers = dict(list(self.workers.items())[:count])
        while len(self.workers) < count:
            self.hired += 1
            worker = self.workers[self.hired] = kind(Slot("rollout", len(self.workers)))
            worker.call(WorkerApi.start, self.spec, (0, self.hired)).result()
        self.remote.set_workers(self.workers)

    def train(self, steps):
        until = self.algorithm.clock.env_steps_budget = self.algorithm.clock.env_steps + steps
        advance = self.learner.advance(self.remote if self.workers else self.own, 60, until)
        self.totals.update(advance.tally.totals)
        assert not advance.faults

    def finish(self):
        self.totals.update(self.learner.finish().tally.totals)


def check_links(storage):
    """Each stored step leads to the next of its episode, and each episode's end to the next one's start."""
    obs, acted = storage.arrays["obs"], np.flatnonzero(storage.acted)
    np.testing.assert_equal(obs[storage.next[acted]], obs[acted] + [0, 0, 1])
    slot_of = {tuple(obs[slot]): slot for slot in acted}
    assert len(slot_of) == len(acted)
    for slot in storage.next[acted]:
        copy, episode, _ = obs[slot]
        assert slot_of.get(tuple(obs[slot]), slot) == slot
        if not storage.acted[slot]:
            assert storage.next[slot] in (slot_of.get((copy, episode + 1, 0), NO_SLOT), *shown_start(storage, slot))


def shown_start(storage, slot):
    """A start from which no step has been taken yet may be linked already."""
    start, obs = storage.next[slot], storage.arrays["obs"]
    return [start] if start != NO_SLOT and obs[start].tolist() == [obs[slot][0], obs[slot][1] + 1, 0] else []


@pytest.mark.parametrize("name", ONLINE)
@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(
    kind=st.sampled_from(list(KINDS)),
    lengths=st.lists(st.integers(1, 12), min_size=1, max_size=4),
    envs=st.integers(1, 7),
    fragment_length=st.integers(1, 9),
    workers=st.lists(st.integers(0, 2), min_size=1, max_size=3),
    cut_short=st.booleans(),
)
def test_steps_taken_are_kept_or_counted_as_dropped(name, kind, lengths, envs, fragment_length, workers, cut_short):
    spec = job(
        environment=numbered(kind, name, lengths),
        algorithm=quick(name, fragment_length),
        rollout={"envsPerWorker": envs},
        **({} if name == "dreamerv3" else {"model": {"hidden": [4]}}),
    ).spec
    rig = Rig(spec)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collectors, "_MAX_SAMPLING_SECONDS", 0 if cut_short else 60)
        for count in workers:
            rig.scale(count)
            rig.train(70)
    rig.finish()

    kept, dropped = rig.algorithm.clock.env_steps, rig.totals["discarded_steps"]
    assert TAKEN[""] == rig.totals["sampled_steps"] == kept + dropped
    if name not in ON_POLICY:
        assert (rig.algorithm.replay.storage.acted.sum(), dropped) == (TAKEN[""], 0)
        check_links(rig.algorithm.replay.storage)


class Slow(SerialHandle):
    """Takes its steps when they are ordered, and answers when it is told to."""

    def __init__(self, slot):
        super().__init__(slot)
        self.unanswered = []

    def call(self, method, *args):
        outcome = super().call(method, *args)
        if method is not WorkerApi.sample:
            return outcome
        self.unanswered.append((answer := Future(), outcome.result()))
        return answer


@pytest.mark.parametrize("answers", [True, False], ids=["late", "never"])
@pytest.mark.parametrize("remaining", [0, 1])
def test_the_last_orders_of_a_removed_worker_are_kept_or_counted(monkeypatch, remaining, answers):
    monkeypatch.setattr(collectors, "_FLUSH_SECONDS", 0)
    rig = Rig(job(environment=numbered("single", "dqn", [5]), algorithm=quick("dqn", 4)).spec)
    rig.scale(1, Slow)
    rig.totals.update(rig.learner.advance(rig.remote, 0.01, None).tally.totals)
    while not (owed := rig.workers[1].unanswered):
        rig.remote.collect(0)
    taken = TAKEN[""]
    rig.scale(0)
    rig.scale(remaining)
    for answer, filled in owed if answers else ():
        answer.set_result(filled)
    rig.train(200)
    rig.finish()
    assert rig.totals["discarded_steps"] == (0 if answers else taken)
    assert TAKEN[""] == rig.algorithm.replay.storage.acted.sum() + rig.totals["discarded_steps"]


def test_dreamers_sequences_are_whole_on_gymnasiums_own_vector_cartpole():
    rig = Rig(job(algorithm=small("dreamerv3", fragmentLength=2, learningStarts=5000)).spec)
    rig.train(3000)
    drawn = rig.algorithm.replay.sequences(500, 16, np.random.default_rng(0))
    is_a_start = (np.abs(drawn.obs["obs"]) <= 0.05).all(2)
    # Only a sequence that reaches the newest steps, 16 of each environment's 375, has to go on elsewhere.
    assert (drawn.first[1:] & ~is_a_start[1:]).any(0).mean() < 0.15


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", ["ppo", "impala", "dqn"])
def test_a_runs_curve_accounts_for_every_step(tmp_path, name, workers):
    TAKEN.clear()
    environment = numbered("NextStep", name, [2, 7, 11])
    report = train_serially(tmp_path, environment=environment, algorithm=small(name), rollout={"replicas": workers})
    curve = curve_of(tmp_path)
    sampled, dropped = (sum(line.get(key, 0) for line in curve) for key in ("sampledSteps", "discardedSteps"))
    assert TAKEN[""] == sampled == report.env_steps + dropped
    assert (dropped > 0) == (name in ON_POLICY)
