"""`report --by`: the scores of each value of a column."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .. import Notice, UserError, datasets, some
from .estimates import SCORES, Scores, scores_with_intervals
from .operating import CLINICAL, LESION, NORMAL, OperatingPoint, Rule
from .ranking import RANKING
from .scores import TestSet
from .statistics import Interval, decimal, span
from .tables import Prediction

BLANK = "(blank)"
COUNTS = {"true_positives": "TP", "false_negatives": "FN", "false_positives": "FP", "true_negatives": "TN"}
MOST_SUBGROUPS = 100  # more is no table to read, and is usually a number that was not put into ranges
WHOLE_NUMBER = re.compile(r"(-?)0*(\d+)([.,]0{1,2}|\.0+)?")  # `1,000` is left alone, as it may be a thousand


@dataclass
class Subgroup:
    name: str
    scores: Scores
    point: OperatingPoint | None

    def counts(self) -> dict[str, int | None]:
        counts = {"images": self.scores.images, "groups": self.scores.groups}
        return counts | {key: getattr(self.point, key) for key in COUNTS if self.point}

    def estimates(self) -> dict[str, tuple[float | None, Interval | None]]:
        """What its row shows. A mean over classes needs two of them."""
        if self.point:
            return {key: self.point.estimate(key) for key in (*CLINICAL, "auroc")}
        scores = self.scores
        balanced = scores.balanced_accuracy if len(scores.tested) > 1 else None
        values = {"accuracy": scores.accuracy, "balanced_accuracy": balanced, "auroc": scores.auroc}
        return {key: (value, None if value is None else scores.intervals[key]) for key, value in values.items()}

    def title(self, key: str) -> str:
        if self.point and key in CLINICAL:
            return self.point.title(key)
        return (SCORES | RANKING)[key]

    def interval_words(self, bounds: Interval | None) -> str:
        """The interval, or why there is none."""
        unit = "group" if self.scores.groups else "image"
        if bounds:
            return span(bounds)
        if (self.scores.groups or self.scores.images) == 1:
            return f"no interval: one {unit}"
        if self.point and not (self.point.lesion_images and self.point.normal_images):
            return f"no interval: no {NORMAL if self.point.lesion_images else LESION} image"
        return f"no interval: a class in one {unit}"


def in_order(value: str) -> tuple[bool, list[str | int]]:
    """`9-12` before `10-19`, and the blank last."""
    parts = re.split(r"([0-9]{1,18})", value.casefold())
    return value == BLANK, [int(part) if place % 2 else part for place, part in enumerate(parts)]


def value_key(cell: str) -> str:
    """What the spellings of one value share: `1` and `1.0`, `NA` and a blank, `F` and `f`."""
    text = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    if number := WHOLE_NUMBER.fullmatch(text):
        return number[1] + number[2]
    return "" if datasets.NO_VALUE.fullmatch(text) else text


def rows_by_value(test: TestSet, column: str) -> dict[str, list[Prediction]]:
    """Each value goes by its shortest spelling."""
    parts = datasets.grouped(test.rows, lambda row: value_key(row.subgroup))
    if len(parts) > MOST_SUBGROUPS:
        raise UserError(
            f"--by {column} has {len(parts):,} values, over the limit of {MOST_SUBGROUPS}. "
            "Put them into ranges, such as 40-59, in a new column."
        )
    rows: dict[str, list[Prediction]] = defaultdict(list)
    for part in parts:
        spellings = sorted({row.subgroup for row in part})
        rows[min(spellings, key=len) or BLANK] += part
    return {value: rows[value] for value in sorted(rows, key=in_order)}


def names_patients(column: str, parts: Sequence[list[Prediction]]) -> bool:
    """Whether a column holds ids: by its name, or because most of its values belong to a single group or image."""
    alone = sum(len({row.group or id(row) for row in rows}) == 1 for rows in parts)
    return datasets.identity_kind(column) is not None or 2 * alone > len(parts)


def split_subgroups(test: TestSet, column: str, private: bool) -> dict[str, list[Prediction]]:
    """`private` numbers values that may be ids, the largest subgroup first."""
    parts = rows_by_value(test, column)
    if private and names_patients(column, list(parts.values())):
        by_size = sorted(parts.values(), key=len, reverse=True)
        return {f"subgroup {number}": rows for number, rows in enumerate(by_size, 1)}
    return parts


def score_subgroups(
    parts: dict[str, list[Prediction]], rule: Rule | None, whole: OperatingPoint | None
) -> list[Subgroup]:
    """All at the `whole` test set's threshold."""
    subgroups = []
    for name, rows in parts.items():
        own = TestSet(rows)
        point = None
        if rule and whole:
            point = rule.ranked_point(own, whole.prevalence)
            point = replace(point, threshold=whole.threshold, threshold_between=whole.threshold_between)
        subgroups.append(Subgroup(name, scores_with_intervals(own), point))
    return subgroups


def subgroup_notices(subgroups: Sequence[Subgroup], whole: Scores) -> list[Notice]:
    """For scores by the predicted class. A name is no secret here, as `split_subgroups` has replaced those that are."""
    if lacking := [own.name for own in subgroups if len(own.scores.tested) < len(whole.tested)]:
        text = f"These subgroups lack a class, so their scores are not over the same classes: {some(lacking)}"
        return [Notice("subgroup_lacks_class", text)]
    return []


def format_subgroups(subgroups: Sequence[Subgroup], column: str) -> str:
    """For the terminal."""
    lines = [f"By {column}, with 95% intervals:"]
    for own in subgroups:
        groups = f" of {own.scores.groups:,} groups" if (own.scores.groups or 0) > 1 else ""
        lines.append(f"  {own.name}: {own.scores.images:,} images{groups}")
        for key, (value, bounds) in own.estimates().items():
            if value is not None:
                lines.append(f"    {own.title(key)}: {decimal(value)} ({own.interval_words(bounds)})")
    return "\n".join(lines)
