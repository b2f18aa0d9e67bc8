"""Whose folders of the site's store to look in."""

import os
import pwd
import re

from slurm_profile.errors import ProfjobError
from slurm_profile.model.arithmetic import grouped
from slurm_profile.settings.loading import Settings
from slurm_profile.slurm.calls import client
from slurm_profile.store import packs
from slurm_profile.store.archive import Archive
from slurm_profile.store.user_folders import UserFolder, all_user_folders, folders_of
from slurm_profile.system.privilege import user_name
from slurm_profile.text.words import listed, printable


def own_folders(settings: Settings) -> list[UserFolder]:
    """The caller's own store, and what the agent has published for the caller."""
    uid = os.geteuid()
    root = settings.site.store
    published = folders_of(root, uid, user_name(uid)) if root else []
    own = os.path.realpath(settings.store)
    return [UserFolder(settings.store), *(s for s in published if os.path.realpath(s.path) != own)]


def folders_of_user(root: str | None, user: str) -> list[UserFolder]:
    if root is None:
        return []
    try:
        user_folders = folders_of(root, pwd.getpwnam(user).pw_uid, user)
    except (KeyError, ValueError):
        return []
    if not all(map(is_readable, user_folders)):
        raise ProfjobError(
            f"you may not read the jobs of {printable(user)}\n"
            "Only that user and the site's admin group may."
        )
    return user_folders


def is_readable(user_folder: UserFolder) -> bool:
    return os.access(user_folder.path, os.R_OK | os.X_OK)


def reads_others(settings: Settings) -> bool:
    """Whether the caller is an admin of a site."""
    if not (root := settings.site.store) or not os.path.isdir(root):
        return False
    others = (each for each in all_user_folders(root) if each.owner != os.geteuid())
    return Archive(root).is_in_use or any(map(is_readable, others))


def closed_note(root: str | None, user: str | None) -> str | None:
    """What to say of a job of that user's, if the caller may not read that user's recordings."""
    try:
        folders_of_user(root, user or "")
    except ProfjobError:
        return (
            f"It is a job of {printable(user or '')}, and you may not read its recording: only "
            "that user and the site's admin group may."
        )
    return None


def closed_count(root: str | None) -> int:
    """How many users' recordings the caller may not read."""
    folders = all_user_folders(root) if root and os.path.isdir(root) else []
    return sum(not is_readable(each) for each in folders)


def folders_with_job(root: str, label: str) -> list[UserFolder]:
    """The folders of the other user whose job this is, if the caller may read them.

    Anyone can put any id in a folder of their own, so Slurm has the last word on the owner.
    """
    try:
        others = [s for s in all_user_folders(root) if s.owner != os.geteuid() and is_readable(s)]
    except ProfjobError:
        return []
    if not others:
        return []
    by_user = grouped(others, lambda user_folder: user_name(user_folder.owner or 0))
    known = [job.user for job in client.ask_controller([label]) or []]
    if user := next(filter(None, known or [j.user for j in client.ask_usage(label) or []]), None):
        return by_user.get(user, [])
    job_id = re.split("[_+]", label)[0]
    holders = [
        user
        for user, user_folders in by_user.items()
        if any(packs.job_keys(s.path, job_id) for s in user_folders)
    ]
    if len(holders) > 1:
        raise ProfjobError(
            f"{listed(holders)} each have a job {label}, and Slurm can't say whose it is\n"
            "Choose with --user NAME."
        )
    return by_user[holders[0]] if holders else []
