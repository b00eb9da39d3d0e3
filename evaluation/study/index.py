"""index.html of a study: what to read first, the warnings, the examinations, and the lesions hit."""

from collections.abc import Sequence

import numpy as np

from .. import Notice, some
from ..pages.markup import Html, asset, html_table, page, tag
from ..results.statistics import percent
from .examinations_table import Warned, examinations_table, review_link
from .froc import ROUND_RATES, FrocPoint, Sensitivity, Step, StudyScores, Tally, steps
from .metrics import Screened, StudyMetrics
from .notices import Alike, alike_notices, is_of_all
from .priority import RULE, doubt, in_reading_order, why_first

CAUTION = "This is pre-screening, not diagnosis: a short list is not a clean examination."
OF_FINDINGS = "Flagged: frames that reach the threshold. To read: the frames of the listed findings."
OF_LESIONS = (
    "Hit: lesions in which a listed finding has its peak. Shown: lesions with any frame among those to read. "
    "False positives: listed findings whose peak is in no lesion."
)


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
    counted = metrics.examinations - len(metrics.not_counted)
    lines = scores_words(scores, metrics.totals["false_peaks"] / counted) if counted else []
    if metrics.not_counted:
        causes = some(f"{name} ({cause})" for name, cause in metrics.not_counted.items())
        lines.append(f"Counted: {counted:,} of {metrics.examinations:,} examinations. Not counted: {causes}.")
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


def about(screened: dict[str, Screened], metrics: StudyMetrics) -> str:
    models = list(dict.fromkeys(own.metrics.model for own in screened.values()))
    thresholds = sorted({f"{own.metrics.threshold:.4g}" for own in screened.values()}, key=float)
    text = f"Examinations screened: {metrics.examinations:,}, with {metrics.totals['frames']:,} frames. "
    if thresholds:
        text += f"Threshold: {' to '.join(dict.fromkeys([thresholds[0], thresholds[-1]]))}. "
    if len(models) == 1:
        text += f"Scores: {models[0]}."
    return text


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


def with_commas(parts: Sequence[str]) -> list[str]:
    return [each for part in parts for each in (", ", part)][1:]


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


def threshold_words(step: Step) -> str:
    """Rounded down to as few places as still give this step."""
    if step.threshold >= 1:
        return "1" if step.threshold < np.inf else "–"
    exact = np.format_float_positional(step.threshold)
    cuts = (exact[:length] for length in range(len("0.123"), len(exact)))
    return next((cut for cut in cuts if float(cut) > step.below), exact)


def froc_table(tallies: Sequence[Tally]) -> Html:
    rows = []
    for step in steps(tallies, ROUND_RATES):
        rate = step.false_peaks_per_examination
        hit = f"{step.hits.lesions_hit:,} of {step.hits.lesions:,}"
        in_all = f"{round(rate * len(tallies)):,}"
        rows.append([f"{round(rate, 3):g}", in_all, threshold_words(step), hit, with_interval(step.hits)])
    rows[-1][0] += " (the curve's end)"
    return html_table(
        ["False positives per examination", "In all", "Threshold", "Lesions hit", "Share"], rows, "points"
    )


def froc_section(scores: StudyScores, tallies: Sequence[Tally], charts: Sequence[Html]) -> list[Html]:
    classes = [
        [label, f"{own.lesions_hit:,} of {own.lesions:,}", with_interval(own)]
        for label, own in scores.per_class.items()
    ]
    return [
        tag("h2", "Lesions hit against false positives (FROC)"),
        tag("p", "Over all findings, as the threshold falls. Each interval is for one threshold.", class_="quiet"),
        tag("div", *charts, class_="grid", id="froc"),
        froc_table(tallies),
        tag("h2", "By class"),
        tag("p", "By the listed findings, of whatever class.", class_="quiet"),
        html_table(["True label", "Hit", "Share"], classes),
    ]


def index_page(
    title: str,
    screened: dict[str, Screened],
    metrics: StudyMetrics,
    notices: list[Notice],
    tallies: Sequence[Tally],
    charts: Sequence[Html],
) -> str:
    """`notices` are the study's own, without those of its examinations."""
    ordered = in_reading_order(screened)
    body = [tag("h1", f"Study: {title}"), tag("p", tag("b", CAUTION), " ", about(screened, metrics)), lead(ordered)]
    if metrics.scores:
        body += [tag("p", text, class_="verdict") for text in verdict(metrics)]
        body.append(tag("p", "Intervals are 95%, over examinations.", class_="quiet"))
    if metrics.failed:
        causes = (tag("li", tag("b", name), f": {cause}") for name, cause in metrics.failed.items())
        body += [tag("h2", "Not screened, and so in no count"), tag("ul", *causes, class_="wary", id="failed")]
    warnings, warned = warnings_list(ordered, notices)
    if warnings:
        body += [tag("h2", "Warnings"), tag("ol", *warnings, class_="wary", id="warnings")]
    if screened:
        legend = f"{OF_FINDINGS} {OF_LESIONS}" if metrics.scores else OF_FINDINGS
        body += [tag("h2", "Examinations"), tag("p", RULE), tag("p", legend, class_="quiet legend")]
        body.append(examinations_table(ordered, warned, metrics.not_counted))
    if metrics.scores and metrics.scores.listed.lesions:
        body += froc_section(metrics.scores, tallies, charts)
    return page(f"Study: {title}", asset(__file__, "study.css"), *body)
