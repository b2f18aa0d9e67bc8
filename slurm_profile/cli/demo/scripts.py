"""The demo's scripts, each as one might first write it and as mended by its finding."""

_NEIGHBOURS = """\
# Find each point's nearest neighbour.
{imports}import sys
import time

{functions}

began, points = time.monotonic(), 0
while time.monotonic() - began < float(sys.argv[1]):
    others = scatter(20_000)
    points += len([nearest(point, others) for point in scatter(10)])
print("points a second:", points / (time.monotonic() - began))
"""
_IN_LOOPS = """
def scatter(count):
    return [(random.random(), random.random()) for _ in range(count)]


def nearest(point, others):
    x, y = point
    return min([(x - a) ** 2 + (y - b) ** 2 for a, b in others])
"""
_IN_NUMPY = """import numpy as np


def scatter(count):
    return np.random.random((2, count)).T


def nearest(point, others):
    return ((others - point) ** 2).sum(axis=1).min()
"""
_LOG = """\
# Write a long table of results.
import sys
import tempfile
import time

began, rows = time.monotonic(), 0
with tempfile.TemporaryFile(buffering={buffering}) as table:
    while time.monotonic() - began < float(sys.argv[1]):
        table.seek(0)
        for row in range(100_000):
            table.write(b"0.25,0.75\\n")
        rows += 100_000
print("rows a second:", rows / (time.monotonic() - began))
"""

SCRIPTS = {
    "neighbours.py": _NEIGHBOURS.format(imports="import random\n", functions=_IN_LOOPS),
    "neighbours_numpy.py": _NEIGHBOURS.format(imports="", functions=_IN_NUMPY),
    "table.py": _LOG.format(buffering=0),
    "table_buffered.py": _LOG.format(buffering="1 << 20"),
    "summarize.py": """\
# Add up a column of a table.
import sys

squares = [n * n for n in range(8_000_000)]
print(sum(float(line) for line in open(sys.argv[1])))
""",
    "pipeline.sh": """\
# Its last step asks for a file that no step has made.
"$PYTHON" neighbours_numpy.py 1.5
sleep 1.5
"$PYTHON" summarize.py results.csv
""",
}
