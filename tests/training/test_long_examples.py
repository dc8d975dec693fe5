"""Examples that are sized for GPUs, run as they are written but for --cpu."""

from statistics import fmean

import pytest

from tests.isolation import kuberl
from tests.jobs import EXAMPLES, curve_of, result_of

pytestmark = pytest.mark.long


def trained(name, directory, *arguments):
    run = kuberl("run", EXAMPLES / f"{name}.yaml", "--cpu", "--output", directory, *arguments, timeout=3 * 3600)
    print(run.stdout)
    assert run.returncode == 0, run.stderr
    return result_of(directory)


@pytest.mark.parametrize("name", ["impala-two-gpus", "apex-ddpg-mountaincar"])
def test_reaches_its_target(name, tmp_path):
    assert trained(name, tmp_path)["reason"] == "TargetReached"


def test_recall_stays_near_zero_without_memory(tmp_path):
    result = trained("appo-lstm-recall", tmp_path, "--set", "model.recurrent=null")
    assert result["reason"] == "BudgetExhausted"
    assert abs(result["meanReturn"]) < 5


def test_dreamer_keeps_its_replay_ratio_and_its_world_model_improves(tmp_path):
    result = trained("dreamerv3-cartpole", tmp_path, "--set", "stop.updates=200")
    losses = [line["worldModelLoss"] for line in curve_of(tmp_path) if "worldModelLoss" in line]
    ratio = result["updates"] * result["plan"]["batchSize"] / (result["envSteps"] - 1024)
    thirds = [fmean(losses[part * len(losses) // 3 : (part + 1) * len(losses) // 3]) for part in range(3)]
    print(f"replay ratio {ratio:.1f}, world-model loss by thirds {thirds}")
    assert ratio == pytest.approx(1024, rel=0.02)
    assert thirds[0] > thirds[1] > thirds[2]
