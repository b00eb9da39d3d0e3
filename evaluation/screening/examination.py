"""An examination as a table of frames: scored by a model, read from a file, or generated. Also its true lesions."""

from __future__ import annotations

import argparse
import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from .. import Notice, UserError, datasets, some
from ..console import note, read_json
from ..model.frames import Frame, in_batches
from ..results.normal import finding_scores, normal_classes, sounds_normal
from ..results.tables import read_probabilities

if TYPE_CHECKING:
    from ..model.classifier import Classifier

SATURATED = 1e-3  # this near to 1, a score has lost digits that the normal classes' own probability still has
TINY = 1e-300  # stands for a probability of 0 under a logarithm


@dataclass
class Section:
    organ: str
    first: int  # rows of the table, both included
    last: int
    seconds: float | None  # how long


def as_notice(text: str, kind: str = "table") -> Notice:
    """A warning that was stored as a sentence."""
    return Notice(kind, text.removesuffix("."))


@dataclass
class Examination:
    classes: list[str]
    normal: list[str]
    threshold: float
    model: str  # which made the scores
    notices: list[Notice] = field(default_factory=list)
    is_whole: bool = True  # False if frames could not be read
    names: list[str] = field(default_factory=list)
    numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    seconds: np.ndarray = field(default_factory=lambda: np.zeros(0))  # NaN where unknown
    probabilities: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    unfamiliar: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # unlike what the model trained on
    sections: list[Section] = field(default_factory=list)  # none without --organs

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.notices))

    def organ(self, row: int) -> str:
        return next((section.organ for section in self.sections if row <= section.last), "")

    def scores(self) -> np.ndarray:
        return finding_scores(self.probabilities, self.classes, self.normal)

    def log_odds(self) -> np.ndarray:
        """In the order of the scores, but they also tell apart frames whose scores round to 1."""
        scores = self.scores()
        against = 1 - scores
        normal = self.probabilities[:, np.isin(self.classes, self.normal)].sum(1)
        against = np.where(against < SATURATED, np.where(normal > 0, normal.clip(max=SATURATED), against), against)
        return np.log(scores.clip(min=TINY)) - np.log(against.clip(min=TINY))

    def likeliest(self, normal: bool) -> np.ndarray:
        """Each frame's likeliest class among the normal ones, or among the others."""
        return np.where([(name in self.normal) == normal for name in self.classes], self.probabilities, -1).argmax(1)

    def time(self, row: int) -> float | None:
        return None if np.isnan(self.seconds[row]) else float(self.seconds[row])


def plan_scoring(model: Classifier, chosen_normal: str | None) -> Examination:
    """An examination with no frames yet, so that what is wrong with the model is said before any work."""
    stored = model.calibration.get("normal")
    normal = stored if stored and not chosen_normal else normal_classes(model.classes, chosen_normal)
    about = f"{model.settings['name']}, from {model.path.resolve().name}"
    about += f", the mean of {len(model.folds)} folds" * (len(model.folds) > 1) + ", calibrated" * bool(stored)
    exam = Examination(model.classes, normal, 0.5, about, list(map(as_notice, model.warnings)))
    if stored == normal:
        exam.threshold = model.calibration["threshold"]
        exam.notices += [as_notice(text) for text in model.calibration["warnings"] if "GENERATED" not in text]
    elif stored:
        text = f"The model's threshold is for other normal classes, so it is not used: {some(stored)}"
        exam.notices.append(Notice("threshold", text))
    return exam


def score_frames(
    exam: Examination, model: Classifier, frames: Iterable[Frame], batch_size: int, total: int | None
) -> None:
    parts, facts = [], []
    for batch, pixels in in_batches(frames, batch_size, total):
        parts.append(model.probabilities(pixels).copy())
        facts += [(frame.name, frame.number, frame.seconds, frame.digest) for frame in batch]
    if not parts:
        raise UserError("No frame of the examination can be read.")
    names, numbers, seconds, digests = zip(*facts, strict=True)
    exam.names, exam.numbers, exam.seconds = list(names), np.array(numbers), np.array(seconds, float)
    exam.probabilities = np.concatenate(parts)
    if seen := np.isin(digests, model.seen()).sum():
        text = "The model has learned from {count} of these frames, so this is no test of it"
        exam.notices.append(Notice("seen", text, count=int(seen)))


def read_number(path: Path, line: int, cell: str, whole: bool = True) -> float:
    if not re.fullmatch(r"\d{1,9}([.,]0{1,2})?" if whole else r"\d+([.,]\d+)?([eE][+-]?\d+)?", cell):
        raise UserError(f"{path}, line {line}: {cell!r} must be a plain {'whole ' * whole}number, from 0 up.")
    return float(cell.replace(",", "."))


def table_classes(path: Path, row: dict[str, str], chosen_normal: str | None) -> tuple[list[str], list[str]]:
    """The columns of probabilities, and the classes. Of two classes, one column is enough."""
    columns = [key for key in row if key.startswith("p_")]
    if not (columns or "score" in row) or len(columns) > datasets.MAX_CLASSES:
        raise UserError(f"{path} needs rows with a column p_<class> for each class (up to 500), or a column score.")
    classes = [key[2:] for key in columns] or ["finding"]
    if len(classes) == 1:
        is_normal = sounds_normal(classes[0]) or classes[0].casefold() == str(chosen_normal).casefold()
        classes.append("finding" if is_normal else "normal")
    return columns or ["score"], classes


def take_flags(path: Path, exam: Examination, flags: list[str]) -> None:
    """The column `flagged` of a calibrated model's table gives its threshold."""
    meaning = dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), True) | dict.fromkeys(
        ("0", "0.0", "0,0", "false", "no"), False
    )
    if unknown := set(flags) - meaning.keys():
        raise UserError(f"In {path}, flagged must be 1 or 0, not {some(unknown, 3)!r}.")
    scores = exam.scores()
    exam.threshold = float(scores[[meaning[flag] for flag in flags]].min(initial=np.nextafter(scores.max(), 2)))


def read_frames_table(path: Path, args: argparse.Namespace) -> Examination:
    """The table of `screen`, of `predict` or of another tool. That of `screen` keeps what its metrics.json says."""
    _, lines = datasets.read_table(path, "filename", filename=args.filename_column)
    first = next(lines, (0, {}))
    columns, classes = table_classes(path, first[1], args.normal)
    earlier = read_json(path.with_name("metrics.json")) if "frame" in first[1] else {}
    stored = earlier["normal"] if "whole" in earlier and set(earlier["normal"]) < set(classes) else None
    normal = stored if stored and not args.normal else normal_classes(classes, args.normal)
    exam = Examination(classes, normal, 0.5, f"the table {path.name}")
    if stored:
        exam.model, exam.is_whole = earlier["model"], earlier["whole"]
        exam.notices = list(map(as_notice, earlier["warnings"]))
        exam.threshold = earlier["threshold"] if stored == normal else exam.threshold

    numbers: list[float] = []
    probabilities, seconds, flags, stated = [], [], [], []
    for line, row in itertools.chain([first], lines):
        if not row["filename"]:
            raise UserError(f"{path}, line {line}: filename is blank. Fill it in or remove the row.")
        exam.names.append(row["filename"])
        probabilities.append(np.array(read_probabilities(path, line, map(row.__getitem__, columns), len(columns) == 1)))
        numbers.append(read_number(path, line, row["frame"]) if "frame" in row else len(numbers))
        seconds.append(read_number(path, line, row["seconds"], whole=False) if row.get("seconds") else np.nan)
        if "flagged" in row:
            flags.append(row["flagged"].casefold())
            stated += read_probabilities(path, line, [row["score"]], True)[:1] if "score" in row else []
        if len(numbers) > 1 and numbers[-1] <= numbers[-2]:
            raise UserError(f"{path}, line {line}: a frame is out of order, or stands twice. Sort the rows by frame.")
        if columns == ["score"] and probabilities[-1][0] > 0.9 and sounds_normal(row.get("predicted", "")):
            raise UserError(f"{path}, line {line}: score must be the probability of a finding, not a confidence.")
        said = [as_notice(text) for text in row.get("warning", "").split(" | ") if text]
        exam.notices += [notice for notice in said if notice not in exam.notices]
    exam.probabilities, exam.numbers, exam.seconds = np.array(probabilities), np.array(numbers, int), np.array(seconds)
    agrees = not stated or np.allclose(stated, exam.scores(), atol=0.02)
    if not agrees and not args.normal:
        raise UserError(f"The scores in {path} take other classes for normal than {some(normal)}. Give --normal.")
    if flags and agrees and args.threshold is None:
        take_flags(path, exam, flags)
    return exam


def write_frames_table(path: Path, exam: Examination) -> None:
    def rows() -> Iterator[list[Any]]:
        columns = exam.numbers.tolist(), exam.names, exam.scores().tolist(), exam.probabilities.argmax(1).tolist()
        for row, (number, name, score, predicted) in enumerate(zip(*columns, strict=True)):
            yield [number, name, exam.time(row), score, exam.classes[predicted], *exam.probabilities[row].tolist()]

    header = ["frame", "filename", "seconds", "score", "predicted", *(f"p_{name}" for name in exam.classes)]
    datasets.write_table(path, header, rows())


def read_truth(path: Path, args: argparse.Namespace, normal: list[str]) -> tuple[list[tuple[int, int]], dict[str, str]]:
    """The lesions as ranges of frames, or else each listed file's label, which is empty for a normal one."""
    header, lines = datasets.read_table(path, "label", label=args.label_column)
    if args.filename_column and datasets.column_key(args.filename_column) in map(datasets.column_key, header):
        _, lines = datasets.read_table(path, "label", filename=args.filename_column, label=args.label_column)
    labels: dict[str, str] = {}
    ranges, no_finding = set(), {"0", "00", "false", "none", *map(datasets.loose, normal)}
    for line, row in lines:
        if datasets.NO_VALUE.fullmatch(row["label"]):
            raise UserError(f"{path}, line {line}: the label is blank, or marked as missing.")
        is_normal = datasets.loose(row["label"]) in no_finding or (sounds_normal(row["label"]) and not args.normal)
        label = "" if is_normal else row["label"].casefold()
        if "firstframe" in row and "lastframe" in row:
            first, last = (int(read_number(path, line, row[key])) for key in ("firstframe", "lastframe"))
            if first > last:
                raise UserError(f"{path}, line {line}: first_frame comes after last_frame.")
            ranges |= {(first, last, label)} if label else set()
        elif "filename" not in row:
            raise UserError(f"{path} needs the columns filename,label or first_frame,last_frame,label.")
        elif labels.setdefault(datasets.clean_filename(row["filename"]), label) != label:
            raise UserError(f"{path}, line {line}: {row['filename']} has two labels. Keep one.")
    note(f"Lesions in {path.name}: {some({*labels.values(), *(label for *_, label in ranges)} - {''}) or 'none'}")
    return sorted((first, last) for first, last, _ in ranges), labels


def lesions_by_name(labels: dict[str, str], names: list[str], numbers: Iterable[int]) -> list[tuple[int, int]]:
    """A lesion is a run of neighbouring frames with one label. Frames that are not listed are normal."""
    names = [datasets.clean_filename(name) for name in names]
    if labels.keys().isdisjoint(names):  # the table may start from another folder
        short, tails = {posixpath.basename(k): v for k, v in labels.items()}, list(map(posixpath.basename, names))
        if len(short) == len(labels) and len(set(tails)) == len(names):
            labels, names = short, tails
    if absent := {name for name, label in labels.items() if label} - set(names):
        raise UserError(f"--truth has lesions in files that are not in the examination: {some(absent, 3)}.")
    runs = itertools.groupby(zip(names, numbers, strict=True), lambda frame: labels.get(frame[0]))
    return [(run[0][1], run[-1][1]) for run in (list(frames) for label, frames in runs if label)]


DEMO_LESIONS = [
    (90, 90, "polyp"),
    (260, 319, "bleeding"),
    (455, 460, "ulcer"),
    (610, 621, "polyp"),
    (800, 802, "bleeding"),
]


def write_demo_examination(folder: Path) -> Path:
    """960 generated frames of patients who are not in the demo set. Returns the table of their lesions."""
    labels = {number: label for first, last, label in DEMO_LESIONS for number in range(first, last + 1)}
    folder.mkdir()
    for number in range(960):
        pixels = datasets.demo_image(
            datasets.DEMO_GROUPS * datasets.DEMO_FRAMES + number, labels.get(number, "normal")
        )[0]
        Image.fromarray(pixels).save(folder / f"generated_{number:03}.png", compress_level=1)
    datasets.write_table(folder / "truth.csv", ["first_frame", "last_frame", "label"], DEMO_LESIONS)
    return folder / "truth.csv"
