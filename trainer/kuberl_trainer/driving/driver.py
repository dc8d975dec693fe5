"""One attempt at a job, from its newest checkpoint to its outcome."""

import logging
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from kuberl_api.plan import make_plan
from kuberl_api.report import Phase, RankDevice, Report
from kuberl_api.spec import JobSpec
from kuberl_trainer.driving.archivist import Archivist
from kuberl_trainer.driving.bulletin import Bulletin, Orders
from kuberl_trainer.driving.crew import Crew, Seating
from kuberl_trainer.driving.ending import Ending, ending
from kuberl_trainer.driving.evaluations import Evaluations
from kuberl_trainer.driving.expectations import check_mask, warn_of_absent_metrics
from kuberl_trainer.driving.goals import ADVANCE_SECONDS, Goals
from kuberl_trainer.driving.keeper import Keeper
from kuberl_trainer.driving.ledger import Ledger
from kuberl_trainer.driving.ranks import Ranks
from kuberl_trainer.driving.restarts import Restarts
from kuberl_trainer.driving.resuming import Past, read_past
from kuberl_trainer.driving.roster import Roster
from kuberl_trainer.failures import STALLED, RunError, from_exception, run_error
from kuberl_trainer.messages import Advance
from kuberl_trainer.storage.checkpoints import Checkpoint
from kuberl_trainer.storage.run_directory import RunDirectory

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
        self._keeper: Keeper | None = None
        """There is one once training has begun."""
        self._advancing = False
        self._trouble: RunError | None = None
        self._goals = Goals()
        self._open_books(Past())

    @property
    def _spec(self) -> JobSpec:
        return self._orders.job.spec

    def _open_books(self, past: Past) -> None:
        crew, seating, facts = self._crew, self._seating, past.checkpoint.facts if past.checkpoint else None
        ledger = self._ledger = Ledger(facts)
        self._roster = Roster(crew, seating, self._restarts, ledger.env_steps)
        self._roster.spaces = facts.spaces if facts else None
        self._evaluations = Evaluations(crew, seating, self._archivist, self._restarts, ledger.env_steps)
        self._archivist.stored, self._evaluations.latest, self._evaluations.best = past.stored, past.latest, past.best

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
        self._run.write_job(self._orders.job)
        self._open_books(past := read_past(self._run))
        if outcome := self._ending():
            return outcome
        try:
            ranks, keeper = self._start(past.checkpoint)
        except _Stopped:
            return _STOPPED
        del past  # it may hold a whole replay buffer
        while not (outcome := self._ending() or (_STOPPED if self._stopping() else None)):
            self._advance(ranks, keeper)
        self._close_interval()
        snapshot = keeper.keep(self._spec)
        if outcome is not _STOPPED:
            self._evaluate_last(ranks, snapshot)
        return self._ending() or outcome

    def _start(self, resumed: Checkpoint | None) -> tuple[Ranks, Keeper]:
        self._wait_for("learner pods", lambda: len(self._seating.seats("learner", self._spec)) == self._plan.ranks)
        self._announce("Pending", "Starting", "Starting the learner.")
        ranks = self._ranks = Ranks(self._crew, self._seating.seats("learner", self._spec), self._tick)
        self._devices = ranks.start(self._spec, self._ledger.env_steps, self._ledger.updates)
        self._wait_for("rollout workers", self._enough_workers)
        if not self._plan.workers:
            for own in ranks.all("spaces"):
                self._roster.agree_on(own)
        spaces = self._roster.spaces
        assert spaces is not None
        check_mask(self._spec.environment, spaces)
        if self._spec.evaluation is not None and not spaces.tensors:
            self._evaluations.prepare(self._spec)
        ranks.all("build", self._plan, spaces, resumed and ranks.members[0].share(resumed.state))
        log.info("The environment has %s.", spaces.summary())
        self._keeper = Keeper(ranks, spaces, self._ledger, self._evaluations, self._archivist)
        self._ledger.begin()
        self._announce_training()
        return ranks, self._keeper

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
        if self._keeper is None and self._stopping():
            raise _Stopped
        if self._keeper is None and idle > spec.start_deadline_seconds:
            raise run_error(
                STALLED, f"Training did not begin within startDeadlineSeconds ({spec.start_deadline_seconds})."
            )
        if self._keeper is not None and idle > spec.progress_deadline_seconds + ADVANCE_SECONDS * 4:
            raise self._trouble or self._stalled()

    def _stalled(self) -> RunError:
        seconds = self._spec.progress_deadline_seconds
        return run_error(
            STALLED, f"Nothing was sampled or learned for progressDeadlineSeconds ({seconds}).", retryable=True
        )

    def _advance(self, ranks: Ranks, keeper: Keeper) -> None:
        spec, ledger = self._spec, self._ledger
        batch_end = ledger.env_steps if keeper.due(spec) and not ledger.between_batches else None
        goals = self._goals.next(spec, self._plan, self._roster.working(), self._evaluations.due_at(spec), batch_end)
        calls = [member.call("advance", goal) for member, goal in zip(ranks.members, goals, strict=True)]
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
            self._evaluate(ranks, keeper.snapshot())
        if ledger.between_batches and keeper.due(spec):  # so that a checkpoint holds all of a batch's updates
            keeper.keep(spec)
        self._announce_training()

    def _ending(self) -> Ending | None:
        ledger, best = self._ledger, self._evaluations.best
        return ending(
            self._spec.stop, ledger.env_steps, ledger.updates, ledger.between_batches, ledger.settled_return, best
        )

    def _close_interval(self) -> None:
        if self._ledger.unreported:
            had_episodes = bool(self._ledger.totals["episodes"])
            line = {"attempt": self._attempt, **self._ledger.close_interval(), "workers": len(self._goals.worker_keys)}
            if line["episodes"] and not had_episodes:
                warn_of_absent_metrics(self._spec.environment, self._ledger.means)
            latest = self._evaluations.latest
            self._archivist.note(line | ({"evaluation": latest.to_dict()} if latest else {}))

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
        self._close_interval()
        if self._keeper is not None and not self._advancing:
            self._keeper.salvage(self._spec, _SALVAGE_SECONDS)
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
