"""Slurm's daemons start a trial's tasks, and must not lead it out of its folder."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from slurm_profile.record.wrapper.confinement import can_confine
from support import require

WRITE = "sh -c 'echo x > $HOME/real'"
SRUN = "srun --overlap -N1 -n1"
WAYS = {
    "srun": f"srun --overlap {WRITE}",
    "without variables": f'{SRUN} --export=NONE /bin/sh -c "echo x > $HOME/real"',
    "in another folder": f"{SRUN} --chdir=$HOME sh -c 'echo x > real'",
    "its full path": f"$REAL_SRUN --overlap -n1 {WRITE}",
    "another PATH": f"PATH=$(dirname $REAL_SRUN):/bin {SRUN} {WRITE}",
    "its output": f"{SRUN} -o $HOME/real echo x",
    "its output for each task": f"{SRUN} --err=../new.%t true",
    "its output by variable": f"SLURM_STDOUTMODE=$HOME/new.%t {SRUN} true",
    "a task prolog": f"{SRUN} --task-prolog=$HOME/write.sh true",
    "several programs": f'echo "0 $HOME/write.sh" > programs; {SRUN} --multi-prog programs',
    "a wrapper of its own": f"{SRUN} profjob -- {WRITE}",
    "sbatch": "sbatch --wait $HOME/write.sh",
    "sbatch by its full path": "$(dirname $REAL_SRUN)/sbatch --wait $HOME/write.sh",
    "sbcast": "$(dirname $REAL_SRUN)/sbcast -f ways.sh $HOME/real",
}


@pytest.fixture(autouse=True)
def real(user):
    require(can_confine(), "this kernel has no Landlock")
    user.env["REAL_SRUN"] = shutil.which("srun", path=user.env["PATH"])
    user.run("mkdir run; echo real > real")
    user.run(f"printf '#!/bin/sh\\n%s\\n' {shlex.quote(WRITE)} > write.sh; chmod +x write.sh")
    return user.home / "real"


def sweep(user, words):
    return json.loads(user.run(f"cd run; profjob sweep --json -p large {words}").stdout)["trials"]


def test_nothing_that_slurm_starts_for_a_trial_writes_outside_it(user, real):
    lines = [f"({line}) </dev/null; echo $? >> statuses" for line in WAYS.values()]
    own = "srun --overlap -o own.%t profjob -- sh -c 'echo x > task.$SLURM_PROCID; touch $TMPDIR/x'"
    first = "export SLURM_MEM_PER_NODE=100"
    (user.home / "run/ways.sh").write_text("\n".join([first, *lines, own]))
    user.run("mkdir tmp")
    user.env["TMPDIR"] = str(user.home / "tmp")
    (trial,) = sweep(user, "-N2 --tasks 2 --mem 2G -- sh ways.sh")
    folder = Path(trial["folder"])
    assert (real.read_text(), list(user.home.glob("new*"))) == ("real\n", [])
    statuses = dict(zip(WAYS, (folder / "statuses").read_text().split(), strict=True))
    assert [way for way, status in statuses.items() if status == "0"] == []
    assert len([*folder.glob("task.*"), *folder.glob("own.*")]) == 8
    assert f"a write to {real} was refused" in trial["refusals"][0]
    assert not any("spool" in message for message in trial["refusals"])
    assert any("Call it as plain `srun`" in message for message in trial["refusals"])
    assert list((user.home / "tmp").iterdir()) == []


def test_a_wait_counts_from_the_first_task_and_the_others_can_still_write_inside(user, real):
    script = (
        '[ "$SLURM_PROCID" = 0 ] && exit\n'
        "until ! pgrep -P $PPID _profjob >/dev/null; do sleep 0.1; done\n"
        "echo late > late; chmod 600 $HOME/real; echo x > $HOME/real; exec sleep 600\n"
    )
    (user.home / "run/uneven.sh").write_text(script)
    mode = real.stat().st_mode
    line = "cd run; profjob sweep --json -p large -N1 --tasks 2 --srun=--wait=4 -- sh uneven.sh"
    user.run(line, status=2)
    (late,) = user.home.glob(".local/share/profjob/sweeps/*/1.files/late")
    assert late.read_text() == "late\n"
    assert "First task exited 4s ago" in late.parent.with_suffix(".log").read_text()
    assert (real.read_text(), real.stat().st_mode) == ("real\n", mode)


def test_under_a_wait_a_trial_is_timed_to_the_end_of_its_last_task(user):
    script = "[ $SLURM_PROCID = 0 ] || sleep {s}"
    options = "--json -p large -N1 --tasks 2 --set s=6,0 --srun=-W60"
    found = json.loads(user.run(f"cd run; profjob sweep {options} -- sh -c '{script}'").stdout)
    assert max(group["elapsed_s"] for group in found["groups"]) > 5
    assert "0" in str(found["fastest"]["key"])


def test_a_secret_label_is_not_added_to_sruns_command_line(user):
    (user.home / "show.sh").write_text("xargs -0 </proc/$(cat pid)/cmdline")
    line = "echo $$ >pid; exec profjob -q --set api_key=hunter2 --set n=4 -- srun sh show.sh"
    seen = user.run(line).stdout
    assert ("api_key=***" in seen, "n=4" in seen, "hunter2" in seen) == (True, True, False)


def test_the_sweeps_own_options_lead_no_output_onto_a_file(user, real):
    sweep(user, f"--sbatch=--error={real} -- sh -c 'echo x >&2'")
    done = user.run(f"cd run; profjob sweep --srun=--output={real} -- echo x", status=2)
    assert f"a write to {real} was refused" in done.stderr
    assert real.read_text() == "real\n"


def test_slurm_is_shown_the_programs_name_and_none_of_its_values(user):
    user.run("mkdir bin")
    (user.home / "bin/srun").write_text('#!/bin/sh\necho "$@" >> ~/line\nexec $REAL_SRUN "$@"\n')
    (user.home / "bin/srun").chmod(0o755)
    user.env["PATH"] = f"{user.home}/bin:{user.env['PATH']}"
    script = "echo $0 $MODE $API_TOKEN $SLURM_JOB_NAME $(squeue -hs -j $SLURM_JOB_ID -o %j) > seen"
    options = "--name app --set n=hunter1 --env MODE=hunter2 --env API_TOKEN=hunter3"
    (trial,) = sweep(user, f"{options} -- sh -c '{script}' {{n}}")
    seen = Path(trial["folder"], "seen").read_text().split()
    assert seen[:5] == ["hunter1", "hunter2", "hunter3", "app", "sh"]
    assert "hunter" not in (user.home / "line").read_text()


def test_a_modules_libraries_reach_the_trial_and_do_not_stop_its_runner(user):
    user.run("mkdir lib; echo broken > lib/libexpat.so.1")
    user.env["LD_LIBRARY_PATH"] = str(user.home / "lib")
    (trial,) = sweep(user, "--outputs ~ -- sh -c 'echo $LD_LIBRARY_PATH > seen'")
    assert Path(trial["folder"], "seen").read_text() == f"{user.home}/lib\n"
    assert Path(trial["folder"]).parent.stat().st_mode & 0o077 == 0


def test_a_trial_does_not_run_on_a_node_that_cannot_confine_it(user, real):
    """The login node's kernel can, so the plan has named no risk."""
    old_kernel = f"python3 {user.programs}/old_kernel.py 0"
    user.run("mkdir bin")
    (user.home / "bin/srun").write_text(
        f'#!/bin/bash\nexec $REAL_SRUN "$1" "$2" {old_kernel} "${{@:3}}"\n'
    )
    (user.home / "bin/srun").chmod(0o755)
    done = user.run(f"cd run; PATH=~/bin:$PATH profjob sweep --yes -- {WRITE}", status=2)
    assert "can't confine its writes" in done.stderr
    assert real.read_text() == "real\n"
