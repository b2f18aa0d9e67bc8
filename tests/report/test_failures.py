import os
import re
import shutil

import pytest

from mailbox_server import MailServer, text_of
from slurm_profile.analysis.plan.parts import ran_to_its_end
from support import load, profjob, python, require, shown

FAILING = "import sys, time; time.sleep(0.4); print('secret words'); sys.exit(3)"
needs_exit_codes = pytest.mark.skipif(
    tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 15),
    reason="an older kernel tells only a process's parent how it ended",
)


def test_a_script_names_the_program_that_failed_and_its_output(home):
    require(shutil.which("lmp"), "LAMMPS is not installed")
    profjob("--", "sh", "-c", "sleep 2; lmp -in nosuch.in >lmp.out 2>&1; exit", status=1)
    job = shown()
    assert (job["failed_command"], job["program"]) == ("lmp", "lmp")
    assert job["output_files"] == [str(home / "lmp.out")]
    assert re.search("`lmp` (most likely )?failed", profjob("show", "last").stdout)


@pytest.mark.parametrize(
    ("rest", "status", "words"),
    [("false", 1, "failed after `sleep`, in the script"), ("nosuch", 127, "`sleep` was not found")],
)
def test_a_sleep_is_not_blamed_for_a_command_that_was_too_brief_to_see(rest, status, words):
    profjob("--", "sh", "-c", f"sleep 0.7; {rest}", status=status)
    assert shown()["failed_command"] is None
    assert words in profjob("show", "last").stdout


def test_a_mail_has_the_last_lines_only_where_a_setting_turns_that_on(home):
    (home / "fit.py").write_text(FAILING)
    with open(home / "out", "w") as out:
        profjob("--", python("")[0], "fit.py", status=3, capture_output=False, stdout=out)
    assert " fit.py` failed." in profjob("show", "last").stdout
    with MailServer() as server:
        for more in ([], ["output_lines = 5"]):
            (home / "settings.toml").write_text(server.settings(*more))
            profjob("report", "last", "--mail", "ada@example.org")
    assert ["secret words" in text_of(mail) for mail in server.mails] == [False, True]
    page = next(server.mails[1].iter_attachments()).get_content()
    assert "secret words" not in page + str(shown())


@needs_exit_codes
@pytest.mark.parametrize(("end", "status"), [("exit $code", 3), ("true", 0)])
def test_the_command_that_failed_is_named_and_not_the_one_that_cleaned_up(home, end, status):
    (home / "fit.py").write_text(FAILING.replace("0.4", "1.2"))
    (home / "tidy.py").write_text("import time; time.sleep(0.8)")
    script = f"{python('')[0]} fit.py; code=$?; {python('')[0]} tidy.py; {end}"
    profjob("--", "sh", "-c", script, status=status)
    words = "fit.py` failed." if status else "fit.py` (exit code 3) failed, and the script went on."
    assert words in profjob("show", "last").stdout


def test_a_question_that_the_script_went_on_from_is_not_blamed(home):
    pip = f"{os.path.dirname(python('')[0])}/pip"
    profjob("--", "sh", "-c", f"{pip} show nosuch || true; test -s result", status=1)
    assert shown()["failed_command"] is None


@needs_exit_codes
@pytest.mark.parametrize(
    ("tidy_s", "blamed", "words"),
    [
        (0.4, True, "fit.py` failed, which is most likely why the script gave up after"),
        (2.5, False, "fit.py` (exit code 1) failed, and the script went on."),
    ],
)
def test_an_earlier_failure_is_named_but_never_blamed_as_a_fact(home, tidy_s, blamed, words):
    (home / "fit.py").write_text("import time; time.sleep(1.2); exit(1)")
    (home / "tidy.py").write_text(f"import time; time.sleep({tidy_s})")
    script = f"{python('')[0]} fit.py || {{ {python('')[0]} tidy.py; exit 1; }}"
    profjob("--", "sh", "-c", script, status=1)
    assert (shown()["failed_command"] or "").endswith("fit.py") == blamed
    assert words in " ".join(profjob("show", "last").stdout.split())


@needs_exit_codes
def test_a_trap_that_finds_no_results_to_save_is_not_blamed(home):
    (home / "fit.py").write_text("import time; time.sleep(1.2); exit(1)")
    trap = "trap 'sleep 0.4 | cat - result; exit' EXIT"
    profjob("--", "bash", "-c", f"{trap}; {python('')[0]} fit.py", status=1)
    assert shown()["failed_command"].endswith("fit.py")


@needs_exit_codes
@pytest.mark.parametrize(("failing", "is_whole"), [("plot.py", False), ("-c 'import plot'", True)])
def test_a_program_that_failed_at_once_leaves_the_work_undone_but_a_question_does_not(
    home, failing, is_whole
):
    (home / "plot.py").write_text("import time; time.sleep(0.3); exit(1)")
    profjob("--", "sh", "-c", f"sleep 0.7; {python('')[0]} {failing}; echo done")
    assert ran_to_its_end(load()) == is_whole


def test_a_ranks_output_is_in_the_file_of_its_mpirun(home):
    require(shutil.which("mpirun"), "MPI is not installed")
    (home / "fit.py").write_text(FAILING)
    script = f"mpirun --allow-run-as-root -np 1 {python('')[0]} fit.py >fit.log 2>&1; exit"
    profjob("--", "sh", "-c", script, status=3)
    assert shown()["output_files"] == [str(home / "fit.log")]
