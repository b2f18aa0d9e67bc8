"""The one table that says what kind of code a library or a function is."""

import re

from slurm_profile.model.profile import (
    GPU_DRIVER,
    IO,
    MATH,
    MEMORY,
    MPI,
    OTHER,
    PROGRAM,
    PYTHON,
    THREAD_WAIT,
)

# Provisional kinds: MPI that moves data, the system calls with which a thread polls, and the clocks
# and locks that it uses meanwhile. The last two count for the library that waits.
TRANSFER, POLL, SPIN = "transfer", "poll", "spin"

_BLAS = (
    r"(cblas_|scipy_)?i?[sdcz]{1,2}(axpy|dot[cu]?|scal|copy|swap|rot|nrm2|asum|amax|ger[cu]?"
    r"|(ge|gb|sy|he|tr|tp)(mm|mv|sm|sv)|(sy|he)r2?k?)"
)
_LAPACK = (
    r"[sdcz]((ge|po|sy|he|gb|pb)(trf|trs|tri|tf2|qrf|qr2|sv|evd?|svd|trd)2?|(st|bd|hs)(eqr|sqr|erf)"
    r"|la(sr|swp|rf[bgt]?|rtg|ed\d|trd|brd|hqr|qr\d|cpy|ssq))"
)
# A kind, how its libraries' file names begin, and how its functions' names begin, without leading
# underscores. The first that fits counts. Functions count in programs and in the C library.
_TABLE = (
    (
        MEMORY,
        r"lib(je|tc|mi|tbb)malloc",
        r"(int_|tc_|je_|mi_|sys)?(m|c|re)alloc(_consolidate)?$|(int_|c|tc_|mi_)?free$|unlink_chunk"
        r"|(int_|mid_|posix_)?memalign$|(intel_\w*)?mem(p?cpy|move|set)(_|$)|operator (new|delete)",
    ),
    (
        MPI,
        r"libmpi([._-]|ch|fort|cxx)|libopen-(pal|rte)|libpmi|(lib)?mca_|libuc[ptsmc][._-]|libfabric"
        r"|lib\w+-fi\.|libpsm|libibverbs|libmlx\d|librdmacm|libefa|libcxi|libugni|libxpmem|libhcoll"
        r"|lib[nr]ccl|MPI\.(\w+\.)?cpython",
        r"P?MPI(X|R|C|U|D\w*)?_|I_MPI_|ompi_|opal_|mca_(btl|pml|coll|osc|mtl)_|uc[pts]_|ofi_|psm[23x]"
        r"|nccl[A-Z]",
    ),
    (
        THREAD_WAIT,
        r"lib(gomp|omp|iomp5|nvomp|craymp|tbb)[._-]",
        r"(gomp|GOMP|kmpc?)_|blas_thread_server|exec_blas_async_wait|bli_thrcomm_barrier",
    ),
    (
        MATH,
        r"lib((scipy_)?openblas|mkl|blis|[cR]?blas|R?lapack|flame|flexiblas|[st]?atlas|fftw|sci_)"
        r"|lib(armpl|m[.-]|mvec|svml|imf|amdlibm|gsl|scalapack|elpa|arpack|dnnl|torch_cpu)"
        r"|_multiarray_umath|_umath_linalg|_?(py)?pocketfft",
        rf"({_BLAS}|{_LAPACK})(_|$)|mkl_|bli_|ATL_|fftw[fl]?_|ieee754_|svml_|Eigen::internal::"
        r"|(exp|log|pow|sin|cos|sincos|tan|atan2?|erfc?)f?(_fma4?|_avx2?|_sse2)?$",
    ),
    (
        IO,
        r"lib(hdf5|p?netcdf|adios|z[.-]|zstd|lzma|bz2|lz4|snappy|deflate|isal|blosc|brotli)"
        r"|(zlib|_lzma|_bz2)\.cpython",
        r"H5[A-Z]+_|(in|de)flate|longest_match$|ZSTD_|lzma_|BZ2_|LZ4_|libdeflate_|IO_"
        r"|[pf]?(read|write)(v|64)?$|v?[fs]n?(printf|scanf)|printf|gfortran_(st|transfer)_",
    ),
    (
        GPU_DRIVER,
        r"lib(cuda|nvidia-|cublas|cudnn|cufft|amdhip|hsa-runtime|ze_|OpenCL)",
        r"cuda(rt::|Launch|Memcpy|\w+Synchronize)|libcudart",
    ),
    (PYTHON, r"(lib)?python[\d.]*[dmt]?(\.so|$)", r"Py(Eval|Object|Long|Float|Dict|List|Type)_"),
    (
        POLL,
        r"$^",
        r"(sched_yield|p?poll|epoll_p?wait|p?select|(clock_)?nanosleep|getrusage)$",
    ),
    (SPIN, r"\[vdso|libevent", r"clock_gettime|gettimeofday|pthread_(mutex|spin)_|tls_get_addr"),
    (OTHER, r"lib(c|pthread|dl|rt|gcc_s|stdc\+\+|c\+\+|gfortran)[.-]|ld-|ld64|\[unknown", r"$^"),
)
_MOVES = r"(?i)copy|pack|_op_|_match|_frag|handler|callback|sendi|am_short|isend|irecv|process_vm"
# A stripped library still names the exported function that follows such code.
_BEFORE = dict.fromkeys(("malloc", "free", "__default_morecore"), MEMORY)
_BEFORE |= dict.fromkeys(("blas_thread_init", "exec_blas_async"), THREAD_WAIT)
_TUNED = r"(?i)openblas|mkl|blis|atlas|flexiblas|armpl|sci_|flame"
# How the symbols of a tuned library begin, by which a static one is known.
TUNED_SYMBOLS = (b"\0openblas_", b"\0gotoblas", b"\0mkl_blas", b"\0bli_", b"\0ATL_")


def library_kind(path: str) -> str:
    name = path.rpartition("/")[2]
    kind = next((kind for kind, names, _ in _TABLE if re.match(names, name)), PROGRAM)
    return PYTHON if kind == PROGRAM and "/lib-dynload/" in path else kind


def function_kind(library: str, name: str | None, following: str | None = None) -> str:
    """A function's kind. `library` is that of its file.

    Code without a name is judged by the exported function `following` it.
    """
    if name is None:
        return _BEFORE.get(following or "", library) if library in (OTHER, MATH) else library
    plain = re.sub(r"^_*(GI_+)?(libc_)?", "", name)
    kind = next((kind for kind, _, names in _TABLE if re.match(names, plain)), library)
    if library not in (PROGRAM, OTHER) and (library, kind) != (MATH, THREAD_WAIT):
        kind = library
    moves = re.search(_MOVES, plain) if kind == MPI else plain.startswith("process_vm_")
    return TRANSFER if moves else kind


def is_reference(path: str, name: str | None) -> bool:
    """Whether it is reference BLAS or LAPACK, if its file has none of the `TUNED_SYMBOLS`."""
    if re.search(_TUNED, "/".join(path.split("/")[-2:])):
        return False
    by_name = re.fullmatch(rf"({_BLAS}|{_LAPACK})_", name or "")
    return bool(by_name or re.match(r"libR?(blas|lapack)", path.rpartition("/")[2]))
