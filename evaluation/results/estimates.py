"""A test set's scores, with their intervals. The fields are the keys of `report --json`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .operating import OperatingPoint, operating_point
from .scores import (
    RANKING,
    ConfidenceBin,
    TestSet,
    calibration_error,
    class_ranking,
    confusion_scores,
    known,
    rank_counts,
    ranking_scores,
    reliability,
    roc_points,
)
from .statistics import Interval, decimal, draw_scores, interval

SCORES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "mcc": "MCC",
    "macro_precision": "Macro precision",
    "macro_recall": "Macro recall",
    "macro_specificity": "Macro specificity",
    "weighted_f1": "Weighted F1",
    "majority_accuracy": "Majority class",
}
HEADLINE = ["accuracy", "balanced_accuracy", "macro_f1", "mcc"]


@dataclass
class ClassScores:
    """One class against the rest. A score that cannot be measured is None."""

    images: int
    precision: float | None = None
    recall: float | None = None
    specificity: float | None = None
    f1: float | None = None
    auroc: float | None = None
    average_precision: float | None = None
    groups: int | None = None
    recall_interval: Interval | None = None
    auroc_interval: Interval | None = None
    average_precision_interval: Interval | None = None
    sensitivity_at_90_specificity: float | None = None
    sensitivity_at_95_specificity: float | None = None


@dataclass
class Scores:
    """Up to `confusion`, these are the keys of a run's metrics.json."""

    accuracy: float
    balanced_accuracy: float
    macro_precision: float
    macro_recall: float
    macro_specificity: float | None
    macro_f1: float
    weighted_f1: float
    mcc: float
    majority_accuracy: float
    images: int
    classes: list[str]
    untested: list[str]
    per_class: dict[str, ClassScores]
    confusion: list[list[int]]
    auroc: float | None = None  # these two are means over the tested classes
    average_precision: float | None = None
    intervals: dict[str, Interval | None] = field(default_factory=dict)
    groups: int | None = None
    calibration_error: float | None = None
    reliability: list[ConfidenceBin] = field(default_factory=list)
    operating_point: OperatingPoint | None = None  # if there are flags. All else is by the predicted class

    @property
    def gain_over_majority(self) -> float:
        return self.accuracy - self.majority_accuracy

    @property
    def tested(self) -> dict[str, ClassScores]:
        return {name: own for name, own in self.per_class.items() if own.images}


def mean_if_known(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if len(known) == len(values) else None


def sensitivity_at(counts: np.ndarray, specificity: float) -> float:
    """The highest on the ROC curve that keeps this specificity."""
    false_positive_rates, sensitivities = roc_points(counts).T
    return float(sensitivities[false_positive_rates <= round(1 - specificity, 6)].max())


def add_ranking_scores(scores: Scores, test: TestSet) -> None:
    for name, own in scores.tested.items():
        counts = rank_counts(class_ranking(test, name))
        ranked = ranking_scores(counts)
        own.average_precision = float(ranked["average_precision"])
        if len(test.tested) > 1:  # a ROC curve needs negatives
            own.auroc = float(ranked["auroc"])
            own.sensitivity_at_90_specificity = sensitivity_at(counts, 0.9)
            own.sensitivity_at_95_specificity = sensitivity_at(counts, 0.95)
    scores.auroc = mean_if_known([own.auroc for own in scores.tested.values()])
    scores.average_precision = mean_if_known([own.average_precision for own in scores.tested.values()])


def point_scores(test: TestSet) -> Scores:
    """By the predicted class, and without the intervals, which take most of the time."""
    classes = test.classes
    confusion = np.bincount(test.cells, minlength=len(classes) ** 2).reshape(len(classes), -1)
    overall, by_class = confusion_scores(confusion.astype(float))
    values: dict[str, Any] = {key: known(value) for key, value in overall.items()}
    scores = Scores(
        **values, images=len(test), classes=classes, untested=[], per_class={}, confusion=confusion.tolist()
    )
    for c, name in enumerate(classes):
        own = scores.per_class[name] = ClassScores(int(confusion[c].sum()))
        if own.images:
            vars(own).update({key: known(of_classes[c]) for key, of_classes in by_class.items()})
        else:
            scores.untested.append(name)
        if test.is_grouped:
            own.groups = len(set(test.groups[test.labels == name]))
    if test.is_grouped:
        scores.groups = len(set(test.groups))
    if test.probabilities:
        add_ranking_scores(scores, test)
        confidence = test.probability_of(test.predicted)
        scores.calibration_error = calibration_error(confidence, test.labels == test.predicted)
        scores.reliability = reliability(confidence, test.labels == test.predicted)
    return scores


def scores_with_intervals(test: TestSet, prevalence: float | None = None, ranking: bool = True) -> Scores:
    """Without `ranking`, the classes' AUROC and average precision get none, which saves most of the time."""
    scores = point_scores(test)
    draws = draw_scores(test, ranking=ranking)
    for key in (*SCORES, "gain_over_majority", *RANKING):
        scores.intervals[key] = interval(draws.get(key), getattr(scores, key))
    for name, own in scores.tested.items():
        for key in ("recall", *RANKING):
            setattr(own, f"{key}_interval", interval(draws.get((key, name)), getattr(own, key)))
    if test.flags is not None:
        scores.operating_point = operating_point(test, prevalence)
    return scores


def format_metrics(scores: Scores) -> str:
    """For the terminal."""
    width = max(map(len, [*scores.classes, "class"]))
    columns = ("recall", "precision", "specificity", "f1")
    lines = [f"  {'class':{width}}  images" + "".join(f"{key:>13}" for key in columns)]
    for name, own in scores.per_class.items():
        cells = [decimal(getattr(own, key)) if own.images else "untested" for key in columns]
        lines.append(f"  {name:{width}}{own.images:8,}" + "".join(f"{cell:>13}" for cell in cells))
    lines.append(
        f"Accuracy {scores.accuracy:.3f} (majority class {scores.majority_accuracy:.3f}), "
        f"balanced accuracy {scores.balanced_accuracy:.3f}, macro F1 {scores.macro_f1:.3f}, MCC {scores.mcc:.3f}"
    )
    if np.count_nonzero(np.sum(scores.confusion, 0)) == 1 < len(scores.tested):
        lines.append("Warning: the model gives one answer, the same class, for all test images.")
    return "\n".join(lines)
