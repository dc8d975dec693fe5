"""`kuberl` with a terminal that closes, output that fails, and Ctrl-C at any moment."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.isolation import KUBERL
from tests.jobs import EXAMPLES, curve_of, job_file, result_of
from tests.runs import SMALL, eventually, started

SHOWN = r"\x1b]0;title\x07\x1b[31m[/bold]"


def loud(tmp_path, **kwargs):
    return {"factory": "leased:Loud", "kwargs": {"leases": str(tmp_path / "leases"), **kwargs}}


def assert_stored_its_last_update(directory):
    result = result_of(directory)
    assert result["phase"] == "Suspended"
    assert result["checkpoint"]["updates"] == result["updates"] > 0


def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    return os.fdopen(writer, "wb")


def test_a_closed_terminal_stores_a_checkpoint(tmp_path):
    ours, theirs = pty.openpty()
    with started(tmp_path, {"environment": loud(tmp_path)}, stdout=theirs, stderr=theirs) as run:
        os.close(theirs)
        with subprocess.Popen(["cat"], stdin=ours, stdout=subprocess.DEVNULL) as window:
            os.close(ours)
            try:
                run.wait_for_an_update()
            finally:
                window.kill()
        for _ in ("the kernel", "the shell"):
            os.killpg(run.process.pid, signal.SIGHUP)
        assert run.process.wait(60) == 129
        eventually(lambda: not run.processes(), 10)
    assert_stored_its_last_update(run.directory)
    assert not list((tmp_path / "leases").glob("*.open"))


def test_nohup_is_respected_and_ctrl_c_under_tee_ends_a_sweep_with_a_checkpoint(tmp_path):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started(tmp_path, {}, "--serial", "--seeds=2", prefix=["nohup"], **streams) as run:
        first = run.directory / "test-s0"
        run.wait_for_an_update(first.name)
        os.killpg(run.process.pid, signal.SIGHUP)
        lines = len(curve_of(first))
        eventually(lambda: len(curve_of(first)) > lines + 1)
        run.process.stdout.close()  # Ctrl-C ends `tee` first
        os.killpg(run.process.pid, signal.SIGINT)
        assert run.process.wait(60) == 130
        assert b"Traceback" not in run.process.stderr.read()
    assert_stored_its_last_update(first)
    assert not (run.directory / "test-s1").exists()


def test_training_goes_on_with_one_stream_closed_and_the_other_never_read(tmp_path):
    spec = {"environment": loud(tmp_path), "stop": {"envSteps": 2048}}
    with closed_pipe() as pipe, started(tmp_path, spec, "--serial", stdout=pipe, stderr=subprocess.PIPE) as run:
        assert run.process.wait(120) == 0
    assert result_of(run.directory)["workerRestarts"] == 0


@pytest.mark.long
def test_training_goes_on_with_one_stream_full_and_the_other_absent(tmp_path):
    spec, shell = {"environment": loud(tmp_path), "stop": {"updates": 1}}, ["sh", "-c", '"$@" >/dev/full 2>&-', "sh"]
    with started(tmp_path, spec, "--serial", prefix=shell) as run:
        assert run.process.wait(120) == 0
    assert result_of(run.directory)["workerRestarts"] == 0


@pytest.mark.parametrize("module", ["click", "pydantic"])
@pytest.mark.parametrize("command", ["run", "plan"])
def test_ctrl_c_during_the_imports_exits_130_quietly(tmp_path, command, module):
    interrupt = f"lambda event, args: event == 'import' and args[0] == {module!r} and os.kill(os.getpid(), 2)"
    script = f"import os, runpy, sys; sys.addaudithook({interrupt}); runpy.run_path({KUBERL!r}, run_name='__main__')"
    words = [sys.executable, "-c", script, command, EXAMPLES / "cartpole.yaml", *["--serial"] * (command == "run")]
    result = subprocess.run(words, capture_output=True, text=True, timeout=60, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (130, "")
    assert not list(tmp_path.iterdir())


def test_other_commands_end_quietly_on_a_closed_pipe_and_name_a_full_disk():
    command = [KUBERL, "plan", EXAMPLES / "cartpole.yaml"]
    with closed_pipe() as pipe, Path("/dev/full").open("wb") as full:
        closed, filled = (subprocess.run(command, stdout=to, stderr=subprocess.PIPE, timeout=60) for to in (pipe, full))
    assert (closed.returncode, closed.stderr) == (141, b"")
    assert filled.returncode == 1
    assert filled.stderr == b"error: the output cannot be written (No space left on device). Send it elsewhere.\n"


@pytest.mark.parametrize("serial", [True, pytest.param(False, marks=pytest.mark.long)], ids=["serial", "Ray"])
def test_what_an_environment_prints_or_raises_stays_text_in_a_terminal_and_in_the_stored_log(tmp_path, serial):
    ours, theirs = pty.openpty()
    spec = {"environment": loud(tmp_path, in_step="raise"), "rollout": {"maxRestarts": 0, "envsPerWorker": 1}}
    terminal = {"prefix": ["env", "TERM=xterm", "COLUMNS=200"], "stdout": theirs, "stderr": theirs}
    with started(tmp_path, spec, *["--serial"] * serial, **terminal) as run:
        os.close(theirs)
        shown = subprocess.run(["cat"], stdin=ours, capture_output=True, timeout=120).stdout.decode()
        os.close(ours)
        assert run.process.wait(60) == 1
    stored = (run.directory / "logs" / "1-driver.log").read_text()
    for text in (shown, stored, result_of(run.directory)["message"]):
        assert rf"the simulator refused {SHOWN}\nSucceeded" in text
        assert "\x07" not in text
    assert shown.count(SHOWN) >= 20


@pytest.mark.parametrize("where", [pytest.param(b"caf\xe9.yaml", marks=pytest.mark.long), b"caf\xe9/job.yaml"])
def test_a_job_whose_path_is_not_utf_8_gets_no_traceback(tmp_path, where):
    (path := tmp_path / os.fsdecode(where)).parent.mkdir(exist_ok=True)
    job_file(path.parent, algorithm=SMALL, stop={"updates": 1}).rename(path)
    result = subprocess.run(
        [KUBERL, "run", path, "--serial"], capture_output=True, text=True, timeout=120, cwd=tmp_path
    )
    if path.parent == tmp_path:
        assert result.returncode == 0, result.stderr
    else:
        assert result.returncode == 2
        assert r"caf\udce9: is not a UTF-8 path" in result.stderr
