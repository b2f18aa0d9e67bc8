"""Findings about code that works, and could be faster: how it is written, built or linked."""

import re

from slurm_profile.analysis.evidence.interpreting import importing_s, is_interpreted_loop
from slurm_profile.analysis.evidence.places import function_place, python_place
from slurm_profile.analysis.findings.base import INFO, Case, Finding
from slurm_profile.analysis.plan.sizing import SERIAL_CORES, workers_cpu_s
from slurm_profile.model.job_profile import Profile
from slurm_profile.model.profile import PYTHON, PythonHotspot
from slurm_profile.text.units import HOUR_S, show_percent
from slurm_profile.text.words import as_code

# LAPACK's own code is much the same in a tuned library. So the finding needs `_IN_BLAS_SHARE` of
# the slow time to be in BLAS.
_BLAS = re.compile(
    r"libR?blas|[sdcz](axpy|dot|scal|copy|swap|rot_|ger|(ge|sy|he|tr)(m|s|r2?k|r2?_))"
)
_IN_BLAS_SHARE = 0.25
# With this share in the interpreter and libm, no compiled loop can be what calls libm.
_NEARLY_ALL = 0.9
# If imports have this share of a function's time, what it calls may be nothing else.
_IMPORTING_SHARE = 0.1


def slow_math_library(case: Case) -> Finding | None:
    if (profile := case.profile) is None:
        return None
    slow = [each for each in profile.hotspots if each.reference]
    slow_s = sum(each.cpu_s for each in slow)
    blas_s = sum(
        each.cpu_s for each in slow if _BLAS.match(each.library) or _BLAS.match(each.function)
    )
    share = slow_s / profile.cpu_s
    if share < max(case.thresholds.slow_math_share, 0.01) or blas_s < _IN_BLAS_SHARE * slow_s:
        return None
    fix = "Ask for a build of the program that is linked with OpenBLAS, MKL or BLIS."
    if ".so" in slow[0].library:
        fix = "Give it a tuned library: `module load OpenBLAS` or MKL, then put `export "
        fix += "LD_PRELOAD=libopenblas.so.0` before the program, or use a build that has one."
    return Finding(
        f"{show_percent(share)} of the CPU time went to a slow math library",
        f"That is the reference BLAS or LAPACK, most of all {function_place(slow[0])}. "
        "Tuned ones do the same several times as fast.",
        fix,
        core_hours=blas_s / HOUR_S,
        explains=("unvectorized",),
    )


def unvectorized(case: Case) -> Finding | None:
    if (profile := case.profile) is None or not profile.hotspots:
        return None
    scalar_s = sum(each.scalar_s for each in profile.hotspots)
    sse_s = sum(each.sse_s for each in profile.hotspots)
    share = (scalar_s + sse_s) / profile.cpu_s
    if share < max(case.thresholds.unvectorized_share, 0.01):
        return None
    worst = max(profile.hotspots, key=lambda each: each.scalar_s + each.sse_s)
    saved_s = 0.75 * scalar_s + 0.5 * sse_s  # AVX2 takes four numbers, where SSE takes two.
    width = "one number at a time" if scalar_s > sse_s else "with SSE, at half this CPU's width"
    return Finding(
        "the program was built for an older CPU",
        f"{show_percent(share)} of the CPU time was in code that computes {width}, most of all "
        f"{function_place(worst)}. This CPU has AVX2.",
        "Look for a build with AVX2 in `module avail`, or have it compiled on such a node with "
        f"`-O3 -march=native`. That may save up to {show_percent(saved_s / profile.cpu_s)} of "
        "the time, and nothing if the code waits for memory.",
        severity=INFO,
    )


def _is_python_arithmetic(profile: Profile, least_share: float) -> bool:
    """Whether nearly all is the interpreter, and the libm that its `**` and `math.exp` call."""
    in_libm = (each for each in profile.hotspots if each.library.startswith(("libm.", "libm-")))
    libm_share = sum(each.cpu_s for each in in_libm) / (profile.cpu_s or 1)
    python_share = profile.share(PYTHON)
    return python_share >= libm_share and python_share + libm_share >= max(least_share, _NEARLY_ALL)


def _own_s(function: PythonHotspot, profile: Profile) -> float:
    """A function's CPU time with the library code that it calls, but without its imports."""
    if importing_s(profile) > _IMPORTING_SHARE * function.inside_s:
        return function.cpu_s if function.inside_s else 0
    return function.inside_s


def python_bound(case: Case) -> Finding | None:
    profile, least = case.profile, max(case.thresholds.python_bound_share, 0.01)
    if not (profile and profile.python_hotspots):
        return None
    if profile.share(PYTHON) < least and not _is_python_arithmetic(profile, least):
        return None
    worst = max(profile.python_hotspots, key=lambda each: _own_s(each, profile))
    share = _own_s(worst, profile) / profile.cpu_s
    # Of a job that mostly waits, even all of the CPU time is a small part.
    ready_s = profile.cpu_s + (case.job.usage.cpu_wait_s or 0)
    workers = len(workers_cpu_s(case.job)) or 1
    wall_share = share * min(ready_s / workers / case.job.recorded_s, 1)
    # Code that was typed on the command line is no program that could be improved.
    is_inline = worst.file in ("<string>", "<stdin>") and worst.function == "<module>"
    if wall_share < least / 2 or is_inline:
        return None
    if not is_interpreted_loop(profile, worst):
        return None
    is_serial = profile.cpu_s < SERIAL_CORES[1] * case.job.recorded_s
    evidence = f"{show_percent(share)} was in {python_place(worst)}"
    if worst.cpu_s < worst.inside_s / 2:
        called = max(profile.python_hotspots, key=lambda each: each.cpu_s)
        evidence += f", and the library code that it calls, such as {as_code(called.function)}"
    fix = f"Rewrite {python_place(worst)} with NumPy or Numba, or ask its author to: loops often "
    fix += "run ten times as fast."
    if is_serial:
        fix += " More cores help only if it runs in several processes."
    return Finding(
        f"{show_percent(profile.share(PYTHON))} of the CPU time went to interpreting Python",
        f"{evidence}.",
        fix,
        severity=INFO,
        core_hours=min(share, profile.share(PYTHON)) * profile.cpu_s / HOUR_S,
    )
