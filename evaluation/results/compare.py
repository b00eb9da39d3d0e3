"""`compare`: a table of runs and other tools' predictions, with paired differences."""

import argparse
from pathlib import Path
from typing import Any

from .. import UserError, datasets, some
from ..console import note
from .entries import (
    Entries,
    every_seed,
    left_out,
    refuse_missing_metric,
    refuse_other_test_sets,
    remarks_on,
    set_rules,
    sort_results,
)
from .flags import add_scoring_flags, add_threshold_flags, chosen_columns
from .operating import RATES
from .rows import comparison_rows
from .runs import read_results
from .statistics import HEADLINE, SCORES, decimal, span
from .tables import LabelMap
from .typeset import latex_table, markdown_table

TITLES = SCORES | {"auroc": "AUROC", "sensitivity": "Sensitivity", "specificity": "Specificity"}
METRICS = [key for key in TITLES if key != "majority_accuracy"]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN_OR_CSV", help="the first is the control")
    add("--metric", choices=METRICS, default="balanced_accuracy", help="default: %(default)s")
    add("--on", choices=["test", "val"], default="test", help="val ranks a sweep without a look at its test scores")
    add("--format", choices=["markdown", "csv", "latex"], default="markdown", help="default: %(default)s")
    add("--per-fold", action="store_true", help="also give the metric in each fold")
    add_threshold_flags(add)
    add_scoring_flags(add)


def bounds_of(row: dict[str, Any], key: str) -> list[float] | None:
    return None if row[f"{key}_low"] is None else [row[f"{key}_low"], row[f"{key}_high"]]


def score_cell(row: dict[str, Any], key: str) -> str:
    return decimal(row[key]) + ("" if row[f"{key}_sd"] is None else f" ± {row[f'{key}_sd']:.3f}")


def rate_cell(row: dict[str, Any], rate: str) -> str:
    return score_cell(row, rate) + ("" if row[rate] is None else f" ({span(bounds_of(row, rate))})")


def difference_cell(row: dict[str, Any]) -> str:
    return "" if row["difference"] is None else f"{row['difference']:+.3f} ({span(bounds_of(row, 'difference'), '+')})"


def cells(rows: list[dict[str, Any]], metric: str, is_narrow: bool) -> list[list[str]]:
    """The table for people, with its header first. To fit a paper's width, a narrow one has only the metric."""
    columns = {"Name": [row["name"] for row in rows]}
    if not is_narrow:
        columns["Seeds"] = [str(row["seeds"]) for row in rows]
        columns["Parameters"] = [f"{row['parameters'] / 1e6:.2f} M" if row["parameters"] else "–" for row in rows]
        columns |= {TITLES[key]: [score_cell(row, key) for row in rows] for key in HEADLINE}
        for rate in (rate for rate in RATES if rate in rows[0] and rate != metric):
            columns[f"{TITLES[rate]} (95% interval)"] = [rate_cell(row, rate) for row in rows]
    columns[TITLES[metric]] = [score_cell(row, metric) for row in rows]
    title = "95% interval" if is_narrow else f"{TITLES[metric]}, 95% interval"
    columns[title] = [span(bounds_of(row, "metric")) for row in rows]
    title = "Difference" if is_narrow else "Its difference from the first row"
    columns[f"{title} (95% interval)"] = [difference_cell(row) for row in rows]
    for key in (key for key in rows[0] if key.startswith("fold")):
        columns[f"Fold {key[4:]}"] = [decimal(row[key]) for row in rows]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def closing_remarks(entries: Entries, first: dict[str, Any], side: str) -> list[str]:
    counts = {int(seed.test.units.max()) + 1 for seed in every_seed(entries) if seed.test.grouped}
    units = f"{min(counts):,} groups" if counts else "images"
    remarks = ["The rows group the images in different ways. The coarsest is used."] if len(counts) > 1 else []
    remarks.append(
        f"{first['images']:,} {side} images; the majority class scores {decimal(first['majority_accuracy'])}. "
        f"Intervals are over the {units}; ± is the standard deviation over seeds."
    )
    if side == "validation":
        remarks.append("These are validation scores, for choosing among runs. They are not results to report.")
    return remarks


def run(args: argparse.Namespace) -> None:
    on_val = args.on == "val"
    side, table = ("validation", "val_predictions.csv") if on_val else ("test", "predictions.csv")
    results = read_results(args.runs, LabelMap(args.label_map), chosen_columns(args), table)
    if on_val and (own := [str(r.path) for r in results if r.is_table and r.config and r.path.stem == "predictions"]):
        raise UserError(f"--on val reads no test predictions, and was given {some(own)}. Give the run's folder.")
    entries, remarks = sort_results(results, on_val), left_out(results, side)
    if not entries:
        raise UserError("\n  ".join([f"None of these runs has {side} predictions that can be scored.", *remarks]))
    remarks += remarks_on(entries)
    refuse_other_test_sets(entries, remarks)
    rules = set_rules(entries, args.threshold, args.normal)
    refuse_missing_metric(entries, args.metric, rules)
    rows = comparison_rows(entries, args.metric, args.per_fold)
    remarks += rules + closing_remarks(entries, rows[0], side)
    if args.format == "markdown":
        print(markdown_table(cells(rows, args.metric, is_narrow=False), remarks))
        return
    if args.format == "csv":
        print(datasets.table_row(rows[0]), *(datasets.table_row(row.values()) for row in rows), sep="", end="")
    else:
        print(latex_table(cells(rows, args.metric, is_narrow=True), remarks))
    note("\n".join(remarks))
