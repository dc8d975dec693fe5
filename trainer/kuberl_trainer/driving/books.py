"""What an attempt knows of itself, and the reports and curve that are made from it."""

from typing import Any

from kuberl_api.code_files import RUN_FILE
from kuberl_api.origin import listed
from kuberl_api.plan import Plan
from kuberl_api.progress_text import cut_off_text
from kuberl_api.report import EvaluationResult, LearnerStatus, Phase, RankDevice, Report
from kuberl_api.spec import JobSpec, Stop
from kuberl_trainer.driving.archivist import Archivist
from kuberl_trainer.driving.bottleneck import Bottleneck, find_bottleneck
from kuberl_trainer.driving.bulletin import Bulletin
from kuberl_trainer.driving.crew import Crew, Seating
from kuberl_trainer.driving.ending import Ending, ending
from kuberl_trainer.driving.evaluations import Evaluations
from kuberl_trainer.driving.expectations import warn_of_absent_metrics
from kuberl_trainer.driving.ledger import Ledger
from kuberl_trainer.driving.load import LoadGauge
from kuberl_trainer.driving.notices import Notices
from kuberl_trainer.driving.restarts import Restarts
from kuberl_trainer.driving.resuming import Past
from kuberl_trainer.driving.roster import Roster
from kuberl_trainer.storage.run_directory import JOB_FILE


class Books:
    def __init__(
        self, crew: Crew, seating: Seating, archivist: Archivist, restarts: Restarts, notices: Notices, past: Past
    ) -> None:
        self._archivist, self._restarts, self._notices = archivist, restarts, notices
        self.ledger = Ledger(past.checkpoint.facts if past.checkpoint else None)
        self.roster = Roster(crew, seating, restarts, self.ledger.env_steps)
        self.evaluations = Evaluations(crew, seating, archivist, restarts, self.ledger.env_steps)
        self.evaluations.latest, self.evaluations.best = past.latest, past.best
        self.evaluations.spare_best = past.spare_best
        self._last_line: dict[str, Any] | None = None
        archivist.stored = self._resumed_from = past.stored
        self.gauge = LoadGauge()
        self.devices: list[RankDevice] = []
        self._bottleneck: Bottleneck | None = None
        self.learner: LearnerStatus | None = None

    def ending(self, stop: Stop) -> Ending | None:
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
            self._archivist.note(line)
        return lines

    def _interval_line(self, spec: JobSpec, plan: Plan, workers: int) -> dict[str, Any]:
        had_episodes = bool(self.ledger.totals["episodes"])
        line = {"attempt": self._archivist.attempt, **self.ledger.close_interval(), "workers": workers}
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
        if not (losses := self._archivist.run.losses):
            return False
        lost, location = losses.pop(0), self._archivist.run.store.location
        message = (
            f"{location} lost {listed(sorted(lost))} in mid-run, as when it is deleted or moved. The job, its code, "
            "its curve and a new checkpoint are stored there again, but no earlier checkpoint or milestone."
        )
        if not self.evaluations.store_best_again() and ("best" in lost or {RUN_FILE, JOB_FILE} <= lost):
            self.evaluations.best = None
            message += " The best snapshot was too large to keep a spare of, so the next evaluation replaces it."
        self._notices.add("RunDirectoryLost", message)
        return True

    def bulletin(self, generation: int, plan: Plan, phase: Phase, reason: str, message: str, **more: Any) -> Bulletin:
        ledger = self.ledger
        report = Report(
            attempt=self._archivist.attempt,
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
            checkpoint=self._archivist.stored,
            resumed_from=self._resumed_from,
            devices=self.devices,
            learner=self.learner,
            plan=plan,
            workers=len(self.roster.working()),
            load=self.gauge.load,
            worker_restarts=self._restarts.count,
            last_worker_failure=self._restarts.last,
            notices=self._notices.firsts,
            **more,
        )
        return Bulletin(report, ledger.means, ledger.totals, ledger.gpus, self._bottleneck)
