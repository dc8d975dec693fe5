"""What the first process of every pod does: its log, its role, and the outcome that it leaves."""

import json
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from kuberl_api import contract
from kuberl_api.logs import log_to_stdout
from kuberl_api.report import Report
from kuberl_api.roles import ROLES, Role
from kuberl_trainer.common.errors import from_exception
from kuberl_trainer.common.log_tail import TAIL
from kuberl_trainer.runtime.termination import Termination

if TYPE_CHECKING:
    from kuberl_trainer.runtime.membership import Offer

log = logging.getLogger("kuberl_trainer")


def _offer(role: Role, settings: contract.NodeSettings) -> "Offer":
    from kuberl_trainer.runtime.membership import Offer

    return Offer(
        role=role,
        pod=os.environ[contract.POD_NAME_VARIABLE],
        node=os.environ.get(contract.NODE_NAME_VARIABLE),
        address=os.environ[contract.POD_IP_VARIABLE],
        code_path=contract.CODE_PATH if Path(contract.CODE_PATH).is_dir() else None,
        settings=settings,
    )


def _leave_outcome(report: Report) -> None:
    log.info("%s (%s). %s", report.phase, report.reason, report.message)
    for frame in report.failure.frames if report.failure else ():
        log.info("  %s", frame)
    Path(contract.TERMINATION_MESSAGE_PATH).write_text(json.dumps(report.as_outcome().to_dict()))


def _leave_first_outcome(report: Report) -> None:
    if Path(contract.TERMINATION_MESSAGE_PATH).stat().st_size == 0:  # an outcome that is already there stands
        _leave_outcome(report)


def run_pod(termination: Termination) -> int:
    role = next((role for role in ROLES if sys.argv[1:] == [role]), None)
    if role is None or contract.NODE_VARIABLE not in os.environ:
        print(
            "The operator runs this in a job's pods. To train on this machine, use `kuberl run FILE`.", file=sys.stderr
        )
        return 2
    settings = contract.NodeSettings.model_validate_json(os.environ[contract.NODE_VARIABLE])
    log_to_stdout(settings.log_format, "INFO", "%(message)s", role=role, index=settings.index, attempt=settings.attempt)
    log.addHandler(TAIL)
    if role == "driver":
        message = "The driver was told to stop before training began."
        stopped = Report(attempt=settings.attempt, phase="Suspended", reason="Stopped", message=message)
        termination.before_exit = lambda: _leave_first_outcome(stopped)
    # Ray is imported only now, so that a driver that is stopped meanwhile says so.
    from kuberl_trainer.runtime.driver_pod import drive
    from kuberl_trainer.runtime.worker_pod import serve_driver

    offer = _offer(role, settings)
    try:
        if role == "driver":
            return int(drive(offer, termination, _leave_outcome).phase == "Failed")
        serve_driver(offer, termination)
    except Exception as cause:
        error = from_exception(cause, "StartError", retryable=True).at(role=role, pod=offer.pod)
        _leave_first_outcome(
            Report(
                attempt=settings.attempt,
                phase="Failed",
                reason=error.reason,
                message=str(error),
                failure=error.failure,
                retryable=error.retryable,
            )
        )
        return 1
    return 0
