"""`compare`: a table of runs and other tools' predictions, with paired differences."""

import argparse
from pathlib import Path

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
from .estimates import HEADLINE, SCORES
from .flags import add_scoring_flags, add_threshold_flags, chosen_columns
from .operating import RATES
from .rows import Estimate, Row, add_fold_scores, ranked_rows
from .runs import read_results
from .statistics import decimal, span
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


def has_rates(rows: list[Row]) -> bool:
    return any(row.scores[rate].mean is not None for row in rows for rate in RATES)


def mean_columns(key: str, score: Estimate) -> dict[str, float | None]:
    return {key: score.mean, f"{key}_sd": score.sd}


def interval_columns(key: str, score: Estimate) -> dict[str, float | None]:
    low, high = score.interval or (None, None)
    return {f"{key}_low": low, f"{key}_high": high}


def csv_columns(row: Row, metric: str, with_rates: bool) -> dict[str, str | float | None]:
    columns: dict[str, str | float | None] = {"name": row.name, "seeds": row.seeds, "images": row.images}
    for key in SCORES:
        columns |= mean_columns(key, row.scores[key])
    columns["metric"] = metric
    columns |= interval_columns("metric", row.scores[metric])
    columns["difference"] = row.difference.mean
    columns |= interval_columns("difference", row.difference)
    columns["parameters"] = row.parameters
    columns |= mean_columns("auroc", row.scores["auroc"])
    columns |= {f"fold{fold}": value for fold, value in row.by_fold.items()}
    if with_rates:
        columns["threshold"] = row.threshold
        for rate in RATES:
            columns |= mean_columns(rate, row.scores[rate]) | interval_columns(rate, row.scores[rate])
    return columns


def mean_cell(score: Estimate) -> str:
    return decimal(score.mean) + ("" if score.sd is None else f" ± {score.sd:.3f}")


def interval_cell(score: Estimate) -> str:
    return mean_cell(score) + ("" if score.mean is None else f" ({span(score.interval)})")


def ranked_cells(row: Row, metric: str, with_rates: bool, is_narrow: bool) -> dict[str, str]:
    """A row for people, by its headers. To fit a paper's width, a narrow one has only the metric."""
    cells = {"Name": row.name}
    if not is_narrow:
        cells["Seeds"] = str(row.seeds)
        cells["Parameters"] = f"{row.parameters / 1e6:.2f} M" if row.parameters else "–"
        cells |= {TITLES[key]: mean_cell(row.scores[key]) for key in HEADLINE}
        for rate in RATES:
            if with_rates and rate != metric:
                cells[f"{TITLES[rate]} (95% interval)"] = interval_cell(row.scores[rate])
    cells[TITLES[metric]] = mean_cell(row.scores[metric])
    title = "95% interval" if is_narrow else f"{TITLES[metric]}, 95% interval"
    cells[title] = span(row.scores[metric].interval)
    title = "Difference (95% interval)" if is_narrow else "Its difference from the first row (95% interval)"
    cells[title] = ""
    if row.difference.mean is not None:
        cells[title] = f"{row.difference.mean:+.3f} ({span(row.difference.interval, '+')})"
    return cells | {f"Fold {fold}": decimal(value) for fold, value in row.by_fold.items()}


def closing_remarks(entries: Entries, first: Row, split: str) -> list[str]:
    counts = {int(seed.test.units.max()) + 1 for seed in every_seed(entries) if seed.test.grouped}
    units = f"{min(counts):,} groups" if counts else "images"
    majority = decimal(first.scores["majority_accuracy"].mean)
    remarks = ["The rows group the images in different ways. The coarsest is used."] if len(counts) > 1 else []
    remarks.append(
        f"{first.images:,} {split} images; the majority class scores {majority}. "
        f"Intervals are over the {units}; ± is the standard deviation over seeds."
    )
    return remarks


def print_table(rows: list[Row], remarks: list[str], args: argparse.Namespace) -> None:
    with_rates = has_rates(rows)
    if args.format == "csv":
        table = [csv_columns(row, args.metric, with_rates) for row in rows]
        print(datasets.table_row(table[0]), *(datasets.table_row(line.values()) for line in table), sep="", end="")
    else:
        is_latex = args.format == "latex"
        cells = [ranked_cells(row, args.metric, with_rates, is_narrow=is_latex) for row in rows]
        lines = [list(cells[0]), *(list(line.values()) for line in cells)]
        print(latex_table(lines, remarks) if is_latex else markdown_table(lines, remarks))
    if args.format != "markdown":
        note("\n".join(remarks))


def run(args: argparse.Namespace) -> None:
    on_val = args.on == "val"
    split = "validation" if on_val else "test"
    table = "val_predictions.csv" if on_val else "predictions.csv"
    results = read_results(args.runs, LabelMap(args.label_map), chosen_columns(args), table)
    if on_val and (own := [str(r.path) for r in results if r.is_table and r.config and r.path.stem == "predictions"]):
        raise UserError(f"--on val reads no test predictions, and was given {some(own)}. Give the run's folder.")
    entries = sort_results(results, on_val)
    remarks = left_out(results, split)
    if not entries:
        raise UserError("\n  ".join([f"None of these runs has {split} predictions that can be scored.", *remarks]))
    remarks += remarks_on(entries)
    refuse_other_test_sets(entries, remarks)
    rules = set_rules(entries, args.threshold, args.normal)
    refuse_missing_metric(entries, args.metric, rules)
    rows = ranked_rows(entries, args.metric)
    if args.per_fold:
        add_fold_scores(rows, entries, args.metric)
    remarks += rules + closing_remarks(entries, rows[0], split)
    if on_val:
        remarks.append("These are validation scores, for choosing among runs. They are not results to report.")
    print_table(rows, remarks, args)
