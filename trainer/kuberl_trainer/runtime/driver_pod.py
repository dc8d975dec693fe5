"""The first process of a driver pod: the Ray head, the driver and the job's endpoints."""

import logging
import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from kuberl_api import contract
from kuberl_api.errors import InvalidSpec
from kuberl_api.report import Report
from kuberl_api.spec import JobSpec
from kuberl_trainer.common.errors import INVALID_SPEC, RunError, run_error
from kuberl_trainer.driver.driver import Driver
from kuberl_trainer.driver.logs import ProgressLogger
from kuberl_trainer.driver.resume import AttemptContext
from kuberl_trainer.driver.server import driver_pages, serving
from kuberl_trainer.driver.status import StatusSnapshot
from kuberl_trainer.runtime.actors import RayBackend
from kuberl_trainer.runtime.assignment import AssignmentFile
from kuberl_trainer.runtime.membership import Offer, PodSlots, post_offer
from kuberl_trainer.runtime.node import connect, running_node
from kuberl_trainer.runtime.self_watch import watching_self
from kuberl_trainer.runtime.stopping import stop_processes
from kuberl_trainer.runtime.termination import Termination
from kuberl_trainer.runtime.workspace import workspace
from kuberl_trainer.storage.places import open_store
from kuberl_trainer.storage.run_directory import RunDirectory

_SLACK_SECONDS = 45  # for the waits, each with a deadline, in which the driver does not look at its orders
_SECONDS_TO_STOP_A_START = 2
log = logging.getLogger(__name__)


def drive(offer: Offer, termination: Termination, leave_outcome: Callable[[Report], None]) -> Report:
    file, lines = AssignmentFile(Path(contract.ASSIGNMENT_PATH)), ProgressLogger(log.info)
    orders = file.orders()
    latest = StatusSnapshot(Report(attempt=file.assignment.attempt, generation=orders.generation))
    context = _context(file.assignment, orders.job.spec, offer.code_path)

    def publish(status: StatusSnapshot) -> None:
        nonlocal latest
        latest = status
        if status.report.phase == "Running":
            termination.exit_is_due = lambda seconds: False
        lines(status)

    def give_up(error: RunError) -> None:
        error = error.at(role="driver", pod=offer.pod)
        ending = {"phase": "Failed", "reason": error.reason, "message": str(error), "retryable": True}
        leave_outcome(latest.report.model_copy(update=ending | {"failure": error.failure}))
        stop_processes(scratch)
        os._exit(1)

    with (
        serving(offer.address, contract.METRICS_PORT, driver_pages(lambda: latest)),
        workspace(needs_torch=orders.job.spec.evaluation is not None) as scratch,
        running_node(scratch, offer.address, offer.settings.object_store_bytes, 1, port=contract.RAY_PORT) as node,
    ):
        connect(node)
        post_offer(node, offer)
        termination.exit_is_due = lambda seconds: seconds > _SECONDS_TO_STOP_A_START
        with closing(RayBackend()) as backend:
            with watching_self(lambda: file.read_at, lambda: file.progress_seconds + _SLACK_SECONDS, give_up):
                stopping = termination.requested.is_set
                report = Driver(backend, PodSlots(node), context, file.orders, stopping, publish).run()
            leave_outcome(report)  # before environments close and Ray stops, in case the grace period ends first
    return report


def _context(assignment: contract.Assignment, spec: JobSpec, code_path: str | None) -> AttemptContext:
    runs, own_secret = Path(contract.RUNS_PATH), Path(contract.STORAGE_SECRET_PATH)
    try:
        run, source = RunDirectory(open_store(spec.storage, runs, assignment.run_path, own_secret)), None
        if (wanted := spec.checkpoint.resume_from) is not None:
            path = (wanted.path or "").lstrip("/")
            if contract.is_in_own_storage(wanted, spec.storage):
                source = open_store(spec.storage, runs, path, own_secret)
            else:
                source = open_store(wanted, Path(contract.SOURCE_PATH), path, Path(contract.SOURCE_SECRET_PATH))
    except InvalidSpec as refusal:
        raise run_error(INVALID_SPEC, str(refusal)) from None
    earlier = None if source is None else RunDirectory(source)
    return AttemptContext(run, assignment.attempt, earlier, assignment.has_checkpoint, code_path, copies_code=True)
