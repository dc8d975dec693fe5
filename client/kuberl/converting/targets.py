"""Converts the settings for how often, and how far, target networks are updated."""

from kuberl.converting.conversion import Conversion, rounded


def put_targets(job: Conversion, setting: str, tau: float, moves: float, period: int | None = None) -> None:
    """Set the job's `tau` so that its target networks follow as fast as the source's.

    The source updates its targets by `tau`, `moves` times for each target update of the job. The job updates them every
    `period` environment steps or, if `period` is None, after every gradient update.
    """
    job.put(".targetUpdateEveryEnvSteps", period, setting)
    if moves != 1 and 0 < tau < 1:
        same = rounded(1 - (1 - tau) ** moves)
        job.note(f"With {setting}, the source moves its targets at other times, so its tau of {tau} is {same} here.")
        tau = same
    elif moves < 1:
        job.note(f"Not carried over: {setting}. The job copies its targets at every update, and the source less often.")
    job.put(".tau", tau, f"tau: {tau}")


def put_periodic_targets(job: Conversion, setting: str, tau: float, period: int, steps: int, updates: int) -> None:
    """Convert target updates that happen every `period` environment steps.

    The source makes `updates` gradient updates after every `steps` environment steps. KubeRL updates targets at most
    once for all the steps that arrive together, so a shorter period has to be converted to a larger `tau`.
    """
    if period > steps or (tau >= 1 and updates > 1):
        put_targets(job, setting, tau, 1, max(period, steps))
    else:
        put_targets(job, setting, tau, steps / period / updates)
