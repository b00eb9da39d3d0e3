"""What counts as an error: a wrong flag where there is a threshold, and else a wrong predicted class."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .operating import Rule
from .scores import TestSet


class Recall(NamedTuple):
    """How many of a class's images get the right answer."""

    label: str
    right: int
    images: int

    @property
    def share(self) -> float:
        return self.right / self.images

    def __str__(self) -> str:
        return f"{self.right:,} of {self.images:,}"


@dataclass
class Answers:
    """The arrays have a value for each image of the test set."""

    test: TestSet
    is_right: np.ndarray
    confidence: np.ndarray  # the probability of the answer given; 0 where the table has none
    classes: np.ndarray  # the most probable class that agrees with the answer
    flagged: np.ndarray | None = None
    scores: np.ndarray | None = None

    @property
    def is_missed(self) -> np.ndarray:
        """Whether each is a lesion that is not flagged. Without a threshold, none is."""
        return np.zeros_like(self.is_right) if self.flagged is None else ~self.flagged & ~self.is_right

    def recalls(self) -> list[Recall]:
        """Of the tested classes, the weakest first. Of equals, the larger has more errors, and comes first."""
        recalls = []
        for index in self.test.tested:
            own = self.is_right[self.test.labels == index]
            recalls.append(Recall(self.test.classes[index], int(own.sum()), len(own)))
        return sorted(recalls, key=lambda recall: (recall.share, -recall.images))


def by_predicted_class(test: TestSet) -> Answers:
    return Answers(test, test.labels == test.predicted, test.confidence, test.predicted)


def by_threshold(test: TestSet, rule: Rule) -> Answers:
    flagged = rule.flags(test)
    scores = rule.scores(test)
    confidence = np.zeros(len(flagged)) if scores is None else np.where(flagged, scores, 1 - scores)
    classes = test.predicted
    if test.probabilities is not None:
        agrees = flagged[:, None] != np.isin(test.classes, rule.normal)
        classes = np.where(agrees, test.probabilities, -1).argmax(1)
    return Answers(test, flagged == rule.is_lesion(test), confidence, classes, flagged, scores)
