"""What the measurements share."""

import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
KUBERL = str(Path(sys.executable).with_name("kuberl"))
_ARCHIVED_COMMIT = "$Format:%h$"  # `git archive` fills this in


@cache
def isolation() -> list[str]:
    """A prefix that leaves a command only loopback, where the machine allows that."""
    unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    prefix = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "isolated"]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return []
    return prefix


def output_of(command: Sequence[Any], seconds: float, **options: Any) -> str:
    words = list(map(str, command))
    done = subprocess.run([*isolation(), *words], capture_output=True, text=True, timeout=seconds, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} exited {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout


def as_overrides(settings: dict[str, Any]) -> list[str]:
    return [word for path, value in settings.items() for word in ("--set", f"{path}={json.dumps(value)}")]


def curve_of(directory: Path) -> list[dict[str, Any]]:
    segments = sorted((directory / "metrics").glob("*.jsonl"), key=lambda path: list(map(int, path.stem.split("-"))))
    return [json.loads(line) for segment in segments for line in segment.read_text().splitlines()]


def commit() -> str:
    if _ARCHIVED_COMMIT.isalnum():
        return _ARCHIVED_COMMIT
    command = ["git", "rev-parse", "--short", "HEAD"]
    try:
        described = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):  # a GPU machine may have no git
        return "unknown"
    return described.stdout.strip() or "unknown"


def machine() -> str:
    """A cloud gives several generations of processor one name, so this adds the model's numbers."""
    info = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"^(.+?)\s*: (.*)", info.read_text() if info.exists() else "", re.MULTILINE))
    if "cpu family" not in fields:
        return f"{os.cpu_count()} cores of {platform.processor() or platform.machine()}"
    vectors = [name for flag, name in (("avx512f", "AVX-512"), ("avx2", "AVX2")) if flag in fields["flags"].split()]
    details = f"family {fields['cpu family']}", f"model {fields['model']}", *vectors[:1]
    return f"{os.cpu_count()} cores of {fields['model name']} ({', '.join(details)})"


def table(head: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (head, ["---"] * len(head), *rows))


def publish(page: str, name: str, text: str) -> None:
    """Replace what stands between `<!-- name -->` and `<!-- end -->` in a page of the docs."""
    path = ROOT / "docs" / page
    before, mark, rest = path.read_text().partition(f"<!-- {name} -->")
    assert mark, f"{path} has no place for {name}"
    path.write_text(f"{before}{mark}\n{text}\n{rest[rest.index('<!-- end -->') :]}")
    print(text)
