"""The one reader of tables of predictions, whoever wrote them. `report`, `compare`, `screen` and `study` all use it."""

import itertools
import json
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import Notice, UserError, datasets
from ..migrations import UNKNOWN, read_sentence, without_harmless

Lines = Iterable[tuple[int, dict[str, str]]]  # each row's line number and cells
BETWEEN_WARNINGS = " | "  # in a cell of the column `warning`
ROUNDING = 0.002  # by which a table's `score` may miss the sum of its probabilities
FLAGS = {  # the cells of the column `flagged`
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no"), False),
}


def read_probability(cell: str) -> float:
    """A decimal comma is no doubt in a number that cannot pass 1."""
    value = float(cell.removesuffix("%").replace(",", "."))
    if cell.endswith("%"):
        value /= 100
    if not 0 <= value <= 1.000001:
        raise ValueError(cell)
    return value


def is_off_one(probabilities: np.ndarray) -> np.ndarray:
    """Whether each row fails to add up to 1, with room for rounding to two places."""
    return np.abs(probabilities.sum(1) - 1) > 0.01 + 0.005 * probabilities.shape[1]


@dataclass
class ScoreTable:
    path: Path
    lines: Sequence[int]  # each row's line number
    cells: dict[str, list[str]]  # the other columns, by `datasets.column_key`
    classes: list[str]  # of the columns p_<class>
    probabilities: np.ndarray  # [rows, classes]

    def __len__(self) -> int:
        return len(self.lines)

    def select(self, rows: Sequence[int]) -> "ScoreTable":
        cells = {key: [column[row] for row in rows] for key, column in self.cells.items()}
        lines = [self.lines[row] for row in rows]
        return ScoreTable(self.path, lines, cells, self.classes, self.probabilities[rows])

    def refuse(self, is_wrong: Iterable[bool], cause: str) -> None:
        for line in itertools.compress(self.lines, is_wrong):
            raise UserError(f"{self.path}, line {line}: {cause}.")

    def scores(self) -> np.ndarray | None:
        """The column `score`, if it holds probabilities. Other tools give that name other meanings."""
        try:
            return np.array([read_probability(cell) for cell in self.cells["score"]])
        except (KeyError, ValueError):
            return None

    def flags(self, notices: list[Notice]) -> np.ndarray | None:
        """The column `flagged`, if it holds decisions."""
        if "flagged" not in self.cells:
            return None
        flags = [FLAGS.get(cell.casefold()) for cell in self.cells["flagged"]]
        if None in flags:
            text = f"The column flagged is not read, as line {self.lines[flags.index(None)]} holds neither 1 nor 0"
            notices.append(Notice("flags_unread", text))
            return None
        return np.array(flags, bool)

    def common_cell(self, key: str) -> str:
        """What every row holds in this column. Empty where they differ, as the rows of two models do."""
        cells = set(self.cells.get(key, []))
        return cells.pop() if len(cells) == 1 else ""

    def threshold(self) -> float | None:
        """The model's, which `predict` records."""
        try:
            return read_probability(self.common_cell("threshold"))
        except ValueError:
            return None

    def normal_classes(self, classes: Sequence[str], probabilities: np.ndarray) -> list[str]:
        """Those that the column `score` leaves out, if the table tells. `classes` may add one to the table's own."""
        try:
            recorded = set(json.loads(self.common_cell("normalclasses")))
        except (ValueError, TypeError):
            recorded = set()
        if recorded and recorded < set(classes):
            return [name for name in classes if name in recorded]
        if (scores := self.scores()) is None or not probabilities.size:
            return []
        weights = np.linalg.lstsq(probabilities, scores, rcond=None)[0].round()  # 1 for each class that the score sums
        if set(weights) != {0, 1} or np.abs(probabilities @ weights - scores).max() > ROUNDING:
            return []
        return [name for name, weight in zip(classes, weights, strict=True) if not weight]

    def notices(self) -> list[list[Notice]]:
        """Each row's warnings: as data where `predict` wrote them so, and else from their sentences."""
        blank = [""] * len(self)
        pairs = list(zip(self.cells.get("warning", blank), self.cells.get("notices", blank), strict=True))
        notices = {pair: without_harmless(read_warning_cells(*pair)) for pair in set(pairs)}
        return [notices[pair] for pair in pairs]


def read_notices(stored: Iterable[Mapping[str, Any]]) -> list[Notice]:
    """Warnings that were stored as data."""
    return [Notice(each["kind"], each["text"], tuple(each["names"]), each["count"]) for each in stored]


def config_notices(config: Mapping[str, Any]) -> list[Notice]:
    """The warnings of a run or a screen. Its `notices`, if it has any, say what its sentences are made of."""
    known = {str(notice): notice for notice in read_notices(config.get("notices", [])) if notice.kind != UNKNOWN}
    return without_harmless(known.get(sentence) or read_sentence(sentence) for sentence in config.get("warnings", []))


def read_warning_cells(sentences: str, data: str) -> list[Notice]:
    try:
        return read_notices(json.loads(data))
    except (ValueError, KeyError, TypeError):
        return [read_sentence(sentence) for sentence in sentences.split(BETWEEN_WARNINGS) if sentence]


def read_score_table(path: Path, lines: Lines, keep: Collection[str] | None = None) -> ScoreTable:
    """`lines` come from `datasets.read_table`. Of the other columns, a long table holds only those in `keep`."""
    lines = iter(lines)
    if not (first := next(lines, None)):
        return ScoreTable(path, [], {}, [], np.zeros((0, 0)))
    columns = [key for key in first[1] if key.startswith("p_")]
    if len(columns) > datasets.MAX_CLASSES:
        raise UserError(f"{path} is over the limit of {datasets.MAX_CLASSES} classes.")
    kept = [key for key in first[1] if key not in columns and (keep is None or key in keep)]
    cells: dict[str, list[str]] = {key: [] for key in kept}
    numbers = array("q")
    values = array("d")
    for line, row in itertools.chain([first], lines):
        numbers.append(line)
        for key, column in cells.items():
            column.append(row[key])
        try:
            values.extend([read_probability(row[key]) for key in columns])
        except ValueError as error:
            raise UserError(f"{path}, line {line}: probabilities must be numbers from 0 to 1 ({error}).") from None
    probabilities = np.array(values).reshape(len(numbers), len(columns))
    return ScoreTable(path, numbers, cells, [key[2:] for key in columns], probabilities)
