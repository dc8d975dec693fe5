"""A short training of each algorithm, for `make test-versions` to run on each version of Python and torch."""

import numpy as np
import pytest

from kuberl_trainer.inference.load import open_policy
from tests.isolation import kuberl
from tests.jobs import CONTINUOUS_ONLY, ONLINE, job_file, result_of, small, train_serially


@pytest.mark.parametrize("name", ONLINE)
def test_an_algorithm_trains_is_evaluated_and_resumes(tmp_path, name):
    environment = {"id": "Pendulum-v1" if name in CONTINUOUS_ONLY else "CartPole-v1"}
    spec = {"environment": environment, "algorithm": small(name), "evaluation": {"episodes": 1}}
    policies = []
    for updates in (4, 12):
        report = train_serially(tmp_path, **spec, stop={"updates": updates})
        assert (report.phase, report.updates) == ("Succeeded", updates), report.message
        assert np.isfinite(report.evaluation.mean_return)
        policies.append({k: v for k, v in open_policy(tmp_path, "latest").checkpoint.state.items() if "policy" in k})
    before, after = policies
    assert report.resumed_from.updates == 4
    assert all(np.isfinite(each).all() for each in after.values())
    assert any((after[key] != before[key]).any() for key in after if key.endswith("weight"))


def test_ppo_learns_on_ray_with_two_ranks_and_a_worker(tmp_path):
    spec = {"learner": {"replicas": 2}, "rollout": {"replicas": 1}, "backoffLimit": 0}
    file = job_file(tmp_path, **spec, stop={"meanReturn": 50, "envSteps": 200_000})
    run = kuberl("run", file, "--output", tmp_path / "run", timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
    result = result_of(tmp_path / "run")
    assert (result["meanReturn"] >= 50, len(result["devices"])) == (True, 2), result
