"""All that a report says of a run, its folds or a table, before any of it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .. import Notice, UserError
from .cautions import answer_notices, run_notices, sample_notices
from .estimates import Scores, point_scores, scores_with_intervals
from .operating import NO_RULE, OperatingPoint, Rule, find_rule
from .scores import TestSet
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


def fold_scores(folds: Sequence[Result], notices: list[Notice]) -> list[FoldScores]:
    rows = []
    stuck = []
    for place, result in enumerate(folds):
        test = TestSet(result.rows)
        fold = result.config.get("fold", place)
        own = point_scores(test)
        headline = (own.accuracy, own.balanced_accuracy, own.macro_f1, own.mcc)
        rows.append(FoldScores(fold, own.images, len(own.tested), *headline, own.auroc))
        if len(set(test.predicted)) == 1 < len(test.tested):
            stuck.append(str(fold))
    if stuck and len({row.predicted for result in folds for row in result.rows}) > 1:
        text = f"The model gives one answer for all test images in folds {', '.join(stuck)}"
        notices.append(Notice("one_answer_in_folds", text))
    return rows


def summarize(results: Sequence[Result], threshold: float | None, normal: str | None) -> Summary:
    notices = run_notices(results)
    folds = [result for result in results if result.rows]
    if not folds:
        return Summary(notices)
    test = TestSet(row for result in folds for row in result.rows)
    rule = find_rule(test, threshold, normal, notices)
    if normal and not rule:
        raise UserError(f"--normal {NO_RULE}.")
    point = rule.point(test) if rule else None
    scores = scores_with_intervals(test)
    notices += answer_notices(test) + sample_notices(scores)
    return Summary(notices, test, scores, fold_scores(folds, notices), rule, point)
