"""The operating point: lesion against normal, where a threshold decides and not the likeliest class."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from .scores import TestSet
from .statistics import decimal, draw_scores, interval, span
from .tables import Prediction

LESION, NORMAL = "lesion", "normal"
RATES = {"sensitivity": LESION, "specificity": NORMAL}  # each is the recall of one side


def decisions(rows: Iterable[Prediction], flagged: Iterable[bool], normal: Collection[str]) -> TestSet:
    """The same images in the two classes LESION and NORMAL, with the flags as the answers."""
    sides = []
    for row, flag in zip(rows, flagged, strict=True):
        label, answer = NORMAL if row.label in normal else LESION, LESION if flag else NORMAL
        sides.append(Prediction(row.filename, label, row.group, answer, {}, row.source))
    return TestSet(sides)


def operating_point(
    rows: Sequence[Prediction], flagged: Iterable[bool], normal: Sequence[str], threshold: float | None
) -> dict[str, Any]:
    """The JSON key `operating_point`. A rate is None if the rows hold no image of its side."""
    test = decisions(rows, flagged, normal)
    per_class, draws = test.metrics()["per_class"], draw_scores(test, test.units)
    point: dict[str, Any] = {"threshold": threshold, "normal": list(normal)}
    for rate, side in RATES.items():
        own = per_class.get(side, {"recall": None, "images": 0})
        point[rate] = own["recall"]
        point[f"{rate}_interval"] = interval(draws.per_class.get(side, {}).get("recall"), own["recall"])
        point[f"{side}_images"] = own["images"]
    return point


def threshold_words(point: dict[str, Any]) -> str:
    if bounds := point.get("threshold_between"):
        return f"by the column flagged, whose threshold lies between {bounds[0]:.4g} and {bounds[1]:.4g}"
    return "by the column flagged" if point["threshold"] is None else f"at the threshold {point['threshold']:.4g}"


def rate_words(point: dict[str, Any], rate: str) -> str:
    """Such as `45 of 50 lesion images are flagged`."""
    images, fate = point[f"{RATES[rate]}_images"], "flagged" if rate == "sensitivity" else "not flagged"
    if not images:
        return f"there is no {RATES[rate]} image"
    return f"{round(point[rate] * images):,} of {images:,} {RATES[rate]} images are {fate}"


def format_operating_point(point: dict[str, Any]) -> str:
    """Three lines for the terminal."""
    lines = [f"Lesion against {', '.join(point['normal'])}, {threshold_words(point)}, with 95% intervals:"]
    for rate in RATES:
        lines.append(f"  {rate} {decimal(point[rate])} ({span(point[f'{rate}_interval'])}): {rate_words(point, rate)}")
    return "\n".join(lines)
