"""Intervals, by a Bayesian bootstrap over groups, and numbers as they are written for people.

Each draw gives every unit (a group, or else an image) a random positive weight (Rubin, 1981). So no class ever drops
out of a draw. Few units say little about the patients who were not sampled, so each class also gets a pseudo-count:
a fraction of a unit, which is all wrong for the lower bound and all right for the upper one. For one proportion of
independent images and a pseudo-count of 1, that is Clopper and Pearson's exact interval. benchmarks/intervals.py
measures the coverage.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .scores import RANKING, TestSet, class_ranking, confusion_scores, rank_counts, ranking_scores

RESAMPLES = 1000
PERCENTILES = (2.5, 97.5)  # of the draws, for 95%
PSEUDO_COUNT = 0.5  # units for one class's sensitivity, as in Jeffreys' prior; in a mean of K classes, over sqrt(K)
PAIRED_SCALE = 0.2  # of the pseudo-count in a difference, where it counts against both models at once
MOST_WEIGHTS = 10**6  # that are held at once, to bound the memory
OVER_IMAGES = ["accuracy", "majority_accuracy", "gain_over_majority"]  # the scores that are no means over classes
NO_INTERVAL = "no interval"
FAVOURED = np.array([0, 1])  # the share of the pseudo-count that is in a score's favour, at its lower and upper bound

Interval = list[float]  # its lower and its upper end
# Each score's lower and upper bound in each draw, [draws, 2]. A class's own score has a key like ("recall", "polyp").
Draws = dict[Any, np.ndarray]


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


def ranked_cells(test: TestSet, name: str) -> Cells:
    """Neighbouring ranks that hold only negatives are joined. That changes neither AUROC nor average precision."""
    cells = class_ranking(test, name)
    has_positive = rank_counts(cells)[:, 1] > 0
    starts = has_positive | np.roll(has_positive, 1)
    joined = 2 * starts.cumsum()[cells // 2] + cells % 2
    return Cells(test.units, joined, rank_counts(joined).size)


def confusion_bounds(confusion: np.ndarray, pseudo: np.ndarray, majority: int) -> Draws:
    """With the pseudo-counts [draws, classes] all wrong, evenly over the other classes; then all right."""
    right = np.eye(pseudo.shape[1])
    wrong = (1 - right) / max(1, len(right) - 1)
    bounds = confusion_scores(confusion[:, None] + pseudo[:, None, :, None] * [wrong, right])[0]
    added = pseudo.sum(1, keepdims=True)
    largest = confusion[:, majority].sum(1, keepdims=True)
    total = confusion.sum((1, 2))[:, None] + added
    bounds["majority_accuracy"] = (largest + added * FAVOURED) / total
    bounds["gain_over_majority"] = bounds["accuracy"] - (largest + pseudo[:, [majority]]) / total
    return bounds


def recall_bounds(confusion: np.ndarray, pseudo: np.ndarray, c: int) -> Draws:
    """With class c's pseudo-count all missed; then all found. Its `share` of the images needs none."""
    images = confusion[:, c].sum(1, keepdims=True)
    recall = (confusion[:, c, [c]] + pseudo[:, [c]] * FAVOURED) / (images + pseudo[:, [c]])
    return {"recall": recall, "share": images / confusion.sum((1, 2))[:, None]}


def ranking_bounds(counts: np.ndarray, pseudo: np.ndarray, c: int) -> Draws:
    """With class c's pseudo-count ranked last, and those mistaken for it first; then the other way round."""
    negative, positive = np.eye(2)
    own = pseudo[:, c, None, None] * positive
    others = (pseudo.sum(1) - pseudo[:, c])[:, None, None] * negative
    mistaken = others / max(1, pseudo.shape[1] - 1)
    worst = ranking_scores(np.hstack([mistaken, counts, others - mistaken, own]))
    best = ranking_scores(np.hstack([own, counts, others]))
    return {key: np.column_stack([worst[key], best[key]]) for key in RANKING}


def pseudo_counts(test: TestSet, scale: float, rng: np.random.Generator) -> list[np.ndarray]:
    """In images, as two arrays [draws, classes]: for a class's own sensitivity, and for every other score."""
    sizes = [np.bincount(test.units[test.labels == name]) for name in test.tested]
    typical = np.array([size @ size / size.sum() for size in sizes])  # images of the class in an image's unit
    shapes = [[PSEUDO_COUNT], [PSEUDO_COUNT / np.sqrt(len(sizes))]]
    images = np.zeros((RESAMPLES, 2, len(test.classes)))
    is_tested = [name in test.tested for name in test.classes]
    images[..., is_tested] = scale * typical * rng.gamma(shapes, size=(RESAMPLES, 2, len(sizes)))
    return [images[:, 0], images[:, 1]]


def draw_scores(test: TestSet, pseudo_scale: float = 1.0, ranking: bool = True) -> Draws:
    """The same groups get the same draws, which pairs models. The scores of a `ranking` take most of the time.

    One unit says nothing of how units vary, so a score that rests on a class in one unit is left out.
    """
    spread = [name for name in test.tested if len(np.unique(test.units[test.labels == name])) > 1]
    if not spread:
        return {}
    rng = np.random.default_rng(0)
    classes = len(test.classes)
    for_recall, for_others = pseudo_counts(test, pseudo_scale, rng)
    confusion = Cells(test.units, test.cells, classes**2)
    majority = int(np.bincount(test.cells // classes).argmax())
    is_ranked = ranking and test.probabilities and len(spread) > 1
    ranks = {name: ranked_cells(test, name) for name in spread if is_ranked}

    parts = []
    at_once = max(1, MOST_WEIGHTS // max(len(test), classes**2))
    for start in range(0, RESAMPLES, at_once):
        draws = slice(start, start + at_once)
        weights = rng.exponential(size=(len(for_recall[draws]), test.units.max() + 1))
        matrices = confusion.sums(weights).reshape(-1, classes, classes)
        part = confusion_bounds(matrices, for_others[draws], majority)
        for name in spread:
            c = test.classes.index(name)
            own = recall_bounds(matrices, for_recall[draws], c)
            if is_ranked:
                counts = ranks[name].sums(weights).reshape(len(weights), -1, 2)
                # Half the images at the far end cost AUROC as much as all of them at random ranks.
                own |= ranking_bounds(counts, for_others[draws] / 2, c)
            part |= {(key, name): bounds for key, bounds in own.items()}
        parts.append(part)

    drawn = {key: np.vstack([part[key] for part in parts]) for key in parts[0]}
    if is_ranked:
        drawn |= {key: np.mean([drawn[key, name] for name in spread], axis=0) for key in RANKING}
    if spread == test.tested and len(spread) > 1:
        return drawn
    kept = [*OVER_IMAGES, "balanced_accuracy", "macro_recall"] if spread == test.tested else OVER_IMAGES
    return {key: bounds for key, bounds in drawn.items() if isinstance(key, tuple) or key in kept}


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


def places(share: float) -> int:
    """Three, or as many more as keep one error in thousands from reading as none."""
    return next((count for count in range(3, 8) if round(share, count) not in (0, 1)), 3)


def decimal(value: float | None) -> str:
    return "–" if value is None else f"{value:.{places(value)}f}"


def percent(share: float) -> str:
    return f"{share:.{places(share) - 2}%}"


def span(bounds: Sequence[float] | None, sign: str = "") -> str:
    if not bounds:
        return NO_INTERVAL
    low, high = bounds
    low_places = places(low) if round(low) == 1 else 3  # more only where the interval would read as 1 to 1, or 0 to 0
    high_places = places(high) if round(high) <= 0 else 3
    return f"{low:{sign}.{low_places}f} to {high:{sign}.{high_places}f}"
