"""`record_trace.py FILE COMMAND...` records the command, and what was attributed in doing so.

Each line of FILE is the input of one call: a `remainder` that had ended commands, or the `looks` of
one sample. The traces in tests/fixtures/traces were made with it.
"""

import json
import runpy
import sys
from pathlib import Path

from slurm_profile.collectors.processes import script
from slurm_profile.collectors.processes.descriptors import DescriptorWatch

trace = Path(sys.argv[1])
attribute, update = script.attribute, DescriptorWatch.update


def write(kind, value):
    with trace.open("a") as file:
        print(json.dumps({kind: value}, separators=(",", ":")), file=file)


def traced_attribute(remainder):
    if remainder.ended:
        write("remainder", remainder)
    return attribute(remainder)


def traced_update(*arguments):
    looks = update(*arguments)
    if looks:
        write("looks", list(looks.values()))
    return looks


script.attribute, DescriptorWatch.update = traced_attribute, traced_update
trace.write_text("")
sys.argv[1:2] = ["--quiet", "--no-profile", "--"]
runpy.run_module("slurm_profile", run_name="__main__")
