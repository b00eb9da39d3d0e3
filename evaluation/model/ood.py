"""Out-of-distribution (OOD) detection, in two ways.

A frame is judged by its residual from a PCA of the training features, which notices another organ. An examination is
judged as a whole, by its frames' median distance to their nearest training neighbours, which notices another camera.
"""

from collections.abc import Sequence

import numpy as np

from .. import Notice
from .calibration import fold_of_each

Summary = dict[str, np.ndarray]  # of a network's training features
SUMMARISED = 256  # training images, evenly spaced, that a summary is made of
COMPONENTS = 16  # of the PCA, at most
FEWEST_GROUPS = 5  # to take a percentile of. With fewer, images stand in for groups
WORTH_A_WARNING = 1 / 3  # of an examination's frames. Of new patients from the training source, about a tenth are OOD
FEWEST = 20  # frames, below which such a share may be chance
FEWEST_IN_GROUP = 3  # frames, of which a median is taken
SAMPLED = 64  # of a group's frames, evenly spaced, which are enough for their median
RISK = "It may be another camera or organ, so the scores and the threshold may not hold"


def summarize_features(features: np.ndarray, groups: list[str]) -> Summary:
    """A PCA of features [N, D], and the residual under which 95% stay when their own group is left out of it."""

    def pca(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        components = np.linalg.svd(x - x.mean(0), full_matrices=False)[2]
        return x.mean(0), components[: min(COMPONENTS, len(components) // 4)]

    folds = fold_of_each(groups if len(set(groups)) > 1 else range(len(groups)))
    residuals = []
    for fold in np.unique(folds):
        mean, components = pca(features[folds != fold])
        held_out = features[folds == fold] - mean
        residuals += np.linalg.norm(held_out - held_out @ components.T @ components, axis=1).tolist()
    mean, components = pca(features)
    return {"mean": mean, "axes": components, "limit": np.percentile(residuals, [95])}


def summarize_neighbors(features: np.ndarray, groups: list[str]) -> Summary:
    """Standardised features [N, D], and how far 95% of the groups lie, by their median, from the others' nearest."""
    units = np.array(groups) if len(set(groups)) >= FEWEST_GROUPS else np.arange(len(groups))
    scale = features.std(0).clip(min=1e-6)
    x = features / scale
    distances = np.array(
        [np.linalg.norm(x[units != unit] - row, axis=1).min() for row, unit in zip(x, units, strict=True)]
    )
    medians = [np.median(distances[units == unit]) for unit in np.unique(units)]
    return {"neighbors": x, "scale": scale, "neighbor_limit": np.percentile(medians, [95])}


def summarize(features: np.ndarray, early_features: np.ndarray, groups: list[str]) -> Summary:
    summary = summarize_features(features, groups) | summarize_neighbors(early_features, groups)
    return {key: value.astype(np.float32) for key, value in summary.items()}


def ood_scores(features: np.ndarray, summary: Summary) -> np.ndarray:
    """Each row's PCA residual, where 1 is the summary's limit."""
    x = features - summary["mean"]
    along = np.einsum("nd,kd->nk", x, summary["axes"])  # `@` would wake BLAS threads, which spin beside the network's
    return np.sqrt((np.square(x).sum(1) - np.square(along).sum(1)).clip(min=0)) / summary["limit"].clip(min=1e-12)


def neighbor_distances(features: np.ndarray, summary: Summary) -> np.ndarray:
    """Each row's distance to its nearest training neighbour, where 1 is the summary's limit."""
    nearest = [np.linalg.norm(summary["neighbors"] - row, axis=1).min() for row in features / summary["scale"]]
    return np.array(nearest) / summary["neighbor_limit"].clip(min=1e-12)


def sample_step(frames: int) -> int:
    return max(1, frames // SAMPLED)


def distant_notices(distances: np.ndarray, groups: Sequence[str]) -> list[Notice]:
    """`distances` are NaN outside the sample. Of several groups, it takes half: one in ten is distant by chance."""
    is_sampled = ~np.isnan(distances)
    names = np.array(groups)[is_sampled]
    samples = {str(name): distances[is_sampled][names == name] for name in np.unique(names)}
    medians = {name: np.median(own) for name, own in samples.items() if len(own) >= FEWEST_IN_GROUP}
    if len(medians) < 2 and is_sampled.any():
        medians = {"": np.median(distances[is_sampled])}
    distant = [name for name, median in medians.items() if median > 1]
    if len(distances) < FEWEST or not distant or 2 * len(distant) < len(medians):
        return []
    which = (
        "As a whole, these frames lie" if len(medians) == 1 else f"{len(distant)} of these {len(medians)} groups lie"
    )
    text = f"{which} further from what the model trained on than 95% of its own groups do (out of distribution). {RISK}"
    return [Notice("unfamiliar", f"{text}. Test the model on local labels, and see adapt")]


def ood_notices(is_ood: np.ndarray) -> list[Notice]:
    if len(is_ood) < FEWEST or np.nanmean(is_ood) < WORTH_A_WARNING:
        return []
    text = (
        f"{np.nanmean(is_ood):.0%} of the frames look unlike what the model trained on (out of distribution), where "
        f"about 10% is usual. {RISK}"
    )
    return [Notice("unfamiliar", text)]
