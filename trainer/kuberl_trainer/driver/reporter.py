"""Builds the curve and the status from an attempt's metrics, workers and evaluations."""

import logging
from typing import Any

from kuberl_api import __version__
from kuberl_api.plan import Plan
from kuberl_api.progress_text import cut_off_text
from kuberl_api.report import EvaluationResult, LearnerStatus, Phase, PolicyStatus, RankDevice, Report
from kuberl_api.run_layout import BEST_DIRECTORY, JOB_FILE, RUN_FILE
from kuberl_api.run_metadata import listed
from kuberl_api.spec import JobSpec, Stop
from kuberl_trainer.common.metrics import EPISODE_PREFIX, EVALUATION_PREFIX
from kuberl_trainer.driver.diagnoser import Diagnoser
from kuberl_trainer.driver.evaluation import Evaluations
from kuberl_trainer.driver.metrics import Bottleneck, LoadGauge, PolicyMetrics, RunMetrics, find_bottleneck
from kuberl_trainer.driver.status import JobVersion, Notices, Outcome, StatusSnapshot, check_stop_rules
from kuberl_trainer.driver.worker_pool import RestartBudget, WorkerPool
from kuberl_trainer.driver.writer import AsyncWriter

_EPISODE_KEYS = ("episodeReturn", "episodeLength")
log = logging.getLogger(__name__)


class Reporter:
    """Reads the other parts of an attempt, and turns them into lines of the curve and status reports."""

    def __init__(
        self,
        metrics: RunMetrics,
        workers: WorkerPool,
        evaluations: Evaluations,
        writer: AsyncWriter,
        restarts: RestartBudget,
        notices: Notices,
    ) -> None:
        self._writer, self._restarts, self._notices = writer, restarts, notices
        self._metrics, self._workers, self._evaluations = metrics, workers, evaluations
        self._last_line: dict[str, Any] | None = None
        self._resumed_from = writer.stored
        self._latest_values: dict[str, Any] = {}
        self.scores = metrics.trial.scores
        """The scores to report. A new one is added once the checkpoints that go with it are stored."""
        self.load_gauge = LoadGauge()
        self.devices: list[RankDevice] = []
        self._bottleneck: Bottleneck | None = None
        self.learner: LearnerStatus | None = None
        self.diagnoser: Diagnoser | None = None
        """It is None until training begins."""

    def outcome(self, stop: Stop) -> Outcome | None:
        metrics, best = self._metrics, self._evaluations.best
        return check_stop_rules(
            stop,
            metrics.env_steps,
            metrics.updates,
            metrics.between_batches,
            metrics.settled_return,
            best,
            metrics.seconds,
        )

    def close_interval(self, spec: JobSpec, plan: Plan, workers: int) -> list[dict[str, Any]]:
        """Store and return the new lines of the curve: the interval's, and one for each further evaluation."""
        results, lines = self._evaluations.take_unreported(), []
        if self._metrics.unreported:
            lines.append(self._interval_line(spec, plan, workers))
            # A line that only carries an evaluation must not report the same episodes again.
            repeatable = {key: value for key, value in lines[0].items() if not _is_of_episodes(key)}
            self._last_line = repeatable | dict.fromkeys(self._metrics.count_keys, 0)
        if self._last_line is not None:  # one more line for each remaining evaluation
            lines += [dict(self._last_line) for _ in results[len(lines) :]]
        for line, result in zip(lines, results, strict=False):
            line |= self._evaluation_fields(result)
        if lines and self.diagnoser:
            self.diagnoser.update(spec, plan, results)
            if found := self._metrics.diagnostics:
                lines[-1]["diagnostics"] = [each.to_dict() for each in found]
        for line in lines:
            self._writer.add_metrics(line)
            self._latest_values |= line
        if spec.trial and (score := self.curve_values().get(spec.trial.metric)) is not None:
            self._metrics.trial = self._metrics.trial.model_copy(update={"score": score})
        return lines

    def curve_values(self) -> dict[str, float]:
        """Return the latest value of each numeric key of the curve."""
        latest = self._evaluations.latest
        values = self._latest_values | (self._evaluation_fields(latest) if latest else {})
        return {key: float(value) for key, value in values.items() if isinstance(value, int | float)}

    def _interval_line(self, spec: JobSpec, plan: Plan, workers: int) -> dict[str, Any]:
        had_episodes = bool(self._metrics.totals["episodes"])
        line = {"attempt": self._writer.attempt, **self._metrics.close_interval(), "workers": workers}
        if line["episodes"] and not had_episodes:
            self._warn_of_absent_metrics(spec)
        if self.diagnoser:
            self.diagnoser.add_interval()
        self._bottleneck = find_bottleneck(self._metrics.recent_totals, spec, plan)
        if latest := self._evaluations.latest:
            line["evaluation"] = latest.to_dict()
        return line

    def _warn_of_absent_metrics(self, spec: JobSpec) -> None:
        if absent := [key for key in spec.environment.info_metrics if f"info/{key}" not in self._metrics.means]:
            log.warning("environment.infoMetrics: no step's `info` has had %s so far.", " or ".join(map(repr, absent)))
        seen = [name.removeprefix(EPISODE_PREFIX) for name in self._metrics.means if name.startswith(EPISODE_PREFIX)]
        if absent := [each.key for each in spec.environment.episode_metrics or () if not any(map(each.matches, seen))]:
            cause = f"no episode's `info` has had {' or '.join(map(repr, absent))} so far"
            self._notices.add("EpisodeMetricAbsent", f"environment.episodeMetrics: {cause}. Check the spelling.")

    def _evaluation_fields(self, result: EvaluationResult) -> dict[str, Any]:
        if result.cut_off:
            advice = "To play longer episodes, raise evaluation.maxEpisodeSteps."
            self._notices.add_new({"EpisodesCutOff": f"In an evaluation, {cut_off_text(result)} {advice}"})
        rates = {"WinRate": result.win_rate, "DrawRate": result.draw_rate, "LossRate": result.loss_rate}
        return {
            **{f"evaluation{name}": rate for name, rate in rates.items() if rate is not None},
            **{EVALUATION_PREFIX + key: value for key, value in (result.metrics or {}).items()},
            "evaluation": result.to_dict(),
            "evaluationReturn": result.mean_return,
            "evaluationEnvSteps": result.env_steps,
            "evaluationCutOff": result.cut_off or 0,
        }

    def recover_lost_files(self) -> bool:
        """If the run directory has lost files, warn, store the best snapshot again, and return true."""
        if not (losses := self._writer.run.losses):
            return False
        lost, location = losses.pop(0), self._writer.run.store.location
        message = (
            f"{location} lost {listed(sorted(lost))} in mid-run, as when it is deleted or moved. The job, its code, "
            "its curve and a new checkpoint are stored there again. No lost checkpoint or milestone can be restored."
        )
        if not self._evaluations.store_best_again() and (BEST_DIRECTORY in lost or {RUN_FILE, JOB_FILE} <= lost):
            self._evaluations.best = None
            message += " The best snapshot was too large to keep a copy of, so the next evaluation replaces it."
        self._notices.add("RunDirectoryLost", message)
        return True

    def status(
        self, version: JobVersion, plan: Plan, phase: Phase, reason: str, message: str, **more: Any
    ) -> StatusSnapshot:
        metrics, spec = self._metrics, version.job.spec
        names = [each.name for each in spec.all_policies] if spec.policies or spec.self_play else []
        policies = {name: metrics.policies[name] for name in names}
        report = Report(
            attempt=self._writer.attempt,
            generation=version.generation,
            phase=phase,
            reason=reason,
            message=message,
            seconds=round(metrics.seconds, 3),
            env_steps=metrics.env_steps,
            updates=metrics.updates,
            mean_return=metrics.mean_return,
            policies=[_policy_status(name, each) for name, each in policies.items()] or None,
            env_steps_per_second=metrics.speed and round(metrics.speed, 1),
            updates_per_second=round((metrics.speed or 0) / plan.batch_size, 1) if spec.is_offline else None,
            evaluation=self._evaluations.latest,
            best_evaluation=self._evaluations.best,
            score=metrics.trial.score,
            scores=self.scores or None,
            trainer_version=__version__,
            checkpoint=self._writer.stored,
            resumed_from=self._resumed_from,
            devices=self.devices,
            learner=self.learner,
            diagnostics=metrics.diagnostics,
            plan=plan,
            workers=len(self._workers.working()),
            load=self.load_gauge.load,
            worker_restarts=self._restarts.count,
            last_worker_failure=self._restarts.last,
            notices=self._notices.first_per_reason,
            **more,
        )
        means = {name: each.means for name, each in policies.items()} if spec.policies else None
        return StatusSnapshot(report, metrics.means, metrics.totals, metrics.gpus, self._bottleneck, means)


def _policy_status(name: str, metrics: PolicyMetrics) -> PolicyStatus:
    return PolicyStatus(name=name, mean_return=metrics.mean_return, rating=metrics.rating and round(metrics.rating, 1))


def _is_of_episodes(key: str) -> bool:
    own = key.split("/", 2)[-1] if key.startswith("policy/") else key
    return own in _EPISODE_KEYS or own.startswith(EPISODE_PREFIX)
