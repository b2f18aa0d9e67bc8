"""Add up samples by kind: in all, for each rank, and over time."""

from collections import defaultdict

from slurm_profile.collectors.profile.kinds import POLL, SPIN, TRANSFER
from slurm_profile.collectors.profile.processes import Batch, Process
from slurm_profile.model.job_profile import TimeSpan
from slurm_profile.model.profile import GPU_DRIVER, IO, KERNEL, KINDS, MPI, OTHER, THREAD_WAIT, Rank
from slurm_profile.record.timeline import Timeline

Times = defaultdict[str, float]

_WAITERS = (MPI, THREAD_WAIT, GPU_DRIVER)
_NO_WORK = {*_WAITERS, POLL, SPIN, OTHER}
# How a process polls is judged from about this much of its latest time.
_RECENT_S = 2.0
# A loop that yields spends up to this many times as long in the kernel as outside.
_KERNEL_PER_POLL = 10
# The same, for the call by which one rank reads another's memory.
_KERNEL_PER_TRANSFER = 100
# A span is this share of the job's age, so that a month has 700 of them.
_SPAN_SHARE, _LEAST_SPAN_S = 0.02, 0.2
_MOST_RANKS = 1024


class _Account:
    """What a process has done lately, and in all."""

    def __init__(self) -> None:
        self.recent, self.total = Times(float), Times(float)
        self.main_s = self.useful_s = self.wait_s = 0.0


class Tally:
    def __init__(self, timeline: Timeline) -> None:
        self.total = Times(float)
        self.user_s = self.polled_s = 0.0
        # The longest time in which MPI polled, and nothing showed any work.
        self.polling = (0.0, 0.0)
        self._timeline, self._worked_s, self._t_s = timeline, 0.0, 0.0
        self._accounts: dict[Process, _Account] = {}
        self._spans: list[tuple[float, float, Times]] = []

    def add(self, t_s: float, batches: list[Batch]) -> None:
        """All processes' time since the last call."""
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
        for process, account in self._accounts.items():
            if process.rank and _is_rank(process, account) and account.main_s:
                start_s, end_s = (
                    max(self._timeline.at(s), 0) for s in (process.first_s, process.last_s)
                )
                # While it waited for a CPU, it would have done as it did otherwise.
                stretch = 1 + account.wait_s / account.main_s
                times = (
                    start_s,
                    end_s - start_s,
                    account.main_s * stretch,
                    account.useful_s * stretch,
                )
                times_s = (*times, *(account.total.get(kind, 0.0) for kind in KINDS))
                found.append(
                    Rank._make(
                        [*process.rank, process.samples, *(max(round(s, 3), 0.0) for s in times_s)]
                    )
                )
        return sorted(found, key=lambda rank: -rank.samples)[:_MOST_RANKS]

    def _add_batch(self, batch: Batch, account: _Account, into: Times) -> bool:
        """Returns whether it shows any work, and not only waiting."""
        own, main = Times(float), Times(float)
        for (file, offset, on_main), cpu_s in batch.places.items():
            kind = (file.function_at(offset) or file.rest).kind
            own[kind] += cpu_s
            main[kind] += cpu_s * on_main
        user_s, recent = sum(own.values()), account.recent
        kept = min(_RECENT_S / (sum(recent.values()) or 1), 1)
        for kind in recent:
            recent[kind] *= kept
        _added(recent, own)
        works = not _NO_WORK.issuperset(own)
        meant, kernel_s = _meanings(recent), batch.system_s
        polled_s = 0.0
        if meant[POLL] != OTHER:
            polled_s = min(kernel_s, _KERNEL_PER_POLL * (own[POLL] + own[meant[POLL]]))
            meant[KERNEL] = meant[POLL]
        elif recent[MPI] + recent[TRANSFER] > 0.8 * sum(recent.values()):
            polled_s, meant[KERNEL] = kernel_s, MPI  # The kernel copies large messages.
        if recent[TRANSFER] > recent[IO] and meant.get(KERNEL, MPI) == MPI:
            copied_s = _KERNEL_PER_TRANSFER * recent[TRANSFER] / sum(recent.values()) * user_s
            polled_s, meant[KERNEL] = min(kernel_s, polled_s + copied_s), MPI
        works |= kernel_s - polled_s * (meant[POLL] != OTHER) > 0.2 * user_s + 0.02
        main_share = main[POLL] / own[POLL] if own[POLL] else sum(main.values()) / user_s
        own[KERNEL], main[KERNEL] = polled_s, polled_s * main_share
        for kind, cpu_s in own.items():
            if cpu_s:
                into[meant.get(kind, kind)] += cpu_s
                account.total[meant.get(kind, kind)] += cpu_s
        for times in (into, account.total):
            times[KERNEL] += kernel_s - polled_s
        other_s = (kernel_s - polled_s) * main_share
        account.main_s += sum(main.values()) + other_s
        account.useful_s += sum(s for k, s in main.items() if meant.get(k, k) != MPI) + other_s
        account.wait_s += batch.wait_s
        self.user_s += user_s
        self.polled_s += polled_s
        return works


def _meanings(recent: Times) -> dict[str, str]:
    """Samples have no stacks, so polling and spinning count for what their process waits in."""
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
