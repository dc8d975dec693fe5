import subprocess
import sys

SCRIPT = """
import gc, sys
from kuberl.lean_imports import lean_imports

with lean_imports():
    import pydantic
    assert pydantic.create_model("Job", seed=int)(seed="3").seed == 3
    assert "importlib.metadata" not in sys.modules
    {inside}
assert gc.isenabled()
import pydantic.plugin._loader as loader
print(loader.get_plugins.__module__)
"""


def loader_after(inside):
    script = SCRIPT.format(inside=inside)
    return subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).strip()


def test_pydantics_plugins_are_back_afterwards():
    assert loader_after("pass") == "pydantic.plugin._loader"


def test_a_pydantic_that_wants_more_of_its_loader_gets_the_real_one():
    assert loader_after("from pydantic.plugin._loader import PYDANTIC_ENTRY_POINT_GROUP") == "pydantic.plugin._loader"
