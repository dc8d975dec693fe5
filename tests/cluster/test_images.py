"""The Dockerfile's four images. The CUDA ones are gigabytes, so they are resolved but never built."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from kuberl_trainer.fastpath.native import CHECKSUM
from kuberl_trainer.hardware.preflight import versions
from tests.cluster.harness import project
from tests.cluster.harness.images import dockerfile
from tests.cluster.jobs import Job

BIN = Path(sys.executable).parent
STAGES = dockerfile.read_stages(project.DOCKERFILE)
CUDA_CONSTRAINTS = project.ROOT / "docker" / "constraints-cuda.txt"
CUDA12_CONSTRAINTS = project.ROOT / "docker" / "constraints-cuda12.txt"
CONSTRAINTS_SCRIPT = runpy.run_path(str(project.ROOT / "docker" / "write_constraints.py"))
ASSIGNED_USER = {"runAsUser": 1000650000, "runAsGroup": 0}  # as on OpenShift
TRAINERS = ["trainer", "trainer-cuda", "trainer-cuda12"]


def run(*argv, **options):
    result = subprocess.run(argv, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def pins(text):
    pairs = re.findall(r"^([\w.-]+)==(\S+)", text, re.MULTILINE)
    return {name.lower().replace("_", "-"): version for name, version in pairs}


def python_of(target, stages=STAGES):
    while target in stages:
        target = stages[target].parent
    return re.fullmatch(r"python:(\d+\.\d+\.\d+)-.+", target)[1]


def instructions_of(target):
    """Those of its parents too, in order."""
    return [*instructions_of(STAGES[target].parent), *STAGES[target].instructions] if target in STAGES else []


def compiled(target, *arguments, stages=STAGES, **run_options):
    # uv ignores pip's settings, which may offer a CPU build of torch. It must fail rather than fetch a whole wheel.
    options = f"""
        --no-config --no-cache --no-python-downloads --only-binary :all: --python {shlex.quote(sys.executable)}
        --python-version {python_of(target, stages)} --python-platform x86_64-manylinux_2_36
    """
    env = os.environ | {"UV_REQUIRE_METADATA_RANGE_REQUESTS": "1"}
    return pins(run(BIN / "uv", "pip", "compile", *shlex.split(options), *arguments, env=env, **run_options))


def cuda_majors(packages):
    by_suffix = {found[1] for name in packages if (found := re.search(r"-cu(\d+)$", name))}
    versioned_as_cuda = r"cuda-(toolkit|bindings)|nvidia-(cuda-.+|nvjitlink)"
    return by_suffix | {v.split(".")[0] for name, v in packages.items() if re.fullmatch(versioned_as_cuda, name)}


def write_requirements(directory, **build_args):
    """Run the script of the `requirements` stage in `directory`, with the checkout in place of /src."""
    instructions = dict(STAGES["requirements"].instructions)
    name, _, default = instructions["ARG"].partition("=")
    env = {"PATH": str(BIN), name: build_args.get(name, default)}
    script = instructions["RUN"].replace("/src/", f"{shlex.quote(str(project.ROOT))}/")
    return subprocess.run(script, shell=True, cwd=directory, env=env, capture_output=True, text=True, timeout=60)


@pytest.fixture(scope="module")
def resolve(tmp_path_factory):
    """What a target's first `pip install` would take from PyPI, worked out from the wheels' metadata alone."""

    def resolve(target, **build_args):
        written = write_requirements(directory := tmp_path_factory.mktemp("requirements"), **build_args)
        assert written.returncode == 0, written.stderr
        script = next(argument for keyword, argument in STAGES[target].instructions if keyword == "RUN")
        constraints = [f"--constraints={name}" for name in re.findall(r"--constraint /requirements/(\S+)", script)]
        requirements = re.findall(r"--requirement /requirements/(\S+)", script)
        stages = dockerfile.read_stages(project.DOCKERFILE, build_args)
        return compiled(target, *constraints, *requirements, stages=stages, cwd=directory)

    return resolve


@pytest.fixture(scope="module")
def cuda_packages(resolve):
    return resolve("trainer-cuda")


def test_dockerfile_passes_hadolint():
    run(BIN / "hadolint", project.DOCKERFILE)


@pytest.mark.parametrize("target", ["operator", *TRAINERS])
def test_user_is_a_number_other_than_root(target):
    # A kubelet cannot check runAsNonRoot against a name.
    user = dict(STAGES[target].instructions)["USER"]
    assert int(user.partition(":")[0]) > 0


def test_cuda_image_has_one_cuda_major_version(cuda_packages):
    assert any(name.startswith("nvidia-nccl") for name in cuda_packages), "torch resolved to a build without CUDA"
    assert cuda_majors(cuda_packages) == {"13"}, cuda_packages


def test_cuda_image_has_the_python_and_ray_of_the_cpu_image(resolve, cuda_packages):
    assert python_of("trainer-cuda") == python_of("trainer-cuda12") == python_of("trainer")
    assert cuda_packages["ray"] == resolve("trainer")["ray"]


def test_cuda_constraints_pin_exactly_what_the_others_leave_open(cuda_packages):
    pinned = pins((project.ROOT / "constraints.txt").read_text())
    assert {name: v for name, v in cuda_packages.items() if name not in pinned} == pins(CUDA_CONSTRAINTS.read_text())


def test_cuda_12_image_has_the_same_torch_with_a_whole_set_of_cuda_12_libraries():
    # That build of torch is only on PyTorch's own index, so the rest is resolved without it.
    libraries = pins(CUDA12_CONSTRAINTS.read_text())
    version, _, build = libraries.pop("torch").partition("+")
    assert version == pins((project.ROOT / "constraints.txt").read_text())["torch"]
    assert dict(STAGES["trainer-cuda12"].instructions)["ARG"].endswith(f"/{build}")
    assert f"cu{''.join(libraries['cuda-toolkit'].split('.')[:2])}" == build
    assert cuda_majors(libraries) == {"12"}
    assert libraries["triton"] == pins(CUDA_CONSTRAINTS.read_text())["triton"]
    wanted = "\n".join(f"{name}=={pinned}" for name, pinned in libraries.items())
    assert compiled("trainer-cuda12", "-", input=wanted) == libraries


@pytest.mark.parametrize(
    ("python", "torch"), [("3.11.14", "2.11"), ("3.12.12", "2.11.0"), ("3.12.12", "2.12"), ("3.13.9", "2.14")]
)
def test_the_build_arguments_choose_python_and_torch_and_leave_ray_alone(resolve, cuda_packages, python, torch):
    stages = dockerfile.read_stages(project.DOCKERFILE, {"PYTHON_VERSION": python})
    assert {python_of(target, stages) for target in stages} == {python}
    packages = resolve("trainer-cuda", PYTHON_VERSION=python, TORCH_VERSION=torch)
    assert f"{packages['torch']}.".startswith(f"{torch}.")
    assert (cuda_majors(packages), packages["ray"]) == ({"13"}, cuda_packages["ray"])


@pytest.mark.parametrize("build_args", [{}, {"TORCH_VERSION": "2.13"}])
def test_the_default_torch_keeps_every_pin(tmp_path, build_args):
    assert write_requirements(tmp_path, **build_args).returncode == 0
    for file in (project.ROOT / "constraints.txt", CUDA_CONSTRAINTS, CUDA12_CONSTRAINTS):
        assert (tmp_path / file.name).read_text() == file.read_text()


def test_the_cuda_12_image_asks_for_the_cuda_12_build_of_another_torch(tmp_path):
    assert write_requirements(tmp_path, TORCH_VERSION="2.11").returncode == 0
    assert f"--constraint /requirements/{CUDA12_CONSTRAINTS.name}" in str(STAGES["trainer-cuda12"].instructions)
    assert pins((tmp_path / CUDA12_CONSTRAINTS.name).read_text()) == {"torch": "2.11.0+cu126"}


@pytest.mark.parametrize("torch", ["2.10.0", "2.15", "2.1", "2.13.0+cpu", "latest"])
def test_an_unsupported_torch_stops_the_build_and_names_the_supported_ones(tmp_path, torch):
    result = write_requirements(tmp_path, TORCH_VERSION=torch)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert re.fullmatch(rf'TORCH_VERSION is "{re.escape(torch)}", .* Use 2.11, 2.12, 2.13 or 2.14, .*\n', result.stderr)


@pytest.mark.parametrize("minor", [10, 14])
def test_an_unsupported_python_stops_the_build_and_names_the_supported_ones(tmp_path, monkeypatch, minor):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", (3, minor, 0))
        with pytest.raises(SystemExit, match=rf'PYTHON_VERSION is "3.{minor}", .* Use 3.11, 3.12 or 3.13'):
            CONSTRAINTS_SCRIPT["main"](str(tmp_path))


def test_the_package_the_images_and_test_versions_support_the_same_versions():
    pythons, torches = CONSTRAINTS_SCRIPT["PYTHONS"], CONSTRAINTS_SCRIPT["TORCHES"]
    package = tomllib.loads((project.ROOT / "pyproject.toml").read_text())["project"]
    (allowed,) = (
        r.specifier for r in map(Requirement, package["optional-dependencies"]["trainer"]) if r.name == "torch"
    )
    assert list(allowed.filter(f"2.{minor}" for minor in range(100))) == list(torches)
    assert package["requires-python"] == f">={pythons[0]}"
    assert pins((project.ROOT / "constraints.txt").read_text())["torch"] in torches.values()
    oldest, *_, newest = torches
    assert f"TESTED = {pythons[0]}-{oldest} {pythons[-1]}-{newest}\n" in (project.ROOT / "versions.mk").read_text()


def test_the_preflight_names_the_cuda_12_image_only_where_it_helps():
    architectures = ["sm_75", "sm_90"]
    assert "trainer-cuda12" in versions.driver_problem((12, 2), "13.0")  # driver 535
    assert "trainer-cuda12" in versions.capability_problem("V100", (7, 0), architectures)
    assert "trainer-cuda12" not in versions.driver_problem((11, 4), "13.0")
    assert "trainer-cuda12" not in versions.capability_problem("B200", (10, 0), architectures)


@pytest.mark.parametrize("target", ["operator", *TRAINERS])
def test_trainers_install_a_compiler_and_cuda_images_hide_the_nodes_gpus(target):
    words = {word for _, argument in instructions_of(target) for word in argument.split()}
    assert ({"g++", "openssl"} <= words) == (target in TRAINERS)
    assert ("NVIDIA_VISIBLE_DEVICES=void" in words) == ("cuda" in target)


def output_in(cluster, namespace, image, script, timeout=60, **security):
    """What a Python script prints in a pod of that image."""
    cluster.load_images()
    overrides = json.dumps({"spec": {"securityContext": security}})
    cluster.kubectl(
        "run", "look", f"--image={image}", "--restart=Never", f"--overrides={overrides}",
        "--command", "--", "python", "-c", script,
        namespace=namespace,
    )  # fmt: skip
    cluster.wait_for(
        "pod", "look", lambda pod: pod["status"]["phase"] == "Succeeded", namespace=namespace, timeout=timeout
    )
    return cluster.kubectl("logs", "look", namespace=namespace)


def test_any_user_can_read_the_whole_trainer_image(cluster, namespace):
    script = "import os; assert not os.system('find /venv ! -readable && test -w ~ && id -u')"
    assert output_in(cluster, namespace, project.TRAINER_IMAGE, script, **ASSIGNED_USER) == "1000650000\n"


@pytest.mark.long
def test_any_user_can_compile_in_the_trainer_image(cluster, namespace):
    script = """
import torch
from kuberl_trainer.hardware.compile import Compiler
print(Compiler(torch.device("cpu"), print)(lambda x: (2 * x).sum())(torch.ones(4)).item())
"""
    output = output_in(cluster, namespace, project.TRAINER_IMAGE, script, timeout=600, **ASSIGNED_USER)
    assert (output.splitlines()[-1], "NotCompiled" in output) == ("8.0", False), output


def test_the_trainer_image_has_the_native_kernel(cluster, namespace):
    script = """
import ctypes, importlib.resources
for library in sorted(importlib.resources.files("kuberl_trainer").joinpath("fastpath").glob("*.so")):
    print(library.name, bool(ctypes.CDLL(library).multiply))
"""
    found = output_in(cluster, namespace, project.TRAINER_IMAGE, script).splitlines()
    assert found == [f"kernels-{CHECKSUM:08x}-{name}.so True" for name in ("AVX2", "AVX512")]


@pytest.mark.long
def test_the_next_attempt_finds_the_compiled_code_of_the_last(cluster, namespace, chart):
    logs = {"name": "trainer", "env": [{"name": "TORCH_LOGS", "value": "+torch._inductor.codecache"}]}
    job = Job(cluster, namespace).create(
        algorithm={"dqn": {}},  # its update has only one shape, so both attempts need the same graph
        rollout={"replicas": 0},
        learner={"compile": True, "podTemplate": {"spec": {"containers": [logs]}}},
        checkpoint={"everySeconds": 2},
        stop={"updates": 10**9},
    )

    def cache_results(attempt, updates):
        job.wait(lambda status: status.get("updates", 0) > updates, attempt=attempt, reason="Training", timeout=900)
        log = job.kubectl("logs", job.pod("learner")["metadata"]["name"])
        return set(re.findall(r"fx graph cache (hit|miss)", log))

    assert "miss" in cache_results(1, 1000)
    job.evict(job.pod("learner"))
    resumed = job.wait(lambda status: status.get("resumedFrom"), attempt=2, timeout=240)["resumedFrom"]
    assert cache_results(2, max(resumed["updates"], job.status()["updates"]) + 1000) == {"hit"}


@pytest.mark.parametrize(
    ("image", "expected"),
    [(project.OPERATOR_IMAGE, ["kopf", "kubernetes"]), (project.TRAINER_IMAGE, ["ray", "torch"])],
)
def test_image_holds_the_wheel_and_only_its_own_extra(cluster, namespace, image, expected):
    script = """
import importlib.util, json, os, kuberl_api
found = [name for name in ("kopf", "kubernetes", "pytest", "ray", "torch") if importlib.util.find_spec(name)]
print(json.dumps([os.getuid(), kuberl_api.__file__, found]))
"""
    uid, path, found = json.loads(output_in(cluster, namespace, image, script))
    assert uid == 65532
    assert path.startswith("/venv/")
    assert found == expected
