"""Add up samples by kind: in all, for each rank, and over time."""

from collections import defaultdict

from slurm_profile.collectors.profile.kinds import POLL, SPIN, TRANSFER
from slurm_profile.collectors.profile.processes import Batch, Process
from slurm_profile.model.job_profile import TimeSpan
from slurm_profile.model.profile import (
    CPU,
    GPU_DRIVER,
    IO,
    KERNEL,
    MPI,
    NATIVE,
    OTHER,
    THREAD_WAIT,
    Rank,
    TimeUse,
)
from slurm_profile.record.timeline import Timeline

Times = defaultdict[str, float]

_WAITERS = (MPI, THREAD_WAIT, GPU_DRIVER)
_NO_WORK = {*_WAITERS, POLL, SPIN, OTHER}
# How a process polls is judged from about this much of its latest time.
_RECENT_S = 2.0
# A loop that yields spends up to this many times as long in the kernel as outside.
_KERNEL_PER_POLL = 10
# The call by which one rank reads another's memory spends up to this many times as long in the
# kernel as outside.
_KERNEL_PER_TRANSFER = 100
# A span is this share of the job's age, so that a month has 700 of them.
_SPAN_SHARE = 0.02
_LEAST_SPAN_S = 0.2
_MOST_RANKS = 1024


class _Account:
    """One process's CPU time by kind, lately and in all, and the times of its main thread."""

    def __init__(self) -> None:
        self.recent = Times(float)
        self.total = Times(float)
        self.main_s = self.useful_s = self.wait_s = 0.0

    def remember(self, times: Times) -> None:
        """Add to `recent`, whose older time fades so that it stays near `_RECENT_S`."""
        kept_share = min(_RECENT_S / (sum(self.recent.values()) or 1), 1)
        for kind in self.recent:
            self.recent[kind] *= kept_share
        _added(self.recent, times)


class Tally:
    def __init__(self, timeline: Timeline) -> None:
        self.total = Times(float)
        self.user_s = self.polled_s = 0.0
        # The longest time in which MPI polled, and nothing showed any work.
        self.polling = (0.0, 0.0)
        self._timeline = timeline
        self._worked_s = 0.0
        self._t_s = 0.0
        self._accounts: dict[Process, _Account] = {}
        self._spans: list[tuple[float, float, Times]] = []

    def add(self, t_s: float, batches: list[Batch]) -> None:
        """Add the samples that all processes gave between the last call and `t_s`."""
        times, works = Times(float), False
        for batch in batches:
            account = self._accounts.get(batch.process) or _Account()
            self._accounts[batch.process] = account
            works |= self._add_batch(batch, account, times)
        since_s = self._t_s
        if self._spans and self._spans[-1][1] < max(_SPAN_SHARE * t_s, _LEAST_SPAN_S):
            end_s, dt_s, earlier = self._spans.pop()
            since_s = end_s - dt_s
            self._spans.append((t_s, t_s - since_s, _added(earlier, times)))
        else:
            self._spans.append((t_s, t_s - since_s, times))
        if works or not times.get(MPI):
            self._worked_s = t_s
        elif t_s - self._worked_s > self.polling[1] - self.polling[0]:
            self.polling = self._worked_s, t_s
        self._t_s = t_s
        _added(self.total, times)
        if len(self._accounts) > 2 * _MOST_RANKS:
            kept = sorted(self._accounts.items(), key=lambda p: (not _is_rank(*p), -p[0].samples))
            self._accounts = dict(kept[:_MOST_RANKS])

    def forget_ended(self) -> None:
        self._accounts = {
            p: a for p, a in self._accounts.items() if _is_rank(p, a) or not p.has_ended
        }

    def spans(self) -> list[TimeSpan]:
        return [TimeSpan(t, dt, *each) for t, dt, times in self._spans for each in times.items()]

    def ranks(self) -> list[Rank]:
        found = []
        for process, account in self._rank_accounts():
            assert process.rank
            number, size, world = process.rank
            start_s = max(self._timeline.at(process.first_s), 0)
            end_s = max(self._timeline.at(process.last_s), 0)
            # Time in which it waited for a CPU is split like the time in which it had one.
            stretch = 1 + account.wait_s / account.main_s
            rank = Rank(
                rank=number,
                size=size,
                world=world,
                samples=process.samples,
                start_s=_stored(start_s),
                elapsed_s=_stored(end_s - start_s),
                running_s=_stored(account.main_s * stretch),
                useful_s=_stored(account.useful_s * stretch),
                process=process.pid,
            )
            found.append(rank)
        return found

    def times(self, scale: float) -> list[TimeUse]:
        """The time by kind, for each rank and for all else. `scale` multiplies the totals."""
        times = []
        rest = Times(float, {kind: cpu_s * scale for kind, cpu_s in self.total.items()})
        for process, account in self._rank_accounts():
            for kind, cpu_s in account.total.items():
                if seconds := _stored(cpu_s):
                    times.append(TimeUse(NATIVE, CPU, seconds, process.pid, kind))
                rest[kind] -= cpu_s
        for kind, cpu_s in rest.items():
            times.append(TimeUse(NATIVE, CPU, max(cpu_s, 0.0), kind=kind))
        return times

    def _rank_accounts(self) -> list[tuple[Process, _Account]]:
        """The ranks that are stored, the most sampled first."""
        ranks = [
            (process, account)
            for process, account in self._accounts.items()
            if _is_rank(process, account) and account.main_s
        ]
        return sorted(ranks, key=lambda pair: -pair[0].samples)[:_MOST_RANKS]

    def _add_batch(self, batch: Batch, account: _Account, into: Times) -> bool:
        """Add one process's samples. Returns whether they show any work, and not only waiting."""
        own, main = Times(float), Times(float)
        for (file, offset, is_main_thread), cpu_s in batch.places.items():
            kind = (file.function_at(offset) or file.rest).kind
            own[kind] += cpu_s
            if is_main_thread:
                main[kind] += cpu_s
        user_s = sum(own.values())
        account.remember(own)
        counts_as = _final_kinds(account.recent)
        polled_s, counts_as[KERNEL] = _polled_kernel_time(
            batch.system_s, own, account.recent, counts_as[POLL]
        )
        working_kernel_s = batch.system_s
        if counts_as[POLL] != OTHER:
            working_kernel_s -= polled_s
        works = not _NO_WORK.issuperset(own) or working_kernel_s > 0.2 * user_s + 0.02

        main_share = main[POLL] / own[POLL] if own[POLL] else sum(main.values()) / user_s
        own[KERNEL] = polled_s
        main[KERNEL] = polled_s * main_share
        unpolled_s = batch.system_s - polled_s
        for times in (into, account.total):
            for kind, cpu_s in own.items():
                if cpu_s:
                    times[counts_as.get(kind, kind)] += cpu_s
            times[KERNEL] += unpolled_s
        outside_mpi_s = sum(s for kind, s in main.items() if counts_as.get(kind, kind) != MPI)
        account.main_s += sum(main.values()) + unpolled_s * main_share
        account.useful_s += outside_mpi_s + unpolled_s * main_share
        account.wait_s += batch.wait_s
        self.user_s += user_s
        self.polled_s += polled_s
        return works


def _polled_kernel_time(
    kernel_s: float, own: Times, recent: Times, polls_for: str
) -> tuple[float, str]:
    """How much of a batch's kernel time went on polling or on MPI's copies, and for which kind.

    `own` is the batch's user time, and `recent` that of its process lately.
    """
    polled_s = 0.0
    kind = KERNEL
    recent_s = sum(recent.values())
    if polls_for != OTHER:
        polled_s = min(kernel_s, _KERNEL_PER_POLL * (own[POLL] + own[polls_for]))
        kind = polls_for
    elif recent[MPI] + recent[TRANSFER] > 0.8 * recent_s:
        polled_s, kind = kernel_s, MPI  # The kernel copies large messages.
    if recent[TRANSFER] > recent[IO] and kind in (KERNEL, MPI):
        copied_s = _KERNEL_PER_TRANSFER * recent[TRANSFER] / recent_s * sum(own.values())
        polled_s, kind = min(kernel_s, polled_s + copied_s), MPI
    return polled_s, kind


def _stored(seconds: float) -> float:
    return max(round(seconds, 3), 0.0)


def _final_kinds(recent: Times) -> dict[str, str]:
    """The kind that transfers, polling and spinning count as, in a process with these times.

    Samples have no stacks, so polling and spinning count for the library that it waits in most.
    """
    waiter, all_s = max(_WAITERS, key=recent.__getitem__), sum(recent.values())
    waits = recent[waiter] > 0.01 * all_s
    polls = waits and recent[POLL] > max(recent[IO], 0.005 * all_s)
    spins = waits and recent[waiter] > recent[SPIN] / 2
    return {TRANSFER: MPI, POLL: waiter if polls else OTHER, SPIN: waiter if spins else OTHER}


def _is_rank(process: Process, account: _Account) -> bool:
    return process.rank is not None and (process.uses_mpi or MPI in account.total)


def _added(times: Times, more: Times) -> Times:
    for kind, cpu_s in more.items():
        times[kind] += cpu_s
    return times
