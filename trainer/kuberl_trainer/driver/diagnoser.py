"""Keeps the little history that the diagnostics need, and applies them at each report."""

import logging
from collections import defaultdict, deque
from collections.abc import Sequence
from statistics import median

from kuberl_api.plan import Plan
from kuberl_api.report import EvaluationResult
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.metrics import RETURN_WINDOW
from kuberl_trainer.driver.diagnostics import GAP_EVALUATIONS, Evidence, diagnose
from kuberl_trainer.driver.metrics import RunMetrics
from kuberl_trainer.spaces import Spaces

_REPORTS_FOR_A_MEDIAN, _REPORTS_OF_RETURNS = 5, 1000
log = logging.getLogger(__name__)


class Diagnoser:
    """Sets `metrics.diagnostics`, and logs each reason the first time that it appears."""

    def __init__(self, metrics: RunMetrics, spaces: Spaces) -> None:
        self._metrics, self._spaces = metrics, spaces
        self._recent: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_REPORTS_FOR_A_MEDIAN))
        self._returns: deque[tuple[int, float]] = deque(maxlen=_REPORTS_OF_RETURNS)
        self._evaluations: deque[tuple[EvaluationResult, float]] = deque(maxlen=GAP_EVALUATIONS)
        self._sampled_at_last_end, self._most_explained = 0, 0.0
        self._logged: set[str] = set()

    def add_interval(self) -> None:
        metrics = self._metrics
        for name, value in metrics.last_interval.means().items():
            self._recent[name].append(value)
        if len(explained := self._recent.get("explained_variance", ())) == _REPORTS_FOR_A_MEDIAN:
            self._most_explained = max(self._most_explained, median(explained))
        if metrics.last_interval.episodes and metrics.mean_return is not None:
            self._returns.append((metrics.env_steps, metrics.mean_return))
            self._sampled_at_last_end = metrics.checked_steps

    def update(self, spec: JobSpec, plan: Plan, evaluations: Sequence[EvaluationResult]) -> None:
        for result in evaluations if self._returns else ():
            _, in_training = min(self._returns, key=lambda each: abs(each[0] - result.env_steps))
            self._evaluations.append((result, in_training))
        self._metrics.diagnostics = diagnose(self._evidence(spec, plan))
        for each in self._metrics.diagnostics:
            if each.reason not in self._logged:
                self._logged.add(each.reason)
                log.warning("warning: %s. %s", each.reason, each.message)

    def _evidence(self, spec: JobSpec, plan: Plan) -> Evidence:
        metrics, sampled = self._metrics, self._metrics.checked_steps
        # A fine-tuned policy may be good from its first episode, and an opponent that learns can hold a return down.
        has_learning_rival = spec.self_play is not None or len(spec.trained_policies) > 1
        shows_learning = spec.checkpoint.resume_from is None and not has_learning_rival
        is_apart = metrics.totals["episodes"] >= 2 * RETURN_WINDOW
        environments = plan.envs_per_worker * (plan.workers or plan.ranks)
        return Evidence(
            spec,
            self._spaces,
            sampled_steps=sampled,
            sampled_batches=sampled // plan.batch_size,
            share_of_budget=spec.stop.share_used(metrics.env_steps, metrics.updates, metrics.seconds) or 0,
            has_reward=metrics.has_reward or any(metrics.recent_returns),
            observations_vary=metrics.observations_vary,
            has_episodes=metrics.mean_return is not None,
            steps_without_an_end=(sampled - self._sampled_at_last_end) / environments,
            first_returns=(metrics.first_returns or ()) if shows_learning and is_apart else (),
            recent_returns=metrics.recent_returns,
            typical={name: median(values) for name, values in self._recent.items()},
            most_explained=self._most_explained,
            evaluations=list(self._evaluations),
        )
