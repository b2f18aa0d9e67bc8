"""Who is looking, and whose jobs they may see."""

import grp
import os
import pwd
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slurm_profile.query.tables.columns import among


class Viewer(NamedTuple):
    """A user of the portal, and the `accounts` that they coordinate."""

    name: str
    sees_all: bool = False
    accounts: Sequence[str] = ()

    @property
    def condition(self) -> str:
        """The condition, in SQL, that they may see a job."""
        own = f"""{among('"user"', [self.name])} OR {among("account", self.accounts)}"""
        return "true" if self.sees_all else f"({own})"

    @property
    def role(self) -> str:
        if self.sees_all:
            return "admin"
        return "coordinator" if self.accounts else "user"

    def may_see(self, user: str | None, account: str | None) -> bool:
        return self.sees_all or user == self.name or account in self.accounts


def site_viewer(
    name: str, admin_group: str | None, coordinators: Mapping[str, list[str]]
) -> Viewer:
    accounts = [account for account, names in coordinators.items() if name in names]
    return Viewer(name, _is_member(name, admin_group), accounts)


def _is_member(name: str, group: str | None) -> bool:
    try:
        user = pwd.getpwnam(name)
        # A directory may match names loosely, and an account must be named exactly.
        gids = os.getgrouplist(name, user.pw_gid) if user.pw_name == name else []
        return group is not None and grp.getgrnam(group).gr_gid in gids
    except (KeyError, ValueError):
        return False
