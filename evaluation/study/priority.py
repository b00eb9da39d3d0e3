"""Which examination to read first, and why. The truth plays no part in it."""

from ..results.statistics import percent
from .metrics import Screened

PLACES = 2  # long examinations all have some score near 1, and its later digits say little
RULE = (
    "In the order to read them: by the highest score, to two places, and then by the share of flagged frames. "
    "Those whose scores are in doubt follow the others that have findings."
)


def top_score(own: Screened) -> float:
    """Without a finding, it is below every score."""
    return round(own.top.score, PLACES) if own.top else -1


def is_in_doubt(own: Screened) -> bool:
    """Most frames are flagged on another camera, but also in a long bleed, which only a model can tell apart."""
    return "unfamiliar" in own.kinds or ("flooded" in own.kinds and not own.has_ood_signal)


def in_reading_order(screened: dict[str, Screened]) -> dict[str, Screened]:
    def place(name: str) -> tuple[bool, bool, float, float, str]:
        own = screened[name]
        return not own.top, is_in_doubt(own), -top_score(own), -own.flagged_share, name

    return {name: screened[name] for name in sorted(screened, key=place)}


def top_finding(own: Screened) -> str:
    return f"{own.top.label}, {top_score(own):.{PLACES}f}" if own.top else "none"


def why_first(ordered: list[Screened]) -> str:
    """Of the first, which has a finding."""
    first, *others = (own for own in ordered if is_in_doubt(own) == is_in_doubt(ordered[0]))
    flagged = f"{first.flagged:,} of {first.metrics.frames:,} ({percent(first.flagged_share)})"
    score = f"It has the highest score ({top_finding(first)})"
    if tied := sum(top_score(own) == top_score(first) for own in others):
        return f"{score}. Of the {tied + 1:,} with that score, none has a greater share of flagged frames: {flagged}."
    return f"{score}. Flagged frames: {flagged}."
