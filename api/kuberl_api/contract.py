"""What the operator gives a trainer pod, and where the pod answers.

A pod runs `python -m kuberl_trainer ROLE`. The driver answers GET /status with a Report and GET /metrics on
METRICS_PORT, and leaves `Report.as_outcome()` in its termination message. It exits 0 unless the attempt failed.
A learner or rollout pod that cannot start leaves a Report there too. Every pod answers GET /readyz on METRICS_PORT.
The driver also answers GET /versions and GET /packages there, which the other pods read before they join it.
"""

from typing import Any, Literal

from kuberl_api.base import Document
from kuberl_api.spec import JobSpec
from kuberl_api.storage import DatasetSpec, SourceRun, StorageSpec

JOB_LABEL = "kuberl.dev/job"
ROLE_LABEL = "kuberl.dev/role"
SWEEP_LABEL = "kuberl.dev/sweep"
EXPERIMENT_LABEL = "kuberl.dev/experiment"
FAMILY_LABELS = SWEEP_LABEL, EXPERIMENT_LABEL  # a job's claim has them too, so it can be found once the job is deleted
TRIAL_LABEL = "kuberl.dev/trial"
READER_ANNOTATION = "kuberl.dev/reader"  # a Reader as JSON, on the job's claim, for use once the job is deleted
USER_ID = 65532
BUNDLE_FILE = "kuberl-code.zip"  # the archive for code that a ConfigMap's flat keys cannot hold
CONTAINER_NAME = "trainer"
RAY_PORT = 6379
METRICS_PORT = 9090

LogFormat = Literal["json", "text"]

NODE_VARIABLE = "KUBERL_NODE"  # a NodeSettings, as JSON
POD_NAME_VARIABLE = "KUBERL_POD_NAME"
POD_IP_VARIABLE = "KUBERL_POD_IP"
NODE_NAME_VARIABLE = "KUBERL_NODE_NAME"
TOKEN_VARIABLE = "RAY_AUTH_TOKEN"

# The driver's Assignment is an annotation on its pod, read through a downward API volume. The kubelet rewrites that
# file when the annotation changes, so live edits need neither credentials in the pod nor a writable endpoint.
ASSIGNMENT_ANNOTATION = "kuberl.dev/assignment"
ASSIGNMENT_PATH = "/etc/kuberl/assignment.json"
RUNS_PATH = "/runs"
SOURCE_PATH = "/resume-from"  # the claim of a run that the job reads, if that is not the job's own
STORAGE_SECRET_PATH = "/etc/kuberl-storage"
SOURCE_SECRET_PATH = "/etc/kuberl-resume-from"
DATASET_PATH = "/dataset"  # in a learner pod, the claim of the job's dataset
DATASET_SECRET_PATH = "/etc/kuberl-dataset"
CODE_PATH = "/code"
PIP_SECRET_PATH = "/etc/kuberl-pip"
SCRATCH_PATH = "/tmp"  # the only place, beside RUNS_PATH and /dev/shm, that a pod writes to
TERMINATION_MESSAGE_PATH = "/dev/termination-log"
GRACE_SECONDS = 30


def is_in_own_storage(source: SourceRun, storage: StorageSpec | None) -> bool:
    """Return whether `source` is in the job's own storage. If not, the driver has it at `source_mount`."""
    return source.uri is None and source.claim_name in (None, storage and storage.claim_name)


def source_mount(source: SourceRun, spec: JobSpec) -> str:
    """Return where the driver has the claim, or else the Secret, of one of the job's `source_runs`.

    Runs on one claim share a mount, since a pod that lists a claim twice never starts.
    """
    places = [(each.claim_name, each.secret_name) for each in spec.source_runs().values()]
    index = places.index((source.claim_name, source.secret_name))
    return (SOURCE_PATH if source.claim_name else SOURCE_SECRET_PATH) + (f"-{index}" if index else "")


def dataset_mount(dataset: DatasetSpec) -> str:
    """Return where a learner pod has the dataset's claim, or else its Secret."""
    return DATASET_PATH if dataset.claim_name else DATASET_SECRET_PATH


class Reader(Document):
    """The settings of a pod that reads a stored run."""

    image: str
    pull_secrets: list[str]
    template: dict[str, Any] | None = None
    """The job's `status.fetchTemplate`. Version 0.1.0 did not record it."""


class PipSettings(Document):
    """How a pod installs the packages of `code.pip`."""

    index_url: str = ""
    """A Secret at PIP_SECRET_PATH replaces it. If both are absent, pip uses the image's own index."""


class NodeSettings(Document):
    """The settings with which one pod joins the job's Ray cluster."""

    head: str
    """The DNS name of this attempt's driver pod. It may not resolve yet when the pod starts."""
    attempt: int
    index: int
    slots: int
    gpus: int
    threads: int
    object_store_bytes: int
    grace_seconds: int = GRACE_SECONDS
    """The pod's terminationGracePeriodSeconds."""
    log_format: LogFormat = "text"
    containers: int = 1
    """The pod's containers, including init containers. They share the room for termination messages."""
    pip: PipSettings | None = None
    """It is set if the job has packages to install."""


class Assignment(Document):
    """The driver's input: the job to train. Only the spec's live fields and `rollout` change within an attempt."""

    operator_version: str
    name: str
    namespace: str
    generation: int
    attempt: int
    """The attempt's number, counted from 1."""
    run_path: str
    """The run directory, below RUNS_PATH or storage.uri: <namespace>/<name>-<uid8>."""
    has_checkpoint: bool = False
    """Whether an earlier attempt stored a checkpoint that should still be there."""
    spec: dict[str, Any]
    """The spec from `edits.pinned`. It stays a mapping, so that a trainer that cannot parse it can still say so."""
