"""The logs of the operator and of a job's pods: a JSON object for each record, or plain lines."""

import json
import logging
import sys
from collections.abc import Mapping
from datetime import UTC, datetime

from kuberl_api.contract import LogFormat
from kuberl_api.text import printable, printable_lines

_EXTRAS = ("namespace", "job", "reason")


class JsonFormatter(logging.Formatter):
    """Writes each record as one JSON object."""

    def __init__(self, constants: Mapping[str, object]) -> None:
        super().__init__()
        self._constants = constants

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "message": record.getMessage(),
            "logger": record.name,
            **self._constants,
            **{key: getattr(record, key) for key in _EXTRAS if hasattr(record, key)},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class TextFormatter(logging.Formatter):
    """Writes each message as one line. Only a traceback adds more."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        return printable_lines(super().format(record))


def log_to_stdout(style: LogFormat, level: str, plain: str, **constants: object) -> None:
    """Send all logs to stdout. `plain` is the format of text lines, and `constants` go into every JSON line."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(JsonFormatter(constants) if style == "json" else TextFormatter(plain))
    logging.basicConfig(level=level, handlers=[handler])
    logging.captureWarnings(True)


def as_plain(text: str) -> str:
    """Return log text with each JSON record reduced to its message, and with control characters escaped."""
    lines = text.removesuffix("\n").split("\n")
    return "\n".join(printable(_message_of(line.removesuffix("\r")).expandtabs()) for line in lines)


def _message_of(line: str) -> str:
    try:
        return str(json.loads(line)["message"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return line
