from pathlib import Path

import pytest

import kuberl
from tests.datasets import recorded
from tests.jobs import EXAMPLES, small


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_example_makes_an_update(tmp_path, path):
    """As written, but for what only sets how long the first update takes."""
    spec = kuberl.load_job(path).spec
    algorithm, shortened = spec.algorithm, ["stop={updates: 1}", "evaluation=null"]
    if (spec.environment.id or "").startswith("ALE/"):  # each emulator takes half a second to load its game
        shortened.append("rollout.replicas=1")
    if algorithm.settings.replay_capacity:
        quick = small(algorithm.name, learningStarts=512)[algorithm.name]
        shortened += [
            f"algorithm.{algorithm.name}.{key}={quick[key]}" for key in ("learningStarts", "size") if key in quick
        ]
    report = kuberl.train(path, tmp_path, overrides=shortened, cpu=True, serial=True)
    assert (report.phase, report.updates) == ("Succeeded", 1), report.message


def test_the_examples_that_learn_from_data_make_an_update(tmp_path, monkeypatch):
    """Each finds the run or the dataset that it names, with the least training that gives one."""
    monkeypatch.chdir(tmp_path)
    runs = {"hopper-expert": "", "cartpole-teacher": "", "hopper-clone": "hopper-weak"}
    paths = sorted((EXAMPLES / "data").glob("*.yaml"), key=lambda path: path.stem not in runs)
    for path in paths:
        spec = kuberl.load_job(path).spec
        if spec.dataset:
            recorded(Path(spec.dataset.path), spec.environment.to_dict(), episodes=2)
        output, shortened = Path("runs", runs.get(path.stem) or path.stem), ["stop={updates: 1}", "evaluation=null"]
        report = kuberl.train(path, output, overrides=shortened, serial=True)
        assert (report.phase, report.updates) == ("Succeeded", 1), report.message
