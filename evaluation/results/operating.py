"""The operating point: lesion against normal, where a threshold decides and not the predicted class."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import Notice, UserError
from .estimates import point_scores
from .normal import finding_scores, normal_classes
from .scores import TestSet
from .statistics import Drawn, Interval, decimal, draw_scores, interval, span
from .tables import Flagging, Prediction

LESION, NORMAL = "lesion", "normal"
RATES = {"sensitivity": LESION, "specificity": NORMAL}  # each is the recall of one of the two
NO_RULE = "needs --threshold, or a table with a column flagged, as predict writes it for a calibrated model"


@dataclass
class OperatingPoint:
    """The JSON key `operating_point`. A rate is None if the rows hold no image to measure it on."""

    threshold: float | None
    normal: list[str]
    sensitivity: float | None
    sensitivity_interval: Interval | None
    lesion_images: int
    specificity: float | None
    specificity_interval: Interval | None
    normal_images: int
    threshold_between: list[float] | None = None  # the scores on either side of it, where the flags tell it


def decisions(rows: Iterable[Prediction], flagged: Iterable[bool], normal: Collection[str]) -> TestSet:
    """The same images in the two classes LESION and NORMAL, with the flags as the answers."""
    decided = []
    for row, flag in zip(rows, flagged, strict=True):
        label = NORMAL if row.label in normal else LESION
        answer = LESION if flag else NORMAL
        decided.append(Prediction(row.filename, label, row.group, answer, {}, row.source))
    return TestSet(decided)


def draw_rates(decided: TestSet, units: np.ndarray, pseudo_scale: float = 1.0) -> Drawn:
    per_class = draw_scores(decided, units, pseudo_scale).per_class
    return {rate: per_class[name]["recall"] for rate, name in RATES.items() if name in per_class}


def operating_point(
    rows: Sequence[Prediction], flagged: Iterable[bool], normal: Sequence[str], threshold: float | None
) -> OperatingPoint:
    decided = decisions(rows, flagged, normal)
    tested = point_scores(decided).tested
    sensitivity = tested[LESION].recall if LESION in tested else None
    specificity = tested[NORMAL].recall if NORMAL in tested else None
    lesion_images = sum(row.label == LESION for row in decided.rows)
    drawn = draw_rates(decided, decided.units)
    return OperatingPoint(
        threshold=threshold,
        normal=list(normal),
        sensitivity=sensitivity,
        sensitivity_interval=interval(drawn.get("sensitivity"), sensitivity),
        lesion_images=lesion_images,
        specificity=specificity,
        specificity_interval=interval(drawn.get("specificity"), specificity),
        normal_images=len(rows) - lesion_images,
    )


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

    def is_lesion(self, test: TestSet) -> np.ndarray:
        return np.array([row.label not in self.normal for row in test.rows])

    def decisions(self, test: TestSet) -> TestSet:
        return decisions(test.rows, self.flags(test), self.normal)

    def point(self, test: TestSet) -> OperatingPoint:
        """Where a table records no threshold but one gives its flags, so does the lowest flagged score."""
        scores = self.scores(test)
        flags = self.flags(test)
        recorded = common_flagging(test).threshold if self.threshold is None else self.threshold
        point = operating_point(test.rows, flags, self.normal, recorded)
        if self.threshold is not None or scores is None or not flags.any():
            return point
        below = float(scores[~flags].max(initial=0))
        lowest = float(scores[flags].min())
        if below >= lowest:
            return replace(point, threshold=None)
        is_recorded = recorded is not None and below < recorded <= lowest
        return replace(point, threshold=recorded if is_recorded else lowest, threshold_between=[below, lowest])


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


def threshold_words(point: OperatingPoint) -> str:
    if point.threshold_between and point.threshold == point.threshold_between[1]:
        low, high = point.threshold_between
        digits = next(n for n in range(3, 18) if f"{low:.{n}g}" != f"{high:.{n}g}")
        return f"by the column flagged, whose threshold lies between {low:.{digits}g} and {high:.{digits}g}"
    return "by the column flagged" if point.threshold is None else f"at the threshold {point.threshold:.6g}"


def rate_words(point: OperatingPoint, rate: str) -> str:
    """Such as `45 of 50 lesion images are flagged`."""
    images = getattr(point, f"{RATES[rate]}_images")
    if not images:
        return f"there is no {RATES[rate]} image"
    fate = "flagged" if rate == "sensitivity" else "not flagged"
    return f"{round(getattr(point, rate) * images):,} of {images:,} {RATES[rate]} images are {fate}"


def format_operating_point(point: OperatingPoint) -> str:
    """For the terminal."""
    lines = [f"Lesion against {', '.join(point.normal)}, {threshold_words(point)}, with 95% intervals:"]
    for rate in RATES:
        bounds = span(getattr(point, f"{rate}_interval"))
        lines.append(f"  {rate} {decimal(getattr(point, rate))} ({bounds}): {rate_words(point, rate)}")
    return "\n".join(lines)
