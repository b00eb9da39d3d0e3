"""From frames' scores to ranked findings, and how many true lesions a list of them holds."""

from dataclasses import dataclass

import numpy as np

GAP = 20  # frames below the threshold that may lie within one finding
WAVERING = 3  # more findings of one class than this, within a finding of another, are one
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


def join_wavering(runs: list[tuple[int, np.ndarray]]) -> list[tuple[int, np.ndarray]]:
    """In a long stretch the model wavers between classes. Each would otherwise fill the list with single frames."""
    runs = sorted(runs, key=lambda run: (run[1][0], -run[1][-1]))
    guests: dict[tuple[int, int], list[np.ndarray]] = {}  # by the run that they lie in, and their class
    host = 0
    for place, (kind, rows) in enumerate(runs):
        host = place if rows[-1] > runs[host][1][-1] else host
        guests.setdefault((host, kind), []).append(rows)
    joined = {key: [np.concatenate(parts)] if len(parts) > WAVERING else parts for key, parts in guests.items()}
    return [(kind, rows) for (_, kind), parts in joined.items() for rows in parts]


def find(numbers: np.ndarray, scores: np.ndarray, kinds: np.ndarray, threshold: float) -> list[Finding]:
    """All findings, the highest peak first. `kinds` gives each frame's likeliest class that is not normal."""
    runs = []
    for kind in np.unique(kinds[scores >= threshold]).tolist():
        rows = np.flatnonzero((scores >= threshold) & (kinds == kind))
        runs += [(kind, part) for part in np.split(rows, np.flatnonzero(np.diff(numbers[rows]) > GAP + 1) + 1)]
    findings = [Finding(kind, rows, int(rows[scores[rows].argmax()])) for kind, rows in join_wavering(runs)]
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
