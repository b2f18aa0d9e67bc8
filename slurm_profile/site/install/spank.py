"""Build the SPANK plugin. Slurm loads only one that was built against its own release."""

import os
import shlex
import tempfile

from slurm_profile.site.install.hooks import source
from slurm_profile.slurm.config.conf import commands_folder
from slurm_profile.system.programs import run_bounded

_COMPILE_S = 120


class NotBuilt(Exception):
    """The plugin could not be built. The message says what is missing."""


def build_plugin() -> bytes:
    """Compile the plugin, with `CC` and `CFLAGS` if they are set. Raises NotBuilt."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = shlex.split(os.environ.get("CFLAGS", ""))
    if folder := commands_folder():
        flags.append(f"-I{os.path.dirname(os.path.realpath(folder))}/include")
    with tempfile.TemporaryDirectory() as scratch:
        output = os.path.join(scratch, "profjob.so")
        command = [*compiler, "-shared", "-fPIC", "-O2", *flags, "-o", output, "-x", "c", "-"]
        done = run_bounded(command, _COMPILE_S, data=source("profjob.c").encode())
        if done is None:
            raise NotBuilt(f"there is no C compiler `{compiler[0]}`")
        if done.status and "spank.h" in done.errors:
            raise NotBuilt("slurm/spank.h is missing: it is in libslurm-dev, or slurm-devel")
        if done.status:
            raise NotBuilt(done.errors.strip().partition("\n")[0])
        with open(output, "rb") as file:
            return file.read()
