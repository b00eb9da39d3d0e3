"""An examination: its table of frames, and what makes findings of them."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .. import Notice, datasets
from ..results.normal import finding_scores

DEFAULT_THRESHOLD = 0.5  # for scores that come with none
SATURATED = 1e-3  # this near to 1, a score has lost digits that the normal classes' own probability still has
TINY = 1e-300  # stands for a probability of 0 under a logarithm


@dataclass
class FrameTable:
    """A row for each frame that could be read."""

    names: list[str]
    numbers: np.ndarray  # rising, and with a gap where a frame could not be read
    seconds: np.ndarray  # NaN where unknown
    probabilities: np.ndarray  # [frames, classes]
    signals: dict[str, np.ndarray] = field(default_factory=dict)  # see scoring.py. NaN where not measured

    def __len__(self) -> int:
        return len(self.numbers)

    def time(self, row: int) -> float | None:
        return None if np.isnan(self.seconds[row]) else float(self.seconds[row])

    def signals_at(self, row: int) -> dict[str, float]:
        return {name: float(values[row]) for name, values in self.signals.items() if not np.isnan(values[row])}

    @staticmethod
    def concatenate(parts: Sequence["FrameTable"]) -> "FrameTable":
        signals = {}
        for name in dict.fromkeys(name for part in parts for name in part.signals):
            signals[name] = np.concatenate([part.signals.get(name, np.full(len(part), np.nan)) for part in parts])
        return FrameTable(
            names=[name for part in parts for name in part.names],
            numbers=np.concatenate([part.numbers for part in parts]),
            seconds=np.concatenate([part.seconds for part in parts]),
            probabilities=np.concatenate([part.probabilities for part in parts]),
            signals=signals,
        )


@dataclass
class Section:
    """The frames of one organ. Each field has the name of its key in metrics.json."""

    organ: str
    first_frame: int
    last_frame: int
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
    organs: list[str] = field(default_factory=list)  # each row's; none without --organs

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

    def drop_notices(self, *kinds: str) -> None:
        self.notices = [notice for notice in self.notices if notice.kind not in kinds]

    def edges(self) -> np.ndarray:
        """The seconds at which each frame begins, and the last one ends. That lasts as long as the one before."""
        seconds = self.frames.seconds
        return np.append(seconds, 2 * seconds[-1] - seconds[-2:][0])

    def organ_starts(self) -> list[int]:
        """The rows at which the organs begin."""
        return [row for row, organ in enumerate(self.organs) if not row or organ != self.organs[row - 1]]

    def sections(self) -> list[Section]:
        edges = self.edges()
        sections = []
        for start, end in itertools.pairwise([*self.organ_starts(), len(self.frames)]):
            first, last = self.frames.numbers[[start, end - 1]].tolist()
            length = float(edges[end] - edges[start])
            sections.append(Section(self.organs[start], first, last, None if math.isnan(length) else round(length, 6)))
        return sections


def signal_cell(value: float) -> float | None:
    if math.isnan(value):
        return None
    return int(value) if value.is_integer() else float(f"{value:.6g}")


def write_frames_table(path: Path, exam: Examination) -> None:
    frames = exam.frames
    columns: dict[str, Iterable[object]] = {
        "frame": map(int, frames.numbers),
        "filename": frames.names,
        "seconds": map(frames.time, range(len(frames))),
        "score": map(float, exam.scores()),
        "predicted": (exam.classes[kind] for kind in frames.probabilities.argmax(1)),
    }
    for name, values in zip(exam.classes, frames.probabilities.T, strict=True):
        columns[f"p_{name}"] = map(float, values)
    for name, values in frames.signals.items():
        columns[name] = map(signal_cell, values.tolist())
    if exam.organs:
        columns["organ"] = exam.organs
    datasets.write_table(path, list(columns), zip(*columns.values(), strict=True))
