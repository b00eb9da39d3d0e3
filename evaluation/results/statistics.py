"""Intervals, by a Bayesian bootstrap over groups, and numbers as they are written for people.

Each draw gives every unit (a group, or else an image) a random positive weight (Rubin, 1981). So no class ever drops
out of a draw. Few units say little about the patients who were not sampled, so each class also gets a pseudo-count:
a fraction of a unit, which is all wrong for the lower bound and all right for the upper one. For one proportion of
independent images and a pseudo-count of 1, that is Clopper and Pearson's exact interval. benchmarks/intervals.py
measures the coverage.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .ranking import RANKING, class_rankings, fewer_ranks, rank_counts, ranking_scores
from .scores import TestSet

RESAMPLES = 1000
PERCENTILES = (2.5, 97.5)  # of the draws, for 95%
PSEUDO_COUNT = 0.5  # units for one class's sensitivity, as in Jeffreys' prior; in a mean of K classes, over sqrt(K)
PAIRED_SCALE = 0.2  # of the pseudo-count in a difference, where it counts against both models at once
MOST_WEIGHTS = 10**6  # that are held at once, to bound the memory
CONFIDENCE_BINS = 10
OVER_IMAGES = ["accuracy", "majority_accuracy", "gain_over_majority"]  # the scores that are no means over classes

Interval = list[float]  # its lower and its upper end
Drawn = dict[str, np.ndarray]  # each score's value in each draw


@dataclass
class Draws:
    """Each score's lower and upper value in each draw, [draws, 2]. A score that has no interval is left out."""

    overall: Drawn
    per_class: dict[str, Drawn]  # by the class's name: `recall`, its `share` of the images, and those of RANKING


@np.errstate(invalid="ignore", divide="ignore")
def confusion_scores(counts: np.ndarray, tested: np.ndarray) -> Drawn:
    """The scripts' `classification_metrics`, for many matrices [draws, classes, classes] at once."""
    right = counts.diagonal(0, 1, 2)
    actual = counts.sum(2)
    predicted = counts.sum(1)
    total = actual.sum(1)
    recall = right / actual
    f1 = np.nan_to_num(2 * right / (actual + predicted))
    specificity = 1 - (predicted - right) / (total[:, None] - actual)
    variances = (total**2 - (predicted**2).sum(1)) * (total**2 - (actual**2).sum(1))
    covariance = right.sum(1) * total - (actual * predicted).sum(1)
    return {
        "accuracy": right.sum(1) / total,
        "balanced_accuracy": recall[:, tested].mean(1),
        "macro_f1": f1[:, tested].mean(1),
        "mcc": np.where(variances > 0, covariance / np.sqrt(variances), 0),
        "macro_precision": np.nan_to_num(right / predicted)[:, tested].mean(1),
        "macro_recall": recall[:, tested].mean(1),
        "macro_specificity": specificity[:, tested].mean(1),
        "weighted_f1": (f1 * actual).sum(1) / total,
    }


class Cells:
    """Images counted by unit and cell, to sum each cell under many weightings of the units."""

    def __init__(self, units: np.ndarray, cells: np.ndarray, size: int) -> None:
        pairs, self.counts = np.unique(cells * (units.max() + 1) + units, return_counts=True)
        self.cells, self.units = np.divmod(pairs, units.max() + 1)
        self.size = size
        self.starts = np.flatnonzero(np.diff(self.cells, prepend=-1))

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """From [draws, units] to [draws, cells]."""
        result = np.zeros((len(weights), self.size))
        result[:, self.cells[self.starts]] = np.add.reduceat(weights[:, self.units] * self.counts, self.starts, 1)
        return result


def confusion_bounds(test: TestSet, confusion: np.ndarray, pseudo: np.ndarray) -> list[Drawn]:
    """With the pseudo-counts [draws, classes] all wrong, evenly over the other classes; then all right."""
    right = np.eye(len(test.classes))
    wrong = (1 - right) / max(1, len(right) - 1)
    lower = confusion_scores(confusion + pseudo[..., None] * wrong, test.tested)
    upper = confusion_scores(confusion + pseudo[..., None] * right, test.tested)
    majority = np.bincount(test.labels).argmax()
    largest = confusion[:, majority].sum(1)
    total = confusion.sum((1, 2)) + pseudo.sum(1)
    lower["majority_accuracy"] = largest / total
    upper["majority_accuracy"] = (largest + pseudo.sum(1)) / total
    for bound in (lower, upper):
        bound["gain_over_majority"] = bound["accuracy"] - (largest + pseudo[:, majority]) / total
    return [lower, upper]


def recall_bounds(confusion: np.ndarray, pseudo: np.ndarray, c: int) -> list[Drawn]:
    """With class c's pseudo-count all missed; then all found."""
    right = confusion[:, c, c]
    images = confusion[:, c].sum(1) + pseudo[:, c]
    share = confusion[:, c].sum(1) / confusion.sum((1, 2))
    return [{"recall": right / images, "share": share}, {"recall": (right + pseudo[:, c]) / images, "share": share}]


def ranking_bounds(counts: np.ndarray, pseudo: np.ndarray, c: int) -> list[Drawn]:
    """With class c's pseudo-count ranked last, and those mistaken for it first; then the other way round."""
    negative, positive = np.eye(2)
    own = pseudo[:, c, None, None] * positive
    others = (pseudo.sum(1) - pseudo[:, c])[:, None, None] * negative
    mistaken = others / max(1, pseudo.shape[1] - 1)
    worst = np.hstack([mistaken, counts, others - mistaken, own])
    best = np.hstack([own, counts, others])
    return [ranking_scores(worst), ranking_scores(best)]


def pseudo_counts(test: TestSet, units: np.ndarray, scale: float, rng: np.random.Generator) -> list[np.ndarray]:
    """In images, as two arrays [draws, classes]: for a class's own sensitivity, and for every other score."""
    sizes = [np.bincount(units[test.labels == c]) for c in test.tested]
    typical = np.array([size @ size / size.sum() for size in sizes])  # images of the class in an image's unit
    shapes = [[PSEUDO_COUNT], [PSEUDO_COUNT / np.sqrt(len(sizes))]]
    images = np.zeros((RESAMPLES, 2, len(test.classes)))
    images[..., test.tested] = scale * typical * rng.gamma(shapes, size=(RESAMPLES, 2, len(sizes)))
    return [images[:, 0], images[:, 1]]


def stacked(parts: list[list[Drawn]]) -> Drawn:
    """From the lower and the upper scores of each part of the draws to [draws, 2]."""
    keys = parts[0][0] if parts else ()
    return {key: np.vstack([np.column_stack([low[key], high[key]]) for low, high in parts]) for key in keys}


def without_lone_classes(draws: Draws, test: TestSet, units: np.ndarray) -> Draws:
    """One unit says nothing of how units vary, so no score that rests on a class in one unit has an interval."""
    spread = [test.classes[c] for c in test.tested if len(np.unique(units[test.labels == c])) > 1]
    if len(spread) < len(test.tested):
        overall = OVER_IMAGES if spread else []
    else:
        overall = list(draws.overall) if len(spread) > 1 else [*OVER_IMAGES, "balanced_accuracy", "macro_recall"]
    per_class = {name: draws.per_class[name] for name in spread}
    if len(spread) == 1:  # a ranking needs a second class
        per_class = {name: {"recall": own["recall"]} for name, own in per_class.items()}
    return Draws({key: draws.overall[key] for key in overall}, per_class)


def draw_scores(test: TestSet, units: np.ndarray, pseudo_scale: float = 1.0, ranking: bool = True) -> Draws:
    """The same units get the same draws, which pairs models."""
    rng = np.random.default_rng(0)
    classes = len(test.classes)
    tested = test.tested.tolist()
    for_recall, for_others = pseudo_counts(test, units, pseudo_scale, rng)
    confusion = Cells(units, test.labels * classes + test.predicted, classes**2)
    ranks = {}
    if ranking:
        for c, cells in class_rankings(test).items():
            joined = fewer_ranks(cells)
            ranks[c] = Cells(units, joined, rank_counts(joined).size)

    overall = []
    recalls = defaultdict(list)
    rankings = defaultdict(list)
    at_once = max(1, MOST_WEIGHTS // max(len(units), classes**2))
    for start in range(0, RESAMPLES, at_once):
        part = slice(start, start + at_once)
        weights = rng.exponential(size=(len(for_recall[part]), units.max() + 1))
        matrices = confusion.sums(weights).reshape(-1, classes, classes)
        overall.append(confusion_bounds(test, matrices, for_others[part]))
        for c in tested:
            recalls[c].append(recall_bounds(matrices, for_recall[part], c))
        for c, ranked in ranks.items():
            counts = ranked.sums(weights).reshape(len(weights), -1, 2)
            # Half the images at the far end cost AUROC as much as all of them at random ranks.
            rankings[c].append(ranking_bounds(counts, for_others[part] / 2, c))

    draws = Draws(stacked(overall), {test.classes[c]: stacked(recalls[c]) | stacked(rankings[c]) for c in tested})
    if ranks:
        for key in RANKING:
            draws.overall[key] = np.mean([scores[key] for scores in draws.per_class.values()], axis=0)
    return without_lone_classes(draws, test, units)


def interval(draws: np.ndarray | None, score: float | None) -> Interval | None:
    """95%. It holds its score, and is None rather than of zero width."""
    if draws is None or score is None or np.isnan(draws).any():
        return None
    low = min(np.percentile(draws[:, 0], PERCENTILES[0]), score)
    high = max(np.percentile(draws[:, 1], PERCENTILES[1]), score)
    return [float(low), float(high)] if low < high else None


def difference_draws(ours: np.ndarray | None, control: np.ndarray | None) -> np.ndarray | None:
    """From draws with PAIRED_SCALE: our lower bound meets the control's upper one."""
    return None if ours is None or control is None else ours - control[:, ::-1]


@dataclass
class ConfidenceBin:
    images: int
    confidence: float
    accuracy: float


def calibration(confidence: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """The expected calibration error of the predicted class, and the bins of equal width that it is summed over."""
    which = np.searchsorted(np.linspace(0, 1, CONFIDENCE_BINS + 1)[1:-1], confidence)
    bins = []
    for number in np.unique(which):
        chosen = which == number
        bins.append(ConfidenceBin(int(chosen.sum()), confidence[chosen].mean(), right[chosen].mean()))
    error = sum(each.images * abs(each.accuracy - each.confidence) for each in bins) / len(right)
    return {"calibration_error": error, "reliability": bins}


def places(share: float) -> int:
    """Three, or as many more as keep one error in thousands from reading as none."""
    return next((count for count in range(3, 8) if round(share, count) not in (0, 1)), 3)


def decimal(value: float | None) -> str:
    return "–" if value is None else f"{value:.{places(value)}f}"


def percent(share: float) -> str:
    return f"{share:.{places(share) - 2}%}"


def span(bounds: Sequence[float] | None, sign: str = "") -> str:
    if not bounds:
        return "no interval"
    low, high = bounds
    low_places = places(low) if round(low) == 1 else 3  # more only where the interval would read as 1 to 1, or 0 to 0
    high_places = places(high) if round(high) <= 0 else 3
    return f"{low:{sign}.{low_places}f} to {high:{sign}.{high_places}f}"
