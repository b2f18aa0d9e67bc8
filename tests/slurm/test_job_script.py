import pytest

from slurm_profile.slurm.script.job_script import JobScript
from slurm_profile.slurm.script.srun_options import read_parts, wait_option
from support import GIB, profjob, record


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        ("#SBATCH -c 8  # cores\n", {"cpus-per-task": "1"}, "#SBATCH -c 1  # cores\n"),
        ("#SBATCH -c8 -J 'a -c 9'\n", {"cpus-per-task": "1"}, "#SBATCH -c1 -J 'a -c 9'\n"),
        ("#SBATCH --cpus-per-t 8\n", {"cpus-per-task": "1"}, "#SBATCH --cpus-per-t 1\n"),
        ('#SBATCH --time="2-0"\n', {"time": "00:05:00"}, "#SBATCH --time=00:05:00\n"),
        ("#SBATCH -n 4\n#SBATCH -n 8\n", {"ntasks": "1"}, "#SBATCH -n 1\n#SBATCH -n 1\n"),
        ("#SBATCH --exclusive # all\n#SBATCH -N1\n", {"exclusive": None}, "#SBATCH -N1\n"),
        ("#SBATCH -N1 --exclusive -p a\n", {"exclusive": None}, "#SBATCH -N1 -p a\n"),
        ("##SBATCH --mem=9G\nrun\n", {"mem": "1G"}, "#SBATCH --mem=1G\n##SBATCH --mem=9G\nrun\n"),
        ("run\n#SBATCH --mem=9G\n", {"mem": "1G"}, "#SBATCH --mem=1G\nrun\n#SBATCH --mem=9G\n"),
        ("#SBATCH -p a", {"mem": "1G"}, "#SBATCH -p a\n#SBATCH --mem=1G\n"),
        (
            "#SBATCH --tres-per-task=cpu=8\n",
            {"cpus-per-task": "2"},
            "#SBATCH --tres-per-task=cpu=2\n",
        ),
        (
            "#SBATCH -c 8\nsrun -c 8 \\\n ./a -c 8\n# srun -c 8 a\nsrun -c 1 b\n",
            {"cpus-per-task": "2"},
            "#SBATCH -c 2\nsrun -c 2 \\\n ./a -c 8\n# srun -c 8 a\nsrun -c 1 b\n",
        ),
    ],
)
def test_only_those_options_change(before, changes, after):
    assert JobScript(f"#!/bin/bash\n{before}").changed(changes) == f"#!/bin/bash\n{after}"


@pytest.mark.parametrize(
    ("line", "programs"),
    [
        ("a -n 2", "a"),
        ("-n 2 -N2 -lu --mpi pmix --exact --cpu-bind=cores a", "a"),
        ("-K -vn 2 --ntasks-per-n 2 -- a", "a"),
        ("-n1 a x : -n 2 b", "a b"),
        ("--our-plugin=1 a", "a"),
        ("--our-plugin 1 a", ""),
        ("--multi-prog list", ""),
        ("--container-image=x a", ""),
        ("--help", ""),
    ],
)
def test_sruns_program_is_found_or_left_alone(line, programs):
    words = line.split()
    places = [part.program for part in read_parts(words) if part.program is not None]
    assert [words[place] for place in places] == programs.split()


@pytest.mark.parametrize(
    ("line", "wait_s"),
    [
        ("-n2 profjob -- app -W 3", None),
        ("-W 2 profjob -- app", 2),
        ("--our-plugin -lW5 profjob -- app", 5),
        ("--wait=7 --wait 0 bash task.sh -Wall", 0),
        ("--wait-for-children 3", None),
    ],
)
def test_sruns_wait_is_read(line, wait_s):
    assert wait_option(line.split()) == wait_s


SCRIPT = b"#!/bin/bash\n#SBATCH -c 8 # caf\xe9\n#SBATCH --mem=16G\necho \xff\n"


@pytest.mark.parametrize("saved", [SCRIPT, b"\xef\xbb\xbf" + SCRIPT.replace(b"\n", b"\r\n")])
def test_a_script_comes_out_corrected_and_its_file_stays(home, saved):
    record(cpus=8, mem_limit=16 * GIB)
    (home / "job.sh").write_bytes(saved)
    done = profjob("show", "1", "--script", "job.sh", text=False)
    assert done.stdout == SCRIPT.replace(b"-c 8", b"-c 1").replace(b"16G", b"700M")
    assert b"set --cpus-per-task=1" in done.stderr
    assert (home / "job.sh").read_bytes() == saved


def test_an_arrays_script_gets_enough_for_every_task():
    for task, size in enumerate((1, 4, 2)):
        record(
            f"9_{task}", job_id=str(20 + task), name=f"n{task}", mem=size * GIB, mem_limit=16 * GIB
        )
    for label in ("9", "9_0"):
        done = profjob("show", label, "--script", "-", input="#!/bin/sh\n#SBATCH --mem=16G\n")
        assert done.stdout == "#!/bin/sh\n#SBATCH --mem=5G\n"


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"#SBATCH -c 8\n", "does not begin with #!"),
        (b"", "does not begin with #!"),
        ("#!/bin/sh\n".encode("utf-16"), "save it as UTF-8"),
        (b"#!/bin/sh\n#SBATCH -c 8\n#SBATCH hetjob\n", "heterogeneous"),
        (None, "No such file"),
    ],
)
def test_a_script_that_cannot_be_corrected_says_why(home, saved, cause):
    record()
    if saved is not None:
        (home / "job.sh").write_bytes(saved)
    done = profjob("show", "1", "--script", "job.sh", status=2)
    assert (done.stdout, cause in done.stderr) == ("", True)
