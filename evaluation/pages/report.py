"""`report`: one page on a run, its folds or any tool's predictions, and the figures for a paper."""

import argparse
import json
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, astuple, dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from .. import UserError, datasets
from ..console import note, owning
from ..model.flags import add_running_flags
from ..results.answers import by_predicted_class, by_threshold
from ..results.cautions import BY_CLASS, sentences, threshold_verdict, verdict
from ..results.estimates import Scores
from ..results.flags import add_scoring_flags, add_threshold_flags, chosen_columns
from ..results.operating import OperatingPoint, format_operating_point
from ..results.reader import read_probability
from ..results.runs import read_results
from ..results.scores import TestSet
from ..results.statistics import decimal, span
from ..results.subgroups import Subgroup, format_subgroups
from ..results.summary import Question, Summary, summarize
from ..results.tables import LabelMap, Result
from .charts import Chart
from .gallery import CLOSE_LARGE_VIEW, Gallery, ImageSource, errors_section, right_section
from .markup import Html, asset, page, tag
from .plots import calibration_chart, confusion_chart, lesion_charts, ranking_charts, training_charts
from .sections import (
    cautions,
    chart_grid,
    classes_section,
    confusion_section,
    headline_section,
    operating_section,
    settings_section,
    subgroups_section,
    tables_section,
    without_threshold_section,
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
    lesion: list[Chart]


def prevalence(text: str) -> float:
    """An argparse type."""
    with suppress(ValueError):
        if 0 < (share := read_probability(text)) < 1:
            return share
    raise argparse.ArgumentTypeError(f"must lie between 0 and 1, such as 0.02 for 2 in 100, and is {text}")


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="RUN_OR_CSV", help="several folds are joined")
    add("--out", type=Path, help="by default report.html in the first run, or beside the table")
    add("--figures", type=Path, metavar="DIR", help="also write each chart as SVG and CSV, and the tables as CSV")
    datasets.add_overwrite(add)
    add("--json", action="store_true", help="also print the figures")
    add("--no-images", action="store_true", help="leave out images, file names and group ids")
    add("--image-root", help="the folder that the file names start from, if the images have moved")
    add_threshold_flags(add)
    add("--prevalence", type=prevalence, metavar="F", help="give PPV and NPV where this share of images show a lesion")
    add("--by", metavar="COLUMN", help="also score each value of this column, such as a hospital or an age group")
    add_scoring_flags(add)
    add_running_flags(add, batches=False)


def draw_charts(results: Sequence[Result], summary: Summary) -> Charts:
    charts = Charts(training_charts(results), [], [])
    test, scores = summary.test, summary.scores
    if test and scores and test.probabilities is not None:
        charts.classes = [*ranking_charts(test, scores, summary.point), calibration_chart(scores)]
    if test and summary.rule and summary.point:
        charts.lesion = lesion_charts(test, summary.rule, summary.point)
    return charts


def suspects(test: TestSet) -> Table:
    """Every label, the least likely first, as judged by the model that did not train on it."""
    rows = sorted(test.rows, key=lambda row: row.probabilities[row.label])
    header = ["rank", "filename", "label", "group", "predicted", "label_probability"]
    return header, [
        [i, r.filename, r.label, r.group, r.predicted, r.probabilities[r.label]] for i, r in enumerate(rows, 1)
    ]


def subgroups_table(subgroups: Sequence[Subgroup]) -> Table:
    rows = []
    for own in subgroups:
        row: dict[str, Any] = {"name": own.name, **own.counts()}
        if own.point:
            row |= {"threshold": own.point.threshold, "assumed_prevalence": own.point.prevalence}
        for key, (value, bounds) in own.estimates().items():
            low, high = bounds or (None, None)
            row |= {key: value, f"{key}_low": low, f"{key}_high": high}
        rows.append(row)
    return list(rows[0]), [list(row.values()) for row in rows]


def table_text(table: Table) -> str:
    header, rows = table
    return "".join(map(datasets.table_row, [header, *rows]))


def write_figures(folder: Path, summary: Summary, charts: Charts, private: bool, overwrite: bool) -> None:
    drawn = [*charts.lesion, *charts.classes, *charts.training]
    tables: dict[str, Table] = {}
    if summary.test and summary.scores:
        drawn.append(confusion_chart(summary.scores))
        tables["folds"] = list(asdict(summary.folds[0])), [list(astuple(fold)) for fold in summary.folds]
        if summary.point:
            tables["clinical"] = subgroups_table([Subgroup("all", summary.scores, summary.point)])
        if summary.subgroups:
            tables["subgroups"] = subgroups_table(summary.subgroups)
        if not private and summary.test.rows[0].filename and summary.test.probabilities is not None:
            tables["suspects"] = suspects(summary.test)
    tables |= {chart.name: (chart.header, chart.rows) for chart in drawn}
    texts = {folder / f"{name}.csv": table_text(table) for name, table in tables.items()}
    for path, text in texts.items():
        is_figure = path.with_suffix(".svg").exists()
        if path.exists() and not is_figure and path.read_bytes() != text.encode(errors="backslashreplace"):
            datasets.refuse_overwriting(path, overwrite)
    for path, text in texts.items():
        datasets.write_text(path, text)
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


def subtitle(results: Sequence[Result], summary: Summary, private: bool) -> str:
    facts = []
    if scores := summary.scores:
        counts = {"test images": scores.images, "groups": scores.groups, "classes": len(scores.classes)}
        counts["folds"] = len(summary.folds)
        facts = [f"{count:,} {what}" for what, count in counts.items() if count and count > 1]
    if not private and results[0].config.get("data"):
        facts.append(f"from {results[0].config['data']}")
    return ", ".join(facts)


def lead(summary: Summary) -> str:
    if summary.point:
        return threshold_verdict(summary.point)
    return verdict(summary.scores) if summary.scores else "There are no test scores."


def score_sections(
    results: Sequence[Result], summary: Summary, charts: Charts, images: ImageSource | None
) -> list[Html]:
    """Where there is a threshold, all that goes by it comes first."""
    test, scores = summary.test, summary.scores
    if not (test and scores):
        return []
    by_class = by_predicted_class(test)
    answers = by_threshold(test, summary.rule) if summary.rule else by_class
    gallery = Gallery(answers, results, images) if images and test.rows[0].filename else None
    classes = classes_section(scores, by_class.recalls())
    subgroups = subgroups_section(summary.subgroups, summary.by) if summary.by else []
    right = right_section(gallery) if gallery else []
    errors = errors_section(answers, gallery)  # last, as it lists the faults of all the gallery's images
    details = confusion_section(scores) + chart_grid("Curves", charts.classes) + tables_section(scores, summary.folds)
    if summary.point:
        body = operating_section(summary.point, scores, charts.lesion) + subgroups + errors + right
        body += without_threshold_section(scores) + classes + details
    else:
        body = headline_section(scores) + subgroups + classes + errors + details + right
    return body


def report_page(results: Sequence[Result], summary: Summary, charts: Charts, images: ImageSource | None) -> str:
    """With no `images`, it names no file or group either."""
    private = images is None
    title = page_title(results[0], private)
    body = [tag("h1", title), tag("p", subtitle(results, summary, private), class_="quiet")]
    body.append(tag("p", lead(summary), class_="verdict"))
    body += cautions(sentences(summary.notices, private))
    body += score_sections(results, summary, charts, images)
    body += chart_grid("Training", charts.training) + settings_section(results[0].config, private)
    body.append(tag("p", "Made by CleanEndo. For research and pre-screening, not diagnosis.", class_="quiet last"))
    return page(title, asset(__file__, "report.css"), *body, onbeforeprint=CLOSE_LARGE_VIEW)


def scores_json(scores: Scores, point: OperatingPoint | None) -> dict[str, Any]:
    return asdict(scores) | ({"operating_point": asdict(point)} if point else {})


def summary_json(summary: Summary, private: bool) -> str:
    keys = {}
    if summary.scores:
        keys = scores_json(summary.scores, summary.point)
        keys["folds"] = [asdict(fold) for fold in summary.folds]
    if summary.by:
        keys["by"] = {own.name: scores_json(own.scores, own.point) for own in summary.subgroups}
    keys["warnings"] = sentences(summary.notices, private)
    return json.dumps(keys, indent=2)


def summary_text(summary: Summary, private: bool) -> str:
    scores = summary.scores
    lines = []
    if summary.point:
        lines.append(format_operating_point(summary.point))
    elif scores:
        lines.append(verdict(scores))
        if scores.auroc is not None:
            auroc = f"{decimal(scores.auroc)} ({span(scores.intervals['auroc'])})"
            lines.append(f"AUROC {auroc}, as the mean over the classes. No threshold changes it.")
    if summary.by:
        lines.append(format_subgroups(summary.subgroups, summary.by))
    if scores and summary.point:
        lines += [f"{BY_CLASS}:", f"  {verdict(scores)}"]
    lines += [f"Warning: {text}" for text in sentences(summary.notices, private)]
    return "\n".join(lines)


def run(args: argparse.Namespace) -> None:
    first = args.inputs[0]
    out = args.out or (first / "report.html" if first.is_dir() else first.with_suffix(".html"))
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out {out} must end in .html.")
    with owning(args.figures, is_folder=True) if args.figures else nullcontext(), owning(out):
        results = read_results(args.inputs, LabelMap(args.label_map), chosen_columns(args, args.by))
        summary = summarize(results, Question(args.threshold, args.normal, args.prevalence, args.by, args.no_images))
        charts = draw_charts(results, summary)
        images = None if args.no_images else ImageSource(args.image_root, args.script, args.device)
        text = report_page(results, summary, charts, images)
        if args.figures:
            write_figures(args.figures, summary, charts, args.no_images, args.overwrite)
        datasets.write_text(out, text)
    print(summary_json(summary, args.no_images) if args.json else summary_text(summary, args.no_images))
    note(f"Wrote {out}")
