"""Dense matrix products, bound by arithmetic.

python -m slurm_profile.kernels.matmul float64 20
"""

import sys
import time

import numpy as np

SIZE = 1500


def multiply(precision: str, products: int) -> float:
    """Do the products, check the last, and return the seconds that they took."""
    generator = np.random.default_rng(0)
    left, right = (generator.random((SIZE, SIZE)).astype(precision) for _ in range(2))
    result = np.empty_like(left)
    started = time.perf_counter()
    for _ in range(products):
        np.matmul(left, right, out=result)
    elapsed_s = time.perf_counter() - started
    probe = generator.random(SIZE).astype(precision)
    if not np.allclose(result @ probe, left @ (right @ probe), rtol=1e-3):
        raise ArithmeticError("the matrix product is wrong")
    return elapsed_s


def products_for(seconds: float, precision: str) -> int:
    """How many products take about this long on this machine."""
    return max(round(seconds / min(multiply(precision, 1) for _ in range(3))), 1)


if __name__ == "__main__":
    multiply(sys.argv[1], int(sys.argv[2]))
