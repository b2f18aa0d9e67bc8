#!/bin/bash
# Real programs that use their CPUs well: one, or two.
#
#     healthy.sh NAME input       makes its input in this folder
#     healthy.sh NAME             runs it, in a job
set -e
stage=$2
ranks="srun --mpi=pmix profjob --"
# Both ranks are on this machine, whatever its network.
export OMPI_MCA_btl=self,vader OMP_NUM_THREADS=1

input() { [ "$stage" = input ]; }

lammps_input() {
    cat >melt.in <<END
units lj
lattice fcc 0.8442
region box block 0 16 0 16 0 16
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.44 1
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
timer timeout 7 every 20
run 1000000
END
}

gromacs_input() {
    printf '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spce.itp"\n' >topol.top
    printf '[ system ]\nwater\n[ molecules ]\n' >>topol.top
    printf 'nsteps = -1\ndt = 0.002\ncoulombtype = PME\n' >grompp.mdp
    gmx -quiet solvate -cs spc216 -box 4 4 4 -p topol.top -o conf.gro
    gmx -quiet grompp -maxwarn 2
}

reads_input() {
    python - <<END
import random
random.seed(1)
genome = "".join(random.choices("ACGT", k=2_000_000))
open("ref.fa", "w").write(f">one\n{genome}\n")
with open("reads.fq", "w") as reads:
    for number in range(200_000):
        start = random.randrange(len(genome) - 150)
        read = list(genome[start : start + 150])
        for place in random.sample(range(150), 4):
            read[place] = random.choice("ACGT")
        reads.write(f"@r{number}\n{''.join(read)}\n+\n{'I' * 150}\n")
END
}

case $1 in
lammps)
    input && lammps_input || $ranks lmp -in melt.in
    ;;
lammps-mpirun)
    input && lammps_input || profjob -- mpirun.openmpi --oversubscribe --bind-to none -np 2 lmp -in melt.in
    ;;
gromacs)
    input && gromacs_input || OMP_NUM_THREADS=2 profjob -- gmx mdrun -ntmpi 1 -pin off -maxh 0.003
    ;;
hpcc)
    # The example, on a grid of 1 by 2 and a larger matrix.
    input && sed '6s/^[0-9]*/2500/; 11s/^2/1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt ||
        $ranks hpcc
    ;;
bwa)
    input && reads_input || profjob -- bash -c 'bwa index ref.fa
        bwa mem -t 2 ref.fa reads.fq | samtools view -b - | samtools sort -o sorted.bam -'
    ;;
make)
    input || exec profjob -- make -j2 CFLAGS=-O2 $(printf 'part%d.o ' $(seq 16))
    for part in $(seq 16); do
        for n in $(seq 150); do
            echo "int f$n(int *a, int n) { int s = 0; while (n--) s += a[n] * n % $n; return s; }"
        done >"part$part.c"
    done
    ;;
java)
    input || exec profjob -- java -XX:ActiveProcessorCount=2 Primes.java
    cat >Primes.java <<END
class Primes {
    public static void main(String[] words) {
        for (long end = System.nanoTime() + 8_000_000_000L; System.nanoTime() < end; )
            java.util.stream.LongStream.range(2, 100_000).parallel()
                .filter(n -> java.math.BigInteger.valueOf(n).isProbablePrime(5)).count();
    }
}
END
    ;;
pool)
    input || exec profjob -- python pool.py
    cat >pool.py <<END
import multiprocessing
if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        print(sum(pool.map(sum, [range(10_000_000)] * 100, 1)))
END
    ;;
numpy)
    input || OPENBLAS_NUM_THREADS=2 exec profjob -- python solve.py
    cat >solve.py <<END
import time, numpy
matrix, end = numpy.random.rand(1500, 1500), time.monotonic() + 7
while time.monotonic() < end:
    numpy.linalg.solve(matrix @ matrix.T, matrix)
END
    ;;
xz)
    input && seq 4000000 >numbers || profjob -- xz -kf -T2 --block-size=1MiB numbers
    ;;
gzip)
    input && seq 20000000 >numbers || profjob -- gzip -9kf numbers
    ;;
awk)
    input || srun profjob -- awk 'BEGIN { for (i = 1; i < 2e8; i++) s += 1 / i; print s }'
    ;;
esac
