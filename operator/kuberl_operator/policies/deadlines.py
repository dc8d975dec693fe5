"""The deadlines that the operator keeps. Progress within an attempt is the driver's to watch."""

from datetime import datetime

from kuberl_api.report import Failure
from kuberl_api.spec import JobSpec
from kuberl_api.status import JobStatus
from kuberl_operator.policies.attempts import Ending, Verdict


def past_deadline(status: JobStatus, spec: JobSpec, now: datetime) -> Ending | None:
    def passed(start: datetime | None, limit: int | None) -> bool:
        return start is not None and limit is not None and (now - start).total_seconds() >= limit

    current = status.current_attempt
    if spec.suspend or current is None:
        return None
    if passed(status.start_time, limit := spec.active_deadline_seconds):
        return Ending(Verdict.FATAL, "DeadlineExceeded", f"The job reached activeDeadlineSeconds ({limit}).")
    if not current.has_trained and passed(current.start_time, limit := spec.start_deadline_seconds):
        message = f"Training did not begin within startDeadlineSeconds ({limit}). {status.reason}: {status.message}"
        return Ending(Verdict.FATAL, "StartDeadlineExceeded", message)
    if passed(current.quiet_since, limit := spec.progress_deadline_seconds):
        message = f"The driver did not answer for progressDeadlineSeconds ({limit})."
        return Ending(Verdict.CRASHED, "Stalled", message, Failure(role="driver", message=message))
    return None
