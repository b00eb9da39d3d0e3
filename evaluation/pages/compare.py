"""`compare`: a table of runs and other tools' predictions, with paired differences or as cohorts side by side."""

import argparse
import html
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import UserError, datasets, some
from ..console import note, owning
from ..results import comparison
from ..results.comparison import Estimate, Row, every_test
from ..results.estimates import HEADLINE, SCORES
from ..results.flags import add_scoring_flags, add_threshold_flags, chosen_columns
from ..results.methods import by_method, controls_of, is_paired_by_value, value_text
from ..results.operating import CLINICAL, NO_RULE, RATES
from ..results.runs import read_results
from ..results.statistics import decimal, percent, span
from ..results.tables import LabelMap
from .curves import alpha_charts, setting_charts
from .plots import write_charts

METRICS = [key for key in (*SCORES, "auroc", *RATES) if key != "majority_accuracy"]
TITLES = SCORES | {"auroc": "AUROC"} | CLINICAL
LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {"[": "{[}", "*": "{*}", "±": r"$\pm$", "–": "--"}
LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}"}
GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi".split()  # noqa: SIM905
LATEX |= {chr(ord("α") + place): f"$\\{name}$" for place, name in enumerate(GREEK)}
Numbers = dict[str, str | float | None]  # a row of the CSV, by its columns


def setting_name(text: str) -> str:
    """An argparse type: a flag's name, as config.json writes it."""
    return text.lstrip("-").replace("-", "_")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN_OR_CSV", help="the first is the control")
    add("--metric", choices=METRICS, default="balanced_accuracy", help="default: %(default)s")
    add("--on", choices=["test", "val"], default="test", help="val ranks a sweep without a look at its test scores")
    add("--format", choices=["markdown", "csv", "latex"], default="markdown", help="default: %(default)s")
    add_one_of = parser.add_mutually_exclusive_group().add_argument
    add_one_of("--per-fold", action="store_true", help="also give the metric in each fold")
    add_one_of("--cohorts", action="store_true", help="rows with different test sets, side by side and not ranked")
    add("--by", type=setting_name, metavar="SETTING", help="a row for each method and value, as of label_fraction")
    add("--figures", type=Path, metavar="FOLDER", help="draw the metric against that setting, and the curves of alpha")
    datasets.add_overwrite(add)
    add_threshold_flags(add)
    add_scoring_flags(add)


def mean_numbers(key: str, score: Estimate) -> Numbers:
    return {key: score.mean, f"{key}_sd": score.sd}


def interval_numbers(key: str, score: Estimate) -> Numbers:
    low, high = score.interval or (None, None)
    return {f"{key}_low": low, f"{key}_high": high}


def mean_cell(score: Estimate) -> str:
    return decimal(score.mean) + ("" if score.sd is None else f" ± {score.sd:.3f}")


def interval_cell(score: Estimate) -> str:
    return mean_cell(score) + ("" if score.mean is None else f" ({span(score.interval)})")


def ranked_numbers(row: Row, metric: str, with_rates: bool) -> Numbers:
    numbers: Numbers = {"name": row.name, "seeds": len(row.tests), "images": len(row.tests[0])}
    for key in SCORES:
        numbers |= mean_numbers(key, row.scores[key])
    numbers["metric"] = metric
    numbers |= interval_numbers("metric", row.scores[metric])
    numbers["difference"] = row.difference.mean
    numbers |= interval_numbers("difference", row.difference)
    numbers["parameters"] = row.results[0].config.get("parameters")
    numbers |= mean_numbers("auroc", row.scores["auroc"])
    numbers |= {f"fold{fold}": value for fold, value in row.by_fold.items()}
    if with_rates:
        numbers["threshold"] = row.tests[0].rule.threshold if row.is_flagged else None
        for rate in RATES:
            numbers |= mean_numbers(rate, row.scores[rate]) | interval_numbers(rate, row.scores[rate])
    return numbers


def ranked_cells(row: Row, metric: str, with_rates: bool, is_narrow: bool, control: str) -> dict[str, str]:
    """To fit a paper's width, a narrow table has only the metric."""
    cells = {"Name": row.name}
    if not is_narrow:
        parameters = row.results[0].config.get("parameters")
        cells["Seeds"] = str(len(row.tests))
        cells["Parameters"] = f"{parameters / 1e6:.2f} M" if parameters else "–"
        cells |= {TITLES[key]: mean_cell(row.scores[key]) for key in HEADLINE}
        for rate in RATES:
            if with_rates and rate != metric:
                cells[f"{TITLES[rate]} (95% interval)"] = interval_cell(row.scores[rate])
    cells[TITLES[metric]] = mean_cell(row.scores[metric])
    cells["95% interval" if is_narrow else f"{TITLES[metric]}, 95% interval"] = span(row.scores[metric].interval)
    title = "Difference (95% interval)" if is_narrow else f"Its difference from the first {control} (95% interval)"
    difference = row.difference
    cells[title] = "" if difference.mean is None else f"{difference.mean:+.3f} ({span(difference.interval, '+')})"
    return cells | {f"Fold {fold}": decimal(value) for fold, value in row.by_fold.items()}


def cohort_groups(row: Row) -> int | None:
    return min((len(set(test.groups)) for test in row.tests if test.is_grouped), default=None)


def cohort_numbers(row: Row, metric: str, with_rates: bool) -> Numbers:
    test = row.tests[0]
    numbers: Numbers = {"name": row.name, "seeds": len(row.tests), "images": len(test), "groups": cohort_groups(row)}
    numbers["metric"] = metric
    numbers |= interval_numbers("metric", row.scores[metric])
    for key, score in row.scores.items():
        if with_rates or key not in CLINICAL:
            numbers |= mean_numbers(key, score) | interval_numbers(key, score)
    if with_rates:
        numbers["threshold"] = test.rule.threshold if row.is_flagged else None
        numbers["prevalence"] = float(test.is_lesion.mean()) if row.is_flagged else None
    return numbers


def cohort_cells(row: Row, metric: str, with_rates: bool, is_narrow: bool) -> dict[str, str]:
    """Every score has its interval. A narrow table has at most three."""
    groups = cohort_groups(row)
    cells = {"Name": row.name, "Images": f"{len(row.tests[0]):,}", "Groups": f"{groups:,}" if groups else "–"}
    keys = ["auroc", metric]
    if with_rates and is_narrow:
        keys = [*RATES, metric]
    elif with_rates:
        cells["Prevalence"] = percent(row.tests[0].is_lesion.mean()) if row.is_flagged else "–"
        keys = [*CLINICAL, *keys]
    return cells | {TITLES[key]: interval_cell(row.scores[key]) for key in keys}


def markdown_text(text: str) -> str:
    """Text that stays text, whether the table is rendered or pasted into a spreadsheet."""
    return re.sub(r"^[=+\-@]|[\\`*\[\]|~$]|(?<!\w)_", r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))


def markdown_table(lines: list[list[str]], remarks: list[str], texts: int = 1) -> str:
    """`lines` hold the cells as plain text, the header first. The first `texts` of each row are the user's."""
    header, *body = lines
    table = [header, ["---"] + ["---:"] * (len(header) - 1)]
    table += [[*map(markdown_text, line[:texts]), *line[texts:]] for line in body]
    return "\n".join([*(f"| {' | '.join(line)} |" for line in table), "", *(f"- {markdown_text(r)}" for r in remarks)])


def latex_text(text: str) -> str:
    """Text that pdfLaTeX sets with no package. A sign that it lacks is written as its code point."""
    text = re.sub(r"[^ -~À-ÏÑ-Ýß-ïñ-ýÿα-ξ±–]", lambda sign: f"U+{ord(sign[0]):04X}", " ".join(text.split()))
    return re.sub(r"(?<![^ (])-(?=\d\.\d)", "$-$", "".join(LATEX.get(sign, sign) for sign in text))


def latex_table(lines: list[list[str]], remarks: list[str]) -> str:
    header, *body = (" & ".join(map(latex_text, line)) + r" \\" for line in lines)
    opening = rf"\begin{{tabular}}{{l{'r' * (len(lines[0]) - 1)}}}"
    comments = [f"% {latex_text(remark)}" for remark in remarks]
    return "\n".join([*comments, opening, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"])


def print_table(rows: list[Row], remarks: list[str], args: argparse.Namespace, control: str) -> None:
    """`control` is what the differences are from: the first "row", or the first "method"."""
    with_rates = any(row.is_flagged for row in rows)
    table = []
    for row in rows:
        line: Mapping[str, Any]
        if args.format == "csv":
            line = (cohort_numbers if args.cohorts else ranked_numbers)(row, args.metric, with_rates)
        elif args.cohorts:
            line = cohort_cells(row, args.metric, with_rates, args.format == "latex")
        else:
            line = ranked_cells(row, args.metric, with_rates, args.format == "latex", control)
        columns = list(line.items())
        if args.by:
            columns.insert(1, (args.by, row.value if args.format == "csv" else value_text(row.value)))
        table.append(dict(columns))
    lines: list[list[Any]] = [list(table[0]), *(list(line.values()) for line in table)]
    if args.format == "markdown":
        print(markdown_table(lines, remarks, texts=2 if args.by else 1))
    elif args.format == "latex":
        print(latex_table(lines, remarks))
    else:
        print(*map(datasets.table_row, lines), sep="", end="")
    if args.format != "markdown":
        note("\n".join(remarks))


def ranked_remarks(rows: list[Row], split: str) -> list[str]:
    counts = {len(set(test.groups)) for test in every_test(rows) if test.is_grouped}
    units = f"{min(counts):,} groups" if counts else "images"
    majority = decimal(rows[0].scores["majority_accuracy"].mean)
    remarks = ["The rows group the images in different ways. The coarsest is used."] if len(counts) > 1 else []
    if any(row.is_flagged for row in rows):
        remarks.append("Only the sensitivity and specificity go by the threshold.")
    remarks.append(
        f"{len(rows[0].tests[0]):,} {split} images; the majority class scores {majority}. "
        f"Intervals are over the {units}; ± is the standard deviation over seeds."
    )
    return remarks


def cohort_remarks(rows: list[Row], metric: str) -> list[str]:
    remarks = []
    if len({tuple(test.tested) for test in every_test(rows)}) > 1:
        remarks.append("The test sets hold different classes, so means over classes, such as AUROC, are not alike.")
    if any(row.is_flagged for row in rows):
        if lacking := [row.name for row in rows if not row.is_flagged]:
            remarks.append(f"{some(lacking)}: an operating point {NO_RULE}.")
        if metric not in (*RATES, "auroc"):
            remarks.append(f"{TITLES[metric]} goes by the predicted class, without the threshold.")
    remarks.append(
        "Each row has its own test set, so none is ranked. In brackets are 95% intervals over its groups, or over its "
        "images if it has none; ± is the standard deviation over seeds."
    )
    return remarks


def read_rows(args: argparse.Namespace, split: str) -> tuple[list[Row], list[str]]:
    """Rows that can be compared by the metric, and the remarks on them."""
    on_val = args.on == "val"
    table = "val_predictions.csv" if on_val else "predictions.csv"
    results = read_results(args.runs, LabelMap(args.label_map), chosen_columns(args), table)
    if on_val and (own := [str(r.path) for r in results if r.is_table and r.config and r.path.stem == "predictions"]):
        raise UserError(f"--on val reads no test predictions, and was given {some(own)}. Give the run's folder.")
    if not args.cohorts:
        comparison.leave_out_seen_by_any(results)
    remarks = []
    for result in (result for result in results if not result.test):
        causes = [str(notice) for notice in result.notices if notice.kind == "unscored"]
        remarks.append(" ".join([f"{result.path} has no {split} scores, and is left out.", *causes]))
    if not (rows := comparison.make_rows([result for result in results if result.test], on_val)):
        raise UserError("\n  ".join([f"None of these runs has {split} predictions that can be scored.", *remarks]))
    remarks += comparison.remarks_on(rows)
    cohorts = [[row] for row in rows] if args.cohorts else [rows]
    for cohort in cohorts:
        remarks += comparison.keep_common_images(cohort)
        comparison.refuse_other_test_sets(cohort, remarks)
    rules = comparison.flag_rows(rows, args.threshold, args.normal, must_agree=not args.cohorts)
    for row in rows:
        if args.metric == "auroc" and not all(test.probabilities for test in row.tests):
            raise UserError(f"{row.name} has no columns p_<class>, so it has no AUROC. Give another --metric.")
        if args.metric in RATES and not row.is_flagged:
            raise UserError("\n  ".join([f"{row.name} has no {args.metric}. That {NO_RULE}.", *rules]))
    return rows, remarks + rules


def run(args: argparse.Namespace) -> None:
    split = "validation" if args.on == "val" else "test"
    if args.by and args.cohorts:
        raise UserError("--by ranks rows on one test set, so it does not go with --cohorts.")
    if args.figures and not args.by:
        raise UserError("--figures draws the rows against a setting. Name it, as with --by label_fraction.")
    rows, remarks = read_rows(args, split)
    methods = by_method(rows, args.by) if args.by else [rows]
    rows = [row for method in methods for row in method]
    if args.cohorts:
        for row in rows:
            comparison.score_rows([row], args.metric, ranking=True)
        remarks += cohort_remarks(rows, args.metric)
    else:
        comparison.score_rows(rows, args.metric, args.metric == "auroc", controls_of(methods))
        remarks += ranked_remarks(rows, split)
    if args.per_fold:
        comparison.score_folds(rows, args.metric, args.threshold)
    if any(row.is_flagged and len(row.tests[0].classes) > 2 for row in rows):
        remarks.append("AUROC is the mean over the classes. That of lesion against normal is in evaluate.py report.")
    if any(row.scores[args.metric].mean is not None and not row.scores[args.metric].interval for row in rows):
        remarks.append("A score has no interval where a class that it needs is tested in under two groups or images.")
    if args.on == "val":
        remarks.append("These are validation scores, for choosing among runs. They are not results to report.")
    if args.figures:
        charts = setting_charts(methods, args.by, args.metric, TITLES[args.metric]) + alpha_charts(methods, args.by)
        with owning(args.figures, is_folder=True):
            write_charts(args.figures, charts, {}, args.overwrite)
    print_table(rows, remarks, args, "method" if is_paired_by_value(methods) else "row")
