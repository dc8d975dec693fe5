"""Reads the job's spec in the driver pod."""

import logging
from pathlib import Path
from time import monotonic

from kuberl_api import __version__
from kuberl_api.contract import Assignment
from kuberl_api.errors import InvalidSpec
from kuberl_api.job import API_VERSION, KIND, parse_job
from kuberl_api.plan import make_plan
from kuberl_trainer.common.errors import INVALID_SPEC, RunError, run_error
from kuberl_trainer.driver.status import JobVersion

_REREAD_SECONDS = 0.5
log = logging.getLogger(__name__)


class AssignmentFile:
    """The mounted file with the spec and the attempt's details. The kubelet rewrites it when the job is edited."""

    def __init__(self, path: Path) -> None:
        self._path, self._text, self.read_at = path, path.read_bytes(), monotonic()
        self.assignment = Assignment.model_validate_json(self._text)
        self._version: JobVersion | None = None

    @property
    def progress_seconds(self) -> int:
        return (self._version or self.job_version()).job.spec.progress_deadline_seconds

    def job_version(self) -> JobVersion:
        """Return the current version of the job, which is the same object until the file changes.

        An edit that cannot be read leaves the last valid version in force.
        """
        self._version = self._version or _parse_version(self.assignment)
        if monotonic() - self.read_at >= _REREAD_SECONDS:
            self.read_at = monotonic()
            try:
                if (text := self._path.read_bytes()) != self._text:
                    self._text = text
                    self._version = _parse_version(Assignment.model_validate_json(text))
            except (OSError, ValueError, RunError) as error:
                log.warning("Keeping generation %d of the job: %s", self._version.generation, error)
        return self._version


def _parse_version(assignment: Assignment) -> JobVersion:
    metadata = {"name": assignment.name, "namespace": assignment.namespace}
    try:
        job = parse_job({"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": assignment.spec})
        make_plan(job.spec)
    except InvalidSpec as refusal:
        if assignment.operator_version == __version__:
            raise run_error(INVALID_SPEC, str(refusal)) from None
        raise run_error(
            "VersionMismatch",
            f"The trainer image has KubeRL {__version__} and cannot read this spec from operator "
            f"{assignment.operator_version}. Rebuild the image on that version. {refusal}",
        ) from None
    return JobVersion(job, assignment.generation)
