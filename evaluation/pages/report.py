"""`report`: one page on a run, its folds or any tool's predictions, and the figures for a paper."""

import argparse
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from .. import UserError, datasets
from ..console import note, owning
from ..model.flags import add_running_flags
from ..results.cautions import BY_CLASS, far_below, recalls_of, threshold_verdict, verdict
from ..results.estimates import HEADLINE, SCORES, Scores
from ..results.flags import add_scoring_flags, add_threshold_flags, chosen_columns
from ..results.operating import AUROC_WORDS, CLINICAL, OperatingPoint, count_words, prevalence_words
from ..results.reader import read_probability
from ..results.runs import read_results
from ..results.scores import RANKING, TestSet
from ..results.statistics import NO_INTERVAL, RESAMPLES, Interval, decimal, span
from ..results.summary import (
    COUNTS,
    Summary,
    subgroup_cells,
    subgroup_counts,
    subgroup_estimates,
    summarize,
    summary_json,
    summary_text,
)
from ..results.tables import LabelMap, Result
from . import plots
from .gallery import CLOSE_LARGE_VIEW, Gallery, errors_section, right_section
from .markup import Html, asset, html_table, page, tag
from .plots import Chart, Table

OWN_DATA = ("label table", "class folders", "unlabelled images")  # the kinds of data that have no published name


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


# ---- The files of --figures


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


def write_figures(folder: Path, results: Sequence[Result], summary: Summary, args: argparse.Namespace) -> None:
    drawn = plots.training_charts(results)
    tables: dict[str, Table] = {}
    if scores := summary.scores:
        drawn += plots.lesion_charts(summary.test, scores.operating_point) + plots.ranking_charts(summary.test, scores)
        drawn += [*plots.calibration_charts(scores), plots.confusion_chart(scores)]
        tables["folds"] = as_table(summary.folds)
        if scores.operating_point:
            tables["clinical"] = as_table([subgroup_row("all", scores)])
        if summary.subgroups:
            tables["subgroups"] = as_table([subgroup_row(name, own) for name, own in summary.subgroups.items()])
        if not args.no_images and summary.test.filenames[0] and summary.test.probabilities:
            tables["suspects"] = suspects(summary.test)
    plots.write_charts(folder, drawn, tables, args.overwrite)


# ---- The page's cards and tables


def chart_figure(chart: Chart) -> Html:
    return tag("figure", tag("figcaption", tag("b", chart.title)), chart.svg)


def chart_grid(title: str, charts: Sequence[Chart]) -> list[Html]:
    return [tag("h2", title), tag("div", *map(chart_figure, charts), class_="charts")] if charts else []


def small_print(*words: str) -> Html:
    return tag("p", tag("small", *words))


def card(title: str, value: float | None, bounds: Interval | None, *more: Html) -> Html:
    return tag("div", title, tag("b", decimal(value)), tag("small", span(bounds)), *more)


def method_words(scores: Scores) -> str:
    units = f"{scores.groups:,} groups" if scores.groups else "images"
    return f"Ranges are 95% intervals from {RESAMPLES:,} weightings of the {units}."


def headline_section(scores: Scores) -> list[Html]:
    cards = [card(SCORES[key], getattr(scores, key), scores.intervals[key]) for key in [*HEADLINE, "majority_accuracy"]]
    return [tag("div", *cards, class_="cards"), small_print(method_words(scores))]


def count_cell(count: int, name: str) -> Html:
    return tag("td", tag("b", f"{count:,}"), tag("br"), tag("small", name))


def operating_section(point: OperatingPoint, scores: Scores, charts: Sequence[Chart]) -> list[Html]:
    cards = [card(point.title(key), *point.estimate(key), tag("p", count_words(point, key))) for key in CLINICAL]
    if point.auroc is not None:
        cards.append(card("AUROC", *point.estimate("auroc"), tag("p", AUROC_WORDS)))
    lesion = [count_cell(point.true_positives, "true positives"), count_cell(point.false_negatives, "false negatives")]
    normal = [count_cell(point.false_positives, "false positives"), count_cell(point.true_negatives, "true negatives")]
    counts = html_table(["", "Flagged", "Not flagged"], [["Lesion", *lesion], ["Normal", *normal]], "counts")
    meaning = small_print(f"A lesion is any class but {', '.join(point.normal)}.")
    table = tag("figure", tag("figcaption", tag("b", "Images")), counts, meaning)
    return [
        tag("div", *cards, class_="cards"),
        small_print(method_words(scores), " ", prevalence_words(point)),
        tag("div", table, *map(chart_figure, charts), class_="charts"),
    ]


def without_threshold_section(scores: Scores) -> list[Html]:
    """What sets the scores by the predicted class apart from those at a threshold."""
    remark = (
        "From here on, an image's answer is its most probable class. That is another rule than the threshold, "
        "so these sensitivities and precisions differ from those above."
    )
    heading = tag("h2", BY_CLASS, class_="part")
    return [heading, small_print(remark), tag("p", verdict(scores)), *headline_section(scores)]


def interval_cell(value: float | None, interval: str, kind: str = "") -> Html:
    if value is None:
        return tag("td", decimal(value))
    return tag("td", decimal(value), tag("br"), tag("small", interval), class_=kind)


def subgroups_section(subgroups: dict[str, Scores], column: str) -> list[Html]:
    rows = []
    for name, own in subgroups.items():
        cells = {"": name}
        for title, (value, bounds) in subgroup_cells(own).items():
            cells[title] = interval_cell(value, bounds, "why" if bounds.startswith(NO_INTERVAL) else "")
        counts = {COUNTS.get(key, key.capitalize()): count for key, count in subgroup_counts(own).items()}
        rows.append(cells | {title: f"{count:,}" for title, count in counts.items() if count is not None})
    remark = "Each subgroup is scored alone. Among many small ones, some differ by chance, so read the intervals."
    if any(own.operating_point for own in subgroups.values()):
        remark += " AUROC is that of any lesion against normal."
        remark += " TP, FN, FP and TN count the true and false positives and negatives."
    table = html_table(list(rows[0]), [list(row.values()) for row in rows], "subgroups")
    return [tag("h2", f"By {column}"), small_print(remark), table]


def classes_section(scores: Scores, test: TestSet) -> list[Html]:
    """Sensitivity comes first, as a phone shows only the first columns."""
    header = ["Class", "Sensitivity", "Images found", "Specificity", "Precision", "F1"]
    remark = "Each class against the rest, the weakest first."
    if scores.auroc is not None:
        header += ["Sensitivity at 90% specificity", "Sensitivity at 95% specificity", *RANKING.values()]
        remark += " A sensitivity at a specificity is read off this test set's ROC curve, so it flatters a little."
    recalls = recalls_of(test, test.labels == test.predicted)
    weak = far_below(recalls)
    rows = []
    for recall in recalls:
        own = scores.per_class[recall.label]
        sensitivity = interval_cell(own.recall, span(own.recall_interval), "weak" if recall in weak else "")
        cells = [recall.label, sensitivity, str(recall), *map(decimal, (own.specificity, own.precision, own.f1))]
        if scores.auroc is not None:
            cells.append(decimal(own.sensitivity_at_90_specificity))
            cells.append(decimal(own.sensitivity_at_95_specificity))
            cells.append(interval_cell(own.auroc, span(own.auroc_interval)))
            cells.append(interval_cell(own.average_precision, span(own.average_precision_interval)))
        rows.append(cells)
    rows += [[name, "untested", *["–"] * (len(header) - 2)] for name in scores.untested]
    return [tag("h2", "Each class"), small_print(remark), html_table(header, rows, "classes")]


def tables_section(scores: Scores, folds: Sequence[dict[str, Any]]) -> list[Html]:
    names = SCORES | {key: f"{name}, mean of the classes" for key, name in RANKING.items()}
    overall = [[name, decimal(getattr(scores, key)), span(scores.intervals[key])] for key, name in names.items()]
    parts = [tag("h2", "All scores"), html_table(["Score", "Value", "95% interval"], overall)]
    if len(folds) > 1:
        header = ["Fold", "Images", "Classes tested", *(SCORES[key] for key in HEADLINE), "AUROC"]
        keys = [*HEADLINE, "auroc"]
        rows = [[own["fold"], f"{own['images']:,}", own["classes"], *(decimal(own[k]) for k in keys)] for own in folds]
        parts += [tag("h2", "Each fold"), html_table(header, rows)]
    return parts


def settings_section(config: dict[str, Any], private: bool) -> list[Html]:
    keys = ["script", "arch", "parameters", "image_size", "pretrain_epochs", "epochs", "batch_size", "lr", "balance"]
    keys += ["label_fraction", "seed", "grouped_by", "data_kind", "device", "precision"]
    if not private:
        keys += ["split", "command"]
    rows = [[key.replace("_", " "), config[key]] for key in keys if config.get(key) not in (None, "")]
    return [tag("h2", "Settings"), html_table([], rows, "settings")] if rows else []


# ---- The page


def page_title(result: Result, private: bool) -> str:
    """The model and the data. The name of a file may be that of a hospital or a patient."""
    config = result.config
    if not config:
        return "Predictions" if private else f"Predictions in {result.path.name}"
    data = kind = config.get("data_kind")
    if kind == "demo":
        data = "generated images"
    elif kind in OWN_DATA and not private:
        data = PureWindowsPath(config["data" if kind == "label table" else "data_root"]).name  # of either slash
    return f"{config['name']} on {data}" if data else config["name"]


def subtitle(results: Sequence[Result], summary: Summary, private: bool) -> str:
    facts = []
    if scores := summary.scores:
        counts = {"test images": scores.images, "groups": scores.groups, "classes": len(scores.classes)}
        counts["folds"] = len(summary.folds)
        facts = [f"{count:,} {what}" for what, count in counts.items() if count and count > 1]
    config = results[0].config
    if not private and config.get("data"):
        facts.append("from " + " and ".join([config["data"], *config.get("more_data", [])]))
    return ", ".join(facts)


def score_sections(summary: Summary, scores: Scores, gallery: Gallery) -> list[Html]:
    """Where there is a threshold, all that goes by it comes first."""
    test = summary.test
    classes = classes_section(scores, test)
    subgroups = subgroups_section(summary.subgroups, summary.by) if summary.by else []
    right = right_section(gallery)
    errors = errors_section(gallery)  # last, as it lists the faults of all the gallery's images
    curves = plots.ranking_charts(test, scores) + plots.calibration_charts(scores)
    confusion = plots.confusion_chart(scores)
    details = [tag("h2", confusion.title), small_print("The shade is the cell's share of its row."), confusion.svg]
    details += chart_grid("Curves", curves)
    details += tables_section(scores, summary.folds)
    if not (point := scores.operating_point):
        return headline_section(scores) + subgroups + classes + errors + details + right
    body = operating_section(point, scores, plots.lesion_charts(test, point)) + subgroups + errors + right
    return body + without_threshold_section(scores) + classes + details


def report_page(results: Sequence[Result], summary: Summary, args: argparse.Namespace) -> str:
    private = args.no_images
    title = page_title(results[0], private)
    lead = "There are no test scores."
    if scores := summary.scores:
        lead = threshold_verdict(scores.operating_point) if scores.operating_point else verdict(scores)
    body = [tag("h1", title), tag("p", subtitle(results, summary, private), class_="quiet")]
    body.append(tag("p", lead, class_="verdict"))
    if items := [tag("li", notice) for notice in summary.notices]:
        body.append(tag("div", tag("b", "Be wary"), tag("ul", *items), class_="wary"))
    if scores:
        body += score_sections(summary, scores, Gallery(summary.test, results, args))
    body += chart_grid("Training", plots.training_charts(results))
    body += settings_section(results[0].config, private)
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
        text = report_page(results, summary, args)
        if args.figures:
            write_figures(args.figures, results, summary, args)
        datasets.write_text(out, text)
    print(summary_json(summary) if args.json else summary_text(summary))
    note(f"Wrote {out}")
