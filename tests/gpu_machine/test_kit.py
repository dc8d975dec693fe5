"""The GPU kit. Nothing here uses a network."""

import json
import os
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.devices import kit


def describe(name, version, requires=()):
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    return {
        f"{name}-{version}.dist-info/METADATA": "\n".join([*lines, *(f"Requires-Dist: {each}" for each in requires)]),
        f"{name}-{version}.dist-info/WHEEL": "Wheel-Version: 1.0\nTag: py3-none-any",
    }


def wheel(directory, name, version, *requires, tag="py3-none-any"):
    directory.mkdir(exist_ok=True)
    with zipfile.ZipFile(path := directory / f"{name}-{version}-{tag}.whl", "w") as archive:
        for file, text in describe(name, version, requires).items():
            archive.writestr(file, text)
    return path


def install(directory, name, version, *requires):
    for file, text in describe(name, version, requires).items():
        (directory / file).parent.mkdir(parents=True, exist_ok=True)
        (directory / file).write_text(text)


def with_dependencies(names):
    found, pending = {}, list(names)
    while pending:
        if (name := canonicalize_name(pending.pop())) not in found:
            found[name] = metadata.distribution(name)
            for each in map(Requirement, found[name].requires or []):
                if not each.marker or each.marker.evaluate({"extra": ""}):
                    pending.append(each.name)
    return found


def python_with_only(directory, names):
    """Return a Python that has these packages of ours and their dependencies, and nothing else."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True, timeout=60)
    [site] = directory.glob("lib/*/site-packages")
    for each in with_dependencies(names).values():
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(each.locate_file(top))
    return directory / "bin" / "python"


def make(*arguments, cwd=kit.ROOT, **environment):
    inherited = {name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "PYTHONPATH")}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 600}
    done = subprocess.run(["make", *arguments], cwd=cwd, env=inherited | environment, **options)
    return done.returncode, done.stdout


def test_the_kits_list_covers_what_the_gpu_tests_import(tmp_path):
    """All of tests/devices is collected, so a new import of Ray or of another package fails here."""
    python = python_with_only(tmp_path / "python", ["torch", *kit.NEEDS["tests.devices.report"]])
    assert subprocess.run([python, "-c", "import ray"], capture_output=True, timeout=60).returncode == 1
    file, chosen = tmp_path / "report.txt", "TEST_ARGS=-k a_gpu_run_resumes"
    settings = [f"GPU_PYTHON={python}", f"GPU_KIT={tmp_path}", f"GPU_REPORT={file}", "GPUS=simulated", chosen]
    code, output = make("test-gpu", *settings, PYTHONPATH="/the/callers")
    assert code == 0, output
    lines = file.read_text().splitlines()
    assert "SIMULATED" in lines[0]
    assert lines[-1].endswith("1 passed, 0 failed, 0 skipped, 0 not run.")
    assert next(line for line in lines if line.startswith("PYTHONPATH=")).endswith(":/the/callers")


def test_the_kits_list_covers_what_the_benchmark_imports(tmp_path):
    python = python_with_only(tmp_path / "python", ["torch", *kit.NEEDS["benchmarks.gpu"]])
    arguments = f"ARGS=--cpu --seconds 0.1 --only sac defaults --results {tmp_path}"
    code, output = make("bench-gpu", f"GPU_PYTHON={python}", f"GPU_KIT={tmp_path}", arguments)
    assert code == 0, output


@pytest.mark.parametrize("names", kit.NEEDS.values(), ids=kit.NEEDS)
def test_every_package_of_the_kit_has_a_range_and_a_pin(names):
    assert {canonicalize_name(Requirement(each).name) for each in kit.requirements(names)} == set(names)
    lines = (kit.ROOT / "constraints.txt").read_text().splitlines()
    assert with_dependencies(names).keys() <= {canonicalize_name(line.partition("==")[0]) for line in lines}


def test_the_machines_own_packages_are_kept_unless_they_are_too_old(tmp_path):
    site, wheels = tmp_path / "site", {}
    for name, version, *requires in [
        ("numpy", "2.4"),
        ("gymnasium", "1.4", "numpy>=1.22", "pygame; extra == 'toy'"),
        ("pydantic", "2.14", "typing_extensions>=4.16"),
        ("typing_extensions", "4.16"),
        ("rich", "15", "mdurl"),
        ("mdurl", "1"),
    ]:
        wheels[canonicalize_name(name)] = wheel(tmp_path / "kit", name, version, *requires)
    install(site, "numpy", "2.5")
    install(site, "rich", "14", "typing-extensions>=4")
    install(site, "typing_extensions", "4.15")
    wanted = ["numpy>=2", "gymnasium>=1.2", "pydantic>=2.12", "rich>=14"]
    chosen = kit.choose(wanted, wheels, [str(site)])
    assert chosen == [wheels["gymnasium"], wheels["pydantic"], wheels["typing-extensions"]]
    for absent in ("click>=8", "numpy>=3"):
        with pytest.raises(SystemExit, match=f"{absent} is needed.*make gpu-kit"):
            kit.choose([absent], wheels, [str(site)])


def test_a_kit_is_unpacked_and_used_only_by_the_python_that_it_is_for(tmp_path, monkeypatch, capsys):
    site, directory, started = tmp_path / "site", tmp_path / "kit", []
    monkeypatch.setattr(sys, "path", [str(site)])
    monkeypatch.setattr(kit, "requirements", lambda names: ["torch>=2.12"] if "torch" in names else ["click", "numpy"])
    monkeypatch.setattr(kit, "UNPACKED", tmp_path / "unpacked")
    monkeypatch.setattr(kit.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(os, "execve", lambda python, command, environment: started.append(environment["PYTHONPATH"]))
    monkeypatch.setenv("PYTHONPATH", "/the/callers")

    def refused(message):
        with pytest.raises(SystemExit, match=message):
            kit.run(directory, "benchmarks.gpu", [])

    refused("has no torch")
    install(site, "torch", "2.11")
    install(site, "numpy", "2.5")
    remedy = f"make gpu-kit PYTHON_VERSION={kit.PYTHON_VERSION} PLATFORM=linux/amd64"
    refused(f"lacks click, gymnasium, pydantic.* no GPU kit.*{remedy}")
    for name in ("click", "numpy", "packaging"):
        wheel(directory, name, "1")
    (directory / "kit.json").write_text(json.dumps({"python": "3.99", "platform": "linux/amd64"}))
    refused(f"The GPU kit is for Python 3.99.*{remedy}")
    (directory / "kit.json").write_text(json.dumps({"python": kit.PYTHON_VERSION, "platform": "linux/amd64"}))
    kit.run(directory, "benchmarks.gpu", [])
    [path] = started
    *sources, unpacked, callers = map(Path, path.split(os.pathsep))
    assert (sources, callers) == (kit.SOURCES, Path("/the/callers"))
    assert [each.name for each in metadata.distributions(path=[str(unpacked)])] == ["click"]
    assert "has torch 2.11, but KubeRL supports only torch>=2.12" in capsys.readouterr().out
    os.truncate(wheel(directory, "click", "1"), 100)
    refused("click-1-py3-none-any.whl in the GPU kit is damaged")


def test_the_pinned_wheels_are_gathered_for_the_named_python_and_platform(tmp_path):
    index, directory = tmp_path / "index", tmp_path / "kit"
    lines = (kit.ROOT / "constraints.txt").read_text().splitlines()[1:]
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines)}
    names = {*kit.NEEDS["tests.devices.report"], "packaging"}
    for name in names - {"pyyaml"}:
        for version in (pins[name], f"{pins[name]}.1"):
            wheel(index, name.replace("-", "_"), version, *(["packaging"] if name == "pytest" else []))
    for tag in ("cp311-cp311-manylinux_2_28_x86_64", right := "cp313-cp313-manylinux_2_27_aarch64"):
        wheel(index, "pyyaml", pins["pyyaml"], tag=tag)
    wheel(directory, "stale", "1")

    def gather(*settings):
        pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index), "PIP_CONFIG_FILE": os.devnull}
        return make("gpu-kit", f"GPU_PYTHON={sys.executable}", f"GPU_KIT={directory}", *settings, **pip)

    code, output = gather("PYTHON_VERSION=3.13", "PLATFORM=linux/arm64", "WITHOUT=numpy")
    assert code == 0, output
    gathered = [path.stem.split("-", 2) for path in directory.glob("*.whl")]
    assert {canonicalize_name(name): version for name, version, _ in gathered} == {
        name: pins[name] for name in names - {"numpy"}
    }
    assert ["pyyaml", pins["pyyaml"], right] in gathered
    assert json.loads((directory / "kit.json").read_text()) == {"python": "3.13", "platform": "linux/arm64"}
    assert "Give the GPU machine's Python" in gather("PYTHON_VERSION=")[1]


@pytest.mark.parametrize(
    ("files", "has_torch", "installs"),
    [([".venv/bin/python"], True, True), ([], False, True), ([], True, False), (["gpu-kit/kit.json"], False, False)],
)
def test_only_a_machine_that_may_have_a_network_installs_anything(tmp_path, files, has_torch, installs):
    checkout = tmp_path / "checkout"
    for name in files:
        (checkout / name).parent.mkdir(parents=True)
        (checkout / name).touch()
    checkout.mkdir(exist_ok=True)
    for source in [
        kit.ROOT / "Makefile",
        kit.ROOT / "hatch_build.py",
        *kit.ROOT.glob("*.mk"),
        *kit.ROOT.glob("*.t[ox]*"),
    ]:
        (checkout / source.name).write_bytes(source.read_bytes())
    python = sys.executable if has_torch else python_with_only(tmp_path / "python", [])
    code, output = make("--dry-run", "test-gpu", f"PYTHON={python}", cwd=checkout)
    assert (code, "pip install" in output) == (0, installs), output
    assert f"\n{'.venv/bin/python' if installs else python} -m tests.devices.kit" in f"\n{output}"
