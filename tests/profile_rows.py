"""The rows of a made-up profile, for the `tables` of `support.record`."""

from slurm_profile.model.profile import CPU, NATIVE, PYTHON_STACKS, Rank, Sampling, TimeUse


def profile_tables(samples, rest=None, ranks=(), python_s=0.0):
    """`ranks` has each rank's CPU time by kind, and `rest` that of all other processes."""
    times = [TimeUse(NATIVE, CPU, seconds, kind=kind) for kind, seconds in (rest or {}).items()]
    rank_rows = []
    for number, by_kind in enumerate(ranks):
        process, cpu_s = 100 + number, sum(by_kind.values())
        useful_s = cpu_s - by_kind.get("mpi", 0.0)
        rank_samples = samples // len(ranks)
        rank_rows.append(
            Rank(number, len(ranks), 0, rank_samples, 0.0, cpu_s, cpu_s, useful_s, process)
        )
        times += [TimeUse(NATIVE, CPU, seconds, process, kind) for kind, seconds in by_kind.items()]
    user_s = sum(use.seconds for use in times if use.kind != "kernel")
    if python_s:
        times.append(TimeUse(PYTHON_STACKS, CPU, python_s))
    return [rows for rows in ([Sampling(samples, user_s)], times, rank_rows) if rows]
