"""index.html of a study: a row for each examination, which leads to its review page."""

import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from ..inputs.video import clock
from ..pages.markup import Html, asset, html_table, page, tag
from ..results.statistics import percent
from ..screening.names import organ_key

COUNTS = {"frames": "Frames", "findings": "Findings", "findings_left_out": "Left out", "frames_to_read": "To read"}
COUNTS |= {"lesions": "Lesions", "lesions_hit": "Hit", "false_peaks": "False peaks"}
CAUTION = "This is pre-screening, not diagnosis: a short list is not a clean examination."


def with_interval(scores: dict[str, Any], key: str = "sensitivity") -> str:
    if scores[key] is None:
        return "no lesion"
    bounds = scores[f"{key}_interval"]
    return f"{percent(scores[key])} ({' to '.join(map(percent, bounds)) if bounds else 'no interval'})"


def verdict(metrics: dict[str, Any]) -> list[str]:
    """What a study with --truth comes to."""
    false_peaks = f"False peaks an examination: {metrics['false_peaks'] / metrics['examinations']:.1f}."
    if not metrics["lesions"]:
        return [f"The truth has no lesion in these examinations. {false_peaks}"]
    return [
        f"{metrics['lesions_hit']:,} of {metrics['lesions']:,} lesions hit by a listed finding's peak: "
        f"{with_interval(metrics)}. {false_peaks}",
        f"A lesion was hit in {metrics['examinations_hit']:,} of the {metrics['examinations_with_lesions']:,} "
        f"examinations that have one: {with_interval(metrics, 'examination_sensitivity')}.",
    ]


def transit(metrics: dict[str, Any]) -> str:
    """How long the capsule was in the small bowel. If the examination starts or ends there, it was longer."""
    sections = metrics.get("sections", [])
    for place, section in enumerate(sections):
        if organ_key(section["organ"]) == "smallintestine":
            frames = f"{section['last_frame'] - section['first_frame'] + 1:,} frames"
            length = frames if section["seconds"] is None else clock(section["seconds"])[:-2]
            return length if 0 < place < len(sections) - 1 else f"at least {length}"
    return "–"


def examinations_table(screens: dict[str, dict[str, Any]], for_all: set[str]) -> Html:
    counts = [key for key in COUNTS if all(key in metrics for metrics in screens.values())]
    has_organs = any("sections" in metrics for metrics in screens.values())
    header = ["Examination", *(COUNTS[key] for key in counts), *["Small bowel"] * has_organs]
    bodies = []
    for name, metrics in screens.items():
        link = tag("a", name, href=f"{quote(os.fsencode(name))}/review.html")
        cells = [*(f"{metrics[key]:,}" for key in counts), *[transit(metrics)] * has_organs]
        rows = [tag("tr", tag("th", link, scope="row"), *(tag("td", cell) for cell in cells))]
        own = [text for text in metrics["warnings"] if text not in for_all]
        rows += [tag("tr", tag("td", tag("p", text), colspan=len(header)), class_="own") for text in own]
        bodies.append(tag("tbody", *rows))
    head = tag("thead", tag("tr", *(tag("th", name) for name in header)))
    return tag("div", tag("table", head, *bodies, id="examinations"), class_="scroll")


def froc_section(metrics: dict[str, Any], charts: Sequence[Html]) -> list[Html]:
    points = [[f"{point['false_peaks_per_examination']}", with_interval(point)] for point in metrics["froc"]]
    classes = [
        [label, f"{own['lesions_hit']:,} of {own['lesions']:,}", with_interval(own)]
        for label, own in metrics["per_class"].items()
    ]
    return [
        tag("h2", "Lesions hit against false peaks"),
        tag("p", "Over all findings, listed or not. Each curve is level past its last finding.", class_="quiet"),
        tag("div", *charts, class_="grid", id="froc"),
        html_table(["False peaks an examination, at most", "Lesions hit"], points),
        tag("h2", "By class"),
        tag("p", "By the listed findings, of whatever class.", class_="quiet"),
        html_table(["True label", "Hit", "Share"], classes),
    ]


def index_page(title: str, screens: dict[str, dict[str, Any]], metrics: dict[str, Any], charts: Sequence[Html]) -> str:
    """`screens` holds each examination's metrics.json, and `metrics` is the study's."""
    models = list(dict.fromkeys(own["model"] for own in screens.values()))
    thresholds = sorted({f"{own['threshold']:.4g}" for own in screens.values()}, key=float)
    about = f"{metrics['examinations']:,} examinations, {metrics['frames']:,} frames. "
    about += f"Threshold: {' to '.join(dict.fromkeys(thresholds[:1] + thresholds[-1:]))}. " * bool(screens)
    about += f"Scores: {models[0]}." if len(models) == 1 else ""
    body = [tag("h1", f"Study: {title}"), tag("p", tag("b", CAUTION), " ", about)]
    if "lesions" in metrics:
        body += [tag("p", text, class_="verdict") for text in verdict(metrics)]
        body.append(tag("p", "Intervals are 95%, over examinations.", class_="quiet"))
    if metrics["warnings"]:
        body.append(tag("ul", *(tag("li", text) for text in metrics["warnings"]), class_="wary", id="warnings"))
    if metrics["failed"]:
        causes = (tag("li", tag("b", name), f": {cause}") for name, cause in metrics["failed"].items())
        body += [tag("h2", "Not screened"), tag("ul", *causes, class_="wary", id="failed")]
    if screens:
        advice = "Left out: findings above the threshold that --top does not list. To read: the frames on its page."
        body += [tag("h2", "Examinations"), tag("p", advice, class_="quiet")]
        body.append(examinations_table(screens, set(metrics["warnings"])))
    if metrics.get("lesions"):
        body += froc_section(metrics, charts)
    return page(f"Study: {title}", asset(__file__, "study.css"), *body)
