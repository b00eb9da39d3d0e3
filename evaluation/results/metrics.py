"""The scores of a confusion matrix, as the training scripts compute them: a test keeps the copies identical."""

import itertools
import math
from typing import Any

import numpy as np


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Rows are true classes, columns predicted ones."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def classification_metrics(confusion: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """The scores of metrics.json. Macro averages run over the classes that have test images. 0 / 0 is None."""
    counts = confusion.astype(float)
    right = counts.diagonal()
    actual = counts.sum(1)
    predicted = counts.sum(0)
    total = counts.sum()
    tested = actual > 0
    variances = (total**2 - predicted @ predicted) * (total**2 - actual @ actual)  # under the MCC's square root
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
