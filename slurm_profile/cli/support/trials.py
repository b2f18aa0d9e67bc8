"""What the verbs that submit jobs share: the plan, the question, the progress, the interruption."""

import argparse
import contextlib
import signal
import sys
from collections.abc import Iterator

from rich.text import Text

from slurm_profile.cli.support import output
from slurm_profile.errors import ProfjobError
from slurm_profile.report.views.parts import Verdict
from slurm_profile.slurm.config.partitions import NoAnswer, Partition, read_partitions
from slurm_profile.trials import isolation, wording
from slurm_profile.trials.follow import Proposer, follow
from slurm_profile.trials.journal import PLANNED, Journal, Trial
from slurm_profile.trials.plan import Plan
from slurm_profile.trials.spec import Spec


def add_arguments(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--sbatch",
        action="append",
        default=[],
        metavar="OPTION",
        help="one more option for sbatch, as in --sbatch=--account=chem",
    )
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and run nothing")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask before it starts")


def add_folder_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "your files; each trial runs in a copy of this folder, and can write only there"
    ).add_argument
    add("--outputs", metavar="FOLDER", help="where those copies lie (default: in the store)")
    add(
        "--writable",
        action="append",
        default=[],
        metavar="PATH",
        help="let trials write here too",
    )
    add(
        "--copy",
        action="append",
        default=[],
        metavar="PATH",
        help="copy this input for each trial, however large, and do not link it",
    )
    add("--in-place", action="store_true", help="run in this folder itself, one at a time")
    add("--unconfined", action="store_true", help="let trials write anywhere, as for a container")


def isolated(spec: Spec, args: argparse.Namespace) -> Spec:
    return isolation.isolated(
        spec, args.in_place, args.unconfined, args.writable, args.outputs, args.copy
    )


def cluster(local: bool = False) -> dict[str, Partition] | None:
    """The cluster's partitions, or None if trials are to run on this computer."""
    try:
        return None if local else read_partitions()
    except NoAnswer as error:
        raise ProfjobError(
            f"{error}\nTry again later, or use --local to run on this computer."
        ) from None


def agreed(plan: Plan, args: argparse.Namespace, store: str) -> bool:
    """Show the plan, and ask if somebody is there to answer. A risk always needs a yes."""
    said = Verdict(
        wording.plan_headline(plan), "", wording.plan_lines(plan, store), wording.plan_notes(plan)
    )
    output.print_verdict(said, [wording.plan_table(plan)], stderr=args.json)
    print(file=sys.stderr if args.json else sys.stdout)
    return not args.dry_run and says_yes(isolation.risks(plan.spec), args)


def says_yes(risks: list[str], args: argparse.Namespace) -> bool:
    """Whether the user agrees to start. The caller must have shown them the `risks`."""
    if args.yes:
        return True
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        if risks:
            lines = ["this needs your yes, so nothing was started", *risks, "To agree, add --yes."]
            raise ProfjobError("\n".join(lines))
        return True
    print("Start? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() in ("y", "yes"):
        return True
    print("Nothing was started.", file=sys.stderr)
    return False


def print_outputs(journal: Journal) -> None:
    if line := wording.outputs_line(journal):
        print(line, file=sys.stderr)


def run_trials(journal: Journal, propose: Proposer, resume: str) -> None:
    """Run the trials, with their progress on standard error.

    `resume` tells the user how to go on after an interruption.
    """
    console = output.console(stderr=True)
    live = sys.stderr.isatty()
    status = console.status("")
    printed = {_news(journal, trial, live) for trial in journal.trials}

    def show(problem: str | None) -> None:
        for line in (problem, *(_news(journal, trial, live) for trial in journal.trials)):
            if line and line not in printed:
                printed.add(line)
                console.print(line, soft_wrap=True)
        status.update(Text(problem or wording.progress(journal)))

    with _interruptible(journal, resume), status if live else contextlib.nullcontext():
        follow(journal, propose, show)


def _news(journal: Journal, trial: Trial, live: bool) -> str | None:
    """The line to print about a trial, if any.

    A trial that has ended or is held up always has one. A submitted one has a line only in a log,
    since a terminal shows a live count instead.
    """
    if trial.ended or (trial.state == PLANNED and trial.reason):
        return wording.trial_line(journal, trial)
    if trial.job and not (live or journal.spec.local):
        return wording.trial_line(journal, trial, "was submitted")
    return None


@contextlib.contextmanager
def _interruptible(journal: Journal, resume: str) -> Iterator[None]:
    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        lines = [f"Stopped, with {wording.progress(journal)}.", f"To go on: {resume}"]
        if not journal.spec.local:
            lines.append(
                f"Its jobs stay in the queue. To end them: profjob sweep --cancel {journal.id}"
            )
        with contextlib.suppress(OSError):  # The terminal may be gone.
            print("", *lines, sep="\n", file=sys.stderr)
        raise
