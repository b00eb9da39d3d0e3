"""Whether frames look like those that a model trained on, by a summary of its training features."""

import numpy as np

from .. import Notice

SUMMARISED = 256  # training images, evenly spaced, that a summary is made of
WORTH_A_WARNING = 1 / 3  # of an examination's frames; among the training data's own, a twentieth is unfamiliar
FEWEST = 20  # frames, below which such a share may be chance


def summarize_features(features: np.ndarray, groups: list[str]) -> dict[str, np.ndarray]:
    """The plane near which features [N, D] lie, and how near 95% are when their own group did not help to fit it."""

    def plane(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        axes = np.linalg.svd(x - x.mean(0), full_matrices=False)[2]
        return x.mean(0), axes[: min(16, len(axes) // 4)]

    parts = np.unique(groups if len(set(groups)) > 1 else range(len(groups)), return_inverse=True)[1] % 5
    distances = []
    for part in np.unique(parts):
        mean, axes = plane(features[parts != part])
        x = features[parts == part] - mean
        distances += np.linalg.norm(x - x @ axes.T @ axes, axis=1).tolist()
    mean, axes = plane(features)
    return {"mean": mean, "axes": axes, "limit": np.percentile(distances, [95])}


def strangeness(features: np.ndarray, summary: dict[str, np.ndarray]) -> np.ndarray:
    """Each row's distance from the summary's plane, where 1 is its limit."""
    x = features - summary["mean"]
    along = np.einsum("nd,kd->nk", x, summary["axes"])  # `@` would wake BLAS threads, which spin beside the network's
    return np.sqrt((np.square(x).sum(1) - np.square(along).sum(1)).clip(min=0)) / summary["limit"].clip(min=1e-12)


def unfamiliar_notices(is_unfamiliar: np.ndarray) -> list[Notice]:
    if len(is_unfamiliar) < FEWEST or np.mean(is_unfamiliar) < WORTH_A_WARNING:
        return []
    text = (
        f"{np.mean(is_unfamiliar):.0%} of the frames look unlike what the model trained on, where about 5% is usual. "
        "It may be another camera or organ, so the scores and the threshold may not hold"
    )
    return [Notice("unfamiliar", text)]
