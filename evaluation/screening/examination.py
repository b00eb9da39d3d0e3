"""An examination: its table of frames, and what makes findings of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .. import Notice, datasets
from ..results.normal import finding_scores
from .frame_table import FrameTable

DEFAULT_THRESHOLD = 0.5  # for scores that come with none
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
    frames: FrameTable
    classes: list[str]
    normal: list[str]
    model: str  # which made the scores
    threshold: float = DEFAULT_THRESHOLD
    notices: list[Notice] = field(default_factory=list)
    is_whole: bool = True  # False if frames could not be read
    is_independent: bool = False  # each class has a probability of its own, and they need not add up to 1
    is_numbered_by_name: bool = False  # with --frame-numbers name
    sections: list[Section] = field(default_factory=list)  # none without --organs

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.notices))

    def normal_columns(self) -> np.ndarray:
        return np.isin(self.classes, self.normal)

    def scores(self) -> np.ndarray:
        if self.is_independent:
            return self.frames.probabilities[:, ~self.normal_columns()].max(1)
        return finding_scores(self.frames.probabilities, self.classes, self.normal)

    def log_odds(self) -> np.ndarray:
        """In the order of the scores, but they also tell apart frames whose scores round to 1."""
        scores = self.scores()
        against = 1 - scores
        if not self.is_independent:
            normal = self.frames.probabilities[:, self.normal_columns()].sum(1)
            against = np.where(against < SATURATED, np.where(normal > 0, normal.clip(max=SATURATED), against), against)
        return np.log(scores.clip(min=TINY)) - np.log(against.clip(min=TINY))

    def most_probable(self, normal: bool) -> np.ndarray:
        """Each frame's most probable class among the normal ones, or among the others."""
        return np.where(self.normal_columns() == normal, self.frames.probabilities, -1).argmax(1)

    def organ(self, row: int) -> str:
        return next((section.organ for section in self.sections if row <= section.last), "")


def signal_cell(value: float) -> float | None:
    if math.isnan(value):
        return None
    return int(value) if value.is_integer() else float(f"{value:.6g}")


def write_frames_table(path: Path, exam: Examination) -> None:
    frames = exam.frames
    columns: dict[str, Iterator[object]] = {
        "frame": map(int, frames.numbers),
        "filename": iter(frames.names),
        "seconds": map(frames.time, range(len(frames))),
        "score": map(float, exam.scores()),
        "predicted": (exam.classes[kind] for kind in frames.probabilities.argmax(1)),
    }
    for name, values in zip(exam.classes, frames.probabilities.T, strict=True):
        columns[f"p_{name}"] = map(float, values)
    for name, values in frames.signals.items():
        columns[name] = map(signal_cell, values.tolist())
    if exam.sections:
        columns["organ"] = map(exam.organ, range(len(frames)))
    datasets.write_table(path, list(columns), zip(*columns.values(), strict=True))
