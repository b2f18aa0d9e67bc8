"""Which commands start their own tasks."""

import pytest

from slurm_profile.trials.job_script import is_job_script
from slurm_profile.trials.launch import workload
from slurm_profile.trials.spec import Spec

JOB_SCRIPTS = [
    "#!/bin/bash\n#SBATCH -n4\n./app\n",
    "#!/usr/bin/env python3\n#SBATCH --mem=1G\nprint(1)\n",
    "#!/bin/bash -l\nmodule load lammps\nsrun lmp -in in.melt\n",
    "#!/bin/bash\r\nsrun ./app\r\n",
    "cd case && time mpirun -np $SLURM_NTASKS ./app\n",
    "#!/usr/bin/env bash\n$MPI_HOME/bin/mpiexec.hydra ./app\n",
    '#!/bin/sh\nRUN="mpirun.openmpi"\n$RUN ./app\n',
    "#!/bin/sh\n${LAUNCHER:-srun} ./app\n",
    "#!/bin/sh\necho 'a b' | srun ./app\n",
    '#!/bin/sh\necho "took $(srun ./app)"\n',
    "#!/bin/sh\n[ $# = 1 ] && srun ./app # caf\xe9\n",
]
TASK_SCRIPTS = [
    "#!/bin/bash\n# Start it with: srun ./this\nexec ./app\n",
    "#!/bin/bash\n./app  # or mpirun ./app\n",
    '#!/bin/bash\n[ "$1" ] || echo "usage: mpirun -np 4 $0 INPUT"\n./app "$1"\n',
    "#!/bin/bash\necho Start me with srun\n./app > srun.log; ./mysrun x\n",
    '#!/usr/bin/env python3\n"""Run with mpirun -np 4 this.py"""\n',
    "\x7fELF\0 srun ./app\n",
    "#!/bin/bash\n##SBATCH -n4\n./app\n",
]


@pytest.mark.parametrize("text", JOB_SCRIPTS + TASK_SCRIPTS)
def test_a_script(tmp_path, text):
    (tmp_path / "job").write_bytes(text.encode("latin-1"))
    assert is_job_script(["./job", "input"], str(tmp_path)) == (text in JOB_SCRIPTS)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["bash", "job.sh"], True),
        (["/bin/bash", "-l", "-eo", "pipefail", "job.sh"], True),
        (["sh", "-ec", "make; srun ./app"], True),
        (["bash", "-eo", "pipefail", "-c", "srun ./app"], True),
        (["sh", "-c", "./app", "job.sh"], False),
        (["cat", "job.sh"], False),
        (["bash", "missing.sh"], False),
        (["bash"], False),
    ],
)
def test_a_command(tmp_path, command, expected):
    (tmp_path / "job.sh").write_text("srun ./app\n")
    assert is_job_script(command, str(tmp_path)) == expected


@pytest.mark.parametrize("shell", ["sh -c", "bash -o pipefail -c", "bash -eo pipefail -c"])
def test_a_value_reaches_shell_code_in_a_variable(shell):
    spec = Spec("echo", [*shell.split(), "echo {word}"], {}, ".", local=True)
    assert workload(spec, {"word": "a; b"}) == [
        "env",
        "PROFJOB_word=a; b",
        *shell.split(),
        'echo "${PROFJOB_word}"',
    ]
