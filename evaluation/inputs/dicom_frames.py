"""A DICOM file whose frames are stored one by one: uncompressed, or each as a JPEG or the like."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from PIL import Image

from .. import UserError
from .dicom import Header, as_image, check_pixels, reading
from .listing import stem_of
from .recording import Recording, TimedImage


class DicomFrames(Recording):
    def __init__(self, path: Path, header: Header) -> None:
        super().__init__(path, stem_of(path))
        self.header = header
        self.count = header.count
        self.rate = 1 / header.frame_time if header.frame_time else None
        self.duration = header.seconds(header.count) or 0.0
        with reading() as pydicom:
            self.tags = pydicom.dcmread(path, stop_before_pixels=True)
            check_pixels(self.tags)
            self.syntax = self.tags.file_meta.TransferSyntaxUID
            # Only a deflated file has to be held in memory.
            self.uncompressed = pydicom.dcmread(path) if self.syntax.is_deflated else path

    def compressed_frames(self) -> Iterator[bytes]:
        """As far as they can be told apart."""
        with suppress(UserError), reading() as pydicom, self.path.open("rb") as file:
            file.seek(self.header.items_at)
            pydicom.encaps.parse_basic_offsets(file)
            fragments, _ = pydicom.encaps.parse_fragments(file)
            file.seek(self.header.items_at)
            yield from pydicom.encaps.generate_frames(file, number_of_frames=min(fragments, self.header.count))

    def decode(self, number: int, compressed: bytes | None) -> Image.Image:
        with reading() as pydicom:
            if compressed is None:
                return as_image(pydicom.pixels.pixel_array(self.uncompressed, index=number), self.tags)
            options = pydicom.pixels.as_pixel_options(self.tags, number_of_frames=1)
            options.pop("extended_offsets", None)
            decoder = pydicom.pixels.get_decoder(self.syntax)
            pixels, _ = decoder.as_array(pydicom.encaps.encapsulate([compressed]), **options)
            return as_image(pixels, self.tags)

    def each(self, is_wanted: Callable[[int], bool]) -> Iterator[tuple[int, Image.Image]]:
        """Each frame is decoded by itself, so that a damaged one takes no other with it."""
        compressed = self.compressed_frames() if self.syntax.is_encapsulated else None
        for number in range(self.header.count):
            stored = next(compressed, b"") if compressed else None
            if is_wanted(number):
                with suppress(UserError):
                    yield number, self.decode(number, stored)

    def images(self, start: int = 0) -> Iterator[TimedImage]:
        for number, image in self.each(lambda number: number >= start):
            yield number, self.header.seconds(number), image.copy
        self.length = self.header.count
        self.end = self.duration

    def pictures(self, numbers: Iterable[int], count: int) -> Iterator[tuple[int, Image.Image]]:
        return self.each(set(numbers).__contains__)
