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

# Some routines on vectors have names like those of ordinary functions: `cswap_ack` is MPICH's.
_VECTOR_BLAS = r"(cblas_|scipy_)?i?[sdcz]{1,2}(axpy|dot[cu]?|scal|copy|swap|rot|nrm2|asum|amax)"
_MATRIX_BLAS = (
    r"(cblas_|scipy_)?[sdcz]{1,2}(ger[cu]?|(ge|gb|sy|he|tr|tp)(mm|mv|sm|sv)|(sy|he)r2?k?)"
)
_BLAS = f"{_VECTOR_BLAS}|{_MATRIX_BLAS}"
_LAPACK = (
    r"[sdcz]((ge|po|sy|he|gb|pb)(trf|trs|tri|tf2|qrf|qr2|sv|evd?|svd|trd)2?|(st|bd|hs)(eqr|sqr|erf)"
    r"|la(sr|swp|rf[bgt]?|rtg|ed\d|trd|brd|hqr|qr\d|cpy|ssq))"
)
# A kind, its libraries' file names, and its functions' names, without leading underscores. The
# first that fits counts. Functions count in programs and in the C library.
# A pattern must fit a whole name, up to its first dot or hyphen. So `\w*` marks each family.
_TABLE = (
    (
        MEMORY,
        r"lib(je|tc|mi|tbb)malloc(\d*|_\w+)",
        r"(int_|tc_|je_|mi_|sys)?(m|c|re)alloc(_consolidate)?|(int_|c|tc_|mi_)?free|unlink_chunk"
        r"|(int_|mid_|posix_)?memalign|operator (new|delete)\b.*"
        r"|(intel_\w*)?mem(p?cpy|move|set)"
        r"(_(chk|erms|s?sse|avx|evex|generic|simd|sve|mops|a64fx|power|ppc|[a-z]+\d)\w*)?",
    ),
    (
        MPI,
        r"libmpi(ch)?(cxx|fort|f90)?(_\w+)?|libopen-(pal|rte)|libpmi[x2]?(_\w+)?|(lib)?mca_\w+"
        r"|libuc[ptsmc](_\w+)?|libfabric|lib\w+-fi|libpsm([23x]|_\w+)?|libibverbs|libmlx\d"
        r"|librdmacm|libefa|libcxi|libugni|libxpmem|libhcoll|lib[nr]ccl|MPI\.(\w+\.)?cpython",
        r"(P?MPI(X|R|C|U|D(I[A-Z]?|U)?)?|I_MPI|ompi|opal|mca_(btl|pml|coll|osc|mtl)|uc[pts]|ofi"
        r"|psmx?[23]|psmx)_.*|nccl[A-Z].*",
    ),
    (
        THREAD_WAIT,
        r"lib(gomp|omp|iomp5|nvomp|craymp|tbb)(_\w+)?",
        r"(gomp|GOMP|kmpc?)_.*|blas_thread_server|exec_blas_async_wait|bli_thrcomm_barrier\w*",
    ),
    (
        MATH,
        r"lib((scipy_)?openblas[op]?|mkl|blis|[cR]?blas|R?lapacke?|flame|flexiblas|[st]?atlas"
        r"|fftw3?[flq]?|armpl|gsl(cblas)?|scalapack|elpa|arpack)(64)?(_\w*)?"
        r"|lib(sci_\w+|m|mvec|svml|imf|amdlibm|dnnl|torch_cpu)"
        r"|_multiarray_umath|_umath_linalg|_?(py)?pocketfft(_\w+)?",
        rf"({_VECTOR_BLAS})(_(64_?|sub_?|(k|kernel|compute|thread)(_\w+)?)?)?"
        rf"|({_MATRIX_BLAS}|{_LAPACK})(_\w*)?"
        r"|(mkl|bli|ATL|fftw[fl]?|ieee754|svml)_.*|Eigen::internal::.*"
        r"|(exp|log|pow|sin|cos|sincos|tan|atan2?|erfc?)f?(_fma4?|_avx2?|_sse2)?",
    ),
    (
        IO,
        r"lib(hdf5|p?netcdff?|adios2?)(_\w+)?"
        r"|lib(z|zstd|lzma|bz2|lz4|snappy|deflate|isal|blosc2?|brotli(common|dec|enc))"
        r"|(zlib|_lzma|_bz2)\.cpython",
        r"(H5[A-Z]{1,2}2?|ZSTD|lzma|BZ2|LZ4|libdeflate|IO|gfortran_(st|transfer))_.*"
        r"|(in|de)flate(_(fast|slow|stored|huff|rle|quick|medium|table|fixed))?|longest_match"
        r"|(in|de)flate(Back|Bound|Codes|Copy|End|[GS]et|Init|Mark|Params|Pending|Prime|Reset"
        r"|State|Sync|Tune|Undermine|Used|Validate)\w*"
        r"|[pf]?(read|write)(v|64)?|v?[fs]n?w?(printf|scanf)(_(chk|internal|unlocked))?"
        r"|printf(_(chk|positional|fp(hex)?(_l|_buffer\w*)?|buffer\w*))?",
    ),
    (
        GPU_DRIVER,
        r"lib(cuda(rt)?|nvidia-\w+|cublas(Lt)?|cudnn(_\w+)?|cufft(w|Mp)?|amdhip(64)?"
        r"|hsa-runtime(64)?|ze_\w+|OpenCL)",
        r"cudart::.*|cuda(Launch|Memcpy)([A-Z\d_]\w*)?|cuda\w+Synchronize(_pt[sd][sz])?"
        r"|libcudart_\w+",
    ),
    (
        PYTHON,
        r"(lib)?python[\d.]*[dmt]?(\.so|$)",
        r"Py(Eval|Object|Long|Float|Dict|List|Type)_\w*",
    ),
    (POLL, r"$^", r"sched_yield|p?poll|epoll_p?wait|p?select|(clock_)?nanosleep|getrusage"),
    (
        SPIN,
        r"\[vdso.*|libevent(_(core|extra|openssl|pthreads))?",
        r"clock_gettime(64)?|gettimeofday(_syscall)?|pthread_(mutex|spin)_\w+|tls_get_addr(_slow)?",
    ),
    (
        OTHER,
        r"lib(c|pthread|dl|rt|gcc_s|stdc\+\+|c\+\+|gfortran)|ld-(linux|musl|\d+)|ld64|\[unknown.*",
        r"$^",
    ),
)
_MOVES = r"(?i)copy|pack|_op_|_match|_frag|handler|callback|sendi|am_short|isend|irecv|process_vm"
# A stripped library still names the exported function that follows such code.
_BEFORE = dict.fromkeys(("malloc", "free", "__default_morecore"), MEMORY)
_BEFORE |= dict.fromkeys(("blas_thread_init", "exec_blas_async"), THREAD_WAIT)
_TUNED = (
    r"(?i)(\b|_|lib)"
    r"(openblas[op]?|i?mkl|blis|[st]?atlas|flexiblas|armpl|sci(?=_)|flame)(?![a-z])"
)
# How the symbols of a tuned library begin, by which a static one is known.
TUNED_SYMBOLS = (b"\0openblas_", b"\0gotoblas", b"\0mkl_blas", b"\0bli_", b"\0ATL_")


def _fits(pattern: str, name: str) -> bool:
    """Whether a name fits, apart from a version, a compiler's suffix or template arguments."""
    return bool(re.match(rf"({pattern})($|[-.@<(])", name))


def library_kind(path: str) -> str:
    name = path.rpartition("/")[2]
    kind = next((kind for kind, names, _ in _TABLE if _fits(names, name)), PROGRAM)
    return PYTHON if kind == PROGRAM and "/lib-dynload/" in path else kind


def function_kind(library: str, name: str | None, following: str | None = None) -> str:
    """A function's kind. `library` is that of its file.

    Code without a name is judged by the exported function `following` it.
    """
    if name is None:
        return _BEFORE.get(following or "", library) if library in (OTHER, MATH) else library
    plain = re.sub(r"^_*(GI_+)?(libc_)?", "", name)
    kind = next((kind for kind, _, names in _TABLE if _fits(names, plain)), library)
    if library not in (PROGRAM, OTHER) and (library, kind) != (MATH, THREAD_WAIT):
        kind = library
    moves = re.search(_MOVES, plain) if kind == MPI else plain.startswith("process_vm_")
    return TRANSFER if moves else kind


def is_reference(path: str, name: str | None) -> bool:
    """Whether it is reference BLAS or LAPACK, if its file has none of the `TUNED_SYMBOLS`."""
    if re.search(_TUNED, "/".join(path.split("/")[-2:])):
        return False
    by_name = re.fullmatch(rf"({_BLAS}|{_LAPACK})_", name or "")
    return bool(by_name or _fits(r"libR?(blas|lapacke?)(64)?", path.rpartition("/")[2]))
