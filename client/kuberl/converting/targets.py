"""How fast target networks follow the trained ones."""

from kuberl.converting.conversion import Conversion, rounded


def put_targets(job: Conversion, setting: str, tau: float, moves: float, period: int | None = None) -> None:
    """The source moves its targets by `tau`, `moves` times for each move of the job's.

    The job's move every `period` environment steps or, without one, at every update.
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
    """The source moves its targets every `period` environment steps, and makes `updates` after every `steps`.

    KubeRL moves them at most once for all the steps that arrive together, so a short period would lose moves.
    """
    if period > steps or (tau >= 1 and updates > 1):
        put_targets(job, setting, tau, 1, max(period, steps))
    else:
        put_targets(job, setting, tau, steps / period / updates)
