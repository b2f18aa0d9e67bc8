"""Apply a run's advice to its script, with no judgement of our own."""

import math
import re


def is_named(case, run):
    said = " ".join(f.get("message", "") for f in run.findings if f["id"] in case.cause)
    return any(name in case.cause for name in run.names) and all(t in said for t in case.says)


def next_script(case, run):
    """profjob's corrected script, with the findings' needs, and the mend of a named cause."""
    script = run.corrected_script
    # A program may have one knob for both. Then the number of workers counts.
    if threads := _needs(run, "threads"):
        script = _with_knob(script, case.knobs.get("threads"), min(threads))
    if workers := _needs(run, "workers"):
        script = _with_knob(script, case.knobs.get("workers"), max(workers))
    if heaps := _needs(run, "heap_bytes"):
        heap_mib = math.ceil(max(heaps) / 2**20)
        script = re.sub(r"\bjava( -Xmx\w+)? ", f"java -Xmx{heap_mib}m ", script)
    if case.mend and is_named(case, run):
        script = script.replace(*case.mend)
    return script


def _needs(run, name):
    values = [(finding.get("needs") or {}).get(name) for finding in run.findings]
    return [value for value in values if value is not None]


def _with_knob(script, before, number):
    if before is None:
        return script
    return re.sub(rf"(?<={re.escape(before)})\S+", str(number), script)
