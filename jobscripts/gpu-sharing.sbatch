#!/bin/bash
# Does one GPU get more done when processes share it? Run alone, time-sliced, and under MPS.
#
#   sbatch --partition=PARTITION gpu-sharing.sbatch
#   RATE='Iterations per second' sbatch --partition=PARTITION gpu-sharing.sbatch ./your-program
#   profjob compare --name gpu-sharing -o gpu-sharing.html
#SBATCH --job-name=gpu-sharing
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=00:20:00
set -u

command=("$@")
[ $# -gt 0 ] || command=(profjob kernel small --device gpu --seconds 20)
# Each process needs a CPU of its own, to keep the card fed.
processes=${SLURM_CPUS_PER_TASK:-2}

run() {
    local sharing=$1 count=$2 started
    for _ in $(seq "${REPEATS:-3}"); do
        started=()
        for _ in $(seq "$count"); do
            profjob --set sharing="$sharing" ${RATE:+--rate "$RATE"} -- "${command[@]}" &
            started+=($!)
        done
        for pid in "${started[@]}"; do
            wait "$pid" || exit
        done
    done
}

stop_mps() {
    trap '' TERM INT HUP # A second signal must not cut this short.
    echo quit | timeout 5 nvidia-cuda-mps-control
    kill "$daemon" 2>/dev/null
    rm -rf "$folder"
}

run exclusive 1
run time-sliced "$processes"

if ! command -v nvidia-cuda-mps-control >/dev/null; then
    echo "MPS is left out: nvidia-cuda-mps-control is not installed on this node." >&2
    exit 0
fi

# With folders of its own, the daemon serves this job alone. In the foreground (-f) it stays one of
# the job's processes, so Slurm ends it even if this script is killed.
folder=$(mktemp -d /tmp/mps.XXXXXX) || exit
export CUDA_MPS_PIPE_DIRECTORY=$folder CUDA_MPS_LOG_DIRECTORY=$folder
nvidia-cuda-mps-control -f >"$folder/daemon.log" 2>&1 &
daemon=$!
trap stop_mps EXIT
trap 'exit 143' TERM INT HUP

for _ in $(seq 100); do
    [ -e "$folder/control" ] || sleep 0.1
done
if [ ! -e "$folder/control" ]; then
    echo "The MPS daemon did not start:" >&2
    cat "$folder/daemon.log" >&2
    exit 1
fi

# The daemon has taken the job's GPU, and numbers it anew for its clients.
unset CUDA_VISIBLE_DEVICES
run mps "$processes"
