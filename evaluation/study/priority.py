"""Which examination to read first, and why. The truth plays no part in it."""

from ..results.statistics import percent
from .metrics import Screened

PLACES = 2  # long examinations all have some score near 1, and its later digits say little
MOST = 0.5
RULE = (
    "In the order to read them: by the highest score, to two places, and then by the share of flagged frames. "
    "Those whose scores are in doubt follow the others that have findings."
)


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
    flagged = f"{first.flagged:,} of {first.metrics.frames:,} ({percent(first.flagged_share)})"
    is_outscored = any(top_score(own) >= top_score(first) and doubt(own) > doubt(first) for own in ordered)
    score = f"{'More doubtful ones aside, it' if is_outscored else 'It'} has the highest score ({top_finding(first)})"
    if tied := sum(top_score(own) == top_score(first) for own in others):
        return f"{score}. Of the {tied + 1:,} with that score, none has a greater share of flagged frames: {flagged}."
    return f"{score}. Flagged frames: {flagged}."
