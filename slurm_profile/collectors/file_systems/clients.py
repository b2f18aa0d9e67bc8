"""What a node's NFS and Lustre clients have counted, for all of its jobs together."""

from slurm_profile.collectors.base import Reading

_NFS_DATA = {"READ", "WRITE", "COMMIT", "READ_PLUS"}
# These keep a session alive, or ask about the whole file system.
_NFS_UPKEEP = {"NULL", "RENEW", "SEQUENCE", "FSSTAT", "FSINFO", "STATFS", "PATHCONF"}
_LUSTRE_METADATA = {
    "open",
    "close",
    "getattr",
    "setattr",
    "truncate",
    "readdir",
    "create",
    "mknod",
    "link",
    "unlink",
    "symlink",
    "mkdir",
    "rmdir",
    "rename",
    "getxattr",
    "setxattr",
    "listxattr",
    "removexattr",
}


def parse_nfs(mountstats: str) -> dict[str, Reading]:
    """The NFS client's counters by source, such as `server:/home`, which its mounts share."""
    found: dict[str, Reading] = {}
    for block in f"\n{mountstats}".split("\ndevice ")[1:]:
        head, _, rest = block.partition("\n")
        figures, _, operations = rest.partition("per-op statistics")
        sizes = figures.partition("\tbytes:")[2].split()[:6]
        if " with fstype nfs" in head and len(sizes) == 6:
            # The fifth and the sixth are what went to and from the server, past the node's cache.
            reading = {
                "client_read_bytes": float(sizes[4]),
                "client_written_bytes": float(sizes[5]),
            }
            source = head.partition(" ")[0].replace("\\040", " ")
            found[source] = reading | _nfs_operations(operations)
    return found


def _nfs_operations(text: str) -> Reading:
    """Add up the lines of operations. Each has their count first, and their time in ms eighth."""
    kinds = ("data", "metadata")
    reading = {f"{kind}_{what}": 0.0 for kind in kinds for what in ("operations", "wait_s")}
    for name, _, rest in (line.strip().partition(":") for line in text.splitlines()):
        if len(numbers := rest.split()) >= 8 and name not in _NFS_UPKEEP:
            kind = "data" if name in _NFS_DATA else "metadata"
            reading[f"{kind}_operations"] += int(numbers[0])
            reading[f"{kind}_wait_s"] += int(numbers[7]) / 1e3
    return reading


def parse_lustre(stats: dict[str, str]) -> dict[str, Reading]:
    """Lustre's counters by file system, from the text of each mount's counters."""
    found: dict[str, Reading] = {}
    for mount, text in stats.items():
        sums = found.setdefault(mount.rpartition("-")[0], {})
        for name, value in _lustre_figures(text).items():
            sums[name] = sums.get(name, 0) + value
    return found


def _lustre_figures(text: str) -> Reading:
    """A line is `name N samples [unit]`, and may go on with the least, the most and the sum."""
    names = ("client_read_bytes", "client_written_bytes", "data_operations", "metadata_operations")
    reading = dict.fromkeys(names, 0.0)
    for words in map(str.split, text.splitlines()):
        if len(words) < 4 or words[2] != "samples":
            continue
        name, count, _, unit, *rest = words
        total = float(rest[2]) if rest[2:] else 0.0
        if name in ("read_bytes", "write_bytes"):
            metric = "client_read_bytes" if name == "read_bytes" else "client_written_bytes"
            reading[metric] += total
            reading["data_operations"] += int(count)
        elif name in _LUSTRE_METADATA:
            reading["metadata_operations"] += int(count)
        # Older releases count operations, and do not time them.
        if unit.startswith("[usec") and (name in _LUSTRE_METADATA or name in ("read", "write")):
            wait = "metadata_wait_s" if name in _LUSTRE_METADATA else "data_wait_s"
            reading[wait] = reading.get(wait, 0) + total / 1e6
    if any(name.endswith("_wait_s") for name in reading):
        return {"metadata_wait_s": 0.0, "data_wait_s": 0.0} | reading
    return reading
