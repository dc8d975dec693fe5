"""Keys such as `n` and `on`, which YAML 1.1 reads as booleans."""

import pytest
from click.testing import CliRunner

from kuberl.cli import main

JOB = """\
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata: {name: test}
spec:
  stop: {envSteps: 128}
  algorithm: {ppo: {batchSize: 128}}
  environment:
    factory: "row_of_cells:make"
"""
MODULE = "import gymnasium\nmake = lambda **settings: gymnasium.make('CartPole-v1')\nwrap = lambda env, **_: env\n"


@pytest.fixture
def invoke(tmp_path):
    def run(command, lines, *more):
        (tmp_path / "row_of_cells.py").write_text(MODULE)
        (tmp_path / "job.yaml").write_text(JOB + lines)
        return CliRunner().invoke(main, [command, str(tmp_path / "job.yaml"), *more])

    return run


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("    kwargs: {n: 5}", '"false" in spec.environment.kwargs.'),
        ("    kwargs: {goals: [{x: 1, Y: 2}]}", '"true" in spec.environment.kwargs.goals[0].'),
        ("    wrappers: [{factory: 'row_of_cells:wrap', kwargs: {off: 1}}]", "spec.environment.wrappers[0].kwargs"),
        ("  callbacks: [{factory: 'row_of_cells:make', kwargs: {on: 1}}]", '"true" in spec.callbacks[0].kwargs'),
    ],
)
def test_the_plan_says_to_quote_the_key(invoke, lines, words):
    result = invoke("plan", lines)
    assert result.exit_code == 0
    assert words in result.stdout
    assert "Quote the key" in result.stdout


@pytest.mark.parametrize("command", ["run", "doctor"])
def test_run_and_doctor_say_so_too(invoke, tmp_path, command):
    more = ["--serial", f"--output={tmp_path / 'run'}"] if command == "run" else []
    result = invoke(command, "    kwargs: {n: 5}", *more)
    assert result.exit_code == 0
    assert result.stdout.count("Quote the key") == 1


def test_a_quoted_key_needs_no_note(invoke):
    result = invoke("plan", '    kwargs: {"n": 5, fast: on}', "--set=environment.kwargs.y=1")
    assert result.exit_code == 0
    assert "Quote" not in result.output


@pytest.mark.parametrize("lines", ["    kwargs: {n: 5, off: 1}", "  on: 1"])
def test_a_refusal_that_follows_from_such_a_key_says_so(invoke, lines):
    result = invoke("plan", lines)
    assert result.exit_code == 2
    assert "Quote the key" in result.stderr
