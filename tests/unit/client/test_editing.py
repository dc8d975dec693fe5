"""The commands that help to write a job, and the text of progress lines."""

import json
import os
import subprocess
from pathlib import Path

import jsonschema
import pytest
from click.testing import CliRunner

from benchmarks.common import KUBERL
from kuberl.cli import main
from kuberl_api.kubectl_yaml import read_documents
from kuberl_api.progress_text import progress_line, time_left
from kuberl_api.report import TrainingProgress
from tests.jobs import EXAMPLES, job, manifest


def test_the_schema_takes_every_example_and_catches_a_slip():
    validator = jsonschema.Draft202012Validator(json.loads(CliRunner().invoke(main, ["schema"]).stdout))
    validator.check_schema(validator.schema)
    for path in EXAMPLES.glob("*.yaml"):
        validator.validate(read_documents(path.read_text(), path.name)[0])
    assert not any(validator.is_valid(manifest(algorithm={"ppo": slip})) for slip in ({"gama": 0.9}, {"gamma": 2}))


def test_bash_completes_commands_and_options():
    script = """
    eval "$(kuberl completion bash)"
    COMP_WORDS=(kuberl su); COMP_CWORD=1; _kuberl_completion kuberl
    COMP_WORDS=(kuberl run --se); COMP_CWORD=2; _kuberl_completion kuberl
    echo "${COMPREPLY[@]}"
    """
    path = {"PATH": f"{Path(KUBERL).parent}:{os.environ['PATH']}"}
    result = subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=60, env=os.environ | path)
    assert result.stdout.split() == ["submit", "--set", "--seeds", "--serial"]


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "my_env.py").write_text("mine")
    result = CliRunner().invoke(main, ["init", str(tmp_path)])
    assert (result.exit_code, [file.read_text() for file in tmp_path.iterdir()]) == (2, ["mine"])


def test_the_longest_progress_line_fits_80_columns():
    evaluation = {"envSteps": 0, "meanReturn": -12345.678, "stdReturn": 0, "episodes": 1}
    progress = TrainingProgress(
        envSteps=999_999, meanReturn=-0.012345, envStepsPerSecond=999_999, evaluation=evaluation
    )
    assert len(progress_line(progress, 3599, 100)) <= 80


@pytest.mark.parametrize(
    ("stop", "words"),
    [
        ({"envSteps": 5000}, "6m40s left"),
        ({"updates": 20, "meanReturn": 9}, "at most 1m40s left"),
        ({"meanReturn": 9}, ""),
    ],
)
def test_time_left(stop, words):
    assert (
        time_left(TrainingProgress(envSteps=1000, updates=10, envStepsPerSecond=10), job(stop=stop).spec.stop) == words
    )
