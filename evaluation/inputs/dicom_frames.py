"""A DICOM file whose frames are stored one by one: uncompressed, or each as a JPEG or the like."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from .. import UserError
from ..console import note
from .dicom import Header
from .dicom_pixels import DicomPixels
from .listing import stem_of
from .recording import Recording, TimedImage


class DicomFrames(Recording):
    def __init__(self, path: Path, header: Header) -> None:
        super().__init__(path, stem_of(path))
        self.header = header
        self.count = header.count
        self.rate = 1 / header.frame_time if header.frame_time else None
        self.duration = header.seconds(header.count) or 0.0
        self.pixels = DicomPixels(path, header)

    def each(self, numbers: Iterable[int]) -> Iterator[tuple[int, Image.Image]]:
        """Those that can be read. Each cause is said once, as thousands may share it."""
        causes = set()
        for number in numbers:
            try:
                yield number, self.pixels.image(number)
            except UserError as error:
                if str(error) not in causes:
                    note(f"Skipped {self.name(number)}: {error}")
                causes.add(str(error))

    def images(self, start: int = 0) -> Iterator[TimedImage]:
        for number, image in self.each(range(start, self.header.count)):
            yield number, self.header.seconds(number), image.copy
        self.length = self.header.count
        self.end = self.duration

    def pictures(self, numbers: Iterable[int], count: int) -> Iterator[tuple[int, Image.Image]]:
        return self.each(sorted(numbers))
