"""What is read from the script of a running job."""

import random
import re

import pytest

from slurm_profile.slurm.environment import Request
from slurm_profile.slurm.script.running_script import (
    read_running_script,
    settings_in,
    unwrapped_line,
)

HOUSEKEEPING = r"""#!/bin/bash -l
#SBATCH --mem=4G
set -euo pipefail  # don't go on; python would fail
module purge && module load Python/3.11
eval "$(conda shell.bash hook)"
conda activate work
samples=(a b
  c)
name=$(sed -n "${SLURM_ARRAY_TASK_ID}p" names.txt)
tidy() { cp -r "$TMPDIR/out" . 2>&1; }
trap tidy EXIT
exec 2>errors; source ~/venv/bin/activate; cd "$(dirname "$(realpath "$0")")"; tidy
if [[ -z "$name" && ! -d out ]]; then echo "no name; giving up" >&2; exit 1; fi
case "$name" in
  a|b) size=1 ;;
  *) size=$(( 2 * (3 + 4) )) ;;
esac
nvidia-smi; python --version; pip list | grep torch > packages.txt
for seed in 1 2 3; do
  OMP_NUM_THREADS=1 srun -n1 \
    ~/.local/bin/profjob -- python fit.py --seed $seed &> "log $seed" &
done
wait
while read -r line; do echo "$line"; done < names.txt
time profjob -- bash -c '
  bwa mem ref.fa | samtools sort'
profjob -- python - <<'END' 2>&1 | tee log
import this
END
"""


def test_housekeeping_and_wrapped_commands_are_no_unrecorded_work():
    assert unwrapped_line(HOUSEKEEPING) is None


@pytest.mark.parametrize(
    "line",
    [
        "python plot.py",
        "srun -n1 ./app",
        "time OMP_NUM_THREADS=2 ./app > out",
        "profjob -- bwa mem ref.fa | samtools sort",
        "if true; then Rscript plot.R; fi",
        "conda run -n work python plot.py",
        "(cd out; $APP)",
        "exec ./app",
        "best=$(python score.py)",
        'echo "best: `python score.py`"',
        "source analyse.sh",
        "find . -name '*.h5' -exec python plot.py {} +",
        "trap 'python plot.py' EXIT",
        "case $1 in a) ./app ;; esac",
        "python - <<END\nimport this\nEND",
    ],
)
def test_a_program_outside_profjob_is_found_by_its_line(line):
    assert unwrapped_line(HOUSEKEEPING + line) == HOUSEKEEPING.count("\n") + 1


@pytest.mark.parametrize(
    "script",
    [
        '#!/bin/bash\n[ -n "$INSIDE" ] || INSIDE=1 exec profjob -- bash "$0"\n./app',
        "#!/usr/bin/env -S profjob -- bash\n./app",
        "#!/usr/bin/env python3\nimport this",
    ],
)
def test_a_script_that_wraps_itself_or_is_no_shells_has_no_such_line(script):
    assert unwrapped_line(script) is None


@pytest.mark.parametrize(
    ("lines", "field", "value"),
    [
        ("#SBATCH --signal=B:USR1@600", "warning_s", 600),
        ("#SBATCH --signal TERM", "warning_s", 60),
        ("true\n#SBATCH --signal=USR1@600", "warning_s", None),
        ("srun -c4 --mem=1G a\nsrun --mem 200 b --mem=9G", "srun_form", "cpus-per-task mem=1G"),
        ("srun --mem=$SECRET a", "srun_form", "mem"),
        ("srun -c $SLURM_CPUS_PER_TASK --mem=${SLURM_MEM_PER_NODE} a", "srun_form", None),
        ("srun --mem=$SLURM_MEM_PER_NODE a\nsrun --mem=1G b", "srun_form", "mem"),
        ("srun --signal=USR1 -t 5 a\n# srun --mem=1G b", "srun_form", "signal time"),
        ("#SBATCH --array=1-100%10", "is_array_part", 1),
        ("#SBATCH -a 0-4:2", "is_array_part", None),
    ],
)
def test_a_script_tells_what_slurm_does_not(lines, field, value):
    request = settings_in(f"#!/bin/sh\n{lines}\n", {"SLURM_ARRAY_TASK_COUNT": "3"})
    assert getattr(request, field) == value


@pytest.mark.parametrize("text", [None, "no script", "#!/bin/sh\n" + "./app\n" * 9000])
def test_a_script_that_is_missing_odd_or_long_tells_nothing(tmp_path, monkeypatch, text):
    (tmp_path / "slurm.conf").write_text(f"SlurmdSpoolDir={tmp_path}/%n\n")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    path = tmp_path / "n1/job00007/slurm_script"
    path.parent.mkdir(parents=True)
    path.write_text("#!/bin/sh\n./app")
    assert unwrapped_line(read_running_script("7", "n1")) == 2
    path.unlink()
    if text:
        path.write_text(text)
    script = read_running_script("7", "n1")
    assert (settings_in(script, {}), unwrapped_line(script)) == (Request(), None)


def test_no_text_makes_the_reader_fail():
    chance = random.Random(1)
    pieces = [*re.findall(r"\w+|\W", HOUSEKEEPING), "\n#SBATCH -a ", "--signal=@", "--mem=", "exec"]
    for _ in range(500):
        text = "#!/bin/bash\n" + "".join(chance.choices(pieces, k=chance.randrange(60)))
        assert isinstance(settings_in(text, {}), Request)
        assert (unwrapped_line(text) or 2) in range(2, text.count("\n") + 3)
