"""A run directory that is deleted, moved or damaged."""

import json
from pathlib import Path
from shutil import rmtree

import pytest
from click.testing import CliRunner

from kuberl import read_runs
from kuberl.cli import main
from kuberl_api.errors import InvalidSpec
from kuberl_trainer.inference.load import open_policy
from kuberl_trainer.local.run_lock import claimed
from kuberl_trainer.local.train import train
from tests.jobs import TOYS, curve_of, job, result_of, small, train_serially
from tests.runs import eventually, training

SPEC = {
    "environment": {"factory": "scored:Scripted", "kwargs": {"scores": [0, 90, 1]}},
    "algorithm": small("ppo"),
    "evaluation": {"everyEnvSteps": 128, "episodes": 1},
}


def train_until_disturbed(run, disturb, stops_at_once=False):
    """Calls `disturb` once the run has stored a curve and a best snapshot, and stops a few reports later."""
    reports = []

    def publish(status):
        if reports:
            reports.append(status.report)
        elif list(run.glob("metrics/*.jsonl")) and list(run.glob("best/*/manifest.json")):
            disturb()
            reports.append(status.report)

    def told_to_stop():
        return bool(reports) and (stops_at_once or reports[-1].seconds > reports[0].seconds + 1)

    endless = job(**SPEC, stop={"envSteps": 10**9})
    return train(endless, run, str(TOYS), serial=True, told_to_stop=told_to_stop, publish=publish)


@pytest.mark.parametrize(("part", "stops_at_once"), [("", False), ("", True), ("job.yaml", True), ("metrics", True)])
def test_a_directory_that_goes_in_mid_run_is_made_whole_with_a_warning(tmp_path, part, stops_at_once):
    run, earlier = tmp_path / "run", []

    def move():
        earlier.extend(curve_of(run))
        (run / part).rename(tmp_path / "gone")

    report = train_until_disturbed(run, move, stops_at_once)
    assert {"job.yaml", "run.json", "result.json", "code"} <= {each.name for each in run.iterdir()}
    assert "RunDirectoryLost" in [each.reason for each in report.notices]
    curve = curve_of(run)
    assert (curve[: len(earlier)], curve[-1]["envSteps"]) == (earlier, report.env_steps)
    assert open_policy(run).checkpoint.metadata.evaluation.mean_return == 90
    resumed = train_serially(run, **SPEC, stop={"envSteps": report.env_steps + 128})
    assert (resumed.phase, resumed.resumed_from.env_steps) == ("Succeeded", report.env_steps)


def test_the_directory_that_is_made_again_is_locked_again(tmp_path):
    with claimed(tmp_path / "run", job()) as run:
        rmtree(tmp_path / "run")
        run.check_not_superseded(1)
        with pytest.raises(InvalidSpec, match="another run is using"), claimed(tmp_path / "run", job()):
            pass


def test_a_run_leaves_alone_another_that_has_taken_its_place(tmp_path):
    run, other = tmp_path / "run", tmp_path / "other"
    train_serially(other, algorithm=small("ppo"), stop={"envSteps": 128})

    def replace():
        run.rename(tmp_path / "gone")
        other.rename(run)

    report = train_until_disturbed(run, replace)
    assert (report.phase, report.reason) == ("Failed", "Superseded")
    assert (result_of(run)["envSteps"], read_runs(run)[0].job.spec.environment.id) == (128, "CartPole-v1")


@pytest.mark.parametrize("name", ["result.json", "run.json", "job.yaml"])
@pytest.mark.parametrize("text", [b"[]", b'{"attempt": 1, "\xff'])
def test_a_resume_goes_past_a_damaged_file_and_names_it(tmp_path, caplog, name, text):
    train_serially(tmp_path, **SPEC, stop={"envSteps": 128})
    (tmp_path / name).write_bytes(text)
    report = train_serially(tmp_path, **SPEC, stop={"envSteps": 256})
    assert (report.phase, report.resumed_from.env_steps) == ("Succeeded", 128)
    assert f"{tmp_path / name}" in caplog.text
    assert json.loads(CliRunner().invoke(main, ["compare", str(tmp_path), "--json"]).stdout)["warnings"] == []


def test_the_driver_never_loads_torch(tmp_path):
    spec = {"evaluation": {"everyEnvSteps": 256, "episodes": 1}, "checkpoint": {"everySeconds": 1}}
    with training(tmp_path, **spec) as run:
        stored = ["tensorboard/events*", "checkpoints/*/manifest.json", "best/*/manifest.json"]
        eventually(lambda: all(list(run.directory.glob(pattern)) for pattern in stored))
        driver, rank = (Path(f"/proc/{pid}/maps").read_text() for pid in (run.process.pid, run.rank(0)))
    assert ("numpy" in driver, "libtorch" in driver, "libtorch" in rank) == (True, False, True)
