"""rollout.autoscale, which chooses the number of rollout pods. The number is kept in the status, not in the spec.

Between the thresholds for growing and shrinking lies a band in which nothing changes. A change that does not help is
undone, and is not tried again for a while.
"""

from datetime import datetime, timedelta
from math import ceil

from kuberl_api.report import Load
from kuberl_api.roles import Autoscale, Rollout
from kuberl_api.status import AutoscaleStatus, AutoscaleStep

_WAITS_TOO_MUCH = 0.15
# The highest shares of waiting and sampling time that a shrink may lead to. Both lie inside the band.
_WAITING_AIM, _SAMPLING_AIM = 0.10, 0.8
_LEAST_GAIN, _MOST_LOSS = 1.03, 0.85
_HOLD_WINDOWS, _WINDOWS_FOR_PODS = 20, 10


def autoscale(
    before: AutoscaleStatus | None, rollout: Rollout, load: Load | None, now: datetime
) -> AutoscaleStatus | None:
    if (bounds := rollout.autoscale) is None:
        return None
    hold_until = now + timedelta(seconds=_HOLD_WINDOWS * bounds.window_seconds)
    if before is None or before.spec_replicas != rollout.replicas:
        start = _within(rollout.replicas, bounds.min_replicas, bounds.max_replicas)
        message = f"rollout.replicas is {rollout.replicas}"
        message += "." if start == rollout.replicas else ", outside minReplicas and maxReplicas."
        state = AutoscaleStatus(replicas=start, message=message, change_time=now, spec_replicas=rollout.replicas)
        return _changed(state, floor=start, ceiling=start, hold_until=hold_until) if before else state
    state = before
    if state.hold_until and now >= state.hold_until:
        state = _changed(state, floor=None, ceiling=None, hold_until=None)
    if (allowed := _within(state.replicas, bounds.min_replicas, bounds.max_replicas)) != state.replicas:
        message = "minReplicas or maxReplicas changed."
        return AutoscaleStatus(replicas=allowed, message=message, change_time=now, spec_replicas=rollout.replicas)
    if load is None or not _is_up_to_date(load, state, rollout, bounds, now):
        return state
    present = ceil(load.workers / rollout.workers_per_pod)
    if state.before and (undone := _reason_to_undo(state, state.before, load)):
        back = _within(state.before.replicas, bounds.min_replicas, bounds.max_replicas)
        bound = {"ceiling" if back < state.replicas else "floor": back}
        return _changed(
            state, replicas=back, message=undone, change_time=now, before=None, hold_until=hold_until, **bound
        )
    wanted, message = _wanted(present, load)
    wanted = _within(wanted, state.floor or 0, state.ceiling or wanted)
    wanted = _within(wanted, bounds.min_replicas, bounds.max_replicas)
    if wanted in (state.replicas, present) or present < state.replicas < wanted or present < wanted < state.replicas:
        return _changed(state, before=None)
    step = AutoscaleStep(replicas=present, env_steps_per_second=load.env_steps_per_second)
    return _changed(state, replicas=wanted, message=message, change_time=now, before=step)


def _is_up_to_date(load: Load, state: AutoscaleStatus, rollout: Rollout, bounds: Autoscale, now: datetime) -> bool:
    """Return whether `load` was measured after the last change, with all the pods that are likely to start."""
    windows, wanted = (now - state.change_time).total_seconds() / bounds.window_seconds, state.replicas
    if load.workers == wanted * rollout.workers_per_pod:
        return windows >= 1
    return 0 < load.workers < wanted * rollout.workers_per_pod and windows >= _WINDOWS_FOR_PODS


def _reason_to_undo(state: AutoscaleStatus, before: AutoscaleStep, load: Load) -> str | None:
    speed, waits = load.env_steps_per_second, load.waiting > _WAITS_TOO_MUCH
    if state.replicas > before.replicas and waits and speed < _LEAST_GAIN * before.env_steps_per_second:
        return f"Asking for {state.replicas} pods made training no faster than {before.replicas}."
    if state.replicas < before.replicas and waits and speed < _MOST_LOSS * before.env_steps_per_second:
        return f"Training was slower with {state.replicas} pods than with {before.replicas}."
    return None


def _wanted(present: int, load: Load) -> tuple[int, str]:
    if load.waiting > _WAITS_TOO_MUCH:
        wanted = min(ceil(present * load.waiting / _WAITING_AIM), 2 * present)
        return wanted, f"The learner waited for data {load.waiting:.0%} of the time."
    needed = ceil(present * max(load.waiting / _WAITING_AIM, load.sampling / _SAMPLING_AIM, 0.5))
    return min(needed, present), f"The learner cannot keep up: workers sampled {load.sampling:.0%} of the time."


def _within(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))


def _changed(state: AutoscaleStatus, **fields: object) -> AutoscaleStatus:
    return state.model_copy(update=fields)
