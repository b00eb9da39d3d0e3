"""Which frames the review page holds. Everything here is in rows of the table of frames."""

from dataclasses import dataclass

import numpy as np

from ..examination import Examination
from ..findings import Finding
from ..settings import Settings

AROUND = 6  # frames on each side of a finding's peak
MOST_FLAGGED = 200  # a longer finding is sampled
CHECKS = 20  # unflagged frames, spread over the examination
NEAR_MISSES = 10  # the highest peaks under the threshold: on another camera's frames, lesions may only come that far
FROM_A_BORDER = (0, 1, 2, 3, 5, 10, 20, 40, 80, 160, 320)  # frames on each side, to which a reader can move it


@dataclass
class Selection:
    by_finding: list[list[int]]  # for each listed finding
    to_read: list[int]  # those of all listed findings
    near_misses: list[int]  # the highest first
    checks: list[int]  # the near misses, and then frames that are spread evenly
    rows: list[int]  # all that the page holds


def finding_rows(finding: Finding, scores: np.ndarray) -> list[int]:
    """The frames around the peak, and all flagged ones; or, of too many, the ends and the highest in each part."""
    around = range(max(0, finding.peak - AROUND), min(len(scores), finding.peak + AROUND + 1))
    parts = np.array_split(finding.rows, min(MOST_FLAGGED, len(finding.rows)))
    highest = [int(part[scores[part].argmax()]) for part in parts]
    return sorted({*around, finding.first, finding.last, *highest})


def free_rows(exam: Examination, by_finding: list[list[int]]) -> np.ndarray:
    """The unflagged frames outside the findings."""
    is_free = exam.scores() < exam.threshold
    for rows in by_finding:
        is_free[rows[0] : rows[-1] + 1] = False
    return np.flatnonzero(is_free)


def highest_peaks(exam: Examination, rows: np.ndarray, gap: int) -> list[int]:
    """Of these rows. As findings are, any two are more than `gap` frames apart."""
    scores = exam.scores()
    padded = np.pad(scores, 1, constant_values=scores.min())
    is_peak = (scores > padded[:-2]) & (scores >= padded[2:])
    candidates = rows[is_peak[rows]]
    peaks: list[int] = []
    while len(candidates) and len(peaks) < NEAR_MISSES:
        peaks.append(int(candidates[scores[candidates].argmax()]))
        distances = np.abs(exam.frames.numbers[candidates] - exam.frames.numbers[peaks[-1]])
        candidates = candidates[distances > gap + 1]
    return peaks


def evenly_spaced(rows: np.ndarray) -> list[int]:
    return [int(part[len(part) // 2]) for part in np.array_split(rows, CHECKS) if len(part)]


def border_rows(exam: Examination) -> set[int]:
    steps = [*FROM_A_BORDER, *(-step for step in FROM_A_BORDER)]
    rows = {section.first + step for section in exam.sections[1:] for step in steps}
    return {row for row in rows if 0 <= row < len(exam.frames)}


def select(exam: Examination, listed: list[Finding], has_pictures: bool, settings: Settings) -> Selection:
    scores = exam.scores()
    by_finding = [finding_rows(finding, scores) for finding in listed]
    to_read = sorted({row for rows in by_finding for row in rows})
    free = free_rows(exam, by_finding) if has_pictures else np.zeros(0, int)
    near_misses = highest_peaks(exam, free, settings.gap)
    checks = near_misses + evenly_spaced(np.setdiff1d(free, near_misses))
    rows = range(len(exam.frames)) if settings.all_frames else {*to_read, *checks, *border_rows(exam)}
    return Selection(by_finding, to_read, near_misses, checks, sorted(rows))
