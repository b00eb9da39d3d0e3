"""From frames' scores to ranked findings, and how many true lesions a list of them holds."""

import itertools
from dataclasses import dataclass

import numpy as np

GAP = 20  # frames below the threshold that may lie within one finding
LONG, WAVERING = 100, 3  # in a longer stretch, more scattered runs than this are the model wavering between classes
AROUND, ALONG = 6, 12  # a reader is shown so many frames on each side of the peak, and so many along the finding


@dataclass
class Finding:
    kind: int  # its class
    rows: np.ndarray  # those of its frames that reach the threshold, as rows of the table
    peak: int

    @property
    def first(self) -> int:
        return int(self.rows[0])

    @property
    def last(self) -> int:
        return int(self.rows[-1])


def runs(rows: np.ndarray, numbers: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, np.flatnonzero(np.diff(numbers[rows]) > GAP + 1) + 1) if len(rows) else []


def part_by_class(stretch: np.ndarray, numbers: np.ndarray, kinds: np.ndarray) -> list[np.ndarray]:
    """A run for each class. Scattered runs in a long stretch would fill the list, so many of them become one."""
    every = [run for kind in np.unique(kinds[stretch]) for run in runs(stretch[kinds[stretch] == kind], numbers)]
    largest, *others = sorted(every, key=len, reverse=True)
    is_solid = [len(run) >= max(3, (run[-1] - run[0] + 1) / 2) for run in others]
    scattered = [run for run, solid in zip(others, is_solid, strict=True) if not solid]
    if len(stretch) <= LONG or (len(scattered) <= WAVERING and sum(map(len, scattered)) <= GAP):
        return every
    return [largest, *itertools.compress(others, is_solid), np.sort(np.concatenate(scattered))]


def find(numbers: np.ndarray, scores: np.ndarray, kinds: np.ndarray, threshold: float) -> list[Finding]:
    """All findings, the highest peak first. `kinds` gives each frame's likeliest class that is not normal."""
    findings = []
    for stretch in runs(np.flatnonzero(scores >= threshold), numbers):
        for rows in part_by_class(stretch, numbers, kinds):
            peak = int(rows[scores[rows].argmax()])
            findings.append(Finding(int(kinds[peak]), rows, peak))
    return sorted(findings, key=lambda finding: (-scores[finding.peak], finding.peak))


def rows_to_show(finding: Finding, scores: np.ndarray) -> list[int]:
    """The frames around the peak, the first and the last, and the highest in each of some equal parts between."""
    around = range(max(0, finding.peak - AROUND), min(len(scores), finding.peak + AROUND + 1))
    parts = np.array_split(finding.rows, min(ALONG, len(finding.rows)))
    return sorted({*around, finding.first, finding.last, *(int(part[scores[part].argmax()]) for part in parts)})


def score_against(lesions: list[tuple[int, int]], spans: list[tuple[int, int]], shown: np.ndarray) -> dict[str, int]:
    """Lesions and findings are (first frame, last frame). One that overlaps a lesion finds it, whatever its class."""
    starts, ends = np.array(spans, int).reshape(-1, 2).T
    is_true, found, seen = np.zeros(len(spans), bool), 0, 0
    for first, last in lesions:
        overlaps = (starts <= last) & (ends >= first)
        is_true |= overlaps
        found += bool(overlaps.any())
        seen += bool(((shown >= first) & (shown <= last)).any())
    return {
        "lesions": len(lesions),
        "lesions_found": found,
        "lesions_shown": seen,
        "false_findings": int((~is_true).sum()),
    }
