"""An examination from a table of scores: that of `screen`, of `predict` or of another tool."""

import itertools
import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import Notice, UserError, datasets, some
from ..results.normal import normal_classes, says_no_finding, sounds_normal
from ..results.stored import config_notices
from ..results.tables import FLAGS, read_probability, read_warnings
from .examination import Examination
from .names import in_time_order, is_anatomy
from .settings import Settings

WHOLE, DECIMAL = re.compile(r"\d{1,9}([.,]0{1,2})?"), re.compile(r"\d+([.,]\d+)?([eE][+-]?\d+)?")
KEPT_AS_TEXT = ("filename", "frame", "seconds", "score", "flagged", "predicted", "warning", "organ")
Lines = Iterable[tuple[int, dict[str, str]]]


@dataclass
class ScoreTable:
    path: Path
    lines: array  # each row's line number
    cells: dict[str, list[str]]  # those of the columns KEPT_AS_TEXT that it has
    classes: list[str]  # none if it has only a column `score`
    probabilities: np.ndarray  # [rows, classes], or [rows, 1] for the score

    def numbers(self, column: str, whole: bool) -> np.ndarray:
        cells = zip(self.lines, self.cells[column], strict=True)
        return np.array([read_number(self.path, line, c, whole) if c or whole else np.nan for line, c in cells])

    def refuse(self, is_wrong: Iterable[bool], cause: str) -> None:
        for line in itertools.compress(self.lines, is_wrong):
            raise UserError(f"{self.path}, line {line}: {cause}.")


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".txt") and not path.is_dir()


def read_number(path: Path, line: int, cell: str, whole: bool = True) -> float:
    if not (WHOLE if whole else DECIMAL).fullmatch(cell):
        raise UserError(f"{path}, line {line}: {cell!r} must be a plain {'whole ' * whole}number, from 0 up.")
    return float(cell.replace(",", "."))


def read_scores(path: Path, lines: Lines) -> ScoreTable:
    lines = iter(lines)
    first = next(lines, (0, {}))
    columns = [key for key in first[1] if key.startswith("p_")]
    if not (columns or "score" in first[1]) or len(columns) > datasets.MAX_CLASSES:
        raise UserError(f"{path} needs rows with a column p_<class> for each class (up to 500), or a column score.")
    cells: dict[str, list[str]] = {key: [] for key in KEPT_AS_TEXT if key in first[1]}
    numbers, values = array("q"), array("d")
    for line, row in itertools.chain([first], lines):
        numbers.append(line)
        for key, column in cells.items():
            column.append(row[key])
        try:
            values.extend([read_probability(row[key]) for key in columns or ["score"]])
        except ValueError as error:
            raise UserError(f"{path}, line {line}: probabilities must be numbers from 0 to 1 ({error}).") from None
    return ScoreTable(path, numbers, cells, [key[2:] for key in columns], np.array(values).reshape(len(numbers), -1))


def rows_off_one(probabilities: np.ndarray) -> int:
    """How many rows do not add up to 1, with room for rounding to two places."""
    return int((np.abs(probabilities.sum(1) - 1) > 0.01 + 0.005 * probabilities.shape[1]).sum())


def with_rest(probabilities: np.ndarray) -> np.ndarray:
    """One more column: what the likeliest class leaves."""
    return np.column_stack([probabilities, (1 - probabilities.max(1)).clip(min=0)])


def exclusive_classes(table: ScoreTable, chosen: str | None, stored: list[str]) -> Examination:
    """Of two classes, one column is enough."""
    classes, probabilities = table.classes or ["finding"], table.probabilities
    if len(classes) == 1:
        [name] = classes
        if not chosen and says_no_finding(name):
            chosen = name
        is_normal = sounds_normal(name) or name.casefold() == str(chosen).casefold()
        classes, probabilities = [name, "finding" if is_normal else "normal"], with_rest(probabilities)
    normal = stored if stored and not chosen else normal_classes(classes, chosen)
    return Examination(classes, normal, 0.5, f"the table {table.path.name}", probabilities=probabilities)


def independent_classes(table: ScoreTable, chosen: str | None, stored: list[str]) -> Examination:
    """Organs and landmarks are no findings. A table with no normal class gets one, for a reader to reject with."""
    by_name = [name for name in table.classes if sounds_normal(name) or says_no_finding(name)]
    normal = normal_classes(table.classes, chosen) if chosen else stored or by_name
    classes = [name for name in table.classes if not is_anatomy(name)]
    if set(classes) <= set(normal):
        raise UserError(f"{table.path} has no class of findings, only {some(table.classes, 30)}. See --organs.")
    probabilities = table.probabilities[:, [name in classes for name in table.classes]]
    normal, notices = [name for name in normal if name in classes], []
    if not normal:
        normal = ["no finding" if "normal" in classes else "normal"]
        classes, probabilities = classes + normal, with_rest(probabilities)
    elif not stored:  # with a class for normal, it may well be meant to add up
        text = "In {count} rows the probabilities do not add up to 1, so the classes are taken to be independent"
        notices.append(Notice("independent", text, count=rows_off_one(table.probabilities)))
    about = f"the table {table.path.name}, with independent classes"
    return Examination(classes, normal, 0.5, about, notices, is_independent=True, probabilities=probabilities)


def take_frames(table: ScoreTable, exam: Examination) -> None:
    """The names, numbers and times. A table that does not number its frames may be `predict`'s, in natural order."""
    exam.names, count = table.cells["filename"], len(table.lines)
    table.refuse((not name for name in exam.names), "filename is blank. Fill it in or remove the row")
    exam.numbers = table.numbers("frame", whole=True).astype(int) if "frame" in table.cells else np.arange(count)
    exam.seconds = table.numbers("seconds", whole=False) if "seconds" in table.cells else np.full(count, np.nan)
    is_late = np.diff(exam.numbers, prepend=-1) <= 0
    table.refuse(is_late.tolist(), "a frame is out of order, or stands twice. Sort the rows by frame")
    if "frame" not in table.cells and in_time_order(exam.names)[0] != exam.names:
        text = "The rows are taken in their order, which is not that of the times in their names. Sort them by time"
        exam.notices.append(Notice("order", text))


def take_flags(table: ScoreTable, exam: Examination, settings: Settings) -> None:
    """The column `flagged` of a calibrated model's table gives its threshold."""
    scores, flags = exam.scores(), [flag.casefold() for flag in table.cells["flagged"]]
    stated = zip(table.lines, ({"score": cell} for cell in table.cells.get("score", [])), strict=False)
    agrees = "score" not in table.cells or np.allclose(
        read_scores(table.path, stated).probabilities.T, scores, atol=0.02
    )
    if not (agrees or settings.normal or exam.is_independent):
        raise UserError(
            f"The scores in {table.path} take other classes for normal than {some(exam.normal)}. Give --normal."
        )
    if agrees and settings.threshold is None:
        if unknown := set(flags) - FLAGS.keys():
            raise UserError(f"In {table.path}, flagged must be 1 or 0, not {some(unknown, 3)!r}.")
        exam.threshold = float(scores[[FLAGS[flag] for flag in flags]].min(initial=np.nextafter(scores.max(), 2)))


def read_frames_table(path: Path, settings: Settings) -> tuple[Examination, list[str]]:
    """The examination and, from a screen with --organs, each row's organ. A screen's table keeps what it was told."""
    table = read_scores(path, datasets.read_table(path, "filename", filename=settings.filename_column)[1])
    if not table.classes and "predicted" in table.cells:
        is_sure = (table.probabilities[:, 0] > 0.9).tolist()
        is_confidence = (sure and sounds_normal(c) for sure, c in zip(is_sure, table.cells["predicted"], strict=True))
        table.refuse(is_confidence, "score must be the probability of a finding, not a confidence")
    earlier = datasets.read_json(path.with_name("metrics.json")) if "frame" in table.cells else {}
    if not ("whole" in earlier and set(earlier["normal"]) < set(table.classes)):
        earlier = {}
    is_independent = len(table.classes) > 1 and (earlier.get("independent") or rows_off_one(table.probabilities))
    read_classes = independent_classes if is_independent else exclusive_classes
    exam = read_classes(table, settings.normal, earlier.get("normal", []))
    take_frames(table, exam)
    if earlier:
        exam.model, exam.is_whole = earlier["model"], earlier["whole"]
        exam.is_numbered_by_name = earlier.get("numbered_by_name", False)
        exam.threshold = earlier["threshold"] if earlier["normal"] == exam.normal else exam.threshold
        exam.notices += config_notices(earlier)
    for cell in dict.fromkeys(table.cells.get("warning", [])):
        exam.notices += read_warnings(cell)
    if "flagged" in table.cells:
        take_flags(table, exam, settings)
    return exam, table.cells.get("organ", []) if "sections" in earlier else []
