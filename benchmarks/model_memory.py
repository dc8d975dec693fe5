"""The peak memory of each process of a job with a large model, through checkpoint and resume. Linux only."""

import json
import re
import subprocess
from collections import Counter
from contextlib import suppress
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic, sleep
from typing import Any

from safetensors import safe_open

from benchmarks.common import KUBERL, commit, isolation, machine, output_of, publish, table
from benchmarks.contenders import WORKLOADS, kuberl_command
from kuberl_api.loading import load_job
from kuberl_api.quantity import MIB, parse_quantity

MOST_OVER_WEIGHTS, MOST_OVER_CHECKPOINT = 6, 1.5
ROWS: dict[str, tuple[str, dict[str, Any]]] = {  # the workload, and the settings that leave only its base
    "PPO, `hidden: [4096, 4096, 4096]`": ("wide", {"model.hidden": [8]}),
    "DreamerV3, size L": ("dreamer-l", {"algorithm.dreamerv3.size": "tiny"}),
}
_ROLE_OF_TRACE = {"learner": "learner", "rollout": "worker", "driver": "evaluator"}


def _tree(pid: int) -> list[int]:
    with suppress(OSError):
        tasks = Path(f"/proc/{pid}/task").glob("*/children")
        return [pid, *(each for path in tasks for child in path.read_text().split() for each in _tree(int(child)))]
    return []


def _role(pid: int) -> str | None:
    """Ranks, workers and the evaluator each hold a trace file open, which is named for their pod's role."""
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        if found := re.fullmatch(r"(\w+)-\d+\.trace", descriptor.readlink().name):
            return _ROLE_OF_TRACE[found[1]]
    return "ray" if Path(f"/proc/{pid}/comm").read_text().strip() in ("raylet", "gcs_server") else None


def peaks_during(command: list[Any]) -> Counter[str]:
    """Bytes by role, from the kernel's own high-water mark of each resident set. Ray's two processes are summed."""
    peaks, deadline = Counter[int](), monotonic() + 1800
    with subprocess.Popen([*isolation(), *map(str, command)], stdout=subprocess.DEVNULL) as run:
        roles: dict[int, str | None] = {run.pid: "driver"}
        while run.poll() is None:
            if monotonic() > deadline:
                run.terminate()
            for pid in _tree(run.pid):
                with suppress(OSError):
                    roles[pid] = roles.get(pid) or _role(pid)
                    if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
                        peaks[pid] = max(peaks[pid], 1024 * int(found[1]))
            sleep(0.1)
    if run.returncode:
        raise RuntimeError(f"{command} exited {run.returncode}")
    return sum((Counter({role: peaks[pid]}) for pid, role in roles.items() if role), Counter[str]())


def measure(job: Path, settings: dict[str, Any]) -> tuple[Counter[str], int, int]:
    """Train, then resume and train as long again. Return the peaks, and the bytes of the weights and a checkpoint."""
    longer = {"stop.updates": 2 * (load_job(job).spec.stop.updates or 0)}
    with TemporaryDirectory() as directory:
        peaks = peaks_during(kuberl_command(job, directory, settings))
        peaks |= peaks_during(kuberl_command(job, directory, settings | longer))
        arrays = max(Path(directory).glob("checkpoints/2-*/*.safetensors"))
        with safe_open(arrays, "numpy") as stored:
            moments = [stored.get_slice(key).get_shape() for key in stored.keys() if key.endswith("first_moment")]  # noqa: SIM118
        return peaks, 4 * sum(map(prod, moments)), arrays.stat().st_size


def large_models() -> bool:
    pods, ratios, holds = [], [], True
    for name, (workload, smallest) in ROWS.items():
        job = WORKLOADS / f"{workload}.yaml"
        planned = json.loads(output_of([KUBERL, "plan", job, "--json"], 60))["pods"]
        limits = {pod["role"]: int(parse_quantity(pod["limits"]["memory"])) for pod in planned}
        (base, _, _), (peak, weights, checkpoint) = measure(job, smallest), measure(job, {})
        for role, processes in (("learner", ["learner"]), ("driver", ["driver", "evaluator"]), ("rollout", ["worker"])):
            whole = sum(peak[each] for each in (*processes, "ray"))
            holds &= all(peak[each] for each in processes) and whole < limits[role]
            own = ", ".join(f"{each} {peak[each] / MIB:,.0f}" for each in processes)
            pods.append([name, role, own, f"{whole / MIB:,.0f}", f"{limits[role] / MIB:,.0f}"])
        for process, unit, size, most in (
            ("learner", "weights", weights, MOST_OVER_WEIGHTS),
            ("driver", "checkpoint", checkpoint, MOST_OVER_CHECKPOINT),
        ):
            ratio = (peak[process] - base[process]) / size
            holds &= ratio <= most
            sizes = f"{base[process] / MIB:,.0f}", f"{unit} {size / MIB:,.0f}"
            ratios.append([name, process, *sizes, f"{ratio:.2f}", most])
    tables = (
        table(["Job", "Pod", "Peak MiB", "With Ray's processes", "Planned limit"], pods),
        table(["Job", "Process", "Base MiB", "Compared with, MiB", "Ratio above the base", "Most allowed"], ratios),
    )
    publish("reference/benchmarks.md", "models", "\n\n".join([*tables, f"On {machine()}, at commit {commit()}."]))
    return holds
