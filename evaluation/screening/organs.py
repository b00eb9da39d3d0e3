"""The organ of each frame: Viterbi decoding over the organs in their order, which never leads back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from .. import Notice, UserError, some
from ..results.normal import COLON, ORGANS, is_place_or_view, organ_key, sounds_normal
from .examination import Examination, Section
from .source import Source

if TYPE_CHECKING:
    from ..model.classifier import Classifier

EVERY = 10  # a model of organs sees every tenth frame, and then all frames at the borders
LEAST = 1e-4  # no probability counts as less, so that one overconfident frame outweighs only a few others
FEW_FRAMES, FEW_SHARE = 100, 0.02  # a last section under both may be one burst of errors
OrganProbabilities = dict[int, list[float]]  # of some frames, by their rows


def viterbi_path(probabilities: np.ndarray) -> np.ndarray:
    """From [frames, organs in order] to each frame's organ. The path may start late, skip organs and end early."""
    logs = np.log(probabilities.clip(min=LEAST))
    before = np.vstack([np.zeros(logs.shape[1]), logs.cumsum(0)])  # [t, organ]: the sum over the first t frames
    best = before[:, 0]  # best[t]: the best path over the first t frames, among the organs so far
    gains = []
    for organ in range(1, logs.shape[1]):
        gains.append(best - before[:, organ])  # of entering this organ at t
        best = before[:, organ] + np.maximum.accumulate(gains[-1])
    path = np.zeros(len(logs), int)
    end = len(logs)
    for organ, gain in reversed(list(enumerate(gains, 1))):
        start = int(np.flatnonzero(gain[: end + 1] >= gain[: end + 1].max() - 1e-7)[-1])  # in a tie, not there yet
        path[start:end] = organ
        end = start
    return path


def choose_order(classes: Sequence[str], chosen: str | None) -> list[str]:
    """The organs in their order, as the model spells them."""
    spelled = {organ_key(name): name for name in classes}
    asked = [name.strip() for name in chosen.split(",")] if chosen else [o for o in ORGANS if organ_key(o) in spelled]
    if unknown := {name for name in asked if organ_key(name) not in spelled}:
        raise UserError(f"--organ-order names {some(unknown)}, but the organs are {some(classes, 30)}.")
    order = [spelled[organ_key(name)] for name in asked]
    if len(set(order)) < max(2, len(order)):
        raise UserError(f"--organs has {some(classes, 30)}. Name two or more with --organ-order, each once.")
    return order


def refuse_unplaced(classes: Sequence[str], chosen: str | None) -> None:
    """The frames of an organ that is not in the order would be shared out among its neighbours."""
    others = [name for name in classes if not (sounds_normal(name) or is_place_or_view(name))]
    if others and not chosen:
        raise UserError(f"--organs has {some(others)}, whose place is not known. Name the organs with --organ-order.")


# ---- From a model


def organ_probabilities(
    model: Classifier, pictures: Iterable[tuple[int, Image.Image]], batch_size: int
) -> OrganProbabilities:
    framed = ((key, model.framing.apply(image)) for key, image in pictures)
    result: OrganProbabilities = {}
    while batch := dict(itertools.islice(framed, batch_size)):
        result |= dict(zip(batch, model.probabilities(np.stack(list(batch.values()))).tolist(), strict=True))
    return result


def sampled_path(
    count: int, known: OrganProbabilities, look: Callable[[Sequence[int]], OrganProbabilities]
) -> np.ndarray:
    """The path through `count` rows from every tenth, unless some are `known`, and then from all at its borders."""
    known = known or look(range(0, count, EVERY))
    known |= look([row for row in sorted({0, count - 1}) if row not in known])  # a short first or last section
    if not known:
        raise UserError("No frame of the examination can be read.")
    rows = sorted(known)
    coarse = viterbi_path(np.array([known[row] for row in rows]))
    path = spread(rows, coarse, count)
    borders = {at: range(rows[at] + 1, rows[at + 1]) for at in np.flatnonzero(np.diff(coarse)).tolist()}
    known = look([row for between in borders.values() for row in between])
    for at, between in borders.items():
        leaves, enters = coarse[at : at + 2]
        if read := [row for row in between if row in known]:
            # Only the two organs, and those between them, are in question.
            fine = leaves + viterbi_path(np.array([known[row][leaves : enters + 1] for row in read]))
            path[between] = spread([row - between.start for row in read], fine, len(between))
    return path


def decode_model(
    exam: Examination, source: Source, model: Classifier, known: OrganProbabilities, chosen: str | None, batch_size: int
) -> None:
    """Give `exam` its sections. `known` holds any rows that the model saw while the frames were scored."""
    order = choose_order(model.classes, chosen)
    exam.notices += [Notice("organs", f"For the organs: {str(notice)[:-1]}") for notice in model.notices]

    def in_order(seen: OrganProbabilities) -> OrganProbabilities:
        return {row: [own[model.classes.index(name)] for name in order] for row, own in seen.items()}

    def look(rows: Sequence[int]) -> OrganProbabilities:
        return in_order(organ_probabilities(model, source.pictures(exam.frames, rows), batch_size))

    set_sections(exam, sampled_path(len(exam.frames), in_order(known), look), order)


def spread(rows: Sequence[int], path: np.ndarray, count: int) -> np.ndarray:
    """A path over some rows, in their order, as one over all: each takes the organ of the nearest."""
    return path[np.searchsorted(np.add(rows[:-1], rows[1:]) / 2, np.arange(count))]


# ---- Sections


def sections_of(organs: Sequence[str], seconds: np.ndarray) -> list[Section]:
    """From each row's organ. A section lasts until the next begins, and the last frame as long as the one before."""
    starts = np.append(seconds, 2 * seconds[-1] - seconds[-2:][0])
    sections, first = [], 0
    for organ, run in itertools.groupby(organs):
        end = first + len(list(run))
        length = starts[end] - starts[first]
        sections.append(Section(organ, first, end - 1, None if np.isnan(length) else round(float(length), 6)))
        first = end
    return sections


def reach_notices(path: np.ndarray, order: list[str]) -> list[Notice]:
    """Whether the capsule got to the colon, or to the last organ of another order."""
    goal = next((place for place, name in enumerate(order) if organ_key(name) == COLON), len(order) - 1)
    risk = ", so the small bowel may be incompletely seen" if organ_key(order[goal]) == COLON else ""
    frames = int((path >= goal).sum())
    if not frames:
        return [Notice("not_reached", f"The capsule is not seen to reach the {order[goal]}{risk}")]
    if frames < min(FEW_FRAMES, FEW_SHARE * len(path)):
        text = f"Only the last {{count}} frames are taken for the {order[goal]}. Check that the capsule got there"
        return [Notice("barely_reached", text, count=frames)]
    return []


def set_sections(exam: Examination, path: np.ndarray, order: list[str]) -> None:
    """`path` has each row's place in the order."""
    exam.sections = sections_of([order[place] for place in path.tolist()], exam.frames.seconds)
    exam.notices += reach_notices(path, order)
