import os
import subprocess
import sys
from base64 import b64decode

import pytest

from kuberl.cluster.bundle import gather
from kuberl_api.errors import InvalidSpec
from tests.jobs import job

MAZE = {"environment": {"factory": "maze:make"}}


def gathered(root, files, included=(), **spec):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return gather(job(**MAZE | spec).spec, root, included)


def test_only_what_the_job_reaches_is_shipped(tmp_path):
    files = {
        "maze.py": "import numpy, json\ndef make():\n  from walls import grid",
        "walls.py": "import maze",
        "notes.py": "",
    }
    bundle = gathered(tmp_path, files)
    assert (list(bundle.binary_data()), bundle.notes) == (["maze.py", "walls.py"], [])


def test_a_package_and_its_data_are_found_in_a_pod_as_they_are_here(tmp_path):
    reads = (
        "from pathlib import Path\nfrom parts import deep\nmake = (Path(__file__).parent / 'levels/1.txt').read_text"
    )
    files = {
        "maze.py": reads,
        "levels/1.txt": "first",
        "parts/__init__.py": "",
        "parts/deep.py": "",
        "parts/.env": "secret",
    }
    bundle, mounted = gathered(tmp_path / "source", files, ["levels"]), tmp_path / "code"
    assert list(map(str, bundle.files)) == ["levels/1.txt", "maze.py", "parts/__init__.py", "parts/deep.py"]
    mounted.mkdir()
    for name, data in bundle.binary_data().items():
        (mounted / name).write_bytes(b64decode(data))
    script = (
        f"from kuberl_trainer.common.user_code import *; make_importable('{mounted}'); import maze; print(maze.make())"
    )
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60).stdout == "first\n"
    )


def test_it_says_what_it_did_not_ship(tmp_path):
    files = {"maze.py": "import scipy\nopen('maps/1.txt')\ndef render():\n  import pygame", "maps/1.txt": ""}
    packages, data = gathered(tmp_path, files).notes
    assert ("maze.py needs scipy" in packages, "--include maps" in data) == (True, True)
    assert gathered(tmp_path, files, ["maps"], image="mine:1").notes == []


def test_what_is_large_is_compressed_and_what_is_too_large_is_refused(tmp_path):
    assert list(gathered(tmp_path, {"maze.py": "#" * 2**21}).binary_data()) == ["kuberl-code.zip"]
    with pytest.raises(InvalidSpec, match=r"largest file is weights.bin.*spec.image"):
        gathered(tmp_path, {"maze.py": "", "weights.bin": os.urandom(2**21)}, ["weights.bin"]).binary_data()


@pytest.mark.parametrize(("text", "included", "words"), [("def (", [], "maze.py:1"), ("", [".."], "is not in")])
def test_refusals(tmp_path, text, included, words):
    with pytest.raises(InvalidSpec, match=words):
        gathered(tmp_path, {"maze.py": text}, included)


def test_a_file_name_that_is_not_utf8_is_refused_by_name(tmp_path):
    with pytest.raises(InvalidSpec, match=r"maze/caf\\xe9.txt.*not UTF-8. Rename it"):
        gathered(tmp_path, {"maze/__init__.py": "", "maze/caf\udce9.txt": ""}).binary_data()


def test_a_run_inside_a_package_and_an_odd_name_beside_the_job_are_not_shipped(tmp_path):
    files = {"maze/__init__.py": "", "maze/out/run.json": "{}", "maze/out/job.yaml": "", "caf\udce9.txt": ""}
    assert list(map(str, gathered(tmp_path, files).files)) == ["maze/__init__.py"]


@pytest.mark.parametrize(("included", "noted"), [([], ["data/train.csv", "test.csv"]), (["data"], ["test.csv"])])
def test_a_file_that_only_kwargs_name_gets_a_note(included, noted, tmp_path):
    environment = {"factory": "maze:make", "kwargs": {"data": "data/train.csv", "mode": "easy"}}
    files, evaluation = (
        dict.fromkeys(["maze.py", "data/train.csv", "test.csv"], ""),
        {"environmentKwargs": {"data": "test.csv"}},
    )
    bundle = gathered(tmp_path, files, included, environment=environment, evaluation=evaluation)
    assert [note.removesuffix(".").partition("--include ")[2] for note in bundle.notes] == noted
