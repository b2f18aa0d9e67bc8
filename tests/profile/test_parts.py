"""The parts of the profiler, without a job."""

import errno
import itertools
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_profile.collectors import perf_events
from slurm_profile.collectors.profile import kinds
from slurm_profile.collectors.profile.code import CodeFile, add_mapping
from slurm_profile.collectors.profile.demangle import demangled
from slurm_profile.collectors.profile.elf import Elf
from slurm_profile.collectors.profile.processes import Batch, Process
from slurm_profile.collectors.profile.ring import parse
from slurm_profile.model.pace import profile_rate
from slurm_profile.record.profile.tally import Tally
from slurm_profile.record.timeline import Timeline

LIBRARIES = {
    "mpi": "libmpi.so.40 libmpi_cray.so.12 libmpi_gnu_91.so libmpich.so.12 libmpifort.so.12 "
    "libopen-pal.so.80 mca_btl_vader.so libucp.so.0 libuct_ib.so.0 libfabric.so.1 libverbs-fi.so "
    "libnccl.so.2 MPI.cpython-311-x86_64-linux-gnu.so",
    "thread_wait": "libgomp.so.1 libgomp-a34b3233.so.1 libomp.so.5 libiomp5.so",
    "math": "libopenblasp-r0.3.so libscipy_openblas64_-3.so libmkl_avx2.so.2 libblis.so.4 "
    "libblas.so.3 libfftw3f.so.3 libm.so.6 libm-2.28.so",
    "io": "libhdf5_serial.so.103 libz.so.1 libzstd.so.1 liblzma.so.5",
    "memory": "libjemalloc.so.2 libtcmalloc.so.4 libtbbmalloc.so.2",
    "gpu_driver": "libcuda.so.550.54 libcudart.so.12 libamdhip64.so.6",
    "python": "python3.11 python3.13t libpython3.12.so.1.0 lib-dynload/_json.cpython-311.so",
    "other": "libc.so.6 libc-2.28.so libstdc++.so.6 ld-linux-x86-64.so.2",
    "program": "lmp liblammps.so.0 libmpir.so.23 libcurl.so.4 libzmq.so.5 python_like libompl.so",
}
FUNCTIONS = {
    "mpi": "PMPI_Allreduce MPIDI_SHMI_progress MPIR_Wait opal_progress ucp_worker_progress",
    "thread_wait": "gomp_team_barrier_wait_end __kmp_hyper_barrier_release blas_thread_server",
    "math": "dgemm_ dgemm_kernel_HASWELL mkl_blas_avx2_dgemm_kernel_0 fftw_execute __exp_fma",
    "io": "H5D__chunk_read deflate_slow ZSTD_compressBlock_fast __GI___libc_write",
    "memory": "_int_malloc free __memmove_avx_unaligned_erms _intel_fast_memcpy",
    "program": "free_energy mpi_tools::setup read_input explore logic main",
}


def cases(table):
    return [(kind, name) for kind, names in table.items() for name in names.split()]


def test_libraries_are_known_by_their_names():
    assert [(kinds.library_kind(f"/lib/{n}"), n) for _, n in cases(LIBRARIES)] == cases(LIBRARIES)


def test_a_static_programs_parts_are_known_by_their_symbols():
    assert [(kinds.function_kind("program", n), n) for _, n in cases(FUNCTIONS)] == cases(FUNCTIONS)


def test_a_librarys_own_kind_outranks_a_name_but_not_its_waiting():
    assert kinds.function_kind("python", "memcpy_like_memcpy") == "python"
    assert kinds.function_kind("math", "blas_thread_server") == "thread_wait"
    assert kinds.function_kind("math", None, "exec_blas_async") == "thread_wait"
    assert kinds.function_kind("other", None, "malloc") == "memory"


def test_only_untuned_blas_is_the_reference():
    assert kinds.is_reference("/usr/lib/blas/libblas.so.3.11.0", None)
    assert kinds.is_reference("/opt/app", "dgemm_")
    assert not kinds.is_reference("/usr/lib/openblas-pthread/libblas.so.3", "dgemm_")
    assert not kinds.is_reference("/opt/app", "dgemm_kernel_HASWELL")


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZN9LAMMPS_NS9PairLJCut7computeEii", "LAMMPS_NS::PairLJCut::compute"),
        ("_ZNK3FooclEPFviE.isra.0", "Foo::operator()"),
        ("_Z3addIdEvT_", "add<double>"),
        ("__solver_MOD_relax", "solver::relax"),
        ("__solver_MOD_relax._omp_fn.0", "solver::relax"),
        ("solver_mp_relax_", "solver::relax"),
        ("_QMsolverPrelax", "solver::relax"),
        ("_Znot a name", "_Znot a name"),
        ("dgemm_", "dgemm_"),
    ],
)
def test_names_are_as_their_authors_wrote_them(symbol, name):
    assert demangled(symbol) == name


def test_symbols_agree_with_nm(built):
    rows = [line.split() for line in subprocess.check_output(["nm", "-S", built()]).splitlines()]
    known = {
        int(r[0], 16) + int(r[1], 16) - 1: r[3].decode() for r in rows if r[2:3] in ([b"T"], [b"t"])
    }
    with open(built(), "rb") as file:
        symbols = Elf(file).symbols_at(sorted([1, *known]))
    assert {symbol.end - 1: symbol.name for symbol in symbols if symbol.name} == known
    assert len(symbols) == len(known) + 1


@given(st.binary(max_size=400))
def test_torn_records_raise_nothing(data):
    assert len(parse(data)) <= len(data) // 40 + 1


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 9)), min_size=1))
def test_mappings_stay_in_order_and_the_newest_counts(spans):
    mappings = []
    for start, length in spans:
        add_mapping(mappings, new := (start, start + length, 0, (b"", 0, 0)))
    assert new in mappings
    assert all(a[1] <= b[0] for a, b in itertools.pairwise(mappings))


def test_the_rate_falls_as_a_job_ages_or_widens():
    rates = [profile_rate(*each) for each in ((1, 1, 1), (60, 1, 1), (60, 128, 1), (1e6, 128, 64))]
    assert rates == sorted(set(rates), reverse=True)


def test_a_month_of_kinds_takes_few_rows_and_loses_no_time():
    tally, places = Tally(Timeline(0)), {(CodeFile((b"/app", 1, 0)), 0, True): 1.0}
    batch = Batch(Process(1, []), places, 0, 0)
    for t_s in range(1, 30 * 86400, 200):
        tally.add(t_s, [batch])
    spans = [span for span in tally.spans() if span.cpu_s]
    assert len(spans) < 800
    assert sum(span.cpu_s for span in spans) == tally.total["program"] == 30 * 432


def test_stock_ubuntu_is_told_which_setting_to_ask_for(monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    monkeypatch.setattr(perf_events, "open_event", refuse)
    monkeypatch.setattr(perf_events, "read_text", lambda path: "4")
    assert "`sysctl kernel.perf_event_paranoid=2`" in perf_events.why_forbidden()
