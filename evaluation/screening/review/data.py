"""What the review page's scripts read of an examination: its timeline, its organs, its frames and its findings."""

from typing import Any

import numpy as np

from ...results.normal import ORGANS, organ_key
from ..examination import Examination
from ..findings import Finding

Json = dict[str, Any]
BINS = 2000  # of the timeline; each keeps its highest score
FEW_LANES = 4  # with more classes, one that never reaches the threshold gives up its room to the picture
REPORTED_ORGANS = ORGANS[2:]  # a capsule report gives their first frames


def moment(exam: Examination, row: int) -> Json:
    return {"number": int(exam.frames.numbers[row]), "seconds": exam.frames.time(row)}


def rows_of(findings: list[Finding]) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *(finding.rows for finding in findings)])


def timeline(exam: Examination, findings: list[Finding], top: int) -> Json:
    """A lane for each class that is not normal. Its bins hold the highest score, in percent, of that class's frames."""
    numbers = exam.frames.numbers
    start = int(numbers[0])
    length = int(numbers[-1]) - start + 1
    bins = min(BINS, length)
    places = (numbers - start) * bins // length
    kinds = exam.most_probable(normal=False)
    percent = np.ceil(100 * exam.scores()).astype(int)  # upwards, so that no finding is drawn as nothing

    drawn = [kind for kind, name in enumerate(exam.classes) if name not in exam.normal]
    if len(drawn) > FEW_LANES and findings:
        drawn = np.unique(kinds[rows_of(findings)]).tolist()
    lanes: list[Json] = [{"name": exam.classes[kind]} for kind in drawn]
    layers = {"all": np.arange(len(numbers)), "leftOut": rows_of(findings[top:]), "listed": rows_of(findings[:top])}
    for layer, rows in layers.items():
        highest = np.zeros((len(exam.classes), bins), int)
        np.maximum.at(highest, (kinds[rows], places[rows]), percent[rows])
        for lane, kind in zip(lanes, drawn, strict=True):
            lane[layer] = highest[kind].tolist()

    ticks = np.searchsorted(numbers, np.linspace(start, numbers[-1], 5))
    end = 2 * exam.frames.seconds[-1] - exam.frames.seconds[-2:][0]  # the last frame lasts as long as the one before
    return {
        "start": start,
        "length": length,
        "end": {"number": start + length, "seconds": None if np.isnan(end) else float(end)},
        "ticks": [moment(exam, row) for row in ticks],
        "lanes": lanes,
    }


def page_organs(exam: Examination) -> list[Json]:
    """In their order, each with its first frame. One that the model did not find has none, until a reader gives it."""
    starts = [(section.organ, moment(exam, section.first)) for section in exam.sections]
    organs: list[Json] = [{"name": name, "key": organ_key(name), "start": start} for name, start in starts]
    usual = list(map(organ_key, ORGANS))
    found = [organ["key"] for organ in organs]
    if found != [key for key in usual if key in found]:  # an order of the user's own
        return organs
    organs += [{"name": name, "key": organ_key(name)} for name in REPORTED_ORGANS if organ_key(name) not in found]
    return sorted(organs, key=lambda organ: usual.index(organ["key"]))


def page_frames(exam: Examination, rows: list[int], pictures: dict[int, str]) -> list[Json]:
    """`lesion` and `normal` are the frame's most probable classes, which Accept and Reject give it."""
    scores = exam.scores()
    lesions = exam.most_probable(normal=False)
    normals = exam.most_probable(normal=True)
    frames = []
    for row in rows:
        frame = moment(exam, row) | {
            "row": row,
            "name": exam.frames.names[row],
            "score": round(float(scores[row]), 4),
            "lesion": exam.classes[lesions[row]],
            "normal": exam.classes[normals[row]],
            "picture": pictures.get(row),
        }
        if scores[row] >= exam.threshold:
            frame["isFlagged"] = True
        if signals := exam.frames.signals_at(row):
            frame["signals"] = signals
        frames.append(frame)
    return frames


def page_findings(exam: Examination, listed: list[Finding], shown: list[list[int]], heat: dict[int, str]) -> list[Json]:
    numbers = exam.frames.numbers
    return [
        {
            "rank": rank,
            "name": exam.classes[finding.kind],
            "first": int(numbers[finding.first]),
            "last": int(numbers[finding.last]),
            "peak": int(numbers[finding.peak]),
            "flaggedCount": len(finding.rows),
            "numbers": numbers[rows].tolist(),
            "flaggedNumbers": numbers[np.intersect1d(rows, finding.rows)].tolist(),
            "heat": heat.get(finding.peak),
        }
        for rank, (finding, rows) in enumerate(zip(listed, shown, strict=True), 1)
    ]
