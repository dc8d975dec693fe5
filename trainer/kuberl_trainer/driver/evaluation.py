"""Evaluates snapshots while training goes on, and stores the best one."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from statistics import fmean, pstdev
from time import monotonic
from typing import Any

from kuberl_api.policies import Player
from kuberl_api.report import EvaluationResult, OpponentResult
from kuberl_api.sizes import next_multiple
from kuberl_api.spec import JobSpec
from kuberl_api.text import printable
from kuberl_trainer.common.episode_cap import CutOff, GameScore, Score, mean_metrics
from kuberl_trainer.common.errors import PROCESS_DIED, STALLED, RunError, run_error
from kuberl_trainer.common.messages import NO_PLAYERS, EvaluatorApi, PlayerWeights, only_policies, policy_part
from kuberl_trainer.common.rpc import ActorBackend, ActorHandle, SlotProvider, collect_traces, with_trace
from kuberl_trainer.common.seeds import SeedRange
from kuberl_trainer.driver.worker_pool import RestartBudget
from kuberl_trainer.driver.writer import AsyncWriter
from kuberl_trainer.storage.checkpoints import Checkpoint
from kuberl_trainer.storage.spares import spare_of

_LONGEST_NAME = 253


def summarise(
    returns: Sequence[float], env_steps: int, opponents: Sequence[Player] = (), updates: int | None = None
) -> EvaluationResult:
    caps = [each.steps for each in returns if isinstance(each, CutOff)]
    games = [each for each in returns if isinstance(each, GameScore) and each.opponent is not None]
    against = [[game for game in games if game.opponent == index] for index in range(len(opponents))]
    metrics = mean_metrics([each.metrics for each in returns if isinstance(each, Score)])
    each_opponent = [
        OpponentResult(name=printable(opponent.label)[-_LONGEST_NAME:], mean_return=fmean(own), **_rates(own))
        for opponent, own in zip(opponents, against, strict=True)
    ]
    return EvaluationResult(
        **_rates(games),
        opponents=each_opponent if len(opponents) > 1 else None,
        env_steps=env_steps,
        updates=updates,
        mean_return=fmean(returns),
        std_return=pstdev(map(float, returns)),
        episodes=len(returns),
        metrics=metrics or None,
        cut_off=len(caps),
        cut_off_at=max(caps, default=None),
    )


def _rates(games: list[GameScore]) -> dict[str, Any]:
    names = {"win_rate": 1, "draw_rate": 0, "loss_rate": -1} if games else {}
    return {name: fmean(game.outcome == outcome for game in games) for name, outcome in names.items()}


class Evaluations:
    """Runs one evaluation at a time, and replaces the evaluator if it fails. Call `poll` often."""

    def __init__(
        self,
        backend: ActorBackend,
        slot_provider: SlotProvider,
        writer: AsyncWriter,
        restarts: RestartBudget,
        first_step: int,
        clock: Callable[[], float] = monotonic,
        first_update: int = 0,
    ) -> None:
        self._clock = clock
        self._backend, self._slot_provider, self._writer, self._restarts = backend, slot_provider, writer, restarts
        self._evaluator: ActorHandle[EvaluatorApi] | None = None
        self._running: tuple[Checkpoint, Future[Any], float] | None = None
        self.players = NO_PLAYERS
        self._last_eval_step, self._last_eval_update = first_step, first_update
        self.latest: EvaluationResult | None = None
        self.best: EvaluationResult | None = None
        self.spare_best: Checkpoint | None = None
        self._unreported: list[EvaluationResult] = []

    @property
    def busy(self) -> bool:
        return self._running is not None

    def next_eval_step(self, spec: JobSpec) -> int | None:
        """Return the step count at which the next evaluation should begin."""
        if spec.evaluation is None or spec.updates_between_evaluations or self.busy:
            return None
        return next_multiple(spec.evaluation.every_env_steps, self._last_eval_step)

    def next_eval_update(self, spec: JobSpec) -> int | None:
        """Like `next_eval_step`, for a job whose evaluations go by updates."""
        return None if self.busy else next_multiple(spec.updates_between_evaluations, self._last_eval_update)

    def prepare(self, spec: JobSpec) -> ActorHandle[EvaluatorApi]:
        self._evaluator = self._evaluator or self._backend.spawn(self._slot_provider.slots("driver", spec)[0])
        return self._evaluator

    def begin(self, snapshot: Checkpoint, spec: JobSpec) -> None:
        spec = spec.for_evaluation()
        assert spec.evaluation is not None
        metadata, evaluator, seeds = snapshot.metadata, self.prepare(spec), (SeedRange.EVALUATION, spec.evaluation_seed)
        call: Future[Any]
        if metadata.spaces.policies is None:
            weights = policy_part(snapshot.state)
            call = evaluator.call(EvaluatorApi.evaluate, spec, spec.evaluation, metadata.spaces, weights, *seeds)
        else:
            own = PlayerWeights(spec, metadata.spaces, only_policies(snapshot.state))
            settings = spec.evaluation.model_copy(update={"opponents": spec.opponents})
            call = evaluator.call(EvaluatorApi.evaluate_games, spec, settings, own, self.players, *seeds)
        self._running, self._last_eval_step = (snapshot, call, self._clock()), metadata.env_steps
        self._last_eval_update = metadata.updates

    def record(self, snapshot: Checkpoint, returns: Sequence[float], spec: JobSpec) -> None:
        updates = snapshot.metadata.updates if spec.is_offline else None
        result = self.latest = summarise(returns, snapshot.metadata.env_steps, spec.opponents, updates)
        self._last_eval_step, self._last_eval_update = result.env_steps, snapshot.metadata.updates
        self._unreported.append(result)
        if self.best is None or result.mean_return >= self.best.mean_return:  # of equals, the later has trained more
            best = replace(snapshot, metadata=snapshot.metadata.model_copy(update={"evaluation": result}))
            self.best, self.spare_best = result, spare_of(best)
            self._writer.save_best(best)

    def take_unreported(self) -> list[EvaluationResult]:
        results, self._unreported = self._unreported, []
        return results

    def store_best_again(self) -> bool:
        """Store the best snapshot again from its copy in memory. Return false if it was too large to have one."""
        if self.spare_best is not None:
            self._writer.save_best(self.spare_best)
        return self.best is None or self.spare_best is not None

    def poll(self, spec: JobSpec) -> None:
        if self._running is None or self._evaluator is None:
            return
        (snapshot, call, began), returns = self._running, None
        try:
            if call.done():
                self._running, returns = None, call.result()
            elif self._clock() - began > spec.progress_deadline_seconds:
                busy = any(trace.busy for trace in collect_traces(self._backend, [self._evaluator.slot]))
                if not busy and not call.done():
                    message = f"It did not answer for progressDeadlineSeconds ({spec.progress_deadline_seconds})."
                    raise run_error(STALLED, message, retryable=True)
                self._running = snapshot, call, self._clock()
        except RunError as error:
            failed, self._evaluator, self._running = self._evaluator, None, None
            traces = collect_traces(self._backend, [failed.slot]) if error.reason in (PROCESS_DIED, STALLED) else []
            self._backend.stop(failed)
            cause = with_trace(error, traces[0]) if traces else error
            self._restarts.spend(cause.at(**failed.slot.place), spec.rollout.max_restarts, self._clock())
        if returns is not None:
            self.record(snapshot, returns, spec)
