"""The programs that the cases need, and where they are."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from account import AS_USER, system_path

# A word in a script, and the Debian package that it needs.
PACKAGES = {
    "sbatch": "slurm-client",
    "lmp": "lammps",
    "gmx": "gromacs",
    "bwa": "bwa",
    "samtools": "samtools",
    "Rscript": "r-base-core",
    "javac": "default-jdk-headless",
    "mpirun.openmpi": "openmpi-bin",
    "gcc": "gcc",
}
# A folder in each case's home, the variable that says where it really is, and a program in it.
ENVIRONMENTS = {
    "venv": ("PROFJOB_BENCH_VENV", "bin/python"),
    "miniforge": ("PROFJOB_BENCH_CONDA", "bin/conda"),
    "python310": ("PROFJOB_BENCH_PYTHON310", "bin/python"),
    "apptainer": ("PROFJOB_BENCH_APPTAINER", "bin/apptainer"),
}
PROFJOB = Path(sys.executable).with_name("profjob")


def environments():
    """The folders that the caller has named, by their names in a case's home."""
    named = {name: os.environ.get(variable) for name, (variable, _) in ENVIRONMENTS.items()}
    return {name: Path(folder).absolute() for name, folder in named.items() if folder}


def what_is_missing(cases):
    """A line for each program that these cases need and can't run."""
    text = " ".join(["sbatch", *(f"{case.prepare} {case.script}" for case in cases)])
    if "--gres=gpu" in text:
        text += " gcc"
    problems = []
    for program, package in PACKAGES.items():
        is_used = re.search(rf"\b{re.escape(program)}\b", text)
        if is_used and not shutil.which(program, path=system_path()):
            problems.append(f"{program} is not installed. On Debian: apt-get install {package}")
    programs = [PROFJOB]
    folders = environments()
    for name, (variable, program) in ENVIRONMENTS.items():
        if f"~/{name}/" not in text:
            continue
        if name in folders:
            programs.append(folders[name] / program)
        else:
            problems.append(f"Set {variable} to a folder that has {program}.")
    for program in programs:
        if not _starts(program):
            problems.append(
                f"The jobs' user can't run {program}. Install it, and its Python, where every user "
                "can read them: make bench-advice PYTHON=/usr/bin/python3 ADVICE=FOLDER"
            )
    return problems


def _starts(program):
    try:
        done = subprocess.run([program, "--version"], cwd="/", capture_output=True, **AS_USER)
    except OSError:
        return False
    return done.returncode == 0
