"""What is kept of a job between passes. Losing it, as a restart does, changes no outcome."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from kuberl_api.job import KIND
from kuberl_api.manifests import Manifest
from kuberl_api.report import Report
from kuberl_operator.decision import Obstacle
from kuberl_operator.driver_client import DriverPoll
from kuberl_operator.observed import Job, Pod


class Change(NamedTuple):
    """A watch's word on a job, or on a pod, Service or NetworkPolicy with its label."""

    manifest: Manifest
    deleted: bool = False
    listed: bool = False
    """The watch has begun afresh, so deletions may have been missed."""


@dataclass
class JobCache:
    job: Job | None = None
    pods: dict[str, Pod] = field(default_factory=dict)
    """By UID, those of any job of this name."""
    pods_version: int = 0
    """The highest resourceVersion that any of them has had."""
    gone: deque[str] = field(default_factory=lambda: deque(maxlen=64))
    """The UIDs of the last pods to go, since that news can overtake the answer to creating them."""
    read_at: float | None = None
    """When `job` and `pods` were last known to be whole. None calls for a read."""
    backlog: list[Change] | None = None
    """While a read is under way, the changes that its answer may not hold."""
    network_needs_check: bool = False
    token_checked_at: float | None = None
    warnings: dict[str, str] = field(default_factory=dict)
    warnings_expire_at: float = 0.0
    poll: DriverPoll | None = None
    obstacle: Obstacle | None = None
    final_report: tuple[str | None, Report] | None = None
    """A job's UID and its driver's outcome. A deleted pod can be gone before a read sees how it ended."""

    @property
    def own_pods(self) -> list[Pod]:
        return [pod for pod in self.pods.values() if self.job and pod.job_uid == self.job.uid]

    @property
    def orphans(self) -> list[Pod]:
        """The pods of deleted jobs."""
        return [pod for pod in self.pods.values() if not self.job or pod.job_uid != self.job.uid]

    def apply(self, change: Change, now: float) -> bool:
        """Returns whether it calls for a pass."""
        manifest = change.manifest
        if self.backlog is not None:
            self.backlog.append(change)
        if change.listed:
            self.invalidate()
            return True
        if manifest["kind"] == KIND:
            return self._apply_job(change, now)
        if manifest["kind"] == "Pod":
            return self.apply_pod(manifest, deleted=change.deleted)
        self.network_needs_check = self.network_needs_check or change.deleted
        return change.deleted

    def invalidate(self) -> None:
        self.read_at, self.network_needs_check = None, True

    def apply_pod(self, manifest: Manifest, *, deleted: bool = False) -> bool:
        pod = Pod(manifest)
        if pod.role == "driver" and pod.exit and pod.exit.report:
            self.final_report = pod.job_uid, pod.exit.report
        before, self.pods_version = self.pods.get(pod.uid), max(self.pods_version, pod.version)
        if deleted or pod.job_uid is None:
            self.gone.append(pod.uid)
            return self.pods.pop(pod.uid, None) is not None or deleted
        if before and before.version >= pod.version:
            return False
        self.pods[pod.uid] = pod
        return True

    def _apply_job(self, change: Change, now: float) -> bool:
        metadata, known = change.manifest["metadata"], self.job
        if known and not change.deleted and int(metadata["resourceVersion"]) <= int(known.resource_version):
            return False  # the echo of our own write
        try:
            job = None if change.deleted else Job.read(change.manifest)
        except (ValueError, LookupError):
            job = None  # the pass will meet the same error, and report it
        if job is None or (known and known.uid != job.uid):
            self.invalidate()
        elif known is None and job.status.attempt == 0 and self.backlog is None:
            self.job, self.read_at = job, now  # a job has no pods before its first attempt
        else:
            self.job = job
        return True
