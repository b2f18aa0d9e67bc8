"""Everything but the wrapper: help, and running a verb so that errors are one message."""

import argparse
import difflib
import gc
import importlib
import io
import os
import shlex
import shutil
import sys
from typing import NoReturn

from slurm_profile.cli import VERBS
from slurm_profile.errors import ProfjobError, cause
from slurm_profile.record.wrapper.options import Options
from slurm_profile.system.launcher import find_libraries
from slurm_profile.text.words import printable
from slurm_profile.version import __version__

HELP = """\
usage: profjob [OPTIONS] -- COMMAND...    run COMMAND and record it
       profjob VERB ...                   look at recorded jobs, and more

Profile a job: what it used, where to run it and what to request.

options, before `--`:
  --name NAME      the workload's name; runs of one name can be compared
  --set KEY=VALUE  label this run, for `profjob compare --by KEY` (may be repeated)
  --work N         how much work the command does, for its rate and cost per unit
  --unit UNIT      what the work is counted in, such as steps
  --rate REGEX     read the rate from the output, as in --rate 'Iterations per second:'
  --no-profile     do not sample where the time goes (--profile: do, and warn if it can't)
  --counters       count instructions, cycles and cache misses, with the processor's counters
  --interval S     seconds between samples (default: 0.1, widening to 8)
  --mail ADDRESS   mail the report at the end; several addresses, with commas
  --quiet          print no verdict at the end

verbs (each has --help):
{verbs}

examples:
  srun profjob -- python workload.py
  srun -p large -n 64 profjob --name water -- ./simulate water.in
  profjob show last
  profjob compare --name water -o water.html
  profjob sweep --partition small,large --cpus 1,4,16 -- ./simulate water.in
  profjob advise water

`profjob --version` prints the version."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ProfjobError(f"{printable(message)}\nSee `{self.prog} --help`.")


def run(words: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _dispatch(words)
        sys.stdout.flush()
    except ProfjobError as error:
        return _fail(str(error))
    except BrokenPipeError:  # As under `| head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {cause(error)}" if error.filename else cause(error))
    except KeyboardInterrupt:
        return 130
    return 0


def _fail(message: str) -> int:
    print("profjob:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return 2


def _dispatch(words: list[str]) -> None:
    if not words or words[0] in ("-h", "--help", "help"):
        print(HELP.format(verbs="\n".join(f"  {v:<11}{text}" for v, text in VERBS.items())))
    elif words[0] == "--version":
        print(f"profjob {__version__}")
    elif words[0] in VERBS:
        if words[0] == "kernel":
            find_libraries("cupy")
        else:
            find_libraries()
        # By default the collector would walk the modules, and a growing list of rows, many times.
        gc.set_threshold(100_000)
        verb = importlib.import_module(f"slurm_profile.cli.{words[0]}")
        parser = _Parser(
            prog=f"profjob {words[0]}",
            description=verb.__doc__,
            epilog="examples:\n" + "\n".join(f"  {line}" for line in verb.EXAMPLES),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        verb.add_arguments(parser)
        # A verb that runs a command takes all after `--` as it stands.
        end = words.index("--") if "--" in words and parser.get_default("command") == [] else None
        args = parser.parse_args(words[1:end])
        if end:
            args.command = words[end + 1 :]
        verb.run(args)
    else:
        _explain(words)


def _explain(words: list[str]) -> NoReturn:
    if words[0].startswith("-"):
        Options(words)  # Names a bad option, or a missing `--`.
        raise ProfjobError("no command\nFor example: profjob -- python workload.py")
    close = difflib.get_close_matches(words[0], VERBS, 1)
    hint = f"To record a command, put `--` before it: profjob -- {printable(shlex.join(words))}"
    if close and not shutil.which(words[0]):
        hint = f"Did you mean `profjob {close[0]}`?"
    raise ProfjobError(f"unknown verb `{printable(words[0])}`\n{hint}")
