"""--crop: the part of each frame that is kept, before a model frames it in its own way."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from .. import datasets


class CroppedFraming(datasets.Framing):
    """Its `crop` is what both crops leave of the whole frame, which is where a heat map belongs."""

    def __init__(self, first: Sequence[float], own: datasets.Framing) -> None:
        left, top, right, bottom = first
        size = (right - left, bottom - top)
        both = np.multiply(own.crop or (0, 0, 1, 1), size * 2) + (left, top) * 2
        super().__init__(own.size, both.tolist(), own.keep)
        self.first = first
        self.own = own

    def apply(self, image: Image.Image) -> np.ndarray:
        """One crop after the other, so that the pixels are exactly those of a file that was saved cropped."""
        return self.own.apply(datasets.cropped(image, self.first))


def with_crop(framing: datasets.Framing, crop: Sequence[float] | None) -> datasets.Framing:
    return CroppedFraming(crop, framing) if crop else framing
