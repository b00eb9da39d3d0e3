"""What `adapt` has gained: before and after, on groups that had no part in the fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ... import Notice, datasets
from ...results.estimates import scores_with_intervals
from ...results.operating import count_flags, operating_point
from ...results.scores import Rule, TestSet, auroc
from ...results.statistics import Interval, decimal, span

FEW_GROUPS = 10  # with fewer, an interval over groups is too wide to show most gains
FROM_A_REVIEW = Notice(
    "from_a_review",
    "A review page shows mostly flagged frames, so its labels cannot measure sensitivity: the lesions that the model "
    "missed are not among them. The threshold was therefore not raised. Label some frames that were chosen at random",
)


@dataclass
class Performance:
    """Sensitivity and specificity are at the threshold. Balanced accuracy is of the predicted class."""

    sensitivity: float | None
    sensitivity_interval: Interval | None
    specificity: float | None
    specificity_interval: Interval | None
    balanced_accuracy: float
    balanced_accuracy_interval: Interval | None
    auroc: float
    sensitivity_by_class: float | None  # these two are of the predicted class
    specificity_by_class: float | None


def performance(
    records: Sequence[datasets.Record],
    predicted: Sequence[str],
    flagged: np.ndarray,
    scores: np.ndarray,
    normal: list[str],
) -> Performance:
    labels = np.array([record.label for record in records])
    test = TestSet(
        labels, np.array(predicted), np.array([record.group for record in records]), rule=Rule(tuple(normal))
    )
    point = operating_point(replace(test, flags=flagged))
    by_class = count_flags(replace(test, flags=~np.isin(predicted, normal)))
    overall = scores_with_intervals(test)
    return Performance(
        sensitivity=point.sensitivity,
        sensitivity_interval=point.sensitivity_interval,
        specificity=point.specificity,
        specificity_interval=point.specificity_interval,
        balanced_accuracy=overall.balanced_accuracy,
        balanced_accuracy_interval=overall.intervals["balanced_accuracy"],
        auroc=auroc(test.is_lesion, scores),
        sensitivity_by_class=by_class.sensitivity,
        specificity_by_class=by_class.specificity,
    )


@dataclass
class AdaptFigures:
    """Each field has the name of its key in `adapt --json`."""

    images: int
    lesion_images: int
    groups: int | None
    head_moved: bool
    sensitivity: float  # as it was asked for
    threshold: float
    before: Performance
    after: Performance
    warnings: list[str] = field(default_factory=list)

    def describe(self) -> str:
        groups = f" of {self.groups:,} groups" if self.groups else ""
        unit = "group" if self.groups and self.groups > 1 else "stretch of frames"
        head = "Its head was moved too" if self.head_moved else "Its head stays as it was"
        lines = [
            f"The model's scale, biases and threshold were fitted to {self.images:,} frames{groups}, "
            f"{self.lesion_images:,} of them lesions. {head}.",
            f"Each {unit} below was scored by a fit to the others (95% intervals):",
            f"  {'':32}{'before':28}after",
        ]
        titles = {
            "sensitivity": "sensitivity at the threshold",
            "specificity": "specificity at the threshold",
            "balanced_accuracy": "balanced accuracy",
        }
        for key, title in titles.items():
            old, new = (
                f"{decimal(getattr(own, key))} ({span(getattr(own, f'{key}_interval'))})"
                for own in (self.before, self.after)
            )
            lines.append(f"  {title:32}{old:28}{new}")
        after = self.after
        return "\n".join(
            [
                *lines,
                f"  {'AUROC':32}{decimal(self.before.auroc):28}{decimal(self.after.auroc)}",
                f"The threshold, {self.threshold:.4g}, aims at a sensitivity of {self.sensitivity:g} on new patients.",
                f"Its price is a specificity of {decimal(after.specificity)}. The predicted class alone would have "
                f"{decimal(after.specificity_by_class)}, at a sensitivity of {decimal(after.sensitivity_by_class)}.",
            ]
        )

    def too_few(self) -> list[Notice]:
        bounds = self.after.balanced_accuracy_interval
        is_unclear = not bounds or bounds[0] <= self.before.balanced_accuracy <= bounds[1]
        if is_unclear and (self.groups or 0) < FEW_GROUPS:
            text = "The labels are too few to tell whether the model has gained. Those of more patients help most"
            return [Notice("few_labels", text)]
        return []
