"""The learner's speed on one GPU under each setting that bears on it. It needs torch and Gymnasium, but no Ray."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.common import ROOT, commit, curve_of, machine, publish, table
from kuberl_api.loading import load_job
from kuberl_trainer.local.train import adapted, train

EXAMPLES, WORKLOADS = ROOT / "examples", ROOT / "benchmarks" / "workloads"
COMPILED, BF16 = "learner.compile=true", "learner.precision=bf16"
TRIALS = {
    "PPO, tensor CartPole": (EXAMPLES / "ppo-gpu-simulator.yaml", ["learner.precision=tf32", BF16, COMPILED]),
    "SAC": (WORKLOADS / "sac.yaml", ["algorithm.sac.replay.onDevice=true", COMPILED]),
    "DreamerV3": (EXAMPLES / "catch-dreamer.yaml", [BF16, "algorithm.dreamerv3.replay.onDevice=true", COMPILED]),
}


def updates_a_second(path: Path, settings: list[str], seconds: float, cpu: bool) -> tuple[float, str]:
    """From the second half of the run, after compiling. Also gives the reasons of any notices."""
    common = ["learner.gpusPerPod=1", "rollout.replicas=0", "evaluation=null", "stop={envSteps: 1e12}"]
    job, reports = adapted(load_job(path, [*common, *settings]), cpu=cpu, serial=True), [0]

    def enough() -> bool:
        return len(set(reports)) > 2 * seconds  # a report comes about twice a second, and none while compiling

    with TemporaryDirectory() as directory:
        report = train(
            job,
            Path(directory),
            str(path.parent),
            serial=True,
            told_to_stop=enough,
            publish=lambda status: reports.append(status.report.updates),
        )
        curve = [line for line in curve_of(Path(directory)) if line["updates"]]
    if report.phase == "Failed":
        sys.exit(f"{path.name} with {settings} failed: {report.message}")
    first, last = curve[len(curve) // 2 - 1], curve[-1]
    speed = (last["updates"] - first["updates"]) / (last["seconds"] - first["seconds"])
    return speed, ", ".join(notice.reason for notice in report.notices)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of training, roughly, for each row")
    parser.add_argument("--cpu", action="store_true", help="try this benchmark with no GPU, and publish nothing")
    arguments, rows = parser.parse_args(), []
    if not (arguments.cpu or torch.cuda.is_available()):
        sys.exit("torch sees no GPU. Run this on a machine with one, or pass --cpu.")
    for name, (path, variants) in TRIALS.items():
        speeds = []
        for settings in [[], *([each] for each in variants)]:
            speed, notices = updates_a_second(path, settings, arguments.seconds, arguments.cpu)
            speeds.append(speed)
            label = f"`{settings[0]}`" if settings else "defaults"
            rows.append([name, label, f"{speed:,.1f}", f"{speed / speeds[0]:.2f}", notices])
            print(*rows[-1], flush=True)
    if not arguments.cpu:
        text = table(["Workload", "Setting", "Updates a second", "Over the defaults", "Notices"], rows)
        method = f"On {torch.cuda.get_device_name()} and {machine()}, at commit {commit()}, torch {torch.__version__}."
        publish("reference/benchmarks.md", "gpu", f"{text}\n\n{method}")


if __name__ == "__main__":
    main()
