"""One attempt at a job, from its newest checkpoint to its outcome."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from kuberl_api.ignored import ignored_with_spaces
from kuberl_api.plan import Plan, make_plan
from kuberl_api.report import MAX_TEXT, STORAGE_UNAVAILABLE, WAITING_FOR_WORKERS, Phase, Report
from kuberl_api.sizes import workers_of_rank
from kuberl_api.spec import Environment, JobSpec
from kuberl_trainer.common.errors import INVALID_SPEC, STALLED, RunError, from_exception, run_error
from kuberl_trainer.common.messages import Attributes, TrainRequest
from kuberl_trainer.common.rpc import ActorBackend, ActorHandle, SlotProvider
from kuberl_trainer.driver.callbacks import Callbacks
from kuberl_trainer.driver.checkpointing import CheckpointManager, build
from kuberl_trainer.driver.learner_group import LearnerGroup
from kuberl_trainer.driver.logs import LogSaver
from kuberl_trainer.driver.reporter import Reporter
from kuberl_trainer.driver.resume import AttemptContext, ResumeState, open_run
from kuberl_trainer.driver.status import JobVersion, Notices, Outcome, StatusSnapshot
from kuberl_trainer.driver.worker_pool import RestartBudget, StallDetector
from kuberl_trainer.driver.writer import AsyncWriter, OutagePolicy
from kuberl_trainer.spaces import MASK, Spaces
from kuberl_trainer.storage.checkpoints import Checkpoint

_SALVAGE_SECONDS = 10
_STOPPED = Outcome("Suspended", "Stopped", "The run was told to stop. It resumes from its newest checkpoint.")
log = logging.getLogger(__name__)


class _Stopped(Exception):
    """Told to stop at a moment when there is nothing new to store."""


class Driver:
    def __init__(
        self,
        backend: ActorBackend,
        slot_provider: SlotProvider,
        context: AttemptContext,
        orders: Callable[[], JobVersion],
        told_to_stop: Callable[[], bool],
        publish: Callable[[StatusSnapshot], None],
    ) -> None:
        self._backend, self._slot_provider, self._context = backend, slot_provider, context
        self._read_orders, self._told_to_stop, self._publish = orders, told_to_stop, publish
        self._orders, self._began_at = orders(), monotonic()
        self._plan = make_plan(self._spec)
        self._notices, self._goals, self._callbacks = Notices(), RequestBuilder(), Callbacks()
        writer = self._writer = AsyncWriter(context.run, context.attempt, self._notices, context.source)
        self._outages = OutagePolicy(writer, self._heed_orders, self._stopping, self._announce_outage)
        self._last_lines = LogSaver(writer, slot_provider, context.attempt)
        self._restarts = RestartBudget(self._last_lines.note)
        self._keeper: CheckpointManager | None = None
        """There is one once training has begun."""
        self._advancing = self._opened = False
        self._trouble: RunError | None = None
        self._open_books(ResumeState())

    @property
    def _spec(self) -> JobSpec:
        return self._orders.job.spec

    def _open_books(self, past: ResumeState) -> None:
        self._books = Reporter(self._backend, self._slot_provider, self._writer, self._restarts, self._notices, past)
        self._stalls = StallDetector(self._backend, self._books.workers, self._restarts)

    def run(self) -> Report:
        try:
            outcome = self._attempt_job()
            self._outages.flush()
            last = self._status(outcome.phase, outcome.reason, outcome.message)
        except _Stopped:
            last = self._status(_STOPPED.phase, _STOPPED.reason, _STOPPED.message)
        except Exception as cause:
            error = from_exception(cause, "DriverError", retryable=True)
            with suppress(Exception):
                self._salvage(error)
            last = self._status("Failed", error.reason, str(error), failure=error.failure, retryable=error.retryable)
        self._store_result(last.report)
        try:
            self._callbacks.close()
        except RunError as error:
            log.warning("A callback failed as it closed: %s", error)
        self._publish(last)
        return last.report

    def _attempt_job(self) -> Outcome:
        past = self._open()
        if outcome := self._ending():
            log.info(
                "It had already ended, so nothing is trained. Raise `stop` to go on, or start a new run elsewhere."
            )
            return outcome
        self._callbacks.open(self._orders.job, self._context.code_path)
        ranks, keeper = self._start(past)
        while not (outcome := self._ending() or (_STOPPED if self._stopping() else None)):
            self._advance(ranks, keeper)
        leftovers = ranks.all("finish")
        if any(each.tally.totals["discarded_steps"] for each in leftovers):
            self._books.ledger.enter(leftovers)
        self._close_interval()
        snapshot = keeper.keep(self._spec)
        if outcome is not _STOPPED:
            self._evaluate_last(ranks, snapshot)
        del snapshot
        self._close_interval()  # for the evaluations that have ended since
        self._outages.flush()
        if self._books.take_loss():
            keeper.forget_checkpoint()
            keeper.keep(self._spec)
        return self._ending() or outcome

    def _open(self) -> ResumeState:
        found: list[ResumeState] = []
        self._writer.later("run", lambda: found.append(open_run(self._context, self._orders.job, self._notices)))
        self._outages.wait_for_opening()
        if not found:
            raise _Stopped
        self._opened = True
        self._open_books(found[0])
        return found.pop()

    def _start(self, past: ResumeState) -> tuple[LearnerGroup, CheckpointManager]:
        self._books.workers.resumed_spaces = past.checkpoint.metadata.spaces if past.checkpoint else None
        self._wait(
            "Waiting for learner pods.",
            lambda: len(self._slot_provider.slots("learner", self._spec)) == self._plan.ranks,
        )
        self._announce("Pending", "Starting", "Starting the learner.")
        ranks = LearnerGroup(self._backend, self._slot_provider.slots("learner", self._spec), self._tick)
        self._books.devices = ranks.start(self._spec, self._books.ledger.env_steps, self._books.ledger.updates)
        self._books.learner = ranks.status
        self._wait(WAITING_FOR_WORKERS, self._enough_workers)
        if not self._plan.workers:
            for own in ranks.all("spaces"):
                self._books.workers.agree_on(own)
        spaces, resumed = self._books.workers.spaces, past.checkpoint
        assert spaces is not None
        check_mask(self._spec.environment, spaces)
        if resumed is not None:
            check_spaces(resumed.metadata.spaces, spaces)
        if self._spec.evaluation is not None and not spaces.tensors:
            self._books.evaluations.prepare(self._spec)
        build(ranks, self._plan, spaces, resumed.state if resumed else None, past.inheritance)
        if resumed is not None:
            resumed.state.clear()  # so that the next snapshot does not lie beside it
        log.info("The environment has %s.", spaces.summary())
        if notes := ignored_with_spaces(self._spec, {leaf.kind for leaf in spaces.inputs}, bool(spaces.continuous)):
            self._notices.add("SettingIgnored", " ".join(notes))
        self._keeper = CheckpointManager(ranks, spaces, self._books.ledger, self._books.evaluations, self._writer)
        if resumed is not None and past.stored is None:
            self._keeper.keep_inherited(self._spec)
        self._books.ledger.begin()
        self._stalls.moved()
        self._announce_training()
        return ranks, self._keeper

    def _enough_workers(self) -> bool:
        return len(self._books.workers.working()) >= (
            min(self._plan.workers, 1) if self._slot_provider.elastic else self._plan.workers
        )

    def _wait(self, message: str, arrived: Callable[[], bool]) -> None:
        while not arrived():
            self._announce("Pending", "Starting", message)
            self._tick()
            sleep(0.02)

    def _stopping(self) -> bool:
        return self._told_to_stop() or self._slot_provider.learners_leaving()

    def _heed_orders(self) -> JobSpec:
        if (orders := self._read_orders()) is not self._orders:
            self._orders, self._plan = orders, make_plan(orders.job.spec)
            if self._opened:
                self._writer.write("job", lambda: self._context.run.write_job(orders.job))
        return self._spec

    def _tick(self) -> JobSpec:
        """Everything that goes on beside the ranks. It raises whatever should end the attempt."""
        spec = self._heed_orders()
        self._writer.poll()
        self._last_lines.poll()
        try:
            if self._trouble is None:
                self._books.workers.poll(spec)
                self._books.evaluations.poll(spec)
        except RunError as error:
            self._trouble = error
        if self._trouble is not None and not self._advancing:  # or the counters would not match the salvaged weights
            raise self._trouble
        if self._keeper is None and self._stopping():
            raise _Stopped
        seconds = spec.start_deadline_seconds
        if self._keeper is None and monotonic() - self._began_at > seconds + self._allowance_for_pods():
            raise run_error(STALLED, f"Training did not begin within startDeadlineSeconds ({seconds}).")
        return spec

    def _allowance_for_pods(self) -> int:
        """The operator times a wait for rollout pods, which may be in a queue. The driver only backs it up."""
        return self._spec.rollout.wait_deadline_seconds if self._slot_provider.elastic and self._plan.workers else 0

    def _advance(self, ranks: LearnerGroup, keeper: CheckpointManager) -> None:
        spec, ledger = self._spec, self._books.ledger
        batch_end = ledger.env_steps if keeper.due(spec) and not ledger.between_batches else None
        pauses = self._books.evaluations.due_at(spec), keeper.next_milestone(spec), batch_end
        self._advancing = True
        advances = ranks.advance(
            self._goals.next(spec, self._plan, self._books.workers.working(), ledger.attributes, *pauses)
        )
        self._advancing = False
        if ledger.enter(advances):
            self._stalls.moved()
        self._books.gauge.enter(advances, ledger.seconds, len(self._goals.worker_keys), spec.rollout.autoscale)
        if self._trouble is not None:
            raise self._trouble
        for member, advance in zip(ranks.members, advances, strict=True):
            self._notices.add_new(advance.notices)
            for fault in advance.faults:
                if fault.key is None:
                    self._restarts.spend(fault.error.at(**member.slot.place), spec.rollout.max_restarts, monotonic())
                else:
                    self._books.workers.report(fault.key, fault.error, spec)
        self._stalls.check(spec, self._allowance_for_pods())
        if ledger.report_due:
            self._close_interval()
        with self._stalls.not_counting():
            self._between_advances(ranks, keeper)
        self._announce_training()

    def _between_advances(self, ranks: LearnerGroup, keeper: CheckpointManager) -> None:
        spec, ledger = self._spec, self._books.ledger
        due = self._books.evaluations.due_at(spec)
        if due is not None and ledger.env_steps >= due and ledger.between_batches:
            self._evaluate(ranks, keeper.snapshot())
        if self._books.take_loss():
            keeper.forget_checkpoint()
        if ledger.between_batches and keeper.due(spec):  # so that a checkpoint holds all of a batch's updates
            keeper.keep(spec)
        if self._outages.should_pause():
            self._outages.pause()

    def _ending(self) -> Outcome | None:
        return self._books.ending(self._spec.stop)

    def _close_interval(self) -> None:
        if lines := self._books.close_interval(self._spec, self._plan, len(self._goals.worker_keys)):
            with self._stalls.not_counting():
                self._callbacks.report(self._orders.job, self._context.run.store.location, self._books.ledger, lines)

    def _evaluate(self, ranks: LearnerGroup, snapshot: Checkpoint) -> None:
        if snapshot.metadata.spaces.tensors:
            shares = ranks.all("evaluate", self._spec.evaluation)
            self._books.evaluations.record(snapshot, [score for share in shares for score in share])
        else:
            self._books.evaluations.begin(snapshot, self._spec)

    def _evaluate_last(self, ranks: LearnerGroup, snapshot: Checkpoint) -> None:
        evaluations = self._books.evaluations
        while self._spec.evaluation is not None and not self._stopping():
            if evaluations.busy:
                sleep(0.02)
                self._tick()
            elif evaluations.latest is None or evaluations.latest.env_steps != snapshot.metadata.env_steps:
                self._evaluate(ranks, snapshot)
            else:
                return

    def _salvage(self, error: RunError) -> None:
        with suppress(RunError):  # a callback may fail again
            self._close_interval()
        if self._keeper is not None and not self._advancing:
            with suppress(Exception):
                self._keeper.salvage(self._spec, _SALVAGE_SECONDS)
        if error.reason != STORAGE_UNAVAILABLE:
            self._outages.flush_briefly()

    def _store_result(self, report: Report) -> None:
        """Unless the directory was never this attempt's, or no longer is."""
        writer, run = self._writer, self._context.run

        def write() -> None:
            if (self._opened or report.failure) and run.belongs_to(writer.attempt):
                run.write_result(report)

        try:
            writer.drop_waiting()
            writer.later("result", write)
            if self._opened:
                self._last_lines.finish(report)
            self._outages.flush_briefly()
        except Exception as error:
            log.warning("Could not store result.json or the logs: %s", error)

    def _announce_outage(self, message: str) -> None:
        self._announce("Pending", STORAGE_UNAVAILABLE, message[:MAX_TEXT])

    def _announce_training(self) -> None:
        if self._plan.workers and not self._books.workers.working():
            self._announce("Running", "WaitingForWorkers", "No rollout worker is ready.")
        else:
            self._announce("Running", "Training", "")

    def _announce(self, phase: Phase, reason: str, message: str) -> None:
        self._publish(self._status(phase, reason, message))

    def _status(self, phase: Phase, reason: str, message: str, **more: Any) -> StatusSnapshot:
        generation, ranks_sample = self._orders.generation, self._goals.ranks_sample
        return self._books.status(generation, self._plan, phase, reason, message, ranks_sample=ranks_sample, **more)


ADVANCE_SECONDS = 0.5


class RequestBuilder:
    def __init__(self) -> None:
        self.worker_keys: list[int] = []
        """Those that the ranks were last given."""
        self.ranks_sample = False

    def next(
        self, spec: JobSpec, plan: Plan, working: dict[int, ActorHandle], attributes: Attributes, *pauses: int | None
    ) -> list[TrainRequest]:
        """`pauses` are counts of environment steps at which the driver wants the ranks back."""
        # Scaled up from none, the ranks go on sampling until a worker can take over.
        self.ranks_sample = not plan.workers or (self.ranks_sample and not working)
        changed, self.worker_keys = list(working) != self.worker_keys, list(working)
        until = min((steps for steps in (spec.stop.env_steps, *pauses) if steps is not None), default=None)
        shares = [workers_of_rank(self.worker_keys, rank, plan.ranks) for rank in range(plan.ranks)]
        workers = [{key: working[key] for key in share} if changed else None for share in shares]
        return [
            TrainRequest(spec, ADVANCE_SECONDS, until, plan.fragment_length, own, self.ranks_sample, attributes)
            for own in workers
        ]


log = logging.getLogger(__name__)


def check_mask(environment: Environment, spaces: Spaces) -> None:
    key, default = environment.action_mask_key, Environment.model_fields["action_mask_key"].default
    if key not in ("", default) and all(leaf.key != MASK for leaf in spaces.observation):
        raise run_error(
            INVALID_SPEC,
            f"spec.environment.actionMaskKey: neither the observation nor the first `info` has a {key!r} for discrete "
            f"actions. Correct it or remove it. The spaces are {spaces.summary()}.",
        )


def check_spaces(trained_on: Spaces, spaces: Spaces) -> None:
    if (trained_on.observation, trained_on.action) != (spaces.observation, spaces.action):
        same_words = " Their bounds differ." if trained_on.summary() == spaces.summary() else ""
        message = f"The checkpoint is for {trained_on.summary()}, but the environment has {spaces.summary()}."
        raise run_error("IncompatibleCheckpoint", f"{message}{same_words} Give it the same spaces, or start afresh.")


def warn_of_absent_metrics(environment: Environment, means: Mapping[str, float]) -> None:
    if absent := [key for key in environment.info_metrics if f"info/{key}" not in means]:
        log.warning("environment.infoMetrics: no step's `info` has had %s so far.", " or ".join(map(repr, absent)))
