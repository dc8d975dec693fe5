import json
import os
import pty
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from kuberl.cli import main
from tests.isolation import KUBERL, kuberl
from tests.jobs import EXAMPLES, job_file, result_of, small


@pytest.mark.parametrize(
    ("spec", "arguments", "words"),
    [
        ({"seeds": 1}, [], "spec.seeds: unknown field. Did you mean seed?"),
        ({"environment": {"factory": "maze:make"}}, [], "spec.environment.factory: no module named 'maze'"),
        ({}, ["--set", "algorithm.dqn={}"], "replace the whole section, as in `algorithm={dqn: {}}`"),
        ({}, ["--set", "stop.envSteps=many"], "spec.stop.envSteps: must be a whole number"),
        ({"algorithm": {"ppo": {"batchSize": 100, "fragmentLength": 64}}}, [], "Use 64 or 128."),
        (
            {"environment": {"id": "Cartpole-v1"}},
            [],
            "spec.environment.id: no environment is registered as Cartpole-v1. Did you mean CartPole-v1?",
        ),
    ],
)
@pytest.mark.parametrize("command", ["run", "plan"])
def test_bad_input_exits_2_and_leaves_nothing(tmp_path, monkeypatch, command, spec, arguments, words):
    monkeypatch.chdir(tmp_path)
    serial = ["--serial"] if command == "run" else []
    result = CliRunner().invoke(main, [command, str(job_file(tmp_path, **spec)), *arguments, *serial])
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "absent.yaml", "--serial"], "absent.yaml: no such file"),
        (
            ["run", "job.yaml", "--serial", "--set", "environment.id=maze:Maze-v0"],
            "no module named 'maze'. Put it beside",
        ),
        (["evaluate", "."], "is not a run directory"),
        (["evaluate", "absent"], "is not a run directory"),
    ],
)
def test_what_is_missing_is_named(tmp_path, arguments, words):
    job_file(tmp_path)
    result = kuberl(*arguments, cwd=tmp_path)
    assert result.returncode == 2
    assert words in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "runs").exists()


def test_plan_prints_the_move_and_imports_neither_torch_nor_ray():
    command = [sys.executable, "-X", "importtime", "-m", "kuberl", "plan", EXAMPLES / "impala-two-gpus.yaml", "--json"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    plan, imported = json.loads(result.stdout), {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (plan["batchSize"], plan["fragmentLength"], plan["ranks"]) == (500, 50, 2)
    assert "512 becomes 500" in plan["notes"][0]
    assert "pydantic" in imported
    assert not imported & {"torch", "ray"}


def test_plan_imports_gymnasium_only_to_look_up_an_id(tmp_path):
    path = job_file(tmp_path, environment={"factory": "known:Chain"})
    command = [sys.executable, "-X", "importtime", "-m", "kuberl", "plan", path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"pydantic", "torch", "ray", "numpy", "gymnasium"} == {"pydantic"}


@pytest.mark.parametrize("command", ["", *main.commands])
def test_help_imports_neither_torch_nor_ray(command):
    words = [sys.executable, "-X", "importtime", "-m", "kuberl", *command.split(), "--help"]
    result = subprocess.run(words, capture_output=True, text=True, timeout=60, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"click", "torch", "ray"} == {"click"}


def test_the_profile_finds_a_slow_environment(tmp_path):
    environment = {"factory": "benchmarks.workloads.sleeping:make", "kwargs": {"seconds": 0.002}}
    path = job_file(tmp_path, environment=environment, algorithm=small("impala"), stop={"envSteps": 1024})
    result = CliRunner().invoke(main, ["run", str(path), "--serial", "--profile", "--output", str(tmp_path / "run")])
    assert "The limit is environment. The setting to change is rollout.replicas." in result.output
    assert "With --serial, workers and the learner take turns" in result.output


def test_the_quick_start_reaches_its_target(tmp_path):
    trained = kuberl("run", EXAMPLES / "cartpole.yaml", cwd=tmp_path, timeout=400)
    assert trained.returncode == 0, trained.stderr
    assert "\x1b" not in trained.stdout
    (directory,) = (tmp_path / "runs").iterdir()
    assert result_of(directory)["reason"] == "TargetReached"
    scored = json.loads(kuberl("evaluate", directory, "--json").stdout)
    assert scored["meanReturn"] >= 475
    assert scored["episodes"] == 20


def test_a_terminal_gets_a_live_line(tmp_path):
    ours, theirs = pty.openpty()
    path = job_file(tmp_path, stop={"seconds": 4})  # a budget of steps could end before the first speed is known
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "1"}
    with subprocess.Popen(
        [KUBERL, "run", path, "--serial"], stdout=theirs, stderr=theirs, cwd=tmp_path, env=environment
    ) as run:
        os.close(theirs)
        shown = subprocess.run(["cat"], stdin=ours, capture_output=True, timeout=120).stdout.decode()
    os.close(ours)
    assert run.returncode == 0
    assert "steps/s" in shown.rpartition("\x1b[2K")[0]
    assert re.search(r"\d+%  \d+s left", shown)
    assert not re.search(r"\x1b\[[\d;]*3\d[\d;]*m", shown)
    assert "Succeeded (BudgetExhausted)" in shown


def test_doctor_names_an_observation_that_leaves_its_space(tmp_path):
    path = job_file(tmp_path, environment={"factory": "steering:Wage", "kwargs": {"shown": 1.5}})
    result = CliRunner().invoke(main, ["doctor", str(path)])
    assert "warning spaces       obs holds 1.5 at [0], outside its space's 0 to 1." in result.stdout


def test_running_again_says_that_nothing_was_trained_and_that_the_code_has_changed(tmp_path):
    path = job_file(tmp_path, environment={"factory": "steering:Wage"}, algorithm=small("ppo"), stop={"envSteps": 128})
    command = ["run", str(path), "--serial", f"--output={tmp_path / 'run'}"]
    assert "note:" not in CliRunner().invoke(main, command).stderr
    (tmp_path / "steering.py").write_text((tmp_path / "steering.py").read_text() + "# edited\n")
    again, scored = CliRunner().invoke(main, command), CliRunner().invoke(main, ["evaluate", str(tmp_path / "run")])
    assert "already meets its `stop` rule" in again.stderr
    assert ["steering.py changed" in result.stderr for result in (again, scored)] == [True, True]
