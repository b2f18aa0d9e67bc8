"""The table `[notify]` of the site's settings."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from slurm_profile.errors import ProfjobError
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm.config.capacity import read_capacity

CPUS = "cpus"
GPUS = "gpus"
_BUILT_IN: dict[str, dict[str, Any]] = {
    "idle_gpus": {"idle": GPUS, "below": 0.02, "minutes": 60},
    "idle_cpus": {"idle": CPUS, "below": 0.05, "minutes": 120},
}


class Exempt(NamedTuple):
    users: Sequence[str] = ()
    accounts: Sequence[str] = ()
    partitions: Sequence[str] = ()

    def covers(self, user: str | None, account: str | None, partition: str | None) -> bool:
        return user in self.users or account in self.accounts or partition in self.partitions


class Rule(NamedTuple):
    """Warn of a job that has used less than `below` of its cores or GPUs for so many `minutes`."""

    name: str
    idle: str
    exempt: Exempt
    below: float
    minutes: float
    repeat_hours: float = 24
    cancel_after_minutes: float | None = None
    partitions: Sequence[str] = ()
    text: str = ""


class Policy(NamedTuple):
    """What the site wants sent.

    Of the `rules`, those about GPUs come first, led by any that cancel.
    """

    rules: list[Rule]
    exempt: Exempt
    digests: bool = True
    digest_core_hours: float = 1
    text: str = ""


def policy_of(settings: Settings) -> Policy:
    """Read and check the table `[notify]`. Raises ProfjobError."""
    if settings.warnings:  # A misspelt exemption that is passed over could cost a job.
        raise ProfjobError(f"{settings.warnings[0].replace('ignoring ', '')}\nNothing was sent.")
    table = dict(settings.notify)
    given = table.pop("rules", {})
    exempt = _exempt(table, Exempt())
    # A site's own rule takes the place of the built-in one about the same thing.
    own = {values.get("idle") for name, values in given.items() if name not in _BUILT_IN}
    usual = {name: values for name, values in _BUILT_IN.items() if values["idle"] not in own}
    rules = [
        _rule(name, values, exempt)
        for name, values in (usual | given).items()
        if values.get("enabled", True)
    ]
    rules.sort(key=lambda rule: (rule.idle != GPUS, rule.cancel_after_minutes is None))
    named = {name for rule in rules for name in (*rule.partitions, *rule.exempt.partitions)}
    cluster = read_capacity() if named else None
    if cluster and (unknown := named - cluster.partitions):
        raise ProfjobError(
            f"[notify] names the partition `{min(unknown)}`, which has no nodes\nNothing was sent."
        )
    table["text"] = " ".join(table.get("text", "").split())
    return Policy(rules, exempt, **table)


def _rule(name: str, given: Mapping[str, Any], exempt: Exempt) -> Rule:
    idle = given.get("idle") or _BUILT_IN.get(name, {}).get("idle")
    where = f"[notify.rules.{name}]"
    if idle is None:
        raise ProfjobError(f'{where} needs `idle = "cpus"` or `idle = "gpus"`')
    values = _BUILT_IN[f"idle_{idle}"] | dict(given)
    values.pop("enabled", None)
    rule = Rule(name, exempt=_exempt(values, exempt), **values)
    if rule.cancel_after_minutes is not None and rule.idle != GPUS:
        raise ProfjobError(f"{where}: only a rule about GPUs may have `cancel_after_minutes`")
    for key in ("below", "minutes", "repeat_hours", "cancel_after_minutes"):
        if getattr(rule, key) == 0:
            raise ProfjobError(f"{where}: `{key}` must be above 0, or be left out")
    return rule


def _exempt(table: dict[str, Any], others: Exempt) -> Exempt:
    """Take the `exempt_` keys out of `table`, and add their names to `others`."""
    return Exempt(*([*old, *table.pop(f"exempt_{n}", ())] for n, old in others._asdict().items()))
