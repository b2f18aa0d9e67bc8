"""Read the profiles that a user runs Snakemake with, so that new requests can go into them.

Snakemake takes each top-level key from one profile alone, and uses one workflow profile. So a
profile with nothing but new requests would hide the user's partitions and GPUs.
"""

import glob
import os
import re
from typing import Any, NamedTuple

import yaml

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.text.words import printable

THREADS, RESOURCES = "set-threads", "set-resources"
_GLOBAL_FOLDERS = ("", "~/.config/snakemake", "/etc/xdg/snakemake")
_WORKFLOW_FOLDERS = ("profiles", "workflow/profiles")
_RULE_FILES = ("[Ss]nakefile", "workflow/[Ss]nakefile", "rules/*.smk", "workflow/rules/*.smk")
_FILE_NAME = r"(?:profile|config)(?:\.v(\d+)\+)?\.yaml"


class OwnProfile(NamedTuple):
    """What a new workflow profile must keep, and the `files` that it is from."""

    values: dict[str, Any]
    files: list[str]
    grows_on_retry: bool


def read_own_profile(profiles: list[str], workflow_profile: str | None) -> OwnProfile:
    """The arguments are those of Snakemake's `--profile` and `--workflow-profile`."""
    names = profiles or filter(None, [os.environ.get("SNAKEMAKE_PROFILE")])
    files = [_found(name, _GLOBAL_FOLDERS) for name in names if name != "none"]
    values: dict[str, Any] = {}
    for file in files:  # Their other keys still count, since the user goes on naming them.
        values |= {key: each for key, each in _read(file).items() if key in (THREADS, RESOURCES)}
    if own := _workflow_file(workflow_profile):
        values |= _read(own)
        files.append(own)
    try:
        values[THREADS] = _as_table(values.get(THREADS))
        values[RESOURCES] = _by_rule(values.get(RESOURCES))
    except (TypeError, ValueError) as error:
        raise ProfjobError(
            f"can't read `{THREADS}` or `{RESOURCES}` in {printable(', '.join(files))}\n"
            "Check that Snakemake accepts them."
        ) from error
    rule_files = [path for pattern in _RULE_FILES for path in glob.glob(pattern)]
    grows = any(re.search(r"\battempt\b", _text(path)) for path in (*files, *rule_files))
    return OwnProfile(values, files, grows)


def _workflow_file(name: str | None) -> str | None:
    if name is None:
        return _search("default", _WORKFLOW_FOLDERS)
    return None if name == "none" else _found(name, ("", *_WORKFLOW_FOLDERS))


def _found(name: str, folders: tuple[str, ...]) -> str:
    if file := _search(name, folders):
        return file
    raise ProfjobError(
        f"no Snakemake profile {printable(name)}\nName its folder or file, as you do to Snakemake."
    )


def _search(name: str, folders: tuple[str, ...]) -> str | None:
    """A profile's file. Of those for several versions of Snakemake, it is the newest one's."""
    for path in (os.path.join(os.path.expanduser(folder), name) for folder in folders):
        if os.path.isfile(path):
            return path
        found = (re.fullmatch(_FILE_NAME, each) for each in glob.glob("*.yaml", root_dir=path))
        if newest := max(filter(None, found), key=lambda each: int(each[1] or 0), default=None):
            return os.path.join(path, newest[0])
    return None


def _text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError as error:
        raise ProfjobError(f"cannot read {printable(path)}: {cause(error)}") from error


def _read(path: str) -> dict[str, Any]:
    way_out = "For only the new values, add `--profile none --workflow-profile none`."
    try:
        values = yaml.safe_load(_text(path))
    except yaml.YAMLError as error:
        raise ProfjobError(f"{printable(path)} is not valid YAML\n{way_out}") from error
    if not isinstance(values, dict) or values.get("__use_yte__"):
        raise ProfjobError(f"{printable(path)} is empty, or is not a plain profile\n{way_out}")
    return {key: _anchored(value, os.path.dirname(path)) for key, value in values.items()}


def _anchored(value: Any, folder: str) -> Any:
    """Snakemake takes a value that names a file in the profile's folder for that file."""
    if isinstance(value, str) and value and os.path.exists(os.path.join(folder, value)):
        return os.path.abspath(os.path.join(folder, value))
    return value


def _as_table(entries: Any) -> dict[str, Any]:
    """A table, which older profiles write as a list of `KEY=VALUE`."""
    if isinstance(entries, list):
        return dict(str(entry).split("=", 1) for entry in entries)
    return dict(entries or {})


def _by_rule(entries: Any) -> dict[str, dict[str, Any]]:
    if not isinstance(entries, list):
        return {rule: dict(table) for rule, table in _as_table(entries).items()}
    rules: dict[str, dict[str, Any]] = {}
    for key, value in _as_table(entries).items():
        rule, resource = key.split(":", 1)
        rules.setdefault(rule, {})[resource] = int(value) if value.isdecimal() else value
    return rules
