"""What a reader looks at: the full-size frames that are kept beside the review page, and their heat maps."""

from __future__ import annotations

import base64
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import ExifTags, Image

from ... import datasets
from ...inputs.recording import work_ahead
from ..examination import Examination
from ..findings import Finding
from ..source import Source

if TYPE_CHECKING:
    from ...model.classifier import Classifier

JPEG: dict[str, Any] = {"quality": 95, "subsampling": 0, "comment": b""}  # Pillow would keep the source's comment
HEAT_SIDE = 32  # no heat map is finer than this, and the browser enlarges it smoothly
JPEG_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]|\Z")  # those three also stand within the compressed pixels
START_OF_SCAN = b"\xff\xda"
END_OF_IMAGE = b"\xff\xd9"
METADATA = re.compile(rb"\xff[\xe0-\xef\xfe]")  # applications' segments, such as EXIF, and comments
COLOUR_SPACE = (b"\xff\xe0\x00\x10JFIF\x00", b"\xff\xee\x00\x0eAdobe")  # two of them, of lengths that hold no text
PNG_START = b"\x89PNG\r\n\x1a\n"
PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"tRNS", b"sBIT", b"pHYs", b"sRGB", b"gAMA", b"cHRM"}


def without_metadata(jpeg: bytes) -> bytes:
    """The same compressed pixels. Whatever follows the image, such as a thumbnail, goes too."""
    kept = [jpeg[:2]]
    end = 2
    is_in_scan = False
    while marker := JPEG_MARKER.search(jpeg, end):
        if is_in_scan:
            kept.append(jpeg[end : marker.start()])
        if marker[0] in (END_OF_IMAGE, b""):
            break
        end = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
        segment = jpeg[marker.start() : end]
        if not METADATA.match(segment) or segment.startswith(COLOUR_SPACE):
            kept.append(segment)
        is_in_scan = marker[0] == START_OF_SCAN
    return b"".join([*kept, END_OF_IMAGE])


def is_upright_jpeg(file: Path) -> bool:
    """From the file's header alone."""
    with suppress(Exception), Image.open(file, formats=["JPEG"]) as image:  # any other file is left to be decoded
        return image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    return False


def is_bare_png(content: bytes) -> bool:
    """Whether it is a PNG with nothing in it, or after it, but its pixels."""
    at = len(PNG_START)
    while content[at + 4 : at + 8] in PIXEL_CHUNKS:
        at += 12 + int.from_bytes(content[at : at + 4])  # a chunk's length, type and checksum have four bytes each
    return content.startswith(PNG_START) and content[at:] == PNG_END


def copy_files(out: Path, stems: dict[int, str], exam: Examination, source: Source) -> dict[int, str]:
    """Those that need no decoding."""
    pictures = {}
    for row, stem in stems.items():
        file = source.file(exam.frames.names[row])
        try:
            original = file.read_bytes()
        except OSError:
            continue
        if is_bare_png(original):
            pictures[row] = f"{stem}.png"
            (out / pictures[row]).write_bytes(original)
        elif is_upright_jpeg(file):
            pictures[row] = f"{stem}.jpg"
            copy = without_metadata(original)
            mark = b"" if copy == original else datasets.origin_mark(datasets.file_digest(original))
            (out / pictures[row]).write_bytes(copy + mark)
    return pictures


def save_picture(image: Image.Image, path: Path) -> None:
    """A recording's frame as a JPEG. A file's as a PNG, which leak checks take for that file."""
    if path.suffix == ".jpg":
        image.save(path, **JPEG)
        return
    with path.open("wb") as file:
        image.save(file, "PNG", compress_level=1)
        file.write(datasets.origin_mark(image.info["digest"]))


def encode_frames(out: Path, stems: dict[int, str], exam: Examination, source: Source) -> dict[int, str]:
    suffix = ".png" if source.has_image_files else ".jpg"

    def save(picture: tuple[int, Image.Image]) -> int:
        row, image = picture
        save_picture(image, out / (stems[row] + suffix))
        return row

    return {row: stems[row] + suffix for row in work_ahead(save, source.pictures(exam.frames, list(stems)))}


def damaged_files(exam: Examination, rows: list[int], source: Source) -> set[int]:
    """A file that was cut short has a sound header, and only decoding finds it out."""
    if not source.has_image_files:
        return set()
    return set(rows) - {row for row, _ in source.pictures(exam.frames, rows)}


def keep_pictures(out: Path, key: str, exam: Examination, rows: list[int], source: Source) -> dict[int, str]:
    """Each readable row's picture, by its path from `out`. None keeps its metadata, which may name a patient."""
    (out / "frames").mkdir(exist_ok=True)
    stems = {row: f"frames/{key[:8]}_{exam.frames.numbers[row]:06}" for row in rows}
    copied = copy_files(out, stems, exam, source) if source.has_image_files else {}
    others = {row: stem for row, stem in stems.items() if row not in copied}
    return copied | encode_frames(out, others, exam, source)


def heat_maps(out: Path, model: Classifier, findings: list[Finding], pictures: dict[int, str]) -> dict[int, str]:
    """By the row of each finding's peak: a square of bytes, in base64, that covers the model's crop of the frame."""
    from ...model.heat import heat_map

    maps = {}
    for finding in findings:
        if finding.peak in pictures:
            pixels = model.framing.apply(datasets.open_image(out / pictures[finding.peak]))
            heat = Image.fromarray((255 * heat_map(model, pixels, finding.kind)).astype(np.uint8))
            small = heat.resize((HEAT_SIDE, HEAT_SIDE), Image.Resampling.BILINEAR)
            maps[finding.peak] = base64.b64encode(small.tobytes()).decode()
    return maps
