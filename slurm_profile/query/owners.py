"""Whose folders of the site's store to look in."""

import os
import pwd
import re

from slurm_profile.errors import ProfjobError
from slurm_profile.query.merge.combine import grouped
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm import client
from slurm_profile.store import layout
from slurm_profile.store.user_folders import Shelf, all_shelves, shelves_of, user_name
from slurm_profile.text.words import listed, printable


def own_shelves(settings: Settings) -> list[Shelf]:
    """The caller's own store, and what the agent has published for the caller."""
    uid, root = os.geteuid(), settings.site.store
    published = shelves_of(root, uid, user_name(uid)) if root else []
    own = os.path.realpath(settings.store)
    return [Shelf(settings.store), *(s for s in published if os.path.realpath(s.path) != own)]


def user_shelves(root: str | None, user: str) -> list[Shelf]:
    if root is None:
        return []
    try:
        shelves = shelves_of(root, pwd.getpwnam(user).pw_uid, user)
    except (KeyError, ValueError):
        return []
    if not all(map(is_readable, shelves)):
        raise ProfjobError(
            f"you may not read the jobs of {printable(user)}\n"
            "Only that user and the site's admin group may."
        )
    return shelves


def is_readable(shelf: Shelf) -> bool:
    return os.access(shelf.path, os.R_OK | os.X_OK)


def shelves_with_job(root: str, label: str) -> list[Shelf]:
    """Those of the other user whose job this is, if the caller may read them.

    Anyone can put any id in a folder of their own, so Slurm has the last word on the owner.
    """
    try:
        others = [s for s in all_shelves(root) if s.owner != os.geteuid() and is_readable(s)]
    except OSError:
        return []
    if not others:
        return []
    by_user = grouped(others, lambda shelf: user_name(shelf.owner or 0))
    known = [job.user for job in client.ask_controller([label]) or []]
    if user := next(filter(None, known or [j.user for j in client.ask_usage(label) or []]), None):
        return by_user.get(user, [])
    job_id = re.split("[_+]", label)[0]
    holders = [
        user
        for user, shelves in by_user.items()
        if any(layout.job_keys(s.path, job_id) for s in shelves)
    ]
    if len(holders) > 1:
        raise ProfjobError(
            f"{listed(holders)} each have a job {label}, and Slurm can't say whose it is\n"
            "Choose with --user NAME."
        )
    return by_user[holders[0]] if holders else []
