"""What an attempt knows of itself, and the reports and curve that are made from it."""

from typing import Any

from kuberl_api.origin import listed
from kuberl_api.plan import Plan
from kuberl_api.progress_text import cut_off_text
from kuberl_api.report import EvaluationResult, LearnerStatus, Phase, RankDevice, Report
from kuberl_api.run_layout import JOB_FILE, RUN_FILE
from kuberl_api.spec import JobSpec, Stop
from kuberl_trainer.common.rpc import ActorBackend, SlotProvider
from kuberl_trainer.driver.driver import warn_of_absent_metrics
from kuberl_trainer.driver.evaluation import Evaluations
from kuberl_trainer.driver.metrics import Bottleneck, LoadGauge, RunMetrics, find_bottleneck
from kuberl_trainer.driver.resume import ResumeState
from kuberl_trainer.driver.status import Notices, Outcome, StatusSnapshot, ending
from kuberl_trainer.driver.worker_pool import RestartBudget, WorkerPool
from kuberl_trainer.driver.writer import AsyncWriter


class Reporter:
    def __init__(
        self,
        backend: ActorBackend,
        slot_provider: SlotProvider,
        writer: AsyncWriter,
        restarts: RestartBudget,
        notices: Notices,
        past: ResumeState,
    ) -> None:
        self._writer, self._restarts, self._notices = writer, restarts, notices
        self.ledger = RunMetrics(past.checkpoint.metadata if past.checkpoint else None)
        self.workers = WorkerPool(backend, slot_provider, restarts, self.ledger.env_steps)
        self.evaluations = Evaluations(backend, slot_provider, writer, restarts, self.ledger.env_steps)
        self.evaluations.latest, self.evaluations.best = past.latest, past.best
        self.evaluations.spare_best = past.spare_best
        self._last_line: dict[str, Any] | None = None
        writer.stored = self._resumed_from = past.stored
        self.gauge = LoadGauge()
        self.devices: list[RankDevice] = []
        self._bottleneck: Bottleneck | None = None
        self.learner: LearnerStatus | None = None

    def ending(self, stop: Stop) -> Outcome | None:
        ledger, best = self.ledger, self.evaluations.best
        return ending(stop, ledger.env_steps, ledger.updates, ledger.between_batches, ledger.settled_return, best)

    def close_interval(self, spec: JobSpec, plan: Plan, workers: int) -> list[dict[str, Any]]:
        """Store and return the new lines of the curve: the interval's, and one for each further evaluation."""
        results, lines = self.evaluations.take_unreported(), []
        if self.ledger.unreported:
            lines.append(self._interval_line(spec, plan, workers))
            self._last_line = lines[0] | dict.fromkeys(self.ledger.count_keys, 0)
        if self._last_line is not None:
            lines += [dict(self._last_line) for _ in results[len(lines) :]]
        for line, result in zip(lines, results, strict=False):
            line |= self._news_of(result)
        for line in lines:
            self._writer.note(line)
        return lines

    def _interval_line(self, spec: JobSpec, plan: Plan, workers: int) -> dict[str, Any]:
        had_episodes = bool(self.ledger.totals["episodes"])
        line = {"attempt": self._writer.attempt, **self.ledger.close_interval(), "workers": workers}
        if line["episodes"] and not had_episodes:
            warn_of_absent_metrics(spec.environment, self.ledger.means)
        self._bottleneck = find_bottleneck(self.ledger.recent_totals, spec, plan)
        if latest := self.evaluations.latest:
            line["evaluation"] = latest.to_dict()
        return line

    def _news_of(self, result: EvaluationResult) -> dict[str, Any]:
        if result.cut_off:
            advice = "To play longer episodes, raise evaluation.maxEpisodeSteps."
            self._notices.add_new({"EpisodesCutOff": f"In an evaluation, {cut_off_text(result)} {advice}"})
        return {
            "evaluation": result.to_dict(),
            "evaluationReturn": result.mean_return,
            "evaluationEnvSteps": result.env_steps,
            "evaluationCutOff": result.cut_off or 0,
        }

    def take_loss(self) -> bool:
        """Return whether the run directory has lost files since the last call, and so needs a new checkpoint."""
        if not (losses := self._writer.run.losses):
            return False
        lost, location = losses.pop(0), self._writer.run.store.location
        message = (
            f"{location} lost {listed(sorted(lost))} in mid-run, as when it is deleted or moved. The job, its code, "
            "its curve and a new checkpoint are stored there again, but no earlier checkpoint or milestone."
        )
        if not self.evaluations.store_best_again() and ("best" in lost or {RUN_FILE, JOB_FILE} <= lost):
            self.evaluations.best = None
            message += " The best snapshot was too large to keep a spare of, so the next evaluation replaces it."
        self._notices.add("RunDirectoryLost", message)
        return True

    def status(
        self, generation: int, plan: Plan, phase: Phase, reason: str, message: str, **more: Any
    ) -> StatusSnapshot:
        ledger = self.ledger
        report = Report(
            attempt=self._writer.attempt,
            generation=generation,
            phase=phase,
            reason=reason,
            message=message,
            seconds=round(ledger.seconds, 3),
            env_steps=ledger.env_steps,
            updates=ledger.updates,
            mean_return=ledger.mean_return,
            env_steps_per_second=ledger.speed and round(ledger.speed, 1),
            evaluation=self.evaluations.latest,
            best_evaluation=self.evaluations.best,
            checkpoint=self._writer.stored,
            resumed_from=self._resumed_from,
            devices=self.devices,
            learner=self.learner,
            plan=plan,
            workers=len(self.workers.working()),
            load=self.gauge.load,
            worker_restarts=self._restarts.count,
            last_worker_failure=self._restarts.last,
            notices=self._notices.firsts,
            **more,
        )
        return StatusSnapshot(report, ledger.means, ledger.totals, ledger.gpus, self._bottleneck)
