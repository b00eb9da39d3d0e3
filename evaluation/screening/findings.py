"""From frames' scores to ranked findings.

The rule: two peaks are two findings if a dip lies between them, which is more than `gap` frames in a row that are
each below the threshold, or clearly less suspicious than both peaks. Nothing is smoothed.
"""

import math
from dataclasses import dataclass

import numpy as np

GAP = 20  # two thirds of the gaps between the runs of a real lesion are no longer
CLEARLY = 10  # a dip's odds are so many times lower than both peaks'
STILL_SURE = 2.5  # odds over so many times the threshold's, or even odds, are no dip: a long bleed stays whole
STEADY = 3  # frames, from which a run of one class may be more than a slip between classes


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


def hills(numbers: np.ndarray, heights: np.ndarray, highest_dip: float, gap: int) -> np.ndarray:
    """The places at which frames that reach the threshold are parted. `heights` are their log-odds."""
    # What follows a frame is as high as the highest of the next gap + 1 frames.
    starts, ends = np.arange(len(numbers)) + 1, np.searchsorted(numbers, numbers + gap + 1, "right")
    following = np.maximum.reduceat(np.append(heights, 0), np.column_stack([starts, ends]).ravel())[::2]
    following[starts == ends] = -math.inf

    cuts, peak, dip, before_dip = [], -math.inf, math.inf, 0
    for place, (height, after) in enumerate(zip(heights.tolist(), following.tolist(), strict=True)):
        is_parted = dip <= min(min(peak, height) - math.log(CLEARLY), highest_dip)
        if is_parted:
            cuts.append(before_dip)
        if is_parted or height > peak:
            peak, dip = height, math.inf
        if after < dip:
            dip, before_dip = after, place
    return np.searchsorted(numbers, numbers[cuts] + gap // 2, "right")  # in the dip's middle


def part_by_class(hill: np.ndarray, numbers: np.ndarray, kinds: np.ndarray, gap: int) -> list[np.ndarray]:
    """The largest run of one class, every other steady run, and all stray frames together."""
    runs = []
    for kind in set(kinds[hill].tolist()):
        rows = hill[kinds[hill] == kind]
        runs += np.split(rows, np.flatnonzero(np.diff(numbers[rows]) > gap + 1) + 1)
    largest, *others = sorted(runs, key=lambda run: (-len(run), run[0]))
    parts = [largest]
    strays: list[np.ndarray] = []
    for run in others:
        is_steady = len(run) >= max(STEADY, (run[-1] - run[0] + 1) / 2)
        (parts if is_steady else strays).append(run)
    return [*parts, np.sort(np.concatenate(strays))] if strays else parts


def find(
    numbers: np.ndarray, scores: np.ndarray, log_odds: np.ndarray, kinds: np.ndarray, threshold: float, gap: int = GAP
) -> list[Finding]:
    """All findings, the highest peak first. `kinds` gives each frame's likeliest class that is not normal."""
    suspicious = np.flatnonzero(scores >= threshold)
    if not len(suspicious):
        return []
    odds = max(1, threshold / (1 - threshold)) if threshold < 1 else math.inf
    cuts = hills(numbers[suspicious], log_odds[suspicious], math.log(STILL_SURE * odds), gap)
    findings = []
    for hill in np.split(suspicious, cuts):
        for rows in part_by_class(hill, numbers, kinds, gap):
            peak = int(rows[log_odds[rows].argmax()])
            findings.append(Finding(int(kinds[peak]), rows, peak))
    return sorted(findings, key=lambda finding: (-log_odds[finding.peak], finding.peak))
