"""The options of `profjob sweep`."""

import argparse

from slurm_profile.analysis.predict.choice import GOALS
from slurm_profile.cli.support import probes, trials
from slurm_profile.cli.support.arguments import count
from slurm_profile.trials.spec import SHARINGS

MOST_JOBS = 500


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "what to vary; a LIST is a,b or 1..4 or 0..1:0.25 or 1..64:x2"
    ).add_argument
    for flags, text in (
        (("-p", "--partition", "--partitions"), "default: the cluster's default"),
        (("-N", "--nodes"), "default: 1"),
        (("--tasks",), "tasks on each node, for MPI (default: 1)"),
        (("-c", "--cpus"), "CPUs for each task, and OMP_NUM_THREADS (default: 1)"),
        (("--gpus",), "GPUs on each node, such as 0,1,2 or a100:1,h100:1"),
        (("--sharing",), f"of one GPU: {', '.join(SHARINGS)}"),
    ):
        add(*flags, action="append", metavar="LIST", help=text)
    add(
        "--set", "--param", action="append", metavar="NAME=LIST", help="fills {NAME} in the command"
    )
    add("--env", action="append", metavar="NAME=LIST", help="an environment variable")
    add(
        "--weak",
        metavar="NAME=N",
        help="weak scaling: {NAME} is N at the smallest size, and grows with it",
    )
    add(
        "--repeats",
        "--repeat",
        type=count,
        metavar="N",
        help="runs of each (default: 1; reruns after --tune: 3)",
    )

    add = parser.add_argument_group("each job").add_argument
    add("--name", help="the workload's name (default: the program's)")
    add("-t", "--time", help="its limit, such as 30 (minutes) or 2h (default: an hour or more)")
    add("--mem", help="on each node, such as 4G (default: the site's)")
    add(
        "--copies",
        type=count,
        default=2,
        metavar="N",
        help="processes that share a GPU (default: 2)",
    )
    add("--work", metavar="N", help="as for the wrapper; it may be a {NAME}")
    add("--unit", help="as for the wrapper")
    add("--rate", metavar="REGEX", help="as for the wrapper")
    add("--srun", action="append", default=[], metavar="OPTION", help="as in --srun=--mpi=pmix")

    trials.add_folder_arguments(parser)
    probes.add_arguments(parser, "run each")
    add = parser.add_argument_group("tuning").add_argument
    add("--tune", choices=GOALS, help="search for the least of this, from each LIST's first value")
    add("--trials", type=count, metavar="N", help="how many settings to try")
    add("--seed", type=int, default=0, help="of the search (default: 0)")

    group = parser.add_argument_group("limits")
    add = group.add_argument
    add(
        "--budget",
        metavar="AMOUNT",
        help="refuse a plan that could cost more, as in 20 or 5gpu-hours",
    )
    add(
        "--max-jobs",
        type=count,
        default=MOST_JOBS,
        metavar="N",
        help=f"refuse a plan of more (default: {MOST_JOBS})",
    )
    add(
        "--max-queued",
        type=count,
        metavar="N",
        help="jobs in the queue at once (default: 20; with --tune, 2)",
    )
    add("--local", action="store_true", help="run on this computer, even if there is a cluster")
    trials.add_arguments(group)
