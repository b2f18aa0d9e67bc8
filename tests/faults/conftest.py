import contextlib
import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from site_install import LoneAgent
from support import require


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    require(shutil.which("gcc"), "gcc is not installed")
    path, source = (
        tmp_path_factory.mktemp("faults") / "faults.so",
        Path(__file__).parent / "faults.c",
    )
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wall", "-o", path, source, "-ldl"], check=True)
    return path


@pytest.fixture
def faulty(library):
    """An environment with these faults. `faults.c` lists them."""

    def environment(**faults):
        named = {f"FAULT_{name.upper()}": str(value) for name, value in faults.items()}
        return os.environ | named | {"LD_PRELOAD": str(library)}

    return environment


@contextlib.contextmanager
def _mounted(folder, kind, options):
    libc = ctypes.CDLL(None)
    folder.mkdir(exist_ok=True)
    failed = libc.mount(b"none", bytes(folder), kind.encode(), ctypes.c_ulong(0), options.encode())
    require(not failed, f"no right to mount {kind}")
    try:
        yield
    finally:
        libc.umount2(bytes(folder), 2)  # Lazily.


@pytest.fixture
def full():
    """While it lasts, the folder is a file system with no room."""

    @contextlib.contextmanager
    def fill(folder, room_bytes=0):
        with _mounted(folder, "tmpfs", f"size={4096 + room_bytes},mode=700"):
            (folder / "filler").write_bytes(bytes(4096))
            yield

    return fill


@pytest.fixture
def hanging():
    """While it lasts, the folder is a mount whose server never answers, as a dead NFS one is."""

    @contextlib.contextmanager
    def hang(folder):
        require(os.access("/dev/fuse", os.W_OK), "no FUSE")
        with open("/dev/fuse", "r+b", buffering=0) as server:
            options = f"fd={server.fileno()},rootmode=40000,user_id=0,group_id=0,allow_other"
            with _mounted(folder, "fuse", options):
                yield
                server.close()

    return hang


@pytest.fixture
def agent(home):
    with contextlib.closing(LoneAgent(home)) as found:
        yield found
