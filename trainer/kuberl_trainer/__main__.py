"""The trainer image's entry point: `python -m kuberl_trainer driver|learner|rollout`."""

import json
import logging
import os
import signal
import sys
from pathlib import Path
from threading import Event

from kuberl_api import contract
from kuberl_api.logs import log_to_stdout
from kuberl_api.report import Report
from kuberl_api.roles import ROLES, Role
from kuberl_trainer.failures import from_exception
from kuberl_trainer.log_tail import TAIL
from kuberl_trainer.runtime.driver_pod import drive
from kuberl_trainer.runtime.member_pod import serve_driver
from kuberl_trainer.runtime.pod_seating import Offer

log = logging.getLogger("kuberl_trainer")


def _offer(role: Role) -> Offer:
    return Offer(
        role=role,
        pod=os.environ[contract.POD_NAME_VARIABLE],
        node=os.environ.get(contract.NODE_NAME_VARIABLE),
        address=os.environ[contract.POD_IP_VARIABLE],
        code_path=contract.CODE_PATH if Path(contract.CODE_PATH).is_dir() else None,
        settings=contract.NodeSettings.model_validate_json(os.environ[contract.NODE_VARIABLE]),
    )


def _leave_outcome(report: Report) -> None:
    log.info("%s (%s). %s", report.phase, report.reason, report.message)
    for frame in report.failure.frames if report.failure else ():
        log.info("  %s", frame)
    Path(contract.TERMINATION_MESSAGE_PATH).write_text(json.dumps(report.as_outcome().to_dict()))


def main() -> int:
    role = next((role for role in ROLES if sys.argv[1:] == [role]), None)
    if role is None or contract.NODE_VARIABLE not in os.environ:
        print(
            "The operator runs this in a job's pods. To train on this machine, use `kuberl run FILE`.", file=sys.stderr
        )
        return 2
    terminated, offer = Event(), _offer(role)
    settings = offer.settings
    log_to_stdout(settings.log_format, "INFO", "%(message)s", role=role, index=settings.index, attempt=settings.attempt)
    log.addHandler(TAIL)
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    try:
        if role == "driver":
            return int(drive(offer, terminated, _leave_outcome).phase == "Failed")
        serve_driver(offer, terminated)
    except Exception as cause:
        error = from_exception(cause, "StartError", retryable=True).at(role=role, pod=offer.pod)
        if Path(contract.TERMINATION_MESSAGE_PATH).stat().st_size == 0:  # an outcome that is already there stands
            _leave_outcome(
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


if __name__ == "__main__":
    sys.exit(main())
