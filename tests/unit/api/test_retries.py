from kuberl_api.report import StoredCheckpoint
from kuberl_api.retries import Retries

CHECKPOINT = StoredCheckpoint(path="checkpoints/11-2", env_steps=1, updates=1)


def test_the_pause_doubles_up_to_five_minutes_until_an_attempt_stores_a_checkpoint():
    retries, pauses = Retries(), []
    for attempt in range(1, 13):
        retries = retries.after(attempt, CHECKPOINT)
        pauses.append(retries.backoff_seconds)
    assert pauses == [2, 4, 8, 16, 32, 64, 128, 256, 300, 300, 2, 4]
    assert (retries.exhausted(11), retries.exhausted(12)) == (True, False)


def test_an_attempt_that_did_not_crash_is_not_counted_but_its_checkpoint_resets_the_pause():
    assert Retries(3, 2).after(10, None, crashed=False) == (3, 2)
    assert Retries(3, 2).after(11, CHECKPOINT, crashed=False) == (3, 0)
