"""All that a report says of a run, its folds or a table, before any of it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import Notice, UserError
from .cautions import run_notices, score_notices
from .operating import NO_RULE, Rule, find_rule
from .scores import TestSet
from .statistics import HEADLINE, class_rankings, figures, point_scores, roc_points, tally
from .tables import Result

AT_SPECIFICITY = {"sensitivity_at_90_specificity": 0.9, "sensitivity_at_95_specificity": 0.95}


@dataclass
class Summary:
    notices: list[Notice]
    scores: dict[str, Any] = field(default_factory=dict)  # the keys of --json; none without a test set
    test: TestSet | None = None
    rule: Rule | None = None


def read_off_curves(test: TestSet, scores: dict[str, Any]) -> None:
    """Give each class the highest sensitivity on its ROC curve that keeps each specificity."""
    for row in scores["per_class"].values():
        row |= dict.fromkeys(AT_SPECIFICITY)
    for index, cells in class_rankings(test).items() if len(test.tested) > 1 else []:
        alarms, sensitivities = roc_points(tally(cells)).T
        for key, specificity in AT_SPECIFICITY.items():
            is_specific = alarms <= round(1 - specificity, 6)
            scores["per_class"][test.classes[index]][key] = float(sensitivities[is_specific].max())


def fold_scores(folds: Sequence[Result], notices: list[Notice]) -> list[dict[str, Any]]:
    rows, stuck = [], []
    for place, result in enumerate(folds):
        test, fold = TestSet(result.rows), result.config.get("fold", place)
        scores = point_scores(test)
        row = {"fold": fold, "images": scores["images"], "classes": len(test.tested)}
        rows.append(row | {key: scores[key] for key in [*HEADLINE, "auroc"]})
        if len(set(test.predicted)) == 1 < len(test.tested):
            stuck.append(str(fold))
    if stuck and len({row.predicted for result in folds for row in result.rows}) > 1:
        text = f"The model gives one answer for all test images in folds {', '.join(stuck)}"
        notices.append(Notice("one_answer_in_folds", text))
    return rows


def summarize(results: Sequence[Result], threshold: float | None, normal: str | None) -> Summary:
    notices, folds = run_notices(results), [result for result in results if result.rows]
    if not folds:
        return Summary(notices)
    test = TestSet(row for result in folds for row in result.rows)
    rule = find_rule(test, threshold, normal, notices)
    if normal and not rule:
        raise UserError(f"--normal {NO_RULE}.")
    point = {"operating_point": rule.point(test)} if rule else {}
    scores = figures(test)
    read_off_curves(test, scores)
    notices += score_notices(scores)
    return Summary(notices, scores | {"folds": fold_scores(folds, notices)} | point, test, rule)
