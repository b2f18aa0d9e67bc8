#!/bin/bash
# Run the same job on each partition, wait, and write the comparison page.
# Repeats tell a real difference from noise.
#
#   ./compare-partitions.sh PARTITION PARTITION...
set -u

if [ $# -lt 2 ]; then
    echo "usage: $0 PARTITION PARTITION..." >&2
    exit 2
fi

for _ in $(seq "${REPEATS:-3}"); do
    for partition in "$@"; do
        sbatch --wait --job-name=partitions --partition="$partition" serial.sbatch &
    done
done
wait

profjob compare --name partitions --by partition -o partitions.html
