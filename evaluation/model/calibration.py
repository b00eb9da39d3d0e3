"""Fitting a temperature and a threshold, measuring them, and saying what they rest on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from ..results.normal import finding_scores
from ..results.operating import operating_point
from ..results.scores import Rule, TestSet, calibration_error, join
from ..results.statistics import decimal, span

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class Measured:
    """How thresholds did on frames that had no part in setting them."""

    images: int
    sensitivity: float | None
    sensitivity_interval: list[float] | None
    specificity: float | None
    specificity_interval: list[float] | None
    calibration_error_before: float
    calibration_error: float


@dataclass
class Calibration:
    """Each field has the name of its key in `calibrate --json`. Release 0.2 did not store all that have a default."""

    temperature: float
    threshold: float
    normal: list[str]
    sensitivity: float  # as it was asked for
    on: str = "val"  # the frames that it was fitted on: val, folds, or local for those of `adapt`
    validation_images: int = 0
    lesion_images: int = 0
    lesion_groups: int | None = None
    test: Measured | None = None
    warnings: list[str] = field(default_factory=list)
    biases: list[float] | None = None  # one for each class, from `adapt`

    def apply(self, logits: Tensor) -> Tensor:
        logits = logits / self.temperature
        return logits + logits.new_tensor(self.biases) if self.biases else logits

    def scores(self, probabilities: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        return finding_scores(probabilities, classes, self.normal)

    def flags(self, probabilities: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        return self.scores(probabilities, classes) >= self.threshold


def log_tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    logits = np.log(probabilities.clip(min=1e-300)) / temperature
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The one with the least cross-entropy (Guo et al., 2017). With no error to fit, that would be 0, so it stays 1."""
    if (probabilities.argmax(1) == labels).all():
        return 1.0
    low, high = 0.02, 50.0
    for _ in range(5):  # the loss has one minimum, so each grid closes in on it
        grid = np.geomspace(low, high, 21)
        best = int(np.argmax([log_tempered(probabilities, t)[np.arange(len(labels)), labels].sum() for t in grid]))
        low, high = grid[max(0, best - 1)], grid[min(20, best + 1)]
    return float(grid[best])


def fit_threshold(lesion_scores: np.ndarray, sensitivity: float) -> float:
    """The highest that flags this share of the lesions, less a margin for another machine's rounding."""
    needed = max(1, math.ceil(sensitivity * len(lesion_scores) - 1e-9))
    return float(np.sort(lesion_scores)[-needed]) * (1 - 1e-5)


@dataclass
class Goal:
    classes: list[str]
    normal: list[str]
    sensitivity: float

    def arrays(self, rows: TestSet) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities [N, classes], and labels [N]."""
        return rows.matrix(self.classes), np.array([self.classes.index(label) for label in rows.labels])

    def lesions(self, rows: TestSet) -> TestSet:
        return rows[~np.isin(rows.labels, self.normal)]

    def scores(self, probabilities: np.ndarray, temperature: float) -> np.ndarray:
        return finding_scores(np.exp(log_tempered(probabilities, temperature)), self.classes, self.normal)


def fit(rows: TestSet, goal: Goal, tempered: bool) -> tuple[float, float]:
    """The temperature and the threshold, from rows that hold a lesion."""
    temperature = fit_temperature(*goal.arrays(rows)) if tempered else 1.0
    scores = goal.scores(goal.arrays(goal.lesions(rows))[0], temperature)
    return temperature, fit_threshold(scores, goal.sensitivity)


def temperature_helps(trials: Sequence[tuple[TestSet, TestSet]], goal: Goal) -> bool:
    """Whether, fitted on each trial's first rows, it raises neither loss nor calibration error on its second."""
    if not trials:
        return False
    plain, tempered, labels = [], [], []
    for fitting, testing in trials:
        probabilities, own = goal.arrays(testing)
        plain.append(log_tempered(probabilities, 1))
        tempered.append(log_tempered(probabilities, fit_temperature(*goal.arrays(fitting))))
        labels += own.tolist()

    def faults(logs: np.ndarray) -> np.ndarray:
        error = calibration_error(np.exp(logs.max(1)), logs.argmax(1) == labels)
        return np.array([-logs[np.arange(len(labels)), labels].mean(), error])

    return bool((faults(np.concatenate(tempered)) <= faults(np.concatenate(plain))).all())


def measure(trials: Sequence[tuple[TestSet, TestSet]], goal: Goal, tempered: bool) -> Measured:
    """Fit on each trial's first rows, and decide on its second. The figures are of all those decisions."""
    decided, before, after, right = [], [], [], []
    for fitting, testing in trials:
        temperature, threshold = fit(fitting, goal, tempered)
        probabilities, labels = goal.arrays(testing)
        flags = goal.scores(probabilities, temperature) >= threshold
        decided.append(replace(testing, flags=flags, rule=Rule(tuple(goal.normal))))
        before += probabilities.max(1).tolist()
        after += np.exp(log_tempered(probabilities, temperature).max(1)).tolist()
        right += (probabilities.argmax(1) == labels).tolist()
    point = operating_point(join(decided))
    return Measured(
        images=len(right),
        sensitivity=point.sensitivity,
        sensitivity_interval=point.sensitivity_interval,
        specificity=point.specificity,
        specificity_interval=point.specificity_interval,
        calibration_error_before=calibration_error(np.array(before), np.array(right)),
        calibration_error=calibration_error(np.array(after), np.array(right)),
    )


def rate_lines(test: Measured) -> list[str]:
    rates = {
        "sensitivity": ("lesion frames, {} are flagged", test.sensitivity, test.sensitivity_interval),
        "specificity": ("normal frames, {} are not", test.specificity, test.specificity_interval),
    }
    lines = []
    for name, (fate, rate, bounds) in rates.items():
        if rate is not None:
            words = fate.format(100 if rate == 1 else min(99, round(100 * rate)))
            lines.append(f"  of 100 {words}: {name} {decimal(rate)} ({span(bounds)})")
    return lines


def describe(fitted: Calibration, folds: int) -> str:
    """What the saved threshold rests on, and what was measured, for a reader who trains no models."""
    groups = f" of {fitted.lesion_groups:,} groups (patients or videos)" if fitted.lesion_groups else ""
    if fitted.on == "folds":
        source = "Each of those frames was scored by the fold that had not learned from it."
        check = f"To check it, it was set again without each of the {folds} folds in turn, and tried on that fold"
    else:
        source = "Those are validation frames, which were kept out of training."
        check = "It was then tried on the test frames"
        if folds > 1:
            check = (
                "It could not be tried itself. Each fold's own threshold, set likewise, was tried on its test frames"
            )
    lines = [
        f"A frame is flagged when the probability of anything but {', '.join(fitted.normal)} "
        f"reaches the threshold, {fitted.threshold:.4g}.",
        f"That is the highest that flags {100 * fitted.sensitivity:g}% of {fitted.lesion_images:,} lesion "
        f"frames{groups}.",
        source,
    ]
    if test := fitted.test:
        lines += [f"{check} ({test.images:,} frames; 95% intervals):", *rate_lines(test)]
        error, before = test.calibration_error, test.calibration_error_before
        change = f", from {before:.3f} without a temperature" if abs(error - before) > 1e-9 else ""
        lines.append(
            f"  its confidence is off by {100 * error:.1f} points on average: calibration error {error:.3f}{change}"
        )
    if fitted.temperature == 1:
        lines.append("The probabilities stay as they are, since a temperature would not improve them.")
    else:
        lines.append(f"The probabilities are adjusted by a temperature of {fitted.temperature:.3f}.")
    return "\n".join(lines)
