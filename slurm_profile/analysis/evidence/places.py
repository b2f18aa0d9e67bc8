"""Name a place in the code, in a sentence."""

import os

from slurm_profile.model.job_profile import Profile
from slurm_profile.model.profile import GPU_DRIVER, PYTHON, THREAD_WAIT, Hotspot, PythonHotspot
from slurm_profile.model.wall import MemoryLine, WallUse
from slurm_profile.text.units import show_percent
from slurm_profile.text.words import as_code, printable

# A place with less than this share of the CPU time is one of many, and is not named.
_NOTABLE_SHARE = 0.1


def function_place(hotspot: Hotspot) -> str:
    if hotspot.function == hotspot.library:
        return as_code(hotspot.library)
    where = _line(hotspot.file, hotspot.line) if hotspot.file else printable(hotspot.library)
    return f"{as_code(hotspot.function)} ({where.replace('`', '')})"


def python_place(place: PythonHotspot | WallUse | MemoryLine) -> str:
    where = _line(place.file or "", place.line).replace("`", "")
    if place.function in (None, "<module>"):
        return where
    return f"{as_code(place.function or '')} ({where})"


def busiest_place(profile: Profile | None) -> str:
    """A sentence that names the code that worked most, waits aside. Empty if none stands out."""
    if profile is None:
        return ""
    places = [(max(h.inside_s, h.cpu_s), python_place(h)) for h in profile.python_hotspots]
    passed_over = {GPU_DRIVER, THREAD_WAIT}
    if places:  # Python's own lines say more than the interpreter's functions.
        passed_over.add(PYTHON)
    # Python looks busy while it waits for the GPU, so the driver's time is taken off.
    places = [(s - profile.share(GPU_DRIVER) * profile.cpu_s, text) for s, text in places]
    places += [(h.cpu_s, function_place(h)) for h in profile.hotspots if h.kind not in passed_over]
    cpu_s, place = max(places, default=(0, ""))
    share = cpu_s / profile.cpu_s
    if share < _NOTABLE_SHARE:
        return ""
    return f"Of its CPU time, {show_percent(share)} was in {place}."


def _line(file: str, line: int | None) -> str:
    return printable(os.path.basename(file)) + (f", line {line}" if line else "")
