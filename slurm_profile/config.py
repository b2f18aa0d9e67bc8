"""Settings: the site's file, then the user's, then the one in PROFJOB_CONFIG."""

import math
import os
from typing import Any, NamedTuple

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.text import listed

SITE_FILE = "/etc/profjob.toml"
# Far above any real settings file; stops a wrong path from being read whole.
MAX_FILE_BYTES = 1 << 20


class Prices(NamedTuple):
    """What an hour on a partition costs. Every price that is given is charged."""

    node_hour: float | None = None
    cpu_hour: float | None = None
    gpu_hour: float | None = None
    gb_hour: float | None = None


class Settings(NamedTuple):
    store: str
    spool: str | None
    currency: str
    prices: dict[str, Prices]
    warnings: tuple[str, ...] = ()


# A key's type, or the keys of its table. "*" stands for any name.
_KEYS: dict[str, Any] = {
    "store": str,
    "spool": str,
    "currency": str,
    "partitions": {"*": dict.fromkeys(Prices._fields, float)},
    "mail": {"host": str, "port": int, "sender": str},
}
_WANTED = {str: "text in quotes", int: "a whole number", float: "a number, 0 or more"}


def load_settings(tolerant: bool = False) -> Settings:
    """Read the settings. A broken file is an error, or if `tolerant` is skipped with a warning."""
    values: dict[str, Any] = {}
    warnings: list[str] = []
    chosen = os.environ.get("PROFJOB_CONFIG")
    for path in filter(None, (SITE_FILE, os.path.expanduser("~/.config/profjob.toml"), chosen)):
        if path != chosen and not os.path.exists(path):
            continue
        try:
            table = _parse(path)
            if unknown := _prune(table, _KEYS, ""):
                warnings.append(f"settings file {path}: ignoring unknown {listed(unknown)}")
        except (OSError, ValueError, RecursionError) as error:
            message = f"settings file {path}: {cause(error)}"
            if not tolerant:
                raise ProfjobError(message) from error
            warnings.append(f"{message}; going on without it")
        else:
            _overlay(values, table)
    store = os.environ.get("PROFJOB_HOME") or values.get("store") or "~/.local/share/profjob"
    return Settings(
        store=_full_path(store),
        spool=_full_path(values["spool"]) if values.get("spool") else None,
        currency=values.get("currency", "USD"),
        prices={name: Prices(**p) for name, p in values.get("partitions", {}).items() if p},
        warnings=tuple(warnings),
    )


def _full_path(path: str) -> str:
    return os.path.abspath(os.path.expanduser(os.path.expandvars(path)))


def _parse(path: str) -> dict[str, Any]:
    import tomllib  # Only jobs that have a settings file pay for it.

    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError("larger than 1 MiB, so it is not a settings file")
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))


def _prune(table: dict[str, Any], keys: dict[str, Any], prefix: str) -> list[str]:
    """Check the types in `table`, and take out and name the keys that mean nothing."""
    unknown = []
    for key, value in list(table.items()):
        name, kind = prefix + key, keys.get(key, keys.get("*"))
        if kind is None:
            unknown.append(f"`{name}`")
            del table[key]
        elif isinstance(kind, dict):
            if not isinstance(value, dict):
                raise ValueError(f"`{name}` must be a table, written [{name}]")
            unknown += _prune(value, kind, name + ".")
        elif not _fits(value, kind):
            raise ValueError(f"`{name}` must be {_WANTED[kind]}, not {value!r}")
    return unknown


def _fits(value: Any, kind: type) -> bool:
    if kind is float:
        return type(value) in (int, float) and 0 <= value < math.inf
    return type(value) is kind and "\0" not in str(value)


def _overlay(base: dict[str, Any], top: dict[str, Any]) -> None:
    for key, value in top.items():
        if isinstance(value, dict):
            _overlay(base.setdefault(key, {}), value)
        else:
            base[key] = value
