"""One attempt at a job, from its newest checkpoint to its outcome."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from time import monotonic, sleep
from typing import Any

from kuberl_api.plan import make_plan
from kuberl_api.report import Phase, RankDevice, Report
from kuberl_api.sizes import workers_of_rank
from kuberl_api.spec import JobSpec
from kuberl_trainer.driving.archivist import Archivist
from kuberl_trainer.driving.bulletin import Bulletin, Orders
from kuberl_trainer.driving.crew import Crew, Seating
from kuberl_trainer.driving.ending import Ending, ending
from kuberl_trainer.driving.evaluations import Evaluations
from kuberl_trainer.driving.ledger import Ledger
from kuberl_trainer.driving.ranks import Ranks
from kuberl_trainer.driving.restarts import Restarts
from kuberl_trainer.driving.roster import Roster
from kuberl_trainer.failures import STALLED, RunError, from_exception, run_error
from kuberl_trainer.messages import Advance, Goal, with_shards
from kuberl_trainer.storage.checkpoints import Checkpoint, Facts, reference
from kuberl_trainer.storage.run_directory import RunDirectory

_ADVANCE_SECONDS = 0.5
_FLUSH_SECONDS = 600
_SALVAGE_SECONDS = 10
_STOPPED = Ending("Suspended", "Stopped", "The run was told to stop. It resumes from its newest checkpoint.")
log = logging.getLogger(__name__)


class _Stopped(Exception):
    """Told to stop at a moment when there is nothing new to store."""


class Driver:
    def __init__(
        self,
        crew: Crew,
        seating: Seating,
        run: RunDirectory,
        attempt: int,
        orders: Callable[[], Orders],
        told_to_stop: Callable[[], bool],
        publish: Callable[[Bulletin], None],
    ) -> None:
        self._crew, self._seating, self._run, self._attempt = crew, seating, run, attempt
        self._read_orders, self._told_to_stop, self._publish = orders, told_to_stop, publish
        self._orders = orders()
        self._plan = make_plan(self._spec)
        self._archivist, self._restarts = Archivist(run, attempt), Restarts()
        self._devices: list[RankDevice] = []
        self._ranks: Ranks | None = None
        self._training = self._advancing = self._samples_itself = False
        self._trouble: RunError | None = None
        self._workers_told: list[int] = []
        self._open_books(None)

    @property
    def _spec(self) -> JobSpec:
        return self._orders.job.spec

    def _open_books(self, resumed: Facts | None) -> None:
        self._ledger = Ledger(resumed)
        self._roster = Roster(self._crew, self._seating, self._restarts, self._ledger.env_steps)
        self._evaluations = Evaluations(
            self._crew, self._seating, self._archivist, self._restarts, self._ledger.env_steps
        )
        self._kept_at, self._kept = monotonic(), (self._ledger.env_steps, self._ledger.updates)

    def run(self) -> Report:
        try:
            outcome = self._attempt_job()
            self._archivist.flush(_FLUSH_SECONDS)
            report = self._report(outcome.phase, outcome.reason, outcome.message)
        except Exception as cause:
            error = from_exception(cause, "DriverError", retryable=True)
            with suppress(Exception):
                self._salvage()
            report = self._report("Failed", error.reason, str(error), failure=error.failure, retryable=error.retryable)
        try:
            self._run.write_result(report)
        except OSError as error:
            log.warning("Could not store result.json: %s", error)
        self._publish(Bulletin(report, self._ledger.means, self._ledger.totals))
        return report

    def _attempt_job(self) -> Ending:
        resumed = self._resume()
        if outcome := self._ending():
            return outcome
        try:
            ranks = self._start(resumed)
        except _Stopped:
            return _STOPPED
        while not (outcome := self._ending() or (_STOPPED if self._stopping() else None)):
            self._advance(ranks)
        self._close_interval()
        snapshot = self._keep(ranks)
        if outcome is not _STOPPED:
            self._evaluate_last(ranks, snapshot)
        return self._ending() or outcome

    def _resume(self) -> Checkpoint | None:
        self._run.write_job(self._orders.job)
        newest, best = self._run.checkpoints.newest(), None
        with suppress(RunError):  # a damaged best snapshot is replaced at the next evaluation
            best = self._run.best.newest()
        if newest is not None:
            path, checkpoint = newest
            log.info("Resuming from %s, at %s steps.", path, f"{checkpoint.facts.env_steps:,}")
            self._open_books(checkpoint.facts)
            self._roster.agree_on(checkpoint.facts.spaces)
            self._archivist.stored, self._evaluations.latest = reference(path, checkpoint), checkpoint.facts.evaluation
        self._evaluations.best = best[1].facts.evaluation if best else None
        return newest[1] if newest else None

    def _start(self, resumed: Checkpoint | None) -> Ranks:
        self._wait_for("learner pods", lambda: len(self._seating.seats("learner", self._spec)) == self._plan.ranks)
        self._announce("Pending", "Starting", "Starting the learner.")
        ranks = self._ranks = Ranks(self._crew, self._seating.seats("learner", self._spec), self._tick)
        self._devices = ranks.start(self._spec, self._ledger.env_steps, self._ledger.updates)
        self._wait_for("rollout workers", self._enough_workers)
        if not self._plan.workers:
            for spaces in ranks.all("spaces"):
                self._roster.agree_on(spaces)
        assert self._roster.spaces is not None
        if self._spec.evaluation is not None and not self._roster.spaces.tensors:
            self._evaluations.prepare(self._spec)
        ranks.all("build", self._plan, self._roster.spaces, resumed and ranks.members[0].share(resumed.state))
        self._training = True
        self._ledger.begin()
        self._announce_training()
        return ranks

    def _enough_workers(self) -> bool:
        return len(self._roster.working()) >= (
            min(self._plan.workers, 1) if self._seating.elastic else self._plan.workers
        )

    def _wait_for(self, what: str, arrived: Callable[[], bool]) -> None:
        while not arrived():
            self._announce("Pending", "Starting", f"Waiting for {what}.")
            self._tick()
            sleep(0.02)

    def _stopping(self) -> bool:
        return self._told_to_stop() or self._seating.learners_leaving()

    def _tick(self) -> None:
        """Everything that goes on beside the ranks. It raises whatever should end the attempt."""
        if (orders := self._read_orders()) is not self._orders:
            self._orders, self._plan = orders, make_plan(orders.job.spec)
            self._archivist.later("job", lambda: self._run.write_job(orders.job))
        spec, idle = self._spec, monotonic() - self._ledger.active_at
        self._archivist.tend()
        try:
            if self._trouble is None:
                self._roster.tend(spec)
                self._evaluations.tend(spec)
        except RunError as error:
            self._trouble = error
        if self._trouble is not None and not self._advancing:  # or the counters would not match the salvaged weights
            raise self._trouble
        if not self._training and self._stopping():
            raise _Stopped
        if not self._training and idle > spec.start_deadline_seconds:
            raise run_error(
                STALLED, f"Training did not begin within startDeadlineSeconds ({spec.start_deadline_seconds})."
            )
        if self._training and idle > spec.progress_deadline_seconds + _ADVANCE_SECONDS * 4:
            raise self._trouble or self._stalled()

    def _stalled(self) -> RunError:
        seconds = self._spec.progress_deadline_seconds
        return run_error(
            STALLED, f"Nothing was sampled or learned for progressDeadlineSeconds ({seconds}).", retryable=True
        )

    def _advance(self, ranks: Ranks) -> None:
        spec, ledger = self._spec, self._ledger
        calls = [member.call("advance", goal) for member, goal in zip(ranks.members, self._goals(), strict=True)]
        self._advancing = True
        advances: list[Advance] = ranks.collect(calls)
        self._advancing = False
        ledger.enter(advances)
        if self._trouble is not None:
            raise self._trouble
        if monotonic() - ledger.active_at > spec.progress_deadline_seconds:
            raise self._stalled().at(role="rollout")  # the ranks answer, so it is fragments that they lack
        for member, advance in zip(ranks.members, advances, strict=True):
            for fault in advance.faults:
                if fault.key is None:
                    self._restarts.spend(fault.error.at(**member.seat.place), spec.rollout.max_restarts, monotonic())
                else:
                    self._roster.report(fault.key, fault.error, spec)
        if ledger.report_due:
            self._close_interval()
        due = self._evaluations.due_at(self._spec)
        if due is not None and ledger.env_steps >= due and ledger.between_batches:
            self._evaluate(ranks, self._snapshot(ranks))
        if ledger.between_batches and monotonic() - self._kept_at >= spec.checkpoint.every_seconds:
            self._keep(ranks)
        self._announce_training()

    def _goals(self) -> list[Goal]:
        spec, plan, working = self._spec, self._plan, self._roster.working()
        # Scaled up from none, the ranks go on sampling until a worker can take over.
        self._samples_itself = not plan.workers or (self._samples_itself and not working)
        keys, changed = list(working), list(working) != self._workers_told
        self._workers_told = keys
        limits = [spec.stop.env_steps, self._evaluations.due_at(spec)]
        if monotonic() - self._kept_at >= spec.checkpoint.every_seconds and not self._ledger.between_batches:
            limits.append(self._ledger.env_steps)  # end with this batch, so that a checkpoint holds all of it
        until = min((limit for limit in limits if limit is not None), default=None)
        return [
            Goal(
                spec,
                _ADVANCE_SECONDS,
                until,
                plan.fragment_length,
                {key: working[key] for key in workers_of_rank(keys, rank, plan.ranks)} if changed else None,
                self._samples_itself,
            )
            for rank in range(plan.ranks)
        ]

    def _ending(self) -> Ending | None:
        ledger, best = self._ledger, self._evaluations.best
        return ending(
            self._spec.stop, ledger.env_steps, ledger.updates, ledger.between_batches, ledger.settled_return, best
        )

    def _close_interval(self) -> None:
        if self._ledger.unreported:
            line = {"attempt": self._attempt, **self._ledger.close_interval(), "workers": len(self._workers_told)}
            latest = self._evaluations.latest
            self._archivist.note(line | ({"evaluation": latest.to_dict()} if latest else {}))

    def _snapshot(self, ranks: Ranks, state: Any = None) -> Checkpoint:
        ledger = self._ledger
        assert self._roster.spaces is not None
        facts = Facts(
            env_steps=ledger.env_steps,
            updates=ledger.updates,
            seconds=ledger.seconds,
            spaces=self._roster.spaces,
            mean_return=ledger.mean_return,
            recent_returns=list(ledger.recent_returns),
            evaluation=self._evaluations.latest,
        )
        return Checkpoint(facts, state or ranks.first("snapshot"))

    def _keep(self, ranks: Ranks) -> Checkpoint:
        snapshot, counters = self._snapshot(ranks), (self._ledger.env_steps, self._ledger.updates)
        if counters != self._kept:
            whole = replace(snapshot, state=with_shards(snapshot.state, ranks.all("shard")))
            self._archivist.keep(whole, self._spec.checkpoint.keep)
        self._kept_at, self._kept = monotonic(), counters
        return snapshot

    def _evaluate(self, ranks: Ranks, snapshot: Checkpoint) -> None:
        if snapshot.facts.spaces.tensors:
            shares = ranks.all("evaluate", self._spec.evaluation)
            self._evaluations.record(snapshot, [score for share in shares for score in share])
        else:
            self._evaluations.begin(snapshot, self._spec)

    def _evaluate_last(self, ranks: Ranks, snapshot: Checkpoint) -> None:
        evaluations = self._evaluations
        while self._spec.evaluation is not None and not self._stopping():
            self._ledger.active_at = monotonic()  # an evaluation has a deadline of its own
            if evaluations.busy:
                sleep(0.02)
                self._tick()
            elif evaluations.latest is None or evaluations.latest.env_steps != snapshot.facts.env_steps:
                self._evaluate(ranks, snapshot)
            else:
                return

    def _salvage(self) -> None:
        """After a failure outside the ranks, what they have learned is still good."""
        ranks, ledger = self._ranks, self._ledger
        self._close_interval()
        if (
            self._training
            and ranks
            and not ranks.broken
            and not self._advancing
            and (ledger.env_steps, ledger.updates) != self._kept
        ):
            state = ranks.members[0].call("snapshot").result(_SALVAGE_SECONDS)
            state = with_shards(state, [member.call("shard").result(_SALVAGE_SECONDS) for member in ranks.members])
            self._archivist.keep(self._snapshot(ranks, state), self._spec.checkpoint.keep)
        self._archivist.flush(_SALVAGE_SECONDS, tries=1)

    def _announce_training(self) -> None:
        if self._plan.workers and not self._roster.working():
            self._announce("Running", "WaitingForWorkers", "No rollout worker is ready.")
        else:
            self._announce("Running", "Training", "")

    def _announce(self, phase: Phase, reason: str, message: str) -> None:
        ledger = self._ledger
        self._publish(Bulletin(self._report(phase, reason, message), ledger.means, ledger.totals, ledger.gpus))

    def _report(self, phase: Phase, reason: str, message: str, **more: Any) -> Report:
        ledger = self._ledger
        return Report(
            attempt=self._attempt,
            generation=self._orders.generation,
            phase=phase,
            reason=reason,
            message=message,
            seconds=round(ledger.seconds, 3),
            env_steps=ledger.env_steps,
            updates=ledger.updates,
            mean_return=ledger.mean_return,
            env_steps_per_second=ledger.speed and round(ledger.speed, 1),
            evaluation=self._evaluations.latest,
            best_evaluation=self._evaluations.best,
            checkpoint=self._archivist.stored,
            devices=self._devices,
            learner=self._ranks.status if self._ranks else None,
            plan=self._plan,
            workers=len(self._roster.working()),
            worker_restarts=self._restarts.count,
            last_worker_failure=self._restarts.last,
            **more,
        )
