# Read by each table's script:  bash benchmarks/papers/TABLE.sh DATA [flags for every row]
# ROWS, ONLY, LAUNCH, SEEDS and RUNS are in docs/guides/reproducing-the-papers.md.
set -eo pipefail
data=${1:?give the dataset as the first argument}
overrides=("${@:2}")
here=$(dirname "${BASH_SOURCE[0]}")
rows=()

# row NAME SCRIPT [flags]
row() {
    rows+=("--row=$(printf '%q ' "$@")")
}

# compare [the table's flags in plan.py]. It trains the rows, and prints them.
compare() {
    local program=("${PYTHON:-python}" "$here/table.py")
    if [[ $LAUNCH == echo ]]; then
        program=(python3 "$here/plan.py")
    fi
    exec "${program[@]}" "$@" "${rows[@]}" --protocol="$protocol" --seeds="$default_seeds" \
        --name="$(basename "$0" .sh)" -- "$data" "${overrides[@]}"
}
