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
# A driver that has given its outcome is left this long to exit by itself.
_LINGERING = timedelta(seconds=30)
_NODE_DOUBT = timedelta(seconds=90)  # Kubernetes waits 50 s for a node, by default
_LOG_TAIL = 600


def outcome(
    current: CurrentAttempt, pods: Sequence[Pod], missing: Sequence[str], report: Report | None, now: datetime
) -> AttemptEnd | None:
    """`pods` and `report` are the current attempt's. `missing` names its core pods that no longer exist."""
    driver = next((pod for pod in pods if pod.role == "driver"), None)
    learners = [pod for pod in pods if pod.role == "learner"]
    word = _last_word(current, driver, report, now)
    if word and word.phase == "Succeeded":
        return AttemptEnd(Verdict.SUCCEEDED, word.reason, word.message)
    if word and word.phase == "Failed" and not word.retryable:
        return _reported(word, driver)
    for pod in pods:
        left = pod.exit.report if pod.exit and not pod.disruption else None
        if left and left.phase == "Failed" and not left.retryable:
            return _reported(left, pod)
    core = [*filter(None, [driver]), *learners]
    if disruption := _disruption(core, missing, word) or _silent_node(core, report):
        return AttemptEnd(Verdict.FREE, "Disrupted", disruption)
    crashed = next((pod for pod in learners if pod.exit and pod.exit.code != 0), None)
    if word and word.reason in (LEARNER_LOST, LEARNER_UNREACHABLE) and crashed and not crashed.exit_follows_from_driver:
        return crash_of(crashed)
    if word and word.reason == LEARNER_UNREACHABLE and word.failure:
        suspect = next((pod for pod in learners if pod.name == word.failure.pod), None)
        if suspect and _node_is_in_doubt(suspect, current, now):
            return None
    if word:
        return _reported(word, driver)
    if driver and driver.exit:
        return crash_of(driver)
    if driver and report is None and driver.given_up(now):
        return _silent_driver(driver)
    for pod in sorted(learners, key=lambda pod: pod is not crashed):
        if pod.exit and pod.exit_follows_from_driver and driver and report is None and current.quiet_since:
            return None if _node_is_in_doubt(driver, current, now) else _silent_driver(driver)
        if pod.exit and (pod.exit.report or pod.exit.time is None or now - pod.exit.time >= _DRIVER_LAG):
            return crash_of(pod)
    return None


def _silent_node(core: Sequence[Pod], report: Report | None) -> str | None:
    """A node that has only lost its way to the API server goes on training, and is left to."""
    if report and report.phase == "Running":
        return None
    return next((f"The node of pod {pod.name} went silent." for pod in core if pod.stranded), None)


def _node_is_in_doubt(pod: Pod, current: CurrentAttempt, now: datetime) -> bool:
    """Ray misses a pod sooner than Kubernetes misses its node, and only the second makes the loss free."""
    return (
        pod.active
        and not pod.unresponsive_since
        and current.quiet_since is not None
        and now - current.quiet_since < _NODE_DOUBT
    )


def _silent_driver(driver: Pod) -> AttemptEnd:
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


def _last_word(current: CurrentAttempt, driver: Pod | None, report: Report | None, now: datetime) -> Report | None:
    if driver and driver.exit:
        report = driver.exit.report
    elif driver and (current.quiet_since is None or now - current.quiet_since < _LINGERING):
        return None
    return report if report and report.phase in FINAL_PHASES else None


def _disruption(core: Sequence[Pod], missing: Sequence[str], word: Report | None) -> str | None:
    causes = [f"Pod {pod.name} was {pod.disruption}." for pod in core if pod.disruption]
    causes += [f"Pod {name} was deleted." for name in missing]
    causes += ["The driver or a learner was told to stop."] if word and word.phase == "Suspended" else []
    return next(iter(causes), None)


def _reported(report: Report, pod: Pod | None) -> AttemptEnd:
    failure = report.failure
    if pod and failure and failure.pod is None and failure.role in (None, pod.role):
        failure = failure.model_copy(update={"role": pod.role, "pod": pod.name})
    message = report.message or (failure.summary() if failure else "")
    return AttemptEnd(Verdict.CRASHED if report.retryable else Verdict.FATAL, report.reason, message, failure)
