"""Why a job failed, in words."""

from typing import NamedTuple

from slurm_profile.model.failure_cause import FailureCause
from slurm_profile.settings.failures import OwnFailures, cause_rules, rules_of
from slurm_profile.text.words import as_code

_UNKNOWN_FIX = "The end of its output says more."


class CauseWords(NamedTuple):
    """`clause` fits a mail's subject."""

    clause: str
    fix: str


def words_for(cause: FailureCause, own: OwnFailures) -> CauseWords:
    """The words of the table with the cause's kind and detail, or else of one with its kind."""
    rules = [rule for rule in cause_rules(rules_of(own)) if rule.kind == cause.kind]
    exact = [rule for rule in rules if rule.detail and rule.detail == cause.detail]
    general = [rule for rule in rules if not rule.detail]
    fix = next((rule.fix for rule in (*exact, *general) if rule.fix), _UNKNOWN_FIX)
    if summary := next((rule.summary for rule in exact if rule.summary), None):
        return CauseWords(summary, fix)
    named = f"its output shows the error {as_code(cause.kind)}"
    summary = next((rule.summary for rule in general if rule.summary), named)
    return CauseWords(f"{summary} ({as_code(cause.detail)})" if cause.detail else summary, fix)
