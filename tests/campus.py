"""A real cluster, its ordinary users, and a site that an admin has installed on it."""

import json
import os
import pwd
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from mailbox_server import MailServer
from site_install import Site
from slurm_profile.slurm.config.conf import commands_folder
from slurm_profile.text.durations import parse_slurm_time
from support import ROOT, require, wait_for

# Slurm may be one that was built apart from the system.
PATH = f"{commands_folder() or '/usr/bin'}:/usr/bin:/bin"
NOBODY = pwd.getpwnam("nobody")
AS_USER = {"user": NOBODY.pw_uid, "group": NOBODY.pw_gid, "extra_groups": []}
AS_USER = AS_USER if os.geteuid() == 0 else {}


def start_cluster(*options):
    command = [ROOT / "tests/with-slurm", *options, "sh", "-c", 'echo "$SLURM_CONF"; cat']
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, *command], text=True, **pipes) as holder:
        conf = holder.stdout.readline().strip()
        require(conf, "" if conf else holder.stderr.read().strip())
        yield {"SLURM_CONF": conf}


class User:
    """Types shell commands in a home of their own."""

    def __init__(self, installed, cluster, name="nobody"):
        account = pwd.getpwnam(name)
        self.name, self.uid = name, account.pw_uid
        self._as = AS_USER and AS_USER | {"user": account.pw_uid, "group": account.pw_gid}
        self.home = Path(tempfile.mkdtemp(dir=installed))
        self.programs, self.jobscripts = installed / "programs", installed / "jobscripts"
        (self.home / "settings.toml").write_text(f'spool = "{self.home}/spool"\n')
        if AS_USER:
            for path in (self.home, self.home / "settings.toml"):
                os.chown(path, account.pw_uid, account.pw_gid)
        self.env = cluster | {
            "HOME": str(self.home),
            "PATH": f"{installed}/venv/bin:{PATH}",
            "PROFJOB_CONFIG": str(self.home / "settings.toml"),
            "OPENBLAS_NUM_THREADS": "1",
            "LANG": "C.UTF-8",
        }

    def start(self, line, limit_s=120):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"env": self.env, "cwd": self.home, "text": True, **pipes, **self._as}
        return subprocess.Popen(["timeout", "-k", "5", str(limit_s), "bash", "-c", line], **options)

    def run(self, line, status=0):
        with self.start(line) as process:
            stdout, stderr = process.communicate()
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(line, status, stdout, stderr)

    def json(self, line):
        return json.loads(self.run(f"profjob {line} --json").stdout)

    def submit(self, options, script):
        (self.home / "job.sh").write_text(f"#!/bin/bash\n{script}\n")
        return self.run(f"sbatch --parsable -o log {options} job.sh").stdout.strip()

    def wait_for_end(self, job):
        self.wait_until_gone("--jobs", str(job), timeout_s=150)
        time.sleep(0.2)  # Slurm's hooks and accounting follow a moment later.

    def wait_until_gone(self, *filters, timeout_s=90):
        """Wait until `squeue` lists no job. It is asked often, so no shell is started for it."""
        command = ["squeue", "--noheader", *filters]
        options = {"env": self.env, "cwd": self.home, "capture_output": True, **self._as}

        def are_gone():
            done = subprocess.run(command, timeout=timeout_s, **options)
            assert done.returncode == 0 or b"Invalid job id" in done.stderr, done.stderr
            return not done.stdout

        wait_for(are_gone, timeout_s, pause_s=0.2)

    def wait_for_recordings(self, count):
        wait_for(lambda: len(self.recordings()) >= count)

    def recordings(self):
        return list(self.home.glob(".local/share/profjob/recordings/*/*/*.sqlite"))

    def log(self):
        return (self.home / "log").read_text() if (self.home / "log").exists() else ""


class Campus(Site):
    """A cluster with accounting and hooks of its own, where an admin has then installed profjob."""

    def __init__(self, installed, cluster, server, folder="site"):
        env = cluster | {"PATH": PATH}
        super().__init__(installed / folder, installed / "venv/bin/profjob", env)
        self._installed, self._cluster, self.server = installed, cluster, server
        self.admin = self.user("root")
        self.own_log, conf = installed / "own.log", Path(cluster["SLURM_CONF"])
        self.own_log.write_text("")
        self.own_log.chmod(0o666)
        own = installed / "own-hook"
        own.write_text(
            f'#!/bin/sh\necho "$SLURM_JOB_ID ${{SLURM_SCRIPT_CONTEXT:-mail}}" >>{self.own_log}'
        )
        own.chmod(0o755)
        usual = conf.read_text().replace("MailProg=/bin/true\n", "")
        conf.write_text(f"{usual}Prolog={own}\nEpilog={own}\nMailProg={own}\n")
        mail = [
            "--mail-host=127.0.0.1",
            f"--mail-port={server.port}",
            "--mail-sender=p@example.org",
        ]
        plan = self.json("install", *mail)
        conf.write_text(usual + "\n".join([*plan["conf_lines"], ""]))
        conf.with_name("plugstack.conf").write_text(plan["plugstack_lines"][0] + "\n")
        self.admin.run("scontrol reconfigure; sleep 2")

    def user(self, name):
        user = User(self._installed, self._cluster, name)
        user.env["PROFJOB_CONFIG"] = str(self.settings)
        return user

    def wait_until_idle(self):
        self.admin.wait_until_gone()
        wait_for(lambda: not list(self.spool.glob("nodes/*/jobs/*")), 90)


def start_campus(installed, *options, folder="site"):
    require(AS_USER, "only root can run jobs as several users")
    for cluster in start_cluster("--accounting", "--slurm-user", "slurm", *options):
        with MailServer() as server:
            found = Campus(installed, cluster, server, folder)
            yield found
            found.stop()


def start_campus_with_extra(installed, folder):
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", installed / "venv/bin/python"]
    subprocess.run([*pip, "install", f"{next(installed.glob('*.whl'))}[site]"], check=True)
    yield from start_campus(installed, folder=folder)
    subprocess.run([*pip, "uninstall", "--yes", "prometheus-client"], check=True)


BURN = """import sys, time
held = bytearray(b"x") * (int(sys.argv[2]) << 20)
while time.process_time() < float(sys.argv[1]): sum(range(9999))
time.sleep(0.5)"""


def burn(cpu_s, mib=100):
    return f"python3 -c {shlex.quote(BURN)} {cpu_s} {mib}"


def ended(user, job):
    user.wait_for_end(job)
    return user.json(f"show {job}")


def files_of(campus, job):
    return list(campus.store.glob(f"*/recordings/*/testbed.{job}/*.sqlite"))


def sacct_cpu_s(user, job):
    """Waits until accounting has heard of the job's start and of the end of its steps."""

    def settled():
        rows = user.run(f"sacct -nP -j {job} -o TotalCPU,Partition,State").stdout.split()
        whole = len(rows) > 1 and "||" not in rows[0] and "RUNNING" not in "".join(rows)
        return whole and rows[0]

    return parse_slurm_time(wait_for(settled).partition("|")[0])


# That takes well over 5 s, below which the closing verdict leaves the profile out.
PREPARE = "export OMPI_MCA_btl=self,vader; sed 's/^run .*/run 1000/' {}/uneven.lmp >in"


def uneven_lammps(user, options, launcher):
    """The job, and the share of its time that LAMMPS itself puts down to communication."""
    require(shutil.which("lmp"), "LAMMPS is not installed")
    script = f"{PREPARE.format(user.programs)}; {launcher} lmp -in in"
    job = ended(user, user.submit(f"-p large -t 10 {options}", script))
    own = float(re.search(r"(?m)^Comm .*\| +(\S+)$", user.log())[1]) / 100
    return job, own
