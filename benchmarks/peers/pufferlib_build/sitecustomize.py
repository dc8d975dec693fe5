"""Python loads this while pip builds PufferLib 3.0.0, whose setup.py fails without it."""

import builtins
import shutil

# With NO_OCEAN=1 it reads this name, but never sets it.
builtins.c_extension_paths = []

# Where it finds nvcc it builds for CUDA, which torch's CPU build cannot do.
_which = shutil.which
shutil.which = lambda command, *args, **kwargs: None if command == "nvcc" else _which(command, *args, **kwargs)
