"""Writes DIRECTORY/<extra>.txt, the requirements of each extra. Usage: list_requirements.py PYPROJECT DIRECTORY"""

import sys
import tomllib
from pathlib import Path

pyproject, directory = map(Path, sys.argv[1:])
project = tomllib.loads(pyproject.read_text())["project"]
for extra, requirements in project["optional-dependencies"].items():
    (directory / f"{extra}.txt").write_text("\n".join([*project["dependencies"], *requirements, ""]))
