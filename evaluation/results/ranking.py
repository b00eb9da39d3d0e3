"""How well a score ranks one class against the rest: the ROC curve, AUROC and average precision."""

import numpy as np

from .scores import TestSet

RANKING = {"auroc": "AUROC", "average_precision": "Average precision"}


def ranking_cells(positive: np.ndarray, score: np.ndarray) -> np.ndarray:
    """Each image's place in `rank_counts`: its rank among the distinct scores, from the top, and its truth."""
    return 2 * np.unique(-score, return_inverse=True)[1] + positive


def class_rankings(test: TestSet) -> dict[int, np.ndarray]:
    """The `ranking_cells` of each tested class."""
    if test.probabilities is None:
        return {}
    return {c: ranking_cells(test.labels == c, test.probabilities[:, c]) for c in test.tested.tolist()}


def rank_counts(cells: np.ndarray) -> np.ndarray:
    """[ranks, 2]: the negatives and the positives at each rank."""
    ranks = cells.max() // 2 + 1
    return np.bincount(cells, minlength=2 * ranks).reshape(ranks, 2)


def fewer_ranks(cells: np.ndarray) -> np.ndarray:
    """Join neighbouring ranks that hold only negatives. That changes neither AUROC nor average precision."""
    has_positive = rank_counts(cells)[:, 1] > 0
    starts = has_positive | np.roll(has_positive, 1)
    return 2 * starts.cumsum()[cells // 2] + cells % 2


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
