"""A model's scores for an examination's frames, by way of the journal."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import Notice, UserError, datasets
from ..console import note
from ..inputs.frames import Frame, in_batches
from ..model.ood import distant_notices, ood_notices, sample_step
from .examination import Examination
from .frame_table import FrameTable
from .journal import JOURNAL, Batch, append_batch, read_journal
from .organs import EVERY, OrganProbabilities, organ_probabilities
from .signals import NEIGHBOR_DISTANCE, OUT_OF_DISTRIBUTION, measure_signals
from .source import Source, name_of, review_group

if TYPE_CHECKING:
    from ..model.classifier import Classifier

STEP_IF_UNCOUNTED = 32  # between the sampled frames of a video whose header does not count them


def score_batch(
    frames: list[Frame], pixels: np.ndarray, model: Classifier, organ_model: Classifier | None, step: int
) -> Batch:
    assessed = model.assess(pixels, np.array([frame.number % step == 0 for frame in frames]))
    kept = [(frame.number, frame.image) for frame in frames if frame.image]
    organs = organ_probabilities(organ_model, kept, len(frames)) if organ_model else {}
    return Batch(
        positions=[frame.number for frame in frames],
        seconds=[frame.seconds for frame in frames],
        digests=[frame.digest for frame in frames],
        probabilities=assessed.probabilities.tolist(),
        organs=[organs.get(frame.number) for frame in frames],
        signals={name: values.tolist() for name, values in measure_signals(pixels, assessed).items()},
    )


def fill_journal(path: Path, source: Source, model: Classifier, organ_model: Classifier | None, size: int) -> None:
    """It goes on at a batch's border, as a frame's last digits can depend on its batch."""
    start = max((batch.positions[-1] + 1 for batch in read_journal(path)), default=0)
    if start:
        note(f"Going on from frame {start:,}.")
    frames = source.frames(model.framing, start, EVERY if organ_model else 0)
    step = sample_step(source.count) if source.count else STEP_IF_UNCOUNTED
    for batch, pixels in in_batches(frames, size, source.count, start):
        append_batch(path, score_batch(batch, pixels, model, organ_model, step))


def as_table(batch: Batch, source: Source) -> FrameTable:
    return FrameTable(
        names=[source.frame_name(position) for position in batch.positions],
        numbers=np.array(batch.positions),
        seconds=np.array(batch.seconds, float),
        probabilities=np.array(batch.probabilities),
        signals={name: np.array(values, float) for name, values in batch.signals.items()},
    )


def learned_from(model: Classifier, source: Source, digests: list[int]) -> list[Notice]:
    if seen := int(np.isin(digests, model.saved.seen).sum()):
        text = "The model has learned from {count} of these frames, so this is no test of it"
        return [Notice("seen", text, count=seen)]
    names = [name_of(source.path), review_group(source.path.resolve())]
    if np.isin(datasets.group_digests(names), model.saved.seen_groups).any():
        text = "The model has learned from a group with this examination's name. If it is the same, this is no test"
        return [Notice("seen_group", text)]
    return []


def out_of_distribution(frames: FrameTable) -> list[Notice]:
    """One warning, by the frames or else by the examination as a whole."""
    unmeasured = np.full(len(frames), np.nan)
    by_frames = ood_notices(frames.signals.get(OUT_OF_DISTRIBUTION, np.zeros(len(frames))))
    return by_frames or distant_notices(frames.signals.get(NEIGHBOR_DISTANCE, unmeasured), [""] * len(frames))


def score_frames(
    source: Source, model: Classifier, organ_model: Classifier | None, normal: list[str], size: int, out: Path
) -> tuple[Examination, OrganProbabilities]:
    """The examination, with its frames numbered by position, and what the model of organs made of some rows."""
    fill_journal(out / JOURNAL, source, model, organ_model, size)
    parts = []
    organs: OrganProbabilities = {}
    digests: list[int] = []
    for batch in read_journal(out / JOURNAL):
        parts.append(as_table(batch, source))
        organs |= {row: own for row, own in enumerate(batch.organs, len(digests)) if own}
        digests += batch.digests
    if not parts:
        raise UserError("No frame of the examination can be read.")

    frames = FrameTable.concatenate(parts)
    exam = Examination(frames, model.classes, normal, model.about, notices=list(model.notices))
    if model.calibration and model.calibration.normal == normal:
        exam.threshold = model.calibration.threshold
    unread = source.unread_notices(frames)
    exam.is_whole = not unread
    exam.notices += unread
    exam.notices += out_of_distribution(frames)
    exam.notices += learned_from(model, source, digests)
    exam.notices += source.notices
    return exam, organs
