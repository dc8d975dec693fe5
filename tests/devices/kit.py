"""The GPU kit: the wheels that the GPU tests and the GPU benchmark need on a machine with only torch and no network.

This file runs before those wheels are available, so it imports only the standard library as it loads.
"""

import argparse
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
SOURCES = [ROOT / "api", ROOT / "client", ROOT / "trainer", ROOT]
UNPACKED = ROOT / ".cache" / "gpu-kit"
PYTHON_VERSION = "{}.{}".format(*sys.version_info)
_FOR_THE_BENCHMARK = ("click", "gymnasium", "numpy", "pydantic", "pyyaml", "rich")
# For each program, the packages that it imports, apart from torch. Their own dependencies are added to these.
NEEDS = {
    "benchmarks.gpu": _FOR_THE_BENCHMARK,
    "tests.devices.report": (
        *_FOR_THE_BENCHMARK,
        "h5py",
        "minari",
        "nvidia-ml-py",
        "pettingzoo",
        "pillow",
        "prometheus-client",
        "pytest",
        "safetensors",
    ),
}
PROCESSORS = {"linux/amd64": "x86_64", "linux/arm64": "aarch64"}
_DOWNLOAD_SECONDS = 900


def _normalised(requirement):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def requirements(names):
    """Return each name with the range of versions that KubeRL allows."""
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ranges = [*project["dependencies"], *project["optional-dependencies"]["trainer"], "pytest>=8.4", "pettingzoo>=1.25"]
    ranges += ["minari>=0.6", "h5py>=3.8", "pillow>=11"]  # the [datasets] extra, without the large pyarrow
    return [each for each in ranges if _normalised(each) in names]


def _wheels(directory):
    return {_normalised(path.name.split("-")[0]): path for path in sorted(directory.glob("*.whl"))}


def gather(kit, python_version, target, without):
    """Download the wheels into `kit`, in place of any that it has."""
    if not re.fullmatch(r"3\.\d+", python_version) or int(python_version[2:]) < 11:
        sys.exit(f"PYTHON_VERSION is {python_version!r}. Give the GPU machine's Python, 3.11 or later, such as 3.12.")
    # torch needs glibc 2.28, so a wheel for that or any older glibc will do. pip must be given each of them.
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]
    with TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", f"--dest={scratch}"]
        command += [f"--constraint={ROOT / 'constraints.txt'}", f"--python-version={python_version}"]
        command += [f"--platform={tag}_{PROCESSORS[target]}" for tag in tags]
        command += requirements({name for names in NEEDS.values() for name in names})
        if subprocess.run(command, timeout=_DOWNLOAD_SECONDS).returncode:
            sys.exit(
                f"pip could not download the wheels for Python {python_version} on {target}. "
                "Check PYTHON_VERSION and PLATFORM, and that this machine reaches a package index."
            )
        wheels = _wheels(Path(scratch))
        optional = sorted(wheels.keys() - {"packaging"})  # `choose` compares versions with it
        if unknown := sorted(set(map(_normalised, without)) - set(optional)):
            sys.exit(f"WITHOUT names {', '.join(unknown)}, which cannot be left out. Choose from: {' '.join(optional)}")
        for name in set(map(_normalised, without)):
            del wheels[name]
        kit.mkdir(parents=True, exist_ok=True)
        for old in kit.glob("*.whl"):
            old.unlink()
        for wheel in wheels.values():
            shutil.copy(wheel, kit)
    (kit / "kit.json").write_text(json.dumps({"python": python_version, "platform": target}))
    size = sum(path.stat().st_size for path in kit.glob("*.whl")) / 2**20
    print(f"{kit} has {len(wheels)} wheels, {size:.1f} MiB, for Python {python_version} on {target}.")
    print("Copy it to the GPU machine with the checkout.")


def _find(name, path):
    return next(iter(metadata.distributions(name=name, path=path)), None)


def choose(wanted, wheels, path):
    """Return the wheels of the packages that `path` lacks, or has in a version that cannot be used."""
    from packaging.requirements import Requirement

    chosen, seen, pending = {}, set(), list(wanted)
    while pending:
        requirement = Requirement(pending.pop())
        name = _normalised(requirement.name)
        if requirement.marker and not requirement.marker.evaluate({"extra": ""}):
            continue
        found = _find(name, [str(chosen[name])] if name in chosen else path)
        if found and requirement.specifier.contains(found.version, prereleases=True):
            if name not in seen:
                seen.add(name)
                pending += found.requires or []
        elif name in wheels and name not in chosen:
            # The wheel has other dependencies than the version that it replaces, so begin again.
            chosen[name], seen, pending = wheels[name], set(), list(wanted)
        else:
            sys.exit(
                f"{requirement} is needed, and neither {sys.executable} nor the GPU kit has it. "
                "Run `make gpu-kit` again on this version of the checkout, and do not name that package in WITHOUT."
            )
    return sorted(chosen.values())


def _unpacked(wheel):
    directory = UNPACKED / wheel.stem
    if not directory.exists():
        UNPACKED.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=UNPACKED) as scratch, zipfile.ZipFile(wheel) as archive:
            archive.extractall(whole := Path(scratch, "wheel"))
            try:
                whole.rename(directory)
            except OSError:
                if not directory.exists():  # otherwise a part that runs beside this one has just unpacked it
                    raise
    return directory


def _warn_of_unsupported_torch(version):
    """pip would refuse it. Here the run goes on, since finding out what breaks may be its purpose."""
    from packaging.requirements import Requirement

    [supported] = map(Requirement, requirements({"torch"}))
    if not supported.specifier.contains(version, prereleases=True):
        print(f"Warning: this machine has torch {version}, but KubeRL supports only {supported}.", flush=True)


def _wheels_to_use(kit, names):
    target = next((name for name, each in PROCESSORS.items() if each == platform.machine()), platform.machine())
    here = {"python": PYTHON_VERSION, "platform": target}
    remedy = (
        f"On a machine with a network, run `make gpu-kit PYTHON_VERSION={here['python']} PLATFORM={here['platform']}`, "
        f"and copy the kit to {kit}."
    )
    if not _find("torch", sys.path):
        sys.exit(f"{sys.executable} has no torch, and the GPU kit brings none. Set GPU_PYTHON to a Python that has it.")
    wheels = _wheels(kit)
    if damaged := [path.name for path in wheels.values() if not zipfile.is_zipfile(path)]:
        sys.exit(f"{', '.join(damaged)} in the GPU kit is damaged, or was cut short. Copy the kit again.")
    if not (kit / "kit.json").exists() or "packaging" not in wheels:
        if missing := [name for name in names if not _find(name, sys.path)]:
            sys.exit(
                f"{sys.executable} lacks {', '.join(missing)}, and there is no GPU kit. "
                f"{remedy} If this machine has a network, run `make install` instead."
            )
        return []
    # `choose` imports packaging, which Python can do straight from its wheel. That must not count as installed.
    path = list(sys.path)
    sys.path.append(str(wheels["packaging"]))
    _warn_of_unsupported_torch(_find("torch", path).version)
    chosen = choose(requirements(names), wheels, path)
    if chosen and (made_for := json.loads((kit / "kit.json").read_text())) != here:
        sys.exit(
            f"The GPU kit is for Python {made_for['python']} on {made_for['platform']}, "
            f"but {sys.executable} is Python {here['python']} on {here['platform']}. {remedy}"
        )
    return chosen


def run(kit, module, arguments):
    """Become `python -m module`, with the checkout and the wheels that this machine needs on PYTHONPATH."""
    if int(PYTHON_VERSION[2:]) < 11:
        sys.exit(f"{sys.executable} is Python {PYTHON_VERSION}. Set GPU_PYTHON to Python 3.11 or later.")
    wheels = _wheels_to_use(kit, NEEDS[module])
    if wheels:
        print("From the GPU kit:", ", ".join(" ".join(wheel.name.split("-")[:2]) for wheel in wheels), flush=True)
    path = [*map(str, SOURCES), *(str(_unpacked(wheel)) for wheel in wheels), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))}
    os.execve(sys.executable, [sys.executable, "-m", module, *arguments], environment)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kit", type=Path, default=ROOT / "gpu-kit", help="the kit's directory")
    commands = parser.add_subparsers(dest="command", required=True)
    gathering = commands.add_parser("gather", help="download the wheels")
    gathering.add_argument("--python-version", required=True)
    gathering.add_argument("--platform", choices=PROCESSORS, default="linux/amd64")
    gathering.add_argument("--without", nargs="*", default=[], help="packages that the GPU machine already has")
    running = commands.add_parser("run", help="run a program with the wheels that this machine lacks")
    running.add_argument("module", choices=NEEDS)
    running.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if options.command == "gather":
        gather(options.kit, options.python_version, options.platform, options.without)
    else:
        run(options.kit.resolve(), options.module, options.arguments)


if __name__ == "__main__":
    main()
