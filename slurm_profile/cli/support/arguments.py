"""The arguments that several verbs take."""

import argparse
from collections.abc import Callable

from slurm_profile.mail.addresses import checked_addresses
from slurm_profile.text.words import parse_float


def add_job_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", help="a job id such as 4211 or 123_4, or `last`")
    parser.add_argument(
        "--attempt", type=int, metavar="N", help="for a requeued job: which attempt, from 0"
    )
    add_user_argument(parser)


def add_user_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--user", metavar="NAME", help="for admins: that user's jobs")


def add_mail_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mail", metavar="ADDRESS", action="append", help="mail it; several, with commas"
    )


def recipients(given: list[str] | None) -> list[str]:
    return checked_addresses(",".join(given)) if given else []


def above_zero(
    wanted: str = "a number above 0", below: float = 1e15, whole: bool = False
) -> Callable[[str], float]:
    """Make an argparse `type` for a positive number. `wanted` describes it in the error."""

    def read(text: str) -> float:
        if 0 < (number := parse_float(text)) < below and (text.isdecimal() or not whole):
            return int(number) if number.is_integer() else number
        raise argparse.ArgumentTypeError(f"needs {wanted}, not `{text}`")

    return read


count = above_zero("a whole number above 0", 1e18, whole=True)
