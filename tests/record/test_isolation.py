"""The job's Python settings are its own: they neither break us, nor change on their way to it."""

import os
import shutil
import subprocess
import sys

import pytest

from support import PROFJOB, ROOT, UNSHIELDED, profjob, python, require, shown, write_tree

BROKEN = "raise RuntimeError('the wrong one')"
HOSTILE = {
    "enum34": {"enum/__init__.py": "class Enum: pass"},
    "a script called signal.py": {"signal.py": BROKEN},
    "a package called resource": {"resource/__init__.py": ""},
    "another Python's NumPy": {"numpy/__init__.py": BROKEN, "matplotlib/__init__.py": BROKEN},
    "a start-up hook": {"sitecustomize.py": "import os; os._exit(9)"},
    "another profjob": {"slurm_profile/__init__.py": BROKEN},
}


def assert_all_works(env):
    script = "env -0; exit 3"
    bare = subprocess.run(["sh", "-c", script], env=env, capture_output=True)
    done = profjob("--", "sh", "-c", script, env=env, status=3, text=False)
    assert done.stdout == bare.stdout
    assert [b"warning" in line for line in done.stderr.splitlines()] == [False, False]
    page = profjob("report", "last", "-o", "-", env=env)
    assert ("<svg" in page.stdout, page.stderr) == (True, "")


@pytest.mark.parametrize("name", HOSTILE)
def test_nothing_on_pythonpath_or_in_the_present_folder_is_ours(home, name):
    assert_all_works(os.environ | {"PYTHONPATH": f":{write_tree(home, HOSTILE[name])}"})


@pytest.mark.parametrize(
    "variables",
    [
        {"PYTHONHOME": "/another/python", "PYTHONPLATLIBDIR": "lib128"},
        {"PYTHONINSPECT": "1", "PYTHONVERBOSE": "1", "PYTHONWARNINGS": "error"},
        {"PYTHONIOENCODING": "no-such", "PYTHONHASHSEED": "x", "MPLBACKEND": "module://gone"},
        {"SHLVL": "7", "IFS": "x", "PS1": "> ", "SHELLOPTS": "xtrace", "BASH_ENV": "/gone"},
    ],
)
def test_no_variable_breaks_us_and_each_reaches_the_workload(variables):
    assert_all_works(os.environ | variables)


def test_a_python_workload_finds_its_own_modules(home):
    env = os.environ | {"PYTHONPATH": write_tree(home / "lib", {"mine.py": "print('found')"})}
    assert profjob("-q", "--", *python("import mine"), env=env).stdout == "found\n"


def test_a_preloaded_library_is_loaded_once_more_and_into_none_of_our_helpers(home):
    require(shutil.which("gcc"), "gcc is not installed")
    source = '#include <unistd.h>\n__attribute__((constructor)) void f() { write(2, "x", 1); }'
    subprocess.run(
        ["gcc", "-shared", "-xc", "-", "-o", "loud.so"], input=source.encode(), check=True
    )
    env = os.environ | {"LD_PRELOAD": str(home / "loud.so")}
    command = ["sh", "-c", "sleep 0.5; :"]
    assert subprocess.run(command, env=env, capture_output=True).stderr == b"xx"
    assert profjob("-q", "--", *command, env=env).stderr == "xxx"
    assert shown()["state"] == "COMPLETED"


def test_the_launchers_first_line_fits_old_kernels_and_is_that_of_our_srun():
    lines = {
        (ROOT / path).read_text().partition("\n")[0]
        for path in ("bin/profjob", "slurm_profile/record/wrapper/path/srun")
    }
    (line,) = lines
    assert len(line) < 127


def test_it_works_with_a_plain_first_line_where_env_is_old(home):
    rest = (ROOT / "bin/profjob").read_text().partition("\n")[2]
    (home / "profjob").write_text(f"#!/bin/bash -p\n{rest}")
    (home / "profjob").chmod(0o755)
    (home / "_profjob").symlink_to(UNSHIELDED)
    env = os.environ | {"LD_LIBRARY_PATH": "/mine", "LC_ALL": "C.UTF-8"}
    bare = subprocess.run(["env"], env=env, capture_output=True, text=True)
    assert profjob("-q", "--", "env", env=env, program="./profjob").stdout == bare.stdout
    assert shown()["state"] == "COMPLETED"


@pytest.mark.parametrize("limit", ["-n 6", "-n 12", "-u 1", "-v 20000", "-d 9000", "-s 64", "-t 1"])
def test_under_a_tight_limit_the_job_runs_unrecorded_with_one_warning(store, limit):
    line = f"ulimit {limit}; exec {PROFJOB} -- sh -c 'echo ran; exit 3'"
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
    (warning,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, store.exists()) == (3, "ran\n", False)
    assert f"(ulimit {limit[:2]})" in warning


def test_a_link_to_the_command_works(home):
    (home / "link").symlink_to(PROFJOB)
    subprocess.run(["./link", "-q", "--", "true"], check=True)
    assert shown()["state"] == "COMPLETED"


def test_a_python_that_has_been_removed_costs_one_line(home):
    shutil.copy(PROFJOB, home)
    (home / "_profjob").write_text("#!/gone/python\n")
    (home / "_profjob").chmod(0o755)
    command = ["./profjob", "--name", "x", "--", "sh", "-c", "echo $PYTHONPATH; exit 3"]
    env = os.environ | {"PYTHONPATH": "/mine"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "/mine\n")
    (line,) = done.stderr.splitlines()
    assert "this job is not recorded" in line


def test_a_user_without_a_home_is_told_so_and_gets_no_odd_folder(home, store):
    # Here we are a user whom the passwd database does not know.
    stranger = ["unshare", "--user", "--map-user=54321", PROFJOB]
    works = subprocess.run([*stranger[:-1], sys.executable, "-V"], capture_output=True)
    require(works.returncode == 0, "no user namespaces")
    env = {k: v for k, v in os.environ.items() if k not in ("HOME", "PROFJOB_HOME", "MPLCONFIGDIR")}

    def run(*words):
        return subprocess.run([*stranger, *words], env=env, capture_output=True, text=True)

    done = run("--", "echo", "ran")
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, "set PROFJOB_HOME" in line) == (0, "ran\n", True)
    assert "set PROFJOB_HOME" in run("list").stderr
    env["PROFJOB_HOME"] = str(store)
    assert run("-q", "--", "sleep", "0.3").stderr == run("report", "last", "-o", "-").stderr == ""
    assert not (home / "~").exists()
