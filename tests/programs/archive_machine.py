"""A site's life as a seeded state machine: archive_machine.py FOLDER SEED STEPS

Jobs are recorded, accounted, archived, packed and pruned by the real commands, among kills, full
disks, lost state, damage and clock jumps. After each command, every recording must be on the disk
or in its job's one row, and no row may have shrunk. The files are read without profjob's help.

It mounts a tmpfs on FOLDER, so run it as root under `unshare --mount`. Only sacct's answers and
the clock are made up. It prints how often each thing happened, as JSON.
"""

import bisect
import calendar
import collections
import contextlib
import dataclasses
import json
import mmap
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import traceback
import zipfile
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

import duckdb

import slurm_profile.cli.site  # noqa: F401 - loaded once, and not by each command
from slurm_profile.cli.support import dispatch
from slurm_profile.query import changes
from slurm_profile.slurm.calls import client
from slurm_profile.store import layout, reader
from slurm_profile.store.archive import Archive
from slurm_profile.system.programs import Done
from slurm_profile.text.units import slurm_time
from support import EPOCH, MIB, record

DAY = 86400
# Step k lasts 2 * 4**k of these, and a copy that was published midway has half of that. So a row's
# elapsed time, in base 4, says which copies it was made of.
UNIT_S, HALF, WHOLE = 30, 1, 2
GAP_S = 5
FILE_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.utime")
real_time = time.time


@dataclasses.dataclass
class Attempt:
    job: str
    number: int
    start: int
    peaks: list
    is_requeued: bool
    # The largest copy of each step that has been published, and each copy by its hash.
    published: dict = dataclasses.field(default_factory=dict)
    copies: dict = dataclasses.field(default_factory=dict)
    is_accounted: bool = False
    in_row: dict = dataclasses.field(default_factory=dict)
    row_peak: float = 0

    def start_of(self, step):
        return self.start + sum(length_s(earlier, WHOLE) + GAP_S for earlier in range(step))

    @property
    def end(self):
        return self.start_of(len(self.peaks))


def length_s(step, size):
    return size * 4**step * UNIT_S


def busy(step):
    return 1 / (step + 2)


class Clock:
    """That of the site's hosts and of its file server, which gives files their `ctime`."""

    def __init__(self):
        self._since_ns, self._offsets_s = [0], [0]

    def set(self, offset_s):
        time.sleep(0.01)  # File systems' clocks tick coarsely.
        self._since_ns.append(time.time_ns())
        self._offsets_s.append(offset_s)
        time.sleep(0.01)

    def now(self):
        return real_time() + self._offsets_s[-1]

    def shown_ns(self, real_ns):
        return real_ns + self._offsets_s[bisect.bisect(self._since_ns, real_ns) - 1] * 10**9

    def install(self):
        now_ns, folders_in = Archive.now_ns, changes.folders_in
        time.time = self.now
        Archive.now_ns = lambda archive: self.shown_ns(now_ns(archive))
        changes.SLACK_NS = 20 * 10**6  # With two minutes, every run here would read everything.
        changes.folders_in = lambda *where: {
            key: times._replace(changed_ns=self.shown_ns(times.changed_ns))
            for key, times in folders_in(*where).items()
        }


class Machine:
    def __init__(self, folder, seed):
        self.chance, self.clock, self.counts = random.Random(seed), Clock(), collections.Counter()
        self.folder, self.disk = folder, folder / "disk"
        self.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "none", self.disk], check=True)
        self.store, self.archive = self.disk / "root", self.disk / ".archive"
        self.store.mkdir()
        (folder / "settings.toml").write_text(f'[site]\nstore = "{self.disk}"\n')
        os.environ["PROFJOB_CONFIG"] = str(folder / "settings.toml")
        os.environ["PROFJOB_HOME"] = str(folder / "scratch")
        self.attempts, self.to_come, self.to_account = [], [], []
        self.reads_newer_format, self.has_damaged_copy = False, set()
        self.copies_by_kind = collections.defaultdict(set)
        self.database, self._read = duckdb.connect(config={"threads": 1}), {}
        self._today = int(real_time()) // DAY * DAY

    # What happens at the site

    def submit(self):
        job = str(len(self.attempts) + 1)
        start = self._today - self.chance.choice([1, 3, 4]) * DAY + self.chance.randrange(9999)
        count, has_accounting = self.chance.choice([1, 1, 1, 2]), self.chance.random() < 0.4
        for number in range(count):
            steps = self.chance.choice([1, 2, 3])
            peaks = [self.chance.randrange(10, 500) * MIB for _ in range(steps)]
            attempt = Attempt(job, number, start, peaks, is_requeued=number < count - 1)
            self.attempts.append(attempt)
            self.to_come += [(attempt, step) for step in range(steps)]
            if has_accounting:
                self.to_account.append(attempt)
            start = attempt.end + 200
        self.publish()

    def publish(self):
        if self.to_come:
            self._put(*self._next_copy())

    def account(self):
        """Days late, and in any order."""
        if self.to_account:
            self.to_account.pop(self.chance.randrange(len(self.to_account))).is_accounted = True

    def grow_old(self):
        files = [*self.store.glob("recordings/*/*/*.sqlite"), *self.store.glob("recordings/*.zip")]
        days = self.chance.choice([8, 31])
        for path in files:
            os.utime(path, (0, path.stat().st_mtime - days * DAY))

    def jump_clock(self):
        self.clock.set(self.chance.choice([0, 0, 0, DAY, 35 * DAY, -DAY]))

    def lose_state(self):
        files = sorted(self.archive.glob("state/*"))
        if files and self.chance.random() < 0.5:
            self.chance.choice(files).write_bytes(b"")
        else:
            shutil.rmtree(self.archive / "state", ignore_errors=True)

    def damage_day(self):
        if not (days := sorted(self.archive.glob("jobs/*/_spare"))):
            return
        spare = self.chance.choice(days)
        file, data = spare.with_name("jobs.parquet"), bytearray(spare.read_bytes())
        if file.read_bytes() == data:
            place = self.chance.randrange(len(data))
            data[place] ^= 1
            file.write_bytes(data[:place] if self.chance.random() < 0.5 else data)
            self._read[stamp(file)] = self._rows_in(spare)
            self.counts["damaged days"] += 1

    def change_release(self):
        self.reads_newer_format = not self.reads_newer_format

    def run_archive(self):
        self._run_with_fault("archive")

    def run_verify(self):
        self._run_with_fault("archive", "--verify")

    def run_pack(self):
        self._run_with_fault("prune")

    def run_prune(self):
        self._run_with_fault("prune", "--keep-days=30")

    def step(self):
        weights = {self.submit: 14, self.publish: 38, self.account: 9, self.grow_old: 9}
        weights |= {self.jump_clock: 3, self.lose_state: 1, self.damage_day: 1}
        weights |= {self.change_release: 1, self.run_archive: 7, self.run_verify: 1}
        weights |= {self.run_pack: 7, self.run_prune: 6}
        (action,) = self.chance.choices(list(weights), list(weights.values()))
        self.counts[action.__name__] += 1
        action()

    def finish(self):
        """Without faults, the archive must come to have all, and then the recordings may go."""
        self.clock.set(0)
        self.reads_newer_format = True
        while self.to_come:
            self.publish()
        while self.to_account:
            self.account()
        assert self._run(["archive", "--verify", "--since=9d"]) == 0
        for path in self.store.rglob("*"):
            os.utime(path, (0, 0))
        for words in (["prune", "--keep-days=30"], ["archive"], ["prune", "--keep-days=30"]):
            assert self._run(words) == 0
            self.check()
        rows, on_disk = self._rows(), self._on_disk()
        partly = {a.job for a in self.attempts if HALF in self._sizes_in(a, rows).values()}
        for attempt in self.attempts:
            row = rows[attempt.job, attempt.number]
            assert (row["recorded"], row["accounted"]) == (True, attempt.is_accounted), row
            if attempt.job not in partly:
                assert self._sizes_in(attempt, rows) == attempt.published, (attempt.job, row)
                assert row["mem_peak_bytes"] == max(attempt.peaks), (attempt.job, row)
            if attempt.job not in partly | self.has_damaged_copy:
                left = [copy for data, copy in attempt.copies.items() if data in on_disk]
                assert not left, (attempt, left, row)
        self.counts["jobs"], self.counts["jobs with a step's half"] = len(rows), len(partly)

    # What must hold

    def check(self):
        rows, on_disk = self._rows(), self._on_disk()
        assert rows.keys() <= {(attempt.job, attempt.number) for attempt in self.attempts}
        for attempt in self.attempts:
            name, row = (attempt.job, attempt.number), rows.get((attempt.job, attempt.number))
            sizes = self._sizes_in(attempt, rows)
            peak = row["mem_peak_bytes"] if row and row["recorded"] else 0
            assert peak >= attempt.row_peak, f"the peak of job {name} has shrunk"
            for step, size in attempt.in_row.items():
                assert sizes.get(step, 0) >= size, f"the row of job {name} has lost step {step}"
            if not (row and row["accounted"]):
                attempt.in_row = sizes
            attempt.row_peak = peak
            kept = {copy for data, copy in attempt.copies.items() if data in on_disk}
            for step, size in attempt.published.items():
                assert (step, size) in kept or sizes.get(step, 0) >= size, (
                    f"step {step} of job {name} is neither in the archive nor in a recording"
                )

    def _sizes_in(self, attempt, rows):
        """Which copy of each step the attempt's row has."""
        row = rows.get((attempt.job, attempt.number))
        if not (row and row["recorded"]):
            return {}
        if row["accounted"]:  # Its time is Slurm's, so only the peak tells of the recordings.
            assert row["elapsed_s"] == attempt.end - attempt.start, row
            return {
                step: WHOLE if row["mem_peak_bytes"] >= peak else HALF
                for step, peak in enumerate(attempt.peaks)
                if row["mem_peak_bytes"] >= peak // 2
            }
        units = round(row["elapsed_s"] / UNIT_S)
        sizes = {step: units // 4**step % 4 for step in range(4) if units // 4**step % 4}
        for step, size in sizes.items():
            assert size <= attempt.published.get(step, 0), f"{row} counts step {step} twice"
        cpu_s = sum(busy(step) * length_s(step, size) for step, size in sizes.items())
        assert abs(row["cpu_efficiency"] * row["elapsed_s"] - cpu_s) < 0.01, row
        return sizes

    def _rows(self):
        """By job and attempt, which the time tells: sacct does not number attempts."""
        spans = collections.defaultdict(list)
        for attempt in self.attempts:
            spans[attempt.job].append(attempt)
        rows = {}
        for file in self.archive.glob("jobs/*/jobs.parquet"):
            for row in self._rows_in(file):
                (attempt,) = (a for a in spans[row["label"]] if a.start <= row["started"] < a.end)
                assert (attempt.job, attempt.number) not in rows, f"{row} is there twice"
                rows[attempt.job, attempt.number] = row
        return rows

    def _rows_in(self, file):
        names = ["label", "started", "elapsed_s", "cpu_efficiency", "mem_peak_bytes"]
        names += ["recorded", "accounted"]
        if stamp(file) not in self._read:
            found = self.database.execute(f"SELECT {', '.join(names)} FROM read_parquet('{file}')")
            self._read[stamp(file)] = [dict(zip(names, r, strict=True)) for r in found.fetchall()]
        return self._read[stamp(file)]

    def _unreadable(self):
        """The hashes of the recordings that this release can't read."""
        if self.reads_newer_format:
            return self.copies_by_kind["damaged"]
        return self.copies_by_kind["damaged"] | self.copies_by_kind["newer"]

    def _on_disk(self):
        """The hashes of all recordings, with those that a killed prune has hidden for a while."""
        found = set()
        for path in self.store.glob("recordings/*/*/*.sqlite"):
            if not path.parent.name.endswith(".partial"):
                found.add(hash(path.read_bytes()))
        for path in self.store.glob("recordings/*.zip"):
            if path not in self._read:
                with zipfile.ZipFile(path) as pack:
                    self._read[path] = {hash(pack.read(name)) for name in pack.namelist()}
            found |= self._read[path]
        return found

    # Recordings

    def _next_copy(self):
        """Mostly of a recent job. One that is cut off, or only half, is published again later."""
        back = min(int(self.chance.expovariate(0.2)), len(self.to_come) - 1)
        attempt, step = self.to_come.pop(-1 - back)
        kind = self.chance.choices(["whole", "half", "damaged", "newer"], [85, 7, 4, 4])[0]
        size = HALF if kind == "half" else WHOLE
        state = "CANCELLED" if attempt.is_requeued else "COMPLETED"
        made = record(
            attempt.job,
            attempt=attempt.number,
            step=str(step),
            start=attempt.start_of(step) - EPOCH,
            elapsed_s=float(length_s(step, size)),
            busy=busy(step),
            mem=attempt.peaks[step] * size // WHOLE,
            state="RUNNING" if kind == "half" else state,
            samples=1,
            request={"submit_time": attempt.start - 100.0, "start_time": float(attempt.start)},
        )
        data = made.read_bytes()
        made.unlink()
        if kind == "newer":
            data = data[:60] + (2).to_bytes(4, "big") + data[64:]  # SQLite's `user_version`.
        if kind == "damaged":  # It takes the place of any earlier copy.
            data = data[:-9]
            self.has_damaged_copy.add(attempt.job)
            attempt.copies[hash(data)] = step, attempt.published.setdefault(step, 0)
        else:
            attempt.copies[hash(data)] = step, size
            attempt.published[step] = size
        if kind in ("half", "damaged"):
            self.to_come.append((attempt, step))
        self.counts[f"{kind} recordings"] += 1
        self.copies_by_kind[kind].add(hash(data))
        path = self.store.joinpath(*made.parts[-4:])
        if attempt.row_peak and not path.parent.exists():
            self.counts["recordings after the job was packed or pruned"] += 1
        return path, data

    def _put(self, path, data):
        layout.put(str(self.store), str(path), data)
        os.utime(path, (0, self.clock.now()))

    # Commands

    def _run_with_fault(self, *words):
        fault = self.chance.choices(["none", "kill", "full disk", "arrival"], [5, 3, 1, 1])[0]
        moment = int(self.chance.expovariate(1 / 12))
        if fault == "kill":
            status = self._run(words, moment, lambda: os.killpg(0, signal.SIGKILL))
            assert status in (0, 2, -signal.SIGKILL)
            self.counts["kills"] += status < 0
        elif fault == "full disk":
            with self._full_disk():
                status = self._run(words)
            assert status in (0, 2)
            self.counts["stopped by a full disk"] += status == 2
        elif fault == "arrival" and self.to_come:
            path, data = self._next_copy()
            self._run(words, moment, lambda: self._put(path, data))
            if self._events[0] <= moment:
                self._put(path, data)
        elif self._run(words):
            said = (self.folder / "said").read_text()
            if "--verify" in words:
                assert "unreadable file" in said, said
                assert self._unreadable() & self._on_disk(), said
            else:
                assert "is damaged; `profjob site archive --verify` mends it" in said, said
        self.check()

    @contextlib.contextmanager
    def _full_disk(self):
        free = os.statvfs(self.disk)
        left_bytes = self.chance.choice([0, 0, 4096, 30_000])
        with open(self.disk / ".filler", "wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, free.f_bavail * free.f_frsize - left_bytes)
        yield
        (self.disk / ".filler").unlink()

    def _run(self, words, moment=None, happen=None):
        """In a child, where something may `happen` just before its `moment`th change of a file."""
        self._events = memoryview(mmap.mmap(-1, 8)).cast("q")

        def watch(event, _):
            if event in FILE_CHANGES:
                self._events[0] += 1
                if self._events[0] == moment + 1:
                    happen()

        if (pid := os.fork()) == 0:
            status = 1
            try:
                os.setpgid(0, 0)
                said = os.open(self.folder / "said", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
                os.dup2(said, 1)
                os.dup2(said, 2)
                self.clock.install()
                client.run_bounded = self._sacct
                reader.FORMAT_VERSION += self.reads_newer_format
                if happen:
                    sys.addaudithook(watch)
                status = dispatch.run(["site", *words])
            except Exception:  # noqa: BLE001 - the parent tells of it
                traceback.print_exc()
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status != 1, (self.folder / "said").read_text()
        return status

    def _sacct(self, command, timeout_s, environment):
        if command[0] != "sacct" or "-S" not in command:
            return None
        since, until = (
            calendar.timegm(time.strptime(command[command.index(flag) + 1], "%Y-%m-%dT%H:%M:%S"))
            for flag in ("-S", "-E")
        )
        lines = [["JobID", "Cluster", "User", "State", "Submit", "Start", "Elapsed", "AllocCPUS"]]
        for each in self.attempts:
            if each.is_accounted and each.start <= until and each.end >= since:
                state = "REQUEUED" if each.is_requeued else "COMPLETED"
                times = [each.start - 100, each.start, slurm_time(each.end - each.start)]
                lines.append([each.job, "test", "root", state, *times, 1])
        return Done(0, "".join("\x1f".join(map(str, line)) + "\n" for line in lines), "")


def stamp(path):
    info = path.stat()
    return path, info.st_ino, info.st_mtime_ns, info.st_size


def main(folder, seed, steps):
    os.nice(19)  # Tests that measure a workload may run meanwhile.
    machine = Machine(Path(folder), int(seed))
    for number in range(int(steps)):
        try:
            machine.step()
        except AssertionError as error:
            error.add_note(f"at step {number} of seed {seed}")
            raise
    machine.finish()
    print(json.dumps(machine.counts))


if __name__ == "__main__":
    main(*sys.argv[1:])
