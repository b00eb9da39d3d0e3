"""The report's cards and tables."""

import math
from collections.abc import Sequence
from typing import Any

from ..results.cautions import found_images, weak_classes, weakest_first
from ..results.operating import RATES, rate_words, threshold_words
from ..results.statistics import HEADLINE, RANKING, RESAMPLES, SCORES, decimal, span
from ..results.summary import AT_SPECIFICITY
from .charts import Chart
from .markup import Html, html_table, tag

# In pixels and at the most, as report.css prints a matrix. One that is wider than A4 is shrunk to fit.
PAPER_WIDTH, NAME_WIDTH, CELL_WIDTH, DIGIT_WIDTH = 690, 175, 34, 8


def chart_figure(chart: Chart) -> Html:
    return tag("figure", tag("figcaption", tag("b", chart.title)), chart.svg)


def chart_grid(title: str, charts: Sequence[Chart]) -> list[Html]:
    return [tag("h2", title), tag("div", *map(chart_figure, charts), class_="charts")] if charts else []


def cautions(warnings: Sequence[str]) -> list[Html]:
    items = tag("ul", *(tag("li", text) for text in warnings))
    return [tag("div", tag("b", "Be wary"), items, class_="wary")] if warnings else []


def card(title: str, value: float | None, bounds: Sequence[float] | None, *more: Html) -> Html:
    return tag("div", title, tag("b", decimal(value)), tag("small", span(bounds)), *more)


def headline_section(scores: dict[str, Any]) -> list[Html]:
    cards = [card(SCORES[key], scores[key], scores["intervals"][key]) for key in [*HEADLINE, "majority_accuracy"]]
    units = f"{scores['groups']:,} groups" if scores["groups"] else "images"
    method = f"Ranges are 95% intervals from {RESAMPLES:,} weightings of the {units}."
    return [tag("div", *cards, class_="cards"), tag("small", method)]


def operating_section(point: dict[str, Any], chart: Chart | None) -> list[Html]:
    meaning = f"Any lesion against {', '.join(point['normal'])}, {threshold_words(point)}."
    words = [tag("p", meaning), tag("small", "The other scores on this page go by the likeliest class.")]
    cards = [card(r.title(), point[r], point[f"{r}_interval"], tag("p", rate_words(point, r))) for r in RATES]
    figures = tag("div", tag("h2", "Operating point"), *words, tag("div", *cards, class_="cards"))
    return [tag("div", figures, chart_figure(chart) if chart else "", class_="beside")]


def interval_cell(row: dict[str, Any], key: str, **attributes: Any) -> Html:
    bounds = tag("small", span(row[f"{key}_interval"]) if row["images"] else "untested")
    return tag("td", decimal(row[key]), tag("br"), bounds, **attributes)


def classes_section(scores: dict[str, Any]) -> list[Html]:
    """Sensitivity comes first, as a phone shows only the first columns."""
    is_ranked, weak = scores["auroc"] is not None, weak_classes(scores)
    header = ["Class", "Sensitivity", "Images found", "Specificity", "Precision", "F1"]
    if is_ranked:
        header += [*(f"Sensitivity at {level:.0%} specificity" for level in AT_SPECIFICITY.values()), *RANKING.values()]
    rows = []
    for name in weakest_first(scores) + scores["untested"]:
        row = scores["per_class"][name]
        cells: list[Any] = [name, interval_cell(row, "recall", class_="weak" if name in weak else "")]
        cells.append(found_images(row) if row["images"] else "–")
        cells += [decimal(row[key]) for key in ("specificity", "precision", "f1")]
        if is_ranked:
            cells += [decimal(row[key]) for key in AT_SPECIFICITY] + [interval_cell(row, key) for key in RANKING]
        rows.append(cells)
    remark = "Each class against the rest, the weakest first."
    if is_ranked:
        remark += " A sensitivity at a specificity is read off this test set's ROC curve, so it flatters a little."
    return [tag("h2", "Each class"), tag("p", tag("small", remark)), html_table(header, rows, "classes")]


def confusion_section(scores: dict[str, Any]) -> list[Html]:
    names, matrix = scores["classes"], []
    for index, (name, counts) in enumerate(zip(names, scores["confusion"], strict=True)):
        cells, images = [], max(1, sum(counts))
        for column, count in enumerate(counts):
            share, hue = count / images, "31 98 179" if column == index else "201 86 12"
            style = f"background:rgb({hue}/{0.75 * math.sqrt(share):.2f})" + (";color:#fff" if share > 0.8 else "")
            cells.append(tag("td", count or "·", style=style, title=f"{name} as {names[column]}"))
        matrix.append([name, *cells])
    digits = [len(str(max(column))) for column in zip(*scores["confusion"], strict=True)]
    width = NAME_WIDTH + sum(max(CELL_WIDTH, DIGIT_WIDTH * count + 4) for count in digits)
    table = html_table(["", *names], matrix, "matrix many" if len(names) > 5 else "matrix")
    remark = tag("p", tag("small", "Rows are true classes and columns predicted ones. The shade is the row's share."))
    on_paper = f"--zoom:{min(1, PAPER_WIDTH / width):.3f}"
    return [tag("section", tag("h2", "Confusion matrix"), remark, table, style=on_paper)]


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
