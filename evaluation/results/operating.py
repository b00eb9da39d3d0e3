"""The operating point: lesion against normal, where a threshold decides and not the predicted class."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import Notice, UserError
from .normal import finding_scores, normal_classes
from .ranking import rank_counts, ranking_cells, ranking_scores
from .scores import TestSet
from .statistics import Drawn, Interval, decimal, draw_scores, interval, percent, span
from .tables import Flagging, Prediction

LESION, NORMAL = "lesion", "normal"
RATES = {"sensitivity": LESION, "specificity": NORMAL}  # each is the recall of one of the two
CLINICAL = {"sensitivity": "Sensitivity", "specificity": "Specificity", "ppv": "PPV", "npv": "NPV"}
AUROC_WORDS = "any lesion against normal, over all thresholds"
NO_RULE = "needs --threshold, or a table with a column flagged, as predict writes it for a calibrated model"


@dataclass
class OperatingPoint:
    """The JSON key `operating_point`. A share is None if the rows hold no image to measure it on."""

    threshold: float | None
    normal: list[str]
    sensitivity: float | None
    sensitivity_interval: Interval | None
    lesion_images: int
    specificity: float | None
    specificity_interval: Interval | None
    normal_images: int
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    ppv: float | None
    ppv_interval: Interval | None
    npv: float | None
    npv_interval: Interval | None
    prevalence: float | None  # at which PPV and NPV are given, if not at the test set's own
    threshold_between: list[float] | None = None  # the scores on either side of it, where the flags tell it
    auroc: float | None = None  # of lesion against normal, if there are scores
    auroc_interval: Interval | None = None

    def estimate(self, key: str) -> tuple[float | None, Interval | None]:
        """One of CLINICAL, or `auroc`, with its interval."""
        return getattr(self, key), getattr(self, f"{key}_interval")

    def title(self, key: str) -> str:
        """Of one of CLINICAL. A value that does not follow from the four counts says so."""
        if self.prevalence is None or key in RATES:
            return CLINICAL[key]
        return f"{CLINICAL[key]} at {100 * self.prevalence:g}%"


def decisions(rows: Iterable[Prediction], flagged: Iterable[bool], normal: Collection[str]) -> TestSet:
    """The same images in the two classes LESION and NORMAL, with the flags as the answers."""
    decided = []
    for row, flag in zip(rows, flagged, strict=True):
        label = NORMAL if row.label in normal else LESION
        answer = LESION if flag else NORMAL
        decided.append(Prediction(row.filename, label, row.group, answer, {}, row.source))
    return TestSet(decided)


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


@np.errstate(invalid="ignore")
def draw_clinical(
    decided: TestSet, units: np.ndarray, pseudo_scale: float = 1.0, prevalence: float | None = None
) -> Drawn:
    """Those of CLINICAL. PPV and NPV follow by Bayes' rule, and rise with both rates, so lower bounds give lower."""
    per_class = draw_scores(decided, units, pseudo_scale).per_class
    drawn = {rate: per_class[name]["recall"] for rate, name in RATES.items() if name in per_class}
    if len(drawn) == len(RATES):
        lesions = per_class[LESION]["share"] if prevalence is None else prevalence
        true_positives = lesions * drawn["sensitivity"]
        false_negatives = lesions * (1 - drawn["sensitivity"])
        true_negatives = (1 - lesions) * drawn["specificity"]
        false_positives = (1 - lesions) * (1 - drawn["specificity"])
        drawn["ppv"] = true_positives / (true_positives + false_positives)
        drawn["npv"] = true_negatives / (true_negatives + false_negatives)
    return drawn


def operating_point(
    rows: Sequence[Prediction],
    flagged: Iterable[bool],
    normal: Sequence[str],
    threshold: float | None,
    prevalence: float | None = None,
) -> OperatingPoint:
    decided = decisions(rows, flagged, normal)
    counts = Counter((row.label, row.predicted) for row in decided.rows)
    true_positives = counts[LESION, LESION]
    false_negatives = counts[LESION, NORMAL]
    true_negatives = counts[NORMAL, NORMAL]
    false_positives = counts[NORMAL, LESION]
    sensitivity = ratio(true_positives, true_positives + false_negatives)
    specificity = ratio(true_negatives, true_negatives + false_positives)
    if prevalence is None:
        ppv = ratio(true_positives, true_positives + false_positives)
        npv = ratio(true_negatives, true_negatives + false_negatives)
    elif sensitivity is None or specificity is None:
        ppv = npv = None
    else:
        found = prevalence * sensitivity
        cleared = (1 - prevalence) * specificity
        ppv = ratio(found, found + (1 - prevalence) * (1 - specificity))
        npv = ratio(cleared, cleared + prevalence * (1 - sensitivity))
    drawn = draw_clinical(decided, decided.units, prevalence=prevalence)
    return OperatingPoint(
        threshold=threshold,
        normal=list(normal),
        sensitivity=sensitivity,
        sensitivity_interval=interval(drawn.get("sensitivity"), sensitivity),
        lesion_images=true_positives + false_negatives,
        specificity=specificity,
        specificity_interval=interval(drawn.get("specificity"), specificity),
        normal_images=true_negatives + false_positives,
        true_positives=true_positives,
        false_positives=false_positives,
        false_negatives=false_negatives,
        true_negatives=true_negatives,
        ppv=ppv,
        ppv_interval=interval(drawn.get("ppv"), ppv),
        npv=npv,
        npv_interval=interval(drawn.get("npv"), npv),
        prevalence=prevalence,
    )


def lesion_auroc(decided: TestSet, scores: np.ndarray) -> tuple[float, Interval | None]:
    """With its interval. `decided` comes from `decisions`, and holds both classes."""
    pairs = zip(decided.rows, scores.tolist(), strict=True)
    ranked = TestSet(replace(row, probabilities={LESION: score, NORMAL: 1 - score}) for row, score in pairs)
    is_lesion = ranked.labels == ranked.classes.index(LESION)
    auroc = float(ranking_scores(rank_counts(ranking_cells(is_lesion, scores)))["auroc"])
    drawn = draw_scores(ranked, ranked.units).per_class.get(LESION, {})
    return auroc, interval(drawn.get("auroc"), auroc)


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

    def ranked_point(self, test: TestSet, prevalence: float | None = None) -> OperatingPoint:
        """With the AUROC, whose interval takes most of the time."""
        point = self.point(test, prevalence)
        scores = self.scores(test)
        if scores is not None and point.lesion_images and point.normal_images:
            point.auroc, point.auroc_interval = lesion_auroc(self.decisions(test), scores)
        return point

    def point(self, test: TestSet, prevalence: float | None = None) -> OperatingPoint:
        """Where a table records no threshold but one gives its flags, so does the lowest flagged score."""
        scores = self.scores(test)
        flags = self.flags(test)
        recorded = common_flagging(test).threshold if self.threshold is None else self.threshold
        point = operating_point(test.rows, flags, self.normal, recorded, prevalence)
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


def count_words(point: OperatingPoint, key: str) -> str:
    """Such as `45 of 50 lesion images are flagged`, for one of CLINICAL."""
    if point.prevalence is not None and key not in RATES:
        return f"at a prevalence of {100 * point.prevalence:g}%"
    right, wrong, kind, fate = {
        "sensitivity": (point.true_positives, point.false_negatives, "lesion", "are flagged"),
        "specificity": (point.true_negatives, point.false_positives, "normal", "are not flagged"),
        "ppv": (point.true_positives, point.false_positives, "flagged", "show a lesion"),
        "npv": (point.true_negatives, point.false_negatives, "unflagged", "are normal"),
    }[key]
    return f"{right:,} of {right + wrong:,} {kind} images {fate}" if right + wrong else f"there is no {kind} image"


def prevalence_words(point: OperatingPoint) -> str:
    own = percent(point.lesion_images / (point.lesion_images + point.normal_images))
    if point.prevalence is None:
        return f"PPV and NPV are at this test set's prevalence, {own}. For another, give report --prevalence."
    return f"PPV and NPV assume that {100 * point.prevalence:g}% of images show a lesion. In this test set, {own} do."


def format_operating_point(point: OperatingPoint) -> str:
    """For the terminal."""
    lines = [
        f"Lesion against {', '.join(point.normal)}, {threshold_words(point)}, with 95% intervals:",
        f"  true positives {point.true_positives:,}, false negatives {point.false_negatives:,}, "
        f"false positives {point.false_positives:,}, true negatives {point.true_negatives:,}",
    ]
    for key, title in CLINICAL.items():
        value, bounds = point.estimate(key)
        name = key if key in RATES else title
        lines.append(f"  {name} {decimal(value)} ({span(bounds)}): {count_words(point, key)}")
    if point.auroc is not None:
        lines.append(f"  AUROC {decimal(point.auroc)} ({span(point.auroc_interval)}): {AUROC_WORDS}")
    return "\n".join([*lines, f"  {prevalence_words(point)}"])
