"""The last lines of this process's log, and of what its ranks and workers printed."""

import logging
from collections import deque

from kuberl_api.text import printable

RELAY_LOGGER = "kuberl_trainer.output"
_LINES, _LONGEST_LINE = 200, 500


class LogTail(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[str] = deque(maxlen=_LINES)
        self.count = 0

    def emit(self, record: logging.LogRecord) -> None:
        if record.name != RELAY_LOGGER:  # the relay calls `add` itself, even for lines that it does not print
            self.add(record.getMessage())

    def add(self, line: str) -> None:
        self._lines.append(printable(line)[:_LONGEST_LINE])
        self.count += 1

    def clear(self) -> None:
        self._lines.clear()

    def text(self) -> str:
        return "".join(f"{line}\n" for line in self._lines.copy())


TAIL = LogTail()
