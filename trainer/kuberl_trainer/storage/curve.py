"""A run's curve, as JSON lines and as TensorBoard events."""

import json
import struct
from copy import copy
from time import time
from typing import Any

from kuberl_trainer.storage.store import Store

_LINES_IN_A_SEGMENT = 200


class Numbers:
    """The numbers in each line of a curve. Lines repeat the latest evaluation, which is given only once."""

    def __init__(self) -> None:
        self._evaluated: Any = None

    def of(self, line: dict[str, Any]) -> dict[str, float]:
        numbers = {key: value for key, value in line.items() if isinstance(value, int | float)}
        if (evaluation := line.get("evaluation")) and evaluation != self._evaluated:
            numbers["evaluationReturn"], self._evaluated = evaluation["meanReturn"], evaluation
        return numbers


class Curve:
    """One attempt's. A segment is written whole until it is full, since object stores cannot append."""

    def __init__(self, store: Store) -> None:
        self._store, self._segment, self._numbers = store, 1, Numbers()
        self._lines: list[str] = []
        self._events = b""

    def add(self, attempt: int, lines: list[dict[str, Any]]) -> None:
        texts = self._lines + [json.dumps(line, allow_nan=False) + "\n" for line in lines]
        numbers = copy(self._numbers)  # a write that fails is tried again with the same lines
        opening = b"" if self._events else _opening(lines[0]["envSteps"] if self._segment == 1 else None)
        events = self._events + opening + b"".join(_scalars(line, numbers.of(line)) for line in lines)
        self._store.write(f"metrics/{attempt}-{self._segment}.jsonl", "".join(texts).encode())
        self._store.grow(f"tensorboard/events.out.tfevents.{attempt:06}-{self._segment:06}", events)
        self._lines, self._events, self._numbers = texts, events, numbers
        if len(texts) >= _LINES_IN_A_SEGMENT:
            self._segment, self._lines, self._events = self._segment + 1, [], b""


def _opening(first_step: int | None) -> bytes:
    """An attempt's first step makes TensorBoard drop what an earlier attempt did beyond its last checkpoint."""
    start = b"" if first_step is None else _record(step=first_step, session_log={"status": "START"})
    return _record(file_version="brain.Event:2") + start


def _scalars(line: dict[str, Any], numbers: dict[str, float]) -> bytes:
    values = [{"tag": name, "simple_value": value} for name, value in numbers.items() if name != "envSteps"]
    return _record(step=line["envSteps"], summary={"value": values})


def _record(**fields: Any) -> bytes:
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    data = Event(wall_time=time(), **fields).SerializeToString()
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(data)), data))
