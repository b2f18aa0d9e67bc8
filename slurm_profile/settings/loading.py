"""Settings: the site's file, then the user's, then the one in PROFJOB_CONFIG."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.settings.thresholds import Thresholds
from slurm_profile.text.words import listed

SITE_FILE = "/etc/profjob.toml"
SITE_CALIBRATION = "/etc/profjob-calibration.json"
_OWN_FILE = "~/.config/profjob.toml"
_DEFAULT_STORE = "~/.local/share/profjob"
# Far above any real settings file; stops a wrong path from being read whole.
MAX_FILE_BYTES = 1 << 20
# What a word processor, or a copy from a web page, makes of spaces and quotation marks.
_TYPESET = str.maketrans("\u00a0\u201c\u201d\u201e\u2018\u2019", ' """\'\'', "\u200b")


class Prices(NamedTuple):
    """What an hour on a partition costs. Every price that is given is charged."""

    node_hour: float | None = None
    cpu_hour: float | None = None
    gpu_hour: float | None = None
    gb_hour: float | None = None


class Mail(NamedTuple):
    """The table `[mail]`. Without a `host`, mail goes through `sendmail`."""

    host: str | None = None
    port: int = 25
    sender: str | None = None
    domain: str | None = None
    starttls: bool | None = None
    ca_file: str | None = None
    user: str | None = None
    password: str | None = None
    password_file: str | None = None
    sendmail: str | None = None
    timeout_s: float = 20
    retry_hours: float = 24
    output_lines: int = 0
    keep_arguments: bool = False


ALL_JOBS = "all"
OPT_IN = "opt-in"


class Site(NamedTuple):
    """The table `[site]`: recording for the whole cluster, which is off without a `store`."""

    store: str | None = None
    spool: str = "/var/spool/profjob"
    admin_group: str | None = None
    record: str = ALL_JOBS
    partitions: Sequence[str] = ()
    keep_days: float | None = None
    previous_prolog: Sequence[str] = ()
    previous_epilog: Sequence[str] = ()
    previous_mail: Sequence[str] = ()
    profile: bool = False
    pack_days: float = 7
    counters: bool = False
    keep_arguments: bool = False

    def records(self, partition: str | None, opted_in: bool) -> bool:
        listed = not self.partitions or partition in self.partitions
        return opted_in or (self.record == ALL_JOBS and listed)


class Findings(NamedTuple):
    """The table `[findings]`. In `docs`, a web address, `{id}` stands for a finding's id."""

    docs: str | None = None
    off: Sequence[str] = ()


class Portal(NamedTuple):
    """The table `[portal]`: where users find `profjob serve`, and how its proxy names them."""

    url: str | None = None
    user_header: str = "X-Remote-User"


class Carbon(NamedTuple):
    """The table `[carbon]`. `pue` is the building's energy divided by that of its computers."""

    grams_per_kwh: float | None = None
    pue: float = 1

    def grams(self, energy_j: float | None) -> float | None:
        if energy_j is None or self.grams_per_kwh is None:
            return None
        return energy_j / 3.6e6 * self.pue * self.grams_per_kwh


class Settings(NamedTuple):
    store: str
    spool: str | None
    currency: str
    prices: dict[str, Prices]
    warnings: tuple[str, ...] = ()
    mail: Mail = Mail()
    site: Site = Site()
    findings: Findings = Findings()
    thresholds: Thresholds = Thresholds()
    calibration: str = SITE_CALIBRATION
    threads_per_core: Mapping[str, int] = {}
    profile: bool = True
    progress: Mapping[str, Mapping[str, Any]] = {}
    notify: Mapping[str, Any] = {}
    portal: Portal = Portal()
    counters: bool = False
    carbon: Carbon = Carbon()
    failures: Mapping[str, Mapping[str, Any]] = {}


# Kinds of value that a type alone does not describe. `_WANTED` says what each allows.
_LINK = "link"
_SHARE = "share"
_COUNT = "count"
_LINES = "lines"
_PUE = "pue"
_PATTERNS = "patterns"

_THREADS = "threads_per_core"
_EXEMPT: dict[str, Any] = {f"exempt_{name}": list for name in ("users", "accounts", "partitions")}
# A key's type, the words that it may be, or the keys of its table. "*" stands for any name.
_KEYS: dict[str, Any] = {
    "store": str,
    "spool": str,
    "currency": str,
    "calibration": str,
    "profile": bool,
    "counters": bool,
    "carbon": {"grams_per_kwh": float, "pue": _PUE},
    "progress": {"*": {"relative": bool, "*": str}},
    "failures": {
        "*": dict.fromkeys(("kind", "detail", "summary", "fix"), str)
        | {"patterns": _PATTERNS, "lines_after": _LINES, "is_consequence": bool}
    },
    "findings": {"docs": _LINK, "off": list},
    "portal": {"url": _LINK, "user_header": str},
    "thresholds": {n: _SHARE if n.endswith("_share") else float for n in Thresholds._fields},
    "partitions": {"*": dict.fromkeys(Prices._fields, float) | {_THREADS: _COUNT}},
    "mail": dict.fromkeys(Mail._fields, str)
    | {"port": int, "starttls": bool, "timeout_s": float, "retry_hours": float}
    | {"output_lines": _LINES, "keep_arguments": bool},
    "site": dict.fromkeys(Site._fields, list)
    | dict.fromkeys(("store", "spool", "admin_group"), str)
    | {"record": (ALL_JOBS, OPT_IN), "keep_days": float, "pack_days": float}
    | {"profile": bool, "counters": bool, "keep_arguments": bool},
    "notify": {
        **_EXEMPT,
        "digests": bool,
        "digest_core_hours": float,
        "text": str,
        "rules": {
            "*": _EXEMPT
            | dict.fromkeys(("minutes", "repeat_hours", "cancel_after_minutes"), float)
            | {"idle": ("cpus", "gpus"), "below": _SHARE, "partitions": list, "text": str}
            | {"enabled": bool}
        },
    },
}
_WANTED = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number, 0 or more",
    bool: "true or false",
    _LINK: 'a web address, such as "https://hpc.example.org/advice#{id}"',
    _COUNT: "a whole number from 1 to 8",
    _PUE: "a number from 1 to 10, such as 1.2",
    _LINES: "a whole number from 0 to 200",
    _PATTERNS: "a list of regular expressions, such as ['^No licence for (?P<detail>\\w+)']",
    _SHARE: "a share from 0 to 1",
    list: 'a list, such as ["a", "b"]',
}


def load_settings(tolerant: bool = False) -> Settings:
    """Read the settings. A broken file is an error, or if `tolerant` is skipped with a warning."""
    own = [] if _lacks_home(_OWN_FILE) else [os.path.expanduser(_OWN_FILE)]
    usual = filter(os.path.exists, (SITE_FILE, *own))
    paths = [*usual, *filter(None, [os.environ.get("PROFJOB_CONFIG")])]
    return _load(paths, tolerant, os.environ.get("PROFJOB_HOME"))


def load_site_settings(path: str) -> Settings:
    """Read only the file `path`, for programs that run as root or Slurm and may have no home."""
    return _load([path], False, os.path.join(os.devnull, "home") if _lacks_home("~") else None)


def _load(paths: list[str], tolerant: bool, home: str | None) -> Settings:
    values: dict[str, Any] = {}
    warnings: list[str] = []
    for path in paths:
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
    store = home or values.get("store") or _DEFAULT_STORE
    if _lacks_home(store):
        raise ProfjobError(f"there is no home folder for {store}; set PROFJOB_HOME to a folder")
    spool = values.get("spool")
    partitions = values.get("partitions", {})
    threads = {name: p.pop(_THREADS) for name, p in partitions.items() if _THREADS in p}
    return Settings(
        store=_full_path(store),
        spool=_full_path(spool) if spool and not _lacks_home(spool) else None,
        currency=values.get("currency", "USD"),
        prices={name: Prices(**p) for name, p in partitions.items() if p},
        threads_per_core=threads,
        profile=values.get("profile", True),
        progress=values.get("progress", {}),
        failures=values.get("failures", {}),
        notify=values.get("notify", {}),
        warnings=tuple(warnings),
        mail=Mail(**values.get("mail", {})),
        site=Site(**values.get("site", {})),
        counters=values.get("counters", False),
        carbon=Carbon(**values.get("carbon", {})),
        portal=Portal(**values.get("portal", {})),
        findings=Findings(**values.get("findings", {})),
        thresholds=Thresholds(**values.get("thresholds", {})),
        calibration=_full_path(values.get("calibration") or SITE_CALIBRATION),
    )


def _lacks_home(path: str) -> bool:
    """Whether a path needs a home folder that this user lacks.

    `~` stays unexpanded for a user who has neither HOME nor an entry in the passwd database.
    """
    if os.environ.get("HOME") != "":
        path = os.path.expanduser(os.path.expandvars(path))
    return path.startswith(("~", "$HOME", "${HOME}"))


def _full_path(path: str) -> str:
    return os.path.abspath(os.path.expanduser(os.path.expandvars(path)))


def _parse(path: str) -> dict[str, Any]:
    import tomllib  # Only jobs that have a settings file pay for it.

    return tomllib.loads(settings_text(path))


def settings_text(path: str) -> str:
    """The file's text, however it was saved."""
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError("larger than 1 MiB, so it is not a settings file")
    try:
        # Every job reads the settings, so plain UTF-8 must not load the decoding library.
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = _decoded(data)
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    plain = text.translate(_TYPESET)
    return plain if plain != text and _parsed(text) is None else text


def _decoded(data: bytes) -> str:
    """The text of a settings file that is not UTF-8. Raises ValueError."""
    from slurm_profile.text.decoding import encoding_of

    as_utf_8 = data.decode("utf-8-sig", "replace")
    values = _parsed(as_utf_8)
    if values is not None and "\ufffd" not in repr(values):
        return as_utf_8  # Only its comments have other bytes.
    for number, line in enumerate(as_utf_8.splitlines(), 1):
        # A path that was misread would send the recordings to another folder.
        if "\ufffd" in line and line.partition("=")[0].strip() in ("store", "spool"):
            raise ValueError(f"line {number}: it is not UTF-8; save it as UTF-8")
    return data.decode(encoding_of(data))


def _parsed(text: str) -> dict[str, Any] | None:
    import tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None


def _prune(table: dict[str, Any], keys: dict[str, Any], prefix: str) -> list[str]:
    """Check the types in `table`, and take out and name the keys that mean nothing."""
    unknown = []
    for key, value in list(table.items()):
        name = prefix + key
        kind = keys.get(key, keys.get("*"))
        if kind is None:
            unknown.append(f"`{name}`")
            del table[key]
        elif isinstance(kind, dict):
            if not isinstance(value, dict):
                raise ValueError(f"`{name}` must be a table, written [{name}]")
            unknown += _prune(value, kind, name + ".")
        elif not _fits(value, kind):
            wanted = _WANTED.get(kind) or " or ".join(f'"{word}"' for word in kind)
            raise ValueError(f"`{name}` must be {wanted}, not {value!r}")
    return unknown


def _is_text(value: Any) -> bool:
    return type(value) is str and "\0" not in value


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


def _is_pattern(value: Any) -> bool:
    try:
        return _is_text(value) and re.compile(value).search("") is None
    except (re.error, OverflowError):
        return False


# Whether a value is allowed, for each kind in `_WANTED`.
_TESTS: dict[Any, Callable[[Any], bool]] = {
    str: _is_text,
    int: lambda value: type(value) is int,
    float: _is_amount,
    bool: lambda value: type(value) is bool,
    _LINK: lambda value: _is_text(value) and value.startswith(("https://", "http://")),
    _COUNT: lambda value: type(value) is int and 1 <= value <= 8,
    _PUE: lambda value: _is_amount(value) and 1 <= value <= 10,
    _LINES: lambda value: type(value) is int and 0 <= value <= 200,
    _PATTERNS: lambda value: type(value) is list and all(map(_is_pattern, value)),
    _SHARE: lambda value: _is_amount(value) and value <= 1,
    list: lambda value: type(value) is list and all(map(_is_text, value)),
}


def _fits(value: Any, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return value in kind
    return _TESTS[kind](value)


def _overlay(base: dict[str, Any], top: dict[str, Any]) -> None:
    for key, value in top.items():
        if isinstance(value, dict):
            _overlay(base.setdefault(key, {}), value)
        else:
            base[key] = value
