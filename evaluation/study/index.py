"""index.html of a study: a row for each examination, which leads to its review page."""

import os
from collections.abc import Sequence
from urllib.parse import quote

from ..inputs.video import clock
from ..pages.markup import Html, asset, html_table, page, tag
from ..results.statistics import percent
from ..screening.metrics import SectionMetrics
from ..screening.names import organ_key
from .froc import FrocPoint, Sensitivity, StudyScores
from .metrics import Screened, StudyMetrics

COUNTS = {"frames": "Frames", "findings": "Findings", "findings_left_out": "Left out", "frames_to_read": "To read"}
COUNTS |= {"lesions": "Lesions", "lesions_hit": "Hit", "false_peaks": "False positives"}
CAUTION = "This is pre-screening, not diagnosis: a short list is not a clean examination."


def share_words(share: float | None, bounds: list[float] | None) -> str:
    if share is None:
        return "no lesion"
    return f"{percent(share)} ({' to '.join(map(percent, bounds)) if bounds else 'no interval'})"


def with_interval(scores: Sensitivity | FrocPoint) -> str:
    return share_words(scores.sensitivity, scores.sensitivity_interval)


def verdict(metrics: StudyMetrics) -> list[str]:
    """What a study with --truth comes to."""
    if not (scores := metrics.scores):
        return []
    false_positives = f"False positives per examination: {metrics.totals['false_peaks'] / metrics.examinations:.1f}."
    if not scores.listed.lesions:
        return [f"The truth has no lesion in these examinations. {false_positives}"]
    by_examination = share_words(scores.examination_sensitivity, scores.examination_sensitivity_interval)
    return [
        f"{scores.listed.lesions_hit:,} of {scores.listed.lesions:,} lesions hit by a listed finding's peak: "
        f"{with_interval(scores.listed)}. {false_positives}",
        f"A lesion was hit in {scores.examinations_hit:,} of the {scores.examinations_with_lesions:,} "
        f"examinations that have one: {by_examination}.",
    ]


def transit(sections: list[SectionMetrics]) -> str:
    """How long the capsule was in the small bowel. If the examination starts or ends there, it was longer."""
    for place, section in enumerate(sections):
        if organ_key(section.organ) == "smallintestine":
            frames = f"{section.last_frame - section.first_frame + 1:,} frames"
            length = frames if section.seconds is None else clock(section.seconds)[:-2]
            return length if 0 < place < len(sections) - 1 else f"at least {length}"
    return "–"


def examinations_table(screened: dict[str, Screened], metrics: StudyMetrics) -> Html:
    keys = [key for key in COUNTS if key in metrics.totals]
    has_organs = any(own.metrics.sections for own in screened.values())
    header = ["Examination", *(COUNTS[key] for key in keys)]
    if has_organs:
        header.append("Small bowel")
    bodies = []
    for name, own in screened.items():
        link = tag("a", name, href=f"{quote(os.fsencode(name))}/review.html")
        cells = [f"{own.counts()[key]:,}" for key in keys]
        if has_organs:
            cells.append(transit(own.metrics.sections))
        rows = [tag("tr", tag("th", link, scope="row"), *(tag("td", cell) for cell in cells))]
        for notice in own.metrics.notices:
            if notice not in metrics.notices:
                rows.append(tag("tr", tag("td", tag("p", notice), colspan=len(header)), class_="own"))
        bodies.append(tag("tbody", *rows))
    head = tag("thead", tag("tr", *(tag("th", name) for name in header)))
    return tag("div", tag("table", head, *bodies, id="examinations"), class_="scroll")


def froc_section(scores: StudyScores, charts: Sequence[Html]) -> list[Html]:
    points = [[f"{point.false_peaks_per_examination}", with_interval(point)] for point in scores.froc]
    classes = [
        [label, f"{own.lesions_hit:,} of {own.lesions:,}", with_interval(own)]
        for label, own in scores.per_class.items()
    ]
    return [
        tag("h2", "Lesions hit against false positives (FROC)"),
        tag("p", "Over all findings, listed or not. Each curve is level past its last finding.", class_="quiet"),
        tag("div", *charts, class_="grid", id="froc"),
        html_table(["False positives per examination, at most", "Lesions hit"], points),
        tag("h2", "By class"),
        tag("p", "By the listed findings, of whatever class.", class_="quiet"),
        html_table(["True label", "Hit", "Share"], classes),
    ]


def index_page(title: str, screened: dict[str, Screened], metrics: StudyMetrics, charts: Sequence[Html]) -> str:
    models = list(dict.fromkeys(own.metrics.model for own in screened.values()))
    thresholds = sorted({f"{own.metrics.threshold:.4g}" for own in screened.values()}, key=float)
    about = f"{metrics.examinations:,} examinations, {metrics.totals['frames']:,} frames. "
    if thresholds:
        about += f"Threshold: {' to '.join(dict.fromkeys([thresholds[0], thresholds[-1]]))}. "
    if len(models) == 1:
        about += f"Scores: {models[0]}."
    body = [tag("h1", f"Study: {title}"), tag("p", tag("b", CAUTION), " ", about)]
    if metrics.scores:
        body += [tag("p", text, class_="verdict") for text in verdict(metrics)]
        body.append(tag("p", "Intervals are 95%, over examinations.", class_="quiet"))
    if metrics.notices:
        body.append(tag("ul", *(tag("li", notice) for notice in metrics.notices), class_="wary", id="warnings"))
    if metrics.failed:
        causes = (tag("li", tag("b", name), f": {cause}") for name, cause in metrics.failed.items())
        body += [tag("h2", "Not screened"), tag("ul", *causes, class_="wary", id="failed")]
    if screened:
        advice = "Left out: findings above the threshold that --top does not list. To read: the frames on its page."
        body += [tag("h2", "Examinations"), tag("p", advice, class_="quiet")]
        body.append(examinations_table(screened, metrics))
    if metrics.scores and metrics.scores.listed.lesions:
        body += froc_section(metrics.scores, charts)
    return page(f"Study: {title}", asset(__file__, "study.css"), *body)
