"""The first process of a driver pod: the Ray head, the driver and the job's endpoints."""

import logging
from collections.abc import Callable
from pathlib import Path
from threading import Event

from kuberl_api.contract import ASSIGNMENT_PATH, METRICS_PORT, RAY_PORT, RUNS_PATH
from kuberl_api.report import Report
from kuberl_trainer.driving.bulletin import Bulletin
from kuberl_trainer.driving.driver import Driver
from kuberl_trainer.driving.log_lines import LogLines
from kuberl_trainer.driving.server import driver_pages, serving
from kuberl_trainer.failures import blamed_on
from kuberl_trainer.runtime.assignment import AssignmentFile
from kuberl_trainer.runtime.crew import RayCrew
from kuberl_trainer.runtime.node import connect, running_node
from kuberl_trainer.runtime.pod_seating import Offer, PodSeating, post_offer
from kuberl_trainer.storage.run_directory import Origin, RunDirectory
from kuberl_trainer.storage.store import DiskStore

log = logging.getLogger(__name__)


def drive(offer: Offer, terminated: Event, leave_outcome: Callable[[Report], None]) -> Report:
    file = AssignmentFile(Path(ASSIGNMENT_PATH))
    attempt, lines = file.assignment.attempt, LogLines(log.info)
    latest = Bulletin(Report(attempt=attempt, generation=file.orders().generation))

    def publish(bulletin: Bulletin) -> None:
        nonlocal latest
        latest = bulletin
        lines(bulletin)

    run = RunDirectory(DiskStore(Path(RUNS_PATH) / file.assignment.run_path))
    with blamed_on("StorageUnavailable", retryable=True):
        run.write_origin(Origin(attempt=attempt))
        if offer.code_path is not None:
            run.write_code(Path(offer.code_path))
    with (
        serving(offer.address, METRICS_PORT, driver_pages(lambda: latest)),
        running_node(offer.address, offer.settings.object_store_bytes, 1, port=RAY_PORT) as node,
    ):
        connect(node)
        post_offer(node, offer)
        report = Driver(RayCrew(), PodSeating(node), run, attempt, file.orders, terminated.is_set, publish).run()
        leave_outcome(report)  # before Ray stops, in case the grace period ends first
    return report
