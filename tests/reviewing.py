"""Review pages of given findings, whatever the rule that finds them, and a reader's hands."""

import csv
from pathlib import Path

import numpy as np
from support import make_examination

from evaluation.screening.examination import Examination
from evaluation.screening.findings import Finding
from evaluation.screening.frame_table import FrameTable
from evaluation.screening.review.page import render
from evaluation.screening.source import Source

BLEEDING = '=<img src=x onerror="document.title=1"></script>'
THREE = [(0, 60, 69, 64, 0.95), (1, 70, 72, 70, 0.8), (0, 9, 9, 9, 0.7)]  # class, first, last, peak and its score


def rendered(folder, spans=THREE, count=100, top=100, pictures=True, model=None, **fields):
    """The page's address. A finding's other frames score a tenth less than its peak, and there are two a second."""
    fields = {"classes": [BLEEDING, "ulcer", "normal"], "normal": ["normal"]} | fields
    probabilities = np.zeros((count, len(fields["classes"])))
    for kind, first, last, peak, score in spans:
        probabilities[first : last + 1, kind] = score - 0.1
        probabilities[peak, kind] = score
    probabilities[:, -1] = 1 - probabilities.sum(1)
    names = [f"f{number}.png" for number in range(count)]
    exam = Examination(FrameTable(names, np.arange(count), np.arange(count) / 2, probabilities), model="m", **fields)
    findings = [Finding(kind, np.arange(first, last + 1), peak) for kind, first, last, peak, _ in spans]
    source, out = folder / "exam", folder / "out"
    if pictures and not source.exists():
        make_examination(source)
    out.mkdir(parents=True, exist_ok=True)
    render(out, source, exam, findings, top, Source(source) if pictures else None, model)
    return (out / "review.html").as_uri()


def press(page, keys):
    for key in keys.split():
        page.keyboard.press({"<": "ArrowLeft", ">": "ArrowRight", "v": "ArrowDown", "^": "ArrowUp"}.get(key, key))


def download(page, key):
    with page.expect_download() as started:
        press(page, key)
    return list(csv.DictReader(Path(started.value.path()).read_text("utf-8").splitlines()))


def labels(page):
    """By frame. The class BLEEDING is given as B."""
    rows = download(page, "d")
    found = {int(Path(row["filename"]).stem[-6:]): row["label"].replace(f"'{BLEEDING}", "B") for row in rows}
    assert len(found) == len(rows) and list(rows[0]) == ["filename", "label", "group"]
    return found


def verdicts(page):
    return {int(row["peak_frame"]): row["decision"] for row in download(page, "f")}


def frame(page):
    return int(page.inner_text("#place").split(",")[0].removeprefix("Frame "))
