import pytest

import kuberl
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
