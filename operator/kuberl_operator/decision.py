"""What `decide` asks for. The status is stored first, and the writes follow in order."""

from dataclasses import dataclass
from typing import Literal

from kuberl_api.manifests import Manifest
from kuberl_api.status import JobStatus
from kuberl_operator.observed import SchedulingGroup


@dataclass(frozen=True)
class Event:
    type: Literal["Normal", "Warning"]
    reason: str
    message: str


@dataclass(frozen=True)
class Create:
    """Make this object, unless the job has it already."""

    manifest: Manifest


@dataclass(frozen=True)
class CreateToken:
    """Make this Secret, with a random token in it."""

    manifest: Manifest


@dataclass(frozen=True)
class CreateClaim:
    """Make this claim, if there is a StorageClass to serve it."""

    manifest: Manifest


@dataclass(frozen=True)
class CopyConfigMap:
    """Make this ConfigMap, with what `source` holds now."""

    manifest: Manifest
    source: str


@dataclass(frozen=True)
class AnnotatePod:
    name: str
    uid: str
    annotations: dict[str, str]


@dataclass(frozen=True)
class DeletePod:
    name: str
    uid: str
    event: Event | None = None
    force: bool = False
    """Without waiting for its kubelet."""


@dataclass(frozen=True)
class DeleteGroup:
    group: SchedulingGroup


@dataclass(frozen=True)
class ReleasePods:
    """Have Kueue let go of these deleted pods, by name and UID, and of their quota."""

    workload: str
    pods: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class DeleteJob:
    pass


Creation = Create | CreateToken | CreateClaim | CopyConfigMap
Write = Creation | AnnotatePod | DeletePod | DeleteGroup | ReleasePods | DeleteJob


@dataclass(frozen=True)
class Obstacle:
    """Why the last try at making the job's objects stopped, such as a full quota."""

    reason: str
    message: str


@dataclass(frozen=True)
class Decision:
    status: JobStatus
    writes: tuple[Write, ...] = ()
    events: tuple[Event, ...] = ()
    trial_pods: tuple[Manifest, ...] = ()
    """Pods of a spec that is about to be applied. If a dry run finds one invalid, decide again with that."""
    recheck_seconds: float | None = None
    """When time alone, or a new report, could change this decision."""

    def ends_attempt(self, stored: JobStatus) -> bool:
        over = self.status.current_attempt is None or self.status.attempt != stored.attempt
        return stored.current_attempt is not None and over

    def is_safe_on_stale_data(self, stored: JobStatus) -> bool:
        """Watches lag. Whatever ends an attempt or changes an object needs a fresh read, but for the first pods."""
        if stored.attempt == 0:
            return True
        return not (self.writes or self.ends_attempt(stored) or self.status.attempt != stored.attempt)
