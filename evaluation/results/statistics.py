"""Scores with their intervals. docs/intervals.md gives the method, and the coverage that it reaches.

Each draw gives every unit (a group, or else an image) a random positive weight: Rubin's Bayesian bootstrap. So no
class ever drops out of a draw. Few units say little about the patients who were not sampled, so each class also gets
a fraction of an imagined unit, which is all wrong for the lower bound and all right for the upper one. For one
proportion of independent images and a whole imagined unit, that is Clopper and Pearson's exact interval.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .scores import TestSet

SCORES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "mcc": "MCC",
    "macro_precision": "Macro precision",
    "macro_recall": "Macro recall",
    "macro_specificity": "Macro specificity",
    "weighted_f1": "Weighted F1",
    "majority_accuracy": "Majority class",
}
HEADLINE = list(SCORES)[:4]
RESAMPLES = 1000
PSEUDO_COUNT = (
    0.5  # units for one class's sensitivity, as in Jeffreys' prior; in a mean of K classes, over sqrt(K) each
)
SIZE_IN_PAIRS = 0.2  # of an imagined unit in a difference, where it counts against both models at once
RANKING = {"auroc": "AUROC", "average_precision": "Average precision"}
OVER_IMAGES = ["accuracy", "majority_accuracy", "gain_over_majority"]  # the scores that are no means over classes
Scores = dict[str, np.ndarray]  # each score's value in each draw


@dataclass
class Draws:
    """Each score's lower and upper value in each draw, [draws, 2]. A score that has no interval is left out."""

    overall: Scores
    per_class: dict[str, Scores]  # by the class's name: `recall`, and those of RANKING


def ranking_cells(positive: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Each image's place in `tally`: its rank among the distinct scores, from the top, and whether it is positive."""
    return 2 * np.unique(-score, return_inverse=True)[1] + positive


def tally(cells: np.ndarray) -> np.ndarray:
    """[ranks, 2]: the negatives and the positives at each rank."""
    return np.bincount(cells, minlength=cells.max() // 2 * 2 + 2).reshape(-1, 2)


def roc_points(counts: np.ndarray) -> np.ndarray:
    """From a tally to [ranks + 1, 2]: the false positive rate and the sensitivity, from flagging nothing to all."""
    return np.vstack([[0, 0], counts.cumsum(0) / counts.sum(0)])


def fewer_ranks(cells: np.ndarray) -> np.ndarray:
    """Join neighbouring ranks that hold only negatives. That changes neither AUROC nor average precision."""
    has_positive = tally(cells)[:, 1] > 0
    starts = has_positive | np.roll(has_positive, 1)
    return 2 * starts.cumsum()[cells // 2] + cells % 2


@np.errstate(invalid="ignore", divide="ignore")
def ranking_scores(counts: np.ndarray) -> Scores:
    """One class against the rest, from tallies [..., ranks, 2]. Tied scores share a threshold."""
    negatives, positives = counts[..., 0], counts[..., 1]
    alarms, hits = negatives.cumsum(-1), positives.cumsum(-1)
    return {
        "auroc": (negatives * (hits - positives / 2)).sum(-1) / hits[..., -1] / alarms[..., -1],
        "average_precision": (positives * hits / np.maximum(hits + alarms, 1e-30)).sum(-1) / hits[..., -1],
    }


@np.errstate(invalid="ignore", divide="ignore")
def confusion_scores(counts: np.ndarray, tested: np.ndarray) -> Scores:
    """The scripts' `classification_metrics`, for many matrices [draws, classes, classes] at once."""
    right, actual, predicted = counts.diagonal(0, 1, 2), counts.sum(2), counts.sum(1)
    total = actual.sum(1)
    recall, f1 = right / actual, np.nan_to_num(2 * right / (actual + predicted))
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


def class_rankings(test: TestSet) -> dict[int, np.ndarray]:
    p = test.probabilities
    return {} if p is None else {int(c): ranking_cells(test.labels == c, p[:, c]) for c in test.tested}


def point_scores(test: TestSet) -> dict[str, Any]:
    """The keys of metrics.json, with AUROC and average precision for each class, and as means over the classes."""
    result = test.metrics()
    ranked = {
        test.classes[c]: {key: None if np.isnan(v) else float(v) for key, v in ranking_scores(tally(cells)).items()}
        for c, cells in class_rankings(test).items()
    }
    for key in RANKING:
        values: list[Any] = [scores[key] for scores in ranked.values()]
        result[key] = float(np.mean(values)) if values and None not in values else None
        for name, scores in result["per_class"].items():
            scores[key] = ranked.get(name, {}).get(key)
    return result


class Cells:
    """Images counted by unit and cell, to sum each cell under many weightings of the units."""

    def __init__(self, units: np.ndarray, cells: np.ndarray, size: int) -> None:
        pairs, self.counts = np.unique(cells * (units.max() + 1) + units, return_counts=True)
        self.cells, self.units = np.divmod(pairs, units.max() + 1)
        self.size, self.starts = size, np.flatnonzero(np.diff(self.cells, prepend=-1))

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """From [draws, units] to [draws, cells]."""
        result = np.zeros((len(weights), self.size))
        result[:, self.cells[self.starts]] = np.add.reduceat(weights[:, self.units] * self.counts, self.starts, 1)
        return result


def confusion_bounds(test: TestSet, confusion: np.ndarray, extra: np.ndarray) -> list[Scores]:
    """With the imagined images `extra` [draws, classes] all wrong, evenly over the other classes; then all right."""
    right = np.eye(len(test.classes))
    wrong = (1 - right) / max(1, len(right) - 1)
    majority, total = np.bincount(test.labels).argmax(), confusion.sum((1, 2)) + extra.sum(1)
    bounds = [confusion_scores(confusion + extra[..., None] * answers, test.tested) for answers in (wrong, right)]
    largest = confusion[:, majority].sum(1)
    for bound, more in zip(bounds, (0, extra.sum(1)), strict=True):
        bound["majority_accuracy"] = (largest + more) / total
        bound["gain_over_majority"] = bound["accuracy"] - (largest + extra[:, majority]) / total
    return bounds


def recall_bounds(counts: np.ndarray, extra: np.ndarray, c: int) -> list[Scores]:
    """With class c's imagined images all missed; then all found."""
    right, images = counts[:, c, c], counts[:, c].sum(1) + extra[:, c]
    return [{"recall": right / images}, {"recall": (right + extra[:, c]) / images}]


def ranking_bounds(counts: np.ndarray, extra: np.ndarray, c: int) -> list[Scores]:
    """With class c's imagined images ranked last, and those mistaken for it first; then the other way round."""
    others = extra.sum(1) - extra[:, c]
    mistaken = others / max(1, extra.shape[1] - 1)
    negative, positive = np.eye(2)[:, None]
    own = extra[:, c, None, None] * positive
    worst = [mistaken[:, None, None] * negative, counts, (others - mistaken)[:, None, None] * negative, own]
    return [ranking_scores(np.hstack(ranks)) for ranks in (worst, [own, counts, others[:, None, None] * negative])]


def imagined_images(test: TestSet, units: np.ndarray, size: float, rng: np.random.Generator) -> list[np.ndarray]:
    """Two arrays [draws, classes]: for a class's own sensitivity, and for every other score."""
    sizes = [np.bincount(units[test.labels == c]) for c in test.tested]
    typical = np.array([size @ size / size.sum() for size in sizes])  # images of the class in an image's unit
    shapes, images = [[PSEUDO_COUNT], [PSEUDO_COUNT / np.sqrt(len(sizes))]], np.zeros((RESAMPLES, 2, len(test.classes)))
    images[..., test.tested] = size * typical * rng.gamma(shapes, size=(RESAMPLES, 2, len(sizes)))
    return [images[:, 0], images[:, 1]]


def stacked(parts: list[list[Scores]]) -> Scores:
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


def draw_scores(test: TestSet, units: np.ndarray, imagined_size: float = 1.0, ranking: bool = True) -> Draws:
    """The same units get the same draws, which pairs models."""
    rng, classes, tested = np.random.default_rng(0), len(test.classes), test.tested.tolist()
    for_recall, for_others = imagined_images(test, units, imagined_size, rng)
    confusion = Cells(units, test.labels * classes + test.predicted, classes**2)
    ranks = {c: fewer_ranks(cells) for c, cells in class_rankings(test).items()} if ranking else {}
    tallies = {c: Cells(units, cells, tally(cells).size) for c, cells in ranks.items()}
    overall, recalls, rankings = [], defaultdict(list), defaultdict(list)
    at_once = max(1, 10**6 // max(len(units), classes**2))  # draws, to bound the memory
    for start in range(0, RESAMPLES, at_once):
        own, extra = for_recall[start : start + at_once], for_others[start : start + at_once]
        weights = rng.exponential(size=(len(own), units.max() + 1))
        drawn = confusion.sums(weights).reshape(-1, classes, classes)
        overall.append(confusion_bounds(test, drawn, extra))
        for c in tested:
            recalls[c].append(recall_bounds(drawn, own, c))
        for c, cells in tallies.items():
            # Half the images at the far end cost AUROC as much as all of them at random ranks.
            rankings[c].append(ranking_bounds(cells.sums(weights).reshape(len(own), -1, 2), extra / 2, c))
    draws = Draws(stacked(overall), {test.classes[c]: stacked(recalls[c]) | stacked(rankings[c]) for c in tested})
    for key in RANKING if ranks else ():
        draws.overall[key] = np.mean([scores[key] for scores in draws.per_class.values()], axis=0)
    return without_lone_classes(draws, test, units)


def interval(draws: np.ndarray | None, score: float | None) -> list[float] | None:
    """95%. It holds its score, and is None rather than of zero width."""
    if draws is None or score is None or np.isnan(draws).any():
        return None
    low, high = min(np.percentile(draws[:, 0], 2.5), score), max(np.percentile(draws[:, 1], 97.5), score)
    return [float(low), float(high)] if low < high else None


def mean_draws(
    tests: Sequence[TestSet], units: np.ndarray, metric: str, imagined_size: float = 1.0, of_class: str | None = None
) -> np.ndarray | None:
    """Of a score's mean over seeds."""
    seeds = [draw_scores(test, units, imagined_size, metric in RANKING) for test in tests]
    every: list[Any] = [(d.per_class.get(of_class, {}) if of_class else d.overall).get(metric) for d in seeds]
    return None if any(draws is None for draws in every) else np.mean(every, axis=0)


def difference_draws(ours: np.ndarray | None, control: np.ndarray | None) -> np.ndarray | None:
    """From draws with SIZE_IN_PAIRS: our lower bound meets the control's upper one."""
    return None if ours is None or control is None else ours - control[:, ::-1]


def calibration(confidence: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """The expected calibration error of the predicted class, over ten bins of equal width."""
    which = np.searchsorted(np.linspace(0, 1, 11)[1:-1], confidence)
    bins = [
        {"images": int(chosen.sum()), "confidence": confidence[chosen].mean(), "accuracy": right[chosen].mean()}
        for chosen in (which == number for number in np.unique(which))
    ]
    error = sum(b["images"] * abs(b["accuracy"] - b["confidence"]) for b in bins) / len(right)
    return {"calibration_error": error, "reliability": bins}


def figures(test: TestSet) -> dict[str, Any]:
    """All that `report --json` gives of a test set."""
    result, draws = point_scores(test), draw_scores(test, test.units)
    values = result | {"gain_over_majority": result["accuracy"] - result["majority_accuracy"]}
    keys = [*SCORES, "gain_over_majority", *RANKING]
    result["intervals"] = {key: interval(draws.overall.get(key), values[key]) for key in keys}
    result["groups"] = int(test.units.max() + 1) if test.grouped else None
    for index, (name, scores) in enumerate(result["per_class"].items()):
        scores["groups"] = len(np.unique(test.units[test.labels == index])) if test.grouped else None
        for key in ("recall", *RANKING):
            scores[f"{key}_interval"] = interval(draws.per_class.get(name, {}).get(key), scores[key])
    if test.probabilities is None:
        return result | {"calibration_error": None, "reliability": []}
    return result | calibration(test.confidence, test.labels == test.predicted)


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
    return f"{low:{sign}.{3 if low < 0.5 else places(low)}f} to {high:{sign}.{3 if high > 0.5 else places(high)}f}"
