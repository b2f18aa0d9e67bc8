"""The `profjob` command, with a recorder whose import takes a second, or with `broken` fails."""

import runpy
import sys
import time

is_broken = sys.argv.pop(1) == "broken"


def delay(event, arguments):
    if event == "import" and arguments[0] == "slurm_profile.record.wrapper.recorder":
        time.sleep(1)
        if is_broken:
            raise ImportError("the recorder is broken")


sys.addaudithook(delay)
runpy.run_module("slurm_profile", run_name="__main__")
