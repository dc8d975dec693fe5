"""The rules that say what looks wrong with a run. Each is a pure function of the evidence, and none stops the run.

A policy that has mastered its task can have low entropy, saturated actions and a critic with nothing to explain. So
those rules apply only while the return is no better than it was at the start.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import e, log, pi, sqrt
from statistics import fmean, pstdev

from kuberl_api.algorithms.on_policy import OnPolicySettings
from kuberl_api.algorithms.q_learning import QLearningSettings
from kuberl_api.progress_text import score
from kuberl_api.report import Diagnostic, EvaluationResult
from kuberl_api.spec import JobSpec
from kuberl_trainer.spaces import Spaces

GAP_EVALUATIONS = 3
_STEPS_TO_SEE_A_CHANGE, _STEPS_TO_SEE_A_REWARD, _STEPS_TO_FIT_VALUES = 2_000, 20_000, 20_000
_BATCHES_TO_FIT_VALUES = 30  # a critic learns a little from each batch, however large the batch is
_LONG_EPISODE, _VERY_LONG_EPISODE, _ENDLESS_EPISODE = 1_000, 5_000, 30_000  # an Atari game may last 27,000 steps
_LARGE_KL = 1.0
_LEAST_SHARE_OF_ENTROPY, _LEAST_STD = 0.02, 0.02
_LEAST_EXPLAINED, _MOST_SATURATED = 0.05, 0.9


@dataclass(frozen=True)
class Evidence:
    """What the rules know of a run at one report. Counts are of this attempt."""

    spec: JobSpec
    spaces: Spaces
    sampled_steps: int = 0
    sampled_batches: int = 0
    share_of_budget: float = 0.0
    has_reward: bool = True
    observations_vary: bool = True
    has_episodes: bool = True
    steps_without_an_end: float = 0.0
    """The steps that each environment has taken since any episode last ended."""
    first_returns: Sequence[float] = ()
    """Those of the run's first episodes. It is empty until they are all older than `recent_returns`, or if they say
    nothing of what has been learned."""
    recent_returns: Sequence[float] = ()
    typical: Mapping[str, float] = field(default_factory=dict)
    """The median of each of the algorithm's metrics over the last few reports."""
    most_explained: float = 0.0
    """The highest that the median of `explained_variance` has been."""
    evaluations: Sequence[tuple[EvaluationResult, float]] = ()
    """The last few evaluations, each with the mean training return at the step that it scored."""

    @property
    def is_stuck(self) -> bool:
        """Whether the return is known to be no better than at the start."""
        first = self.first_returns
        return bool(first) and fmean(self.recent_returns) <= fmean(first) + pstdev(first) / 2

    @property
    def stuck_text(self) -> str:
        recent, first = score(fmean(self.recent_returns)), score(fmean(self.first_returns))
        return f"the return has not improved ({first} at first, {recent} now)"

    @property
    def algorithm(self) -> str:
        return f"algorithm.{self.spec.algorithm.name}"

    @property
    def is_on_policy(self) -> bool:
        return isinstance(self.spec.algorithm.settings, OnPolicySettings)


def constant_observations(run: Evidence) -> str | None:
    if run.observations_vary or run.sampled_steps < _STEPS_TO_SEE_A_CHANGE:
        return None
    return (
        f"The policy has seen one and the same observation in all of {run.sampled_steps:,} sampled steps, so it "
        "cannot learn to react. Check that step() returns the new state, and check model.inputs."
    )


def zero_rewards(run: Evidence) -> str | None:
    settings = run.spec.algorithm.settings
    learns_from_other_goals = isinstance(settings, QLearningSettings) and settings.replay.hindsight
    if run.has_reward or learns_from_other_goals or run.sampled_steps < _STEPS_TO_SEE_A_REWARD:
        return None
    return (
        f"The reward has been 0 in all of {run.sampled_steps:,} sampled steps, so there is nothing to learn from. "
        "Check what step() returns. If the reward is only rare, shape it, or start episodes nearer to the goal."
    )


def episodes_never_end(run: Evidence) -> str | None:
    patience = _LONG_EPISODE if run.share_of_budget >= 0.5 else _VERY_LONG_EPISODE
    if run.steps_without_an_end <= (_ENDLESS_EPISODE if run.has_episodes else patience):
        return None
    return (
        f"No episode has ended in the last {run.steps_without_an_end:,.0f} steps of each environment, so the return is "
        f"{'out of date' if run.has_episodes else 'unknown'}. Return `truncated` at a time limit, or add to "
        'environment.wrappers: {factory: "gymnasium.wrappers:TimeLimit", kwargs: {max_episode_steps: 1000}}.'
    )


def updates_too_large(run: Evidence) -> str | None:
    if (kl := run.typical.get("approx_kl", 0)) <= _LARGE_KL:
        return None
    also = f", or set {run.algorithm}.targetKl: 0.02" if run.spec.algorithm.ppo else ""
    return (
        f"Updates move the policy by a KL divergence of {score(kl)}, where 0.01 to 0.1 is usual. Divide "
        f"{run.algorithm}.learningRate ({run.spec.algorithm.settings.live_values['learningRate']:g}) by 10{also}."
    )


def entropy_collapsed(run: Evidence) -> str | None:
    of_choices = _LEAST_SHARE_OF_ENTROPY * sum(map(log, run.spaces.choices))
    least = of_choices + run.spaces.continuous * log(_LEAST_STD * sqrt(2 * pi * e))
    if not (run.is_stuck and run.is_on_policy) or (entropy := run.typical.get("entropy", least)) >= least:
        return None
    return (
        f"The policy has stopped exploring, with an entropy of {score(entropy)}, and {run.stuck_text}. Start again "
        f"with a lower {run.algorithm}.learningRate or a higher entropyCoefficient."
    )


def value_not_fitting(run: Evidence) -> str | None:
    has_signal = run.has_reward and run.observations_vary
    has_had_time = run.sampled_steps >= _STEPS_TO_FIT_VALUES and run.sampled_batches >= _BATCHES_TO_FIT_VALUES
    # A critic that once fitted has shown that the observation is enough, however much its fit varies afterwards.
    explained = run.typical.get("explained_variance", 1)
    if not (run.is_stuck and has_signal and has_had_time) or max(explained, run.most_explained) >= _LEAST_EXPLAINED:
        return None
    return (
        f"The critic explains {max(explained, 0):.0%} of the variance in returns, and {run.stuck_text}. Check that the "
        f"observation holds what the reward depends on, or try model.recurrent or a lower {run.algorithm}.gamma."
    )


def actions_saturated(run: Evidence) -> str | None:
    if not run.is_stuck or (share := run.typical.get("action_saturation", 0)) <= _MOST_SATURATED:
        return None
    advice = f"{run.algorithm}.learningRate"
    if run.is_on_policy:
        advice = f"model.initialStd, {run.algorithm}.entropyCoefficient or learningRate"
    return f"{share:.0%} of the actions are at their bounds, and {run.stuck_text}. Check the bounds, or lower {advice}."


def evaluation_gap(run: Evidence) -> str | None:
    def is_far_behind(result: EvaluationResult, in_training: float) -> bool:
        gained, gap = in_training - fmean(run.first_returns), in_training - result.mean_return
        noise = 3 * result.std_return / sqrt(result.episodes)
        return gained > pstdev(run.first_returns) / 2 and gap > max(gained / 2, noise) and not result.cut_off

    settings, latest = run.spec.evaluation, run.evaluations[-GAP_EVALUATIONS:]
    if settings is None or run.spec.opponents or not run.first_returns or len(latest) < GAP_EVALUATIONS:
        return None
    if not all(is_far_behind(*each) for each in latest):
        return None
    advice = "The policy may rely on its random actions. Try evaluation.explore: true, or lower its exploration."
    if settings.environment_kwargs:
        advice = "The policy may not generalise to evaluation.environmentKwargs. Train it on more varied data."
    result, in_training = latest[-1]
    scores = f"{score(result.mean_return)} against {score(in_training)}"
    return f"The last {GAP_EVALUATIONS} evaluations scored far below training: {scores}. {advice}"


RULES: dict[str, Callable[[Evidence], str | None]] = {
    "ConstantObservations": constant_observations,
    "ZeroRewards": zero_rewards,
    "EpisodesNeverEnd": episodes_never_end,
    "UpdatesTooLarge": updates_too_large,
    "EntropyCollapsed": entropy_collapsed,
    "ValueNotFitting": value_not_fitting,
    "ActionsSaturated": actions_saturated,
    "EvaluationGap": evaluation_gap,
}


def diagnose(run: Evidence) -> list[Diagnostic]:
    return [Diagnostic(reason=reason, message=message) for reason, rule in RULES.items() if (message := rule(run))]
