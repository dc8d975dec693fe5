"""Runs one attempt at a job, from its newest checkpoint to its outcome."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from math import inf
from time import monotonic, sleep
from typing import Any

from kuberl_api.ignored import ignored_with_spaces
from kuberl_api.plan import Plan, make_plan
from kuberl_api.report import MAX_TEXT, STORAGE_UNAVAILABLE, WAITING_FOR_WORKERS, Phase, Report
from kuberl_api.sizes import next_multiple, workers_of_rank
from kuberl_api.spec import JobSpec
from kuberl_api.trial import PAUSED
from kuberl_trainer.common.errors import STALLED, RunError, from_exception, run_error
from kuberl_trainer.common.messages import Attributes, DatasetSummary, EvaluatorApi, LearnerApi, TrainRequest, WorkerApi
from kuberl_trainer.common.rpc import ActorBackend, ActorHandle, Slot, SlotProvider
from kuberl_trainer.driver import trial
from kuberl_trainer.driver.callbacks import Callbacks
from kuberl_trainer.driver.checkpointing import CheckpointManager, build_algorithms
from kuberl_trainer.driver.diagnoser import Diagnoser
from kuberl_trainer.driver.evaluation import Evaluations
from kuberl_trainer.driver.learner_group import LearnerGroup
from kuberl_trainer.driver.logs import LogSaver
from kuberl_trainer.driver.metrics import RunMetrics
from kuberl_trainer.driver.reporter import Reporter
from kuberl_trainer.driver.resume import AttemptContext, ResumeState, open_run
from kuberl_trainer.driver.space_checks import check_held_out, check_mask, check_spaces
from kuberl_trainer.driver.status import JobVersion, Notices, Outcome, StatusSnapshot
from kuberl_trainer.driver.warm_start import with_other_critic_inputs
from kuberl_trainer.driver.worker_pool import RestartBudget, StallDetector, WorkerPool
from kuberl_trainer.driver.writer import AsyncWriter, OutagePolicy
from kuberl_trainer.spaces import Spaces
from kuberl_trainer.storage.checkpoints import Checkpoint

_ADVANCE_SECONDS = 0.5
_PAUSE_SECONDS = 0.05
_SAVE_AFTER_FAILURE_SECONDS = 10
_STOPPED = Outcome("Suspended", "Stopped", "The run was told to stop. It resumes from its newest checkpoint.")
log = logging.getLogger(__name__)


class _StoppedBeforeTraining(Exception):
    """The driver was told to stop before it had anything new to store."""


class Driver:
    """Has the ranks train for half a second at a time, and reports, evaluates and checkpoints in between.

    It never handles a fragment: each rank requests those from its own workers.
    """

    def __init__(
        self,
        backend: ActorBackend,
        slot_provider: SlotProvider,
        context: AttemptContext,
        read_job: Callable[[], JobVersion],
        stop_requested: Callable[[], bool],
        publish: Callable[[StatusSnapshot], None],
        clock: Callable[[], float] = monotonic,
    ) -> None:
        self._clock = clock
        self._backend, self._slot_provider, self._context = backend, slot_provider, context
        self._read_job, self._stop_requested, self._publish = read_job, stop_requested, publish
        self._job_version, self._began_at = read_job(), self._clock()
        self._plan = make_plan(self._job_version.job.spec)
        self._notices, self._requests, self._callbacks = Notices(), RequestBuilder(), Callbacks()
        writer = self._writer = AsyncWriter(context.run, context.attempt, self._notices, context.source, clock)
        self._outages = OutagePolicy(writer, self._reload_spec, self._stopping, self._announce_outage, clock)
        self._log_saver = LogSaver(writer, slot_provider, context.attempt, clock)
        self._restarts = RestartBudget(self._log_saver.note_failure)
        self._checkpoints: CheckpointManager | None = None
        """It is None until training begins."""
        self._advancing = self._opened = self._waiting_for_workers = False
        self._deferred_error: RunError | None = None
        self._build_parts(ResumeState())

    @property
    def _spec(self) -> JobSpec:
        return self._job_version.job.spec.with_critic_warmup(self._metrics.critic_warmup)

    def _build_parts(self, state: ResumeState) -> None:
        """Build the parts that depend on the stored run: first with an empty state, and again once the run is open."""
        backend, slots, restarts, clock = self._backend, self._slot_provider, self._restarts, self._clock
        writer = self._writer
        writer.stored = state.stored
        metrics = self._metrics = RunMetrics(state.checkpoint.metadata if state.checkpoint else None, clock)
        self._workers = WorkerPool(backend, slots, restarts, metrics.env_steps, clock)
        self._stalls = StallDetector(backend, self._workers, restarts, clock)
        evaluations = Evaluations(backend, slots, writer, restarts, metrics.env_steps, clock, metrics.updates)
        self._evaluations = evaluations
        evaluations.latest, evaluations.best, evaluations.spare_best = state.latest, state.best, state.spare_best
        self._players = self._workers.players = evaluations.players = state.players
        self._reporter = Reporter(metrics, self._workers, evaluations, writer, restarts, self._notices)

    def run(self) -> Report:
        try:
            outcome = self._attempt_job()
            self._outages.flush()
            last = self._status(outcome.phase, outcome.reason, outcome.message)
        except _StoppedBeforeTraining:
            last = self._status(_STOPPED.phase, _STOPPED.reason, _STOPPED.message)
        except Exception as cause:
            error = from_exception(cause, "DriverError", retryable=True)
            with suppress(Exception):
                self._save_after_failure(error)
            last = self._status("Failed", error.reason, str(error), failure=error.failure, retryable=error.retryable)
        self._store_result(last.report)
        try:
            self._callbacks.close()
        except RunError as error:
            log.warning("A callback failed as it closed: %s", error)
        self._publish(last)
        return last.report

    def _attempt_job(self) -> Outcome:
        state = self._open()
        if (outcome := self._outcome()) and not self._spec.trial:  # a trial may still owe its last score
            log.info("This run already meets its `stop` rule. To train more, raise that, or use a new run directory.")
            return outcome
        self._callbacks.open(self._job_version.job, self._context.code_path)
        learners, checkpoints = self._start(self._adopt() or state)
        while not (outcome := self._outcome() or (_STOPPED if self._stopping() else None)):
            mark, progress = trial.next_mark(self._spec, self._metrics.trial), self._metrics.trial
            if adopted := self._adopt():
                learners, checkpoints = self._start(adopted)
            elif mark is not None and self._metrics.env_steps >= mark and self._metrics.between_batches:
                self._score(mark, learners, checkpoints)
            elif trial.is_paused(self._spec, progress):
                self._pause()
            else:
                self._advance(learners, checkpoints)
        leftovers = learners.all(LearnerApi.finish)
        if any(each.tally.totals["discarded_steps"] for each in leftovers):
            self._metrics.add(leftovers)
        self._close_interval()
        snapshot = checkpoints.save(self._spec)
        if outcome is not _STOPPED:
            self._evaluate_last(learners, snapshot)
            self._note_unfinished_warmup()
        del snapshot
        self._close_interval()  # for the evaluations that have ended since
        self._outages.flush()
        if self._reporter.recover_lost_files():
            checkpoints.invalidate()
            checkpoints.save(self._spec)
        if self._spec.trial and outcome is not _STOPPED and self._metrics.trial.score is None:
            raise trial.unknown_metric(self._spec.trial.metric, list(self._reporter.curve_values()))
        if self._spec.trial and self._stopping():  # its last evaluation may have been skipped
            return _STOPPED
        return self._outcome() or outcome

    def _note_unfinished_warmup(self) -> None:
        if (warmup := self._spec.algorithm.settings.critic_warmup) and self._metrics.env_steps <= warmup:
            cause = (
                f"the run ended within criticWarmupEnvSteps ({warmup:,}), so its policy is the one that it started from"
            )
            self._notices.add("PolicyNotTrained", f"warning: {cause}. Lower that, or raise `stop`.")

    def _score(self, mark: int, learners: LearnerGroup, checkpoints: CheckpointManager) -> None:
        """Record the trial's metric. Training waits for an evaluation, so that the score is of exactly this step."""
        settings, metrics = self._spec.trial, self._metrics
        assert settings is not None
        with self._stalls.paused():
            if settings.metric.startswith("evaluation"):
                self._evaluate_last(learners, checkpoints.snapshot())
            if self._stopping():
                return
            self._close_interval()
            metrics.trial = trial.with_score(metrics.trial, mark)
            if mark == settings.pause_at_env_steps:
                checkpoints.invalidate()
                checkpoints.save(self._spec, for_exchange_at=mark)
                self._outages.flush()
            self._reporter.scores = metrics.trial.scores
            self._announce_training()
        self._reload_spec()

    def _pause(self) -> None:
        with self._stalls.paused(), self._metrics.paused():
            self._announce("Running", PAUSED, "It waits for the other members of its population.")
            sleep(_PAUSE_SECONDS)
            self._tick()

    def _adopt(self) -> ResumeState | None:
        """If the job is to adopt another member's checkpoint, stop every actor and return the state to start from."""
        if (wanted := trial.due_adoption(self._spec, self._metrics.trial)) is None:
            return None
        log.info("Going on from %s, at %s steps.", wanted.run, f"{wanted.env_steps:,}")
        self._checkpoints, self._began_at, self._requests = None, self._clock(), RequestBuilder()
        self._backend.close()
        found: list[Checkpoint] = []
        self._writer.submit("adoption", lambda: found.append(trial.read_adopted(self._context, wanted, self._metrics)))
        self._outages.flush()
        # The job's best snapshot and its scores were those of the weights that it gives up.
        state = ResumeState(found.pop(), self._writer.stored, players=self._players, is_from_another_run=True)
        self._build_parts(state)
        return state

    def _open(self) -> ResumeState:
        found: list[ResumeState] = []
        self._writer.submit("run", lambda: found.append(open_run(self._context, self._job_version.job, self._notices)))
        self._outages.wait_for_opening()
        if not found:
            raise _StoppedBeforeTraining
        self._opened = True
        self._build_parts(found[0])
        return found.pop()

    def _start(self, state: ResumeState) -> tuple[LearnerGroup, CheckpointManager]:
        resumed = state.checkpoint
        self._workers.resumed_spaces = resumed.metadata.spaces if resumed else None
        learners, settings = self._start_learners()
        spaces = self._find_spaces(learners)
        check_mask(self._spec.environment, spaces)
        if resumed is not None:
            if state.options.weights_only:
                resumed = with_other_critic_inputs(resumed, spaces)
            check_spaces(resumed.metadata.spaces, spaces)
        if self._spec.evaluation is not None and not spaces.tensors:
            self._evaluations.prepare(self._spec)
        if self._spec.dataset is not None:
            self._open_dataset(learners, spaces)
        changed = *state.options.changed_settings, *self._metrics.record_settings(settings)
        options = replace(state.options, changed_settings=changed)
        if state.compiled_code:
            learners.all(LearnerApi.load_compiled_code, state.compiled_code)
        build_algorithms(learners, self._plan, spaces, resumed.state if resumed else None, options)
        if resumed is not None:
            resumed.state.clear()  # so that the driver never holds it and the next snapshot at once
        log.info("The environment has %s.", spaces.summary())
        self._try_evaluation(spaces)
        self._reporter.diagnoser = Diagnoser(self._metrics, spaces)
        kinds = {str(leaf.kind) for each in spaces.of_each_policy for leaf in each.inputs}
        if notes := ignored_with_spaces(self._spec, kinds, any(each.continuous for each in spaces.of_each_policy)):
            self._notices.add("SettingIgnored", " ".join(notes))
        checkpoints = CheckpointManager(learners, spaces, self._metrics, self._evaluations, self._writer, self._clock)
        self._checkpoints = checkpoints
        if state.is_from_another_run:
            checkpoints.invalidate()  # store a copy now, so that the source run can be deleted
            checkpoints.save(self._spec)
        self._metrics.begin()
        self._stalls.note_progress()
        self._announce_training()
        return learners, checkpoints

    def _start_learners(self) -> tuple[LearnerGroup, dict[str, float]]:
        """Also return the live settings that they start with, since the job may be edited during any wait."""

        def slots() -> list[Slot]:
            return self._slot_provider.slots("learner", self._spec)

        self._wait("Waiting for learner pods.", lambda: len(slots()) == self._plan.ranks)
        self._announce("Pending", "Starting", "Starting the learner.")
        learners, spec = LearnerGroup(self._backend, slots(), self._tick, self._clock), self._spec
        self._reporter.devices = learners.start(spec, self._metrics.env_steps, self._metrics.updates, self._players)
        self._reporter.learner = learners.status
        return learners, spec.algorithm.settings.live_values

    def _find_spaces(self, learners: LearnerGroup) -> Spaces:
        """Wait until the workers (or the ranks, if there are no workers) have built their environments."""
        workers, self._waiting_for_workers = self._workers, True
        self._wait(WAITING_FOR_WORKERS, self._enough_workers)
        self._waiting_for_workers = False
        if not self._plan.workers:
            for spaces in learners.all(LearnerApi.spaces):
                workers.agree_on(spaces)
        assert workers.spaces is not None
        return workers.spaces

    def _open_dataset(self, learners: LearnerGroup, spaces: Spaces) -> None:
        self._announce("Pending", "Starting", "Checking the dataset.")
        summary = DatasetSummary.total(learners.all(LearnerApi.open_dataset, spaces))
        log.info("The dataset has %s", summary)
        self._notices.add_new(summary.notes(self._spec, self._metrics.dataset))
        self._metrics.dataset = summary.fingerprint

    def _try_evaluation(self, spaces: Spaces) -> None:
        """Fail now, and not at the first evaluation, if its opponents or its own environment do not work."""
        if (written := self._spec.evaluation) is None or not (written.opponents or written.environment_kwargs):
            return
        check_held_out(self._spec, spaces)
        spec, evaluator = self._spec.for_evaluation(), self._evaluations.prepare(self._spec)
        if spaces.policies is None:
            call = evaluator.call(EvaluatorApi.try_environment, spec, written, spaces)
        else:
            call = evaluator.call(EvaluatorApi.try_opponents, spec, written, self._players)
        self._wait("Trying the opponents." if written.opponents else "Trying the evaluation's environment.", call.done)
        self._notices.add_new(call.result())

    def _enough_workers(self) -> bool:
        return len(self._workers.working()) >= (
            min(self._plan.workers, 1) if self._slot_provider.elastic else self._plan.workers
        )

    def _wait(self, message: str, arrived: Callable[[], bool]) -> None:
        while not arrived():
            self._announce("Pending", "Starting", message)
            self._tick()
            sleep(0.02)

    def _stopping(self) -> bool:
        return self._stop_requested() or self._slot_provider.learners_leaving()

    def _reload_spec(self) -> JobSpec:
        if (job_version := self._read_job()) is not self._job_version:
            self._job_version, self._plan = job_version, make_plan(job_version.job.spec)
            if self._opened:
                self._writer.write("job", lambda: self._context.run.write_job(job_version.job))
        return self._spec

    def _tick(self) -> JobSpec:
        """Poll everything that runs beside the ranks, and return the spec. Raise if the attempt should end."""
        spec = self._reload_spec()
        self._writer.poll()
        self._log_saver.poll()
        try:
            if self._deferred_error is None:
                self._workers.poll(spec)
                self._evaluations.poll(spec)
        except RunError as error:
            self._deferred_error = error
        # The error waits until the ranks return, so that a consistent checkpoint can be saved.
        if self._deferred_error is not None and not self._advancing:
            raise self._deferred_error
        if self._checkpoints is None and self._stopping():
            raise _StoppedBeforeTraining
        seconds = spec.start_deadline_seconds
        if self._checkpoints is None and self._clock() - self._began_at > seconds + self._pod_queue_allowance():
            raise run_error(STALLED, f"Training did not begin within startDeadlineSeconds ({seconds}).")
        return spec

    def _pod_queue_allowance(self) -> int:
        """Return the extra time that rollout pods may spend in a queue. The operator enforces that deadline."""
        return self._spec.rollout.wait_deadline_seconds if self._slot_provider.elastic and self._plan.workers else 0

    def _advance(self, learners: LearnerGroup, checkpoints: CheckpointManager) -> None:
        spec, metrics = self._spec, self._metrics
        is_due = checkpoints.due(spec) or metrics.seconds >= (spec.stop.seconds or inf)
        batch_end = metrics.env_steps if is_due and not metrics.between_batches else None
        pause_at = self._evaluations.next_eval_step(spec), checkpoints.next_milestone(spec), batch_end
        mark = trial.next_mark(spec, metrics.trial)
        metrics.record_settings(spec.algorithm.settings.live_values)
        self._advancing = True
        updates = _earliest(
            self._evaluations.next_eval_update(spec),
            next_multiple(spec.updates_between_evaluations, metrics.updates),  # a running one may have ended by then
            checkpoints.next_milestone_update(spec),
        )
        working = self._workers.working()
        results = learners.advance(
            self._requests.next(spec, self._plan, working, metrics.attributes, *pause_at, mark, updates=updates)
        )
        self._advancing = False
        if metrics.add(results):
            self._stalls.note_progress()
        self._reporter.load_gauge.add(results, metrics.seconds, len(self._requests.worker_keys), spec.rollout.autoscale)
        if self._deferred_error is not None:
            raise self._deferred_error
        for handle, result in zip(learners.handles, results, strict=True):
            self._notices.add_new(result.notices)
            if result.compiled_code:
                self._writer.save_compiled_code(result.compiled_code)
            for fault in result.faults:
                if fault.key is None:
                    self._restarts.spend(fault.error.at(**handle.slot.place), spec.rollout.max_restarts, self._clock())
                else:
                    self._workers.report_failure(fault.key, fault.error, spec)
        self._stalls.check(spec, self._pod_queue_allowance())
        if metrics.report_due:
            self._close_interval()
        with self._stalls.paused():
            self._between_advances(learners, checkpoints)
        self._announce_training()

    def _between_advances(self, learners: LearnerGroup, checkpoints: CheckpointManager) -> None:
        spec, metrics = self._spec, self._metrics
        due = self._evaluations.next_eval_step(spec), self._evaluations.next_eval_update(spec)
        if metrics.has_reached(*due) and metrics.between_batches:
            self._evaluate(learners, checkpoints.snapshot())
        self._evaluations.poll(spec)  # while an evaluation counts as running, the ranks do not pause for the next
        if self._reporter.recover_lost_files():
            checkpoints.invalidate()
        if metrics.between_batches and checkpoints.due(spec):  # so that a checkpoint holds all of a batch's updates
            checkpoints.save(spec)
        if self._outages.should_pause():
            self._outages.pause()

    def _outcome(self) -> Outcome | None:
        return self._callbacks.outcome or self._reporter.outcome(self._spec.stop)

    def _close_interval(self) -> None:
        if lines := self._reporter.close_interval(self._spec, self._plan, len(self._requests.worker_keys)):
            with self._stalls.paused():
                self._callbacks.report(self._job_version.job, self._context.run.store.location, self._metrics, lines)

    def _evaluate(self, learners: LearnerGroup, snapshot: Checkpoint) -> None:
        if snapshot.metadata.spaces.tensors:
            assert self._spec.evaluation is not None
            shares = learners.all(LearnerApi.evaluate, self._spec.evaluation)
            self._evaluations.record(snapshot, [score for share in shares for score in share], self._spec)
        else:
            self._evaluations.begin(snapshot, self._spec)

    def _evaluate_last(self, learners: LearnerGroup, snapshot: Checkpoint) -> None:
        evaluations = self._evaluations
        while self._spec.evaluation is not None and not self._stopping():
            if evaluations.busy:
                sleep(0.02)
                self._tick()
            elif evaluations.latest is None or evaluations.latest.env_steps != snapshot.metadata.env_steps:
                self._evaluate(learners, snapshot)
            else:
                return

    def _save_after_failure(self, error: RunError) -> None:
        with suppress(RunError):  # a callback may fail again
            self._close_interval()
        if self._checkpoints is not None and not self._advancing:
            with suppress(Exception):
                self._checkpoints.save_after_failure(self._spec, _SAVE_AFTER_FAILURE_SECONDS)
        if error.reason != STORAGE_UNAVAILABLE:
            self._outages.flush_briefly()

    def _store_result(self, report: Report) -> None:
        """Store result.json and the logs, if the run directory belongs to this attempt."""
        writer, run = self._writer, self._context.run

        def write() -> None:
            if (self._opened or report.failure) and run.belongs_to(writer.attempt):
                run.write_result(report)

        try:
            writer.drop_waiting()
            writer.submit("result", write)
            if self._opened:
                self._log_saver.finish(report)
            self._outages.flush_briefly()
        except Exception as error:
            log.warning("Could not store result.json or the logs: %s", error)

    def _announce_outage(self, message: str) -> None:
        self._announce("Pending", STORAGE_UNAVAILABLE, message[:MAX_TEXT])

    def _announce_training(self) -> None:
        if self._plan.workers and not self._workers.working():
            self._announce("Running", "WaitingForWorkers", "No rollout worker is ready.")
        else:
            self._announce("Running", "Training", "")

    def _announce(self, phase: Phase, reason: str, message: str) -> None:
        self._publish(self._status(phase, reason, message))

    def _status(self, phase: Phase, reason: str, message: str, **more: Any) -> StatusSnapshot:
        more |= {"ranks_sample": self._requests.ranks_sample, "waiting_for_workers": self._waiting_for_workers}
        return self._reporter.status(self._job_version, self._plan, phase, reason, message, **more)


class RequestBuilder:
    """Builds each rank's `TrainRequest`, and shares the workers among the ranks."""

    def __init__(self) -> None:
        self.worker_keys: list[int] = []
        """The keys of the workers that the ranks were last given."""
        self.ranks_sample = False

    def next(
        self,
        spec: JobSpec,
        plan: Plan,
        working: dict[int, ActorHandle[WorkerApi]],
        attributes: Attributes,
        *pause_at: int | None,
        updates: int | None = None,
    ) -> list[TrainRequest]:
        """`pause_at` holds step counts at which the ranks should return early, and `updates` an update count."""
        # After scaling up from 0 workers, the ranks go on sampling until a worker can take over.
        self.ranks_sample = not plan.workers or (self.ranks_sample and not working)
        changed, self.worker_keys = list(working) != self.worker_keys, list(working)
        until = _earliest(spec.stop.env_steps, *pause_at)
        shares = [workers_of_rank(self.worker_keys, rank, plan.ranks) for rank in range(plan.ranks)]
        workers = [{key: working[key] for key in share} if changed else None for share in shares]
        return [
            TrainRequest(
                spec, _ADVANCE_SECONDS, until, plan.fragment_length, own, self.ranks_sample, attributes, updates
            )
            for own in workers
        ]


def _earliest(*counts: int | None) -> int | None:
    return min((count for count in counts if count is not None), default=None)
