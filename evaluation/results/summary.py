"""All that a report says of a run, its folds or a table, before any of it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .. import Notice, UserError
from .cautions import class_notices, has_one_answer, run_notices, sample_notices, threshold_notices
from .estimates import Scores, point_scores, scores_with_intervals
from .experiments import refuse_mixed_settings
from .operating import NO_RULE, OperatingPoint, Rule, find_rule
from .scores import TestSet
from .subgroups import Subgroup, score_subgroups, split_subgroups, subgroup_notices
from .tables import Result


@dataclass
class FoldScores:
    """A row of folds.csv, and of the JSON key `folds`."""

    fold: int
    images: int
    classes: int
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    mcc: float
    auroc: float | None


@dataclass
class Summary:
    """Without a test set, it has only notices."""

    notices: list[Notice]
    test: TestSet | None = None
    scores: Scores | None = None
    folds: list[FoldScores] = field(default_factory=list)
    rule: Rule | None = None
    point: OperatingPoint | None = None
    by: str | None = None  # the column of the subgroups
    subgroups: list[Subgroup] = field(default_factory=list)


@dataclass(frozen=True)
class Question:
    """What the flags of `report` ask of the predictions."""

    threshold: float | None = None
    normal: str | None = None
    prevalence: float | None = None
    by: str | None = None
    private: bool = False  # name no file or patient


def fold_scores(place: int, result: Result) -> FoldScores:
    own = point_scores(TestSet(result.rows))
    headline = (own.accuracy, own.balanced_accuracy, own.macro_f1, own.mcc)
    return FoldScores(result.config.get("fold", place), own.images, len(own.tested), *headline, own.auroc)


def stuck_fold_notices(folds: Sequence[Result]) -> list[Notice]:
    stuck = [str(result.config.get("fold", place)) for place, result in enumerate(folds) if has_one_answer(result.rows)]
    if not stuck or has_one_answer([row for result in folds for row in result.rows]):
        return []
    text = f"The model gives one answer for all test images in folds {', '.join(stuck)}"
    return [Notice("one_answer_in_folds", text)]


def summarize(results: Sequence[Result], question: Question) -> Summary:
    refuse_mixed_settings(results)
    notices = run_notices(results)
    folds = [result for result in results if result.rows]
    if not folds:
        return Summary(notices)
    test = TestSet(row for result in folds for row in result.rows)
    parts = split_subgroups(test, question.by, question.private) if question.by else {}  # first, as it may refuse
    rule = find_rule(test, question.threshold, question.normal, notices)
    if not rule and (question.normal or question.prevalence):
        raise UserError(f"{'--normal' if question.normal else '--prevalence'} {NO_RULE}.")
    point = rule.ranked_point(test, question.prevalence) if rule else None
    scores = scores_with_intervals(test)
    notices += threshold_notices(test, rule) if rule else class_notices(test)
    notices += sample_notices(scores) + stuck_fold_notices(folds)
    by_fold = [fold_scores(place, result) for place, result in enumerate(folds)]
    subgroups = score_subgroups(parts, rule, point)
    if not rule:
        notices += subgroup_notices(subgroups, scores)
    return Summary(notices, test, scores, by_fold, rule, point, question.by, subgroups)
