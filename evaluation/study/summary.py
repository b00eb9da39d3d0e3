"""What a study writes beside its examinations' folders."""

import json
import re
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import Notice, datasets
from ..results.stored import config_notices
from ..screening.steps import Outcome
from .froc import Tally, by_class, curve, study_scores, tally
from .froc_chart import froc_charts
from .index import index_page

COUNTS = ("frames", "findings", "findings_left_out", "frames_to_read")
TRUTH_COUNTS = ("lesions", "lesions_hit", "false_peaks", "lesions_found", "lesions_shown", "false_findings")
TRUTH_FILES = ("froc.csv", "froc_by_class.csv", "froc.svg")
FILES = ("index.html", "examinations.csv", "metrics.json", "events.json", *TRUTH_FILES)
FROC_HEADER = ["threshold", "sensitivity", "false_peaks_per_examination"]


@dataclass
class Screened:
    """The little that is held of an examination until the study ends."""

    metrics: dict[str, Any]
    events: list[tuple[int, int, str]]  # first frame, last frame, label
    tally: Tally
    is_complete: bool

    @staticmethod
    def of(outcome: Outcome) -> "Screened":
        metrics, listed = outcome.metrics, outcome.metrics["findings"]
        events = [(mark.first, mark.last, mark.label) for mark in outcome.marks[:listed]]
        events += [(each["first_frame"], each["last_frame"], each["organ"]) for each in metrics.get("sections", [])]
        return Screened(metrics, events, tally(outcome.lesions, outcome.marks, listed), outcome.is_complete)


def gather_notices(screened: dict[str, Screened]) -> list[Notice]:
    """Each warning once. One that is not the same for all is given for the first, with the names of the others."""
    alike: dict[tuple[str, str], dict[str, Notice]] = defaultdict(dict)
    for name, own in screened.items():
        for notice in config_notices(own.metrics):
            alike[notice.kind, re.sub(r"[\d.,]+", "", notice.text)].setdefault(name, notice)
    gathered = []
    for notices in alike.values():
        (name, first), *others = notices.items()
        if len(notices) == len(screened) and len(set(notices.values())) == 1:
            gathered.append(first)
        else:
            text = f"In {name}: {str(first)[:-1]}" + ". Likewise in" * bool(others)
            gathered.append(Notice.about(first.kind, text, dict(others)))
    return gathered


def write_events(path: Path, names: list[str], screened: dict[str, Screened]) -> None:
    """In the form that RARE-VISION scores, which ranks a label's events by their order and needs every video."""
    with datasets.replacing(path) as file:
        file.write(b'{"videos": [')
        for place, name in enumerate(names):
            events = screened[name].events if name in screened else []
            video = {"video_id": name, "events": [{"start": a, "end": b, "label": [label]} for a, b, label in events]}
            file.write(f"{',' * bool(place)}\n{json.dumps(video)}".encode())
        file.write(b"\n]}\n")


def write_curves(out: Path, tallies: list[Tally]) -> None:
    points = curve(tallies)
    datasets.write_table(
        out / "froc.csv", FROC_HEADER, ([None if np.isnan(x) else x for x in p.tolist()] for p in points)
    )
    rows = []
    for label, own in by_class(tallies).items():
        points = curve(own)
        rows += [[label, *point] for point in points[np.diff(points[:, 1], prepend=0) > 0].tolist()]
    datasets.write_table(out / "froc_by_class.csv", ["class", *FROC_HEADER], rows)


def write_summary(
    out: Path, names: list[str], screened: dict[str, Screened], failed: dict[str, str], notices: list[Notice]
) -> dict[str, Any]:
    """Returns its metrics.json. `failed` gives the cause for each of the `names` that was not screened."""
    screens = {name: own.metrics for name, own in screened.items()}
    has_truth = any("lesions" in metrics for metrics in screens.values())
    counts = COUNTS + TRUTH_COUNTS * has_truth
    rows = ([name, *(own[key] for key in counts)] for name, own in screens.items())
    datasets.write_table(out / "examinations.csv", ["examination", *counts], rows)
    write_events(out / "events.json", names, screened)

    metrics: dict[str, Any] = {"examinations": len(screens)}
    metrics |= {key: sum(own[key] for own in screens.values()) for key in counts}
    charts = []
    for file in TRUTH_FILES:
        (out / file).unlink(missing_ok=True)
    if has_truth:
        tallies = [own.tally for own in screened.values()]
        metrics |= study_scores(tallies)
        write_curves(out, tallies)
        charts = froc_charts(tallies)
        datasets.write_text(out / "froc.svg", charts[0])
    if failed:
        notices = [
            Notice.about("failed", "Not screened, and so in no count", failed),
            *notices,
        ]
    notices = notices + gather_notices(screened)
    metrics |= {"failed": failed, "warnings": list(map(str, notices)), "notices": list(map(asdict, notices))}
    datasets.write_json(out / "metrics.json", metrics)
    datasets.write_text(out / "index.html", index_page(out.resolve().name, screens, metrics, charts))
    return metrics
