"""The helper that reads a task's code, to tell whether it can know one task from another.

Its arguments are the recorder's process id, and then those of a process and its ancestors. It
prints `SAME_FOR_ALL` only if it has read all of their code and found no such sign.
"""

import os
import re
import resource
import signal
import stat
import sys
from typing import BinaryIO

from slurm_profile.collectors.kernel_files import read_bytes
from slurm_profile.collectors.processes.process import read_command, read_environment
from slurm_profile.collectors.profile.elf import Elf
from slurm_profile.collectors.tasks import words
from slurm_profile.collectors.tasks.answer import LIMIT_S, SAME_FOR_ALL
from slurm_profile.system.program_names import SHELLS, STARTERS, runs_scripts, script_path

# These bounds keep a call to a few tenths of a second. Larger programs are not judged.
_MOST_FILES = 100
_MOST_TEXT_BYTES = 1 << 19
_MOST_BINARY_BYTES = 32 << 20
_MOST_LOOKUPS = 2000
_CHUNK_BYTES = 1 << 20
_LONGEST_WORD = 16
# An argument that names a file up to this size may be settings, which can name a variable too.
_SETTINGS_BYTES = 1 << 16

_IMPORT = re.compile(r"(?:^|[;:])[ \t]*import[ \t]+((?:[\w., \t]|\\\n)+)", re.MULTILINE)
_FROM_IMPORT = re.compile(r"\bfrom[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]*|(?:[\w, \t*]|\\\n)+)")
_R_SOURCE = re.compile(r"""\bsource\(\s*(?:["']([^"']+)["'])?""")
_R_PACKAGE = re.compile(
    r"""\b(?:library|require|requireNamespace)\(\s*["']?([\w.]+)|\b([A-Za-z][\w.]*)::"""
)
_SHELL_SOURCE = re.compile(r"""(?:^|[;&])\s*(?:source|\.)[ \t]+["']?([^\s"';]+)""", re.MULTILINE)
_COMMENT_LINE = re.compile(rb"^[ \t]*#.*", re.MULTILINE)


class MayDiffer(Exception):
    """The code may act differently in each task, or not all of it could be read."""


class Allowance:
    """What one call may still read."""

    def __init__(self) -> None:
        self._left = {
            "files": _MOST_FILES,
            "text": _MOST_TEXT_BYTES,
            "binary": _MOST_BINARY_BYTES,
            "lookups": _MOST_LOOKUPS,
        }

    def spend(self, kind: str, amount: int = 1) -> None:
        self._left[kind] -= amount
        if self._left[kind] < 0:
            raise MayDiffer


class ProcessCode:
    """The code of one process. Paths are those that it sees, also inside a container."""

    def __init__(self, pid: int, allowance: Allowance) -> None:
        self._pid = pid
        self._allowance = allowance
        self._command = read_command(pid)
        self._env = read_environment(pid)
        # It may have left the folder in which it was started.
        self._folders = [os.readlink(f"/proc/{pid}/cwd"), self._env.get("PWD", "/")]
        self._read_paths: set[str] = set()

    def check_wrapped_command(self) -> None:
        """Check the command that profjob was given. By `exec`, it may have become another."""
        self._check_arguments(self._command[self._command.index("--") + 1 :])

    def check(self) -> None:
        program = os.path.basename(os.readlink(f"/proc/{self._pid}/exe"))
        arguments = self._command[1:]
        self._check_arguments(arguments)
        if program in STARTERS and program != "flock":
            return
        if program in SHELLS:
            self._check_shell(self._main_script(program, "-c")[1])
        elif program.startswith("python"):
            self._check_python(program)
        elif program == "R":
            self._check_r(self._main_script(program, "-e")[1])
        elif runs_scripts(program):
            raise MayDiffer
        else:
            self._check_executable()

    def _check_arguments(self, arguments: list[str]) -> None:
        for argument in arguments:
            _refuse_words(os.fsencode(argument), words.RANK_WORDS)
            path = self._find(argument.rpartition("=")[2], self._folders)
            if path and os.stat(self._seen(path)).st_size <= _SETTINGS_BYTES:
                with self._open(path) as file:
                    text = _COMMENT_LINE.sub(b"", file.read(_SETTINGS_BYTES))
                _refuse_words(text, words.RANK_WORDS)

    def _main_script(self, program: str, inline_option: str) -> tuple[str, str]:
        """The folder and the checked text of the script, or of the code on the command line."""
        name, _ = script_path(program, self._command[1:])
        if name:
            path = self._require(name, self._folders)
            return os.path.dirname(self._without_link(path)), self._checked_file(path)
        if inline_option not in self._command:
            raise MayDiffer
        code = "\n".join(self._command[self._command.index(inline_option) + 1 :])
        return self._folders[0], _checked(os.fsencode(code))

    def _check_shell(self, text: str) -> None:
        # A file whose name has a variable is passed over. What it sets for a program shows in
        # that program's command and environment, which the recorder compares.
        for name in _SHELL_SOURCE.findall(text):
            if not name.endswith("/activate") and (path := self._find(name, self._folders)):
                self._check_shell(self._checked_file(path))

    def _check_r(self, text: str) -> None:
        for attached, named in _R_PACKAGE.findall(text):
            if (attached or named) not in words.R_PACKAGES:
                raise MayDiffer
        for name in _R_SOURCE.findall(text):
            self._check_r(self._checked_file(self._require(name, self._folders)))

    def _check_python(self, program: str) -> None:
        extra = self._env.get("PYTHONPATH", "").split(":")
        roots = [os.path.join(self._folders[-1], folder) for folder in extra if folder]
        name, rest = script_path(program, self._command[1:])
        if "-m" in self._command[: len(self._command) - len(rest)]:
            roots = [*self._folders, *roots]
            if not self._check_module(f"{name}.__main__", roots, roots):
                raise MayDiffer
            return
        folder, text = self._main_script(program, "-c")
        self._check_imports(text, folder, [folder, *roots])

    def _check_imports(self, text: str, folder: str, roots: list[str]) -> None:
        modules = [name for names in _IMPORT.findall(text) for name in _imported_names(names)]
        for module, names in _FROM_IMPORT.findall(text):
            prefix = module if module.endswith(".") else f"{module}."
            modules += [prefix + name for name in _imported_names(names)]
        for module in dict.fromkeys(modules):
            name = module.lstrip(".")
            package = name.partition(".")[0]
            if dots := len(module) - len(name):
                parent = os.path.normpath(os.path.join(folder, *[".."] * (dots - 1)))
                if not self._check_module(name, [parent], roots):
                    self._require("__init__.py", [parent])
            elif not self._check_module(name, roots, roots) and not _is_known(package):
                raise MayDiffer

    def _check_module(self, name: str, folders: list[str], roots: list[str]) -> bool:
        """Check each file along a dotted name. False if it has none in these folders."""
        is_found = False
        parts = name.split(".")
        for count in range(1, len(parts) + 1):
            stem = "/".join(parts[:count])
            path = self._find(f"{stem}/__init__.py", folders) or self._find(f"{stem}.py", folders)
            if path:
                is_found = True
                self._check_imports(self._checked_file(path), os.path.dirname(path), roots)
        return is_found

    def _check_executable(self) -> None:
        executable = os.readlink(f"/proc/{self._pid}/exe")
        lines = os.fsdecode(read_bytes(f"/proc/{self._pid}/maps", whole=True)).splitlines()
        mapped = {line[line.index("/") :] for line in lines if " r-xp " in line and "/" in line}
        with self._open(executable) as file:
            elf = Elf(file)
            # A static executable does not say which of the library's functions it calls.
            names = elf.sections.get(".dynstr")
            if names is None:
                raise MayDiffer
            self._check_binary(file)
            if words.IN_SYMBOLS.search(elf.read(names.offset, min(names.size, _MOST_BINARY_BYTES))):
                raise MayDiffer
        for path in mapped - {executable}:
            if not words.RUNTIMES.match(os.path.basename(path)):
                with self._open(path) as file:
                    self._check_binary(file)

    def _check_binary(self, file: BinaryIO) -> None:
        size_bytes = os.fstat(file.fileno()).st_size
        self._allowance.spend("binary", size_bytes)
        for offset in range(0, size_bytes, _CHUNK_BYTES):
            chunk = os.pread(file.fileno(), _CHUNK_BYTES + _LONGEST_WORD, offset)
            _refuse_words(chunk, words.RANK_WORDS + words.MPI_WORDS)

    def _checked_file(self, path: str) -> str:
        """A script's text once it has been checked. Empty if it has been read before."""
        if path in self._read_paths:
            return ""
        self._read_paths.add(path)
        with self._open(path) as file:
            self._allowance.spend("text", os.fstat(file.fileno()).st_size)
            return _checked(file.read(_MOST_TEXT_BYTES))

    def _require(self, name: str, folders: list[str]) -> str:
        if path := self._find(name, folders):
            return path
        raise MayDiffer

    def _find(self, name: str, folders: list[str]) -> str | None:
        """The first plain file of that name. Opening a pipe or a device could disturb the job."""
        for path in dict.fromkeys(os.path.join(folder, name) for folder in folders):
            self._allowance.spend("lookups")
            if os.path.isfile(self._seen(path)):
                return os.path.normpath(path)
        return None

    def _without_link(self, path: str) -> str:
        """Python looks for a script's modules beside the file that a link leads to."""
        if os.path.islink(self._seen(path)):
            return os.path.join(os.path.dirname(path), os.readlink(self._seen(path)))
        return path

    def _open(self, path: str) -> BinaryIO:
        self._allowance.spend("files")
        if not stat.S_ISREG(os.stat(self._seen(path)).st_mode):
            raise MayDiffer
        return open(self._seen(path), "rb")

    def _seen(self, path: str) -> str:
        return f"/proc/{self._pid}/root{path}"


def _imported_names(text: str) -> list[str]:
    """The names in the list of an `import`, without what they are renamed to."""
    plain = re.sub(r"#.*|[(\\]", " ", text)
    return [entry.split()[0] for entry in plain.split(",") if entry.strip()]


def _is_known(package: str) -> bool:
    return package in sys.stdlib_module_names or package in words.PYTHON_PACKAGES


def _checked(script: bytes) -> str:
    if b"\0" in script:  # It is compiled, or an archive.
        raise MayDiffer
    code = _COMMENT_LINE.sub(b"", script)
    _refuse_words(code, words.RANK_WORDS)
    if words.IN_SCRIPTS.search(code):
        raise MayDiffer
    return os.fsdecode(code)


def _refuse_words(data: bytes, refused: tuple[bytes, ...]) -> None:
    if any(word in data for word in refused):
        raise MayDiffer


def main() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(LIMIT_S)  # Even if the recorder has been killed.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    recorder, *pids = map(int, sys.argv[1:])
    allowance = Allowance()
    try:
        for pid in pids:
            code = ProcessCode(pid, allowance)
            # Under Yama, the other tasks have a parent of profjob's too.
            if pid == recorder or read_bytes(f"/proc/{pid}/comm") == b"profjob\n":
                code.check_wrapped_command()
            else:
                code.check()
    except Exception:  # noqa: BLE001 - a user's files may be unreadable or damaged in any way
        return
    print(SAME_FOR_ALL)


if __name__ == "__main__":
    main()
