"""`compare`: a table of runs and other tools' predictions, with paired differences."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .. import Notice, UserError, datasets, some
from ..console import note
from .cautions import GENERATED, each_once, fold_notices, mixed_settings
from .flags import add_scoring_flags, chosen_columns
from .runs import each_image_once, missing_folds, read_results
from .scores import TestSet
from .statistics import (
    HEADLINE,
    SCORES,
    SIZE_IN_PAIRS,
    decimal,
    difference_draws,
    interval,
    mean_draws,
    point_scores,
    span,
)
from .tables import LabelMap, Result
from .typeset import latex_table, markdown_table

TITLES = SCORES | {"auroc": "AUROC"}
METRICS = [key for key in TITLES if key != "majority_accuracy"]
Entries = dict[str, dict[int, dict[int, Result]]]  # [name][seed][fold]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN_OR_CSV", help="the first is the control")
    add("--metric", choices=METRICS, default="balanced_accuracy", help="default: %(default)s")
    add("--on", choices=["test", "val"], default="test", help="val ranks a sweep without a look at its test scores")
    add("--format", choices=["markdown", "csv", "latex"], default="markdown", help="default: %(default)s")
    add("--per-fold", action="store_true", help="also give the metric in each fold")
    add_scoring_flags(add)


def sort_results(results: Sequence[Result]) -> Entries:
    entries: Entries = defaultdict(lambda: defaultdict(dict))
    for result in (result for result in results if result.rows):
        if not result.rows[0].filename:
            raise UserError(f"{result.path} has no file names to pair its rows by. See --filename-column.")
        name, seed, fold = (
            (result.path.stem, 0, 0) if result.is_table else (result.config[k] for k in ("name", "seed", "fold"))
        )
        if (other := entries[name][seed].setdefault(fold, result)) is not result:
            raise UserError(
                f"{other.path} and {result.path} are both {name}, seed {seed}, fold {fold}. "
                "Leave one out, rename a table, or train a run under another --name."
            )
    return entries


def remarks_on(entries: Entries) -> list[str]:
    """What is missing or mixed within a row, and the rows' own warnings."""
    remarks, warned = [], defaultdict(list)
    for name, seeds in entries.items():
        results = [result for folds in seeds.values() for result in folds.values()]
        if mixed := mixed_settings(results):
            remarks.append(f"The runs named {name} differ in {some(mixed)}.")
        for seed, folds in seeds.items():
            if missing := missing_folds(list(folds.values())):
                remarks.append(f"{name}, seed {seed}, lacks folds {', '.join(map(str, missing))}.")
        notices = [notice for folds in seeds.values() for notice in fold_notices(folds.values())]
        if any(len({r.predicted for r in one.rows}) == 1 < len({r.label for r in one.rows}) for one in results):
            notices.append(Notice("one_answer", "A model gives one answer for all its images"))
        for notice in each_once(notices):  # seeds test the same images, so nothing is summed over them
            warned[notice].append(name)
    for notice, names in warned.items():
        remarks.append(str(notice) if notice == GENERATED else f"{some(names, 20)}: {notice}")
    return remarks


def left_out(results: Sequence[Result], side: str) -> list[str]:
    remarks = []
    for result in (result for result in results if not result.rows):
        causes = [str(notice) for notice in result.notices if notice.kind == "unscored"]
        remarks.append(" ".join([f"{result.path} has no {side} scores, and is left out.", *causes]))
    return remarks


def refuse_other_test_sets(tests: dict[str, dict[int, TestSet]], remarks: list[str]) -> None:
    (first, wanted), *others = (
        (f"{name} (seed {seed})", {(row.filename, row.label) for row in test.rows})
        for name, seeds in tests.items()
        for seed, test in seeds.items()
    )
    for other, images in others:
        if images != wanted:
            raise UserError(
                f"These runs cannot be ranked, as their test sets differ: {first} has {len(wanted):,} images, {other} "
                f"has {len(images):,}, and {len(wanted & images):,} are in both with the same label. Give every run "
                "the same --data, --classes, --split, --split-seed and folds." + "".join(f"\n  {r}" for r in remarks)
            )


def mean_and_sd(values: Sequence[float | None]) -> tuple[float | None, float | None]:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return None, None
    return float(np.mean(known)), float(np.std(known, ddof=1)) if known[1:] else None


def comparison_rows(tests: dict[str, dict[int, TestSet]], entries: Entries, metric: str) -> list[dict[str, Any]]:
    """A row's score is its mean over seeds, in every draw too. Rows share the draws, so differences pair."""
    every = [test for seeds in tests.values() for test in seeds.values()]
    units = min((test.units for test in every), key=np.max)  # the coarsest grouping
    rows: list[dict[str, Any]] = []
    control = None
    for name, by_seed in tests.items():
        seeds = list(by_seed.values())
        if metric == "auroc" and any(test.probabilities is None for test in seeds):
            raise UserError(f"{name} has no columns p_<class>, so it has no AUROC. Give another --metric.")
        scores = [point_scores(test) for test in seeds]
        row: dict[str, Any] = {"name": name, "seeds": len(seeds), "images": scores[0]["images"]}
        for key in TITLES:
            row[key], row[f"{key}_sd"] = mean_and_sd([score[key] for score in scores])
        last = {key: row.pop(key) for key in ("auroc", "auroc_sd")}  # the CSV's other columns keep their places
        value, paired = (row | last)[metric], mean_draws(seeds, units, metric, SIZE_IN_PAIRS)
        row["metric"] = metric
        row["metric_low"], row["metric_high"] = interval(mean_draws(seeds, units, metric), value) or (
            None,
            None,
        )
        control = control if rows else paired
        row["difference"] = value - rows[0][metric] if rows and value is not None else None
        bounds = interval(difference_draws(paired, control), row["difference"])
        row["difference_low"], row["difference_high"] = bounds or (None, None)
        first = next(result for folds in entries[name].values() for result in folds.values())
        rows.append(row | {"parameters": first.config.get("parameters")} | last)
    return rows


def scores_by_fold(entries: Entries, metric: str) -> dict[str, dict[str, float | None]]:
    """A table has no folds of its own, so it is cut as the first run is."""
    runs = [folds for seeds in entries.values() for folds in seeds.values() if not next(iter(folds.values())).is_table]
    if not runs:
        raise UserError("--per-fold needs a run folder among the inputs, as a table has no folds.")
    scores: dict[str, dict[str, float | None]] = defaultdict(dict)
    for fold, first in sorted(runs[0].items()):
        names = {row.filename for row in first.rows}
        for name, seeds in entries.items():
            values = []
            for folds in seeds.values():
                own = folds.get(fold) or next(iter(folds.values()))
                rows = [row for row in own.rows if not own.is_table or row.filename in names]
                if {row.filename for row in rows} != names:
                    raise UserError(f"--per-fold needs the same folds, and fold {fold} of {name} has other images.")
                values.append(point_scores(TestSet(rows))[metric])
            scores[name][f"fold{fold}"] = mean_and_sd(values)[0]
    return scores


def bounds_of(row: dict[str, Any], key: str) -> list[float] | None:
    return None if row[f"{key}_low"] is None else [row[f"{key}_low"], row[f"{key}_high"]]


def score_cell(row: dict[str, Any], key: str) -> str:
    return decimal(row[key]) + ("" if row[f"{key}_sd"] is None else f" ± {row[f'{key}_sd']:.3f}")


def difference_cell(row: dict[str, Any]) -> str:
    return "" if row["difference"] is None else f"{row['difference']:+.3f} ({span(bounds_of(row, 'difference'), '+')})"


def cells(rows: list[dict[str, Any]], metric: str, is_narrow: bool) -> list[list[str]]:
    """The table for people, with its header first. To fit a paper's width, a narrow one has only the metric."""
    columns = {"Name": [row["name"] for row in rows]}
    if not is_narrow:
        columns["Seeds"] = [str(row["seeds"]) for row in rows]
        columns["Parameters"] = [f"{row['parameters'] / 1e6:.2f} M" if row["parameters"] else "–" for row in rows]
        columns |= {TITLES[key]: [score_cell(row, key) for row in rows] for key in HEADLINE}
    columns[TITLES[metric]] = [score_cell(row, metric) for row in rows]
    title = "95% interval" if is_narrow else f"{TITLES[metric]}, 95% interval"
    columns[title] = [span(bounds_of(row, "metric")) for row in rows]
    title = "Difference" if is_narrow else "Its difference from the first row"
    columns[f"{title} (95% interval)"] = [difference_cell(row) for row in rows]
    for key in (key for key in rows[0] if key.startswith("fold")):
        columns[f"Fold {key[4:]}"] = [decimal(row[key]) for row in rows]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def run(args: argparse.Namespace) -> None:
    on_val, side = args.on == "val", "validation" if args.on == "val" else "test"
    table = "val_predictions.csv" if on_val else "predictions.csv"
    results = read_results(args.runs, LabelMap(args.label_map), chosen_columns(args), table)
    if on_val and (own := [str(r.path) for r in results if r.is_table and r.config and r.path.stem == "predictions"]):
        raise UserError(f"--on val reads no test predictions, and was given {some(own)}. Give the run's folder.")
    entries, remarks = sort_results(results), left_out(results, side)
    if not entries:
        raise UserError("\n  ".join([f"None of these runs has {side} predictions yet.", *remarks]))
    remarks += remarks_on(entries)
    tests: dict[str, dict[int, TestSet]] = defaultdict(dict)
    for name, seeds in entries.items():
        for seed, by_fold in seeds.items():
            folds = [by_fold[fold] for fold in sorted(by_fold)]
            tests[name][seed] = TestSet(each_image_once(folds) if on_val else [r for fold in folds for r in fold.rows])
    refuse_other_test_sets(tests, remarks)
    rows = comparison_rows(tests, entries, args.metric)
    if args.per_fold:
        by_name = scores_by_fold(entries, args.metric)
        rows = [row | by_name[row["name"]] for row in rows]
    counts = {int(test.units.max()) + 1 for seeds in tests.values() for test in seeds.values() if test.grouped}
    groups = min(counts, default=0)
    remarks += ["The rows group the images in different ways. The coarsest is used."] * (len(counts) > 1)
    remarks.append(
        f"{rows[0]['images']:,} {side} images; the majority class scores {rows[0]['majority_accuracy']:.3f}. Intervals "
        f"are over the {f'{groups:,} groups' if groups else 'images'}; ± is the standard deviation over seeds."
    )
    remarks += ["These are validation scores, for choosing among runs. They are not results to report."] * on_val
    if args.format == "markdown":
        print(markdown_table(cells(rows, args.metric, is_narrow=False), remarks))
        return
    if args.format == "csv":
        print(datasets.table_row(rows[0]), *(datasets.table_row(row.values()) for row in rows), sep="", end="")
    else:
        print(latex_table(cells(rows, args.metric, is_narrow=True), remarks))
    note("\n".join(remarks))
