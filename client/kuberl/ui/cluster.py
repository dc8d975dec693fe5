"""The jobs and experiments on a cluster. Nothing here creates or changes an object."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from kuberl.cluster.fetch import StoredRun, copy_through
from kuberl.cluster.kubectl import EXPERIMENTS, JOBS, ClusterError, Kubectl
from kuberl.cluster.listing import cluster_rows, row_of_experiment, row_of_job
from kuberl.results.rows import Row
from kuberl.results.runs import Run, read_run
from kuberl.ui.source import LOG_LINES, Event, ExperimentDetails, Recent, RunDetails
from kuberl_api.base import DNS_LABEL_PATTERN
from kuberl_api.contract import CONTAINER_NAME
from kuberl_api.errors import InvalidSpec
from kuberl_api.experiments.spec import parse_experiment
from kuberl_api.experiments.status import ExperimentStatus
from kuberl_api.job import API_VERSION, KIND, parse_job
from kuberl_api.kubectl_yaml import write_document
from kuberl_api.logs import as_plain
from kuberl_api.manifests import Manifest
from kuberl_api.roles import ROLES
from kuberl_api.run_layout import CURVE_FILES
from kuberl_api.status import JobStatus

_PREFIXES = {"Job": "rljob", "Experiment": "rlexp", "Claim": "claim"}
_SECONDS_KEPT, _SECONDS_KEPT_OF_CURVES = 2, 5
_MOST_EVENTS = 100
_LIVE_COUNTERS = "envSteps", "updates", "seconds", "meanReturn"


class ClusterSource:
    """An id is such as rljob:NAMESPACE:NAME."""

    def __init__(self, kubectl: Kubectl, all_namespaces: bool) -> None:
        self._kubectl, self._all_namespaces = kubectl, all_namespaces
        self.label = "the cluster" if all_namespaces else f"{kubectl.place} of the cluster"
        self._listing, self._curves = Recent[list[Row]](_SECONDS_KEPT), Recent[Run | None](_SECONDS_KEPT_OF_CURVES)

    def rows(self) -> dict[str, Row]:
        rows = self._listing.get(None, lambda: cluster_rows(self._kubectl, self._all_namespaces))
        return {_id(row.kind, row.namespace, row.name): row for row in rows}

    def _get(self, id: str, kind: str, resource: str) -> Manifest | None:
        prefix, *place = id.split(":")
        if (
            prefix != _PREFIXES[kind]
            or len(place) != 2
            or not all(re.fullmatch(DNS_LABEL_PATTERN, each) for each in place)
        ):
            return None
        namespace, name = place
        found = (self._kubectl.in_namespace(namespace) if self._all_namespaces else self._kubectl).get(resource, name)
        return found if found and found["metadata"]["namespace"] == namespace else None

    def run(self, id: str, lines: int) -> Run | None:
        return None if (job := self._get(id, "Job", JOBS)) is None else self._run(job, lines, [])

    def _run(self, job: Manifest, lines: int, notes: list[str]) -> Run | None:
        """Reading a claim takes a pod. So a job that has no driver shows the coarse curve in its status."""
        metadata, status = job["metadata"], JobStatus.model_validate(job.get("status", {}))
        place = Path(metadata["namespace"], metadata["name"])
        if status.phase == "Running":
            with suppress(ClusterError):  # the user may not be allowed to exec
                if run := self._curves.get((metadata["uid"], lines), lambda: self._from_driver(job, lines)):
                    return replace(run, directory=place)
        if status.applied is None:
            return None
        if status.env_steps:
            is_in_s3 = (status.run_directory or "").startswith("s3://")
            way = f"kuberl ui {status.run_directory}" if is_in_s3 else f"kuberl fetch {_as_arguments(job)}"
            notes.append(f"This is the coarse curve in the job's status. For every metric: `{way}`")
        try:
            parsed = parse_job(_document(job, status.applied.spec))
        except InvalidSpec:  # the operator is newer than this client
            return None
        # The status has only the best and the last evaluation. A line through those would always fall.
        curve = [each.to_dict() for each in status.history]
        return Run(place, parsed, curve, {"phase": status.phase}, metrics={"meanReturn"}, is_coarse=True)

    def _from_driver(self, job: Manifest, lines: int) -> Run | None:
        kubectl = self._kubectl.in_namespace(job["metadata"]["namespace"])
        if (driver := kubectl.running_pod(job["metadata"]["name"], "driver")) is None:
            return None
        with TemporaryDirectory(prefix="kuberl-") as scratch:
            copy_through(kubectl, driver["metadata"]["name"], StoredRun.of_job(job), Path(scratch), CURVE_FILES)
            return read_run(Path(scratch), None, lambda warning: None, lines)

    def details(self, id: str, lines: int) -> RunDetails | None:
        if (job := self._get(id, "Job", JOBS)) is None:
            return None
        kubectl, notes = self._kubectl.in_namespace(job["metadata"]["namespace"]), list[str]()
        status, run = JobStatus.model_validate(job.get("status", {})), self._run(job, lines, notes)
        events, logs = list[Event](), dict[str, str]()
        try:
            events = _events(kubectl, job)
            logs = {} if status.finished else _logs(kubectl, job["metadata"]["name"])
        except ClusterError as error:
            notes.append(f"Its Events or logs cannot be read: {error}")
        if status.finished and status.attempt:
            notes.append(f"Its pods are gone. For their stored logs: `kuberl logs {_as_arguments(job)}`")
        text = write_document(_document(job, job["spec"]))
        if run and run.curve and not run.is_coarse:  # the status is up to 10 s behind the curve
            latest = {key: value for key, value in run.curve[-1].items() if key in _LIVE_COUNTERS}
            job = job | {"status": job["status"] | latest}
        return RunDetails(row_of_job(job), status, status.message, text, run, events, logs, notes)

    def experiment(self, id: str) -> ExperimentDetails | None:
        if (found := self._get(id, "Experiment", EXPERIMENTS)) is None:
            return None
        experiment, status = parse_experiment(found), ExperimentStatus.model_validate(found.get("status", {}))
        ids, known = (
            {job.name: _id("Job", found["metadata"]["namespace"], job.name) for job in status.jobs},
            self.rows(),
        )
        text = write_document(experiment.as_written())
        present = {name: each for name, each in ids.items() if each in known}
        return ExperimentDetails(row_of_experiment(found), experiment.spec, status, text, present)


def _id(kind: str, namespace: str, name: str) -> str:
    return f"{_PREFIXES[kind]}:{namespace}:{name}"


def _as_arguments(job: Manifest) -> str:
    return f"{job['metadata']['name']} -n {job['metadata']['namespace']}"


def _document(job: Manifest, spec: Manifest) -> Manifest:
    metadata = {key: job["metadata"][key] for key in ("name", "namespace")}
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": spec}


def _events(kubectl: Kubectl, job: Manifest) -> list[Event]:
    found = kubectl.list("events", f"--field-selector=involvedObject.uid={job['metadata']['uid']}")
    found.sort(key=lambda each: int(each["metadata"]["resourceVersion"]), reverse=True)
    return [
        Event(each["metadata"]["creationTimestamp"], each["type"] == "Warning", each["reason"], each.get("message", ""))
        for each in found[:_MOST_EVENTS]
    ]


def _logs(kubectl: Kubectl, job: str) -> dict[str, str]:
    logs = {}
    for role in ROLES:
        if pod := kubectl.running_pod(job, role):
            text = kubectl.run("logs", pod["metadata"]["name"], f"--container={CONTAINER_NAME}", f"--tail={LOG_LINES}")
            logs[pod["metadata"]["name"]] = "\n".join(map(as_plain, text.splitlines()))
    return logs
