"""What the review page's scripts read of an examination: its timeline, and its findings with their frames."""

from typing import Any

import numpy as np

from ..examination import Examination
from ..findings import Finding

AROUND, ALONG = 6, 12  # a reader is shown so many frames on each side of the peak, and so many along the finding
BINS = 2000  # of the timeline; each keeps its highest score
FEW_LANES = 4  # with more classes, one that never reaches the threshold gives up its room to the picture


def rows_to_show(finding: Finding, scores: np.ndarray) -> list[int]:
    """The frames around the peak, the first and the last, and the highest in each of some equal parts between."""
    around = range(max(0, finding.peak - AROUND), min(len(scores), finding.peak + AROUND + 1))
    parts = np.array_split(finding.rows, min(ALONG, len(finding.rows)))
    return sorted({*around, finding.first, finding.last, *(int(part[scores[part].argmax()]) for part in parts)})


def moment(exam: Examination, row: int) -> dict[str, Any]:
    return {"number": int(exam.frames.numbers[row]), "seconds": exam.frames.time(row)}


def rows_of(findings: list[Finding]) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *(finding.rows for finding in findings)])


def timeline(exam: Examination, findings: list[Finding], top: int) -> dict[str, Any]:
    """A lane for each class that is not normal. Its bins hold the highest score, in percent, of that class's frames."""
    start, length = int(exam.frames.numbers[0]), int(exam.frames.numbers[-1] - exam.frames.numbers[0]) + 1
    bins = min(BINS, length)
    places, kinds, scores = (
        (exam.frames.numbers - start) * bins // length,
        exam.most_probable(normal=False),
        exam.scores(),
    )
    percent = np.ceil(100 * scores).astype(int)  # upwards, so that no finding is drawn as nothing

    drawn = [kind for kind, name in enumerate(exam.classes) if name not in exam.normal]
    if len(drawn) > FEW_LANES and findings:
        drawn = np.unique(kinds[rows_of(findings)]).tolist()
    lanes: list[dict[str, Any]] = [{"name": exam.classes[kind]} for kind in drawn]
    layers = {"all": np.arange(len(scores)), "leftOut": rows_of(findings[top:]), "listed": rows_of(findings[:top])}
    for layer, rows in layers.items():
        highest = np.zeros((len(exam.classes), bins), int)
        np.maximum.at(highest, (kinds[rows], places[rows]), percent[rows])
        for lane, kind in zip(lanes, drawn, strict=True):
            lane[layer] = highest[kind].tolist()

    ticks = np.searchsorted(exam.frames.numbers, np.linspace(start, exam.frames.numbers[-1], 5))
    sections = [
        {
            "organ": section.organ,
            "first": int(exam.frames.numbers[section.first]),
            "last": int(exam.frames.numbers[section.last]),
        }
        for section in exam.sections
    ]
    return {
        "start": start,
        "length": length,
        "threshold": exam.threshold,
        "ticks": [moment(exam, row) for row in ticks],
        "lanes": lanes,
        "sections": sections,
    }


def page_findings(
    exam: Examination, findings: list[Finding], pictures: dict[int, str], heat: dict[int, str]
) -> list[dict[str, Any]]:
    scores, normal, described = exam.scores(), exam.most_probable(normal=True), []
    for rank, finding in enumerate(findings, 1):
        rows, own = rows_to_show(finding, scores), set(finding.rows.tolist())
        frames = [
            {
                **moment(exam, row),
                "row": row,
                "name": exam.frames.names[row],
                "score": round(float(scores[row]), 4),
                "signals": exam.frames.signals_at(row),
                "own": row in own,
                "picture": pictures.get(row),
            }
            for row in rows
        ]
        described.append(
            {
                "rank": rank,
                "name": exam.classes[finding.kind],
                "normal": exam.classes[normal[finding.peak]],  # what a rejection labels
                "organ": exam.organ(finding.peak),
                "first": int(exam.frames.numbers[finding.first]),
                "last": int(exam.frames.numbers[finding.last]),
                "peak": int(exam.frames.numbers[finding.peak]),
                "count": finding.last - finding.first + 1,
                "frames": frames,
                "heat": heat.get(finding.peak),
            }
        )
    return described
