"""Speed from 1 to 32 workers with a sleeping environment, and what each fragment costs a rank."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import commit, curve_of, machine, output_of, publish, table
from benchmarks.contenders import WORKLOADS, kuberl_command, prepare

WORKERS = (1, 2, 4, 8, 16, 32)
FRAGMENT, STEPS_FOR_A_WORKER = 32, 2048


def measure(workers: int) -> tuple[float, float, float]:
    """Steps a second, the share of them that was discarded, and a rank's seconds of transfer for each fragment."""
    settings = {"rollout.replicas": workers, "stop.envSteps": STEPS_FOR_A_WORKER * workers}
    with TemporaryDirectory() as directory:
        output_of(kuberl_command(WORKLOADS / "sleeping.yaml", directory, settings), 600)
        first, *rest = [line for line in curve_of(Path(directory)) if line.get("sampledSteps")][1:]
    sampled, discarded, transfer = (
        sum(line.get(key, 0) for line in rest) for key in ("sampledSteps", "discardedSteps", "transferSeconds")
    )
    speed = (sampled - discarded) / (rest[-1]["seconds"] - first["seconds"])
    return speed, discarded / sampled, transfer / sampled * FRAGMENT


def main() -> None:
    prepare()
    found = {workers: measure(workers) for workers in WORKERS}
    rows = [
        [workers, f"{speed:,.0f}", f"{speed / found[1][0]:.1f}", f"{discarded:.0%}", f"{transfer * 1000:.2f}"]
        for workers, (speed, discarded, transfer) in found.items()
    ]
    head = ["Workers", "Steps a second", "Over one worker", "Discarded", "A rank's ms for a fragment"]
    publish("guides/scaling.md", "workers", f"{table(head, rows)}\n\nOn {machine()}, at commit {commit()}.")


if __name__ == "__main__":
    main()
