#!/bin/bash
# Is a GPU worth it, and from what size? Run each size on both, and write the comparison page.
#
#   ./cpu-vs-gpu.sh CPU_PARTITION GPU_PARTITION [COMMAND...]
#
# COMMAND gets `--device cpu|gpu --size N` added. For a program with other options, change `run`.
set -u

if [ $# -lt 2 ]; then
    echo "usage: $0 CPU_PARTITION GPU_PARTITION [COMMAND...]" >&2
    exit 2
fi
cpu_partition=$1 gpu_partition=$2
shift 2
command=("$@")
# With --passes 1, every product pays for copying its matrices to the card and back.
[ $# -gt 0 ] || command=(profjob kernel matmul --passes 1 --seconds 3)

run() {
    local device=$1 size=$2
    shift 2
    srun --ntasks=1 --mem="${MEM:-4G}" --time=00:10:00 "$@" \
        profjob --name cpu-vs-gpu --set device="$device" --set size="$size" -- \
        "${command[@]}" --device "$device" --size "$size"
}

# One at a time on each partition, so that the runs don't slow each other.
series() {
    local device=$1
    shift
    for _ in $(seq "${REPEATS:-3}"); do
        for size in ${SIZES:-32 128 512 2048 4096}; do
            run "$device" "$size" "$@"
        done
    done
}

series cpu --partition="$cpu_partition" --cpus-per-task="${CPUS:-4}" &
series gpu --partition="$gpu_partition" --gres=gpu:1 &
wait

profjob compare --name cpu-vs-gpu -o cpu-vs-gpu.html
