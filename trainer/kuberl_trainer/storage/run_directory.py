"""Everything that a run stores."""

import json
from pathlib import Path

from pydantic import Field

from kuberl_api.base import Document
from kuberl_api.job import RLTrainingJob, parse_job
from kuberl_api.kubectl_yaml import decode, read_documents, write_document
from kuberl_api.report import Report
from kuberl_trainer.failures import run_error
from kuberl_trainer.storage.checkpoints import FORMAT_VERSION, Shelf, check_format
from kuberl_trainer.storage.curve import Curve
from kuberl_trainer.storage.store import Store

JOB_FILE = "job.yaml"
CODE_DIRECTORY = "code"


class Origin(Document):
    format_version: int = FORMAT_VERSION
    attempt: int = 0
    """The latest to start."""
    code_path: str | None = None
    """Where a local run found the user's modules."""
    code_digests: dict[str, str] = Field({})
    """Of those modules, as they were when it began to learn."""


class RunDirectory:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.checkpoints, self.best = Shelf(store, "checkpoints"), Shelf(store, "best")
        self.milestones = Shelf(store, "milestones")
        self.shelves = self.checkpoints, self.best, self.milestones
        self.curve = Curve(store)

    def job(self) -> RLTrainingJob | None:
        if JOB_FILE not in self.store.names(""):
            return None
        check_format(self.store.location, self.origin().format_version, None)
        source = f"{self.store.location}/{JOB_FILE}"
        documents = read_documents(decode(self.store.read(JOB_FILE), source), source)
        return parse_job(documents[0] if documents and isinstance(documents[0], dict) else {})

    def write_job(self, job: RLTrainingJob) -> None:
        """With every default filled in, so that a later release's defaults cannot change what it means."""
        self.store.write(JOB_FILE, write_document(job.to_dict()).encode())

    def origin(self) -> Origin:
        try:
            return Origin.model_validate_json(self.store.read("run.json"))
        except (FileNotFoundError, ValueError):
            return Origin()

    def write_origin(self, origin: Origin) -> None:
        """Begins an attempt."""
        self.store.write("run.json", origin.model_dump_json(indent=1).encode())
        self.curve = Curve(self.store)

    def check_not_superseded(self, attempt: int) -> None:
        if (latest := self.origin().attempt) > attempt:
            raise run_error("Superseded", f"Attempt {latest} has taken over the run.", retryable=True)

    def next_attempt(self) -> int:
        made = [attempt for shelf in self.shelves for attempt, _ in shelf.pairs()]
        return 1 + max([self.origin().attempt, *made])

    def write_code(self, directory: Path) -> None:
        """Keep a ConfigMap's modules, so that the run can be evaluated after the job is gone."""
        for file in directory.iterdir():
            if file.is_file():
                self.store.write(f"{CODE_DIRECTORY}/{file.name}", file.read_bytes())

    def result(self) -> Report | None:
        try:
            return Report.model_validate_json(self.store.read("result.json"))
        except (FileNotFoundError, ValueError):
            return None

    def write_result(self, report: Report) -> None:
        result = {**report.to_dict(), "runDirectory": self.store.location}
        self.store.write("result.json", json.dumps(result, indent=1).encode() + b"\n")

    def write_log(self, name: str, text: str) -> None:
        self.store.write(f"logs/{name}.log", text.encode(errors="replace"))
