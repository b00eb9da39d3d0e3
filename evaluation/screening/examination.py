"""An examination as a table of frames, whoever scored them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .. import Notice, datasets
from ..results.normal import finding_scores

SATURATED = 1e-3  # this near to 1, a score has lost digits that the normal classes' own probability still has
TINY = 1e-300  # stands for a probability of 0 under a logarithm


@dataclass
class Section:
    organ: str
    first: int  # rows of the table, both included
    last: int
    seconds: float | None  # how long


@dataclass
class Examination:
    classes: list[str]
    normal: list[str]
    threshold: float
    model: str  # which made the scores
    notices: list[Notice] = field(default_factory=list)
    is_whole: bool = True  # False if frames could not be read
    is_independent: bool = False  # each class has a probability of its own, and they need not add up to 1
    is_numbered_by_name: bool = False  # with --frame-numbers name
    names: list[str] = field(default_factory=list)
    numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    seconds: np.ndarray = field(default_factory=lambda: np.zeros(0))  # NaN where unknown
    probabilities: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # [frames, classes]
    sections: list[Section] = field(default_factory=list)  # none without --organs

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.notices))

    def normal_columns(self) -> np.ndarray:
        return np.isin(self.classes, self.normal)

    def scores(self) -> np.ndarray:
        if self.is_independent:
            return self.probabilities[:, ~self.normal_columns()].max(1)
        return finding_scores(self.probabilities, self.classes, self.normal)

    def log_odds(self) -> np.ndarray:
        """In the order of the scores, but they also tell apart frames whose scores round to 1."""
        scores = self.scores()
        against = 1 - scores
        if not self.is_independent:
            normal = self.probabilities[:, self.normal_columns()].sum(1)
            against = np.where(against < SATURATED, np.where(normal > 0, normal.clip(max=SATURATED), against), against)
        return np.log(scores.clip(min=TINY)) - np.log(against.clip(min=TINY))

    def most_probable(self, normal: bool) -> np.ndarray:
        """Each frame's most probable class among the normal ones, or among the others."""
        return np.where(self.normal_columns() == normal, self.probabilities, -1).argmax(1)

    def time(self, row: int) -> float | None:
        return None if np.isnan(self.seconds[row]) else float(self.seconds[row])

    def organ(self, row: int) -> str:
        return next((section.organ for section in self.sections if row <= section.last), "")

    def organs(self) -> list[str]:
        """Each row's, if there are sections."""
        return [section.organ for section in self.sections for _ in range(section.first, section.last + 1)]


def write_frames_table(path: Path, exam: Examination) -> None:
    def rows() -> Iterator[list[Any]]:
        seconds = np.where(np.isnan(exam.seconds), np.array(None), exam.seconds).tolist()
        predicted = [exam.classes[kind] for kind in exam.probabilities.argmax(1).tolist()]
        columns = exam.numbers.tolist(), exam.names, seconds, exam.scores().tolist(), predicted, exam.probabilities
        organs = exam.organs()
        for row, (*cells, probabilities) in enumerate(zip(*columns, strict=True)):
            yield [*cells, *probabilities.tolist(), *organs[row : row + 1]]

    header = ["frame", "filename", "seconds", "score", "predicted", *(f"p_{name}" for name in exam.classes)]
    datasets.write_table(path, header + ["organ"] * bool(exam.sections), rows())
