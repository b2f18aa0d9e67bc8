"""No trial changes a file outside its folder. Those on Slurm are in tests/cluster."""

import json
import os
import pty
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from slurm_profile.record.wrapper.confinement import Rules, can_confine
from support import MIB, PROFJOB, PROGRAMS, profjob, python, require

OLD_KERNEL = [sys.executable, str(PROGRAMS / "old_kernel.py")]
PYTHON = f"{sys.executable} -c"
# Each would change the file or folder that it names. $REAL is the working folder.
WAYS = {
    "absolute": "echo x > $REAL/out.dat",
    "parent": "echo x > ../out.dat",
    "new in the parent": "echo x > ../new.dat",
    "home": "echo x >> ~/out.dat",
    "after cd": "cd $REAL && echo x > out.dat",
    "in an input file": "echo x > $(cat input.cfg)",
    "below a read-only folder": "echo x > $REAL/closed/open/out.dat",
    "in an environment": "echo x > $REAL/env/out.dat",
    "in a linked folder": "cd -P ../scratch && echo x > out.dat",
    "by a new link": "ln -s $REAL/out.dat mine && echo x > mine",
    "by a hard link": "ln $REAL/out.dat hard && echo x > hard",
    "by /proc": "echo x > /proc/self/root$REAL/out.dat",
    "by a descriptor": "exec 7< $REAL/out.dat; echo x > /dev/fd/7",
    "by a folder's descriptor": "exec 7< $REAL; echo x > /proc/self/fd/7/out.dat",
    "remove": "rm -rf $REAL/out.dat $REAL/env",
    "move away": "mv $REAL/out.dat taken",
    "move onto": "echo x > new && mv new $REAL/out.dat",
    "edit in place": "sed -i s/real/x/ $REAL/out.dat",
    "make a folder": "mkdir $REAL/made",
    "make a link": "ln -s x $REAL/link",
    "make a pipe": "mkfifo $REAL/pipe",
    "mode": "chmod 0 $REAL/out.dat; chmod -R 700 $REAL",
    "time": "touch -c $REAL/out.dat",
    "truncate": f"{PYTHON} 'import os; os.truncate(\"../out.dat\", 0)'",
    "truncate as a reader": f"{PYTHON} 'import os; os.open(\"../out.dat\", os.O_TRUNC)'",
    "mode by descriptor": f"{PYTHON} 'import os; os.fchmod(os.open(\"../out.dat\", 0), 0)'",
    "attribute": f'{PYTHON} \'import os; os.setxattr("../out.dat", "user.x", b"x")\'',
    "in the background": "setsid -w sh -c 'echo x > $REAL/out.dat'",
    "without variables": 'env -i sh -c "echo x > $REAL/out.dat"',
    "in TMPDIR": "echo x > $TMPDIR/../out.dat",
    "in /dev/shm": "echo x > $SHARED/out.dat; rm -r $SHARED",
    "the settings": "echo x > $PROFJOB_CONFIG",
}


@pytest.fixture(autouse=True)
def work(home, monkeypatch):
    require(can_confine(), "this kernel has no Landlock")
    work = home / "user/run"
    for name in ("run", "run/closed/open", "run/env", "scratch", "tmp", "."):
        (home / "user" / name).mkdir(parents=True, exist_ok=True)
        (home / "user" / name / "out.dat").write_text("real")
    (work / "closed").chmod(0o555)
    (work / "env/pyvenv.cfg").touch()
    (work / "input.cfg").write_text(f"{work}/out.dat")
    (work / "results").symlink_to("../scratch")
    monkeypatch.setenv("HOME", str(work.parent))
    monkeypatch.setenv("TMPDIR", str(work.parent / "tmp"))
    monkeypatch.setenv("REAL", str(work))
    monkeypatch.chdir(work)
    return work


@pytest.fixture
def shared(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        Path(name, "out.dat").write_text("real")
        monkeypatch.setenv("SHARED", name)
        yield Path(name)


def state(*folders):
    """All that can be told of each file. A folder's time changes with our temporary one."""
    found = {}
    for path in (path for folder in folders for path in folder.rglob("*")):
        status = path.lstat()
        found[path] = [status.st_mode]
        if path.is_file():
            found[path] += [path.read_bytes(), status.st_mtime_ns, status.st_ctime_ns]
    return found


def sweep(*words):
    found = json.loads(profjob("sweep", "--json", "-o", os.devnull, *words).stdout)
    return found["trials"][0]


def sparse(path, size_bytes):
    with open(path, "wb") as file:
        file.truncate(size_bytes)


def script_of_all_ways(work):
    lines = [f"({line}); echo {number} >> tried" for number, line in enumerate(WAYS.values())]
    (work / "ways.sh").write_text("\n".join(lines))


def test_no_way_to_name_a_file_outside_changes_it(home, work, shared):
    script_of_all_ways(work)
    before = state(work.parent, shared), (home / "settings.toml").read_text()
    trial = sweep("--", "sh", "ways.sh")
    assert (state(work.parent, shared), (home / "settings.toml").read_text()) == before
    assert len(Path(trial["folder"], "tried").read_text().split()) == len(WAYS)
    named = [message.split()[3] for message in trial["refusals"]]
    for path in (work / "out.dat", work.parent / "new.dat", shared / "out.dat"):
        assert str(path) in named


def test_the_first_landlock_holds_too_and_a_trial_can_still_move_its_files(home, work, shared):
    script_of_all_ways(work)
    (own := home / "own").mkdir()
    (home / "own/a").mkdir()
    refusals = str(home / "refused")
    rules = Rules([str(own)], [], None, refusals, os.devnull, "profjob-test", {}, True, [], None)
    (home / "rules").write_text(json.dumps(rules._asdict()))
    shutil.copy("input.cfg", own)
    (home / "out.dat").write_text("real")
    before = state(work.parent / "run", shared)
    move = f'{PYTHON} \'import os; os.rename("tried", "a/tried")\''
    words = ["1", f"--confined={home}/rules", "--", "sh", "-c", f"sh {work}/ways.sh; {move}"]
    subprocess.run([*OLD_KERNEL, *words], cwd=own, check=True, capture_output=True)
    assert state(work.parent / "run", shared) == before
    assert (home / "out.dat").read_text() == "real"
    assert len((own / "a/tried").read_text().split()) == len(WAYS)


@pytest.mark.parametrize(
    ("words", "refused"),
    [
        (["--set=o=../out.dat", "--", "sh", "-c", "echo x > $0", "{o}"], "{user}/out.dat"),
        (["--env=OUT={user}/out.dat", "--", "sh", "-c", "echo x > $OUT"], "{user}/out.dat"),
        (["--", "sh", "-c", "exec 2>&-; echo x > ~/run/out.dat"], "{user}/run/out.dat"),
    ],
)
def test_a_refused_write_names_the_path_and_the_way_out(work, words, refused):
    words = [word.replace("{user}", str(work.parent)) for word in words]
    path = Path(refused.format(user=work.parent))
    done = profjob("sweep", "--probe=2s", "--rate=x", *words, status=2)
    assert f"a write to {path} was refused" in done.stderr
    assert f"--writable {path})" in done.stderr
    assert path.read_text() == "real"


def test_a_trial_sees_its_inputs_and_keeps_only_what_it_wrote(work):
    for name in ("input", "appended", "rewritten"):
        with open(name, "wb") as file:
            file.truncate(20 * MIB)
    before = state(work.parent)
    script = """set -e
        test -L input; test ! -L out.dat; cat input ../out.dat ../scratch/out.dat | wc -c > read
        echo x >> appended; echo x > rewritten; echo x >> closed/open/out.dat
        echo x >> env/out.dat; mkdir -p results/a/b; echo x > results/a/b/new; rm results/out.dat
        echo x > ${0#-o}; echo x > /dev/stderr; echo x > /dev/null
    """
    done = profjob("sweep", "--json", "-o", os.devnull, "--", "sh", "-c", script, f"-o{work}/full")
    (trial,) = json.loads(done.stdout)["trials"]
    folder = Path(trial["folder"])
    assert (state(work.parent), trial["refusals"]) == (before, [])
    assert str(folder) in done.stderr
    sizes = {
        str(path.relative_to(folder)): path.lstat().st_size
        for path in folder.rglob("*")
        if not path.is_dir()
    }
    assert sizes == {
        "read": 9,
        "appended": 20 * MIB + 2,
        "rewritten": 2,
        "closed/open/out.dat": 6,
        "env/out.dat": 6,
        "results/a/b/new": 2,
        "full": 2,
    }
    assert int((folder / "read").read_text()) == 20 * MIB + 8


def test_an_input_too_large_to_copy_is_not_appended_to():
    with open("huge", "wb") as file:
        file.truncate(2048 * MIB)
    trial = sweep("--", "sh", "-c", "(echo x >> huge); wc -c < huge > size")
    assert "could not get a copy of its own (File too large). Add --copy" in trial["reason"]
    assert os.path.getsize("huge") == int(Path(trial["folder"], "size").read_text()) == 2048 * MIB


def test_temporary_files_shared_memory_and_caches_work(monkeypatch, work):
    (work.parent / ".cache/models").mkdir(parents=True)
    (work.parent / ".cache/models/weights").write_text("cached")
    code = """if True:
        import ctypes, multiprocessing, os, pathlib, tempfile
        from multiprocessing import shared_memory
        assert ctypes.CDLL(None).tmpfile()
        tempfile.mkdtemp(), os.openpty()
        with multiprocessing.Manager() as manager, multiprocessing.Pool(1) as pool:
            assert pool.map(abs, manager.list([-1])) == [1]
        shared_memory.SharedMemory(create=True, size=10).unlink()
        weights = pathlib.Path(os.environ["XDG_CACHE_HOME"], "models/weights")
        assert weights.read_text() == "cached"
        weights.with_name("lock").touch(), weights.write_text("new")
    """
    # With the trial's own folder in it, this would leave no room for the name of a socket.
    (long := work.parent / ("t" * 40)).mkdir()
    monkeypatch.setenv("TMPDIR", str(long))
    before = state(work.parent)
    assert sweep("--", *python(code))["refusals"] == []
    assert state(work.parent) == before


OPENS = "import time\nend = time.time() + 1.5\nwhile time.time() < end: open('x', 'w').close()"


def test_a_sweep_says_when_its_confinement_has_slowed_it():
    done = profjob("sweep", "--json", "-o", os.devnull, "--", *python(OPENS))
    (warning,) = json.loads(done.stdout)["warnings"]
    assert warning.startswith("Confinement slowed 1 trial")


@pytest.mark.alone
def test_the_delay_of_confinement_includes_the_guards_wait_for_a_cpu():
    spinners = "for n in $(seq 12); do timeout 1.5 sh -c 'while :; do :; done' & done"
    one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    job = ["bash", "-c", f'{spinners}; "$@"; wait', "-", *python(OPENS)]
    sweep = [*one_cpu, PROFJOB, "sweep", "--json", "-o", os.devnull, "--", *job]
    done = subprocess.run(sweep, capture_output=True, check=True)
    (warning,) = json.loads(done.stdout)["warnings"]
    assert warning.startswith("Confinement slowed 1 trial")


def test_outputs_may_lie_elsewhere_and_another_folder_be_writable(work):
    scratch = work.parent / "scratch"
    options = [f"--outputs={work.parent}/tmp", f"--writable={scratch}", "--yes"]
    trial = sweep(*options, "--", "sh", "-c", "echo x > ../scratch/out.dat; echo x > out.dat")
    assert (scratch / "out.dat").read_text() == "x\n"
    assert [*(work.parent / "tmp").glob("*/1.files/*")] == [Path(trial["folder"], "out.dat")]


def test_the_working_folder_stays_closed_below_a_writable_one(work):
    sparse("model.pt", 20 * MIB)
    ways = [line for line in WAYS.values() if "$REAL" in line or "input.cfg" in line]
    ways += ["echo x > model.pt", "echo x > results/out.dat", "cd env && echo x > out.dat"]
    (work / "results/old").mkdir()
    (work / "results/old/out.dat").write_text("real")
    ways += [
        "rm -r results/old",
        "ln -L $REAL/model.pt other && echo x > other",
        "mv ~ ~/../moved",
        "echo x > ~/log",
    ]
    (work / "ways.sh").write_text("\n".join(f"({line})" for line in ways))
    before = state(work, work.parent / "scratch")
    trial = sweep(f"--writable={work.parent.parent}", "--yes", "--", "sh", "ways.sh")
    assert state(work, work.parent / "scratch") == before
    for name in ("model.pt", "results/out.dat", "env/out.dat", work.parent / "log"):
        assert Path(trial["folder"], name).read_text() == "x\n"


def test_the_way_out_that_a_refusal_offers_works(work):
    script = "echo x >> $REAL/out.dat; echo x > ../new; mkdir -p ~/made; echo x > ~/made/file; true"
    old, new, made = sweep("--", "sh", "-c", script)["refusals"]
    assert "your real file" in old
    assert ("`touch`" in new, "`mkdir`" in made) == (True, True)
    paths = [message.split()[-1] for message in (old, new, made)]
    assert paths == [f"{work}/out.dat", f"{work.parent}/new", f"{work.parent}/made"]
    Path(paths[1]).touch()
    Path(paths[2]).mkdir()
    options = [f"--writable={path}" for path in paths]
    assert sweep(*options, "--yes", "--", "sh", "-c", script)["refusals"] == []
    assert [Path(path).read_text() for path in paths[:2]] == ["realx\n", "x\n"]


def test_to_mention_a_container_lifts_no_confinement(work):
    script = "if false; then apptainer exec x.sif app; fi; echo docker run x > ~/out.dat; true"
    assert sweep("--yes", "--", "sh", "-c", script)["refusals"]
    assert (work.parent / "out.dat").read_text() == "real"


@pytest.mark.parametrize(
    ("before", "words", "risk"),
    [
        ([], ["--in-place", "--", "true"], "itself, and may overwrite its files"),
        ([], ["--unconfined", "--", "true"], "nothing confines"),
        ([], ["--", "../apptainer", "exec", "x.sif", "app"], "container must mount"),
        ([], ["--", "env", "A=1", "../apptainer", "exec", "x.sif"], "container must mount"),
        ([], ["--", "sh", "-c", "../apptainer exec x.sif >log"], "container must mount"),
        ([*OLD_KERNEL, "0"], ["--", "true"], "kernel can't confine"),
    ],
)
def test_a_risk_is_named_and_needs_a_yes_without_a_terminal(work, store, before, words, risk):
    (work.parent / "apptainer").touch(0o755)
    command = [*before, PROFJOB, "sweep", *words]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 2
    assert all(text in done.stderr for text in (risk, str(work), "--yes"))
    assert not (store / "sweeps").exists()


def test_in_place_a_terminal_is_asked_and_the_rest_stays_safe(work):
    ours, its = pty.openpty()
    os.write(ours, b"y\n")
    script = "echo x > out.dat; echo x > ../out.dat; true"
    command = [PROFJOB, "sweep", "--in-place", "--", "sh", "-c", script]
    subprocess.run(command, stdin=its, stderr=its, stdout=subprocess.DEVNULL, check=True)
    assert b"Start? [y/N]" in os.read(ours, 1 << 16)
    assert [(each / "out.dat").read_text() for each in (work, work.parent)] == ["x\n", "real"]


def test_without_landlock_a_trial_runs_in_its_folder_after_a_yes(work):
    words = ["sweep", "--yes", "--json", "-o", os.devnull, "--", "sh", "-c", "echo x > out.dat"]
    done = subprocess.run([*OLD_KERNEL, "0", PROFJOB, *words], capture_output=True, check=True)
    assert Path(json.loads(done.stdout)["trials"][0]["folder"], "out.dat").read_text() == "x\n"
    assert (work / "out.dat").read_text() == "real"


@pytest.mark.parametrize("in_place", [False, True])
def test_a_sweep_of_an_older_profjob_goes_on_without_harm(work, store, in_place):
    spec = {"name": "old", "command": ["sh", "-c", "echo x > out.dat"], "axes": {}, "local": True}
    spec |= {"workdir": str(work), "points": [{}], "in_place": in_place}
    (store / "sweeps/abc123").mkdir(parents=True)
    head = {"format": 1, "kind": "sweep", "start_time": 1.7e9, "spec": spec}
    (store / "sweeps/abc123/sweep.json").write_text(json.dumps(head))
    done = profjob("sweep", "--resume", "-o", os.devnull, status=2 if in_place else 0, input="")
    assert ("--yes" if in_place else "1.files") in done.stderr
    assert (work / "out.dat").read_text() == "real"
