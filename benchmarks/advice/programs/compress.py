"""compress.py THREADS BLOCKS: compress blocks with the standard library, which frees the GIL."""

import lzma
import sys
from concurrent.futures import ThreadPoolExecutor

block = " ".join(str(number * number) for number in range(60_000)).encode()
with ThreadPoolExecutor(int(sys.argv[1])) as pool:
    print(sum(map(len, pool.map(lzma.compress, [block] * int(sys.argv[2])))))
