"""Compiles the trainer's native kernel as the package is built. Without it, torch does the same work."""

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The trainer loads the library whose instruction set torch finds, so the machine that builds them needs neither.
INSTRUCTION_SETS = {"AVX2": "-mavx2", "AVX512": "-mavx512f"}
FLAGS = "-O3", "-mfma", "-fopenmp", "-shared", "-fPIC"


class NativeKernel(BuildHookInterface):
    def initialize(self, version, build_data):
        if sysconfig.get_platform() != "linux-x86_64":
            return
        sources = sorted(Path(self.root, "trainer/kuberl_trainer/fastpath").glob("*.[ch]"))
        self._scratch = TemporaryDirectory()
        directory = sources[0].parent if version == "editable" else Path(self._scratch.name)
        checksum = crc32(b"".join(map(Path.read_bytes, sources)))
        compiler, units = shlex.split(os.environ.get("CC", "gcc")), [each for each in sources if each.suffix == ".c"]
        for name, flag in INSTRUCTION_SETS.items():
            library = directory / f"kernels-{checksum:08x}-{name}.so"
            try:
                subprocess.run([*compiler, *FLAGS, flag, *units, "-lm", "-o", library], check=True, timeout=300)
            except (OSError, subprocess.SubprocessError) as error:
                self.app.display_warning(f"KubeRL's native kernel is not built, so CPU training is slower: {error}")
                return
            if version != "editable":
                build_data.update(pure_python=False, tag="py3-none-linux_x86_64")
                build_data["force_include"][str(library)] = f"kuberl_trainer/fastpath/{library.name}"
