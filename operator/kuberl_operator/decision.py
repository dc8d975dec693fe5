"""What `decide` asks for. The status is stored first, and the writes follow in order."""

from dataclasses import dataclass
from typing import Literal

from kuberl_api.status import JobStatus
from kuberl_operator.observed import Manifest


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
class DeleteJob:
    pass


Write = Create | CreateToken | CreateClaim | CopyConfigMap | AnnotatePod | DeletePod | DeleteJob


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
