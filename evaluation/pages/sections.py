"""The report's cards and tables."""

import math
from collections.abc import Sequence
from typing import Any

from ..results.cautions import verdict
from ..results.operating import RATES, rate_words, threshold_words
from ..results.statistics import HEADLINE, RANKING, RESAMPLES, SCORES, decimal, span
from .charts import Chart
from .markup import Html, html_table, tag


def chart_figure(chart: Chart) -> Html:
    return tag("figure", tag("figcaption", tag("b", chart.title)), chart.svg)


def chart_grid(title: str, charts: Sequence[Chart]) -> list[Html]:
    return [tag("h2", title), tag("div", *map(chart_figure, charts), class_="grid wide")] if charts else []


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


def operating_section(point: dict[str, Any], chart: Chart | None) -> list[Html]:
    cards = []
    for rate in RATES:
        bounds = tag("small", span(point[f"{rate}_interval"]))
        cards.append(
            tag("div", rate.title(), tag("b", decimal(point[rate])), bounds, tag("p", rate_words(point, rate)))
        )
    meaning = f"Any lesion against {', '.join(point['normal'])}, {threshold_words(point)}."
    words = tag(
        "div",
        tag("p", meaning, " The other scores on this page go by the likeliest class."),
        tag("div", *cards, class_="cards"),
    )
    return [tag("h2", "Operating point"), tag("div", words, chart_figure(chart) if chart else "", class_="beside")]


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
