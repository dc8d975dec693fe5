"""How an attempt ended, judged from its pods and the driver's report."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from kuberl_api.logs import as_plain
from kuberl_api.report import LEARNER_LOST, LEARNER_UNREACHABLE, MAX_TEXT, Failure, Report
from kuberl_api.status import CurrentAttempt
from kuberl_api.text import printable
from kuberl_operator.observed import Pod
from kuberl_operator.policies.attempts import AttemptEnd, Verdict

FINAL_PHASES = ("Suspended", "Succeeded", "Failed")
# A learner also exits when the job is over, and the driver's exit may show later than the learner's.
_DRIVER_LAG = timedelta(seconds=20)
# A driver that has sent its final report gets this long to exit by itself.
_EXIT_WAIT = timedelta(seconds=30)
_NODE_TIMEOUT = timedelta(seconds=90)  # Kubernetes waits 50 s for a node, by default
_LOG_TAIL = 600


def outcome(
    current: CurrentAttempt, pods: Sequence[Pod], missing: Sequence[str], report: Report | None, now: datetime
) -> AttemptEnd | None:
    """Return how the current attempt ended, or None if it has not.

    `pods` and `report` belong to that attempt. `missing` names its driver and learner pods that no longer exist.
    """
    driver = next((pod for pod in pods if pod.role == "driver"), None)
    learners = [pod for pod in pods if pod.role == "learner"]
    final = _final_report(current, driver, report, now)
    if final and final.phase == "Succeeded":
        return AttemptEnd(Verdict.SUCCEEDED, final.reason, final.message)
    if final and final.phase == "Failed" and not final.retryable:
        return _reported(final, driver)
    for pod in pods:
        exit_report = pod.exit.report if pod.exit and not pod.disruption else None
        if exit_report and exit_report.phase == "Failed" and not exit_report.retryable:
            return _reported(exit_report, pod)
    core = [*filter(None, [driver]), *learners]
    if disruption := _disruption(core, missing, final) or _lost_node(core, report):
        return AttemptEnd(Verdict.NOT_COUNTED, "Disrupted", disruption)
    crashed = next((pod for pod in learners if pod.exit and pod.exit.code != 0), None)
    if (
        final
        and final.reason in (LEARNER_LOST, LEARNER_UNREACHABLE)
        and crashed
        and not crashed.exited_after_losing_driver
    ):
        return crash_of(crashed)
    if final and final.reason == LEARNER_UNREACHABLE and final.failure:
        suspect = next((pod for pod in learners if pod.name == final.failure.pod), None)
        if suspect and _node_may_be_lost(suspect, current, now):
            return None
    if final:
        return _reported(final, driver)
    if driver and driver.exit:
        return crash_of(driver)
    if driver and report is None and driver.unresponsive(now):
        return _unresponsive_driver(driver)
    for pod in sorted(learners, key=lambda pod: pod is not crashed):
        if pod.exit and pod.exited_after_losing_driver and driver and report is None and current.quiet_since:
            return None if _node_may_be_lost(driver, current, now) else _unresponsive_driver(driver)
        if pod.exit and (pod.exit.report or pod.exit.time is None or now - pod.exit.time >= _DRIVER_LAG):
            return crash_of(pod)
    return None


def _lost_node(core: Sequence[Pod], report: Report | None) -> str | None:
    """Return a message if a driver's or learner's node is lost. A node that still trains is left alone."""
    if report and report.phase == "Running":
        return None
    return next((f"The node of pod {pod.name} went silent." for pod in core if pod.node_lost), None)


def _node_may_be_lost(pod: Pod, current: CurrentAttempt, now: datetime) -> bool:
    """Return whether to wait and see if the pod's node is lost, since that would not count against backoffLimit.

    Ray notices a lost pod sooner than Kubernetes notices a lost node.
    """
    return (
        pod.active
        and not pod.unresponsive_since
        and current.quiet_since is not None
        and now - current.quiet_since < _NODE_TIMEOUT
    )


def _unresponsive_driver(driver: Pod) -> AttemptEnd:
    message = "It stopped answering the operator, and its own node or learners too: it is frozen, or cut off."
    failure = Failure(role="driver", pod=driver.name, message=message)
    return AttemptEnd(Verdict.CRASHED, "DriverLost", failure.summary(), failure)


def crash_of(pod: Pod) -> AttemptEnd:
    assert pod.exit is not None
    if (report := pod.exit.report) and report.phase == "Failed":
        return _reported(report, pod)
    code, reason = pod.exit.code, pod.exit.reason
    last_lines = printable(as_plain(pod.exit.message).strip())[-_LOG_TAIL:]
    text = f"{reason}." if code is None else f"exited with code {code} ({reason})."
    if reason == "OOMKilled":
        text += f" Raise spec.{pod.role}.resources.limits.memory."
    failure = Failure(role=pod.role, pod=pod.name, message=f"{text} {last_lines}".strip()[:MAX_TEXT])
    return AttemptEnd(Verdict.CRASHED, f"{pod.role.capitalize()}Lost", failure.summary(), failure)


def _final_report(current: CurrentAttempt, driver: Pod | None, report: Report | None, now: datetime) -> Report | None:
    if driver and driver.exit:
        report = driver.exit.report
    elif driver and (current.quiet_since is None or now - current.quiet_since < _EXIT_WAIT):
        return None
    return report if report and report.phase in FINAL_PHASES else None


def _disruption(core: Sequence[Pod], missing: Sequence[str], final: Report | None) -> str | None:
    causes = [f"Pod {pod.name} was {pod.disruption}." for pod in core if pod.disruption]
    causes += [f"Pod {name} was deleted." for name in missing]
    causes += ["The driver or a learner was told to stop."] if final and final.phase == "Suspended" else []
    return next(iter(causes), None)


def _reported(report: Report, pod: Pod | None) -> AttemptEnd:
    failure = report.failure
    if pod and failure and failure.pod is None and failure.role in (None, pod.role):
        failure = failure.model_copy(update={"role": pod.role, "pod": pod.name})
    message = report.message or (failure.summary() if failure else "")
    return AttemptEnd(Verdict.CRASHED if report.retryable else Verdict.FATAL, report.reason, message, failure)
