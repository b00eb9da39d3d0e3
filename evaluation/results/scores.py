"""A test set: the labelled predictions of one or more folds, as arrays."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import UserError, datasets, some
from .metrics import classification_metrics, confusion_matrix
from .tables import Prediction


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
        self.tested = np.unique(self.labels)
        self.probabilities = None
        self.confidence = np.zeros(len(self.rows))
        if self.rows[0].probabilities:
            self.probabilities = np.array([[row.probabilities[name] for name in self.classes] for row in self.rows])
            self.confidence = self.probabilities[np.arange(len(self.rows)), self.predicted]
        self.grouped = all(row.group for row in self.rows)
        self.units = np.arange(len(self.rows))  # what the intervals take as independent
        if self.grouped:
            self.units = np.unique([row.group for row in self.rows], return_inverse=True)[1]

    def metrics(self) -> dict[str, Any]:
        """The keys of a run's metrics.json."""
        confusion = confusion_matrix(self.labels, self.predicted, len(self.classes))
        return classification_metrics(confusion, self.classes)
