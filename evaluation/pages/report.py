"""`report`: one page on a run, its folds or any tool's predictions, and the figures for a paper."""

import argparse
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from .. import UserError, datasets
from ..console import note, owning
from ..model.flags import add_running_flags
from ..results.cautions import recalls_of, threshold_verdict, verdict
from ..results.estimates import Scores
from ..results.flags import add_scoring_flags, add_threshold_flags, chosen_columns
from ..results.reader import read_probability
from ..results.runs import read_results
from ..results.scores import TestSet
from ..results.summary import Summary, subgroup_counts, subgroup_estimates, summarize, summary_json, summary_text
from ..results.tables import LabelMap, Result
from . import plots, sections
from .charts import Chart
from .gallery import CLOSE_LARGE_VIEW, Gallery, errors_section, right_section
from .markup import Html, asset, page, tag

OWN_DATA = {  # the kinds of data that have no published name
    "label table": "a label table",
    "class folders": "class folders",
    "unlabelled images": "unlabelled images",
}
Table = list[list[Any]]  # a header and its rows


@dataclass
class Charts:
    training: list[Chart]
    classes: list[Chart] = field(default_factory=list)
    lesion: list[Chart] = field(default_factory=list)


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


def suspects(test: TestSet) -> Table:
    """Every label, the least likely first, as judged by the model that did not train on it."""
    likelihoods = test.probability_of(test.labels)
    rows = zip(test.filenames, test.labels, test.groups, test.predicted, likelihoods.tolist(), strict=True)
    ranked = [[rank, *row] for rank, row in enumerate(sorted(rows, key=lambda row: row[-1]), 1)]
    return [["rank", "filename", "label", "group", "predicted", "label_probability"], *ranked]


def as_table(rows: list[dict[str, Any]]) -> Table:
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def subgroup_row(name: str, scores: Scores) -> dict[str, Any]:
    row: dict[str, Any] = {"name": name, **subgroup_counts(scores)}
    if point := scores.operating_point:
        row |= {"threshold": point.threshold, "assumed_prevalence": point.prevalence}
    for key, (value, bounds) in subgroup_estimates(scores).items():
        low, high = bounds or (None, None)
        row |= {key: value, f"{key}_low": low, f"{key}_high": high}
    return row


def write_figures(folder: Path, summary: Summary, charts: Charts, private: bool, overwrite: bool) -> None:
    drawn = [*charts.lesion, *charts.classes, *charts.training]
    tables: dict[str, Table] = {}
    if summary.scores:
        drawn.append(plots.confusion_chart(summary.scores))
        tables["folds"] = as_table(summary.folds)
        if summary.scores.operating_point:
            tables["clinical"] = as_table([subgroup_row("all", summary.scores)])
        if summary.subgroups:
            tables["subgroups"] = as_table([subgroup_row(name, own) for name, own in summary.subgroups.items()])
        if not private and summary.test.filenames[0] and summary.test.probabilities:
            tables["suspects"] = suspects(summary.test)
    tables |= {chart.name: [chart.header, *chart.rows] for chart in drawn}
    texts = {folder / f"{name}.csv": "".join(map(datasets.table_row, table)) for name, table in tables.items()}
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


def score_sections(summary: Summary, scores: Scores, charts: Charts, gallery: Gallery) -> list[Html]:
    """Where there is a threshold, all that goes by it comes first."""
    test = summary.test
    classes = sections.classes_section(scores, recalls_of(test, test.labels == test.predicted))
    subgroups = sections.subgroups_section(summary.subgroups, summary.by) if summary.by else []
    right = right_section(gallery)
    errors = errors_section(gallery)  # last, as it lists the faults of all the gallery's images
    details = sections.confusion_section(scores) + sections.chart_grid("Curves", charts.classes)
    details += sections.tables_section(scores, summary.folds)
    if not scores.operating_point:
        return sections.headline_section(scores) + subgroups + classes + errors + details + right
    body = sections.operating_section(scores.operating_point, scores, charts.lesion) + subgroups + errors + right
    return body + sections.without_threshold_section(scores) + classes + details


def report_page(results: Sequence[Result], summary: Summary, charts: Charts, args: argparse.Namespace) -> str:
    private = args.no_images
    title = page_title(results[0], private)
    lead = "There are no test scores."
    if scores := summary.scores:
        lead = threshold_verdict(scores.operating_point) if scores.operating_point else verdict(scores)
    body = [tag("h1", title), tag("p", subtitle(results, summary, private), class_="quiet")]
    body += [tag("p", lead, class_="verdict"), *sections.cautions(summary.notices)]
    if scores:
        body += score_sections(summary, scores, charts, Gallery(summary.test, results, args))
    body += sections.chart_grid("Training", charts.training) + sections.settings_section(results[0].config, private)
    body.append(tag("p", "Made by CleanEndo. For research and pre-screening, not diagnosis.", class_="quiet last"))
    return page(title, asset(__file__, "report.css"), *body, onbeforeprint=CLOSE_LARGE_VIEW)


def run(args: argparse.Namespace) -> None:
    first = args.inputs[0]
    out = args.out or (first / "report.html" if first.is_dir() else first.with_suffix(".html"))
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--out {out} must end in .html.")
    with owning(args.figures, is_folder=True) if args.figures else nullcontext(), owning(out):
        results = read_results(args.inputs, LabelMap(args.label_map), chosen_columns(args, args.by))
        summary = summarize(results, args)
        charts = Charts(plots.training_charts(results))
        if scores := summary.scores:
            charts.classes = plots.ranking_charts(summary.test, scores) + plots.calibration_charts(scores)
            charts.lesion = plots.lesion_charts(summary.test, scores.operating_point)
        text = report_page(results, summary, charts, args)
        if args.figures:
            write_figures(args.figures, summary, charts, args.no_images, args.overwrite)
        datasets.write_text(out, text)
    print(summary_json(summary) if args.json else summary_text(summary))
    note(f"Wrote {out}")
