"""`report`: one page on a run, its folds or any tool's predictions, and the figures for a paper."""

import argparse
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import UserError, datasets
from ..console import note
from ..model.flags import add_running_flags
from ..results.cautions import run_warnings, score_notices, sentences, verdict
from ..results.flags import add_scoring_flags, chosen_columns
from ..results.runs import read_results
from ..results.scores import TestSet
from ..results.statistics import HEADLINE, RESAMPLES, SCORES, decimal, figures, point_scores, span
from ..results.tables import LabelMap, Result
from .charts import Chart, calibration_chart, confusion_chart, ranking_charts, training_charts
from .gallery import images_section
from .markup import Html, html_table, page, tag

RANKING = {"auroc": "AUROC", "average_precision": "Average precision"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="RUN_OR_CSV", help="several folds are joined")
    add("--out", type=Path, help="by default report.html in the first run, or beside the table")
    add("--figures", type=Path, metavar="DIR", help="also write each chart as SVG and CSV, and suspects.csv")
    add("--json", action="store_true", help="also print the figures")
    add("--no-images", action="store_true", help="leave out images, file names and group ids")
    add("--image-root", help="the folder that the file names start from, if the images have moved")
    add_scoring_flags(add)
    add_running_flags(add, batches=False)


def chart_grid(title: str, charts: Sequence[Chart]) -> list[Html]:
    drawn = [tag("figure", tag("figcaption", tag("b", chart.title)), chart.svg) for chart in charts]
    return [tag("h2", title), tag("div", *drawn, class_="grid wide")] if charts else []


def headline_section(scores: dict[str, Any]) -> list[Html]:
    cards = [
        tag("div", SCORES[key], tag("b", decimal(scores[key])), tag("small", span(scores["intervals"][key])))
        for key in [*HEADLINE, "majority_accuracy"]
    ]
    units = f"{scores['groups']:,} groups" if scores["groups"] else "images"
    method = f"{scores['images']:,} test images. Ranges are 95% intervals from {RESAMPLES:,} weightings of the {units}."
    return [tag("p", verdict(scores), class_="verdict"), tag("div", *cards, class_="cards"), tag("small", method)]


def classes_section(scores: dict[str, Any]) -> list[Html]:
    per_class, matrix = [], []
    for index, (name, row) in enumerate(scores["per_class"].items()):
        cells: list[Any] = [f"{row['images']:,}", *(decimal(row[key]) for key in ("specificity", "precision", "f1"))]
        for key in ("recall", *RANKING):
            bounds = tag("small", span(row[f"{key}_interval"]) if row["images"] else "untested")
            cells.append(tag("td", decimal(row[key]), tag("br"), bounds))
        per_class.append([name, *cells])
        cells = []
        for column, count in enumerate(scores["confusion"][index]):
            share, hue = count / max(1, row["images"]), "31 98 179" if column == index else "201 86 12"
            style = f"background:rgb({hue}/{0.75 * math.sqrt(share):.2f})" + (";color:#fff" if share > 0.8 else "")
            cells.append(tag("td", count or "·", style=style, title=f"{name} as {scores['classes'][column]}"))
        matrix.append([name, *cells])
    header = ["Class", "Images", "Specificity", "Precision", "F1", "Sensitivity", *RANKING.values()]
    return [
        tag("h2", "Each class"),
        html_table(header, per_class),
        tag("h2", "Confusion matrix"),
        tag("small", "Rows are true classes and columns predicted ones. The shade is the share of the row."),
        html_table(["", *scores["classes"]], matrix, "matrix many" if len(matrix) > 5 else "matrix"),
    ]


def fold_scores(results: Sequence[Result]) -> list[dict[str, Any]]:
    rows = []
    for place, result in enumerate(result for result in results if result.rows):
        test = TestSet(result.rows)
        scores = point_scores(test)
        row = {"fold": result.config.get("fold", place), "images": scores["images"], "classes": len(test.tested)}
        rows.append(row | {key: scores[key] for key in [*HEADLINE, "auroc"]} | {"answers": len(set(test.predicted))})
    return rows


def tables_section(scores: dict[str, Any]) -> list[Html]:
    names = SCORES | {key: f"{name}, mean of the classes" for key, name in RANKING.items()}
    overall = [[name, decimal(scores[key]), span(scores["intervals"][key])] for key, name in names.items()]
    parts = [tag("h2", "All scores"), html_table(["Score", "Value", "95% interval"], overall)]
    if len(scores["folds"]) > 1:
        header = ["Fold", "Images", "Classes tested", *(SCORES[key] for key in HEADLINE), "AUROC"]
        rows = [
            [row["fold"], f"{row['images']:,}", row["classes"], *(decimal(row[key]) for key in [*HEADLINE, "auroc"])]
            for row in scores["folds"]
        ]
        parts += [tag("h2", "Each fold"), html_table(header, rows)]
    return parts


def settings_section(config: dict[str, Any], private: bool) -> list[Html]:
    keys = ["script", "arch", "parameters", "image_size", "pretrain_epochs", "epochs", "batch_size", "lr", "balance"]
    keys += ["label_fraction", "seed", "grouped_by", "data_kind", "device", "precision"] + (
        [] if private else ["split", "command"]
    )
    rows = [[key.replace("_", " "), config[key]] for key in keys if config.get(key) not in (None, "")]
    return [tag("h2", "Settings"), html_table([], rows, "settings")] if rows else []


def suspects(test: TestSet) -> tuple[list[str], list[list[Any]]]:
    """Every label, the least likely first, as judged by the model that did not train on it."""
    rows = sorted(test.rows, key=lambda row: row.probabilities[row.label])
    header = ["rank", "filename", "label", "group", "predicted", "label_probability"]
    return header, [
        [i, r.filename, r.label, r.group, r.predicted, r.probabilities[r.label]] for i, r in enumerate(rows, 1)
    ]


def write_figures(folder: Path, charts: Sequence[Chart], more: dict[str, tuple[list[str], list[list[Any]]]]) -> None:
    tables = {chart.name: (chart.header, chart.rows) for chart in charts} | more
    for name, (header, _) in tables.items():
        datasets.refuse_overwriting(folder / f"{name}.csv", re.escape(datasets.table_row(header).strip()), "--figures")
    for name, table in tables.items():
        datasets.write_table(folder / f"{name}.csv", *table)
    for chart in charts:
        datasets.write_text(folder / f"{chart.name}.svg", chart.svg + "\n")
    note(f"Wrote {len(charts)} figures and {len(tables)} tables to {folder}")


def run(args: argparse.Namespace) -> None:
    first = args.inputs[0]
    out = args.out or (first / "report.html" if first.is_dir() else first.with_suffix(".html"))
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out {out} must end in .html.")
    results = read_results(args.inputs, LabelMap(args.label_map), chosen_columns(args))
    title = results[0].config.get("name") or ("Predictions" if args.no_images else first.stem)
    warnings, scores, details, tables = run_warnings(results, args.no_images), {}, [], {}
    top = [tag("p", "There are no test scores. The curves below show the epochs so far.", class_="verdict")]
    charts = training = training_charts(results)
    if any(result.rows for result in results):
        test = TestSet(row for result in results for row in result.rows)
        scores = figures(test) | {"folds": fold_scores(results)}
        warnings += sentences(score_notices(scores))
        stuck = [str(row["fold"]) for row in scores["folds"] if row.pop("answers") == 1 < row["classes"]]
        if stuck and len(set(test.predicted)) > 1:
            warnings.append(f"The model gives one answer for all test images in folds {', '.join(stuck)}.")
        curves = [*ranking_charts(test, scores), calibration_chart(scores)] if scores["reliability"] else []
        top, details = headline_section(scores), [*classes_section(scores), *chart_grid("Curves", curves)]
        details += tables_section(scores)
        charts = [*curves, *([confusion_chart(scores)] if args.figures else []), *training]
        tables["folds"] = list(scores["folds"][0]), [list(row.values()) for row in scores["folds"]]
        if not args.no_images and test.rows[0].filename:
            details += images_section(test, results, args)
            tables |= {"suspects": suspects(test)} if curves and args.figures else {}
    wary = tag("div", tag("b", "Be wary"), tag("ul", *(tag("li", text) for text in warnings)), class_="wary")
    body = [tag("h1", title), *top, wary if warnings else "", *details, *chart_grid("Training", training)]
    body += settings_section(results[0].config, args.no_images)
    body += [tag("p", "Made by CleanEndo. For research and pre-screening, not diagnosis.", class_="quiet")]
    if args.figures:
        write_figures(args.figures, charts, tables)
    datasets.write_text(out, page(title, "report.css", *body))
    if args.json:
        print(json.dumps(scores | {"warnings": warnings}, indent=2))
    else:
        print("\n".join(([verdict(scores)] if scores else []) + [f"Warning: {text}" for text in warnings]))
    note(f"Wrote {out}")
