"""What a profile does not prove: that Python interprets, or that kernel time is useful."""

import pytest

from profile_rows import profile_tables
from slurm_profile.analysis.predict.shares import fixed_share
from slurm_profile.model.profile import Hotspot, PythonHotspot
from slurm_profile.report.views.job.time_use import split_of
from support import judged, load, record, shown

EVAL, UNNAMED = "_PyEval_EvalFrameDefault", "python3.11"
JSON = "_json.cpython-311-x86_64-linux-gnu.so"
WORK = PythonHotspot("work", "work.py", 3, 600.0, 600.0)


def is_python_bound(shares, functions=(WORK,)):
    """`shares` are those of native functions. The rest has no name, as in a stripped Python."""
    shares = shares | {UNNAMED: 1 - sum(shares.values())}
    hotspots = [
        Hotspot(name, JSON if name == JSON else UNNAMED, "python", 600 * share)
        for name, share in shares.items()
    ]
    tables = profile_tables(9000, {"python": 600.0}, python_s=600.0)
    record(tables=[*tables, hotspots, list(functions)])
    return "python_bound" in [finding.id for finding in judged()]


LOOPS = {
    "stripped": {EVAL: 0.33, "PyObject_Free": 0.11, "PyLong_FromLong": 0.09},
    "not optimized": {EVAL: 0.16, "l_mod": 0.16, "PyLong_FromLong": 0.15},
    "over a string": {EVAL: 0.29, "PyUnicode_Substring": 0.09},
    "with tail calls": {"_TAIL_CALL_BINARY_OP": 0.2, "_TAIL_CALL_FOR_ITER_RANGE": 0.1},
}
CALLS = {
    "json": {JSON: 0.18, "_Py_dg_strtod": 0.06},
    "re, stripped": {EVAL: 0.01},
    "csv": {EVAL: 0.07, "PyUnicode_New": 0.14},
    "large integers": {EVAL: 0.1, "x_add": 0.76},
    "str methods on short lines": {EVAL: 0.2, "_PyUnicode_FromASCII": 0.24},
    "no names at all": {},
}


@pytest.mark.parametrize("name", LOOPS)
def test_an_interpreted_loop_is_python_bound(name):
    assert is_python_bound(LOOPS[name])


@pytest.mark.parametrize("name", CALLS)
def test_calls_of_c_code_are_not(name):
    assert not is_python_bound(CALLS[name])


def test_nor_is_the_python_code_around_a_parser():
    decoder = PythonHotspot("raw_decode", "/usr/lib/python3.11/json/decoder.py", 353, 500.0)
    assert not is_python_bound({EVAL: 0.25}, [WORK._replace(cpu_s=100.0), decoder])


@pytest.mark.parametrize(("bytecode_share", "found"), [(0.2, False), (0.45, True)])
def test_a_function_is_not_blamed_for_anothers_bytecode(bytecode_share, found):
    functions = [
        PythonHotspot("first", "work.py", 3, 360.0, 360.0),
        PythonHotspot("second", "work.py", 9, 240.0, 240.0),
    ]
    assert is_python_bound({EVAL: bytecode_share}, functions) == found


def record_ranks(mpi_s, kernel_s):
    work_s = 600.0 - mpi_s - kernel_s
    by_kind = {"program": work_s, "mpi": mpi_s, "kernel": kernel_s}
    user_s = 2 * (work_s + mpi_s)
    record(
        cpus=2,
        tasks=2,
        busy=user_s / 600,
        flow={"cpu_system_s": 2 * kernel_s / 600},
        tables=profile_tables(18000, ranks=[by_kind, by_kind]),
    )


def test_ranks_whose_kernel_time_may_be_messages_have_no_efficiency():
    record_ranks(mpi_s=66.0, kernel_s=204.0)
    assert shown()["parallel_efficiency"] is None
    assert fixed_share(load()) is None
    assert "The kernel's share may be MPI's too" in split_of(load()).sentence
    assert judged() == []


def test_a_little_kernel_time_raises_no_doubt():
    record_ranks(mpi_s=12.0, kernel_s=30.0)
    assert shown()["parallel_efficiency"] == pytest.approx(0.98)
    assert "MPI's too" not in split_of(load()).sentence


def test_ranks_that_are_seen_in_mpi_are_communication_bound_despite_kernel_time():
    record_ranks(mpi_s=240.0, kernel_s=180.0)
    assert [finding.id for finding in judged()] == ["communication_bound"]
