"""review.html: what it says of the examination. What it does is in the scripts beside this file."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ... import UserError, datasets
from ...inputs.video import clock
from ...pages.markup import Html, asset, html_table, page, tag
from ..examination import Examination
from ..findings import Finding
from ..source import Source, review_group
from .data import page_findings, rows_to_show, timeline
from .pictures import heat_maps, keep_pictures

if TYPE_CHECKING:
    from ...model.classifier import Classifier

SCRIPTS = ("review-basics.js", "review-decisions.js", "review-timeline.js", "review-drawing.js", "review.js")
# Kinds of notice that are for whoever trained the model, and folded away. Any other may change how one reads.
FOR_THE_TRAINER = {"threshold", "unfinished_folds", "seen", "seen_group"}


@dataclass
class Shown:
    rows: list[int]  # those on the page, in order
    missing: int  # how many of their pictures could not be read


def header(title: str, exam: Examination, listed: int, left_out: int) -> Html:
    summary = f"{len(exam.frames):,} frames. Findings: {listed:,}"
    summary += f"; --top left out {left_out:,} more." if left_out else "."
    alarms = [tag("p", notice, class_="alarm", role="alert") for notice in exam.notices if notice.kind == "unfamiliar"]
    others = [notice for notice in exam.notices if notice.kind not in {"unfamiliar", *FOR_THE_TRAINER}]
    return tag(
        "header",
        tag("h1", title),
        tag("p", tag("b", "This is pre-screening, not diagnosis: a short list is not a clean examination. "), summary),
        *alarms,
        *(tag("p", notice, class_="wary") for notice in others),
    )


def organ_table(exam: Examination) -> Html:
    """What a capsule report starts with."""
    rows = []
    for section in exam.sections:
        times = [
            "" if seconds is None else clock(seconds) for seconds in (exam.frames.time(section.first), section.seconds)
        ]
        rows.append([section.organ, exam.frames.numbers[section.first], exam.frames.numbers[section.last], *times])
    table = html_table(["Organ", "First frame", "Last frame", "Reached at", "Transit time"], rows)
    return tag("section", tag("h2", "Organs, as a model places them"), table, id="transit")


def advice(exam: Examination, command: str | None) -> Html:
    notices = [notice for notice in exam.notices if notice.kind in FOR_THE_TRAINER]
    training = (
        "To train on the downloaded labels, give this folder's present place after --image-root. "
        "Training needs two classes or more."
    )
    return tag(
        "details",
        tag("summary", "For whoever trained the model", f" (warnings: {len(notices)})" if notices else ""),
        tag("p", f"Model: {exam.model}. Threshold: {exam.threshold:.4g}."),
        *(tag("p", notice, class_="wary") for notice in notices),
        *([tag("p", training), tag("code", command, id="command")] if command else []),
    )


def scripts(data: dict[str, Any]) -> list[Html]:
    as_json = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # so that no name can end the element
    code = [tag("script", asset(__file__, name)) for name in SCRIPTS]
    return [tag("script", Html(as_json), type="application/json", id="data"), *code]


def render(
    out: Path,
    origin: Path,
    exam: Examination,
    findings: list[Finding],
    top: int,
    source: Source | None,
    model: Classifier | None,
) -> Shown:
    """Keep the pictures of the first `top` findings, and write their page. What is in `out` already is written over.

    `origin` names the page: the examination, or else the table.
    """
    scores, listed = exam.scores(), findings[:top]
    rows = sorted({row for finding in listed for row in rows_to_show(finding, scores)})
    # With this in their names, two examinations share neither decisions nor kept frames. Browsers hold decisions
    # under it, by the frames' numbers, so it must stay what it is for the same examination, scores and numbers.
    numbering = b"by name" if exam.is_numbered_by_name else b""
    key = f"{datasets.digest(bytes(origin) + scores.tobytes() + numbering):016x}"
    pictures = keep_pictures(out, key, exam, rows, source) if source else {}
    heat = heat_maps(out, model, listed, pictures) if model else {}

    name = origin.stem if origin.is_file() else origin.name
    download = re.sub(r"[^\w.-]+", "-", name).strip("-.")
    data = {
        "key": key,
        "group": review_group(origin),
        "download": download,
        "classes": [name for name in exam.classes if name not in exam.normal],
        "normal": exam.normal,
        "hasPictures": source is not None,
        "crop": list(model.framing.crop) if model and model.framing.crop else [0, 0, 1, 1],
        "leftOut": len(findings) - len(listed),
        "timeline": timeline(exam, findings, top),
        "findings": page_findings(exam, listed, pictures, heat),
    }
    command = f"python baselines.py --preset probe --data {download}-decisions.csv --split none"
    command += f" --image-root {datasets.shell_word(os.path.abspath(out))}"
    title = f"{origin.parent.name}/{name}" if name == "frames" else name
    desk = tag(
        "div", header(title, exam, len(listed), len(findings) - len(listed)), asset(__file__, "review.html"), id="desk"
    )
    footer = tag("footer", organ_table(exam) if exam.sections else "", advice(exam, command if pictures else None))
    body = tag("main", desk, asset(__file__, "review-list.html")), footer, *scripts(data)
    datasets.write_text(out / "review.html", page(f"Review of {title}", asset(__file__, "review.css"), *body))
    return Shown(rows, len(rows) - len(pictures) if source else 0)


def frames_on_page(out: Path) -> list[int]:
    """For a screen of release 0.3, whose record does not list them."""
    found = re.search(r'id="data">(.*?)</script>', (out / "review.html").read_text("utf-8"))
    if not found:
        raise UserError(f"{out / 'review.html'} is damaged. Remove it, and the examination is screened again.")
    return sorted({frame["number"] for finding in json.loads(found[1])["findings"] for frame in finding["frames"]})
