"""Counting a list of findings against the true lesions: pure functions of frame numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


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
class Counts:
    """The keys that --truth adds to metrics.json. Classes play no part in them."""

    lesions: int
    lesions_hit: int  # by a finding's peak
    false_peaks: int  # the false positives: peaks in no lesion
    lesions_found: int  # by any part of a finding
    lesions_shown: int  # by any frame that the review page shows for a finding
    false_findings: int  # that touch no lesion


def overlapping(spans: Sequence[Span], others: Sequence[Span]) -> np.ndarray:
    """For each span, whether it shares a frame with any of the others."""
    begun = np.searchsorted(sorted(other[0] for other in others), [span[1] for span in spans], "right")
    ended = np.searchsorted(sorted(other[1] for other in others), [span[0] for span in spans])
    return begun > ended


def peaks_of(marks: Sequence[Mark]) -> list[Span]:
    return [(mark.peak, mark.peak) for mark in marks]


def count_against(lesions: Sequence[Lesion], listed: Sequence[Mark], shown: Sequence[int]) -> Counts:
    return Counts(
        lesions=len(lesions),
        lesions_hit=int(overlapping(lesions, peaks_of(listed)).sum()),
        false_peaks=int((~overlapping(peaks_of(listed), lesions)).sum()),
        lesions_found=int(overlapping(lesions, listed).sum()),
        lesions_shown=int(overlapping(lesions, [(frame, frame) for frame in shown]).sum()),
        false_findings=int((~overlapping(listed, lesions)).sum()),
    )
