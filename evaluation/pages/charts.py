"""The report's charts. Each is an SVG for one column of a paper, which reads in grey too, and a table of its points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..results.scores import TestSet
from ..results.statistics import class_rankings, decimal, tally
from ..results.tables import Result
from .markup import Html, tag

WIDTH = 260  # units; shown at 85 mm, text of 10 units is 9 pt
STYLES = (("#14427d", "none"), ("#c9560c", "7 3"), ("#1d8a5b", "2 2"), ("#8248b8", "8 2 2 2"), ("#000", "1 4"))
CURVES = {  # a chart's file name: its title, its stage, and its keys in log.jsonl
    "mixing": ("Mixing schedule", "pretrain", {"alpha": "α", "mean_lambda": "mean λ drawn"}),
    "pretraining_loss": ("Pretraining loss", "pretrain", {"loss": "loss"}),
    "embeddings": ("Embeddings", "pretrain", {"spread": "spread", "knn_accuracy": "validation kNN"}),
    "training_loss": ("Training loss", "train", {"loss": "loss"}),
    "validation": ("Validation", "train", {"val_accuracy": "accuracy", "val_macro_f1": "macro F1"}),
}


@dataclass
class Line:
    name: str  # lines of one name share a style
    points: np.ndarray  # [N, 2]
    remark: str = ""  # beside the name in the legend
    fold: Any = ""


@dataclass
class Chart:
    name: str
    title: str
    svg: Html
    header: list[str]
    rows: list[list[Any]]


def drawing(title: str, height: float, marks: Sequence[Html], width: float = WIDTH) -> Html:
    size = {
        "viewBox": f"0 0 {width:g} {height:g}",
        "width": f"{85 * width / WIDTH:.1f}mm",
        "height": f"{85 * height / WIDTH:.1f}mm",
    }
    text = {"font_family": "Helvetica, Arial, sans-serif", "font_size": 10}
    paper = tag("rect", width=width, height=height, fill="#fff")
    return tag("svg", paper, *marks, xmlns="http://www.w3.org/2000/svg", role="img", aria_label=title, **size, **text)


def shorten(name: str, length: int) -> str:
    return name if len(name) <= length else f"{name[: length // 2 - 1]}…{name[-(length // 2) :]}"


def ticks(values: list[float], least_step: float) -> np.ndarray:
    """Round numbers that enclose the values."""
    rough = max((max(values) - min(values)) / 5, least_step)
    step = next(s for m in (1, 2, 5, 10) if (s := m * 10 ** math.floor(math.log10(rough))) >= rough)
    first = math.floor(min(values) / step)
    return step * np.arange(first, max(math.ceil(max(values) / step), first + 1) + 1)


def line_chart(name: str, title: str, axes: tuple[str, str], lines: list[Line], shape: str = "") -> Chart:
    """`shape` is `stairs`, where a value holds from the point before, or `diagonal`, which adds one as a guide."""
    by_epoch = axes[0] == "epoch"
    points = np.vstack([line.points for line in lines])
    xs = ticks([0, points[:, 0].max() if by_epoch else 1], 1 if by_epoch else 0.01)
    ys = ticks(points[:, 1].tolist() if by_epoch else [0, 1], 0.001)
    styles = dict(zip(dict.fromkeys((line.name, line.remark) for line in lines), STYLES, strict=False))

    def across(x: Any) -> Any:
        return np.interp(x, xs[[0, -1]], [48, 250]).round(1)

    def up(y: Any) -> Any:
        return np.interp(y, ys[[0, -1]], [180, 8]).round(1)

    def stroke(path: str, style: tuple[str, str]) -> Html:
        return tag("path", d=path, stroke=style[0], stroke_dasharray=style[1], stroke_width=1.5, fill="none")

    marks = [tag("text", axes[0], x=149, y=208, text_anchor="middle")]
    marks += [tag("text", axes[1], transform="translate(11 94) rotate(-90)", text_anchor="middle")]
    marks += [tag("text", f"{x:g}", x=across(x), y=194, text_anchor="middle") for x in xs]
    for y in ys:
        marks.append(tag("path", d=f"M48 {up(y)}H250", stroke="#ddd"))
        marks.append(tag("text", f"{y:g}", x=44, y=up(y) + 3.5, text_anchor="end"))
    marks.append(tag("path", d="M48 8V180H250" + "M48 180L250 8" * (shape == "diagonal"), stroke="#999", fill="none"))
    for line in lines:
        places = list(dict.fromkeys(zip(across(line.points[:, 0]), up(line.points[:, 1]), strict=True)))
        start = f"M{48 if shape == 'stairs' else places[0][0]} {places[0][1]}"
        path = "".join(f"V{y}H{x}" if shape == "stairs" else f"L{x} {y}" for x, y in places)
        style = styles[line.name, line.remark]
        marks.append(stroke(start + path, style))
        marks += [tag("circle", cx=x, cy=y, r=2, fill=style[0]) for x, y in places if len(places) <= 10]
    for row, ((label, remark), style) in enumerate(styles.items()):
        marks.append(stroke(f"M12 {221 + 13 * row}h28", style))
        marks.append(tag("text", shorten(label, 38 - len(remark)) + remark, x=46, y=224 + 13 * row))
    rows = [[line.name, *[line.fold] * by_epoch, *point] for line in lines for point in line.points.tolist()]
    header = [*(["line", "fold"] if by_epoch else ["line"]), *(axis.replace(" ", "_") for axis in axes)]
    return Chart(name, title, drawing(title, 217 + 13 * len(styles), marks), header, rows)


def ranking_charts(test: TestSet, scores: dict[str, Any]) -> list[Chart]:
    """Each class against the rest. No chart has more lines than can be told apart."""
    roc, precision_recall = [], []
    for index, cells in class_rankings(test).items() if len(test.tested) > 1 else []:
        name, (alarms, hits) = test.classes[index], tally(cells).cumsum(0).T
        own, recall = scores["per_class"][name], hits / hits[-1]
        points = np.vstack([[0, 0], np.column_stack([alarms / alarms[-1], recall])])
        roc.append(Line(name, points, f" (AUROC {decimal(own['auroc'])})"))
        points = np.column_stack([recall, hits / (hits + alarms)])
        precision_recall.append(Line(name, points, f" (AP {decimal(own['average_precision'])})"))
    charts = []
    for number, start in enumerate(range(0, len(roc), len(STYLES)), 1):
        part, suffix = slice(start, start + len(STYLES)), f"_{number}" * (number > 1)
        charts.append(line_chart(f"roc{suffix}", "ROC", ("false positive rate", "sensitivity"), roc[part], "diagonal"))
        axes = ("recall", "precision")
        charts.append(
            line_chart(f"precision_recall{suffix}", "Precision and recall", axes, precision_recall[part], "stairs")
        )
    return charts


def calibration_chart(scores: dict[str, Any]) -> Chart:
    points = np.array([(cell["confidence"], cell["accuracy"]) for cell in scores["reliability"]])
    line = Line("model", points, f" (calibration error {scores['calibration_error']:.3f})")
    return line_chart("calibration", "Accuracy by confidence", ("confidence", "accuracy"), [line], "diagonal")


def confusion_chart(scores: dict[str, Any]) -> Chart:
    """With many classes it grows past a column's width, rather than shrink its text."""
    names, confusion = scores["classes"], np.array(scores["confusion"])
    labels = [shorten(name, 22) for name in names]
    margin = 22 + 5.6 * max(map(len, labels))
    cell = max(4 + 5.6 * len(str(confusion.max())), min(60, (WIDTH - margin - 4) / len(names)))
    side = cell * len(names)
    marks = [tag("text", "true class", transform=f"translate(11 {side / 2 + 4:g}) rotate(-90)", text_anchor="middle")]
    marks.append(tag("text", "predicted class", x=margin + side / 2, y=side + margin, text_anchor="middle"))
    for row, label in enumerate(labels):
        middle = (row + 0.5) * cell
        marks.append(tag("text", label, x=margin - 4, y=middle + 7.5, text_anchor="end"))
        turned = f"translate({margin + middle + 3.5:g} {side + 8:g}) rotate(-90)"
        marks.append(tag("text", label, transform=turned, text_anchor="end"))
        for column, count in enumerate(confusion[row]):
            x, grey = margin + column * cell, round(255 - 215 * count / max(1, confusion[row].sum()))
            shade = {"fill": f"#{grey:02x}{grey:02x}{grey:02x}", "stroke": "#bbb"}
            marks.append(tag("rect", x=x, y=4 + row * cell, width=cell, height=cell, **shade))
            ink = "#fff" if grey < 128 else "#000"
            marks.append(tag("text", count, x=x + cell / 2, y=middle + 7.5, text_anchor="middle", fill=ink))
    svg = drawing("Confusion matrix", side + margin + 5, marks, max(WIDTH, margin + side + 4))
    rows = [[name, *counts] for name, counts in zip(names, scores["confusion"], strict=True)]
    return Chart("confusion", "Confusion matrix", svg, ["true_class", *names], rows)


def training_charts(results: Sequence[Result]) -> list[Chart]:
    charts = []
    for name, (title, stage, keys) in CURVES.items():
        lines = []
        for result in results:
            for key, label in keys.items():
                points = [
                    (x["epoch"] + 1, x[key]) for x in result.log if x["stage"] == stage and x.get(key) is not None
                ]
                lines += [Line(label, np.array(points), fold=result.config["fold"])] if points else []
        if lines:
            charts.append(line_chart(name, title, ("epoch", title.lower()), lines, "stairs" * (name == "mixing")))
    return charts
