"""A name that only begins like a library's, or like one of its functions, is the program's own."""

import subprocess
from pathlib import Path

import pytest

from slurm_profile.collectors.profile import kinds
from support import require

OWN_LIBRARIES = """libfabrication.so libpsmc.so libefault.so libcxinterface.so libpmidi.so
libmpichart.so libncclient.so libblast.so libblister.so libflamegraph.so libatlasutil.so
libimfit.so libgslib.so libelpaso.so libsvmlight.so libmvector.so libisalpha.so libdeflated.so
libsnappyhexmesh.so libadiosample.so libcudamesh.so libeventloop.so libevent_generator.so
libmimallocator_test.so libompl.so ld-analysis ld64bit libcufftest.so"""
OWN_FUNCTIONS = """deflate_bubble inflate_balloon deflated inflateMesh deflateEigenvalues
printfield printf_table sprintfoo fscanfile memcpy_particles memset_grid unlink_chunks
cswap_ack_target_cmpl_cb scopy_atoms drot_molecule MPIDATA_load psm2d_solve cudaLauncher
H5GROUPS_count clock_gettimer gettimeofday_cached blas_thread_servers"""
REAL_LIBRARIES = {
    "libpmi2.so.0": "mpi",
    "libpsm_infinipath.so.1": "mpi",
    "libmlx5-rdmav34.so": "mpi",
    "libmpichfort.so.12": "mpi",
    "libopenblas64_.so.0": "math",
    "libfftw3f_omp.so.3": "math",
    "libsci_gnu_82_mp.so.5": "math",
    "libscalapack-openmpi.so.2.2": "math",
    "libadios2_core.so.2": "io",
    "libnetcdff.so.7": "io",
    "libtcmalloc_minimal.so.4": "memory",
    "libcublasLt.so.12": "gpu_driver",
    "libhsa-runtime64.so.1": "gpu_driver",
    "libevent_core-2.1.so.7": "spin",
    "[vdso]": "spin",
    "ld-2.28.so": "other",
}
REAL_FUNCTIONS = {
    "inflate_fast": "io",
    "deflateInit2_": "io",
    "deflate_stored.part.0": "io",
    "__vfprintf_internal": "io",
    "__printf_fp_l": "io",
    "H5B2__locate_record": "io",
    "__memset_evex_unaligned_erms": "memory",
    "operator new[]": "memory",
    "daxpy_k_HASWELL": "math",
    "ddot_kernel_8": "math",
    "scipy_dswap_64_": "math",
    "Eigen::internal::gebp_kernel<double>": "math",
    "MPIDIG_progress": "mpi",
    "cudaLaunchKernel": "gpu_driver",
    "__clock_gettime64": "spin",
}


@pytest.mark.parametrize("name", OWN_LIBRARIES.split())
def test_a_library_that_only_begins_like_a_known_one_is_the_programs(name):
    assert kinds.library_kind(f"/opt/{name}") == "program"


@pytest.mark.parametrize("name", OWN_FUNCTIONS.split())
def test_a_function_that_only_begins_like_a_known_one_is_the_programs(name):
    assert kinds.function_kind("program", name) == "program"


def test_the_variants_of_real_names_keep_their_kind():
    assert {name: kinds.library_kind(name) for name in REAL_LIBRARIES} == REAL_LIBRARIES
    assert {name: kinds.function_kind("program", name) for name in REAL_FUNCTIONS} == REAL_FUNCTIONS


def test_all_that_zlib_exports_for_compression_is_io():
    library = next(Path("/usr/lib").glob("*/libz.so.1"), None)
    require(library, "zlib is not where Debian has it")
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    names = [name for name in listing.split() if name.startswith(("inflate", "deflate"))]
    assert {kinds.function_kind("program", name) for name in names} == {"io"}


def test_reference_blas_is_known_by_whole_names_too():
    assert not kinds.is_reference("/opt/libblast.so", None)
    assert kinds.is_reference("/home/published/libblas.so.3", None)
    assert kinds.is_reference("/opt/flamelets/solver", "dgemm_")
    assert not kinds.is_reference("/opt/lib/libopenblasp-r0.3.so", "dgemm_")
