"""What a video, a folder of parts and a multi-frame DICOM file have in common: frames without files of their own."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from .. import Notice, datasets
from .frames import Frame

AHEAD = 8  # frames that are being converted to RGB and resized while the next is decoded

# A frame's number, its seconds from the start, and a function that gives its picture in any thread.
TimedImage = tuple[int, float | None, Callable[[], Image.Image]]


class Recording(ABC):
    # As its header states them:
    count: int | None
    rate: float | None  # frames per second; None if the frames have no times
    duration: float  # seconds, or 0
    # Once `images` has run to its end:
    length = 0  # frames, with unreadable ones counted
    end = 0.0  # the seconds at which a next frame would come

    def __init__(self, path: Path, stem: str) -> None:
        self.path = path
        self.stem = stem  # with which its frames' names begin

    @abstractmethod
    def images(self, start: int = 0) -> Iterator[TimedImage]:
        """The frames from `start` on that can be read."""

    @abstractmethod
    def pictures(self, numbers: Iterable[int], count: int) -> Iterator[tuple[int, Image.Image]]:
        """These of the `count` frames that an earlier reading gave, at full size and as a player shows them."""

    def notices(self) -> list[Notice]:
        """Once the frames are read: why `length` is not the whole recording, if it is not."""
        return []

    def remarks(self) -> list[Notice]:
        """Once the frames are read: what else a reader should know."""
        return []

    def name(self, number: int) -> str:
        return f"{self.stem}_{number:06}.jpg"

    def frames(self, framing: datasets.Framing, start: int = 0, keep_every: int = 0) -> Iterator[Frame]:
        """As `read_files` gives them. Framing makes every picture square, so the pixels' own shape does not matter."""

        def prepare(number: int, seconds: float | None, picture: Callable[[], Image.Image]) -> Frame:
            image = picture()
            kept = image if keep_every and number % keep_every == 0 else None
            rounded = None if seconds is None else round(seconds, 6)
            return Frame(number, self.name(number), framing.apply(image), rounded, image=kept)

        coming: deque[Future[Frame]] = deque()
        with ThreadPoolExecutor(min(AHEAD, os.cpu_count() or 1)) as pool:
            for number, seconds, picture in self.images(start):
                coming.append(pool.submit(prepare, number, seconds, picture))
                if len(coming) > AHEAD:
                    yield coming.popleft().result()
            if keep_every and coming:  # the last too, which could cost a second reading of the whole recording
                coming[-1].result().image = picture()
            yield from (future.result() for future in coming)
