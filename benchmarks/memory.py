"""Whether an Atari job's memory stays flat: the PSS of all its processes, over 200,000 frames. Linux only."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import monotonic, sleep

from benchmarks.common import KUBERL, ROOT, as_overrides, commit, curve_of, isolation, machine, publish, table

FRAMES, FRAME_SKIP, PARTS = 200_000, 4, 5
LARGEST_GROWTH = 1.05


def pss_of_tree(pid: int) -> int:
    with suppress(OSError):
        own = re.search(r"^Pss:\s*(\d+) kB", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
        children = [
            child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
        return 1024 * int(own[1] if own else 0) + sum(pss_of_tree(int(child)) for child in children)
    return 0


def main() -> int:
    steps, samples, deadline = FRAMES // FRAME_SKIP, [], monotonic() + 3600
    settings = as_overrides({"rollout.replicas": 1, "stop.envSteps": steps})
    with TemporaryDirectory() as directory:
        command = [
            *isolation(),
            KUBERL,
            "run",
            ROOT / "examples" / "pong.yaml",
            "--cpu",
            "--output",
            directory,
            *settings,
        ]
        with subprocess.Popen(command) as run:
            while run.poll() is None:
                if monotonic() > deadline:
                    run.terminate()
                if (curve := curve_of(Path(directory))) and 0 < curve[-1]["envSteps"] < steps:
                    samples.append((curve[-1]["envSteps"] * PARTS // steps, pss_of_tree(run.pid) / 2**20))
                sleep(0.5)
    if run.returncode:
        return 1
    parts = [[size for part, size in samples if part == index] for index in range(PARTS)]
    rows = [
        [f"{(index + 1) * FRAMES // PARTS:,}", f"{median(sizes):,.0f}", f"{max(sizes):,.0f}"]
        for index, sizes in enumerate(parts)
    ]
    growth = median(parts[-1]) / median(parts[1])
    summary = f"The last fifth holds {growth:.3f} times the memory of the second. On {machine()}, at commit {commit()}."
    publish("benchmarks.md", "memory", f"{table(['Up to frame', 'Median MiB', 'Peak MiB'], rows)}\n\n{summary}")
    return int(growth > LARGEST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
