"""How long each kind of work may go without a sign of life."""

from kuberl_api.spec import JobSpec
from kuberl_trainer.pulse import Allowance


def for_setting_up(spec: JobSpec) -> Allowance:
    return Allowance(spec.start_deadline_seconds, spec.start_deadline_seconds, "startDeadlineSeconds")


def for_learning(spec: JobSpec) -> Allowance:
    return Allowance(spec.progress_deadline_seconds, spec.start_deadline_seconds, "progressDeadlineSeconds")


def for_stepping(spec: JobSpec) -> Allowance:
    own = Allowance(spec.rollout.step_deadline_seconds, spec.start_deadline_seconds, "rollout.stepDeadlineSeconds")
    return min(own, for_learning(spec), key=lambda allowance: allowance.seconds)
