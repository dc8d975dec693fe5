"""Commands that run a workload on KubeRL or on a peer."""

import compileall
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.common import KUBERL, ROOT, as_overrides, commit, curve_of, isolation, machine, output_of

WORKLOADS = ROOT / "benchmarks" / "workloads"
PEERS_PYTHON = ROOT / ".cache" / "peers" / "bin" / "python"
_OWN_ENVIRONMENTS = {
    "sample_factory": "numpy1",
    "pufferlib": "numpy1",
    "rejax": "jax",
    "sbx": "jax",
    "rltools": "rltools",
}
_PACKAGES = {"rllib": "ray", "rllib_games": "ray", "sb3": "stable-baselines3", "sbx": "sbx-rl"}
_VERSIONS = """
import sys
from importlib.metadata import version
print(", ".join(f"{name.replace('_', '-')} {version(name)}" for name in sys.argv[1:]))
"""


def prepare() -> None:
    """pip compiled the peers as it installed them. An editable KubeRL gets the same."""
    for package in ("api", "client", "trainer"):
        compileall.compile_dir(ROOT / package, quiet=1)
    if not isolation():
        print("There are no network namespaces here, so the peers run on this machine's own network.", file=sys.stderr)


def _versions(python: Path, *packages: str) -> str:
    return output_of([python, "-c", _VERSIONS, *packages], 60).strip()


def _python_of(peer: str) -> Path:
    own = _OWN_ENVIRONMENTS.get(peer)
    return ROOT / ".cache" / f"peers-{own}" / "bin" / "python" if own else PEERS_PYTHON


@cache
def version_of(peer: str) -> str:
    return _versions(_python_of(peer), _PACKAGES.get(peer, peer))


def conditions(*more_peers: str) -> str:
    versions = _versions(PEERS_PYTHON, "ray", "stable-baselines3", "torchrl", "torch")
    return f"On {machine()}, at commit {commit()}, with {', '.join([*map(version_of, more_peers), versions])}."


def kuberl_command(job: Path, directory: str, settings: dict[str, Any]) -> list[Any]:
    return [KUBERL, "run", job, "--output", directory, *as_overrides(settings)]


def kuberl_curve(workload: str, seconds: int, settings: dict[str, Any]) -> list[dict[str, Any]]:
    """Of a run that is stopped after that long, start-up included."""
    settings = settings | {"stop.envSteps": 10**12, "activeDeadlineSeconds": seconds}
    with TemporaryDirectory() as directory:
        command = kuberl_command(WORKLOADS / f"{workload}.yaml", directory, settings)
        ended = subprocess.run([*isolation(), *command], capture_output=True, text=True, timeout=seconds + 120)
        if "DeadlineExceeded" not in ended.stdout + ended.stderr:
            raise RuntimeError(f"{workload} ended early:\n{ended.stderr[-2000:]}")
        return curve_of(Path(directory))[:-1]


@contextmanager
def peer_command(name: str, *arguments: object, module: str = "benchmarks.peers") -> Iterator[list[Any]]:
    python = _python_of(name)
    with TemporaryDirectory() as home:
        # With this file present, and these variables, the Ray under RLlib makes no call to the outside.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        quiet = [f"HOME={home}", "RAY_USAGE_STATS_ENABLED=0", "RAY_USAGE_STATS_REPORT_URL=", f"RAY_TMPDIR={home}"]
        path = os.pathsep.join(map(str, (ROOT, ROOT / "api")))
        yield ["env", *quiet, f"PYTHONPATH={path}", python, "-m", module, name, *arguments]


def last_line_of(command: list[Any]) -> Any:
    return json.loads(output_of(command, 900).splitlines()[-1])
