# Read by each table's script:  bash benchmarks/papers/TABLE.sh DATA [flags for every row]
# LAUNCH starts a training script, SEEDS lists the seeds, and RUNS is where the runs go.
# To print the commands without running them, set LAUNCH=echo PYTHON=echo.
set -eo pipefail
data=${1:?give the dataset as the first argument}
overrides=("${@:2}")
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
folders=()

# row NAME SCRIPT [flags]. With --resume, a finished run is left as it is and a stopped one goes on.
row() {
    local own=("${@:3}")
    if [[ $2 == baselines.py && $* != *moco* ]]; then
        own+=(--pretrain-epochs 0)  # such a row refuses the length that the others' pretraining is given
    fi
    for seed in ${SEEDS:-$default_seeds}; do
        folder=${RUNS:-runs/paper-$(basename "$data")}/$1-seed$seed
        ${LAUNCH:-torchrun --nproc_per_node=gpu} "$root/$2" --data "$data" $protocol "${overrides[@]}" "${own[@]}" \
            --name "$1" --seed "$seed" --run-dir "$folder" --resume
        folders+=("$folder")
    done
}

compare() {
    ${PYTHON:-python} "$root/evaluate.py" compare --metric accuracy "${folders[@]}"
}
