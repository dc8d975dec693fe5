"""The `storage`, `checkpoint` and `dataset` sections: where a run is kept, how often, and what it reads."""

from typing import Annotated, ClassVar

from pydantic import Field

from kuberl_api.base import (
    CHECKPOINT_PATTERN,
    DNS_LABEL_PATTERN,
    ENDPOINT_PATTERN,
    MAX_SECONDS,
    MAX_STEPS,
    S3_PATTERN,
    Edit,
    ObjectName,
    Rule,
    Section,
    at_least_one,
)


class Place(Section):
    """A location for runs or data: a PersistentVolumeClaim or an S3 prefix."""

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "has(self.uri) || !has(self.endpoint) && !has(self.region) && !has(self.secretName)",
            lambda place: place.uri is not None or not (place.endpoint or place.region or place.secret_name),
            "endpoint, region and secretName are for S3, so set uri too, or remove them",
        ),
    )

    claim_name: ObjectName | None = None
    """A PersistentVolumeClaim in the job's namespace. Only the driver pod mounts it."""
    uri: str | None = Field(None, pattern=S3_PATTERN, max_length=128)
    """An S3 location, as `s3://bucket/prefix`. The bucket must exist."""
    endpoint: str | None = Field(None, pattern=ENDPOINT_PATTERN, max_length=256)
    """The URL of an S3 server other than Amazon's."""
    region: str | None = Field(None, pattern=DNS_LABEL_PATTERN, max_length=63)
    """The bucket's region."""
    secret_name: ObjectName | None = None
    """A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and optionally AWS_SESSION_TOKEN. Only the driver pod sees
    it. Default: the driver pod's own cloud identity."""


class StorageSpec(Place):
    """The `storage` section."""

    rules = (
        *Place.rules,
        Rule(
            "(has(self.claimName) ? 1 : 0) + (has(self.uri) ? 1 : 0)"
            " + (has(self.ephemeral) && self.ephemeral ? 1 : 0) == 1",
            lambda storage: (storage.claim_name is not None) + (storage.uri is not None) + storage.ephemeral == 1,
            "set exactly one of claimName, uri and ephemeral: true",
        ),
    )

    ephemeral: bool = False
    """Keep the run only inside the driver pod. It is lost when the job ends or restarts."""


class SourceRun(Place):
    """Another run, which a job reads."""

    rules = (
        *Place.rules,
        Rule(
            "!has(self.claimName) || !has(self.uri)",
            lambda source: source.claim_name is None or source.uri is None,
            "a run is in one place, so remove claimName or uri",
        ),
        Rule(
            "has(self.path) || has(self.uri)",
            lambda source: source.path is not None or source.uri is not None,
            "name the run with path or uri, as in its job's status.runDirectory",
        ),
    )

    path: str | None = Field(None, min_length=1, max_length=1024)
    """The run's directory, on claimName or below uri. With neither, the path is in this job's own `storage`, or is a
    local directory in a local run."""

    @property
    def location(self) -> str:
        return _location(self, self.path)


class ResumeFrom(SourceRun):
    """Another run's checkpoint to start from."""

    checkpoint: str = Field("latest", pattern=CHECKPOINT_PATTERN, max_length=64)
    """Which checkpoint to load: `latest`, `best`, or a name such as `1-3` or `milestones/2-1`."""
    weights_only: bool = False
    """Take only the policy and its normalisers. Counters, optimisers and everything else start afresh. The policy may
    come from another algorithm that has the same network, such as bc."""


class DatasetSpec(Place):
    """The `dataset` section."""

    rules = (
        *Place.rules,
        Rule(
            "!has(self.claimName) || !has(self.uri)",
            lambda dataset: dataset.claim_name is None or dataset.uri is None,
            "a dataset is in one place, so remove claimName or uri",
        ),
        at_least_one("path", "uri"),
    )

    path: str | None = Field(None, min_length=1, max_length=1024)
    """The dataset's directory, on claimName or below uri. A local run takes it from the working directory, and ignores
    claimName."""
    claim_name: ObjectName | None = None
    """A PersistentVolumeClaim in the job's namespace, which every learner pod mounts read-only."""
    secret_name: ObjectName | None = None
    """A Secret with the same keys as storage.secretName. The learner pods see it. Default: their own cloud identity."""

    @property
    def location(self) -> str:
        return _location(self, self.path)


def _location(place: Place, path: str | None) -> str:
    return " ".join(filter(None, [place.uri, path, place.claim_name and f"on claim {place.claim_name}"]))


class CheckpointSpec(Section):
    """The `checkpoint` section."""

    every_seconds: int = Field(60, ge=1, le=MAX_SECONDS)
    """Seconds between checkpoints. One is also stored when the job ends or is told to stop."""
    keep: int = Field(3, ge=1, le=10_000)
    """How many of the newest checkpoints to keep, beside milestones and the best evaluated one."""
    keep_every_env_steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    """Store a milestone, a checkpoint that is never deleted, each time the environment steps reach a multiple of
    this."""
    keep_every_updates: int | None = Field(None, ge=1, le=MAX_STEPS)
    """Store a milestone each time the updates reach a multiple of this."""
    pause_after_seconds: int = Field(300, ge=1, le=MAX_SECONDS)
    """Pause training, as StorageUnavailable, once storage has failed for this long."""
    resume_from: Annotated[ResumeFrom | None, Edit.FIXED] = None
    """Start from another run's checkpoint. The algorithm, model and spaces must match that run's."""
