"""One pass over one job: read, decide, write.

Watches only say when to read again. Reads go to the API server, so no decision rests on a cache that lags behind
the operator's own writes. Between changes, a pass reuses the last read and costs the API server nothing. A job's
Service, NetworkPolicy and token are not watched, since Secrets could not be, and are looked for now and then.
"""

import asyncio
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from time import monotonic

from kuberl_api.contract import JOB_LABEL
from kuberl_api.job import KIND
from kuberl_api.report import Report
from kuberl_api.roles import ROLES
from kuberl_operator import metrics
from kuberl_operator.decide import decide
from kuberl_operator.decision import Obstacle
from kuberl_operator.kube import ApiError, Kube
from kuberl_operator.observed import Job, Key, Manifest, Pod, controller_uid, pods_of
from kuberl_operator.reports import DriverPoll, Reports
from kuberl_operator.settings import Settings
from kuberl_operator.survey import lost_supports, pod_warnings
from kuberl_operator.writer import Writer

RESYNC_SECONDS = 60.0
SURVEY_SECONDS = 30.0
_SLOW_CREATION_SECONDS = 5
_LONGEST_PASS_SECONDS = 120


@dataclass
class _Memory:
    """What is kept between passes. Losing it, as a restart does, changes no outcome."""

    job: Job | None = None
    pods: list[Pod] = field(default_factory=list)
    fresh_until: float = 0.0
    supported_until: float = 0.0
    warnings: dict[str, str] = field(default_factory=dict)
    warned_until: float = 0.0
    poll: DriverPoll | None = None
    obstacle: Obstacle | None = None
    last_words: tuple[str | None, Report] | None = None
    """A job's UID and its driver's outcome. A deleted pod can be gone before a read sees how it ended."""


class Reconciler:
    def __init__(self, kube: Kube, reports: Reports, settings: Settings) -> None:
        self._kube, self._reports, self._settings = kube, reports, settings
        self._memories: dict[Key, _Memory] = {}

    def count(self, phase: str) -> int:
        jobs = [memory.job for memory in self._memories.values()]
        return sum(job is not None and job.status.phase == phase for job in jobs)

    def notice(self, key: Key, manifest: Manifest, *, deleted: bool) -> bool:
        """Takes a watch event for the job or one of its pods. Returns whether it calls for a pass."""
        memory = self._memories.setdefault(key, _Memory())
        if manifest["kind"] == "Pod":
            pod = Pod(manifest)
            if pod.role == "driver" and pod.exit and pod.exit.report:
                memory.last_words = controller_uid(manifest), pod.exit.report
        elif not deleted and memory.job and memory.job.resource_version == manifest["metadata"]["resourceVersion"]:
            return False  # the echo of our own write
        memory.fresh_until = 0.0
        return True

    async def reconcile(self, key: Key) -> float | None:
        """Returns the seconds until the next pass, or None if the job is gone."""
        memory, result = self._memories.setdefault(key, _Memory()), "error"
        try:
            with metrics.RECONCILE_SECONDS.time():
                async with asyncio.timeout(_LONGEST_PASS_SECONDS):
                    delay = await self._pass(key, memory)
            result = "ok"
            return delay
        except ApiError as error:
            if error.code not in (404, 409):
                raise
            result = "conflict"
            return 0.5
        finally:
            metrics.RECONCILES.labels(result).inc()
            if result != "ok":
                memory.fresh_until = 0.0

    async def _pass(self, key: Key, memory: _Memory) -> float | None:
        known_uid = memory.job.uid if memory.job else None
        if monotonic() >= memory.fresh_until:
            await self._read(key, memory)
        if (job := memory.job) is None:
            del self._memories[key]
            return None
        if job.uid != known_uid:
            memory.obstacle = None
        polled = await self._poll(job, memory)
        report = polled or (memory.last_words[1] if memory.last_words and memory.last_words[0] == job.uid else None)
        lost = await self._survey(job, memory)
        now = datetime.now(UTC).replace(microsecond=0)
        await self._read_warnings(job, memory, now)
        writer = Writer(self._kube, job, now)
        deciding = partial(
            decide,
            job,
            memory.pods,
            report,
            now,
            self._settings,
            lost=lost,
            warnings=memory.warnings,
            obstacle=memory.obstacle,
        )
        decision = deciding()
        if rejection := await writer.try_pods(decision.trial_pods):
            decision = deciding(rejection=rejection)
        if decision.status != job.status:
            memory.job = await writer.store(decision.status)
        for event in decision.events:
            await writer.announce(event)
        obstacle = await writer.perform(decision.writes)
        if decision.writes:
            memory.fresh_until = 0.0
        news = (obstacle and obstacle.reason) != (memory.obstacle and memory.obstacle.reason)
        memory.obstacle = obstacle
        return 0 if news else min(decision.recheck_seconds or RESYNC_SECONDS, RESYNC_SECONDS)

    async def _read(self, key: Key, memory: _Memory) -> None:
        memory.fresh_until = monotonic() + RESYNC_SECONDS  # first, so that an event during the read undoes it
        manifest = await self._kube.get(KIND, key.namespace, key.name)
        memory.job = job = Job.read(manifest) if manifest else None
        if job:
            labelled = await self._kube.list("Pod", key.namespace, labelSelector=f"{JOB_LABEL}={key.name}")
            memory.pods = [Pod(pod) for pod in labelled if job.owns(pod)]

    async def _survey(self, job: Job, memory: _Memory) -> frozenset[str]:
        edited = job.generation != job.status.observed_generation  # new pods may follow, which need all three
        begun = job.status.current_attempt and pods_of(memory.pods, job.status.attempt, "driver")
        if job.deleting or not begun or (monotonic() < memory.supported_until and not edited):
            return frozenset()
        lost = await lost_supports(self._kube, job)
        memory.supported_until = 0.0 if lost else monotonic() + SURVEY_SECONDS
        return lost

    async def _read_warnings(self, job: Job, memory: _Memory, now: datetime) -> None:
        creating = (pod for pod in pods_of(memory.pods, job.status.attempt, *ROLES) if pod.creating)
        slow = [pod for pod in creating if (now - pod.creation_time).total_seconds() >= _SLOW_CREATION_SECONDS]
        if slow and monotonic() >= memory.warned_until:
            memory.warnings = await pod_warnings(self._kube, job, slow)
            memory.warned_until = monotonic() + _SLOW_CREATION_SECONDS

    async def _poll(self, job: Job, memory: _Memory) -> Report | None:
        drivers = pods_of(memory.pods, job.status.attempt, "driver") if job.status.current_attempt else []
        if not drivers or drivers[0].address is None:
            memory.poll = None
            return None
        if memory.poll is None or memory.poll.pod_uid != drivers[0].uid:
            memory.poll = DriverPoll(self._reports, drivers[0].uid, drivers[0].address)
        return await memory.poll.latest()
