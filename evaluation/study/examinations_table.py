"""The index's table: a row for each examination, which leads to its review page."""

import os
from urllib.parse import quote

from ..inputs.recording import clock
from ..pages.markup import Html, tag
from ..results.normal import organ_key
from ..screening.metrics import SectionMetrics
from .counted import LEARNED
from .metrics import Screened
from .priority import top_finding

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


def warning_mark(number: int, kind: str) -> Html:
    """It has the warning's number, as paper has no links."""
    return tag("a", f"{WORDS.get(kind, kind.replace('_', ' '))} ({number})", href=f"#warning-{number}", class_="warned")


def review_link(name: str, **attributes: str) -> Html:
    return tag("a", name, href=f"{quote(os.fsencode(name))}/review.html", **attributes)


def transit(sections: list[SectionMetrics]) -> str:
    """How long the capsule was in the small bowel. If the examination starts or ends there, it was longer."""
    for place, section in enumerate(sections):
        if organ_key(section.organ) == "smallintestine":
            frames = f"{section.last_frame - section.first_frame + 1:,} frames"
            length = frames if section.seconds is None else clock(section.seconds)[:-2]
            return length if 0 < place < len(sections) - 1 else f"at least {length}"
    return "–"


def flagged_bar(own: Screened) -> Html:
    filled = tag("i", style=f"width: {own.flagged_share:.1%}") if own.flagged else ""
    return tag("span", f"{own.flagged:,} of {own.metrics.frames:,}", tag("span", filled, class_="bar"))


def cells_of(own: Screened, has_organs: bool, is_counted: bool) -> dict[str, str]:
    """By the titles of their columns."""
    counts = own.counts(is_counted)
    cells = {"Highest score": top_finding(own), "Flagged frames": flagged_bar(own)}
    cells |= {
        title: "–" if counts[key] is None else f"{counts[key]:,}" for key, title in COUNTS.items() if key in counts
    }
    if has_organs:
        cells["Small bowel"] = transit(own.metrics.sections)
    return cells


def examinations_table(screened: dict[str, Screened], warned: Warned, not_counted: dict[str, str]) -> Html:
    """On a phone, each cell shows its column's title."""
    has_organs = any(own.metrics.sections for own in screened.values())
    cells = {name: cells_of(own, has_organs, name not in not_counted) for name, own in screened.items()}
    if not any(own.metrics.findings_left_out for own in screened.values()):
        for own_cells in cells.values():
            del own_cells[COUNTS["findings_left_out"]]
    rows = []
    for name, own in cells.items():
        marks = [warning_mark(number, kind) for number, kind in warned[name].items()]
        if name in not_counted:
            marks.append(tag("span", "not counted", title=not_counted[name], class_="warned"))
        heading = tag("th", review_link(name), " ", *marks, scope="row")
        rows.append(tag("tr", heading, *(tag("td", cell, data_title=title) for title, cell in own.items())))
    header = ["Examination", *next(iter(cells.values()))]
    head = tag("thead", tag("tr", *(tag("th", title) for title in header)))
    return tag("table", head, tag("tbody", *rows), id="examinations")
