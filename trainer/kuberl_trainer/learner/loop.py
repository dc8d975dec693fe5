"""The training loop of every algorithm."""

from collections import Counter
from math import inf, isfinite
from time import monotonic
from typing import Any

from kuberl_trainer.algorithms.base import Algorithm, Metrics
from kuberl_trainer.common.errors import run_error
from kuberl_trainer.common.messages import TrainResult
from kuberl_trainer.common.metrics import MetricAccumulator
from kuberl_trainer.envs.ranges import relevant_warnings
from kuberl_trainer.learner.collectors import Collector
from kuberl_trainer.learner.mistakes import MistakeCheck, checked_metrics

_COLLECT_TIMEOUT = 0.05
_CALL_SECONDS = 0.2  # the length to aim for in one call of `train`, since the loop can stop only between calls


class TrainingLoop:
    """Alternates between collecting fragments and training.

    Before each step, the ranks exchange how many updates each could run and take the least. So they all make the same
    collective calls in the same order.
    """

    def __init__(self, algorithm: Algorithm[Any]) -> None:
        self.algorithm, self._clock = algorithm, algorithm.clock
        self._earlier_steps = algorithm.clock.env_steps
        # All the agreed updates run before the next collection, so that their order does not depend on timing.
        self._agreed_updates = 0
        self._updates_per_call = 1
        self._collector: Collector | None = None
        self._steps_not_discarded = 0
        self._mistakes = MistakeCheck(algorithm)

    def advance(
        self, collector: Collector, seconds: float, env_steps: int | None, updates: int | None = None
    ) -> TrainResult:
        """Run for that many seconds, or until the run has `env_steps` or `updates`, or has no updates left."""
        algorithm, clock, metrics, deadline = self.algorithm, self._clock, Metrics(), monotonic() + seconds
        if self._collector is not None and self._collector is not collector:
            self._collector.flush()
        self._collector = collector
        while True:
            stop_here = bool(collector.faults) or monotonic() >= deadline
            own = [algorithm.propose_updates(), algorithm.steps_used, stop_here, self._updates_per_call]
            ready, used, stop_votes, per_call = algorithm.collectives.gather(own)
            clock.env_steps = self._earlier_steps + int(sum(used))
            all_can_run = int(min(ready))
            self._agreed_updates = min(self._agreed_updates, all_can_run) if self._agreed_updates else all_can_run
            until_pause = inf if updates is None else updates - clock.updates
            has_enough = until_pause <= 0 or (env_steps is not None and clock.env_steps >= env_steps)
            if any(stop_votes) or (has_enough and algorithm.between_batches) or not self._updates_left:
                break
            if self._agreed_updates:
                limits = self._agreed_updates, self._updates_left, until_pause if until_pause > 0 else inf
                metrics.absorb(self._train(int(min(*limits, *per_call))))
            if not self._agreed_updates:
                algorithm.before_collecting()
                if self._updates_left:  # otherwise timing would decide how many steps follow the last update
                    collector.collect(_COLLECT_TIMEOUT)
        started = monotonic()
        metrics.read_into(algorithm.tally)
        if algorithm.tally.totals["update_seconds"]:  # reading the metrics waits for the GPU to finish the updates
            algorithm.tally.count("update_seconds", monotonic() - started)
        tally, faults, collector.faults = self._take_tally(), collector.faults, []
        means = {f"{name} of {key}": mean for key, own in tally.policies.items() for name, mean in own.means().items()}
        if broken := [name for name, mean in (means or tally.means()).items() if not isfinite(mean)]:
            advice = "Lower learningRate, or scale the environment's rewards and observations down."
            raise run_error("Diverged", f"{', '.join(broken)} became NaN or infinite. {advice}", retryable=True)
        return TrainResult(clock.env_steps, clock.updates, algorithm.between_batches, tally, faults)

    @property
    def _updates_left(self) -> float:
        clock = self._clock
        return inf if clock.updates_budget is None else max(clock.updates_budget - clock.updates, 0)

    def finish(self) -> TrainResult:
        """End the attempt's training. Steps that are on their way, or that wait in a queue, count as discarded."""
        algorithm, clock = self.algorithm, self._clock
        if self._collector is not None:
            self._collector.drop_pending()
        tally = self._take_tally()
        tally.count("discarded_steps", max(self._steps_not_discarded - algorithm.steps_used, 0))
        steps = MetricAccumulator(
            totals=Counter({name: tally.totals[name] for name in ("sampled_steps", "discarded_steps")})
        )
        return TrainResult(clock.env_steps, clock.updates, algorithm.between_batches, steps)

    def _take_tally(self) -> MetricAccumulator:
        tally = self.algorithm.take_tally()
        self._steps_not_discarded += tally.totals["sampled_steps"] - tally.totals["discarded_steps"]
        for reason, message in relevant_warnings(self.algorithm.setup.model, tally.warnings).items():
            self.algorithm.setup.warn(reason, message)
        return tally

    def _train(self, updates: int) -> Metrics:
        started = monotonic()
        metrics = checked_metrics(self.algorithm, self.algorithm.train(updates))
        seconds = monotonic() - started
        self.algorithm.tally.count("update_seconds", seconds)
        self._agreed_updates -= updates
        self._updates_per_call = max(1, int(updates * _CALL_SECONDS / max(seconds, 1e-6)))
        self._mistakes.after_train()
        return metrics
