"""The charts that a report has."""

from collections.abc import Sequence

import numpy as np

from ..results.estimates import Scores
from ..results.operating import LESION, OperatingPoint, Rule
from ..results.ranking import class_rankings, rank_counts, ranking_cells, ranking_scores, roc_points
from ..results.scores import TestSet
from ..results.statistics import decimal
from ..results.tables import Result
from .charts import STYLES, WIDTH, Chart, Line, Mark, drawing, line_chart, shorten
from .markup import tag

ROC_AXES = ("false positive rate", "sensitivity")
CURVES = {  # a chart's file name: its title, its stage, and its keys in log.jsonl
    "mixing": ("Mixing schedule", "pretrain", {"alpha": "α", "mean_lambda": "mean λ drawn"}),
    "pretraining_loss": ("Pretraining loss", "pretrain", {"loss": "loss"}),
    "embeddings": ("Embeddings", "pretrain", {"spread": "spread", "knn_accuracy": "validation kNN"}),
    "training_loss": ("Training loss", "train", {"loss": "loss"}),
    "validation": ("Validation", "train", {"val_accuracy": "accuracy", "val_macro_f1": "macro F1"}),
}


def roc_line(name: str, cells: np.ndarray) -> Line:
    counts = rank_counts(cells)
    return Line(name, roc_points(counts), f" (AUROC {decimal(float(ranking_scores(counts)['auroc']))})")


def operating_mark(point: OperatingPoint | None) -> Mark | None:
    if not point or point.sensitivity is None or point.specificity is None:
        return None
    is_given = point.threshold is not None and not point.threshold_between
    label = f"threshold {point.threshold:.4g}" if is_given else "as flagged"
    return Mark(1 - point.specificity, point.sensitivity, f"operating point: {label}")


def lesion_chart(test: TestSet, rule: Rule, point: OperatingPoint) -> Chart | None:
    """All lesions against normal, with the operating point."""
    lesion_scores, mark = rule.scores(test), operating_mark(point)
    if lesion_scores is None or not mark:
        return None
    is_lesion = np.array([row.label not in rule.normal for row in test.rows])
    line = roc_line(LESION, ranking_cells(is_lesion, lesion_scores))
    return line_chart("roc_lesion", "ROC of lesion against normal", ROC_AXES, [line], "roc", mark)


def ranking_charts(test: TestSet, scores: Scores, point: OperatingPoint | None) -> list[Chart]:
    """Each class against the rest. No chart has more lines than can be told apart."""
    roc, precision_recall = [], []
    for index, cells in class_rankings(test).items() if len(test.tested) > 1 else []:
        name, (alarms, hits) = test.classes[index], rank_counts(cells).cumsum(0).T
        roc.append(roc_line(name, cells))
        points = np.column_stack([hits / hits[-1], hits / (hits + alarms)])
        precision_recall.append(Line(name, points, f" (AP {decimal(scores.per_class[name].average_precision)})"))
    mark = operating_mark(point) if len(test.classes) == 2 else None  # only then is it on a class's own curve
    rocs, precisions = [], []
    for number, start in enumerate(range(0, len(roc), len(STYLES)), 1):
        part, suffix = slice(start, start + len(STYLES)), f"_{number}" * (number > 1)
        rocs.append(line_chart(f"roc{suffix}", "ROC", ROC_AXES, roc[part], "roc", mark))
        title, axes = "Precision and recall", ("recall", "precision")
        precisions.append(line_chart(f"precision_recall{suffix}", title, axes, precision_recall[part], "stairs"))
    return rocs + precisions


def calibration_chart(scores: Scores) -> Chart:
    points = np.array([(cell.confidence, cell.accuracy) for cell in scores.reliability])
    line = Line("model", points, f" (calibration error {scores.calibration_error:.3f})")
    return line_chart("calibration", "Accuracy by confidence", ("confidence", "accuracy"), [line], "diagonal")


def confusion_chart(scores: Scores) -> Chart:
    """With many classes it grows past a column's width, rather than shrink its text."""
    names, confusion = scores.classes, np.array(scores.confusion)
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
    rows = [[name, *counts] for name, counts in zip(names, scores.confusion, strict=True)]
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
