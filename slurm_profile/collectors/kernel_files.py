"""Read the kernel's small text files cheaply. One that is gone or forbidden reads as empty."""

import os

TICK_S = 1 / os.sysconf("SC_CLK_TCK")
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


_CHUNK_BYTES = 16384


def read_bytes(path: str, whole: bool = False, chunk_bytes: int = _CHUNK_BYTES) -> bytes:
    """A file's content. One that lists many records, such as /proc/net/dev, needs `whole`."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        chunks = [os.read(descriptor, chunk_bytes)]
        while chunks[-1] and (whole or len(chunks[-1]) == chunk_bytes):
            chunks.append(os.read(descriptor, chunk_bytes))
        return b"".join(chunks)
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def read_text(path: str) -> str:
    return os.fsdecode(read_bytes(path, whole=True)).strip()


def read_number(path: str) -> int | None:
    text = read_bytes(path).strip()
    return int(text) if text.isdigit() else None


def read_pairs(path: str) -> dict[str, int]:
    """A file of `name number` or `name: number kB` lines."""
    rows = (line.split() for line in read_text(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def field_after(text: bytes, label: bytes) -> bytes:
    """The word that follows `label`, without splitting all of a long file."""
    start = text.find(label)
    words = text[start + len(label) : start + len(label) + 40].split() if start >= 0 else []
    return words[0] if words else b""


def parse_variables(data: bytes) -> dict[str, str]:
    """Entries `NAME=value`, each ended by a zero byte. An empty value counts as none."""
    entries = (os.fsdecode(entry).partition("=") for entry in data.split(b"\0")[:-1])
    return {name: value for name, _, value in entries if value}


def read_vmstat(name: str, proc: str = "/proc") -> int:
    """One of the whole node's counters of memory events, or 0 if the kernel lacks it."""
    return int(field_after(read_bytes(f"{proc}/vmstat", whole=True), f"\n{name} ".encode()) or 0)


def has_seccomp_filter() -> bool:
    """Whether a filter checks this process's system calls. It may kill for one that it forbids."""
    return field_after(read_bytes("/proc/self/status"), b"\nSeccomp:") == b"2"


def read_last_pid(proc: str = "/proc") -> int | None:
    """The id that the kernel last gave to a process or a thread."""
    words = read_bytes(f"{proc}/loadavg").split()
    return int(words[4]) if len(words) > 4 else None
