"""A model's scores for an examination's frames. Each batch is appended to a journal, so that a kill loses no more."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import Notice, UserError, datasets, some
from ..console import note
from ..inputs.frames import Frame, in_batches
from ..model.ood import unfamiliar_notices
from ..results.normal import normal_classes
from .examination import Examination
from .organs import EVERY, organ_probabilities
from .source import Source, name_of

if TYPE_CHECKING:
    from ..model.classifier import Classifier

JOURNAL = "scores.partial.jsonl"  # not frames.csv, which a reader would take for the whole examination


@dataclass
class Batch:
    """A line of the journal. Each list has an entry for each frame."""

    positions: list[int]
    seconds: list[float | None]
    digests: list[int]
    remarks: list[int]
    probabilities: list[list[float]]
    unfamiliar: list[bool]
    organs: list[list[float] | None]  # of the frames that the model of organs saw


def plan_scoring(model: Classifier, chosen_normal: str | None) -> Examination:
    """An examination with no frames yet, so that what is wrong with the model is said before any work."""
    stored = model.calibration.get("normal")
    normal = stored if stored and not chosen_normal else normal_classes(model.classes, chosen_normal)
    exam = Examination(model.classes, normal, 0.5, model.about, list(model.notices))
    if stored == normal:
        exam.threshold = model.calibration["threshold"]
        exam.notices += model.threshold_notices()
    elif stored:
        text = f"The model's threshold is for other normal classes, so it is not used: {some(stored)}"
        exam.notices.append(Notice("threshold", text))
    return exam


def read_journal(path: Path) -> Iterator[Batch]:
    """Its whole lines. What a kill or a power cut left after them is cut off."""
    if not path.exists():
        return
    with path.open("r+b") as file:
        whole = 0
        for line in iter(file.readline, b""):
            try:
                batch = Batch(**json.loads(line[: line.rindex(b"\n")]))
            except (ValueError, TypeError):
                break
            whole += len(line)
            yield batch
        file.truncate(whole)


def score_batch(frames: list[Frame], pixels: np.ndarray, model: Classifier, organ_model: Classifier | None) -> Batch:
    assessed = model.assess(pixels)
    kept = [(frame.number, frame.image) for frame in frames if frame.image]
    organs = organ_probabilities(organ_model, kept, len(frames)) if organ_model else {}
    return Batch(
        positions=[frame.number for frame in frames],
        seconds=[frame.seconds for frame in frames],
        digests=[frame.digest for frame in frames],
        remarks=[frame.remarks for frame in frames],
        probabilities=assessed.probabilities.tolist(),
        unfamiliar=assessed.unfamiliar.tolist(),
        organs=[organs.get(frame.number) for frame in frames],
    )


def fill_journal(path: Path, source: Source, model: Classifier, organ_model: Classifier | None, size: int) -> None:
    """It goes on at a batch's border, as a frame's last digits can depend on its batch."""
    start = max((batch.positions[-1] + 1 for batch in read_journal(path)), default=0)
    if start:
        note(f"Going on from frame {start:,}.")
    frames = source.frames(model.framing, start, EVERY if organ_model else 0)
    for batch, pixels in in_batches(frames, size, source.count, start):
        line = json.dumps(vars(score_batch(batch, pixels, model, organ_model)), separators=(",", ":"))
        with path.open("a", encoding="ascii", newline="\n") as file:
            file.write(line + "\n")


def learned_from(model: Classifier, name: str, digests: np.ndarray) -> list[Notice]:
    if seen := int(np.isin(digests, model.seen()).sum()):
        return [
            Notice("seen", "The model has learned from {count} of these frames, so this is no test of it", (), seen)
        ]
    if np.isin(datasets.group_digests([name]), model.seen("seen_groups")).any():
        text = "The model has learned from a group with this examination's name. If it is the same, this is no test"
        return [Notice("seen_group", text)]
    return []


def score_frames(
    exam: Examination, source: Source, model: Classifier, organ_model: Classifier | None, size: int, out: Path
) -> dict[int, list[float]]:
    """Give `exam` its frames, numbered by position. Returns the organs' probabilities for some of its rows."""
    fill_journal(out / JOURNAL, source, model, organ_model, size)
    parts, rows = [], 0
    organs: dict[int, list[float]] = {}
    for batch in read_journal(out / JOURNAL):
        columns = batch.positions, batch.digests, batch.remarks, batch.probabilities, batch.unfamiliar
        parts.append([*map(np.array, columns), np.array(batch.seconds, float)])
        organs |= {row: own for row, own in enumerate(batch.organs, rows) if own}
        rows += len(batch.positions)
    if not parts:
        raise UserError("No frame of the examination can be read.")
    exam.numbers, digests, remarks, exam.probabilities, unfamiliar, exam.seconds = map(
        np.concatenate, zip(*parts, strict=True)
    )
    if source.video:
        exam.names, unread = list(map(source.video.name, exam.numbers.tolist())), source.video.notices()
    else:
        exam.names = [source.names[position] for position in exam.numbers.tolist()]
        skipped = set(source.names) - set(exam.names)
        unread = [Notice.about("unreadable", "{count} frames could not be read", skipped, 3)] if skipped else []
    exam.is_whole = not unread
    exam.notices += [*unread, *unfamiliar_notices(unfamiliar), *learned_from(model, name_of(source.path), digests)]
    exam.notices += [*source.notices, *datasets.remark_notices(exam.names, remarks)]
    return organs
