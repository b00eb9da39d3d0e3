"""A test set's scores by the predicted class, with their intervals. The fields are the keys of `report --json`."""

from dataclasses import dataclass, field

import numpy as np

from .ranking import RANKING, class_rankings, rank_counts, ranking_scores, roc_points
from .scores import TestSet
from .statistics import ConfidenceBin, Interval, calibration, draw_scores, interval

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
    precision: float | None
    recall: float | None
    specificity: float | None
    f1: float | None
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


def point_scores(test: TestSet) -> Scores:
    """Without their intervals, which take most of the time."""
    metrics = test.metrics()
    per_class = {name: ClassScores(**own) for name, own in metrics.pop("per_class").items()}
    scores = Scores(**metrics, per_class=per_class)
    if test.grouped:
        scores.groups = len(np.unique(test.units))
        for index, own in enumerate(per_class.values()):
            own.groups = len(np.unique(test.units[test.labels == index]))
    if test.probabilities is None:
        return scores

    for index, cells in class_rankings(test).items():
        own = per_class[test.classes[index]]
        counts = rank_counts(cells)
        ranked = ranking_scores(counts)
        own.average_precision = float(ranked["average_precision"])
        if len(test.tested) > 1:  # a ROC curve needs negatives
            own.auroc = float(ranked["auroc"])
            own.sensitivity_at_90_specificity = sensitivity_at(counts, 0.9)
            own.sensitivity_at_95_specificity = sensitivity_at(counts, 0.95)
    scores.auroc = mean_if_known([own.auroc for own in scores.tested.values()])
    scores.average_precision = mean_if_known([own.average_precision for own in scores.tested.values()])
    calibrated = calibration(test.confidence, test.labels == test.predicted)
    scores.calibration_error = calibrated["calibration_error"]
    scores.reliability = calibrated["reliability"]
    return scores


def scores_with_intervals(test: TestSet) -> Scores:
    scores = point_scores(test)
    draws = draw_scores(test, test.units)
    for key in (*SCORES, "gain_over_majority", *RANKING):
        scores.intervals[key] = interval(draws.overall.get(key), getattr(scores, key))
    for name, drawn in draws.per_class.items():
        own = scores.per_class[name]
        own.recall_interval = interval(drawn["recall"], own.recall)
        own.auroc_interval = interval(drawn.get("auroc"), own.auroc)
        own.average_precision_interval = interval(drawn.get("average_precision"), own.average_precision)
    return scores
