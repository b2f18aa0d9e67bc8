"""Real programs fail, and profjob says why, or says nothing where it can't know."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time

import pytest

from mailbox_server import MailServer, text_of
from slurm_profile.analysis.findings.base import CRITICAL, Case
from slurm_profile.analysis.findings.failure import gpu_out_of_memory
from slurm_profile.model.failure_cause import FULL_GPU, FailureCause, LogEnd
from slurm_profile.query.jobs.activity import read_activity
from slurm_profile.report.failure_log import with_cause
from slurm_profile.report.views.job.failure import cause_clause
from slurm_profile.settings.failures import rules_of
from slurm_profile.settings.loading import load_settings
from slurm_profile.store.causes import cause_bytes
from slurm_profile.store.log_causes import match_lines
from slurm_profile.system.privilege import own_name
from support import (
    EPOCH,
    GIB,
    PROFJOB,
    gpu_tables,
    load,
    profjob,
    record,
    require,
    shown,
    write_tree,
)

PYTHON = shlex.quote(sys.executable)
MPIRUN = "mpirun --allow-run-as-root --oversubscribe -np 2"
FILES = {
    "H.java": "class H { public static void main(String[] a) { long[] x = new long[1 << 27]; } }",
    "crash.c": "int main() { *(volatile int *)0 = 1; }",
    "trap.c": "#include <signal.h>\nint main() { raise(SIGILL); }",
    "check.c": "#include <assert.h>\nint main() { assert(0); }",
    "lib.c": "int main() {}",
    "new.cpp": "int main(int n, char **) { return *new char[n * (1L << 50)]; }",
    "open.f90": "open(1, file='nosuch', status='old')\nend",
    "rank.c": """#include <mpi.h>
        #include <stdio.h>
        int main(int n, char **words) {
            int rank; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            if (rank) { fprintf(stderr, "%s\\n", words[1]); return 3; }
            MPI_Barrier(MPI_COMM_WORLD);
        }""",
    "chatty.py": "import time\nprint('epoch\\n' * 40)\ntime.sleep(0.5)\nimport nosuch",
    "handled.py": "import traceback\ntry: import fast\nexcept ImportError: traceback.print_exc()",
}
# A script, with the kind and the detail of its cause.
FAILURES = [
    (f"{PYTHON} -c 'import nosuch.part'", "missing_module", "nosuch"),
    (
        f"{PYTHON} -m nosuch || {{ echo 'Error: it failed'; date; exit 1; }}",
        "missing_module",
        "nosuch",
    ),
    (f"{PYTHON} -c 'import no' || {{ echo 'Step 1 failed'; exit 1; }}", "missing_module", "no"),
    (f"env -u PYTHONUNBUFFERED {PYTHON} -m chatty", "missing_module", "nosuch"),
    (f"{PYTHON} -c 'open(\"s3cret\")'", "missing_file", None),
    (f"{PYTHON} -c 'import numpy; numpy.ones(2**47)'", "cannot_allocate", "1.00 PiB"),
    ("nosuch --fast", "missing_command", "nosuch"),
    ("sh -c nosuch", "missing_command", "nosuch"),
    ("env nosuch", "missing_command", "nosuch"),
    ("TOKEN= a8Kf3Zq9x1", "missing_command", None),
    ("./H.java", "no_permission", None),
    ("dd if=/dev/zero of=/dev/full", "no_space", None),
    ("tar xf nosuch.tar", "missing_file", None),
    ("perl -e 'use No::Such'", "missing_module", "No::Such"),
    ("Rscript -e 'warning(1); nosuch::f()'", "missing_module", "nosuch"),
    ("Rscript -e '{warning(1); numeric(2^47)}'", "cannot_allocate", "1048576.0 Gb"),
    ("Rscript -e 'read.csv(\"nosuch\")'", "missing_file", None),
    ('Rscript -e \'{try(file("no", "r"), TRUE); stop("bad")}\'', None, None),
    ("java -Xmx64m H.java", "java_heap", None),
    ("gcc crash.c && ./a.out", "crash", "SIGSEGV"),
    ("gcc crash.c && ./a.out || exit 1", "crash", "SIGSEGV"),
    ("gcc trap.c && ./a.out || exit 1", "crash", "SIGILL"),
    ("gcc check.c && ./a.out", "crash", "SIGABRT"),
    ("g++ new.cpp && ./a.out", "cannot_allocate", None),
    ("gfortran open.f90 && ./a.out", "missing_file", None),
    (
        "gcc -shared lib.c -o libown.so && gcc lib.c -Wl,--no-as-needed -L. -lown && ./a.out",
        "missing_library",
        "libown.so",
    ),
    ("lmp -in nosuch.in", "missing_file", None),
    ("gmx mdrun -s nosuch.tpr", "missing_file", None),
    (f"{MPIRUN} nosuch", "missing_command", "nosuch"),
    (f"mpicc rank.c && {MPIRUN} ./a.out ''", "other_rank", None),
    (f"mpicc rank.c && {MPIRUN} ./a.out 'x: Disk quota exceeded'", "no_space", "quota"),
    (f"mpicc rank.c && {MPIRUN} ./a.out 'ERROR: lost atoms'", None, None),
    # An error that the job outlived is not the cause.
    (f"{PYTHON} handled.py; echo 'step 1'; exit 1", None, None),
    (f"{PYTHON} handled.py; {PYTHON} -c '1 / 0'", None, None),
    (f"{PYTHON} handled.py; sleep 1; test -s result", None, None),
    ("cat nosuch; echo 'The fit failed'; exit 1", None, None),
    ("echo 'WARNING: cache: Permission denied'; exit 1", None, None),
]
# Messages of programs that can't run here, as their sources or their users' logs give them.
MESSAGES = [
    (
        "[rank1]: torch.OutOfMemoryError: HIP out of memory. Tried to allocate 978.00 MiB. GPU 0",
        FailureCause("gpu_out_of_memory", "978.00 MiB"),
    ),
    (
        "RuntimeError: CUDA error: out of memory\nCUDA kernel errors might be asynchronously "
        "reported at some other API call\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1\n"
        "Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.\n",
        FailureCause("gpu_out_of_memory"),
    ),
    ("ResourceExhaustedError: OOM when allocating tensor with shape[9] on /device:CPU:0", None),
    (
        "License checkout failed.\nLicense Manager Error -15\nUnable to connect to the license "
        "server.\n\nTroubleshoot this issue by visiting:\nhttps://example.org",
        FailureCause("licence"),
    ),
    (
        'Lmod has detected the following error: The following module(s) are unknown:\n"gcc/10.2"\n'
        "\nPlease check the spelling or version number.\n\nAlso make sure that all modulefiles "
        "written in TCL start with the string #%Module\n",
        FailureCause("missing_environment_module", "gcc/10.2"),
    ),
    (
        "1: ModuleNotFoundError: No module named 'h5py'\n0: step 7\n"
        '0: Traceback (most recent call last):\n0:   File "d.py", line 5, in <module>\n'
        "0: RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer\n"
        "srun: error: n1: tasks 0-1: Exited with exit code 1",
        FailureCause("missing_module", "h5py"),
    ),
    ("git@example.org: Permission denied (publickey).", None),
    ("MemoryError\nprofjob: step 0 of job 8 (fit.py) failed after 1 s (exit code 1)", None),
]


def fail(home, script, mode="w"):
    with open(home / "log", mode) as log:
        words = [PROFJOB, "--", "bash", "-c"]
        done = subprocess.run([*words, f"{script}\nexit"], stdout=log, stderr=log, timeout=60)
    assert done.returncode


def said(*words):
    return " ".join(profjob(*words).stdout.split())


@pytest.mark.parametrize(("script", "kind", "detail"), FAILURES)
def test_a_real_failure_has_its_true_cause_or_none(home, script, kind, detail):
    program = script.split()[0]
    require(not program.isalpha() or program == "nosuch" or shutil.which(program), f"no {program}")
    write_tree(home, FILES)
    fail(home, script)
    expected = kind and {"kind": kind, "detail": detail}
    assert shown()["failure_cause"] == expected, (home / "log").read_text()


@pytest.mark.parametrize(("text", "cause"), MESSAGES)
def test_a_known_message_has_its_cause(text, cause):
    assert match_lines(text.split("\n"), "9", rules_of({})).end.cause == cause


def test_only_the_owners_terminal_has_the_lines_and_the_cause_outlives_the_log(home, store):
    (home / "fit.py").write_text("raise ImportError(\"No module named 'h5py', hunter\" + '2')")
    fail(home, f"{PYTHON} fit.py")
    words = "A module or package was not found (`h5py`). Load or activate"
    assert f"profjob: {words}" in (home / "log").read_text()
    assert "ImportError: No module named 'h5py', hunter2" in said("show", "last")
    with MailServer() as server:
        (home / "settings.toml").write_text(server.settings())
        profjob("report", "last", "--mail", "ada@example.org")
    mail = " ".join(text_of(server.mails[0]).split())
    page = next(server.mails[0].iter_attachments()).get_content()
    assert "h5py" in mail
    assert server.mails[0]["Subject"].endswith("a module or package was not found (h5py)")
    assert page.count("Load or activate") == 1
    stored = b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file())
    assert "hunter2" not in mail + page + str(shown()) + str(stored)
    (home / "log").unlink()
    assert words in said("show", "last")
    assert cause_clause(load(), {}) == "a module or package was not found (`h5py`)"


def test_the_error_of_an_earlier_run_in_the_same_log_is_not_the_cause(home):
    (home / "log").write_text("ModuleNotFoundError: No module named 'h5py'\n")
    os.utime(home / "log", (time.time() - 60,) * 2)
    fail(home, "sleep 0.3; false", mode="a")
    assert shown()["failure_cause"] is None


def failed_with_log(home, text, late_s=0, **more):
    log = home / f"{more.get('job_id', 1)}.out"
    log.write_text(text)
    os.utime(log, (time.time() + late_s,) * 2)
    more = {"user": own_name(), "start": time.time() - EPOCH - 600} | more
    record(state="FAILED", exit_code=1, request={"output": str(log)}, **more)


def test_show_finds_and_keeps_a_cause_that_no_recorder_saw(home):
    failed_with_log(home, "OSError: [Errno 28] No space left on device\n")
    assert load().failure_cause is None
    assert shown()["failure_cause"] == {"kind": "no_space", "detail": None}
    assert load().failure_cause == FailureCause("no_space")


@pytest.mark.parametrize("more", [{"late_s": 60}, {"user": "somebody"}])
def test_the_log_of_a_later_run_or_of_another_user_is_not_read(home, more):
    failed_with_log(home, "OSError: [Errno 28] No space left on device\n", **more)
    assert with_cause(load(), load_settings()).failure_cause is None


def test_an_array_counts_its_tasks_by_their_causes(home):
    for task, text in enumerate(["MemoryError", "x: Permission denied", "x: Permission denied"]):
        failed_with_log(home, text, job_id=str(10 + task), job=f"7_{task}")
    text = said("show", "7")
    assert "In 2 tasks (7_1 and 7_2), it was not allowed to use a file." in text
    assert "In 1 task (7_0), the program could not allocate memory." in text


def test_a_site_adds_a_cause_with_its_own_words(home):
    table = {"patterns": [r"^purged: (?P<detail>\w+)"], "summary": "data is gone", "fix": "Ask."}
    lines = [f"{key} = {json.dumps(value)}" for key, value in table.items()]
    (home / "settings.toml").write_text("\n".join(["[failures.purged]", *lines]))
    fail(home, "echo 'purged: genomes (No such file or directory)'; false")
    assert shown()["failure_cause"] == {"kind": "purged", "detail": "genomes"}
    assert "profjob: Data is gone (`genomes`). Ask." in (home / "log").read_text()


def test_a_broken_pattern_is_named_and_costs_a_job_one_warning(home):
    (home / "settings.toml").write_text("[failures.mine]\npatterns = ['(']")
    assert "`failures.mine.patterns` must be" in profjob("--", "false", status=1).stderr


def gpu_job(home, log, held_gib, until_s=600.0):
    tables = gpu_tables(mem_bytes=int(held_gib * GIB))
    (use,) = tables[1]
    samples = [use._replace(t_s=until_s - 1), use._replace(t_s=600.0, mem_bytes=0)]
    failed_with_log(home, log, tables=tables, gpu_samples=samples)
    job = with_cause(load(), settings := load_settings())
    return job.failure_cause, gpu_out_of_memory(Case(job, settings.thresholds, read_activity))


def test_a_log_that_says_so_gives_the_finding_on_gpu_memory(home):
    _, finding = gpu_job(home, "RuntimeError: CUDA out of memory. Tried to allocate 20.00 GiB", 70)
    assert (finding.summary, finding.severity) == ("a GPU ran out of memory", CRITICAL)
    assert "20.00 GiB more" in finding.evidence
    assert "70 GiB of its 80 GiB" in finding.evidence


def test_the_message_of_pytorch_on_a_real_card_has_its_size(home):
    log = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 4096.00 GiB. GPU 0 has a "
    log += "total capacity of 79.18 GiB of which 78.66 GiB is free."
    cause, _ = gpu_job(home, log, 0.5)
    assert (cause.kind, cause.detail) == ("gpu_out_of_memory", "4096.00 GiB")


def test_a_gpu_that_was_full_at_the_end_most_likely_ran_out(home):
    cause, finding = gpu_job(home, "step 7", 79.5)
    assert (cause, finding.summary) == (FULL_GPU, "a GPU most likely ran out of memory")


@pytest.mark.parametrize(
    ("log", "held_gib", "until_s"), [("", 75, 600), ("", 79.5, 100), ("KeyError: 7", 79.5, 600)]
)
def test_a_gpu_with_room_or_another_error_has_not_run_out(home, log, held_gib, until_s):
    assert gpu_job(home, log, held_gib, until_s) == (None, None)


@pytest.mark.parametrize("text", ["[]", '{"kind": 7}', '{"kind": "a b"}', "{"])
def test_a_damaged_cause_is_unknown(text):
    path = record(state="FAILED", exit_code=1).with_suffix(".cause")
    path.write_bytes(cause_bytes(LogEnd(FailureCause("licence"))))
    assert load().failure_cause == FailureCause("licence")
    path.write_text(text)
    assert load().failure_cause is None


@pytest.mark.parametrize(("last", "kind"), [([], "missing_module"), (["bad input"], None)])
def test_output_that_srun_mixes_into_a_traceback_hides_no_cause(last, kind):
    epochs = [f"epoch {number} loss {1 / number:.3f}" for number in range(1, 500)]
    error = [
        "Traceback (most recent call last):",
        *epochs[99:150],
        "ModuleNotFoundError: No module named 'a'",
    ]
    lines = [*epochs[:99], *error, *epochs[150:], *last]
    cause = match_lines(lines, "1", rules_of({}), "python app.py").end.cause
    assert (cause and cause.kind) == kind
