"""The label timelines of 60 whole examinations of Galar (Le Floch et al., 2025). They have no pixels."""

import sys
from collections import defaultdict
from pathlib import Path

from real_data import REAL_DATA

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import datasets  # noqa: E402
from evaluation.screening.truth import Lesion  # noqa: E402

EVENTS = REAL_DATA / "galar" / "events.csv"


def read_timelines() -> dict[str, list[Lesion]]:
    """Each examination's runs of one label: organs, landmarks and lesions alike."""
    timelines = defaultdict(list)
    for _, row in datasets.read_table(EVENTS, "examination", "label")[1]:
        timelines[row["examination"]].append(Lesion(int(row["firstframe"]), int(row["lastframe"]), row["label"]))
    return dict(sorted(timelines.items(), key=lambda item: int(item[0])))
