"""Workloads with known work. Each has one code path for NumPy and CuPy, and checks its result."""

# Each key is the name of a module here, so that listing the kernels imports no library.
KERNELS = {
    "matmul": "matrix products, bound by arithmetic; size is the matrices' side",
    "triad": "a = b + 3c, bound by memory bandwidth; size is the arrays' length",
    "stencil": "five-point sweeps over a grid; size is its side",
    "fft": "Fourier transforms of a matrix's rows; size is its side",
    "transfer": "copies from host to device and back, pageable and pinned; size is in elements",
    "small": "tiny launches that can't fill a card; size is the arrays' length",
    "io": "writes a file, syncs it and reads it back; size is in MiB",
}
