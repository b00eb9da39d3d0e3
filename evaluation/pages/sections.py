"""The report's cards and tables."""

import math
from collections.abc import Sequence
from typing import Any

from .. import Notice
from ..results.cautions import BY_CLASS, Recall, far_below, verdict
from ..results.estimates import HEADLINE, SCORES, Scores
from ..results.operating import AUROC_WORDS, CLINICAL, OperatingPoint, count_words, prevalence_words
from ..results.scores import RANKING
from ..results.statistics import NO_INTERVAL, RESAMPLES, Interval, decimal, span
from ..results.summary import COUNTS, subgroup_cells, subgroup_counts
from .charts import Chart
from .markup import Html, html_table, tag

# In pixels and at the most, as report.css prints a matrix. One that is wider than A4 is shrunk to fit.
PAPER_WIDTH = 690
NAME_WIDTH = 175
CELL_WIDTH = 34
DIGIT_WIDTH = 8
MOST_UPRIGHT = 5  # classes of a matrix whose names are not turned on their side
DARK_SHARE = 0.8  # from which a cell's shade needs white text


def chart_figure(chart: Chart) -> Html:
    return tag("figure", tag("figcaption", tag("b", chart.title)), chart.svg)


def chart_grid(title: str, charts: Sequence[Chart]) -> list[Html]:
    return [tag("h2", title), tag("div", *map(chart_figure, charts), class_="charts")] if charts else []


def cautions(notices: Sequence[Notice]) -> list[Html]:
    items = tag("ul", *(tag("li", notice) for notice in notices))
    return [tag("div", tag("b", "Be wary"), items, class_="wary")] if notices else []


def card(title: str, value: float | None, bounds: Interval | None, *more: Html) -> Html:
    return tag("div", title, tag("b", decimal(value)), tag("small", span(bounds)), *more)


def method_remark(scores: Scores) -> Html:
    units = f"{scores.groups:,} groups" if scores.groups else "images"
    return tag("small", f"Ranges are 95% intervals from {RESAMPLES:,} weightings of the {units}.")


def headline_section(scores: Scores) -> list[Html]:
    cards = [card(SCORES[key], getattr(scores, key), scores.intervals[key]) for key in [*HEADLINE, "majority_accuracy"]]
    return [tag("div", *cards, class_="cards"), method_remark(scores)]


def count_cell(count: int, name: str) -> Html:
    return tag("td", tag("b", f"{count:,}"), tag("br"), tag("small", name))


def operating_section(point: OperatingPoint, scores: Scores, charts: Sequence[Chart]) -> list[Html]:
    cards = [card(point.title(key), *point.estimate(key), tag("p", count_words(point, key))) for key in CLINICAL]
    if point.auroc is not None:
        cards.append(card("AUROC", *point.estimate("auroc"), tag("p", AUROC_WORDS)))
    lesion = [count_cell(point.true_positives, "true positives"), count_cell(point.false_negatives, "false negatives")]
    normal = [count_cell(point.false_positives, "false positives"), count_cell(point.true_negatives, "true negatives")]
    counts = html_table(["", "Flagged", "Not flagged"], [["Lesion", *lesion], ["Normal", *normal]], "counts")
    meaning = tag("p", tag("small", f"A lesion is any class but {', '.join(point.normal)}."))
    table = tag("figure", tag("figcaption", tag("b", "Images")), counts, meaning)
    return [
        tag("div", *cards, class_="cards"),
        tag("p", method_remark(scores), " ", tag("small", prevalence_words(point))),
        tag("div", table, *map(chart_figure, charts), class_="charts"),
    ]


def without_threshold_section(scores: Scores) -> list[Html]:
    """What sets the scores by the predicted class apart from those at a threshold."""
    remark = (
        "From here on, an image's answer is its most probable class. That is another rule than the threshold, "
        "so these sensitivities and precisions differ from those above."
    )
    heading = tag("h2", BY_CLASS, class_="part")
    return [heading, tag("p", tag("small", remark)), tag("p", verdict(scores)), *headline_section(scores)]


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
    return [tag("h2", f"By {column}"), tag("p", tag("small", remark)), table]


def classes_section(scores: Scores, recalls: Sequence[Recall]) -> list[Html]:
    """Sensitivity comes first, as a phone shows only the first columns."""
    header = ["Class", "Sensitivity", "Images found", "Specificity", "Precision", "F1"]
    remark = "Each class against the rest, the weakest first."
    if scores.auroc is not None:
        header += ["Sensitivity at 90% specificity", "Sensitivity at 95% specificity", *RANKING.values()]
        remark += " A sensitivity at a specificity is read off this test set's ROC curve, so it flatters a little."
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
    return [tag("h2", "Each class"), tag("p", tag("small", remark)), html_table(header, rows, "classes")]


def confusion_section(scores: Scores) -> list[Html]:
    names = scores.classes
    matrix = []
    for index, (name, counts) in enumerate(zip(names, scores.confusion, strict=True)):
        cells = []
        for column, count in enumerate(counts):
            share = count / max(1, sum(counts))
            hue = "31 98 179" if column == index else "201 86 12"
            style = f"background:rgb({hue}/{0.75 * math.sqrt(share):.2f})"
            if share > DARK_SHARE:
                style += ";color:#fff"
            cells.append(tag("td", count or "·", style=style, title=f"{name} as {names[column]}"))
        matrix.append([name, *cells])
    digits = [len(str(max(column))) for column in zip(*scores.confusion, strict=True)]
    width = NAME_WIDTH + sum(max(CELL_WIDTH, DIGIT_WIDTH * count + 4) for count in digits)
    table = html_table(["", *names], matrix, "matrix many" if len(names) > MOST_UPRIGHT else "matrix")
    remark = tag("p", tag("small", "Rows are true classes and columns predicted ones. The shade is the row's share."))
    on_paper = f"--zoom:{min(1, PAPER_WIDTH / width):.3f}"
    return [tag("section", tag("h2", "Confusion matrix"), remark, table, style=on_paper)]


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
