"""Stands in for your program in these examples: one busy core and some memory.

python workload.py [SIZE]
"""

import sys

size = int(sys.argv[1]) if len(sys.argv) > 1 else 2
squares = [number * number for number in range(size * 1_000_000)]
print("checksum", sum(sum(squares) % (turn + 7) for turn in range(20)))
