"""True lesions, and how many of them a list of findings holds."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .. import Notice, UserError, datasets, some
from ..results.normal import says_no_finding, sounds_normal
from .names import alike, is_anatomy, number_in, numbers_in, organ_key
from .settings import Settings
from .table import read_number


class Lesion(NamedTuple):
    first: int  # frames, both included
    last: int
    label: str


class Mark(NamedTuple):
    """A finding in the frames' own numbers."""

    first: int
    last: int
    peak: int
    label: str
    score: float
    seconds: float | None


Span = Lesion | Mark | tuple[int, int]  # each begins with its first and its last frame


@dataclass
class Truth:
    """One examination's rows of --truth, the normal ones too: which those are depends on the model."""

    join: int = 0
    ranges: list[Lesion] = field(default_factory=list)
    files: list[tuple[str, str]] = field(default_factory=list)  # each with its label


def read_truth(path: Path, join: int, filename_column: str | None, label_column: str | None) -> dict[str, Truth]:
    """By the cells of its column `examination`, or all under "" if it has none."""
    header, lines = datasets.read_table(path, "label", label=label_column)
    keys = set(map(datasets.column_key, header))
    if filename_column and datasets.column_key(filename_column) in keys:
        _, lines = datasets.read_table(path, "label", filename=filename_column, label=label_column)
    truths: dict[str, Truth] = defaultdict(lambda: Truth(join))
    for line, row in lines:
        if row.get("examination") == "":
            raise UserError(f"{path}, line {line}: the examination is blank. Fill it in, in every row.")
        truth, label = truths[row.get("examination", "")], row["label"]
        is_nowhere = "examination" in row and not any(row.get(key) for key in ("firstframe", "lastframe", "filename"))
        if is_nowhere and (not label or sounds_normal(label) or says_no_finding(label)):
            continue  # an examination without a lesion
        if datasets.NO_VALUE.fullmatch(label):
            raise UserError(f"{path}, line {line}: the label is blank, or marked as missing.")
        if "firstframe" in row and "lastframe" in row:
            first, last = (int(read_number(path, line, row[key])) for key in ("firstframe", "lastframe"))
            if first > last:
                raise UserError(f"{path}, line {line}: first_frame comes after last_frame.")
            truth.ranges.append(Lesion(first, last, label))
        elif "filename" in row:
            truth.files.append((row["filename"], label))
        else:
            raise UserError(f"{path} needs the columns filename,label or first_frame,last_frame,label.")
    return dict(truths) or {"": Truth(join)}


def match_examinations(written: Collection[str], names: Sequence[str]) -> dict[str, str]:
    """For each examination that a table's cell stands for, that cell. `7` stands for `007`, and `a.mp4` for `a`."""
    by_key = defaultdict(list)
    for name in names:
        by_key[datasets.id_key(name)].append(name)
    matched: dict[str, str] = {}
    for cell in written:
        meant = [cell] if cell in names else by_key.get(datasets.id_key(cell.removesuffix(".csv")), [])
        if len(meant) > 1:
            raise UserError(f"The examination {cell} of the table may be any of {some(meant)}. Write its exact name.")
        if meant and matched.setdefault(meant[0], cell) != cell:
            raise UserError(f"The table writes one examination as {matched[meant[0]]} and as {cell}. Keep to one.")
    return matched


def lesion_labels(
    labels: Iterable[str], classes: list[str], normal_classes: list[str], settings: Settings
) -> dict[str, str]:
    """Each label as a lesion's, or "" if it is none. Anatomy is none, unless the model reports it as a finding."""
    normal = set(map(datasets.loose, normal_classes))
    reported = {organ_key(name) for name in classes if name not in normal_classes}
    organs = {organ_key(name) for name in (settings.organ_order or "").split(",")}

    def is_lesion(label: str) -> bool:
        if datasets.loose(label) in normal or says_no_finding(label) or (sounds_normal(label) and not settings.normal):
            return False
        return organ_key(label) in reported or not (is_anatomy(label) or organ_key(label) in organs)

    return {label: label.casefold() * is_lesion(label) for label in set(labels)}


def runs_of_files(files: list[tuple[str, str]], names: Sequence[str], numbers: np.ndarray) -> list[Lesion]:
    """A lesion is a run of neighbouring frames with one label. Frames that are not listed are normal."""
    listed, names = alike([name for name, _ in files], names)
    labels: dict[str, str] = {}
    for name, (_, label) in zip(listed, files, strict=True):
        if labels.setdefault(name, label) != label:
            raise UserError(f"In --truth, {name} has two labels. Keep one.")
    if absent := {name for name, label in labels.items() if label} - set(names):
        raise UserError(f"--truth has lesions in files that are not in the examination: {some(absent, 3)}.")
    lesions = []
    for label, run in itertools.groupby(range(len(names)), lambda row: labels.get(names[row], "")):
        rows = list(run)
        lesions += [Lesion(int(numbers[rows[0]]), int(numbers[rows[-1]]), label)] if label else []
    return lesions


def in_frame_numbers(
    ranges: list[Lesion], names: Sequence[str], numbers: np.ndarray, notices: list[Notice]
) -> list[Lesion]:
    """Ranges may be written in the numbers of the file names. They are taken so where only that reading fits."""
    if not ranges or [number_in(names[0]), number_in(names[-1])] == numbers[[0, -1]].tolist():
        return ranges
    if (named := numbers_in(names)) is None:
        return ranges
    starts = np.searchsorted(named, [lesion.first for lesion in ranges])
    ends = np.searchsorted(named, [lesion.last for lesion in ranges], "right") - 1
    fit_names = starts <= ends
    if fit_names.all() and any(lesion.first > numbers[-1] for lesion in ranges):
        text = "The ranges of --truth fit only the numbers in the file names, so they are read as those"
        notices.append(Notice("truth", f"{text}. With --frame-numbers name, the findings have them too"))
        placed = zip(numbers[starts].tolist(), numbers[ends].tolist(), ranges, strict=True)
        return [Lesion(first, last, lesion.label) for first, last, lesion in placed]
    if fit_names.any():
        text = (
            f"The ranges of --truth are read as frames {numbers[0]} to {numbers[-1]}, but may be in the file names' "
            f"numbers, {named[0]} to {named[-1]}. Settle it with --frame-numbers position or --frame-numbers name"
        )
        notices.append(Notice("truth", text))
    return ranges


def joined(lesions: Iterable[Lesion], gap: int) -> list[Lesion]:
    """Runs of one label that overlap, or have at most `gap` frames between them, are one lesion."""
    result: list[Lesion] = []
    for new in sorted(lesions, key=lambda lesion: (lesion.label, lesion.first)):
        if result and result[-1].label == new.label and new.first - result[-1].last - 1 <= gap:
            result[-1] = result[-1]._replace(last=max(new.last, result[-1].last))
        else:
            result.append(new)
    return sorted(result)


def true_lesions(
    truth: Truth,
    classes: list[str],
    normal: list[str],
    names: Sequence[str],
    numbers: np.ndarray,
    settings: Settings,
    notices: list[Notice],
) -> list[Lesion]:
    """`names` and `numbers` are the frames', which are known before they are scored. Doubts go to `notices`."""
    labels = [lesion.label for lesion in truth.ranges] + [label for _, label in truth.files]
    as_lesion = lesion_labels(labels, classes, normal, settings)
    ranges = [Lesion(first, last, as_lesion[label]) for first, last, label in truth.ranges if as_lesion[label]]
    if not settings.frame_numbers:
        ranges = in_frame_numbers(ranges, names, numbers, notices)
    if truth.files:
        ranges += runs_of_files([(name, as_lesion[label]) for name, label in truth.files], names, numbers)
    return joined(ranges, truth.join)


def overlapping(spans: Sequence[Span], others: Sequence[Span]) -> np.ndarray:
    """For each span, whether it shares a frame with any of the others."""
    begun = np.searchsorted(sorted(other[0] for other in others), [span[1] for span in spans], "right")
    ended = np.searchsorted(sorted(other[1] for other in others), [span[0] for span in spans])
    return begun > ended


def peaks_of(marks: Sequence[Mark]) -> list[Span]:
    return [(mark.peak, mark.peak) for mark in marks]


def count_against(lesions: Sequence[Lesion], listed: Sequence[Mark], shown: Sequence[int]) -> dict[str, int]:
    """A finding hits a lesion with its peak, and finds one with any part of its span, whatever their classes."""
    return {
        "lesions": len(lesions),
        "lesions_hit": int(overlapping(lesions, peaks_of(listed)).sum()),
        "false_peaks": int((~overlapping(peaks_of(listed), lesions)).sum()),
        "lesions_found": int(overlapping(lesions, listed).sum()),
        "lesions_shown": int(overlapping(lesions, [(frame, frame) for frame in shown]).sum()),
        "false_findings": int((~overlapping(listed, lesions)).sum()),
    }
