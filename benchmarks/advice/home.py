"""A case's own home folder, with its programs, its input and its store."""

import shutil
import subprocess

from account import AS_USER, hand_over, system_path
from cards import install_cards
from casebook import HERE
from software import PROFJOB, environments

COMMAND_LIMIT_S = 300


class BrokenCase(Exception):
    """The case could not be run, or did not end as it says."""


class Home:
    def __init__(self, case, folder, slurm_conf):
        self.case = case
        self.folder = folder / case.name
        shutil.copytree(HERE / "programs", self.folder)
        for name in ("bin", "clock"):
            (self.folder / name).mkdir()
        (self.folder / "bin/profjob").symlink_to(PROFJOB)
        for name, place in environments().items():
            (self.folder / name).symlink_to(place)
        (self.folder / "settings.toml").write_text(f'spool = "{self.folder}/spool"\n')
        self.env = {
            "HOME": str(self.folder),
            "PATH": f"{self.folder}/bin:{system_path()}",
            "LANG": "C.UTF-8",
            "SLURM_CONF": slurm_conf,
            "PROFJOB_CONFIG": str(self.folder / "settings.toml"),
            # All nodes are this machine, whatever its network.
            "OMPI_MCA_btl": "self,vader",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        if "--gres=gpu" in case.script:
            self.env |= install_cards(self.folder / "gpus")
        hand_over(self.folder)

    def run(self, *command):
        """What a command prints, when the user types it here."""
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=COMMAND_LIMIT_S,
            **AS_USER,
        )
        if done.returncode:
            raise BrokenCase(f"`{' '.join(command)}` failed: {done.stderr[-1000:].strip()}")
        return done.stdout
