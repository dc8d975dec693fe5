"""Running a command with loopback as its only network. Everything that starts Ray is tested this way."""

import os
import subprocess

import pytest

from benchmarks.common import KUBERL, isolation


def isolated(*command):
    if not isolation():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("this test needs a network namespace: Linux, `unshare`, `ip`, and root or user namespaces")
    return [*isolation(), *map(str, command)]


def kuberl(*arguments, timeout=180, **options):
    return subprocess.run(isolated(KUBERL, *arguments), capture_output=True, text=True, timeout=timeout, **options)
