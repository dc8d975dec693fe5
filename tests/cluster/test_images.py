"""The Dockerfile's three images. The CUDA one is gigabytes, so it is resolved but never built."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.harness import project
from tests.cluster.harness.images import dockerfile

BIN = Path(sys.executable).parent
STAGES = dockerfile.read_stages(project.DOCKERFILE)
CUDA_CONSTRAINTS = project.ROOT / "docker" / "constraints-cuda.txt"


def run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def pins(text):
    pairs = re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE)
    return {name.lower().replace("_", "-"): version for name, version in pairs}


def python_of(target):
    while target in STAGES:
        target = STAGES[target].parent
    return re.fullmatch(r"python:(\d+\.\d+\.\d+)-.+", target)[1]


@pytest.fixture(scope="module")
def resolve(tmp_path_factory):
    """What a target's first `pip install` would take from PyPI, worked out from the wheels' metadata alone."""
    directory = tmp_path_factory.mktemp("requirements")
    shutil.copy(project.ROOT / "constraints.txt", directory)
    shutil.copy(CUDA_CONSTRAINTS, directory)
    run(sys.executable, project.ROOT / "docker" / "list_requirements.py", project.ROOT / "pyproject.toml", directory)

    def resolve(target):
        script = next(argument for keyword, argument in STAGES[target].instructions if keyword == "RUN")
        constraints = re.findall(r"--constraint /requirements/(\S+)", script)
        requirements = re.findall(r"--requirement /requirements/(\S+)", script)
        # uv ignores pip's settings, which may offer a CPU build of torch. It must fail rather than fetch a whole wheel.
        options = f"""
            --no-config --no-cache --no-python-downloads --only-binary :all: --python {shlex.quote(sys.executable)}
            --python-version {python_of(target)} --python-platform x86_64-manylinux_2_36
        """
        argv = [BIN / "uv", "pip", "compile", *shlex.split(options), *(f"--constraints={c}" for c in constraints)]
        env = os.environ | {"UV_REQUIRE_METADATA_RANGE_REQUESTS": "1"}
        return pins(run(*argv, *requirements, cwd=directory, env=env))

    return resolve


@pytest.fixture(scope="module")
def cuda_packages(resolve):
    return resolve("trainer-cuda")


def test_dockerfile_passes_hadolint():
    run(BIN / "hadolint", project.DOCKERFILE)


@pytest.mark.parametrize("target", ["operator", "trainer", "trainer-cuda"])
def test_user_is_a_number_other_than_root(target):
    # A kubelet cannot check runAsNonRoot against a name.
    user = dict(STAGES[target].instructions)["USER"]
    assert int(user.partition(":")[0]) > 0


def test_cuda_image_has_one_cuda_major_version(cuda_packages):
    by_suffix = {found[1] for name in cuda_packages if (found := re.search(r"-cu(\d+)$", name))}
    versioned_as_cuda = r"cuda-(toolkit|bindings)|nvidia-(cuda-.+|nvjitlink)"
    by_version = {v.split(".")[0] for name, v in cuda_packages.items() if re.fullmatch(versioned_as_cuda, name)}
    assert any(name.startswith("nvidia-nccl") for name in cuda_packages), "torch resolved to a build without CUDA"
    assert len(by_suffix | by_version) == 1, cuda_packages


def test_cuda_image_has_the_python_and_ray_of_the_cpu_image(resolve, cuda_packages):
    assert python_of("trainer-cuda") == python_of("trainer")
    assert cuda_packages["ray"] == resolve("trainer")["ray"]


def test_cuda_constraints_pin_exactly_what_the_others_leave_open(cuda_packages):
    pinned = pins((project.ROOT / "constraints.txt").read_text())
    assert {name: v for name, v in cuda_packages.items() if name not in pinned} == pins(CUDA_CONSTRAINTS.read_text())


@pytest.mark.parametrize(
    ("image", "expected"),
    [(project.OPERATOR_IMAGE, ["kopf", "kubernetes"]), (project.TRAINER_IMAGE, ["ray", "torch"])],
)
def test_image_holds_the_wheel_and_only_its_own_extra(cluster, namespace, image, expected):
    cluster.load_images()
    script = """
import importlib.util, json, os, kuberl_api
found = [name for name in ("kopf", "kubernetes", "pytest", "ray", "torch") if importlib.util.find_spec(name)]
print(json.dumps([os.getuid(), kuberl_api.__file__, found]))
"""
    cluster.kubectl(
        "run", "look", f"--image={image}", "--restart=Never", "--command", "--", "python", "-c", script,
        namespace=namespace,
    )  # fmt: skip
    cluster.wait_for("pod", "look", lambda pod: pod["status"]["phase"] == "Succeeded", namespace=namespace)
    uid, path, found = json.loads(cluster.kubectl("logs", "look", namespace=namespace))
    assert uid == 65532
    assert path.startswith("/venv/")
    assert found == expected
