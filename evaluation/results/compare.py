"""`compare`: a table of runs and other tools' predictions, with paired differences or as cohorts side by side."""

import argparse
from pathlib import Path

from .. import UserError, datasets, some
from ..console import note
from .columns import TITLES, CohortColumns, RankedColumns
from .entries import (
    Entries,
    every_seed,
    leave_out_seen_by_any,
    left_out,
    refuse_missing_metric,
    refuse_other_test_sets,
    remarks_on,
    set_rules,
    sort_results,
)
from .estimates import SCORES
from .flags import add_scoring_flags, add_threshold_flags, chosen_columns
from .operating import NO_RULE, RATES
from .rows import Row, add_fold_scores, cohort_rows, ranked_rows
from .runs import read_results
from .statistics import decimal
from .tables import LabelMap
from .typeset import latex_table, markdown_table

METRICS = [key for key in (*SCORES, "auroc", *RATES) if key != "majority_accuracy"]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN_OR_CSV", help="the first is the control")
    add("--metric", choices=METRICS, default="balanced_accuracy", help="default: %(default)s")
    add("--on", choices=["test", "val"], default="test", help="val ranks a sweep without a look at its test scores")
    add("--format", choices=["markdown", "csv", "latex"], default="markdown", help="default: %(default)s")
    add_one_of = parser.add_mutually_exclusive_group().add_argument
    add_one_of("--per-fold", action="store_true", help="also give the metric in each fold")
    add_one_of("--cohorts", action="store_true", help="rows with different test sets, side by side and not ranked")
    add_threshold_flags(add)
    add_scoring_flags(add)


def ranked_remarks(entries: Entries, first: Row, split: str) -> list[str]:
    counts = {int(seed.test.units.max()) + 1 for seed in every_seed(entries) if seed.test.grouped}
    units = f"{min(counts):,} groups" if counts else "images"
    majority = decimal(first.scores["majority_accuracy"].mean)
    remarks = ["The rows group the images in different ways. The coarsest is used."] if len(counts) > 1 else []
    if any(seed.rule for seed in every_seed(entries)):
        remarks.append("Only the sensitivity and specificity go by the threshold.")
    remarks.append(
        f"{first.images:,} {split} images; the majority class scores {majority}. "
        f"Intervals are over the {units}; ± is the standard deviation over seeds."
    )
    return remarks


def cohort_remarks(entries: Entries, metric: str) -> list[str]:
    seeds = every_seed(entries)
    remarks = []
    if len({frozenset(row.label for row in seed.test.rows) for seed in seeds}) > 1:
        remarks.append("The test sets hold different classes, so means over classes, such as AUROC, are not alike.")
    if any(seed.rule for seed in seeds):
        if lacking := [name for name, own in entries.items() if not all(seed.rule for seed in own.values())]:
            remarks.append(f"{some(lacking)}: an operating point {NO_RULE}.")
        if metric not in (*RATES, "auroc"):
            remarks.append(f"{TITLES[metric]} goes by the predicted class, without the threshold.")
    remarks.append(
        "Each row has its own test set, so none is ranked. In brackets are 95% intervals over its groups, or over its "
        "images if it has none; ± is the standard deviation over seeds."
    )
    return remarks


def score_remarks(entries: Entries, rows: list[Row], metric: str) -> list[str]:
    remarks = []
    if any(seed.rule and len(seed.test.classes) > 2 for seed in every_seed(entries)):
        remarks.append("AUROC is the mean over the classes. That of lesion against normal is in evaluate.py report.")
    if any(row.scores[metric].mean is not None and not row.scores[metric].interval for row in rows):
        remarks.append("A score has no interval where a class that it needs is tested in under two groups or images.")
    return remarks


def print_table(rows: list[Row], columns: RankedColumns | CohortColumns, remarks: list[str], form: str) -> None:
    if form == "csv":
        table = [columns.numbers(row) for row in rows]
        print(datasets.table_row(table[0]), *(datasets.table_row(line.values()) for line in table), sep="", end="")
    else:
        cells = [columns.cells(row, is_narrow=form == "latex") for row in rows]
        lines = [list(cells[0]), *(list(line.values()) for line in cells)]
        print(latex_table(lines, remarks) if form == "latex" else markdown_table(lines, remarks))
    if form != "markdown":
        note("\n".join(remarks))


def run(args: argparse.Namespace) -> None:
    on_val = args.on == "val"
    split = "validation" if on_val else "test"
    table = "val_predictions.csv" if on_val else "predictions.csv"
    results = read_results(args.runs, LabelMap(args.label_map), chosen_columns(args), table)
    if on_val and (own := [str(r.path) for r in results if r.is_table and r.config and r.path.stem == "predictions"]):
        raise UserError(f"--on val reads no test predictions, and was given {some(own)}. Give the run's folder.")
    if not args.cohorts:
        leave_out_seen_by_any(results)
    entries = sort_results(results, on_val)
    remarks = left_out(results, split)
    if not entries:
        raise UserError("\n  ".join([f"None of these runs has {split} predictions that can be scored.", *remarks]))
    remarks += remarks_on(entries)
    cohorts = [{name: seeds} for name, seeds in entries.items()] if args.cohorts else [entries]
    for cohort in cohorts:
        refuse_other_test_sets(cohort, remarks)
    rules = set_rules(entries, args.threshold, args.normal, must_agree=not args.cohorts)
    refuse_missing_metric(entries, args.metric, rules)
    remarks += rules
    if args.cohorts:
        rows = cohort_rows(entries)
        remarks += cohort_remarks(entries, args.metric)
    else:
        rows = ranked_rows(entries, args.metric)
        remarks += ranked_remarks(entries, rows[0], split)
    remarks += score_remarks(entries, rows, args.metric)
    if args.per_fold:
        add_fold_scores(rows, entries, args.metric)
    if on_val:
        remarks.append("These are validation scores, for choosing among runs. They are not results to report.")
    with_rates = any(seed.rule for seed in every_seed(entries))
    columns = CohortColumns if args.cohorts else RankedColumns
    print_table(rows, columns(args.metric, with_rates), remarks, args.format)
