from concurrent.futures import Future

import pytest

from kuberl_trainer.common.messages import WorkerApi
from kuberl_trainer.common.rpc import Slot
from kuberl_trainer.learner import collectors
from kuberl_trainer.learner.loop import TrainingLoop
from kuberl_trainer.local.serial import SerialHandle
from tests.jobs import build_algorithm, job


class Watched(SerialHandle):
    def __init__(self, slot, answers):
        super().__init__(slot)
        self.answers, self.orders = answers, []

    def call(self, method, *args):
        if method is WorkerApi.sample:
            self.orders.append(args)
        return super().call(method, *args) if self.answers or method is not WorkerApi.sample else Future()


def fed(algorithm, *answering):
    # With a wrapper, CartPole resets within a step, so the samplers drop nothing.
    environment = {"id": "CartPole-v1", "wrappers": [{"factory": "gymnasium.wrappers:RecordEpisodeStatistics"}]}
    spec = job(environment=environment, algorithm=algorithm, rollout={"replicas": len(answering)}).spec
    workers = [Watched(Slot("rollout", number), answers) for number, answers in enumerate(answering)]
    (spaces,) = {worker.call(WorkerApi.start, spec, (0, 0)).result() for worker in workers}
    collector = collectors.RemoteCollector(build_algorithm(spec, spaces))
    collector.envs_per_worker = 8
    collector.set_workers(dict(enumerate(workers)))
    return collector, workers


def test_ppo_orders_just_its_batch_and_sends_weights_once_for_it():
    collector, workers = fed({"ppo": {"batchSize": 512, "fragmentLength": 16, "epochs": 1}}, True, True)
    advance = TrainingLoop(collector.algorithm).advance(collector, 60, env_steps=1024)
    assert advance.tally.totals["discarded_steps"] == 0
    for worker in workers:
        orders = [(version, weights is not None) for _, version, weights, *_ in worker.orders[:4]]
        assert orders == [(0, True), (0, False), (1, True), (1, False)]


@pytest.mark.parametrize("name", ["ppo", "appo", "impala"])
def test_a_silent_worker_holds_nobody_up_and_is_reported_at_its_deadline(monkeypatch, name):
    monkeypatch.setattr(collectors, "_STRAGGLER_SECONDS", 0.01)
    collector, (silent, _) = fed({name: {"batchSize": 256, "fragmentLength": 16}}, False, True)
    learner = TrainingLoop(collector.algorithm)
    advance = learner.advance(collector, 60, env_steps=1024)
    assert (advance.env_steps, advance.faults) == (1024, [])
    assert 1 <= len(silent.orders) <= 2

    collector.deadline_seconds = 0
    (fault,) = learner.advance(collector, 60, env_steps=None).faults
    assert (fault.key, fault.error.reason, fault.error.failure.worker) == (0, "Stalled", 0)


@pytest.mark.parametrize("workers", [1, 3])
def test_with_overlap_every_batch_but_the_first_lags_by_exactly_one(workers):
    collector, _ = fed(
        {"ppo": {"batchSize": 512, "fragmentLength": 16, "epochs": 1, "overlap": True}}, *[True] * workers
    )
    learner = TrainingLoop(collector.algorithm)
    tallies = [learner.advance(collector, 60, env_steps=512 * batches).tally for batches in range(1, 6)]
    assert [(tally.means()["policy_lag"], tally.peaks["policy_lag_max"]) for tally in tallies] == [(0, 0)] + [
        (1, 1)
    ] * 4
    assert sum(tally.totals["discarded_steps"] for tally in tallies) == 0


def test_with_overlap_the_next_batch_is_ordered_before_the_updates(monkeypatch):
    collector, (worker,) = fed({"ppo": {"batchSize": 512, "fragmentLength": 16, "epochs": 1, "overlap": True}}, True)
    train, orders = collector.algorithm.train, []
    monkeypatch.setattr(
        collector.algorithm, "train", lambda updates: orders.append(len(worker.orders)) or train(updates)
    )
    TrainingLoop(collector.algorithm).advance(collector, 60, env_steps=512)
    assert orders[0] == 2 * 512 // (16 * 8)
