"""The operating point: lesion against normal, where a threshold decides and not the likeliest class."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from .. import Notice, UserError
from .normal import finding_scores, normal_classes
from .scores import TestSet
from .statistics import decimal, draw_scores, interval, span
from .tables import Flagging, Prediction

LESION, NORMAL = "lesion", "normal"
RATES = {"sensitivity": LESION, "specificity": NORMAL}  # each is the recall of one side
NO_RULE = "needs --threshold, or a table with a column flagged, as predict writes it for a calibrated model"


def decisions(rows: Iterable[Prediction], flagged: Iterable[bool], normal: Collection[str]) -> TestSet:
    """The same images in the two classes LESION and NORMAL, with the flags as the answers."""
    sides = []
    for row, flag in zip(rows, flagged, strict=True):
        label, answer = NORMAL if row.label in normal else LESION, LESION if flag else NORMAL
        sides.append(Prediction(row.filename, label, row.group, answer, {}, row.source))
    return TestSet(sides)


@dataclass
class OperatingPoint:
    """The JSON key `operating_point`. A rate is None if the rows hold no image to measure it on."""

    threshold: float | None
    normal: list[str]
    sensitivity: float | None
    sensitivity_interval: list[float] | None
    lesion_images: int
    specificity: float | None
    specificity_interval: list[float] | None
    normal_images: int
    threshold_between: list[float] | None = None  # where only the flags tell the threshold


def operating_point(
    rows: Sequence[Prediction], flagged: Iterable[bool], normal: Sequence[str], threshold: float | None
) -> OperatingPoint:
    test = decisions(rows, flagged, normal)
    per_class, draws = test.metrics()["per_class"], draw_scores(test, test.units)
    point: dict[str, Any] = {"threshold": threshold, "normal": list(normal)}
    for rate, side in RATES.items():
        own = per_class.get(side, {"recall": None, "images": 0})
        point[rate] = own["recall"]
        point[f"{rate}_interval"] = interval(draws.per_class.get(side, {}).get("recall"), own["recall"])
        point[f"{side}_images"] = own["images"]
    return OperatingPoint(**point)


@dataclass(frozen=True)
class Rule:
    """How a test set's images are flagged: by a score that reaches the threshold, or else as its table says."""

    normal: list[str]
    threshold: float | None

    def scores(self, test: TestSet) -> np.ndarray | None:
        if self.threshold is None and all(row.score is not None for row in test.rows):
            return np.array([row.score for row in test.rows])
        return None if test.probabilities is None else finding_scores(test.probabilities, test.classes, self.normal)

    def flags(self, test: TestSet) -> np.ndarray:
        if self.threshold is None:
            return np.array([row.flagged for row in test.rows])
        if (scores := self.scores(test)) is None:
            raise UserError(f"--threshold needs probabilities, and {test.rows[0].source} has no columns p_<class>.")
        return scores >= self.threshold

    def decisions(self, test: TestSet) -> TestSet:
        return decisions(test.rows, self.flags(test), self.normal)

    def known_threshold(self, test: TestSet) -> dict[str, Any]:
        """Where a table records no threshold but one gives its flags, so does the lowest flagged score."""
        scores, flags = self.scores(test), self.flags(test)
        recorded = common_flagging(test).threshold if self.threshold is None else self.threshold
        if self.threshold is None and scores is not None and flags.any():
            below, lowest = float(scores[~flags].max(initial=0)), float(scores[flags].min())
            if below < lowest:
                is_recorded = recorded is not None and below < recorded <= lowest
                return {"threshold": recorded if is_recorded else lowest, "threshold_between": [below, lowest]}
            return {"threshold": None, "threshold_between": None}
        return {"threshold": recorded, "threshold_between": None}

    def point(self, test: TestSet) -> dict[str, Any]:
        return asdict(operating_point(test.rows, self.flags(test), self.normal, None)) | self.known_threshold(test)


def common_flagging(test: TestSet) -> Flagging:
    """Joined tables may be of different models, and then tell nothing."""
    flaggings = {row.flagging for row in test.rows}
    return flaggings.pop() if len(flaggings) == 1 else Flagging()


def find_rule(test: TestSet, threshold: float | None, chosen: str | None, notices: list[Notice]) -> Rule | None:
    """From --threshold and --normal. None with no threshold and no flags. Flags alone never cause an error."""
    if threshold is None and any(row.flagged is None for row in test.rows):
        return None
    if not chosen and (normal := common_flagging(test).normal):
        return Rule(list(normal), threshold)
    try:
        return Rule(normal_classes(test.classes, chosen), threshold)
    except UserError:
        if chosen or threshold is not None:
            raise
        notices.append(
            Notice("no_normal", "To score the column flagged, give --normal the classes that are no finding")
        )
        return None


def threshold_words(point: dict[str, Any]) -> str:
    if (bounds := point.get("threshold_between")) and point["threshold"] == bounds[1]:
        digits = next(n for n in range(3, 18) if f"{bounds[0]:.{n}g}" != f"{bounds[1]:.{n}g}")
        return f"by the column flagged, whose threshold lies between {bounds[0]:.{digits}g} and {bounds[1]:.{digits}g}"
    return "by the column flagged" if point["threshold"] is None else f"at the threshold {point['threshold']:.6g}"


def rate_words(point: dict[str, Any], rate: str) -> str:
    """Such as `45 of 50 lesion images are flagged`."""
    images, fate = point[f"{RATES[rate]}_images"], "flagged" if rate == "sensitivity" else "not flagged"
    if not images:
        return f"there is no {RATES[rate]} image"
    return f"{round(point[rate] * images):,} of {images:,} {RATES[rate]} images are {fate}"


def format_operating_point(operating: OperatingPoint) -> str:
    """Three lines for the terminal."""
    point = asdict(operating)
    lines = [f"Lesion against {', '.join(point['normal'])}, {threshold_words(point)}, with 95% intervals:"]
    for rate in RATES:
        lines.append(f"  {rate} {decimal(point[rate])} ({span(point[f'{rate}_interval'])}): {rate_words(point, rate)}")
    return "\n".join(lines)
