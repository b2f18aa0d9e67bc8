"""reads.py COUNT: write a random genome to ref.fa, and that many reads of it to reads.fq."""

import random
import sys
from pathlib import Path

random.seed(1)
genome = "".join(random.choices("ACGT", k=1_000_000))
Path("ref.fa").write_text(f">one\n{genome}\n")
with open("reads.fq", "w") as reads:
    for number in range(int(sys.argv[1])):
        start = random.randrange(len(genome) - 150)
        read = list(genome[start : start + 150])
        for place in random.sample(range(150), 8):
            read[place] = random.choice("ACGT")
        reads.write(f"@r{number}\n{''.join(read)}\n+\n{'I' * 150}\n")
