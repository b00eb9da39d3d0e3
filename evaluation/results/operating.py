"""The operating point: lesion against normal, where a threshold decides and not the predicted class."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .. import Notice, UserError
from .normal import finding_scores, normal_classes
from .scores import Rule, TestSet, auroc, known
from .statistics import Draws, Interval, decimal, draw_scores, interval, percent, span

LESION, NORMAL = "lesion", "normal"
RATES = ("sensitivity", "specificity")
CLINICAL = {"sensitivity": "Sensitivity", "specificity": "Specificity", "ppv": "PPV", "npv": "NPV"}
AUROC_WORDS = "any lesion against normal, over all thresholds"
NO_RULE = "needs --threshold, or a table with a column flagged, as predict writes it for a calibrated model"


@dataclass
class OperatingPoint:
    """The JSON key `operating_point`. A share is None if there is no image to measure it on."""

    threshold: float | None = None
    normal: list[str] = field(default_factory=list)
    sensitivity: float | None = None
    sensitivity_interval: Interval | None = None
    lesion_images: int = 0
    specificity: float | None = None
    specificity_interval: Interval | None = None
    normal_images: int = 0
    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0
    true_negatives: int = 0
    ppv: float | None = None
    ppv_interval: Interval | None = None
    npv: float | None = None
    npv_interval: Interval | None = None
    prevalence: float | None = None  # at which PPV and NPV are given, if not at the test set's own
    threshold_between: list[float] | None = None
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


def rule_behind(flags: np.ndarray, scores: np.ndarray | None, recorded: Rule) -> Rule:
    """If a table's flags follow from some threshold, they follow from the lowest flagged score too."""
    if scores is None or not flags.any():
        return recorded
    below = float(scores[~flags].max(initial=0))
    lowest = float(scores[flags].min())
    if below >= lowest:
        return Rule(recorded.normal)
    fits = recorded.threshold is not None and below < recorded.threshold <= lowest
    return Rule(recorded.normal, recorded.threshold if fits else lowest, (below, lowest))


def flag(test: TestSet, normal: tuple[str, ...], threshold: float | None) -> TestSet:
    """With the flags of a threshold. Without one, it keeps the flags of its table."""
    scores = test.scores if threshold is None else None
    if scores is None and test.probabilities:
        scores = finding_scores(test.matrix(test.classes), test.classes, normal)
    if threshold is None and test.flags is not None:
        return replace(test, scores=scores, rule=rule_behind(test.flags, scores, Rule(normal, test.rule.threshold)))
    if threshold is None or scores is None:
        raise UserError(f"--threshold needs probabilities, and {test.source} has no columns p_<class>.")
    return replace(test, flags=scores >= threshold, scores=scores, rule=Rule(normal, threshold))


def flag_as_asked(test: TestSet, threshold: float | None, chosen: str | None, notices: list[Notice]) -> TestSet:
    """By --threshold and --normal. A table's own flags cause no error: if they cannot be scored, they are dropped."""
    if threshold is None and test.flags is None:
        return test
    if test.rule.normal and not chosen:
        return flag(test, test.rule.normal, threshold)
    try:
        return flag(test, tuple(normal_classes(test.classes, chosen)), threshold)
    except UserError:
        if chosen or threshold is not None:
            raise
    notices.append(Notice("no_normal", "To score the column flagged, give --normal the classes that are no finding"))
    return replace(test, flags=None)


@np.errstate(invalid="ignore")
def predictive_values(found: Any, missed: Any, cleared: Any, alarms: Any) -> dict[str, Any]:
    """From the true positives, false negatives, true negatives and false positives, as counts or as shares."""
    return {"ppv": np.divide(found, found + alarms), "npv": np.divide(cleared, cleared + missed)}


def by_bayes(sensitivity: Any, specificity: Any, prevalence: Any) -> dict[str, Any]:
    """PPV and NPV rise with both rates, so the rates' lower bounds give their lower bounds."""
    return predictive_values(
        found=prevalence * sensitivity,
        missed=prevalence * (1 - sensitivity),
        cleared=(1 - prevalence) * specificity,
        alarms=(1 - prevalence) * (1 - specificity),
    )


@np.errstate(invalid="ignore")
def count_flags(test: TestSet, prevalence: float | None = None) -> OperatingPoint:
    """Without the intervals."""
    cleared, alarms, missed, found = np.bincount(2 * test.is_lesion + np.asarray(test.flags, bool), minlength=4)
    sensitivity = found / (found + missed)
    specificity = cleared / (cleared + alarms)
    values = predictive_values(found, missed, cleared, alarms)
    if prevalence is not None:
        values = by_bayes(sensitivity, specificity, prevalence)
    return OperatingPoint(
        threshold=test.rule.threshold,
        normal=list(test.rule.normal),
        sensitivity=known(sensitivity),
        lesion_images=int(found + missed),
        specificity=known(specificity),
        normal_images=int(cleared + alarms),
        true_positives=int(found),
        false_positives=int(alarms),
        false_negatives=int(missed),
        true_negatives=int(cleared),
        ppv=known(values["ppv"]),
        npv=known(values["npv"]),
        prevalence=prevalence,
        threshold_between=list(test.rule.between) if test.rule.between else None,
        auroc=None if test.scores is None else known(auroc(test.is_lesion, test.scores)),
    )


def draw_clinical(
    test: TestSet, pseudo_scale: float = 1.0, prevalence: float | None = None, ranking: bool = False
) -> Draws:
    """Those of CLINICAL and, with `ranking`, the AUROC: the images are scored as the two classes LESION and NORMAL."""
    labels = np.where(test.is_lesion, LESION, NORMAL)
    answers = np.where(np.asarray(test.flags, bool), LESION, NORMAL)
    probabilities = {} if test.scores is None else {LESION: test.scores, NORMAL: 1 - test.scores}
    draws = draw_scores(TestSet(labels, answers, test.groups, probabilities), pseudo_scale, ranking)
    keys = {"sensitivity": ("recall", LESION), "specificity": ("recall", NORMAL), "auroc": ("auroc", LESION)}
    drawn = {name: draws[key] for name, key in keys.items() if key in draws}
    if all(rate in drawn for rate in RATES):
        lesions = draws["share", LESION] if prevalence is None else prevalence
        drawn |= by_bayes(drawn["sensitivity"], drawn["specificity"], lesions)
    return drawn


def operating_point(test: TestSet, prevalence: float | None = None) -> OperatingPoint:
    """Of a test set that has flags, and its normal classes in its rule."""
    point = count_flags(test, prevalence)
    drawn = draw_clinical(test, prevalence=prevalence, ranking=True)
    for key in (*CLINICAL, "auroc"):
        setattr(point, f"{key}_interval", interval(drawn.get(key), getattr(point, key)))
    return point


def threshold_words(threshold: float | None, between: Sequence[float] | None) -> str:
    if between and threshold == between[1]:
        low, high = between
        digits = next(n for n in range(3, 18) if f"{low:.{n}g}" != f"{high:.{n}g}")
        return f"by the column flagged, whose threshold lies between {low:.{digits}g} and {high:.{digits}g}"
    return "by the column flagged" if threshold is None else f"at the threshold {threshold:.6g}"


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
    rule = threshold_words(point.threshold, point.threshold_between)
    lines = [
        f"Lesion against {', '.join(point.normal)}, {rule}, with 95% intervals:",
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
