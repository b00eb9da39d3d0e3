"""A recording that was saved as several files. Its frames' numbers and times run on from one to the next."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from PIL import Image

from .. import Notice
from .recording import Recording, TimedImage
from .video import clock


class Parts(Recording):
    def __init__(self, folder: Path, parts: dict[str, Recording]) -> None:
        """`parts` are in their order, by their names in the folder."""
        super().__init__(folder, os.path.basename(os.path.abspath(folder)))
        self.parts = parts
        counts = [part.count or 0 for part in parts.values()]
        rates = [part.rate for part in parts.values()]
        self.count = sum(counts) if all(counts) else None
        self.rate = rates[0] if all(rates) else None
        self.duration = sum(part.duration for part in parts.values())

    def images(self, start: int = 0) -> Iterator[TimedImage]:
        first = 0
        began = 0.0
        for part in self.parts.values():
            for number, seconds, picture in part.images(max(0, start - first)):
                yield first + number, began + (seconds or 0) if self.rate else None, picture
            first += part.length
            began += part.end
        self.length = first
        self.end = began

    def lengths(self, count: int) -> list[int]:
        """Each part's frames. The headers are believed only if they add up to the `count` of an earlier reading."""
        if not self.length and self.count == count:
            return [part.count or 0 for part in self.parts.values()]
        if not self.length:
            list(self.images(start=sys.maxsize))  # which counts them, and gives none
        return [part.length for part in self.parts.values()]

    def pictures(self, numbers: Iterable[int], count: int) -> Iterator[tuple[int, Image.Image]]:
        wanted = list(numbers)
        first = 0
        for part, length in zip(self.parts.values(), self.lengths(count), strict=True):
            own = [number - first for number in wanted if first <= number < first + length]
            for number, image in part.pictures(own, length):
                yield first + number, image
            first += length

    def notices(self) -> list[Notice]:
        """Each with its part's name. The times in them are that part's own."""
        return [replace(own, names=(name,)) for name, part in self.parts.items() for own in part.notices()]

    def remarks(self) -> list[Notice]:
        """Where each part begins: a reader needs that to find a finding again."""
        if len(self.parts) == 1:
            return []
        beginnings = []
        first = 0
        began = 0.0
        for name, part in self.parts.items():
            beginnings.append(f"{name} from {clock(began)}" if self.rate else f"{name} from frame {first}")
            first += part.length
            began += part.end
        text = "Times and frame numbers run on through the recording's {count} parts"
        return [Notice("parts", text, tuple(beginnings), len(beginnings))]
