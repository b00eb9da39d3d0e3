"""What a study writes beside its examinations' folders."""

import json
from pathlib import Path

import numpy as np

from .. import Notice, datasets
from .froc import Tally, by_class, curve, study_scores, tally
from .froc_chart import froc_charts
from .index import index_page
from .metrics import COUNTS, Screened, StudyMetrics, write_study_metrics
from .notices import gather_notices

TRUTH_FILES = ("froc.csv", "froc_by_class.csv", "froc.svg")
FILES = ("index.html", "examinations.csv", "metrics.json", "events.json", *TRUTH_FILES)
FROC_HEADER = ["threshold", "sensitivity", "false_peaks_per_examination"]
HIGHEST = (1, 1, np.inf)  # of each of those. A score above 1 only gives an order


def write_events(path: Path, names: list[str], screened: dict[str, Screened]) -> None:
    """Each examination's listed findings in their order, and then its organs. One that failed has no events."""
    with datasets.replacing(path) as file:
        file.write(b'{"videos": [')
        for place, name in enumerate(names):
            events = screened[name].events if name in screened else []
            video = {"video_id": name, "events": [{"start": a, "end": b, "label": [label]} for a, b, label in events]}
            file.write(b",\n" if place else b"\n")
            file.write(json.dumps(video).encode())
        file.write(b"\n]}\n")


def write_curves(out: Path, tallies: list[Tally]) -> None:
    points = curve(tallies).clip(max=HIGHEST)
    datasets.write_table(
        out / "froc.csv", FROC_HEADER, ([None if np.isnan(x) else x for x in p.tolist()] for p in points)
    )
    rows = []
    for label, own in by_class(tallies).items():
        points = curve(own).clip(max=HIGHEST)
        rows += [[label, *point] for point in points[np.diff(points[:, 1], prepend=0) > 0].tolist()]
    datasets.write_table(out / "froc_by_class.csv", ["class", *FROC_HEADER], rows)


def write_summary(
    out: Path,
    names: list[str],
    screened: dict[str, Screened],
    failed: dict[str, str],
    not_counted: dict[str, str],
    notices: list[Notice],
) -> StudyMetrics:
    """`failed` gives the cause for each of the `names` that was not screened, and `not_counted` likewise."""
    rows = {name: own.counts(name not in not_counted) for name, own in screened.items()}
    columns = list(next(iter(rows.values()), COUNTS))
    datasets.write_table(
        out / "examinations.csv", ["examination", *columns], ([n, *r.values()] for n, r in rows.items())
    )
    write_events(out / "events.json", names, screened)

    totals = {key: sum(row[key] or 0 for row in rows.values()) for key in columns}
    failures = [Notice.about("failed", "Not screened, and so in no count", failed)] if failed else []
    metrics = StudyMetrics(len(screened), totals, None, failed, failures + notices + gather_notices(screened))
    tallies = [screened[name].tally for name in sorted(screened.keys() - not_counted)]  # the draws go by this order
    charts = []
    for file in TRUTH_FILES:
        (out / file).unlink(missing_ok=True)
    if "lesions" in totals:
        tallies = tallies or [tally([], [], 0)]
        metrics.not_counted = not_counted
        metrics.scores = study_scores(tallies)
        write_curves(out, tallies)
        charts = froc_charts(tallies)
        datasets.write_text(out / "froc.svg", charts[0])
    write_study_metrics(out, metrics)
    datasets.write_text(out / "index.html", index_page(out.resolve().name, screened, metrics, notices, tallies, charts))
    return metrics
