"""A test set's scores, as the training scripts compute them: a test keeps the copies identical."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import UserError, datasets, some
from .tables import Prediction


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Rows are true classes, columns predicted ones."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def classification_metrics(confusion: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """The scores of metrics.json. Macro averages run over the classes that have test images. 0 / 0 is None."""
    counts = confusion.astype(float)
    right, actual, predicted, total = counts.diagonal(), counts.sum(1), counts.sum(0), counts.sum()
    tested, variances = actual > 0, (total**2 - predicted @ predicted) * (total**2 - actual @ actual)
    with np.errstate(invalid="ignore"):
        per_class = {
            "precision": right / predicted.clip(1),
            "recall": right / actual,
            "specificity": (total - actual - predicted + right) / (total - actual),
            "f1": 2 * right / (actual + predicted),
        }
        scores = {
            "accuracy": right.sum() / total,
            "balanced_accuracy": per_class["recall"][tested].sum() / tested.sum(),
            **{f"macro_{name}": values[tested].sum() / tested.sum() for name, values in per_class.items()},
            "weighted_f1": np.nan_to_num(per_class["f1"]) @ actual / total,
            "mcc": (right.sum() * total - actual @ predicted) / math.sqrt(max(1, variances)) if total else math.nan,
            "majority_accuracy": actual.max() / total,
        }
    rows: dict[str, Any] = {label: {"images": int(actual[i])} for i, label in enumerate(classes)}
    for (i, label), (name, values) in itertools.product(enumerate(classes), per_class.items()):
        rows[label][name] = float(values[i]) if tested[i] and not math.isnan(values[i]) else None
    untested = [label for label in classes if not rows[label]["images"]]
    about = {"images": int(total), "classes": classes, "untested": untested, "per_class": rows}
    numbers = {name: None if math.isnan(value) else float(value) for name, value in scores.items()}
    return numbers | about | {"confusion": confusion.tolist()}


def format_metrics(metrics: dict[str, Any]) -> str:
    width = max(map(len, [*metrics["classes"], "class"]))
    columns = ("recall", "precision", "specificity", "f1")
    lines = [f"  {'class':{width}}  images" + "".join(f"{name:>13}" for name in columns)]
    for label, scores in metrics["per_class"].items():
        cells = "".join(f"{'untested':>13}" if scores[name] is None else f"{scores[name]:13.3f}" for name in columns)
        lines.append(f"  {label:{width}}{scores['images']:8,}{cells}")
    lines.append("Accuracy {accuracy:.3f} (majority class {majority_accuracy:.3f}), ".format(**metrics))
    lines[-1] += "balanced accuracy {balanced_accuracy:.3f}, macro F1 {macro_f1:.3f}, MCC {mcc:.3f}".format(**metrics)
    answers, truths = (np.count_nonzero(np.sum(metrics["confusion"], axis)) for axis in (0, 1))
    if answers == 1 < truths:
        lines.append("Warning: the model gives one answer, the same class, for all test images.")
    return "\n".join(lines)


class TestSet:
    """The predictions of one or more folds, joined, as arrays in the order of the file names."""

    def __init__(self, rows: Iterable[Prediction]) -> None:
        self.rows = sorted(rows, key=lambda row: row.filename)
        if twice := [name for name, count in Counter(row.filename for row in self.rows).items() if name and count > 1]:
            raise UserError(
                f"{some({str(row.source) for row in self.rows}, 5)} are not folds of one split, so they cannot be "
                f"joined: they share test images ({some(twice, 3)}). Seeds and methods go to evaluate.py compare."
            )
        if len({frozenset(row.probabilities) for row in self.rows}) > 1:
            raise UserError("The folds give probabilities for different classes, so they cannot be joined.")
        self.classes = sorted({*self.rows[0].probabilities, *(n for r in self.rows for n in (r.label, r.predicted))})
        datasets.check_spelling("Classes", self.classes)
        index = {name: position for position, name in enumerate(self.classes)}
        self.labels = np.array([index[row.label] for row in self.rows])
        self.predicted = np.array([index[row.predicted] for row in self.rows])
        self.probabilities, self.confidence = None, np.zeros(len(self.rows))
        if self.rows[0].probabilities:
            self.probabilities = np.array([[row.probabilities[name] for name in self.classes] for row in self.rows])
            self.confidence = self.probabilities[np.arange(len(self.rows)), self.predicted]
        self.grouped = all(row.group for row in self.rows)
        self.units = np.arange(len(self.rows))  # what the intervals take as independent
        if self.grouped:
            self.units = np.unique([row.group for row in self.rows], return_inverse=True)[1]

        self.tested = np.unique(self.labels)

    def metrics(self) -> dict[str, Any]:
        confusion = confusion_matrix(self.labels, self.predicted, len(self.classes))
        return classification_metrics(confusion, self.classes)
