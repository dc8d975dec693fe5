"""`make soak`: half an hour of workers coming and going, in which the pods that stay must not grow."""

import os
import random
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import pytest

from benchmarks.common import publish, table
from tests.cluster.harness.process import faults
from tests.cluster.jobs import Job

pytestmark = [pytest.mark.soak, pytest.mark.usefixtures("chart")]
SECONDS = 60 * int(os.environ.get("SOAK_MINUTES", 30))
SECONDS_BETWEEN_CHANGES = 30
# How far each may rise from the second fifth of the run to the last: a share of it, or an amount if that is more.
ALLOWED = {"Memory, MiB": (0.05, 0), "Object store, MiB": (0.05, 4), "Scratch, MiB": (0, 4), "Open files": (0.05, 8)}


def measure(pod):
    pids, memory, files = faults.processes(pod["metadata"]["uid"]), 0, 0
    for pid in pids:
        with suppress(OSError, TypeError):  # it has just ended
            memory += int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
            files += len(list(Path(f"/proc/{pid}/fd").iterdir()))
    root = Path(f"/proc/{pids[0]}/root")
    scratch = sum(file.stat().st_size for file in (root / "tmp").rglob("*") if file.is_file())
    amounts = memory / 2**10, shutil.disk_usage(root / "dev/shm").used / 2**20, scratch / 2**20, files
    return dict(zip(ALLOWED, amounts, strict=True))


def test_memory_object_store_and_open_files_stay_flat(process_cluster, namespace):
    job, draw, replicas = Job(process_cluster, namespace), random.Random(0), 2
    # Fragments and weights are both too large for Ray to send inline, so each goes through the object store.
    paced = {"factory": "faulty:Paced", "kwargs": {"seconds": 0.002, "width": 512}}
    job.create(
        environment={"id": "CartPole-v1", "wrappers": [paced]},
        algorithm={"impala": {}},
        rollout={"replicas": replicas, "maxRestarts": 100},
        checkpoint={"everySeconds": 10},
        evaluation={"everyEnvSteps": 50_000, "episodes": 2},
        code=job.with_toys(),
    ).wait(reason="Training", timeout=300)
    pods, samples, changes = {role: job.pod(role) for role in ("driver", "learner", "rollout")}, [], 0
    began = time.monotonic()
    while (seconds := time.monotonic() - began) < SECONDS:
        job.until(
            lambda count=replicas: job.report()["workers"] == job.status()["rollout"]["ready"] == count, "workers", 300
        )
        samples.append((int(5 * seconds / SECONDS), {role: measure(pod) for role, pod in pods.items()}))
        if replicas > 1 and draw.random() < 0.5:
            draw.choice([faults.kill, job.evict])(job.pod("rollout", replicas - 1))
        else:
            job.scale(replicas := draw.choice([count for count in (1, 2, 3) if count != replicas]))
        changes += 1
        time.sleep(SECONDS_BETWEEN_CHANGES)

    status, rows, grown = job.status(), [], []
    for role in pods:
        row = [role]
        for name, (share, amount) in ALLOWED.items():
            early, late = (median(each[role][name] for fifth, each in samples if fifth == part) for part in (1, 4))
            row.append(f"{early:.0f} to {late:.0f}")
            grown += [(role, name)] * (late - early > max(share * early, amount))
        rows.append(row)
    text = f"{changes} changes of workers in {SECONDS // 60} minutes and {status['envSteps']:,} steps.\n\n"
    print(text := text + table(["Pod", *ALLOWED], rows))
    assert (status["attempt"], grown) == (1, [])
    if SECONDS >= 1800:
        publish("operations/failures.md", "soak", text)
