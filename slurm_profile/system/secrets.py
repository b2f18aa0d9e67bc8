"""Mask the secrets in a command, in the forms in which people write them.

No list of forms is complete. So this is for a user's own recordings, and what others can read has
no arguments at all: see `model/public.py`.
"""

import functools
import os
import re
import shlex
from collections.abc import Mapping

MASK = "***"
# A command with a long list of files is cut here.
MAX_COMMAND_CHARACTERS = 4000

# A name is split into parts: `API_TOKEN_2` and `apiToken2` both have `token`. It names a secret if
# a part ends with one of `_SURE_ENDINGS`, or is one of `_LIKELY_PARTS`. `max_tokens` has neither.
_SURE_ENDINGS = (
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "dbpw",
    "dbpwd",
    "secret",
    "secrets",
    "creds",
    "credential",
    "credentials",
    "authorization",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "licensekey",
    "licencekey",
    "sshpass",
    "cookie",
    "signature",
)
_LIKELY_PARTS = ("key", "pass", "pw", "pwd", "pat", "sig", "auth", "sas", "jwt", "bearer")
# At the end of a name, these say that the value only describes the secret, or where it lies.
_HARMLESS_PARTS = (
    "file",
    "path",
    "dir",
    "folder",
    "name",
    "type",
    "id",
    "ids",
    "len",
    "length",
    "size",
    "limit",
    "count",
    "dim",
    "column",
    "col",
    "field",
    "mode",
    "method",
    "stdin",
    "format",
)
# After these words, or joined to them, `key`, `token` and `pass` do not mean a secret.
_HARMLESS_BEFORE = {
    "key": """sort label batch group groupby index partition primary foreign cache text input output
        target layer obs cluster time image data metric join column feature sample condition
        content prompt answer question monitor mon tur don hoc joc hot""",
    "token": "eos bos pad sep cls mask unk special start stop end max min num n per image next",
    "pass": "low high band by com sur multi single one two first second forward backward num n per",
}
# Options that take a password, but only in these programs.
_PASSWORD_OPTIONS = {
    "-p": ("sshpass", "mongo", "mongosh", "mongodump", "mongorestore", "login", "synapse"),
    "-P": ("zip", "unzip", "ipmitool", "sqlcmd", "mosquitto_pub", "mosquitto_sub"),
    "-a": ("redis-cli",),
    "-w": ("ldapsearch", "ldapmodify", "ldapadd"),
    "-k": ("openssl",),
    "-b": ("curl",),
}
# These programs take a password only as a part of the option, as in `-psecret`.
_JOINED_PASSWORD = ("mysql", "mariadb", "7z", "rar", "unrar", "sshpass", "login")
_LOGIN_OPTIONS = ("--user", "--proxy-user")
# These programs take a user's name with its password after -u or -U.
_LOGIN_CLIENTS = ("curl", "lftp", "smbclient", "smbget", "rpcclient", "svn", "axel")
_ORACLE_CLIENTS = ("sqlplus", "sqlldr", "expdp", "impdp")
# In these programs, `--pwd` names a working folder.
_WITH_PWD_FOLDER = ("apptainer", "singularity")

# Tokens whose prefix names their kind. A word such as `hf_cache_directory` does not match.
_TOKEN = (
    r"(?<![A-Za-z0-9])(?:"
    r"(?:hf|gh[pousr]|npm|gsk)_(?:(?=[a-z]*[A-Z0-9])[A-Za-z0-9]{6,}|[a-z]{16,})(?![A-Za-z0-9/])"
    r"|(?:github_pat_|glpat-|wandb_v1_|xox[abpr]-|pypi-Ag|AIza)[\w-]{6,}|sk-[\w-]{20,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|eyJ[\w-]{8,}\.[\w.-]+)"
)
_VALUE = r"""(?:(?i:bearer|basic|token) +)?(?:"[^"]*"|'[^']*'|[^\s&;"']+)"""
_NAME = r"""(?<![\w.-])([\w.-]{1,80})["']?\]? *(?:=|:(?!//)) *"""
_SHELL_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s;|&()"'])+|[;|&()\n]"""
_HINTS = (
    *_LIKELY_PARTS,
    "token",
    "secret",
    "cred",
    "cookie",
    "alias",
    "@",
    "hook",
    "telegram",
    "login",
    " -",
    "hf_",
    "gh",
    "npm_",
    "gsk_",
    "wandb_",
    "xox",
    "pypi-",
    "aiza",
    "sk-",
    "akia",
    "asia",
    "eyj",
)
_LEAST_SEARCHED = 6
_MOST_DEPTH = 3
_MOST_EARLIER = 6


class Masked:
    """A command and its labels without their secrets. What is hidden in one is in both."""

    def __init__(self, command: list[str], labels: Mapping[str, str] | None = None) -> None:
        self._hidden: set[str] = set()
        labels = labels or {}
        kept = [word[: 2 * MAX_COMMAND_CHARACTERS] for word in _first_words(command)]
        words = self._words(kept, 0)
        texts = {key: self._assignment(key, value) for key, value in labels.items()}
        self.labels = {key: self._without_hidden(text) for key, text in texts.items()}
        words = [self._without_hidden(word) for word in words]
        self.command = _as_typed(words, is_whole=len(kept) == len(command))

    def _hide(self, secret: str) -> str:
        self._hidden.add(secret.strip("\"'"))
        return MASK

    def _without_hidden(self, text: str) -> str:
        if text in self._hidden and text:
            return MASK
        for secret in self._hidden:
            if len(secret) >= _LEAST_SEARCHED:
                text = text.replace(secret, MASK)
        return text

    def _words(self, words: list[str], depth: int) -> list[str]:
        """Mask the words of one command."""
        programs = {os.path.basename(word) for word in words}
        pwd_is_folder = not programs.isdisjoint(_WITH_PWD_FOLDER)
        masked = []
        for index, word in enumerate(words):
            earlier = words[max(index - _MOST_EARLIER, 0) : index]
            before = earlier[-1] if earlier else ""
            if pwd_is_folder and "--pwd" in (before, word[:5]):
                masked.append(word)
            elif _is_secret_by_place(word, earlier, programs):
                masked.append(self._hide(word))
            else:
                masked.append(self._login(word, before, programs) or self._text(word, depth))
        return masked

    def _login(self, word: str, before: str, programs: set[str]) -> str | None:
        """The masked word, if a password is a part of it, as in `-psecret` or `-u me:secret`."""
        pattern = None
        if word.startswith("-p") and any(name.startswith(_JOINED_PASSWORD) for name in programs):
            pattern = r"(-p)(.+)()"
        elif before in _LOGIN_OPTIONS or word.partition("=")[0] in _LOGIN_OPTIONS:
            pattern = r"((?:--[\w-]+=)?[^:%=]*[^\d:%=][^:%=]*[:%])(?!//)(.+)()"
        elif not programs.isdisjoint(_LOGIN_CLIENTS):
            if re.fullmatch(r"-[A-Za-z]*[uU]", before) or re.match(r"-[A-Za-z]*?[uU].", word):
                pattern = r"([^:%,]*[:%,])(.+)()"
        elif not programs.isdisjoint(_ORACLE_CLIENTS):
            pattern = r"([\w=]+/)([^/@]+)(@.*|)"
        found = re.fullmatch(pattern, word, re.DOTALL) if pattern else None
        return found[1] + self._hide(found[2]) + found[3] if found else None

    def _assignment(self, name: str, value: str) -> str:
        if value.startswith(MASK) and value.removeprefix(MASK).isdecimal():
            return value  # A sweep numbers its secret values, to keep their runs apart.
        return self._hide(value) if is_secret(name, value) else self._text(value, 0)

    def _text(self, text: str, depth: int) -> str:
        """Mask the secrets within one word, which may be a URL, a header, JSON or shell code."""
        lower = text.lower()
        if not any(hint in lower for hint in _HINTS):  # Spares most jobs the patterns.
            return text
        name, equals, value = text.partition("=")
        is_script = depth == 0 and re.search(r"\s", value) and not name.startswith("-")
        if equals and re.fullmatch(r"[\w.+-]+", name) and not is_script and is_secret(name, value):
            return f"{name}={self._hide(value)}"
        for pattern in (
            r"(://[^/\s:@]*:|https?://)([^/\s]+)(?=@)",
            r"(://[^/\s:@]*:)(?!\d+/)([^\s@]+)(?=@)",
            r"((?:^|[=\s])[\w.-]+:)([^\s@/:]+)(?=@(?!sha256:)\w)",
            r"""(?i)(\b(?:cookie|authorization): *)([^"'\n]+)""",
            r"""(hooks\.slack\.com/\w+/|/webhook\w*/|api\.telegram\.org/bot)([^\s"']+)""",
            r"(\b(?:echo|printf) +)([^|;&\n]+?)(?= *\|[^|;&\n]*(?:-stdin|--with-token)\b)",
            f"()({_TOKEN})",
        ):
            text = re.sub(pattern, lambda found: found[1] + self._hide(found[2]), text)
        if is_script and re.fullmatch(r"\w+", name) and is_secret(name, value):
            return f"{name}={self._hide(value)}"  # The value may have spaces: all of it goes.
        text = self._named_values(text)
        if depth < _MOST_DEPTH and re.search(r"\s", text):
            return self._script(text, depth + 1)
        return text

    def _named_values(self, text: str) -> str:
        """Mask each `NAME=value` and `name: value` that is a secret's."""
        pieces = []
        done = 0
        for name in re.finditer(_NAME, text):
            value = re.compile(_VALUE).match(text, name.end()) if name.end() > done else None
            if value and is_secret(name[1], value[0].strip("\"'")):
                pieces += [text[done : value.start()], self._hide(value[0])]
                done = value.end()
        return "".join([*pieces, text[done:]])

    def _script(self, text: str, depth: int) -> str:
        """Mask the words of each command in shell code, and leave the rest as it is."""
        commands: list[list[re.Match[str]]] = [[]]
        for found in re.finditer(_SHELL_WORD, text):
            if found[0] in ";|&()\n":
                commands.append([])
            else:
                commands[-1].append(found)
        for command in reversed(commands):
            words = [found[0].strip("\"'") for found in command]
            changes = zip(command, words, self._words(words, depth), strict=True)
            for found, word, masked in reversed(list(changes)):
                if masked != word:
                    text = (
                        text[: found.start()] + found[0].replace(word, masked) + text[found.end() :]
                    )
        return text


def masked_command(command: list[str]) -> str:
    """A command without its secrets, quoted as one could type it."""
    return Masked(command).command


@functools.lru_cache(1024)
def masked_name(name: str) -> str:
    """A job's name without secrets. Slurm takes it from a first word that may be a whole line."""
    return Masked([], {"name": name}).labels["name"]


def is_secret(name: str, value: str) -> bool:
    """Whether an option, a variable or a label with this name and value holds a secret."""
    lower = name.lower()
    if not value or not any(hint in lower for hint in (*_LIKELY_PARTS, *_SURE_ENDINGS, "token")):
        return False
    parts = [part.lower() for part in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    if not parts or parts[-1] in _HARMLESS_PARTS or name == "--signature":
        return False
    if any(part.endswith(_SURE_ENDINGS) for part in parts):
        return True
    places = [index for index in range(len(parts)) if _is_likely_part(parts, index)]
    if not places:
        return False
    # `--pass 2` and `token_budget=4096` are settings, and `PWD` is a folder.
    digits = 3 if places[-1] == len(parts) - 1 else 9
    if re.fullmatch(rf"(?i)-?\d{{1,{digits}}}([.,]\d+)?(e-?\d)?|true|false|none", value):
        return False
    return not (parts == ["pwd"] and value.startswith(("/", "./", "~/", "$")))


def _is_likely_part(parts: list[str], index: int) -> bool:
    """Whether a part of a name suggests a secret.

    `key` does in `api_key` and `WANDBKEY`, and does not in `sort_key` and `monkey`.
    """
    part = parts[index]
    if part == "keys":
        return index > 0 and parts[index - 1] in ("api", "access")
    for word, harmless in _HARMLESS_BEFORE.items():
        if part.endswith(word):
            before = part.removesuffix(word) or (parts[index - 1] if index else "")
            return before not in harmless.split()
    return part in _LIKELY_PARTS


def _is_secret_by_place(word: str, earlier: list[str], programs: set[str]) -> bool:
    """Whether the `earlier` words, in a command with these programs, make `word` a secret."""
    before = earlier[-1] if earlier else ""
    is_value = before.startswith("-") and "=" not in before and not word.startswith("--")
    takes_password = not programs.isdisjoint(_PASSWORD_OPTIONS.get(before, ()))
    if is_value and (takes_password or is_secret(before, word)):
        return True
    if word.startswith("-"):
        return False
    if before == "login" or ("wandb" in programs and "login" in earlier and before != "--host"):
        return True
    if "mc" in programs and "alias" in earlier and "://" in "".join(earlier[-2:]):
        return True
    # As in `aws configure set aws_secret_access_key VALUE`, and `--param api_key VALUE`.
    is_set = not {"set", "config", "setenv"}.isdisjoint(earlier[-3:-1])
    is_name = before.lower() == "password" or (before.isidentifier() and "_" in before)
    return (is_set or is_name) and is_secret(before, word)


def _first_words(command: list[str]) -> list[str]:
    """The first words of a command, as many as a recording could keep."""
    room = MAX_COMMAND_CHARACTERS
    for count, word in enumerate(command):
        if room < 0:
            return command[:count]
        room -= len(word) + 1
    return command


def _as_typed(words: list[str], is_whole: bool) -> str:
    quoted = []
    room = MAX_COMMAND_CHARACTERS
    for word in words:
        quoted.append(shlex.quote(word[:room]))
        room -= max(len(word), len(quoted[-1])) + 1
        if room < 0:
            return " ".join([*quoted, "…"])
    return " ".join(quoted if is_whole else [*quoted, "…"])
