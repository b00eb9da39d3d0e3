"""A test set as arrays, and the formulas of its scores: by a confusion matrix, by a ranking, and of calibration."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .. import UserError, datasets, some

RANKING = {"auroc": "AUROC", "average_precision": "Average precision"}
CONFIDENCE_BINS = 10
TEXTS = ("labels", "predicted", "groups", "filenames", "subgroups")  # the arrays of a TestSet that hold strings


@dataclass(frozen=True)
class Rule:
    """What the flags of a test set mean, as far as that is known."""

    normal: tuple[str, ...] = ()
    threshold: float | None = None
    between: tuple[float, float] | None = None  # the scores on either side of the threshold, where the flags tell it


def blank() -> np.ndarray:
    return np.array([], object)


@dataclass(eq=False)
class TestSet:
    """Labelled predictions. Each array has a value for each image, and classes go by their names."""

    labels: np.ndarray = field(default_factory=blank)
    predicted: np.ndarray = field(default_factory=blank)
    groups: np.ndarray = field(default_factory=blank)
    probabilities: dict[str, np.ndarray] = field(default_factory=dict)  # of every class, or of none
    filenames: np.ndarray = field(default_factory=blank)
    subgroups: np.ndarray = field(default_factory=blank)  # the cells in the column of `report --by`
    flags: np.ndarray | None = None  # whether each image is taken for a lesion
    scores: np.ndarray | None = None  # from which the flags follow
    rule: Rule = Rule()
    source: str = ""  # its tables, for a message

    def __post_init__(self) -> None:
        for key in TEXTS:
            given = getattr(self, key)
            setattr(self, key, np.asarray(given if len(given) else [""] * len(self), object))

    def __len__(self) -> int:
        return len(self.labels)

    def arrays(self) -> dict[str, Any]:
        """Those that it has, by their fields, without the probabilities."""
        return {key: array for key in (*TEXTS, "flags", "scores") if (array := getattr(self, key)) is not None}

    def __getitem__(self, images: np.ndarray | list[int]) -> "TestSet":
        arrays = {key: array[images] for key, array in self.arrays().items()}
        return replace(self, probabilities={name: own[images] for name, own in self.probabilities.items()}, **arrays)

    def is_among(self, filenames: set[str]) -> np.ndarray:
        return np.array([name in filenames for name in self.filenames], bool)

    @cached_property
    def classes(self) -> list[str]:
        return sorted({*self.probabilities, *self.labels, *self.predicted})

    @cached_property
    def tested(self) -> list[str]:
        return sorted(set(self.labels))

    @cached_property
    def cells(self) -> np.ndarray:
        """Each image's place in the flattened confusion matrix, whose rows are the true classes."""
        classes = np.array(self.classes, object)
        return classes.searchsorted(self.labels) * len(classes) + classes.searchsorted(self.predicted)

    @cached_property
    def is_grouped(self) -> bool:
        return all(self.groups)

    @cached_property
    def units(self) -> np.ndarray:
        """What the intervals take as independent: the number of each image's group, or else its own."""
        return np.unique(self.groups, return_inverse=True)[1] if self.is_grouped else np.arange(len(self))

    @cached_property
    def is_lesion(self) -> np.ndarray:
        return ~np.isin(self.labels, self.rule.normal)

    def matrix(self, classes: Iterable[str]) -> np.ndarray:
        """The probabilities, as [images, classes]."""
        return np.column_stack([self.probabilities[name] for name in classes])

    def probability_of(self, names: np.ndarray) -> np.ndarray:
        """For each image, that of the class which is named for it."""
        return np.array([self.probabilities[name][image] for image, name in enumerate(names)])


def join(tests: Iterable[TestSet]) -> TestSet:
    """Folds as one test set. It is sorted by file name, so that the same images get the same bootstrap weights."""
    folds = list(filter(len, tests))
    if not folds:
        return TestSet()
    source = some({fold.source for fold in folds}, 5)
    counts = Counter(name for fold in folds for name in fold.filenames if name)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise UserError(
            f"{source} are not folds of one split, so they cannot be joined: "
            f"they share test images ({some(twice, 3)}). Seeds and methods go to evaluate.py compare."
        )
    if len({frozenset(fold.probabilities) for fold in folds}) > 1:
        raise UserError("The folds give probabilities for different classes, so they cannot be joined.")
    shared = [key for key in folds[0].arrays() if all(key in fold.arrays() for fold in folds)]
    arrays: dict[str, Any] = {key: np.concatenate([fold.arrays()[key] for fold in folds]) for key in shared}
    joined = TestSet(**arrays, source=source)
    for name in folds[0].probabilities:
        joined.probabilities[name] = np.concatenate([fold.probabilities[name] for fold in folds])
    if len({fold.rule for fold in folds}) == 1:  # or the tables are of different models
        joined.rule = folds[0].rule
    datasets.check_spelling("Classes", joined.classes)
    return joined[joined.filenames.argsort(kind="stable")]


def known(score: Any) -> float | None:
    """A score that is 0 / 0 cannot be measured."""
    return None if np.isnan(score) else float(score)


@np.errstate(invalid="ignore", divide="ignore")
def confusion_scores(counts: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """From float [..., classes, classes] to the scores of metrics.json: overall [...], and by class [..., classes]."""
    right = counts.diagonal(0, -2, -1)
    actual = counts.sum(-1)
    predicted = counts.sum(-2)
    total = actual.sum(-1)
    others = total[..., None] - actual
    by_class = {
        "precision": np.nan_to_num(right / predicted),
        "recall": right / actual,
        "specificity": (others - predicted + right) / others,
        "f1": np.nan_to_num(2 * right / (actual + predicted)),
    }
    macro = {f"macro_{key}": values.mean(-1, where=actual > 0) for key, values in by_class.items()}
    variances = (total**2 - (predicted**2).sum(-1)) * (total**2 - (actual**2).sum(-1))
    covariance = right.sum(-1) * total - (actual * predicted).sum(-1)
    overall = {
        "accuracy": right.sum(-1) / total,
        "balanced_accuracy": macro["macro_recall"],
        **macro,
        "weighted_f1": (by_class["f1"] * actual).sum(-1) / total,
        "mcc": np.where(variances > 0, covariance / np.sqrt(variances), 0),
        "majority_accuracy": actual.max(-1) / total,
    }
    return overall, by_class


def ranking_cells(is_positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each image's place in `rank_counts`: its rank among the distinct scores, from the top, and its truth."""
    return 2 * np.unique(-scores, return_inverse=True)[1] + is_positive


def rank_counts(cells: np.ndarray) -> np.ndarray:
    """[ranks, 2]: the negatives and the positives at each rank."""
    ranks = cells.max() // 2 + 1
    return np.bincount(cells, minlength=2 * ranks).reshape(ranks, 2)


def class_ranking(test: TestSet, name: str) -> np.ndarray:
    """The `ranking_cells` of one class against the rest."""
    return ranking_cells(test.labels == name, test.probabilities[name])


def roc_points(counts: np.ndarray) -> np.ndarray:
    """From `rank_counts` to [ranks + 1, 2]: the false positive rate and the sensitivity, from flagging none to all."""
    return np.vstack([[0, 0], counts.cumsum(0) / counts.sum(0)])


@np.errstate(invalid="ignore", divide="ignore")
def ranking_scores(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Those of RANKING, from `rank_counts` [..., ranks, 2]. Tied scores share a threshold."""
    negatives, positives = counts[..., 0], counts[..., 1]
    false_positives = negatives.cumsum(-1)
    true_positives = positives.cumsum(-1)
    all_positives = true_positives[..., -1]
    flagged = np.maximum(true_positives + false_positives, 1e-30)
    return {
        "auroc": (negatives * (true_positives - positives / 2)).sum(-1) / all_positives / false_positives[..., -1],
        "average_precision": (positives * true_positives / flagged).sum(-1) / all_positives,
    }


def auroc(is_positive: np.ndarray, scores: np.ndarray) -> float:
    return float(ranking_scores(rank_counts(ranking_cells(is_positive, scores)))["auroc"])


@dataclass
class ConfidenceBin:
    images: int
    confidence: float
    accuracy: float


def reliability(confidence: np.ndarray, is_right: np.ndarray) -> list[ConfidenceBin]:
    """The bins, of equal width, that hold an image."""
    which = np.searchsorted(np.linspace(0, 1, CONFIDENCE_BINS + 1)[1:-1], confidence)
    bins = [which == number for number in np.unique(which)]
    return [ConfidenceBin(int(own.sum()), confidence[own].mean(), is_right[own].mean()) for own in bins]


def calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    """The expected calibration error of the predicted class."""
    gaps = [own.images * abs(own.accuracy - own.confidence) for own in reliability(confidence, is_right)]
    return float(sum(gaps) / len(is_right))
