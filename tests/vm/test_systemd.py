"""The agent as systemd's service. Only for the guest that tests/vm/run boots."""

import os
import signal
from pathlib import Path

import pytest

from campus import burn, ended, files_of, sacct_cpu_s, start_campus
from support import wait_for


@pytest.fixture(scope="module")
def campus(installed):
    for found in start_campus(installed, "--cgroups"):
        yield found
        found.admin.run("systemctl disable --now profjob-agent")


def test_a_prolog_starts_the_service_which_outlives_a_kill_and_a_restart(campus, ada):
    campus.admin.run(f"systemctl enable {campus.prefix}/etc/systemd/system/profjob-agent.service")
    job = ada.submit("", f"{burn(10)}; touch first; until [ -e go ]; do sleep 1; done; {burn(5)}")
    wait_for(lambda: (ada.home / "first").exists() and files_of(campus, job), 120)
    agent = campus.pid("agent")
    assert "/profjob-agent.service" in Path(f"/proc/{agent}/cgroup").read_text()
    os.kill(agent, signal.SIGKILL)
    wait_for(lambda: len(files_of(campus, job)) == 2, 120)
    campus.admin.run("systemctl restart profjob-agent")
    wait_for(lambda: len(files_of(campus, job)) == 3, 120)
    (ada.home / "go").touch()
    shown = ended(ada, job)
    assert (shown["source"], shown["state"]) == ("recording", "COMPLETED")
    assert shown["cpu_s"] == pytest.approx(sacct_cpu_s(ada, job), rel=0.05)
