"""`make chaos`: four jobs at once, each under a seeded series of faults. CHAOS_SEED repeats a series."""

import os
import secrets
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import pytest

from benchmarks.common import publish, table
from tests.cluster.chaos import FAULTS, RECOVERY_SECONDS, Shared, Victim
from tests.cluster.harness.process import faults
from tests.cluster.jobs import Job

pytestmark = [pytest.mark.chaos, pytest.mark.usefixtures("chart")]
FAULTS_FOR_A_JOB = int(os.environ.get("CHAOS_FAULTS", 26))
TARGET, EVALUATION = 450, {"everyEnvSteps": 2000, "episodes": 5}
ALGORITHMS = {
    "ppo": {"ppo": {"batchSize": 512, "epochs": 4}},
    "ppo-in-s3": {"ppo": {"batchSize": 512, "epochs": 4}},
    "impala": {"impala": {}},
    "apex": {"dqn": {"replay": {"prioritized": True, "capacity": 50_000}, "replayRatio": 16}},
}


def series(victim):
    """Return every kind of fault once, and then more at random."""
    more = victim.random.choices(FAULTS, k=max(FAULTS_FOR_A_JOB - len(FAULTS), 0))
    return victim.random.sample([*FAULTS, *more], FAULTS_FOR_A_JOB)


def torment(name, cluster, shared, seed, recoveries):
    cluster.create_namespace(name)
    victim = Victim(job := Job(cluster, name, name), shared, f"{seed} {name}", replicas=2 if name == "apex" else 1)
    with shared.control_plane:
        job.create(
            environment={"id": "CartPole-v1", "wrappers": [{"factory": "faulty:Paced", "kwargs": {"seconds": 0.003}}]},
            algorithm=ALGORITHMS[name],
            model={"hidden": [64, 64]},
            rollout={"replicas": victim.replicas, "maxRestarts": 100},
            evaluation=EVALUATION if name == "ppo-in-s3" else None,  # each start of an evaluator costs seconds
            checkpoint={"everySeconds": 3, "pauseAfterSeconds": 4},
            backoffLimit=1000,
            code=job.with_toys(),
            **({} if name == "ppo" else {"storage": job.in_s3(shared.s3)}),
        )
    report = victim.healthy()
    for number, fault in enumerate(series(victim), start=1):
        seconds, report = victim.suffer(fault, report)
        recoveries[fault.name].append(seconds)
        print(f"{name} {number}: {fault.name}, {seconds:.0f} s, attempt {report['attempt']}", flush=True)

    stop = {"evaluationReturn": TARGET, "envSteps": report["envSteps"] + 10**6, "requireTarget": True}
    victim.surely(lambda: job.edit(stop=stop, evaluation=EVALUATION))
    status = job.wait(phase="Succeeded", reason="TargetReached", timeout=3600)
    print(f"{name}: {status['message']} {status['envSteps']:,} steps, {status['attempt']} attempts.", flush=True)
    job.until(lambda: not job.pods(), "the pods to go", RECOVERY_SECONDS)
    job.until(lambda: not any(map(faults.processes, victim.pod_uids)), "their processes to end")


def test_every_job_reaches_its_target_through_every_fault(process_cluster, s3):
    seed, shared, recoveries = os.environ.get("CHAOS_SEED") or secrets.randbelow(10**6), Shared(s3), defaultdict(list)
    print(f"\nCHAOS_SEED={seed}")
    with ThreadPoolExecutor(len(ALGORITHMS)) as threads:
        runs = [threads.submit(torment, name, process_cluster, shared, seed, recoveries) for name in ALGORITHMS]
        for run in runs:
            run.add_done_callback(lambda run: run.exception() and print(f"FAILED: {run.exception()}", flush=True))
    for run in runs:
        run.result()
    times = {fault.name: recoveries[fault.name] for fault in FAULTS if recoveries[fault.name]}
    rows = [[name, len(each), f"{median(each):.0f}", f"{max(each):.0f}"] for name, each in times.items()]
    count, lines = sum(map(len, times.values())), table(["Fault", "Times", "Median, s", "Longest, s"], rows)
    if count >= 100:
        publish("operations/failures.md", "chaos", f"{count} faults, with `CHAOS_SEED={seed}`.\n\n{lines}")
