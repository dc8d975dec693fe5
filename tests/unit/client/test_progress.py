from kuberl_api.progress_text import ProgressLines


def test_a_new_state_is_written_at_once_and_new_numbers_every_five_seconds():
    written, now = [], 0
    lines = ProgressLines(lambda text: written.append((now, text)), "Training", clock=lambda: now)
    updates = {
        1: ("Training", "10 steps"),
        5: ("Training", "50 steps"),
        11: ("Training", "50 steps"),
        12: ("Paused", None),
        20: ("Paused", None),
        21: ("Training", "60 steps"),
        25: ("Training", "70 steps"),
        26: ("Training", "80 steps"),
    }
    for now in updates:
        lines.update(*updates[now])
    assert written == [(5, "50 steps"), (12, "Paused"), (21, "Training"), (26, "80 steps")]
