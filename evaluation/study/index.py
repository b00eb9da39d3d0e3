"""index.html of a study: what to read first, the warnings, the examinations, and the lesions hit."""

import os
from collections.abc import Sequence
from urllib.parse import quote

from .. import Notice, some
from ..inputs.recording import clock
from ..pages.markup import Html, asset, page, tag
from ..results.normal import organ_key
from ..results.statistics import percent
from ..screening.examination import Section
from .froc import StudyScores
from .froc_chart import froc_section, share_words, with_interval
from .screened import LEARNED, Alike, Screened, Study, alike_notices, is_of_all

CAUTION = "This is pre-screening, not diagnosis: a short list is not a clean examination."
OF_FINDINGS = "Flagged: frames that reach the threshold. To read: the frames of the listed findings."
OF_LESIONS = (
    "Hit: lesions in which a listed finding has its peak. Shown: lesions with any frame among those to read. "
    "False positives: listed findings whose peak is in no lesion."
)
PLACES = 2  # long examinations all have some score near 1, and its later digits say little
MOST = 0.5
RULE = (
    "In the order to read them: by the highest score, to two places, and then by the share of flagged frames. "
    "Those whose scores are in doubt follow the others that have findings."
)
COUNTS = {
    "findings": "Findings",
    "findings_left_out": "Beyond --top",
    "frames_to_read": "To read",
    "lesions": "Lesions",
    "lesions_hit": "Hit",
    "lesions_shown": "Shown",
    "false_peaks": "False positives",
}
WORDS = {  # for the kinds of notices whose names do not say what is wrong
    "unfamiliar": "unfamiliar frames",
    "flooded": "mostly flagged",
    "same": "two names",
    "truth": "truth in doubt",
    "organs": "organs in doubt",
    "not_reached": "passage incomplete",
    "barely_reached": "passage in doubt",
    "left_out": "files left out",
    "other_streams": "video left out",
    "parts": "in parts",
    "burned_in": "patient's text",
    "independent": "independent classes",
    "generated": "demo model",
    "stored": "earlier warning",
    **dict.fromkeys(LEARNED, "trained on"),
}
Warned = dict[str, dict[int, str]]  # for each examination, the kinds of its warnings by their numbers


def review_link(name: str, **attributes: str) -> Html:
    return tag("a", name, href=f"{quote(os.fsencode(name))}/review.html", **attributes)


def with_commas(parts: Sequence[str]) -> list[str]:
    return [each for part in parts for each in (", ", part)][1:]


# ---- Which to read first. The truth plays no part in it


def top_score(own: Screened) -> float:
    """Without a finding, it is below every score."""
    return round(own.top.score, PLACES) if own.top else -1


def doubt(own: Screened) -> int:
    """In its scores: 2 if most of its frames are out of distribution, 1 for any lesser doubt, and else 0."""
    if own.ood_share is None:  # most frames are flagged in a long bleed too, which only that signal tells apart
        return int(bool(own.kinds & {"unfamiliar", "flooded"}))
    return 1 + (own.ood_share > MOST) if "unfamiliar" in own.kinds else 0


def in_reading_order(screened: dict[str, Screened]) -> dict[str, Screened]:
    def place(name: str) -> tuple[bool, int, float, float, str]:
        own = screened[name]
        return not own.top, doubt(own), -top_score(own), -own.flagged_share, name

    return {name: screened[name] for name in sorted(screened, key=place)}


def top_finding(own: Screened) -> str:
    return f"{own.top.label}, {top_score(own):.{PLACES}f}" if own.top else "none"


def why_first(ordered: list[Screened]) -> str:
    """Of the first, which has a finding."""
    first, *others = (own for own in ordered if doubt(own) == doubt(ordered[0]))
    flagged = f"{first.flagged:,} of {first.frames:,} ({percent(first.flagged_share)})"
    is_outscored = any(top_score(own) >= top_score(first) and doubt(own) > doubt(first) for own in ordered)
    score = f"{'More doubtful ones aside, it' if is_outscored else 'It'} has the highest score ({top_finding(first)})"
    if tied := sum(top_score(own) == top_score(first) for own in others):
        return f"{score}. Of the {tied + 1:,} with that score, none has a greater share of flagged frames: {flagged}."
    return f"{score}. Flagged frames: {flagged}."


def lead(ordered: dict[str, Screened]) -> Html:
    if not ordered:
        return tag("p", "No examination could be screened.", id="lead")
    name, first = next(iter(ordered.items()))
    if not first.top:
        return tag("p", "No examination has a finding. That does not make them clean.", id="lead")
    parts = [tag("b", "Read first: ", review_link(name), "."), " ", why_first(list(ordered.values()))]
    if in_doubt := [review_link(name) for name, own in ordered.items() if doubt(own)]:
        parts += [" Examinations whose scores are in doubt: ", *with_commas(in_doubt), "."]
    return tag("p", *parts, id="lead")


# ---- The warnings


def study_warning(notice: Notice, screened: dict[str, Screened]) -> list[str]:
    """One about the study itself, whose names are those of examinations."""
    if not notice.names or not screened.keys() >= set(notice.names):
        return [str(notice)]
    return [f"{notice.text}: ", *with_commas([review_link(name) for name in notice.names]), "."]


def examinations_warning(notices: Alike) -> list[str]:
    (name, first), *others = notices.items()
    parts = ["In ", review_link(name), f": {first}"]
    if others:
        parts += [" Likewise in ", *with_commas([review_link(name, title=str(own)) for name, own in others]), "."]
    return parts


def warnings_list(ordered: dict[str, Screened], notices: list[Notice]) -> tuple[list[Html], Warned]:
    """The list's items, and which of them are about each examination."""
    items: list[Html] = []
    warned: Warned = {name: {} for name in ordered}

    def add(parts: list[str], kind: str, names: Sequence[str]) -> None:
        items.append(tag("li", *parts, id=f"warning-{len(items) + 1}"))
        for name in warned.keys() & names:
            warned[name][len(items)] = kind

    for notice in notices:
        add(study_warning(notice, ordered), notice.kind, notice.names)
    for alike in alike_notices(ordered):
        first = next(iter(alike.values()))
        add([str(first)] if is_of_all(alike, len(ordered)) else examinations_warning(alike), first.kind, list(alike))
    return items, warned


# ---- The table of examinations


def warning_mark(number: int, kind: str) -> Html:
    """It has the warning's number, as paper has no links."""
    return tag("a", f"{WORDS.get(kind, kind.replace('_', ' '))} ({number})", href=f"#warning-{number}", class_="warned")


def transit(sections: list[Section]) -> str:
    """How long the capsule was in the small bowel. If the examination starts or ends there, it was longer."""
    for place, section in enumerate(sections):
        if organ_key(section.organ) == "smallintestine":
            frames = f"{section.last_frame - section.first_frame + 1:,} frames"
            length = frames if section.seconds is None else clock(section.seconds)[:-2]
            return length if 0 < place < len(sections) - 1 else f"at least {length}"
    return "–"


def flagged_bar(own: Screened) -> Html:
    filled = tag("i", style=f"width: {own.flagged_share:.1%}") if own.flagged else ""
    return tag("span", f"{own.flagged:,} of {own.frames:,}", tag("span", filled, class_="bar"))


def examinations_table(study: Study, ordered: dict[str, Screened], warned: Warned) -> Html:
    """On a phone, each cell shows its column's title."""
    titles = {key: title for key, title in COUNTS.items() if key in study.totals}
    if not study.totals["findings_left_out"]:
        del titles["findings_left_out"]
    has_organs = any(own.sections for own in ordered.values())
    rows = []
    for name, own in ordered.items():
        cells = {"Highest score": top_finding(own), "Flagged frames": flagged_bar(own)}
        for key, title in titles.items():
            count = study.rows[name][key]
            cells[title] = "–" if count is None else f"{count:,}"
        if has_organs:
            cells["Small bowel"] = transit(own.sections)
        marks = [warning_mark(number, kind) for number, kind in warned[name].items()]
        if name in study.not_counted:
            marks.append(tag("span", "not counted", title=study.not_counted[name], class_="warned"))
        heading = tag("th", review_link(name), " ", *marks, scope="row")
        rows.append(tag("tr", heading, *(tag("td", cell, data_title=title) for title, cell in cells.items())))
    head = tag("thead", tag("tr", *(tag("th", title) for title in ["Examination", *cells])))
    return tag("table", head, tag("tbody", *rows), id="examinations")


# ---- The page


def verdict(study: Study) -> list[str]:
    """What a study with --truth comes to."""
    if not (scores := study.scores):
        return []
    counted = len(study.screened) - len(study.not_counted)
    lines = scores_words(scores, study.totals["false_peaks"] / counted) if counted else []
    if study.not_counted:
        causes = some(f"{name} ({cause})" for name, cause in study.not_counted.items())
        lines.append(f"Counted: {counted:,} of {len(study.screened):,} examinations. Not counted: {causes}.")
    return lines


def scores_words(scores: StudyScores, rate: float) -> list[str]:
    places = 2 if 0 < rate < 1 else 1
    false_positives = f"False positives per examination: {rate:.{places}f}."
    if not scores.listed.lesions:
        return [f"The truth has no lesion in these examinations. {false_positives}"]
    by_examination = share_words(scores.examination_sensitivity, scores.examination_sensitivity_interval)
    return [
        f"{scores.listed.lesions_hit:,} of {scores.listed.lesions:,} lesions hit by a listed finding's peak: "
        f"{with_interval(scores.listed)}. {false_positives}",
        f"A lesion was hit in {scores.examinations_hit:,} of the {scores.examinations_with_lesions:,} "
        f"examinations that have one: {by_examination}.",
    ]


def about(study: Study) -> str:
    models = list(dict.fromkeys(own.model for own in study.screened.values()))
    thresholds = sorted({f"{own.threshold:.4g}" for own in study.screened.values()}, key=float)
    text = f"Examinations screened: {len(study.screened):,}, with {study.totals['frames']:,} frames. "
    if thresholds:
        text += f"Threshold: {' to '.join(dict.fromkeys([thresholds[0], thresholds[-1]]))}. "
    if len(models) == 1:
        text += f"Scores: {models[0]}."
    return text


def index_page(title: str, study: Study, charts: Sequence[Html]) -> str:
    ordered = in_reading_order(study.screened)
    body = [tag("h1", f"Study: {title}"), tag("p", tag("b", CAUTION), " ", about(study)), lead(ordered)]
    if study.scores:
        body += [tag("p", text, class_="verdict") for text in verdict(study)]
        body.append(tag("p", "Intervals are 95%, over examinations.", class_="quiet"))
    if study.failed:
        causes = (tag("li", tag("b", name), f": {cause}") for name, cause in study.failed.items())
        body += [tag("h2", "Not screened, and so in no count"), tag("ul", *causes, class_="wary", id="failed")]
    warnings, warned = warnings_list(ordered, study.own_notices)
    if warnings:
        body += [tag("h2", "Warnings"), tag("ol", *warnings, class_="wary", id="warnings")]
    if ordered:
        legend = f"{OF_FINDINGS} {OF_LESIONS}" if study.scores else OF_FINDINGS
        body += [tag("h2", "Examinations"), tag("p", RULE), tag("p", legend, class_="quiet legend")]
        body.append(examinations_table(study, ordered, warned))
    if study.scores and study.scores.listed.lesions:
        body += froc_section(study.scores, study.tallies, charts)
    return page(f"Study: {title}", asset(__file__, "study.css"), *body)
