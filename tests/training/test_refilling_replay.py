"""A resumed job whose replay was not saved fills it again before it updates."""

import numpy as np
import pytest

import kuberl
from tests.jobs import CONTINUOUS_ONLY, small, train_serially

STARTS = 256
# A new run acts at random until learningStarts. After that, only SAC's own distribution leaves any noise.
SETTINGS = {
    "dqn": {"exploration": {"final": 0, "decayEnvSteps": STARTS}},
    "ddpg": {"exploration": {"scale": 0}},
    "sac": {"initialTemperature": 0.01},
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", SETTINGS)
def test_replay_is_refilled_by_the_restored_policy_and_not_at_random(tmp_path, name, workers):
    run, log = tmp_path / "run", tmp_path / "actions"
    spec = {
        "environment": {"factory": "hooks:Lever", "kwargs": {"continuous": name in CONTINUOUS_ONLY, "log": str(log)}},
        "algorithm": small(name, learningStarts=STARTS, replayRatio=32, learningRate=0.02, **SETTINGS[name]),
        "model": {"hidden": [16]},
        "rollout": {"replicas": workers},
    }
    first = train_serially(run, **spec, stop={"updates": 100})
    learned, at_random = kuberl.load_policy(run).act([1]).item(), np.loadtxt(log)[:STARTS]
    log.unlink()

    resumed = train_serially(run, **spec, stop={"updates": 101})
    assert (resumed.phase, resumed.updates) == ("Succeeded", 101), resumed.message
    assert resumed.env_steps - first.env_steps >= STARTS
    refill = np.loadtxt(log)[:STARTS]
    assert np.abs(at_random - learned).mean() > 0.25
    assert np.abs(refill - learned).mean() < (0.05 if name == "sac" else 1e-5)
