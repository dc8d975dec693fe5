"""Makes users' text safe to show in a terminal, a log, a status or a plot."""

import re

_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f"  # control characters
    r"\u2028\u2029"  # line and paragraph separators
    r"\u202a-\u202e\u2066-\u2069"  # bidirectional embeddings, overrides and isolates
    r"\ud800-\udfff\ufffe\uffff]"  # not valid in UTF-8 or in XML
)


def printable(text: str) -> str:
    """Return `text` as one line, with each unsafe character written as a Python escape, such as \\n or \\x1b.

    Backslashes are left alone, so applying this twice changes nothing more.
    """
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> str:
    """Like `printable`, but keep line breaks and tabs. Use it for a program's output."""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in "\n\t" else printable(found[0]), text)
