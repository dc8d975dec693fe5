"""Which rounds count towards a published ratio, and which peers the README shows."""

from benchmarks.ratios import Comparison, full_table, readme_table


def round_at(hour, ours, theirs, peer="rejax", **changes):
    conditions = {"code": "new", "commit": "abc", "machine": "a laptop", "versions": {}} | changes
    time = f"2026-01-01T{hour:02}:00:00+00:00"
    return {"workload": "PPO", "time": time, "speeds": {"KubeRL": ours, peer: theirs}} | conditions


def compared(rounds, peer="rejax"):
    return Comparison.of(rounds, "PPO", peer, "", 1, is_peer=True)


def test_every_round_of_the_latest_code_and_machine_counts_and_no_other():
    others = [round_at(0, 900, 100, code="old"), round_at(1, 900, 100, machine="a server")]
    rounds = [round_at(0, 10, 100), *others, round_at(2, 300, 200), round_at(3, 40, 50)]
    assert compared(rounds).row()[5:7] == ["0.80 (0.10 to 1.50), provisional", "1: **missed**"]


def test_a_ratio_is_provisional_until_it_has_six_rounds_from_two_sittings():
    hours = {"one sitting": [1] * 6, "five rounds": [1, 1, 1, 5, 5], "enough": [1, 1, 1, 5, 5, 5]}
    settled = {case: compared([round_at(hour, 1, 1) for hour in own]).is_settled for case, own in hours.items()}
    assert settled == {"one sitting": False, "five rounds": False, "enough": True}


def test_the_readme_shows_the_fastest_peer_even_if_it_wins():
    speeds = {"RLlib": 10, "SB3": 50, "rejax": 200}
    rounds = [round_at(0, 100, speed, peer) for peer, speed in speeds.items()]
    rows = readme_table([compared(rounds, peer) for peer in (*speeds, "unmeasured")]).splitlines()[2:-2]
    assert [row.split(" | ")[1] for row in rows] == ["rejax", "RLlib"]


def test_a_row_from_another_machine_is_named():
    rounds = [round_at(0, 1, 1, "rejax", machine="a server"), round_at(0, 2, 1, "SB3"), round_at(0, 3, 1, "RLlib")]
    text = full_table([compared(rounds, peer) for peer in ("rejax", "SB3", "RLlib")])
    assert text.splitlines()[-1] == "On a laptop. Measured on a server instead: PPO against rejax."
