"""One pass over one job: read, decide, write.

Passes work from what the watches have told, and cost the API server nothing while a job is quiet. A decision that a
lagging watch could make harmful is made again on a fresh read.
"""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from enum import IntEnum, auto
from functools import partial
from time import monotonic

from kuberl_api.contract import JOB_LABEL
from kuberl_api.job import KIND
from kuberl_api.report import Report
from kuberl_api.roles import CORE, ROLES
from kuberl_operator import lookups, metrics
from kuberl_operator.cache import Change, JobCache
from kuberl_operator.decide import decide
from kuberl_operator.driver_client import DriverPoll, Reports
from kuberl_operator.kube import ApiError, Kube, NotLeading
from kuberl_operator.manifests import names
from kuberl_operator.observed import Job, Key, pods_of
from kuberl_operator.policies.queues import releases
from kuberl_operator.settings import Settings
from kuberl_operator.writer import Writer, release

RESYNC_SECONDS = 600.0
_UNSETTLED_RESYNC_SECONDS = 60.0
_SETTLED = ("Training", "Queued", "Suspended")
_TOKEN_CHECK_SECONDS = 30
_SLOW_CREATION_SECONDS, _QUEUE_CHECK_SECONDS = 5, 30
_LONGEST_PASS_SECONDS = 120
_MOST_POLLS_PER_SECOND = 100


class _Basis(IntEnum):
    """Where a pass has its pods from, by rising cost."""

    WATCHES = auto()
    SERVER_CACHE = auto()  # at least as new as every pod that this replica has seen or made
    STORAGE = auto()  # on some clusters, this decodes every pod of the namespace


class Reconciler:
    def __init__(self, kube: Kube, reports: Reports, settings: Settings, leading: Callable[[], bool]) -> None:
        self._kube, self._reports, self._settings, self._leading = kube, reports, settings, leading
        self._memories: dict[Key, JobCache] = {}

    def count(self, phase: str) -> int:
        jobs = [memory.job for memory in self._memories.values()] if self._leading() else []
        return sum(job is not None and job.status.phase == phase for job in jobs)

    def notice(self, key: Key, change: Change) -> bool:
        """Returns whether it calls for a pass."""
        if key not in self._memories and change.manifest["kind"] not in (KIND, "Pod"):
            return False
        known, memory = key in self._memories, self._memories.setdefault(key, JobCache())
        is_news = memory.take(change, monotonic())
        return not known or (is_news and (self._leading() or memory.job is None or memory.read_at is None))

    def take_over(self) -> list[Key]:
        """The jobs that a new leader must look at."""
        for memory in self._memories.values():
            memory.doubt()
        return list(self._memories)

    async def reconcile(self, key: Key) -> float | None:
        """Returns the seconds until the next pass, or None if the job is gone."""
        memory, result = self._memories.setdefault(key, JobCache()), "error"
        try:
            with metrics.RECONCILE_SECONDS.time():
                async with asyncio.timeout(_LONGEST_PASS_SECONDS):
                    delay = await self._pass(key, memory)
            result = "ok"
            return delay
        except (ApiError, NotLeading) as error:
            if isinstance(error, ApiError) and error.code not in (404, 409):
                raise
            result = "conflict"
            return 0.5
        finally:
            metrics.RECONCILES.labels(result).inc()
            if result != "ok":
                memory.read_at = None

    async def _pass(self, key: Key, memory: JobCache, basis: _Basis = _Basis.WATCHES) -> float | None:
        if basis is not _Basis.WATCHES or self._read_is_due(memory):
            await self._read(key, memory, basis := max(basis, _Basis.SERVER_CACHE))
        leading = self._leading()
        for write in releases(memory.orphans) if leading else ():
            await release(self._kube, key.namespace, write)
        if memory.job is None:
            if not memory.pods:
                del self._memories[key]
            return _UNSETTLED_RESYNC_SECONDS if memory.pods else None
        if not leading:  # a standby only keeps its memory true
            return RESYNC_SECONDS
        outcome = await self._act(memory.job, memory, basis)
        return await self._pass(key, memory, outcome) if isinstance(outcome, _Basis) else outcome

    def _read_is_due(self, memory: JobCache) -> bool:
        if memory.read_at is None or memory.job is None:
            return True
        settled = memory.job.status.reason in _SETTLED or memory.job.status.finished or not self._leading()
        if (age := monotonic() - memory.read_at) >= RESYNC_SECONDS:
            memory.doubts_network = True
        return age >= (RESYNC_SECONDS if settled else _UNSETTLED_RESYNC_SECONDS)

    async def _act(self, job: Job, memory: JobCache, basis: _Basis) -> float | _Basis:
        """Returns the seconds until the next pass, or the firmer basis that the decision needs."""
        polled = await self._poll(job, memory)
        report = polled or (memory.last_words[1] if memory.last_words and memory.last_words[0] == job.uid else None)
        lost = await self._survey(job, memory)
        now = datetime.now(UTC).replace(microsecond=0)
        await self._read_warnings(job, memory, now)
        writer = Writer(self._kube, job, now)
        seen = partial(decide, job, memory.own_pods, report, now, self._settings)
        deciding = partial(seen, lost=lost, warnings=memory.warnings, obstacle=memory.obstacle)
        decision = deciding()
        if basis is not _Basis.STORAGE and decision.ends_attempt(job.status):
            return _Basis.STORAGE
        if basis is _Basis.WATCHES and not decision.may_rest_on_watches(job.status):
            return _Basis.SERVER_CACHE
        if rejection := await writer.try_pods(decision.trial_pods):
            decision = deciding(rejection=rejection)
        if decision.status != job.status:
            stored = await writer.store(decision.status)
            if memory.job and int(stored.resource_version) > int(memory.job.resource_version):
                memory.job = stored
        for event in decision.events:
            await writer.announce(event)
        obstacle = await writer.perform(decision.writes)
        for pod in writer.made_pods:
            if pod["metadata"]["uid"] not in memory.gone:
                memory.take_pod(pod)
        news = (obstacle and obstacle.reason) != (memory.obstacle and memory.obstacle.reason)
        memory.obstacle = obstacle
        if news or (writer.made_pods and not obstacle):
            return 0
        if decision.recheck_seconds is None:
            return _UNSETTLED_RESYNC_SECONDS
        return min(max(decision.recheck_seconds, len(self._memories) / _MOST_POLLS_PER_SECOND), RESYNC_SECONDS)

    async def _read(self, key: Key, memory: JobCache, basis: _Basis) -> None:
        memory.backlog = backlog = list[Change]()
        query = {"labelSelector": f"{JOB_LABEL}={key.name}"}
        if basis is _Basis.SERVER_CACHE:
            query |= {"resourceVersion": str(memory.pods_version), "resourceVersionMatch": "NotOlderThan"}
        try:
            manifest = await self._kube.get(KIND, key.namespace, key.name)
            labelled = await self._kube.list("Pod", key.namespace, **query)
        except ApiError as error:
            if error.code == 504:  # the version is beyond the server's, as after etcd was restored
                memory.pods_version = 0
            raise
        finally:
            memory.backlog = None
        known, memory.job = memory.job, Job.read(manifest) if manifest else None
        if (known and known.uid) != (memory.job and memory.job.uid):
            memory.obstacle = None
        memory.pods, memory.read_at = {}, monotonic()
        for pod in labelled:
            memory.take_pod(pod)
        for change in backlog:
            memory.take(change, monotonic())

    async def _survey(self, job: Job, memory: JobCache) -> set[str]:
        """Secrets cannot be watched without the right to read them, but only a new pod needs the token."""
        pods = pods_of(memory.own_pods, job.status.attempt, *ROLES)
        if job.deleting or not job.status.current_attempt or not any(pod.role == "driver" for pod in pods):
            return set()
        lost, edited = set(), job.generation != job.status.observed_generation
        if memory.doubts_network or edited:
            memory.doubts_network = False  # first, so that a deletion during the look raises it again
            try:
                lost = await lookups.lost_network(self._kube, job)
            except BaseException:
                memory.doubts_network = True
                raise
            memory.doubts_network |= bool(lost)
        missed = any(names.token_name(job) in pod.config_error for pod in pods)
        due = memory.token_checked_at is None or monotonic() - memory.token_checked_at >= _TOKEN_CHECK_SECONDS
        if edited or (missed and due):
            if await lookups.token_is_lost(self._kube, job):
                lost.add("Secret")
            else:
                memory.token_checked_at = monotonic()
        return lost

    async def _read_warnings(self, job: Job, memory: JobCache, now: datetime) -> None:
        if monotonic() < memory.warned_until:
            return
        pods = pods_of(memory.own_pods, job.status.attempt, *ROLES)
        old = [pod for pod in pods if (now - pod.creation_time).total_seconds() >= _SLOW_CREATION_SECONDS]
        if slow := [pod for pod in old if pod.creating]:
            memory.warnings = await lookups.pod_warnings(self._kube, job, slow)
            memory.warned_until = monotonic() + _SLOW_CREATION_SECONDS
        elif group := next((pod.group for pod in old if pod.gated and pod.role in CORE), None):
            memory.warnings = await lookups.workload_warnings(self._kube, job, group.name)
            memory.warned_until = monotonic() + _QUEUE_CHECK_SECONDS

    async def _poll(self, job: Job, memory: JobCache) -> Report | None:
        drivers = pods_of(memory.own_pods, job.status.attempt, "driver") if job.status.current_attempt else []
        if not drivers or drivers[0].address is None:
            memory.poll = None
            return None
        if memory.poll is None or memory.poll.pod_uid != drivers[0].uid:
            memory.poll = DriverPoll(self._reports, drivers[0].uid, drivers[0].address)
        return await memory.poll.latest()
