"""Which frames the review page holds. Everything here is in rows of the table of frames."""

from dataclasses import dataclass

import numpy as np

from ..examination import Examination
from ..findings import Finding

AROUND = 6  # frames on each side of a finding's peak
MOST_FLAGGED = 200  # a longer finding is sampled
CHECKS = 20  # unflagged frames, spread over the examination
FROM_A_BORDER = (0, 1, 2, 3, 5, 10, 20, 40, 80, 160, 320)  # frames on each side, to which a reader can move it


@dataclass
class Selection:
    by_finding: list[list[int]]  # for each listed finding
    to_read: list[int]  # those of all listed findings
    checks: list[int]
    rows: list[int]  # all that the page holds


def finding_rows(finding: Finding, scores: np.ndarray) -> list[int]:
    """The frames around the peak, and all flagged ones; or, of too many, the ends and the highest in each part."""
    around = range(max(0, finding.peak - AROUND), min(len(scores), finding.peak + AROUND + 1))
    parts = np.array_split(finding.rows, min(MOST_FLAGGED, len(finding.rows)))
    highest = [int(part[scores[part].argmax()]) for part in parts]
    return sorted({*around, finding.first, finding.last, *highest})


def check_rows(exam: Examination, by_finding: list[list[int]]) -> list[int]:
    """Evenly spaced among the unflagged frames outside the findings. Their scores play no further part."""
    is_free = exam.scores() < exam.threshold
    for rows in by_finding:
        is_free[rows[0] : rows[-1] + 1] = False
    parts = np.array_split(np.flatnonzero(is_free), CHECKS)
    return [int(part[len(part) // 2]) for part in parts if len(part)]


def border_rows(exam: Examination) -> set[int]:
    steps = [*FROM_A_BORDER, *(-step for step in FROM_A_BORDER)]
    rows = {section.first + step for section in exam.sections[1:] for step in steps}
    return {row for row in rows if 0 <= row < len(exam.frames)}


def select(exam: Examination, listed: list[Finding], has_pictures: bool, all_frames: bool) -> Selection:
    scores = exam.scores()
    by_finding = [finding_rows(finding, scores) for finding in listed]
    to_read = sorted({row for rows in by_finding for row in rows})
    checks = check_rows(exam, by_finding) if has_pictures else []
    rows = range(len(exam.frames)) if all_frames else {*to_read, *checks, *border_rows(exam)}
    return Selection(by_finding, to_read, checks, sorted(rows))
