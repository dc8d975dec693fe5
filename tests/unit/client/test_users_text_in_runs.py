"""Sweep values, info keys and directory names stay text in what `run` prints and stores."""

import json

from click.testing import CliRunner

from kuberl.cli import main
from tests.jobs import job_file, small

HOSTILE, SHOWN = "\x1b]0;title\x07\nSucceeded", r"\x1b]0;title\x07\nSucceeded"


def test_a_sweep_value_an_info_key_and_a_directory_name_stay_text(tmp_path):
    path = job_file(tmp_path, algorithm=small("ppo"), stop={"updates": 1})
    sweep = f"--sweep=environment.infoMetrics={json.dumps([HOSTILE])}"
    result = CliRunner().invoke(main, ["run", str(path), "--serial", sweep, f"--output={tmp_path / HOSTILE}"])
    assert result.exit_code == 0, result.output
    (log,) = (tmp_path / HOSTILE).glob("*/logs/1-driver.log")
    for text in (result.output, log.read_text()):
        assert "\x07" not in text
        assert "Succeeded" not in [line.strip("'\"") for line in text.splitlines()]
    assert f"output {tmp_path}/{SHOWN}" in result.stdout
    assert "title" in result.stderr, "the warning that no step gave the key"
