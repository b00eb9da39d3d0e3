"""Scores with their intervals. docs/evaluation.md gives the method, and the coverage that it reaches.

Each draw gives every unit (a group, or else an image) a random positive weight: Rubin's Bayesian bootstrap. So no
class ever drops out of a draw. Few units say little about the patients who were not sampled, so each class also gets
a fraction of an imagined unit, which is all wrong for the lower bound and all right for the upper one. For one
proportion of independent images and a whole imagined unit, that is Clopper and Pearson's exact interval.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import housekeeping
from .results import TestSet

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
IMAGINED = 0.7  # units a class, over the square root of the number of classes
IMAGINED_IN_PAIRS = 0.35  # for a difference, where it counts against both models at once
Draws = dict[Any, np.ndarray]  # for a score, or a score and a class: its lower and upper values [draws, 2]


def ranking_cells(positive: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Each image's place in `tally`: its rank among the distinct scores, from the top, and whether it is positive."""
    return 2 * np.unique(-score, return_inverse=True)[1] + positive


def tally(cells: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """[ranks, 2]: the negatives and the positives at each rank."""
    return np.bincount(cells, weights, cells.max() // 2 * 2 + 2).reshape(-1, 2)


def fewer_ranks(cells: np.ndarray) -> np.ndarray:
    """Join neighbouring ranks that hold only negatives. That changes neither AUROC nor average precision."""
    has_positive = tally(cells)[:, 1] > 0
    starts = has_positive | np.roll(has_positive, 1)
    return 2 * starts.cumsum()[cells // 2] + cells % 2


def ranking_scores(counts: np.ndarray) -> dict[str, float | None]:
    """One class against the rest, from a tally. Tied scores share a threshold."""
    alarms, hits = counts.cumsum(0).T
    if not hits[-1]:
        return {"auroc": None, "average_precision": None}
    return {
        "auroc": float(counts[:, 0] @ (hits - counts[:, 1] / 2) / hits[-1] / alarms[-1]) if alarms[-1] else None,
        "average_precision": float(counts[:, 1] @ (hits / np.maximum(hits + alarms, 1e-30)) / hits[-1]),
    }


def class_rankings(test: TestSet) -> dict[int, np.ndarray]:
    p = test.probabilities
    return {} if p is None else {int(c): ranking_cells(test.labels == c, p[:, c]) for c in test.tested}


def point_scores(test: TestSet) -> dict[str, Any]:
    """The keys of metrics.json, with AUROC and average precision for each class, and as means over the classes."""
    result = test.metrics()
    ranked = {test.classes[c]: ranking_scores(tally(cells)) for c, cells in class_rankings(test).items()}
    for key in ("auroc", "average_precision"):
        values: list[Any] = [scores[key] for scores in ranked.values()]
        result[key] = float(np.mean(values)) if values and None not in values else None
        for name, scores in result["per_class"].items():
            scores[key] = ranked.get(name, {}).get(key)
    return result


def draw_scores(test: TestSet, units: np.ndarray, imagined: float = IMAGINED, ranking: bool = True) -> Draws:
    """The same units get the same draws, which pairs models. A score that rests on a class in one unit is left out."""
    rng, count, classes = np.random.default_rng(0), units.max() + 1, len(test.classes)
    sizes = [np.bincount(units[test.labels == c]) for c in test.tested]
    typical = np.array([size @ size / size.sum() for size in sizes])  # images of the class in an image's unit
    alone = {int(c) for c, size in zip(test.tested, sizes, strict=True) if np.count_nonzero(size) < 2}
    rankings = {c: fewer_ranks(cells) for c, cells in class_rankings(test).items()} if ranking else {}
    majority, right = np.bincount(test.labels).argmax(), np.eye(classes)
    wrong = (1 - right) / max(1, classes - 1)
    draws: dict[Any, list[list[Any]]] = defaultdict(list)
    for _ in range(RESAMPLES if count > 1 else 0):
        weights, extra = rng.exponential(size=count)[units], np.zeros(classes)
        extra[test.tested] = typical * rng.gamma(imagined / np.sqrt(len(typical)), size=len(typical))
        confusion = test.confusion(weights)
        bounds = [
            housekeeping.classification_metrics(confusion + extra[:, None] * m, test.classes) for m in (wrong, right)
        ]
        for key in list(SCORES)[:-1]:
            draws[key].append([bound[key] for bound in bounds])
        total, largest = confusion.sum() + extra.sum(), confusion[majority].sum()
        draws["majority_accuracy"].append([largest / total, (largest + extra.sum()) / total])
        draws["gain_over_majority"].append([b["accuracy"] - (largest + extra[majority]) / total for b in bounds])
        for c in test.tested.tolist():
            draws["recall", c].append([bound["per_class"][test.classes[c]]["recall"] for bound in bounds])
        for c, cells in rankings.items():
            counts, others = tally(cells, weights), extra.sum() - extra[c]
            mistaken = others / max(1, classes - 1)
            worst = ranking_scores(np.vstack([[mistaken, 0], counts, [others - mistaken, 0], [0, extra[c]]]))
            best = ranking_scores(np.vstack([[0, extra[c]], counts, [others, 0]]))
            for key in worst:
                draws[key, c].append([worst[key], best[key]])
    result = {key: np.array(values, float) for key, values in draws.items()}  # None becomes NaN
    for key in ("auroc", "average_precision") if rankings and result else ():
        result[key] = np.mean([result[key, c] for c in rankings], axis=0)

    def holds(key: Any) -> bool:
        if key in ("accuracy", "majority_accuracy", "gain_over_majority"):
            return len(alone) < len(test.tested)
        if isinstance(key, tuple):
            return key[1] not in alone and (key[0] == "recall" or len(test.tested) - len(alone) > 1)
        return not alone and (len(test.tested) > 1 or key in ("balanced_accuracy", "macro_recall"))

    return {key: values for key, values in result.items() if holds(key)}


def interval(draws: np.ndarray | None, score: float | None) -> list[float] | None:
    """95%. It holds its score, and is None rather than of zero width."""
    if draws is None or score is None or np.isnan(draws).any():
        return None
    low, high = min(np.percentile(draws[:, 0], 2.5), score), max(np.percentile(draws[:, 1], 97.5), score)
    return [float(low), float(high)] if low < high else None


def mean_draws(tests: Sequence[TestSet], units: np.ndarray, metric: str, imagined: float) -> np.ndarray | None:
    """Of a score's mean over seeds."""
    every: list[Any] = [draw_scores(test, units, imagined, metric == "auroc").get(metric) for test in tests]
    return None if any(draws is None for draws in every) else np.mean(every, axis=0)


def difference_draws(ours: np.ndarray | None, control: np.ndarray | None) -> np.ndarray | None:
    """From draws with IMAGINED_IN_PAIRS: our lower bound meets the control's upper one."""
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
    keys = [*SCORES, "gain_over_majority", "auroc", "average_precision"]
    result["intervals"] = {key: interval(draws.get(key), values[key]) for key in keys}
    result["groups"] = int(test.units.max() + 1) if test.grouped else None
    for index, scores in enumerate(result["per_class"].values()):
        scores["groups"] = len(np.unique(test.units[test.labels == index])) if test.grouped else None
        for key in ("recall", "auroc", "average_precision"):
            scores[f"{key}_interval"] = interval(draws.get((key, index)), scores[key])
    if test.probabilities is None:
        return result | {"calibration_error": None, "reliability": []}
    return result | calibration(test.confidence, test.labels == test.predicted)


def decimal(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def span(bounds: Sequence[float] | None, sign: str = "") -> str:
    return f"{bounds[0]:{sign}.3f} to {bounds[1]:{sign}.3f}" if bounds else "no interval"
