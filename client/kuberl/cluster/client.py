"""The typed client behind `kuberl submit`, `watch`, `logs`, `fetch`, `list` and `delete`."""

import json
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic, sleep
from typing import TypeVar

from kuberl.cluster import deleting, kept_runs
from kuberl.cluster.bundle import Bundle, gather
from kuberl.cluster.copies import default_output, default_parent, refreshing
from kuberl.cluster.fetch import StoredRun, copy_run
from kuberl.cluster.kubectl import EXPERIMENTS, JOBS, ClusterError, Kubectl, owner_of
from kuberl.cluster.listing import cluster_rows
from kuberl.local import job_and_code
from kuberl.results.rows import Row
from kuberl.sweeps import expand
from kuberl_api.base import Edit
from kuberl_api.boolean_keys import boolean_key_notes
from kuberl_api.contract import CONTAINER_NAME, SWEEP_LABEL
from kuberl_api.edits import changes
from kuberl_api.errors import InvalidSpec, nearest, refuse
from kuberl_api.experiments.checks import check_experiment, check_shared_storage, variants
from kuberl_api.experiments.spec import RLExperiment, parse_experiment
from kuberl_api.experiments.status import ExperimentStatus
from kuberl_api.experiments.stored import status_text
from kuberl_api.job import RLTrainingJob, parse_job, parse_spec
from kuberl_api.kubectl_yaml import write_document
from kuberl_api.logs import as_plain
from kuberl_api.manifests import Manifest
from kuberl_api.plan import make_plan
from kuberl_api.pods import check_size_was_asked_for
from kuberl_api.roles import Role
from kuberl_api.run_layout import CURVE_FILES, EXPERIMENT_FILE, LOGS_DIRECTORY, RESULT_FILE, log_path
from kuberl_api.spec import JobSpec
from kuberl_api.status import JobStatus

_State = TypeVar("_State")
_POLL_SECONDS, _MAX_OUTAGE_SECONDS = 1, 120


@dataclass(frozen=True)
class Submitted:
    """A job that `Client.submit` has created."""

    name: str
    namespace: str
    files: list[Path]
    """The files that were shipped with the job."""
    notes: list[str]


@dataclass(frozen=True)
class JobState:
    """A job's spec and status at one moment."""

    name: str
    spec: JobSpec | None
    """The spec that the job runs on. It is None until the operator has accepted the job."""
    status: JobStatus


class Client:
    """Submits, watches and manages jobs on a cluster. It needs kubectl on PATH."""

    def __init__(self, namespace: str | None = None, context: str | None = None, kubeconfig: str | None = None) -> None:
        self._kubectl = Kubectl(namespace, context, kubeconfig)

    def submit(
        self,
        job: RLTrainingJob | Path | str,
        *,
        name: str | None = None,
        overrides: Sequence[str] = (),
        seeds: int | None = None,
        sweeps: Sequence[str] = (),
        code: Path | str | None = None,
        include: Sequence[Path | str] = (),
    ) -> list[Submitted]:
        """Create the job, or one for each seed and swept value. All are checked before any is created.

        A sweep that has been submitted before gets only the jobs that it lacks.
        """
        written, root = job_and_code(job, overrides, code)
        document = written.as_written()
        document["metadata"]["name"] = name = name or written.metadata.name
        earlier = (
            [parse_job(each) for each in self._kubectl.labelled(JOBS, SWEEP_LABEL, name)] if seeds or sweeps else []
        )
        jobs, existing = (
            expand(parse_job(document), sweeps, seeds, earlier),
            {each.metadata.name: each for each in earlier},
        )
        jobs = [each for each in jobs if not _is_submitted(each, existing.get(each.metadata.name))] or jobs
        for each in jobs:
            make_plan(each.spec)
            check_size_was_asked_for(each.spec)
        bundles = [self._bundle(each.spec, root, include) for each in jobs]
        contents = [bundle.binary_data() if bundle.files else None for bundle in bundles]
        for each in jobs:
            try:
                self._kubectl.create(each.as_written(), "--dry-run=server")
            except ClusterError as error:
                if "AlreadyExists" not in str(error):
                    raise
                advice = f"Give another --name, or first `kuberl delete {name}`, which keeps stored runs."
                raise refuse("metadata.name", f"there is a job {each.metadata.name} already. {advice}") from None
        return [self._create(*parts) for parts in zip(jobs, bundles, contents, strict=True)]

    def submit_experiment(
        self,
        experiment: RLExperiment,
        *,
        name: str | None = None,
        code: Path | str = ".",
        include: Sequence[Path | str] = (),
    ) -> Submitted:
        """Create the experiment, with the modules from the directory `code` that any of its trials needs."""
        document, root = experiment.as_written(), Path(code).resolve()
        document["metadata"]["name"] = name = name or experiment.metadata.name
        spec = (experiment := parse_experiment(document)).spec
        check_experiment(spec)
        check_shared_storage(spec)
        by_modules = {json.dumps(each.named_modules()): each for each in variants(spec)}
        bundles = [self._bundle(each, root, include) for each in by_modules.values()]
        files, notes = ({each for bundle in bundles for each in getattr(bundle, part)} for part in ("files", "notes"))
        bundle = Bundle(root, sorted(files), sorted(notes))
        if self._kubectl.get(EXPERIMENTS, name):
            advice = f"Give another --name, or first `kubectl delete rlexp {name}`, which keeps stored runs."
            raise refuse("metadata.name", f"there is an experiment {name} already. {advice}")
        return self._create(experiment, bundle, bundle.binary_data() if files else None)

    def _bundle(self, spec: JobSpec, root: Path, include: Sequence[Path | str]) -> Bundle:
        if spec.code and spec.code.config_map and self._kubectl.get("configmap", spec.code.config_map):
            return Bundle(root, notes=[f"Nothing is shipped, since code.configMap names {spec.code.config_map}."])
        return gather(spec, root, include)

    def _create(self, job: RLTrainingJob | RLExperiment, bundle: Bundle, contents: dict[str, str] | None) -> Submitted:
        manifest, code = job.as_written(), f"{job.metadata.name}-source-{secrets.token_hex(3)}"
        place = {"namespace": job.metadata.namespace} if job.metadata.namespace else {}
        scope = [f"--namespace={each}" for each in place.values()]
        spec = (manifest["spec"]["template"] if isinstance(job, RLExperiment) else manifest)["spec"]
        if contents:
            spec["code"] = (spec.get("code") or {}) | {"configMap": code}
            self._kubectl.create(
                {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": code, **place}, "binaryData": contents}
            )
        try:
            made = self._kubectl.create(manifest)
        except ClusterError:
            with suppress(ClusterError):
                self._kubectl.run("delete", "configmap", code, *scope)
            raise
        if contents:
            patch = json.dumps({"metadata": {"ownerReferences": [owner_of(made)]}})
            self._kubectl.run("patch", "configmap", code, f"--patch={patch}", *scope)
        notes = [*boolean_key_notes(spec), *bundle.notes]
        return Submitted(job.metadata.name, made["metadata"]["namespace"], bundle.files, notes)

    def names(self, name: str) -> list[str]:
        """Return the names of the jobs in the sweep `name`, or `[name]` if it is not a sweep."""
        if self._kubectl.get(JOBS, name):
            return [name]
        return [job["metadata"]["name"] for job in self._kubectl.labelled(JOBS, SWEEP_LABEL, name)] or [name]

    def state(self, name: str) -> JobState:
        return _state_of(self._job(name))

    def watch_sweep(self, name: str) -> Iterator[list[JobState]]:
        """Yield the states of all a sweep's jobs about once a second, until they have all finished."""
        return _polled(
            lambda: [_state_of(job) for job in self._kubectl.labelled(JOBS, SWEEP_LABEL, name)],
            lambda states: all(each.status.finished for each in states),
        )

    def watch(self, name: str) -> Iterator[JobState]:
        """Yield the job's state about once a second until it finishes, through outages of up to two minutes."""
        return _polled(lambda: self.state(name), lambda state: state.status.finished)

    def is_experiment(self, name: str) -> bool:
        """A job of the same name comes first. A cluster whose chart is older has no experiments."""
        with suppress(ClusterError):
            return self._kubectl.get(JOBS, name) is None and self._kubectl.get(EXPERIMENTS, name) is not None
        return False

    def experiment(self, name: str) -> tuple[RLExperiment, ExperimentStatus]:
        if (found := self._kubectl.get(EXPERIMENTS, name)) is None:
            raise refuse(name, f"no such experiment in {self._kubectl.place}. Check the namespace and the context.")
        return parse_experiment(found), ExperimentStatus.model_validate(found.get("status", {}))

    def watch_experiment(self, name: str) -> Iterator[ExperimentStatus]:
        """Yield the experiment's status about once a second until it finishes."""
        return _polled(lambda: self.experiment(name)[1], lambda status: status.finished)

    def fetch_experiment(self, name: str, output: Path | str, *, every_job: bool = False) -> list[str]:
        """Copy the experiment's file, its history, and its best run or all of them. Return a note on each left out."""
        (experiment, status), output, notes = self.experiment(name), Path(output), []
        document = experiment.as_written()
        job_spec = document["spec"]["template"]["spec"]
        if (job_spec.get("code") or {}).get("configMap", "").startswith(f"{name}-source-"):
            del job_spec["code"]["configMap"]  # `submit` made it, and it goes with the experiment
            if not job_spec["code"]:
                del job_spec["code"]
        with refreshing(output, self._experiment_uid(name)) as copy:
            copy.mkdir()
            (copy / EXPERIMENT_FILE).write_text(write_document(document), encoding="utf-8")
            (copy / RESULT_FILE).write_bytes(status_text(status))
        best = [status.best.trial] if status.best else []
        for each in [job.name for job in status.jobs if job.env_steps] if every_job else best:
            try:
                self.fetch(each, output / each)
            except (InvalidSpec, ClusterError) as error:
                if each in best:
                    raise
                notes.append(f"{each} is left out. {error}")
        return notes

    def experiment_output(self, name: str) -> Path:
        """Return the directory under runs/ that is free for the experiment's copy, or holds it already."""
        return default_output(name, self._experiment_uid(name))

    def _experiment_uid(self, name: str) -> str:
        return str((self._kubectl.get(EXPERIMENTS, name) or {}).get("metadata", {}).get("uid"))

    def wait(self, name: str, timeout: float) -> JobStatus:
        """Return the job's final status. After `timeout` seconds, raise TimeoutError and leave the job running."""
        deadline = monotonic() + timeout
        for state in self.watch(name):
            if not state.status.finished and monotonic() > deadline:
                raise TimeoutError(f"After {timeout:g} s, {name} is {state.status.phase}: {state.status.reason}.")
        return state.status

    def scale(self, name: str, replicas: int) -> None:
        if replicas < 0:
            raise refuse("replicas", f"must be 0 or more, not {replicas}.")
        if self.state(name).status.finished:
            raise refuse(name, "has finished, and never runs again. Submit a new job.")
        self._kubectl.run("scale", JOBS, f"--replicas={replicas}", "--", name)

    def delete(self, name: str, *, runs: bool = False, log: Callable[[str], object] = lambda line: None) -> None:
        """Delete a job, a sweep or an experiment, with its pods. Stored runs are kept, unless `runs` is true."""
        for line in deleting.delete(self._kubectl, name, runs):
            log(line)

    def overview(self, *, all_namespaces: bool = False) -> list[Row]:
        """Return a row for each job and experiment, and for each claim that a deleted job has left."""
        return cluster_rows(self._kubectl, all_namespaces)

    def logs(self, name: str, role: Role = "driver", index: int = 0, *, follow: bool = False) -> Iterator[str]:
        """Yield a pod's log lines. If the pod is gone, read the logs that are stored in the run directory."""
        if pod := self._kubectl.running_pod(name, role, index):
            arguments = ["logs", pod["metadata"]["name"], f"--container={CONTAINER_NAME}", *["--follow"] * follow]
            with self._kubectl.streaming(*arguments) as stream:
                yield from (as_plain(line.decode(errors="replace")) for line in stream)
            return
        if (job := self._kubectl.get(JOBS, name)) and job["status"].get("phase", "Pending") in ("Pending", "Running"):
            raise refuse(name, f"has no {role} pod {index} running. {job['status'].get('message', '')}".strip())
        with TemporaryDirectory() as scratch:
            copy_run(self._kubectl, self._stored(name), None, Path(scratch), [LOGS_DIRECTORY])
            ending = "driver" if role == "driver" else f"{role}-{index}"
            files = sorted(Path(scratch).glob(log_path(f"*-{ending}")), key=lambda file: (len(file.name), file.name))
            if not files and role == "driver" and job and (failure := _state_of(job).status.failure):
                yield from ["--- no log was stored; this is the job's failure", failure.summary(), *failure.frames]
            elif not files:
                raise refuse(
                    name, f"kept no log of {role} pod {index}. A run keeps the driver's, and those of pods that failed."
                )
            for file in files:
                yield from [f"--- {file.stem}", *as_plain(file.read_bytes().decode(errors="replace")).split("\n")]

    def fetch(
        self, name: str, output: Path | str | None = None, *, claim: str | None = None, image: str | None = None
    ) -> Path:
        """Copy the run to `output`, or refresh an earlier copy there. The job may be running, ended or deleted.

        `name` is that of a job, or of a run that `kuberl list` shows. For a deleted job that used a `claim` of your
        own, name that too. The default `output` is under runs/.
        """
        run = kept_runs.on_own_claim(self._kubectl, claim, name, image) if claim else self._stored(name)
        output = default_output(name, run.path) if output is None else Path(output)
        with refreshing(output, run.path) as copy:
            self._copy(name, run, copy)
        return output

    def fetch_all(self, name: str, output: Path | None = None) -> Iterator[tuple[str, Path]]:
        """Like `fetch`, but `name` may be a sweep's too. Yield each job's name and its copy."""
        if (names := self._members(name)) == [name]:
            yield name, self.fetch(name, output)
            return
        output = output or default_parent(name, {each: self._stored(each).path for each in names})
        for each in names:
            yield each, self.fetch(each, output / each)

    def fetch_curves(self, name: str, into: Path) -> None:
        """Copy what `plot` and `compare` read of each run that `name` stands for, into directories inside `into`."""
        if self.is_experiment(name):
            names = [job.name for job in self.experiment(name)[1].jobs if job.env_steps]
        else:
            names = self._members(name)
        if not names:
            raise refuse(name, "has stored nothing yet. Wait until it trains.")
        for each in names:
            self._copy(each, self._stored(each), into / each, CURVE_FILES)

    def _copy(self, name: str, run: StoredRun, into: Path, names: Sequence[str] = ()) -> None:
        driver = self._kubectl.running_pod(run.name.rpartition("-")[0], "driver")
        is_own = driver is not None and driver["metadata"]["name"].startswith(run.name)
        copy_run(self._kubectl, run, driver if is_own else None, into, names)
        if not into.exists():
            if (job := self._kubectl.get(JOBS, name)) and (status := _state_of(job).status).finished:
                raise refuse(name, f"ended before it stored anything. {status.message}")
            raise refuse(name, "has stored nothing yet. Wait until it trains.")

    def _members(self, name: str) -> list[str]:
        """Return `[name]`, or the jobs of that sweep that have trained. If it has no job left, its claims name them."""
        if self._kubectl.get(JOBS, name):
            return [name]
        if jobs := list(map(_state_of, self._kubectl.labelled(JOBS, SWEEP_LABEL, name))):
            return [each.name for each in jobs if each.status.env_steps] or [each.name for each in jobs]
        claims = kept_runs.named(self._claims(), name)
        return sorted({kept_runs.job_name_of(each) for each in claims if each["metadata"]["name"] != name}) or [name]

    def _claims(self) -> list[Manifest]:
        try:
            return kept_runs.job_claims(self._kubectl)
        except ClusterError as error:
            if "forbidden" not in str(error).lower():
                raise
            return []

    def _job(self, name: str) -> Manifest:
        if job := self._kubectl.get(JOBS, name):
            return job
        if members := [each["metadata"]["name"] for each in self._kubectl.labelled(JOBS, SWEEP_LABEL, name)]:
            raise refuse(name, f"is a sweep. Name one of its jobs: {', '.join(members[:10])}.")
        guess = nearest(name, [each["metadata"]["name"] for each in self._kubectl.list(JOBS)])
        advice = f"Did you mean {guess}?" if guess else "Check the namespace and the context."
        raise refuse(name, f"no such job in {self._kubectl.place}. {advice}")

    def _stored(self, name: str) -> StoredRun:
        claims = [] if self._kubectl.get(JOBS, name) else kept_runs.named(self._claims(), name)
        if claims and name in (claims[-1]["metadata"]["name"], kept_runs.job_name_of(claims[-1])):
            return StoredRun.of_claim(claims[-1])
        return StoredRun.of_job(self._job(name))


def _state_of(job: Manifest) -> JobState:
    status = JobStatus.model_validate(job.get("status", {}))
    return JobState(job["metadata"]["name"], parse_spec(status.applied.spec) if status.applied else None, status)


def _is_submitted(job: RLTrainingJob, existing: RLTrainingJob | None) -> bool:
    """The existing job has been given its code, and may have been scaled or given another budget since."""
    edits = changes(existing.spec, job.spec).items() if existing else ()
    differing = [path for path, edit in edits if edit is Edit.FIXED or path.startswith("algorithm.")]
    has_same_packages = existing is not None and existing.spec.requirements == job.spec.requirements
    return has_same_packages and all(path.startswith("code") for path in differing)


def _polled(read: Callable[[], _State], is_last: Callable[[_State], bool]) -> Iterator[_State]:
    state, seen_at = read(), monotonic()
    yield state
    while not is_last(state):
        sleep(_POLL_SECONDS)
        try:
            state, seen_at = read(), monotonic()
        except ClusterError:
            if monotonic() - seen_at > _MAX_OUTAGE_SECONDS:
                raise
        yield state
