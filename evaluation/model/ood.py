"""Out-of-distribution (OOD) detection, by a frame's residual from a PCA of the model's training features."""

import numpy as np

from .. import Notice

SUMMARISED = 256  # training images, evenly spaced, that a summary is made of
WORTH_A_WARNING = 1 / 3  # of an examination's frames. Of new patients from the training source, about a tenth are OOD
FEWEST = 20  # frames, below which such a share may be chance


def summarize_features(features: np.ndarray, groups: list[str]) -> dict[str, np.ndarray]:
    """A PCA of features [N, D], and the residual under which 95% stay when their own group is left out of it."""

    def pca(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        components = np.linalg.svd(x - x.mean(0), full_matrices=False)[2]
        return x.mean(0), components[: min(16, len(components) // 4)]

    units = groups if len(set(groups)) > 1 else range(len(groups))
    folds = np.unique(units, return_inverse=True)[1] % 5
    residuals = []
    for fold in np.unique(folds):
        mean, components = pca(features[folds != fold])
        held_out = features[folds == fold] - mean
        residuals += np.linalg.norm(held_out - held_out @ components.T @ components, axis=1).tolist()
    mean, components = pca(features)
    return {"mean": mean, "axes": components, "limit": np.percentile(residuals, [95])}


def ood_scores(features: np.ndarray, summary: dict[str, np.ndarray]) -> np.ndarray:
    """Each row's PCA residual, where 1 is the summary's limit."""
    x = features - summary["mean"]
    along = np.einsum("nd,kd->nk", x, summary["axes"])  # `@` would wake BLAS threads, which spin beside the network's
    return np.sqrt((np.square(x).sum(1) - np.square(along).sum(1)).clip(min=0)) / summary["limit"].clip(min=1e-12)


def ood_notices(is_ood: np.ndarray) -> list[Notice]:
    if len(is_ood) < FEWEST or np.nanmean(is_ood) < WORTH_A_WARNING:
        return []
    text = (
        f"{np.nanmean(is_ood):.0%} of the frames look unlike what the model trained on (out of distribution), where "
        "about 10% is usual. It may be another camera or organ, so the scores and the threshold may not hold"
    )
    return [Notice("unfamiliar", text)]
