"""Fragments that a rank samples for itself, on its own device and with its own weights."""

from collections.abc import Callable
from time import perf_counter, sleep
from typing import Any

from kuberl_trainer.algorithms.base import Algorithm
from kuberl_trainer.envs.batched import BatchedEnv
from kuberl_trainer.failures import ENVIRONMENT_ERROR, RunError
from kuberl_trainer.learning.feed import Feed
from kuberl_trainer.messages import Briefing, WorkerFault
from kuberl_trainer.sampling.sampler import Sampler

_LONGEST_TURN = 0.25  # so that a slow environment holds up neither the other ranks nor the driver


class OwnFeed(Feed):
    def __init__(self, algorithm: Algorithm[Any], env: BatchedEnv, rebuild: Callable[[], BatchedEnv]) -> None:
        super().__init__(algorithm)
        self._rebuild = rebuild
        self._sampler = Sampler(env, algorithm.policy, algorithm.setup.device, algorithm.setup.compiler)

    def exchange(self, patience: float) -> None:
        algorithm, sampler = self.algorithm, self._sampler
        ranks, algorithm.envs_feeding, algorithm.fed_by_workers = algorithm.collectives, sampler.env.count, False
        algorithm.policy.briefing = Briefing(ranks.rank, ranks.size, algorithm.clock.env_steps)
        if algorithm.room() <= 0:
            sleep(0 if algorithm.ready() else patience)
            return
        sampler.env.set_attributes(self.attributes)
        sampler.version, started = algorithm.sampling_version, perf_counter()
        try:
            fragment = sampler.sample(algorithm.fragment_length, started + _LONGEST_TURN)
        except RunError as error:
            # A simulator on a device may not survive being built twice.
            if error.reason != ENVIRONMENT_ERROR or not error.retryable or sampler.env.spaces.tensors:
                raise
            self.faults.append(WorkerFault(None, error))
            self._sampler = Sampler(self._rebuild(), algorithm.policy, algorithm.setup.device)
            return
        self.tally.count("waiting_seconds", perf_counter() - started)
        self.tally.absorb(sampler.env.tally.take())
        if fragment is not None:
            self.tally.count("sampled_steps", fragment.steps)
            started = perf_counter()
            algorithm.ingest(fragment)
            self.tally.count("transfer_seconds", perf_counter() - started)
