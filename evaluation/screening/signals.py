"""Signals: what a screen measures of each frame, beside its probabilities.

To add one, give it a name and a number for each frame in `measure_signals`. Nothing else needs to know it: it reaches
the journal, a column of frames.csv, the review page's data, and a screen that is made from that frames.csv.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from ..model.classifier import Assessed

OUT_OF_DISTRIBUTION = "out_of_distribution"  # 1 where a frame's OOD score passes the model's limit, else 0
NEIGHBOR_DISTANCE = "neighbor_distance"  # to the nearest training image, for a sample of the frames


def measure_signals(pixels: np.ndarray, assessed: Assessed) -> dict[str, np.ndarray]:
    """[N] for each signal. `pixels` are uint8 [N, 3, size, size], cropped, resized and masked as the model saw them."""
    signals = {}
    if assessed.is_ood is not None:
        signals[OUT_OF_DISTRIBUTION] = assessed.is_ood
    if assessed.neighbor_distances is not None:
        signals[NEIGHBOR_DISTANCE] = assessed.neighbor_distances
    return signals
