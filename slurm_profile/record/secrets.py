"""Keep secrets out of recordings: an allow-list for the environment, and masks for arguments."""

import re
import shlex
from collections.abc import Mapping

from slurm_profile.system.gpu_vendors import VISIBLE_VARIABLES

MASK = "***"
ALLOWED_VARIABLES = (
    "OMP_NUM_THREADS",
    "OMP_PROC_BIND",
    "OMP_PLACES",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    *VISIBLE_VARIABLES,
    "CONDA_DEFAULT_ENV",
    "VIRTUAL_ENV",
)
# A command with a long list of files is cut here.
MAX_COMMAND_CHARACTERS = 4000

# `max_tokens` and `tokenizer` are no secrets; `hf_token`, `apiKey` and `PGPASSWORD` are.
_SECRET_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credentials?|authorization"
    r"|(?:api|access|secret|private|licen[sc]e)[-_]?key|(?<![a-z])(?:pass|pwd|auth)|[-_]key)"
)
_VALUE = r"""(?:(?:bearer|basic|token) +)?(?:"[^"]*"|'[^']*'|[^\s&;]+)"""
_HINTS = ("token", "secret", "pass", "credential", "auth", "key", "pwd", "@")


def is_secret_name(name: str) -> bool:
    return _may_hold_secret(name) and bool(re.search(f"(?i){_SECRET_NAME}$", name))


def masked(text: str) -> str:
    """Mask `NAME=value`, `name: value`, `--name value` and the password in a URL."""
    if not _may_hold_secret(text):
        return text
    name, equals, _ = text.partition("=")
    if equals and " " not in name and "?" not in name and is_secret_name(name):
        return f"{name}={MASK}"
    text = re.sub(r"(://[^/\s:@]*:|https?://)[^/\s]+@", rf"\1{MASK}@", text)
    text = re.sub(rf"""(?i)({_SECRET_NAME}["']? *[=:] *){_VALUE}""", rf"\1{MASK}", text)
    return re.sub(rf"(?i)((?<!\S)-[\w-]{{0,40}}?{_SECRET_NAME} +){_VALUE}", rf"\1{MASK}", text)


def masked_command(command: list[str]) -> str:
    """The command as one could type it."""
    words: list[str] = []
    room = MAX_COMMAND_CHARACTERS
    for before, word in zip(["", *command], command, strict=False):
        follows_name = before.startswith("-") and "=" not in before and is_secret_name(before)
        word = MASK if follows_name else masked(word[: 2 * MAX_COMMAND_CHARACTERS])
        words.append(shlex.quote(word[:room]))
        room -= max(len(word), len(words[-1])) + 1
        if room < 0:
            return " ".join([*words, "…"])
    return " ".join(words)


def masked_labels(labels: dict[str, str]) -> dict[str, str]:
    return {key: MASK if is_secret_name(key) else masked(value) for key, value in labels.items()}


def allowed_environment(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[name] for name in ALLOWED_VARIABLES if name in environment}


def _may_hold_secret(text: str) -> bool:
    """Spares most jobs the compiling of the patterns."""
    lower = text.lower()
    return any(hint in lower for hint in _HINTS)
