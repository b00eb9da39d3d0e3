"""The frames of a DICOM file as 8-bit RGB. pydicom decodes them, and what it would not give truly is refused.

A file that holds an MPEG-2, H.264 or HEVC stream is read as a video, and needs the `video` extra too.
"""

import bisect
import io
import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from .. import UserError, datasets
from ..console import note
from .dicom import Header, import_pydicom, read_header, read_tags, reading
from .listing import stem_of
from .recording import Recording, TimedImage
from .video import MISCOUNT, Video

YCBCR = ("YBR_FULL", "YBR_FULL_422")
COLORS = {1: ("MONOCHROME1", "MONOCHROME2", "PALETTE COLOR"), 3: ("RGB", *YCBCR)}  # by the samples of a pixel
JPEG_2000_COLORS = ("YBR_ICT", "YBR_RCT")  # which its decoders give as RGB
COLOR_TRANSFORM = re.compile(rb"\xff\x52\0.{5}\x01", re.DOTALL)  # JPEG 2000's coding style, where it has one
FIRST_TILE = b"\xff\x90\0\x0a"  # with which its header ends
ADOBE_RGB = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0"  # the marker without which pydicom cannot have Pillow read RGB
TWO_READINGS = "what it states about its picture's colours or size does not agree. Export it again, uncompressed"
SAME_RATE = 0.05  # writers round, as 29.97 frames per second to 33 ms


def check_pixels(tags: Any) -> None:
    """Refuse what could not be decoded or shown, and say why."""
    pydicom = import_pydicom()
    syntax = tags.file_meta.TransferSyntaxUID
    if "DirectoryRecordSequence" in tags:
        raise UserError("it is a DICOMDIR, which only lists other files. Give the folder of the examination")
    if "Rows" not in tags:
        raise UserError("it is a DICOM object without pictures, such as a report")
    if tags.Rows * tags.Columns > datasets.MAX_PIXELS:
        raise UserError(f"it is over the limit of {datasets.MAX_PIXELS:,} pixels")
    if tags.get("PixelRepresentation"):
        raise UserError("its pixels are signed, as a scanner's are, and have no fixed range")
    colors = tags.PhotometricInterpretation
    is_jpeg_2000 = syntax in pydicom.uid.JPEG2000TransferSyntaxes
    if colors not in COLORS.get(tags.SamplesPerPixel, ()) and not (is_jpeg_2000 and colors in JPEG_2000_COLORS):
        raise UserError("pydicom does not convert its kind of colours, such as YBR_PARTIAL. Export it as RGB")
    if colors == "PALETTE COLOR" and syntax == pydicom.uid.ExplicitVRBigEndian:
        raise UserError("pydicom misreads the colours of a big-endian palette. Export it as RGB")
    try:
        decoder = pydicom.pixels.get_decoder(syntax)
    except NotImplementedError:
        raise UserError("pydicom has no decoder for its compression. Export it uncompressed, or as JPEG") from None
    is_beyond_pillow = tags.BitsStored > 8 and not (is_jpeg_2000 and tags.SamplesPerPixel == 1)
    if not decoder.is_available or (is_beyond_pillow and decoder.available_plugins == ("pillow",)):
        compression = f"{syntax.name} with {tags.BitsStored} bits"
        raise UserError(f'its compression, {compression}, needs a decoder. Run: pip install "pylibjpeg[all]"')


def decode(stream: bytes, tags: Any, plugin: str = "") -> tuple[np.ndarray, str]:
    """The pixels as the decoder gives them, and what pydicom takes their colours for."""
    pydicom = import_pydicom()
    options = pydicom.pixels.as_pixel_options(tags, number_of_frames=1, planar_configuration=0)
    options.pop("extended_offsets", None)
    decoder = pydicom.pixels.get_decoder(tags.file_meta.TransferSyntaxUID)
    pixels, found = decoder.as_array(pydicom.encaps.encapsulate([stream]), raw=True, decoding_plugin=plugin, **options)
    return pixels, found["photometric_interpretation"]


def decode_color_jpeg(stream: bytes, tags: Any) -> tuple[np.ndarray, bool]:
    """What the stream says comes before the tags. Always by Pillow, as the decoders differ in what they convert."""
    jpeg: Any = Image.open(io.BytesIO(stream), formats=["JPEG"])
    transform = jpeg.info.get("adobe_transform")
    says_rgb = transform == 0 or bytes(component[0] for component in jpeg.layer).upper() == b"RGB"
    says_ycbcr = bool(transform) or "jfif" in jpeg.info
    if (says_rgb and says_ycbcr) or jpeg.size != (tags.Columns, tags.Rows):
        raise UserError(TWO_READINGS)
    if says_rgb:
        stream = stream[:2] + ADOBE_RGB + stream[2:]
    pixels, _ = decode(stream, tags, "pillow")
    if says_rgb or transform:  # with Adobe's marker, Pillow gives RGB
        return pixels, False
    favors_luma = jpeg.layer[0][1:] != jpeg.layer[1][1:]  # in its sampling or its quantisation
    return pixels, says_ycbcr or favors_luma or tags.PhotometricInterpretation in YCBCR


def decompress(stream: bytes, tags: Any) -> tuple[np.ndarray, bool]:
    """The pixels, and whether they are YCbCr."""
    uid = import_pydicom().uid
    syntax = tags.file_meta.TransferSyntaxUID
    colors = tags.PhotometricInterpretation
    if syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit) and (tags.BitsStored, tags.SamplesPerPixel) == (8, 3):
        return decode_color_jpeg(stream, tags)
    pixels, found = decode(stream, tags)
    if syntax in uid.JPEG2000TransferSyntaxes:
        if COLOR_TRANSFORM.search(stream.partition(FIRST_TILE)[0]):
            return pixels, False
        if colors == "YBR_FULL_422":  # which a decoder may or may not have converted
            raise UserError(TWO_READINGS)
    if (found in YCBCR) != (colors in YCBCR):
        raise UserError(TWO_READINGS)
    return pixels, colors in YCBCR


def as_image(pixels: np.ndarray, is_ycbcr: bool, tags: Any) -> Image.Image:
    pydicom = import_pydicom()
    bits = tags.BitsStored
    if tags.PhotometricInterpretation == "PALETTE COLOR":
        palette = pydicom.pixels.apply_color_lut(np.arange(2**bits), tags)[:, :3]
        pixels = palette[pixels]
        bits = 16 if palette.max() > 255 else 8  # some writers store 8 bits in 16
    if bits != 8:
        pixels = (pixels * (255 / (2**bits - 1))).round().clip(max=255)
    pixels = pixels.astype(np.uint8, copy=False)
    if is_ycbcr:
        pixels = pydicom.pixels.convert_color_space(pixels, "YBR_FULL", "RGB")
    if tags.PhotometricInterpretation == "MONOCHROME1":
        pixels = 255 - pixels
    return Image.fromarray(pixels).convert("RGB")


class DicomFrames(Recording):
    """Frames that are stored one by one: uncompressed, or each as a JPEG or the like."""

    def __init__(self, path: Path, header: Header) -> None:
        super().__init__(path, stem_of(path))
        self.header = header
        self.count = header.count
        self.rate = 1 / header.frame_time if header.frame_time else None
        self.duration = header.seconds(header.count) or 0.0
        with reading() as pydicom, path.open("rb") as file:
            self.tags = read_tags(file)
            check_pixels(self.tags)
            self.syntax = self.tags.file_meta.TransferSyntaxUID
            # Only a deflated file has to be held in memory.
            self.uncompressed = pydicom.dcmread(path, force=True) if self.syntax.is_deflated else path

    def stream(self, number: int) -> bytes:
        with self.path.open("rb") as file:
            fragments = []
            for fragment in self.header.compressed[number]:
                file.seek(fragment.start)
                fragments.append(file.read(len(fragment)))
        return b"".join(fragments)

    def image(self, number: int) -> Image.Image:
        """Each frame is decoded by itself, so that a damaged one takes no other with it."""
        with reading() as pydicom:
            if self.header.compressed:
                return as_image(*decompress(self.stream(number), self.tags), self.tags)
            options = {"number_of_frames": self.header.count, "transfer_syntax_uid": self.syntax}
            pixels = pydicom.pixels.pixel_array(self.uncompressed, index=number, raw=True, **options)
            return as_image(pixels, self.tags.PhotometricInterpretation in YCBCR, self.tags)

    def each(self, numbers: Iterable[int]) -> Iterator[tuple[int, Image.Image]]:
        """Those that can be read. Each cause is said once, as thousands may share it."""
        causes = set()
        for number in numbers:
            try:
                yield number, self.image(number)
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


def open_still(path: Path) -> Image.Image:
    """As `datasets.open_image` gives an image file."""
    header = read_header(path)
    if header.is_recording:
        raise UserError("it is a DICOM recording. Give it by itself to evaluate.py predict or screen, for all frames")
    image = DicomFrames(path, header).image(0)
    with reading():
        content = path.read_bytes()
    image.info = {"digest": datasets.digest(content)}
    return image


class Joined(io.RawIOBase):
    """Stretches of a file, read as one file. The stream is neither held in memory nor copied to another place."""

    def __init__(self, file: IO[bytes], stretches: list[range]) -> None:
        self.file = file
        self.stretches = stretches
        self.starts = [0, *itertools.accumulate(map(len, stretches))]
        self.place = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.place = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self.place, os.SEEK_END: self.starts[-1]}[whence]
        return self.place

    def read(self, size: int = -1) -> bytes:
        if not 0 <= self.place < self.starts[-1]:
            return b""
        at = bisect.bisect(self.starts, self.place) - 1
        left = self.stretches[at][self.place - self.starts[at] :]
        self.file.seek(left.start)
        content = self.file.read(len(left) if size < 0 else min(size, len(left)))
        self.place += len(content)
        return content


class DicomVideo(Video):
    def __init__(self, path: Path, header: Header) -> None:
        self.header = header
        self.fragments = header.compressed[0]
        super().__init__(path)
        self.stem = stem_of(path)
        self.count = self.count or (header.count if header.count > 1 else None)
        self.frame_time = None if self.has_own_times() else header.frame_time
        if self.frame_time:
            self.rate = 1 / self.frame_time
            self.duration = (self.count or 0) * self.frame_time

    def has_own_times(self) -> bool:
        """Timestamps know of pauses, and a rate does not. But a capsule's video may play faster than it was taken."""
        header = self.header
        with self.opened() as container:
            is_bare = container.format.flags & self.av.format.Flags.no_timestamps.value
            played_at = container.streams[self.stream_index].guessed_rate or self.rate
        if is_bare or header.times:
            return False
        return not header.has_frame_time or math.isclose(played_at * (header.frame_time or 0), 1, rel_tol=SAME_RATE)

    @contextmanager
    def stream_file(self) -> Iterator[Joined]:
        with self.path.open("rb") as file:
            yield Joined(file, self.fragments)

    def stamp(self, number: int, frame: Any) -> Fraction | float | None:
        return self.header.seconds(number) if self.frame_time else super().stamp(number, frame)

    def shown_for(self, frame: Any) -> float:
        return self.frame_time or super().shown_for(frame)

    def is_cut(self, usual_step: float) -> bool:
        lacks_bytes = self.fragments[-1].stop > self.path.stat().st_size
        return lacks_bytes or self.length < self.header.count - MISCOUNT
