"""`report`: one page on a run, its folds or any tool's predictions, and the figures for a paper."""

import argparse
import json
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from .. import UserError, datasets
from ..console import note, owning
from ..model.flags import add_running_flags
from ..results.cautions import sentences, verdict
from ..results.flags import add_scoring_flags, add_threshold_flags, chosen_columns
from ..results.operating import OperatingPoint, format_operating_point
from ..results.runs import read_results
from ..results.scores import TestSet
from ..results.summary import Summary, summarize
from ..results.tables import LabelMap, Result
from .charts import Chart
from .gallery import Gallery, ImageSource, errors_section, right_section
from .markup import asset, page, tag
from .plots import calibration_chart, confusion_chart, lesion_chart, ranking_charts, training_charts
from .sections import (
    cautions,
    chart_grid,
    classes_section,
    confusion_section,
    headline_section,
    operating_section,
    settings_section,
    tables_section,
)

OWN_DATA = {  # the kinds of data that have no published name
    "label table": "a label table",
    "class folders": "class folders",
    "unlabelled images": "unlabelled images",
}
Table = tuple[list[str], list[list[Any]]]  # a header and its rows


@dataclass
class Charts:
    training: list[Chart]
    classes: list[Chart]
    lesion: Chart | None = None


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="RUN_OR_CSV", help="several folds are joined")
    add("--out", type=Path, help="by default report.html in the first run, or beside the table")
    add("--figures", type=Path, metavar="DIR", help="also write each chart as SVG and CSV, and suspects.csv")
    add("--json", action="store_true", help="also print the figures")
    add("--no-images", action="store_true", help="leave out images, file names and group ids")
    add("--image-root", help="the folder that the file names start from, if the images have moved")
    add_threshold_flags(add)
    add_scoring_flags(add)
    add_running_flags(add, batches=False)


def draw_charts(results: Sequence[Result], summary: Summary) -> Charts:
    charts, test, scores = Charts(training_charts(results), []), summary.test, summary.scores
    if test and test.probabilities is not None:
        charts.classes = [*ranking_charts(test, scores), calibration_chart(scores)]
    if test and summary.rule:
        charts.lesion = lesion_chart(test, summary.rule, scores)
    return charts


def suspects(test: TestSet) -> Table:
    """Every label, the least likely first, as judged by the model that did not train on it."""
    rows = sorted(test.rows, key=lambda row: row.probabilities[row.label])
    header = ["rank", "filename", "label", "group", "predicted", "label_probability"]
    return header, [
        [i, r.filename, r.label, r.group, r.predicted, r.probabilities[r.label]] for i, r in enumerate(rows, 1)
    ]


def write_figures(folder: Path, summary: Summary, charts: Charts, private: bool) -> None:
    drawn = [*filter(None, [charts.lesion]), *charts.classes, *charts.training]
    tables: dict[str, Table] = {}
    if test := summary.test:
        drawn.append(confusion_chart(summary.scores))
        tables["folds"] = list(summary.scores["folds"][0]), [list(row.values()) for row in summary.scores["folds"]]
        if not private and test.rows[0].filename and test.probabilities is not None:
            tables["suspects"] = suspects(test)
    tables |= {chart.name: (chart.header, chart.rows) for chart in drawn}
    for name, (header, _) in tables.items():
        datasets.refuse_overwriting(folder / f"{name}.csv", re.escape(datasets.table_row(header).strip()), "--figures")
    for name, table in tables.items():
        datasets.write_table(folder / f"{name}.csv", *table)
    for chart in drawn:
        datasets.write_text(folder / f"{chart.name}.svg", chart.svg + "\n")
    note(f"Wrote {len(drawn)} figures and {len(tables)} tables to {folder}")


def page_title(result: Result, private: bool) -> str:
    """The model and the data. The name of a file may be that of a hospital or a patient."""
    config = result.config
    if not config:
        return "Predictions" if private else f"Predictions in {result.path.name}"
    kind = config.get("data_kind", "")
    if kind == "demo":
        return f"{config['name']} on generated images"
    if kind in OWN_DATA and not private:
        path = config["data"] if kind == "label table" else config["data_root"]
        return f"{config['name']} on {PureWindowsPath(path).name}"  # which reads both kinds of slash
    return f"{config['name']} on {OWN_DATA.get(kind, kind)}" if kind else config["name"]


def subtitle(results: Sequence[Result], scores: dict[str, Any], private: bool) -> str:
    facts = []
    if scores:
        counts = {"test images": scores["images"], "groups": scores["groups"], "classes": len(scores["classes"])}
        counts["folds"] = len(scores["folds"])
        facts = [f"{count:,} {what}" for what, count in counts.items() if count and count > 1]
    if not private and results[0].config.get("data"):
        facts.append(f"from {results[0].config['data']}")
    return ", ".join(facts)


def report_page(results: Sequence[Result], summary: Summary, charts: Charts, images: ImageSource | None) -> str:
    """With no `images`, it names no file or group either."""
    private, scores, test = images is None, summary.scores, summary.test
    title = page_title(results[0], private)
    body = [tag("h1", title), tag("p", subtitle(results, scores, private), class_="quiet")]
    body.append(tag("p", verdict(scores) if test else "There are no test scores.", class_="verdict"))
    body += cautions(sentences(summary.notices, private))
    if test:
        gallery = Gallery(test, results, images) if images and test.rows[0].filename else None
        body += headline_section(scores)
        body += operating_section(scores["operating_point"], charts.lesion) if summary.rule else []
        body += classes_section(scores) + errors_section(scores, gallery) + confusion_section(scores)
        body += chart_grid("Curves", charts.classes) + tables_section(scores)
        body += right_section(gallery) if gallery else []
    body += chart_grid("Training", charts.training) + settings_section(results[0].config, private)
    body.append(tag("p", "Made by CleanEndo. For research and pre-screening, not diagnosis.", class_="quiet last"))
    return page(title, asset(__file__, "report.css"), *body)


def say(summary: Summary, private: bool, as_json: bool) -> None:
    warnings = sentences(summary.notices, private)
    if as_json:
        print(json.dumps(summary.scores | {"warnings": warnings}, indent=2))
        return
    if summary.test:
        print(verdict(summary.scores))
    if summary.rule:
        print(format_operating_point(OperatingPoint(**summary.scores["operating_point"])))
    for text in warnings:
        print(f"Warning: {text}")


def run(args: argparse.Namespace) -> None:
    first = args.inputs[0]
    out = args.out or (first / "report.html" if first.is_dir() else first.with_suffix(".html"))
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out {out} must end in .html.")
    with owning(args.figures, is_folder=True) if args.figures else nullcontext(), owning(out):
        results = read_results(args.inputs, LabelMap(args.label_map), chosen_columns(args))
        summary = summarize(results, args.threshold, args.normal)
        charts = draw_charts(results, summary)
        images = None if args.no_images else ImageSource(args.image_root, args.script, args.device)
        text = report_page(results, summary, charts, images)
        if args.figures:
            write_figures(args.figures, summary, charts, args.no_images)
        datasets.write_text(out, text)
    say(summary, args.no_images, args.json)
    note(f"Wrote {out}")
