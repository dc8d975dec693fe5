"""Decides when a finished job is deleted."""

from datetime import datetime

from kuberl_api.status import JobStatus
from kuberl_operator.observed import Job


def seconds_to_live(job: Job, status: JobStatus, now: datetime) -> float | None:
    # Read from the spec as written, so that it also applies to a job whose spec was never accepted.
    limit: int | None = job.spec.get("ttlSecondsAfterFinished")
    if limit is None or status.completion_time is None:
        return None
    return max(0.0, limit - (now - status.completion_time).total_seconds())
