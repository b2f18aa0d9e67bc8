"""The agent's program. Its arguments are the site's settings file, the spool and maybe `--stay`."""

import contextlib
import os
import resource
import sys

from slurm_profile.errors import ProfjobError, cause
from slurm_profile.record.agent.loop import Agent
from slurm_profile.record.agent.registry import node_folder
from slurm_profile.settings.loading import load_site_settings
from slurm_profile.site import service

# The agent holds a few descriptors for each job, and one for each task.
_DESCRIPTORS = 16384
# Under memory pressure, the kernel should take the agent before any job. slurmd's own is -1000.
_OOM_SCORE = "500"


def main(settings_file: str, spool: str, stay: bool) -> None:
    site = load_site_settings(settings_file).site
    if not site.store:
        raise ProfjobError(f"{settings_file} has no [site] store")
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _DESCRIPTORS), hard))
    folder = node_folder(spool)

    def has_lock() -> bool:
        return service.keep_lock(f"{folder}/agent.lock", agent.node.registry.make_folders)

    agent: Agent = Agent(settings_file, site, spool, has_lock)
    service.begin(None if stay else os.path.join(folder, "agent.log"), agent.stop)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        print(_OOM_SCORE, file=file)
    while True:
        agent.run(stay)
        if agent.stopping and not (stay or agent.node.registry.is_empty()):
            sys.exit(service.STOPPED_EARLY)
        if agent.stopping or service.may_end(lambda: not agent.node.registry.is_empty()):
            return


if __name__ == "__main__":
    try:
        main(sys.argv[1], sys.argv[2], "--stay" in sys.argv[3:])
    except (ProfjobError, OSError) as error:
        sys.exit(f"profjob's agent can't run: {cause(error)}")
