"""Fragments that a rank samples for itself, on its own device and with its own weights."""

from collections.abc import Callable
from time import perf_counter, sleep
from typing import Any

from kuberl_trainer.algorithms.base import Algorithm
from kuberl_trainer.envs.batched import BatchedEnv
from kuberl_trainer.envs.describing import difference
from kuberl_trainer.failures import ENVIRONMENT_ERROR, RunError, run_error
from kuberl_trainer.fragment import Batch
from kuberl_trainer.learning.feed import Feed
from kuberl_trainer.messages import Briefing, WorkerFault
from kuberl_trainer.sampling.sampler import Sampler

_LONGEST_TURN = 0.25  # so that a slow environment holds up neither the other ranks nor the driver


class OwnFeed(Feed):
    def __init__(self, algorithm: Algorithm[Any], env: BatchedEnv, rebuild: Callable[[], BatchedEnv]) -> None:
        super().__init__(algorithm)
        self._rebuild = rebuild
        self._sampler = self._sampler_of(env)

    def _sampler_of(self, env: BatchedEnv) -> Sampler:
        setup = self.algorithm.setup
        env.arrange_like(setup.spaces)
        if env.spaces != setup.spaces:
            raise run_error(
                ENVIRONMENT_ERROR, f"Its spaces differ between copies: {difference(setup.spaces, env.spaces)}."
            )
        return Sampler(env, self.algorithm.policy, setup.device, setup.compiler)

    def exchange(self, patience: float) -> None:
        algorithm, sampler = self.algorithm, self._sampler
        ranks, algorithm.envs_feeding, algorithm.fed_by_workers = algorithm.collectives, sampler.env.count, False
        algorithm.policy.briefing = Briefing(ranks.rank, ranks.size, algorithm.clock.env_steps)
        if algorithm.room() <= 0:
            sleep(0 if algorithm.ready() else patience)
            return
        sampler.env.set_attributes(self.attributes)
        sampler.version, started = algorithm.sampling_version, perf_counter()
        sample = sampler.sample_all if self.fills_replay else self._sample_evenly
        try:
            fragments = sample(algorithm.fragment_length, started + _LONGEST_TURN)
        except RunError as error:
            # A simulator on a device may not survive being built twice.
            if error.reason != ENVIRONMENT_ERROR or not error.retryable or sampler.env.spaces.tensors:
                raise
            self.faults.append(WorkerFault(None, error))
            self.flush()
            self.count_lost(algorithm.fragment_length * algorithm.envs_feeding)
            self._sampler = self._sampler_of(self._rebuild())
            return
        self.tally.count("waiting_seconds", perf_counter() - started)
        self._hand_over(fragments)

    def flush(self) -> None:
        if self.fills_replay:
            self._hand_over(self._sampler.take_unfinished())
        else:
            self.drop_pending()

    def drop_pending(self) -> None:
        self._sampler.drop_unfinished()
        self.tally.absorb(self._sampler.env.tally.take())

    def _sample_evenly(self, length: int, deadline: float) -> list[Batch]:
        fragment = self._sampler.sample(length, deadline)
        return [] if fragment is None else [fragment]

    def _hand_over(self, fragments: list[Batch]) -> None:
        self.tally.absorb(self._sampler.env.tally.take())
        started = perf_counter()
        for fragment in fragments:
            self.algorithm.ingest(fragment)
        self.tally.count("transfer_seconds", perf_counter() - started)
