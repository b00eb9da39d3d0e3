"""A model's temperature, biases and threshold, and what `calibrate` and `adapt` share in fitting them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .. import datasets
from ..results.estimates import point_scores
from ..results.normal import finding_scores
from ..results.operating import RATES
from ..results.scores import TestSet

if TYPE_CHECKING:
    from torch import Tensor

FOLDS = 5


@dataclass
class Calibration:
    """Each field has the name of its key in `calibrate --json`."""

    temperature: float
    threshold: float
    normal: list[str]
    sensitivity: float  # as it was asked for
    on: str = "val"  # the frames that it was fitted on: val, folds, or local for those of `adapt`
    validation_images: int = 0
    lesion_images: int = 0
    lesion_groups: int | None = None
    test: dict[str, Any] | None = None  # see `held_out_figures`
    warnings: list[str] = field(default_factory=list)
    biases: list[float] | None = None  # one for each class, from `adapt`

    def apply(self, logits: Tensor) -> Tensor:
        logits = logits / self.temperature
        return logits + logits.new_tensor(self.biases) if self.biases else logits

    def scores(self, probabilities: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        return finding_scores(probabilities, classes, self.normal)

    def flags(self, probabilities: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        return self.scores(probabilities, classes) >= self.threshold


def log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def fit_threshold(lesion_scores: np.ndarray, sensitivity: float) -> float:
    """The highest that flags this share of the lesions, less a margin for another machine's rounding."""
    needed = max(1, math.ceil(sensitivity * len(lesion_scores) - 1e-9))
    return float(np.sort(lesion_scores)[-needed]) * (1 - 1e-5)


def fold_of_each(groups: ArrayLike) -> np.ndarray:
    """For cross-validation: the groups are dealt out to the folds in turn."""
    return np.unique(groups, return_inverse=True)[1] % FOLDS


def as_test_set(records: Sequence[datasets.Record], classes: Sequence[str], probabilities: np.ndarray) -> TestSet:
    return TestSet(
        labels=np.array([record.label for record in records], object),
        predicted=np.array(classes, object)[probabilities.argmax(1)],
        groups=np.array([record.group for record in records], object),
        probabilities=dict(zip(classes, probabilities.T, strict=True)),
        filenames=np.array([record.filename for record in records], object),
    )


def rates(figures: dict[str, Any]) -> dict[str, Any]:
    """Of an operating point's figures, the sensitivity and the specificity with their intervals."""
    return {key: value for key, value in figures.items() if key.removesuffix("_interval") in RATES}


def held_out_figures(point: dict[str, Any], before: TestSet, after: TestSet) -> dict[str, Any]:
    """The JSON key `test`: how the fit did on frames that had no part in it."""
    return {
        "images": len(after),
        **rates(point),
        "calibration_error_before": point_scores(before).calibration_error,
        "calibration_error": point_scores(after).calibration_error,
    }
