"""Suspends a job, which then has no attempt. Deleting its pods makes the driver store a checkpoint."""

from collections.abc import Sequence

from kuberl_api.status import JobStatus
from kuberl_operator.observed import Pod


def suspend(status: JobStatus, pods: Sequence[Pod]) -> JobStatus:
    if pods:
        reason, message = "Suspending", "Storing a checkpoint and freeing the pods."
    else:
        reason, message = "Suspended", "Set spec.suspend to false to resume."
    clocks = {"start_time": None, "queued_since": None, "queued_seconds": 0}
    return status.replace(phase="Suspended", reason=reason, message=message, current_attempt=None, **clocks)
