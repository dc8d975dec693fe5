"""Running a command with loopback as its only network. Everything that starts Ray is tested this way."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

KUBERL = str(Path(sys.executable).with_name("kuberl"))


@cache
def _prefix():
    unshare = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    prefix = [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "isolated"]
    try:
        subprocess.run([*prefix, "true"], check=True, capture_output=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return None
    return prefix


def isolated(*command):
    if _prefix() is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("this test needs a network namespace: Linux, `unshare`, `ip`, and root or user namespaces")
    return [*_prefix(), *map(str, command)]


def kuberl(*arguments, timeout=180, **options):
    return subprocess.run(isolated(KUBERL, *arguments), capture_output=True, text=True, timeout=timeout, **options)
