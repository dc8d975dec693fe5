"""The deadlines that the operator enforces. The driver itself watches for progress within an attempt."""

from datetime import datetime

from kuberl_api.report import Failure
from kuberl_api.spec import JobSpec
from kuberl_api.status import CurrentAttempt, JobStatus
from kuberl_operator.policies.attempts import AttemptEnd, Verdict


def seconds_starting(current: CurrentAttempt, now: datetime) -> int:
    """Return the seconds that count against startDeadlineSeconds. Pauses between attempts do not count."""
    if current.has_trained or now < current.start_time:
        return 0
    return int((now - current.start_time).total_seconds()) + current.waited_seconds


def past_deadline(status: JobStatus, spec: JobSpec, now: datetime) -> AttemptEnd | None:
    def passed(start: datetime | None, limit: int | None, uncounted: int = 0) -> bool:
        return start is not None and limit is not None and (now - start).total_seconds() - uncounted >= limit

    current = status.current_attempt
    if spec.suspend or current is None or status.queued_since:
        return None
    if passed(status.start_time, limit := spec.active_deadline_seconds, status.queued_seconds):
        return AttemptEnd(Verdict.FATAL, "DeadlineExceeded", f"The job reached activeDeadlineSeconds ({limit}).")
    if seconds_starting(current, now) >= (limit := spec.start_deadline_seconds):
        message = f"Training did not begin within startDeadlineSeconds ({limit}). {status.reason}: {status.message}"
        return AttemptEnd(Verdict.FATAL, "StartDeadlineExceeded", message)
    if passed(current.quiet_since, limit := spec.progress_deadline_seconds):
        message = f"The driver did not answer for progressDeadlineSeconds ({limit})."
        return AttemptEnd(Verdict.CRASHED, "Stalled", message, Failure(role="driver", message=message))
    return None
