"""`--mail`, for the verbs that have it."""

import argparse
from typing import TYPE_CHECKING

from slurm_profile.mail import own_mail
from slurm_profile.mail.addresses import checked_addresses
from slurm_profile.settings.loading import Settings

if TYPE_CHECKING:
    from slurm_profile.report.render.mail import Email


def add_mail_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mail", metavar="ADDRESS", action="append", help="mail it; several, with commas"
    )


def recipients(given: list[str] | None) -> list[str]:
    return checked_addresses(",".join(given)) if given else []


def send(mail: "Email", to: list[str], settings: Settings) -> None:
    from slurm_profile.report.render.mail import as_message

    own_mail.send(as_message(mail), to, settings)
