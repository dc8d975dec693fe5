from collections import Counter
from types import SimpleNamespace

import pytest

from kuberl_api.roles import Autoscale
from kuberl_trainer.driver.metrics import LoadGauge

BOUNDS = Autoscale.model_validate({"maxReplicas": 8, "windowSeconds": 4})


def test_a_window_holds_whole_batches_and_begins_again_with_other_workers():
    """Each batch of 100 steps is seven seconds of waiting for two workers, and then three of updating."""
    gauge, loads = LoadGauge(), []
    for second in range(1, 41):
        sampling = (second - 1) % 10 < 7
        totals = Counter(waiting_seconds=1, environment_seconds=2) if sampling else Counter(update_seconds=1)
        advance = SimpleNamespace(env_steps=second // 10 * 100, tally=SimpleNamespace(totals=totals))
        gauge.add([advance], second, 2 if second < 35 else 3, BOUNDS)
        loads.append(gauge.load)
    assert [load is not None for load in loads] == [False] * 19 + [True] * 15 + [False] * 6
    for load in filter(None, loads):
        assert (load.env_steps_per_second, load.waiting, load.sampling) == pytest.approx((10, 0.7, 0.7))
