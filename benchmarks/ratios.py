"""Turns the recorded rounds of the speed benchmark into its tables."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median
from typing import Any

from benchmarks.common import table

LEAST_ROUNDS, LEAST_SITTINGS = 6, 2
PAUSE_BETWEEN_SITTINGS = timedelta(hours=1)
Round = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """KubeRL beside one contender on one workload."""

    workload: str
    name: str
    setup: str
    aim: float | None
    is_peer: bool
    rounds: list[Round]

    @classmethod
    def of(
        cls, rounds: list[Round], workload: str, name: str, setup: str, aim: float | None, *, is_peer: bool
    ) -> "Comparison":
        """Take every round that has the code, the machine and the contender's version of the latest one."""

        def conditions(each: Round) -> tuple[Any, ...]:
            return each["code"], each["machine"], each["versions"].get(name)

        own = [each for each in rounds if each["workload"] == workload and name in each["speeds"]]
        return cls(
            workload, name, setup, aim, is_peer, [each for each in own if conditions(each) == conditions(own[-1])]
        )

    @property
    def ratios(self) -> list[float]:
        return [each["speeds"]["KubeRL"] / each["speeds"][self.name] for each in self.rounds]

    @property
    def sittings(self) -> int:
        times = [datetime.fromisoformat(each["time"]) for each in self.rounds]
        return 1 + sum(later - earlier >= PAUSE_BETWEEN_SITTINGS for earlier, later in pairwise(times))

    @property
    def is_settled(self) -> bool:
        return len(self.rounds) >= LEAST_ROUNDS and self.sittings >= LEAST_SITTINGS

    @property
    def ratio_text(self) -> str:
        text = f"{median(self.ratios):.2f} ({min(self.ratios):.2f} to {max(self.ratios):.2f})"
        return text if self.is_settled else f"{text}, provisional"

    def speed_of(self, name: str) -> str:
        speed = median(each["speeds"][name] for each in self.rounds)
        return f"{speed:,.0f}" if speed >= 10 else f"{speed:.2f}"

    def row(self) -> list[str]:
        if not self.rounds:
            return [self.workload, self.name, self.setup, "", "", "not measured", f"{self.aim or ''}", ""]
        verdict = f"{self.aim:g}: {'met' if median(self.ratios) >= self.aim else '**missed**'}" if self.aim else ""
        last = self.rounds[-1]
        setup = "; ".join(filter(None, [self.setup, last["versions"].get(self.name)]))
        basis = f"{len(self.rounds)} in {self.sittings}, at {last['commit']}"
        speeds = self.speed_of("KubeRL"), self.speed_of(self.name)
        return [self.workload, self.name, setup, *speeds, self.ratio_text, verdict, basis]


def _machines_of(comparisons: list[Comparison]) -> str:
    """Name the machine of most rows, and each row that is from another."""
    rows: dict[str, list[str]] = {}
    for each in comparisons:
        if each.rounds:
            rows.setdefault(each.rounds[-1]["machine"], []).append(f"{each.workload} against {each.name}")
    usual, *others = sorted(rows, key=lambda machine: -len(rows[machine]))
    return " ".join([f"On {usual}.", *(f"Measured on {name} instead: {'; '.join(rows[name])}." for name in others)])


def full_table(comparisons: list[Comparison]) -> str:
    head = ["Workload", "Against", "Its set-up", "KubeRL's speed", "Its speed", "Ratio (range)", "Aim"]
    rows = [each.row() for each in comparisons]
    return f"{table([*head, 'Rounds in sittings'], rows)}\n\n{_machines_of(comparisons)}"


def readme_table(comparisons: list[Comparison]) -> str:
    """For each workload: the peer that comes closest or is furthest ahead, and RLlib."""
    shown = []
    for workload in dict.fromkeys(each.workload for each in comparisons):
        peers = [each for each in comparisons if each.workload == workload and each.is_peer and each.rounds]
        peers.sort(key=lambda each: median(each.ratios))
        shown += peers[:1] + [each for each in peers[1:] if each.name == "RLlib"]
    head = ["Workload", "Peer", "Its set-up", "KubeRL's speed over the peer's (range)"]
    rows = [[each.workload, each.name, each.setup, each.ratio_text] for each in shown]
    return f"{table(head, rows)}\n\n{_machines_of(shown)}"
