"""review.html: what it says of the examination. What it does is in the scripts beside this file."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ... import Notice, datasets
from ...pages.markup import Html, asset, page, tag
from ..examination import Examination
from ..findings import GAP, Finding
from ..matching import name_of
from ..record import digest_of, labels_group
from ..source import Source, review_group
from . import data
from .data import Json, Selection
from .pictures import damaged_files, heat_maps, keep_pictures

if TYPE_CHECKING:
    from ...model.classifier import Classifier

SCRIPTS = (  # review-NAME.js. Each builds on those before it, and review.js comes last
    *("basics", "storage", "log", "labels", "boxes", "organs", "comments", "downloads", "file", "earlier"),
    *("timeline", "drawing", "list", "looking", "deciding", "borders", "report"),
)
# Kinds of notice that are for whoever trained the model, and folded away. Any other may change how one reads.
FOR_THE_TRAINER = {"unfinished_folds", "seen", "seen_group"}


@dataclass
class Review:
    """What a page is made of. No truth is among it."""

    origin: Path  # names the page: the examination, or else the table
    exam: Examination
    findings: list[Finding]  # all, listed or not
    listed: list[Finding]
    source: Source | None
    model: Classifier | None
    gap: int = GAP
    all_frames: bool = False
    is_in_study: bool = False
    fingerprint: str = ""  # of the source
    table: Path | None = None  # of scores, if no model made them

    @property
    def left_out(self) -> int:
        return len(self.findings) - len(self.listed)

    @property
    def name(self) -> str:
        return self.origin.stem if self.origin.is_file() else self.origin.name

    @property
    def title(self) -> str:
        return f"{self.origin.parent.name}/frames" if self.name == "frames" else self.name

    def key(self) -> str:
        """It names the kept frames. Earlier pages stored decisions under it, so it must stay what it is."""
        numbering = b"by name" if self.exam.is_numbered_by_name else b""
        return f"{datasets.digest(bytes(self.origin) + self.exam.scores().tobytes() + numbering):016x}"

    def earlier_keys(self) -> list[str]:
        """With those of the screen whose table this is, as the examination may have moved since."""
        if not self.table or self.table.name != "frames.csv":
            return [self.key()]
        by_name = datasets.read_json(self.table.with_name("metrics.json")).get("numbered_by_name", False)
        then = read_page(self.table.with_name("review.html")) if by_name == self.exam.is_numbered_by_name else {}
        return sorted({self.key(), then.get("key", self.key()), *then.get("earlierKeys", [])})

    def identity(self) -> str:
        """What a review is tied to. Of a table alone, nothing but its scores tells whose frames they are."""
        return self.fingerprint or digest_of([self.exam.frames.names, self.exam.scores().tolist()])


def read_page(path: Path) -> Json:
    """What a page's scripts read. Empty if there is no such page."""
    with suppress(OSError, ValueError):
        return json.loads(path.read_text("utf-8").partition('id="data">')[2].partition("</script>")[0])
    return {}


def header(review: Review) -> Html:
    exam = review.exam
    summary = f"{len(exam.frames):,} frames. Findings: {len(review.listed):,}"
    summary += f"; --top left out {review.left_out:,} more." if review.left_out else "."
    alarms = [tag("p", notice, class_="alarm", role="alert") for notice in exam.notices if notice.kind == "unfamiliar"]
    others = [notice for notice in exam.notices if notice.kind not in {"unfamiliar", *FOR_THE_TRAINER}]
    way_back = tag("a", "← Study", href="../index.html", id="study") if review.is_in_study else ""
    return tag(
        "header",
        tag("div", way_back, tag("h1", review.title), asset(__file__, "review-top.html"), id="top"),
        tag("p", tag("b", "This is pre-screening, not diagnosis: a short list is not a clean examination. "), summary),
        *alarms,
        *(tag("p", notice, class_="wary") for notice in others),
    )


def advice(exam: Examination) -> Html:
    notices = [notice for notice in exam.notices if notice.kind in FOR_THE_TRAINER]
    return tag(
        "details",
        tag("summary", "For whoever trained the model", f" (warnings: {len(notices)})" if notices else ""),
        tag("p", f"Model: {exam.model}. Threshold: {exam.threshold:.4g}."),
        *(tag("p", notice, class_="wary") for notice in notices),
        tag("p", "To train or adapt a model on saved reviews, make one label table of them:"),
        tag("code", "python evaluate.py labels NAME-review.json --out labels.csv", id="command"),
        id="trainer",
    )


def scripts(content: Json) -> list[Html]:
    as_json = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")  # so that no name can end the element
    files = [*(f"review-{name}.js" for name in SCRIPTS), "review.js"]
    code = "\n".join(['"use strict";', *(asset(__file__, file) for file in files)])
    return [tag("script", Html(as_json), type="application/json", id="data"), tag("script", Html(code))]


def page_data(review: Review, selection: Selection, pictures: dict[int, str], heat: dict[int, str]) -> Json:
    exam = review.exam
    crop = review.model.framing.crop if review.model else None
    places = data.positions(exam, review.source)
    identity = review.identity()
    return {
        "key": review.key(),
        "earlierKeys": review.earlier_keys(),
        "examination": identity,
        "labelsGroup": labels_group(name_of(review.origin), identity),
        "numbers": data.numbers_by_position(exam, places),
        "title": review.title,
        "group": review_group(review.origin),
        "download": re.sub(r"[^\w.-]+", "-", review.name).strip("-.") or "examination",
        "model": exam.model,
        "threshold": exam.threshold,
        "classes": [name for name in exam.classes if name not in exam.normal],
        "normal": exam.normal,
        "warnings": [{"kind": notice.kind, "text": str(notice)} for notice in exam.notices],
        "hasPictures": review.source is not None,
        "crop": list(crop or [0, 0, 1, 1]),
        "gap": review.gap,
        "frameCount": len(exam.frames),
        "leftOut": review.left_out,
        "timeline": data.timeline(exam, review.findings, len(review.listed)),
        "organs": data.page_organs(exam),
        "frames": data.page_frames(exam, selection.rows, places, pictures),
        "findings": data.page_findings(exam, review.listed, selection.by_finding, heat),
        "checks": [int(exam.frames.numbers[row]) for row in selection.checks if row in pictures],
        "nearMisses": exam.frames.numbers[selection.near_misses].tolist(),
    }


def render(out: Path, review: Review) -> list[int]:
    """Keep the page's pictures, and write the page. Returns the rows to read: those of the listed findings."""
    exam = review.exam
    selection = data.select(exam, review.listed, review.source is not None, review.gap, review.all_frames)
    pictures: dict[int, str] = {}
    if review.source:
        # A model has just decoded every frame. Beside a table, the findings' frames are put to that test.
        damaged = set() if review.model else damaged_files(exam, selection.to_read, review.source)
        rows = [row for row in selection.rows if row not in damaged]
        pictures = keep_pictures(out, review.key(), exam, rows, review.source)
        if missing := len(selection.rows) - len(pictures):
            text = "{count} frames of the table could not be read in the examination"
            exam.notices.append(Notice("missing_pictures", text, count=missing))
    heat = heat_maps(out, review.model, review.listed, pictures) if review.model and not review.model.locates else {}

    desk = tag("div", header(review), asset(__file__, "review.html"), id="desk")
    body = [
        tag("main", desk, asset(__file__, "review-list.html")),
        tag("footer", asset(__file__, "review-help.html"), advice(exam)),
        asset(__file__, "review-report.html"),
        *scripts(page_data(review, selection, pictures, heat)),
    ]
    style = Html(asset(__file__, "review.css") + asset(__file__, "review-report.css"))
    datasets.write_text(out / "review.html", page(f"Review of {review.title}", style, *body))
    return selection.to_read
