"""The patterns and the words for the causes of failure: the packaged ones, and a site's own."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# The tables `[failures.NAME]` of the settings.
OwnFailures = Mapping[str, Mapping[str, Any]]

# These tables sort the lines that name no cause.
BLOCKS, IGNORED, CLOSING, WARNINGS, ERRORS = "blocks", "ignored", "closing", "warnings", "errors"
_LINE_TABLES = (BLOCKS, IGNORED, CLOSING, WARNINGS, ERRORS)


class Rule(NamedTuple):
    """One table. docs/reference/failures.md explains its keys."""

    kind: str
    patterns: Sequence[str] = ()
    detail: str | None = None
    summary: str | None = None
    fix: str | None = None
    lines_after: int = 0
    is_consequence: bool = False


Rules = Mapping[str, Rule]


def rules_of(own: OwnFailures) -> Rules:
    """All tables by their names. A site's new ones come first, since they are the more exact."""
    packaged = _packaged()
    rules = {}
    for name in [*(name for name in own if name not in packaged), *packaged]:
        usual, added = packaged.get(name, {}), own.get(name, {})
        patterns = [*added.get("patterns", ()), *usual.get("patterns", ())]
        rules[name] = Rule(**{"kind": name, **usual, **added, "patterns": patterns})
    return rules


def cause_rules(rules: Rules) -> list[Rule]:
    return [rule for name, rule in rules.items() if name not in _LINE_TABLES]


@functools.cache
def _packaged() -> dict[str, Any]:
    import tomllib

    with open(os.path.join(os.path.dirname(__file__), "failures.toml"), "rb") as file:
        return tomllib.load(file)
