"""All that a report says of a run, its folds or a table, and of its subgroups, before any of it is drawn."""

import argparse
import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from .. import Notice, UserError, datasets, some
from ..console import natural_order
from . import cautions
from .estimates import HEADLINE, SCORES, Scores, point_scores, scores_with_intervals
from .operating import CLINICAL, LESION, NO_RULE, NORMAL, flag_as_asked, format_operating_point
from .runs import refuse_mixed_settings
from .scores import RANKING, TestSet, join
from .statistics import NO_INTERVAL, Interval, decimal, span
from .tables import Result

BLANK = "(blank)"
COUNTS = {"true_positives": "TP", "false_negatives": "FN", "false_positives": "FP", "true_negatives": "TN"}
MOST_SUBGROUPS = 100  # more is no table to read, and is usually a number that was not put into ranges
WHOLE_NUMBER = re.compile(r"(-?)0*(\d+)([.,]0{1,2}|\.0+)?")  # `1,000` is left alone, as it may be a thousand


@dataclass
class Summary:
    """Without a test set, it has only notices."""

    notices: list[Notice]
    test: TestSet
    scores: Scores | None = None
    folds: list[dict[str, Any]] = field(default_factory=list)  # the rows of folds.csv, and of the JSON key `folds`
    by: str | None = None  # the column of the subgroups
    subgroups: dict[str, Scores] = field(default_factory=dict)


def value_key(cell: str) -> str:
    """What the spellings of one value share: `1` and `1.0`, `NA` and a blank, `F` and `f`."""
    text = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    if number := WHOLE_NUMBER.fullmatch(text):
        return number[1] + number[2]
    return "" if datasets.NO_VALUE.fullmatch(text) else text


def split_subgroups(test: TestSet, column: str, private: bool) -> dict[str, TestSet]:
    """Each value goes by its shortest spelling. `private` numbers values that may be ids, the largest first."""
    alike = datasets.grouped(range(len(test)), lambda image: value_key(test.subgroups[image]))
    if len(alike) > MOST_SUBGROUPS:
        raise UserError(
            f"--by {column} has {len(alike):,} values, over the limit of {MOST_SUBGROUPS}. "
            "Put them into ranges, such as 40-59, in a new column."
        )
    named: dict[str, list[int]] = {}
    for images in alike:
        named.setdefault(min(sorted(test.subgroups[images]), key=len) or BLANK, []).extend(images)
    in_order = sorted(named, key=lambda value: (value == BLANK, natural_order(value)))
    parts = {value: test[sorted(named[value])] for value in in_order}
    alone = sum(not part.units.any() for part in parts.values())  # values that belong to one group or image
    if private and (datasets.identity_kind(column) is not None or 2 * alone > len(parts)):
        by_size = sorted(parts.values(), key=len, reverse=True)
        return {f"subgroup {number}": part for number, part in enumerate(by_size, 1)}
    return parts


def subgroup_counts(scores: Scores) -> dict[str, int | None]:
    counts = {"images": scores.images, "groups": scores.groups}
    return counts | {key: getattr(scores.operating_point, key) for key in COUNTS if scores.operating_point}


def subgroup_estimates(scores: Scores) -> dict[str, tuple[float | None, Interval | None]]:
    """What a subgroup's row shows. A mean over classes needs two of them."""
    if point := scores.operating_point:
        return {key: point.estimate(key) for key in (*CLINICAL, "auroc")}
    balanced = scores.balanced_accuracy if len(scores.tested) > 1 else None
    values = {"accuracy": scores.accuracy, "balanced_accuracy": balanced, "auroc": scores.auroc}
    return {key: (value, None if value is None else scores.intervals[key]) for key, value in values.items()}


def subgroup_cells(scores: Scores) -> dict[str, tuple[float | None, str]]:
    """Its estimates by their titles, each with its interval in words, or with why it has none."""
    point = scores.operating_point
    unit = "group" if scores.groups else "image"
    why = f"a class in one {unit}"
    if (scores.groups or scores.images) == 1:
        why = f"one {unit}"
    elif point and not (point.lesion_images and point.normal_images):
        why = f"no {NORMAL if point.lesion_images else LESION} image"
    cells = {}
    for key, (value, bounds) in subgroup_estimates(scores).items():
        title = point.title(key) if point and key in CLINICAL else (SCORES | RANKING)[key]
        cells[title] = value, span(bounds) if bounds else f"{NO_INTERVAL}: {why}"
    return cells


def fold_row(fold: int, test: TestSet) -> dict[str, Any]:
    scores = point_scores(test)
    row = {"fold": fold, "images": scores.images, "classes": len(scores.tested)}
    return row | {key: getattr(scores, key) for key in (*HEADLINE, "auroc")}


def summarize(results: Sequence[Result], args: argparse.Namespace) -> Summary:
    """`args` are the flags of `report`."""
    refuse_mixed_settings(results)
    notices = cautions.run_notices(results)
    tested = [result for result in results if result.test]
    folds = [(result.config.get("fold", place), result.test) for place, result in enumerate(tested)]
    test = join(result.test for result in tested)
    if not test:
        return Summary(cautions.as_shown(notices, args.no_images), test)
    test = flag_as_asked(test, args.threshold, args.normal, notices)
    if test.flags is None and (args.normal or args.prevalence):
        raise UserError(f"{'--normal' if args.normal else '--prevalence'} {NO_RULE}.")
    parts = split_subgroups(test, args.by, args.no_images) if args.by else {}  # before any interval, as it may refuse
    scores = scores_with_intervals(test, args.prevalence)
    subgroups = {name: scores_with_intervals(part, args.prevalence) for name, part in parts.items()}

    notices += cautions.class_notices(test) if test.flags is None else cautions.threshold_notices(test)
    notices += cautions.sample_notices(scores)
    stuck = [str(number) for number, fold in folds if cautions.has_one_answer(fold)]
    if stuck and not cautions.has_one_answer(test):
        text = f"The model gives one answer for all test images in folds {', '.join(stuck)}"
        notices.append(Notice("one_answer_in_folds", text))
    lacking = [name for name, part in parts.items() if part.tested != test.tested]
    if lacking and test.flags is None:  # the names may stand in the text, as those that are secret have been replaced
        text = f"These subgroups lack a class, so their scores are not over the same classes: {some(lacking)}"
        notices.append(Notice("subgroup_lacks_class", text))
    rows = [fold_row(number, fold) for number, fold in folds]
    return Summary(cautions.as_shown(notices, args.no_images), test, scores, rows, args.by, subgroups)


def scores_json(scores: Scores) -> dict[str, Any]:
    return {key: value for key, value in asdict(scores).items() if key != "operating_point" or value}


def summary_json(summary: Summary) -> str:
    keys = {}
    if summary.scores:
        keys = scores_json(summary.scores) | {"folds": summary.folds}
    if summary.by:
        keys["by"] = {name: scores_json(scores) for name, scores in summary.subgroups.items()}
    keys["warnings"] = cautions.sentences(summary.notices)
    keys["notices"] = list(map(asdict, summary.notices))
    return json.dumps(keys, indent=2)


def summary_text(summary: Summary) -> str:
    """For the terminal."""
    scores = summary.scores
    lines = []
    if scores and scores.operating_point:
        lines.append(format_operating_point(scores.operating_point))
    elif scores:
        lines.append(cautions.verdict(scores))
        if scores.auroc is not None:
            auroc = f"{decimal(scores.auroc)} ({span(scores.intervals['auroc'])})"
            lines.append(f"AUROC {auroc}, as the mean over the classes. No threshold changes it.")
    if summary.by:
        lines.append(f"By {summary.by}, with 95% intervals:")
    for name, own in summary.subgroups.items():
        groups = f" of {own.groups:,} groups" if (own.groups or 0) > 1 else ""
        lines.append(f"  {name}: {own.images:,} images{groups}")
        for title, (value, bounds) in subgroup_cells(own).items():
            if value is not None:
                lines.append(f"    {title}: {decimal(value)} ({bounds})")
    if scores and scores.operating_point:
        lines += [f"{cautions.BY_CLASS}:", f"  {cautions.verdict(scores)}"]
    return "\n".join([*lines, *(f"Warning: {notice}" for notice in summary.notices)])
