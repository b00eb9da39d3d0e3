"""The charts that a report has, each with a table of its points."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import datasets
from ..console import note
from ..results.estimates import Scores
from ..results.operating import LESION, OperatingPoint
from ..results.scores import TestSet, class_ranking, rank_counts, ranking_cells, ranking_scores, roc_points
from ..results.statistics import decimal
from ..results.tables import Result
from .charts import WIDTH, Axis, Line, Plot, draw_plot, drawing, in_parts, linear_axis, shorten
from .markup import Html, tag

HIGH_SPECIFICITY = 0.9  # a screen works above it, where a whole ROC chart has only a tenth of its width
LETTER = 5.6  # the width of one, in a drawing's units
CURVES = {  # a chart's file name: its title, its stage, and its keys in log.jsonl
    "mixing": ("Mixing schedule", "pretrain", {"alpha": "α", "mean_lambda": "mean λ drawn"}),
    "pretraining_loss": ("Pretraining loss", "pretrain", {"loss": "loss"}),
    "embeddings": ("Embeddings", "pretrain", {"spread": "spread", "knn_accuracy": "validation kNN"}),
    "training_loss": ("Training loss", "train", {"loss": "loss"}),
    "validation": ("Validation", "train", {"val_accuracy": "accuracy", "val_macro_f1": "macro F1"}),
}
Table = list[list[Any]]  # a header and its rows


class Chart(NamedTuple):
    name: str  # of its files
    title: str
    svg: Html
    table: Table


def line_chart(name: str, plot: Plot, *columns: str) -> Chart:
    rows = [[line.name, *point] for line in plot.lines for point in line.points.tolist()]
    return Chart(name, plot.title, draw_plot(plot), [["line", *columns], *rows])


def numbered(name: str, number: int) -> str:
    return name if number == 1 else f"{name}_{number}"


def roc_line(name: str, cells: np.ndarray) -> Line:
    counts = rank_counts(cells)
    return Line(name, roc_points(counts), f" (AUROC {decimal(float(ranking_scores(counts)['auroc']))})")


def cut_at(line: Line, end: float) -> Line:
    """The part of a ROC curve up to this false positive rate."""
    xs, ys = line.points.T
    points = line.points[xs <= end]
    if points[-1, 0] < end:
        points = np.vstack([points, [end, np.interp(end, xs, ys)]])
    return replace(line, points=points)


def roc_chart(name: str, title: str, lines: list[Line], point: OperatingPoint | None, least: float) -> Chart:
    """From the `least` specificity on. Its false positive rates are labelled as specificities."""
    end = round(1 - least, 6)
    rates = np.linspace(0, end, 6)
    x = Axis("specificity", rates, [f"{1 - rate:g}" for rate in rates])
    plot = Plot(title, x, linear_axis("sensitivity", 0, 1), [cut_at(line, end) for line in lines], diagonal=True)
    if point and point.sensitivity is not None and point.specificity is not None and point.specificity >= least:
        is_given = point.threshold is not None and not point.threshold_between
        label = f"threshold {point.threshold:.4g}" if is_given else "as flagged"
        plot.rings = Line(f"operating point: {label}", np.array([[1 - point.specificity, point.sensitivity]]))
    return line_chart(name, plot, "false_positive_rate", "sensitivity")


def roc_charts(name: str, title: str, lines: list[Line], point: OperatingPoint | None) -> list[Chart]:
    """The whole curves, and their start enlarged."""
    enlarged = f"{title}, above {HIGH_SPECIFICITY:.0%} specificity"
    return [
        roc_chart(name, title, lines, point, 0),
        roc_chart(f"{name}_high_specificity", enlarged, lines, point, HIGH_SPECIFICITY),
    ]


def lesion_charts(test: TestSet, point: OperatingPoint | None) -> list[Chart]:
    """All lesions against normal, with the operating point."""
    if not point or point.auroc is None or test.scores is None:
        return []
    line = roc_line(LESION, ranking_cells(test.is_lesion, test.scores))
    return roc_charts("roc_lesion", "ROC of any lesion", [line], point)


def ranking_charts(test: TestSet, scores: Scores) -> list[Chart]:
    """Each class against the rest."""
    if scores.auroc is None:
        return []
    rocs = []
    precisions = []
    for name in test.tested:
        cells = class_ranking(test, name)
        rocs.append(roc_line(name, cells))
        false_positives, true_positives = rank_counts(cells).cumsum(0).T
        recall = true_positives / true_positives[-1]
        precision = true_positives / (true_positives + false_positives)
        remark = f" (AP {decimal(scores.per_class[name].average_precision)})"
        precisions.append(Line(name, np.column_stack([recall, precision]), remark))

    on_curve = scores.operating_point if len(test.classes) == 2 else None  # only then is it on a class's own curve
    charts = []
    for number, (title, lines) in enumerate(in_parts("ROC by class", rocs).items(), 1):
        charts += roc_charts(numbered("roc", number), title, lines, on_curve)
    for number, (title, lines) in enumerate(in_parts("Precision and recall", precisions).items(), 1):
        plot = Plot(title, linear_axis("recall", 0, 1), linear_axis("precision", 0, 1), lines, steps="before")
        charts.append(line_chart(numbered("precision_recall", number), plot, "recall", "precision"))
    return charts


def calibration_charts(scores: Scores) -> list[Chart]:
    if not scores.reliability:
        return []
    points = np.array([(cell.confidence, cell.accuracy) for cell in scores.reliability])
    line = Line("model", points, f" (calibration error {scores.calibration_error:.3f})")
    axes = linear_axis("confidence", 0, 1), linear_axis("accuracy", 0, 1)
    plot = Plot("Accuracy by confidence", *axes, [line], diagonal=True)
    return [line_chart("calibration", plot, "confidence", "accuracy")]


def confusion_chart(scores: Scores) -> Chart:
    """With many classes it grows past a column's width, rather than shrink its text."""
    names = scores.classes
    confusion = np.array(scores.confusion)
    labels = [shorten(name, 22) for name in names]
    margin = 22 + LETTER * max(map(len, labels))
    cell = max(4 + LETTER * len(str(confusion.max())), min(60, (WIDTH - margin - 4) / len(names)))
    side = cell * len(names)
    shapes = [tag("text", "true class", transform=f"translate(11 {side / 2 + 4:g}) rotate(-90)", text_anchor="middle")]
    shapes.append(tag("text", "predicted class", x=margin + side / 2, y=side + margin, text_anchor="middle"))
    for row, label in enumerate(labels):
        middle = (row + 0.5) * cell
        shapes.append(tag("text", label, x=margin - 4, y=middle + 7.5, text_anchor="end"))
        turned = f"translate({margin + middle + 3.5:g} {side + 8:g}) rotate(-90)"
        shapes.append(tag("text", label, transform=turned, text_anchor="end"))
        for column, count in enumerate(confusion[row]):
            x = margin + column * cell
            grey = round(255 - 215 * count / max(1, confusion[row].sum()))
            shade = {"fill": f"#{grey:02x}{grey:02x}{grey:02x}", "stroke": "#bbb"}
            shapes.append(tag("rect", x=x, y=4 + row * cell, width=cell, height=cell, **shade))
            ink = "#fff" if grey < 128 else "#000"
            shapes.append(tag("text", count, x=x + cell / 2, y=middle + 7.5, text_anchor="middle", fill=ink))
    svg = drawing("Confusion matrix", side + margin + 5, shapes, max(WIDTH, margin + side + 4))
    rows = [[name, *counts] for name, counts in zip(names, scores.confusion, strict=True)]
    return Chart("confusion", "Confusion matrix", svg, [["true_class", *names], *rows])


def epoch_chart(name: str, title: str, lines: list[Line], in_steps: bool) -> Chart:
    epochs, values = np.vstack([line.points for line in lines]).T
    x = linear_axis("epoch", 0, epochs.max(), least_step=1)
    y = linear_axis(title.lower(), values.min(), values.max(), least_step=0.001)
    plot = Plot(title, x, y, lines, steps="before" if in_steps else None)
    header = ["line", "fold", "epoch", y.title.replace(" ", "_")]
    rows = [[line.name, line.fold, *point] for line in lines for point in line.points.tolist()]
    return Chart(name, title, draw_plot(plot), [header, *rows])


def training_charts(results: Sequence[Result]) -> list[Chart]:
    charts = []
    for name, (title, stage, keys) in CURVES.items():
        lines = []
        for result in results:
            epochs = [epoch for epoch in result.log if epoch["stage"] == stage]
            for key, label in keys.items():
                if points := [(epoch["epoch"] + 1, epoch[key]) for epoch in epochs if epoch.get(key) is not None]:
                    lines.append(Line(label, np.array(points), fold=result.config["fold"]))
        if lines:
            charts.append(epoch_chart(name, title, lines, in_steps=name == "mixing"))
    return charts


def write_charts(folder: Path, drawn: list[Chart], tables: dict[str, Table], overwrite: bool) -> None:
    """Each as an SVG and a CSV, beside these other tables. A table that may be the user's own is not replaced."""
    tables = tables | {chart.name: chart.table for chart in drawn}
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
