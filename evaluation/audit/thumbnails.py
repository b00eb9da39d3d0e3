"""The score that takes no training: the label of the nearest training thumbnail."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..results.metrics import classification_metrics, confusion_matrix
from .findings import ThumbnailScore

SAMPLE_FROM = 100_000  # past so many images, the score rests on a sample of the test images
SAMPLE = 10_000


def nearest(asked: Tensor, known: Tensor) -> Tensor:
    """For each row of `asked`, the index of the nearest row of `known`, without holding all distances at once."""
    centre = known.mean(0)  # small values keep the squares exact enough in float32
    known = known - centre
    lengths = known.square().sum(1)
    return torch.cat([torch.addmm(lengths, part - centre, known.T, alpha=-2).min(1)[1] for part in asked.split(128)])


def thumbnail_score(pixels: Tensor, labels: np.ndarray, test: np.ndarray, classes: list[str]) -> ThumbnailScore:
    """The score of giving each test image the label of the nearest 8 px training thumbnail."""
    small = torch.cat([F.avg_pool2d(part.float(), 2).flatten(1) for part in pixels.split(8192)])
    asked = np.flatnonzero(test)
    if len(pixels) > SAMPLE_FROM:
        asked = np.random.default_rng(0).permutation(asked)[:SAMPLE]
    answers = labels[~test][nearest(small[asked], small[~test]).numpy()]
    scores = classification_metrics(confusion_matrix(labels[asked], answers, len(classes)), classes)
    return ThumbnailScore(scores["accuracy"], scores["balanced_accuracy"], scores["images"])
