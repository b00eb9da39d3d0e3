# Read by each table's script:  bash benchmarks/papers/TABLE.sh DATA [flags for every row]
# LAUNCH starts a training script, SEEDS lists the seeds, and RUNS is where the runs go.
# To print the commands without running them, set LAUNCH=echo PYTHON=echo.
set -eo pipefail
data=${1:?give the dataset as the first argument}
overrides=("${@:2}")
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
folders=()

without_pretraining=()  # for the rows that have none, and so refuse its flags
for ((i = 0; i < ${#overrides[@]}; i++)); do
    case ${overrides[i]} in
        --pretrain-*=* | --unlabeled=*) ;;
        --pretrain-* | --unlabeled) i=$((i + 1)) ;;
        *) without_pretraining+=("${overrides[i]}") ;;
    esac
done

# row NAME SCRIPT [flags]. With --resume, a finished run is left as it is and a stopped one goes on.
row() {
    local shared=("${overrides[@]}")
    if [[ $2 == baselines.py && $* != *moco* ]]; then
        shared=("${without_pretraining[@]}")
    fi
    for seed in ${SEEDS:-$default_seeds}; do
        folder=${RUNS:-runs/paper-$(basename "$data")}/$1-seed$seed
        local flags=(--data "$data" $protocol "${shared[@]}" "${@:3}" --name "$1" --seed "$seed" --run-dir "$folder")
        if [[ -f $folder/config.json || -f $folder/fold0/config.json ]]; then
            ${PYTHON:-python} "$root/benchmarks/papers/same_settings.py" "$2" "${flags[@]}"
        fi
        ${LAUNCH:-torchrun --nproc_per_node=gpu} "$root/$2" "${flags[@]}" --resume
        folders+=("$folder")
    done
}

compare() {
    ${PYTHON:-python} "$root/evaluate.py" compare --metric accuracy "${folders[@]}"
}
