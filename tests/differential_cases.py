"""Job scripts that must do the same bare and wrapped. `test_differential.py` runs them."""

from typing import NamedTuple


class Case(NamedTuple):
    """A script, which is run as `command` after the lines `before`.

    With `@profjob` in the script, the wrapper goes there, and else before the command. `steps` is
    how many of srun's steps must be recorded, so that stepping aside can't pass for transparency.
    """

    script: str
    steps: int | None = None
    before: str = ""
    command: str = "./script"
    on_login_node: bool = False
    warns: bool = False
    # The kernel shares out the memory of perf events by user, so no other job may run meanwhile.
    runs_alone: bool = False


ONE = "srun -N1 -n1"
TWO = "srun -N1 -n2"
# Under another name, a task can't find srun among its node's processes, and must ask sacct.
FAR = "mkdir $PWD.bin; ln -s $(type -P srun) $PWD.bin/far; $PWD.bin/far -J it"
SECOND_HANGS = "sh -c '[ $SLURM_PROCID = 0 ] || exec sleep 600'"
SECOND_IS_SLOW = "sh -c '[ $SLURM_PROCID = 0 ] || sleep 2; echo done'"
PROGRAM = 'printf \'#!/bin/sh\\necho "$0" "$@"\\n\' >app; chmod +x app; '
# Without what tells two jobs, steps or processes apart.
VARIABLES = (
    "env | grep -Ev '^SLURM.*(ID|PORT|PORTS|TIME|NODE|LIST|ADDR|HOST)[A-Z_]*=' | "
    "grep -Ev '^SLURM_(CPU|MEM)_BIND'"
)
CHILD = "-Q -p gpu -N1 -n1 --ntasks-per-node=1 --mem=100 -o child.out"
PERF = "perf record -B -o /dev/null -- true >/dev/null 2>&1; echo perf $?"
BROKEN = "export LD_LIBRARY_PATH=../../libraries/{}"

CASES = {
    # How a step ends.
    "wait option": Case(f"{TWO} -W 2 {SECOND_HANGS}", 1),
    "wait variable": Case(f"SLURM_WAIT=2 {TWO} {SECOND_HANGS}", 1),
    "wait on two nodes": Case(
        "srun -N2 -n4 --ntasks-per-node=2 --wait=2 sh -c '[ $SLURM_PROCID = 2 ] || exec sleep 600'",
        1,
    ),
    "wait in slurm.conf": Case(f"SLURM_CONF=../../waiting.conf {TWO} {SECOND_HANGS}", 1),
    "wait that is long enough": Case(f"{TWO} -W 30 {SECOND_IS_SLOW}", 1),
    "wait turned off": Case(f"SLURM_WAIT=1 {TWO} -W 0 {SECOND_IS_SLOW}", 1),
    "wait option, typed wrapper": Case(f"{TWO} -J it -W 2 @profjob {SECOND_HANGS}", 1),
    "wait variable, typed wrapper": Case(f"SLURM_WAIT=2 {TWO} -J it @profjob {SECOND_HANGS}", 1),
    "wait from a login node": Case(
        f"@profjob srun -p shared --mem=100 -N1 -n2 -W 2 {SECOND_HANGS}", 1, on_login_node=True
    ),
    "wait in slurm.conf, typed wrapper": Case(
        f"SLURM_CONF=../../waiting.conf {TWO} -J it @profjob {SECOND_HANGS}", 1
    ),
    "wait, and srun on another host": Case(f"{FAR} -N1 -n2 -W 2 @profjob {SECOND_HANGS}", 1),
    "uneven tasks, and srun on another host": Case(
        f"{FAR} @profjob sh -c 'sleep $((2 + 2 * SLURM_LOCALID))'", 1, runs_alone=True
    ),
    "uneven tasks": Case(f"{TWO} {SECOND_IS_SLOW}", 1),
    "a failing task": Case("srun sh -c 'exit $((SLURM_PROCID == 3 ? 7 : 0))'", 1),
    "kill on bad exit": Case(
        f"{TWO} -K sh -c '[ $SLURM_PROCID = 1 ] && exec sleep 600; sleep 1; exit 3' 2>/dev/null", 1
    ),
    "a crash": Case(f"ulimit -c 0; {ONE} sh -c 'kill -SEGV $$'", 1),
    "a task signals itself": Case(
        f"{ONE} sh -c 'trap \"echo got\" USR1; kill -USR1 $SLURM_TASK_PID; sleep 1'", 1
    ),
    "srun under timeout": Case(f"timeout 3 {ONE} sleep 600 2>/dev/null"),
    "steps side by side": Case(
        f'for n in 1 2; do {ONE} --overlap sh -c "echo $n >file$n" & done; wait', 2
    ),
    "a closed pipe": Case(f"{ONE} seq 3 | head -n 1", 1),
    "exit status": Case("echo out; echo err >&2; exit 42", 0),
    "the script is killed": Case("kill -TERM $$", 0),
    "the script signals its caller": Case(
        "kill -USR1 $PPID; sleep 1", 0, before="trap 'echo caller >>heard' USR1"
    ),
    "an ignored SIGPIPE": Case("seq 999999 | true; echo ${PIPESTATUS[0]}", before="trap '' PIPE"),
    # The shell's settings.
    "errexit": Case(f"set -e; export SHELLOPTS; {ONE} bash -c 'false; echo on'", 1),
    "pipefail": Case(f"set -o pipefail; export SHELLOPTS; {ONE} bash -c 'false | true'", 1),
    "xtrace": Case(f"set -x; export SHELLOPTS; {ONE} bash -c 'echo on'", 1),
    "nounset and allexport": Case(f"set -ua; export SHELLOPTS; {ONE} printenv SHELLOPTS", 1),
    "nullglob": Case(f"shopt -s nullglob; export BASHOPTS; {ONE} bash -c 'echo none*'", 1),
    "posix mode": Case(f"POSIXLY_CORRECT=1 {ONE} printenv POSIXLY_CORRECT", 1),
    "BASH_ENV": Case(f"echo 'echo read' >rc; BASH_ENV=./rc {ONE} echo plain", 1),
    "exported function": Case(f"f() {{ echo called; }}; export -f f; {ONE} bash -c f", 1),
    "a locale that is missing": Case(f"{{ export LC_ALL=xx_XX; }} 2>/dev/null; {ONE} echo x", 1),
    "the tasks' variables": Case(f'export A="a b" B= IFS=x PS1=y; {ONE} {VARIABLES}', 1),
    "an empty library path": Case(f"LD_LIBRARY_PATH= {ONE} printenv LD_LIBRARY_PATH", 1),
    "Python's variables": Case(f"PYTHONHOME=/gone PYTHONPATH=. {ONE} printenv PYTHONHOME", 1),
    "sh and not bash": Case(f"{ONE} echo x", 1, command="sh script"),
    "Python runs srun": Case(
        "import subprocess; exit(subprocess.call('srun -N1 -n1 false'.split()))",
        1,
        command="python3 script",
    ),
    # Names.
    "names of steps": Case(f"{PROGRAM}{ONE} ./app; {ONE} /bin/echo x; {ONE} -J mine true", 3),
    "the name in squeue": Case(f"{ONE} sh -c 'squeue -hs -j $SLURM_JOB_ID -o %j'", 1),
    "the job's name in a task": Case(f"{ONE} printenv SLURM_JOB_NAME", 1),
    "the job's name in a file's": Case(f"{TWO} -o '%x-%t.txt' -e '%x.err' echo x", 1),
    "a job from a login node": Case(
        "srun -p shared --mem=100 printenv SLURM_JOB_NAME", 1, on_login_node=True
    ),
    "a job named by a variable": Case(
        "SLURM_JOB_NAME=given srun -p shared --mem=100 printenv SLURM_JOB_NAME", on_login_node=True
    ),
    "a heterogeneous job": Case(
        "srun -p small --mem=100 echo a : -p gpu --mem=100 printenv SLURM_JOB_NAME 2>/dev/null",
        on_login_node=True,
    ),
    "a heterogeneous job of one program": Case(
        "srun -p small --mem=100 echo a : -p gpu --mem=100 echo b 2>/dev/null",
        on_login_node=True,
    ),
    "salloc": Case(
        "salloc -Q -p shared --mem=100 -J mine srun printenv SLURM_JOB_NAME", 1, on_login_node=True
    ),
    # Finding the program.
    "its own path": Case(f"{PROGRAM}{ONE} ./app a; {ONE} app b; {ONE} sh -c 'echo $0'", 3),
    "another folder": Case(f"mkdir sub; cd sub; {PROGRAM}cd ..; {ONE} --chdir=sub ./app", 1),
    "odd arguments": Case(f"{PROGRAM}mv app a=b; {ONE} ./a=b '' -- ' x' '$y' --name", 1),
    "a missing program": Case(f"{ONE} no-such-program"),
    "a missing path": Case(f"{ONE} ./no-such-program"),
    "a script without #!": Case(f"echo 'echo ran' >app; chmod +x app; {ONE} ./app"),
    "a script without #!, run by bash": Case(
        "echo 'set -o pipefail; [[ x ]] && echo ran' >app; chmod +x app; @profjob ./app", 0
    ),
    "a script that is not executable": Case(f"{PROGRAM}chmod -x app; {ONE} ./app"),
    "a missing interpreter": Case(f"printf '#!/bin/sh\\r\\n' >app; chmod +x app; {ONE} ./app"),
    "a folder": Case(f"mkdir app; {ONE} ./app"),
    "export none": Case(f"{ONE} --export=NONE /usr/bin/{VARIABLES}", 1),
    "export none, and no path": Case(f"{ONE} --export=NONE echo x"),
    "export some": Case(f"A=1 {ONE} --export=A,B=2,PATH {VARIABLES}", 1),
    "export none by variable": Case(f"SLURM_EXPORT_ENV=NONE {ONE} /usr/bin/printenv HOME", 1),
    "a cleared environment": Case('env -i PATH="$PATH" SLURM_CONF=$SLURM_CONF srun --version'),
    "multi-prog": Case(f"echo '* echo %t' >list; {TWO} --multi-prog list"),
    "an unknown option": Case("srun --no-such-option true"),
    "a task prolog": Case(
        "printf '#!/bin/sh\\necho export A=set\\n' >pro; chmod +x pro; "
        f"{ONE} --task-prolog=$PWD/pro printenv A",
        1,
    ),
    "labels and input": Case(f"echo line | {TWO} -l cat", 1),
    "MPI": Case("mpiexec.mpich -n 4 printenv PMI_RANK", 1),
    # Slurm's other commands.
    "sinfo beside srun": Case(f"$(dirname $(which srun))/sinfo -h -p small -o %R; {ONE} true"),
    "sinfo beside srun, unseen": Case(
        f"w=whi; $(dirname $(${{w}}ch srun))/sinfo -h -p small -o %R; {ONE} true", 1
    ),
    "where srun is": Case("command -v srun; readlink -f $(type -P srun); which sbatch"),
    "whether there is srun": Case(f"command -v srun >/dev/null && {ONE} echo x", 1),
    "a script around srun": Case(
        "mkdir bin; printf '#!/bin/bash\\necho around\\nPATH=${PATH#*:} exec srun \"$@\"\\n' "
        f">bin/srun; chmod +x bin/srun; PATH=$PWD/bin:$PATH; {ONE} echo x",
        1,
    ),
    "a submitted job": Case(
        "printf '#!/bin/sh\\nenv | grep -e ^PROFJOB -e ^PATH=; srun echo x\\n' >child; "
        f"sbatch {CHILD} child",
        0,
    ),
    "a job submitted by a full path": Case(
        f"$SBATCH {CHILD} --wrap 'srun -n1 sh -c \"cat /proc/\\$PPID/comm\"'",
        0,
        before="SBATCH=$(which sbatch); export SBATCH",
    ),
    "sbatch itself": Case(
        "@profjob sbatch -Q --mem=100 -o child.out --wrap 'srun printenv PATH'",
        0,
        on_login_node=True,
    ),
    # Libraries and limits.
    "another libexpat": Case("echo ran", 0, before=BROKEN.format("expat")),
    "another libz, for srun": Case(f"{BROKEN.format('z')}; {ONE} printenv LD_LIBRARY_PATH", 1),
    "another libsqlite3": Case(f"{ONE} echo ran", 1, before=BROKEN.format("sqlite3")),
    "another libtinfo": Case(
        f"{ONE} echo ran", 1, before=BROKEN.format("tinfo"), command="sh script"
    ),
    "a preloaded library": Case(f"LD_PRELOAD=libm.so.6 {ONE} grep -c libm.so /proc/self/maps", 1),
    "few open files": Case("echo ran", before="ulimit -n 12", warns=True),
    "just enough open files": Case(f"{ONE} sleep 1", 1, before="ulimit -n 64"),
    "few open files, for srun": Case(f"ulimit -n 40; {ONE} sh -c 'ulimit -n'"),
    "little address space": Case("echo ran", before="ulimit -v 30000", warns=True),
    "little CPU time": Case("sleep 1", before="ulimit -t 1", warns=True),
    "little locked memory": Case(f"sleep 0.5; {PERF}", 0, before="ulimit -l 64", runs_alone=True),
    "little locked memory, set inside": Case(
        f"sleep 0.5; ulimit -l 64; {PERF}", 0, runs_alone=True
    ),
    "the job's own perf": Case(f"sleep 0.5; {PERF}", 0, runs_alone=True),
    "umask": Case(f"umask 027; {ONE} sh -c 'touch made; umask'", 1),
}
