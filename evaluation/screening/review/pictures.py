"""What a reader looks at: the full-size frames that are kept beside the review page, and their heat maps."""

from __future__ import annotations

import base64
import shutil
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ... import datasets
from ..examination import Examination
from ..findings import Finding
from ..source import Source

if TYPE_CHECKING:
    from ...model.classifier import Classifier

SHOWN_AS_THEY_ARE = {"JPEG": ".jpg", "MPO": ".jpg", "PNG": ".png", "BMP": ".bmp", "WEBP": ".webp"}
WRITERS = 4  # threads that encode pictures while the next ones are decoded
HEAT_SIDE = 32  # no heat map is finer than this, and the browser enlarges it smoothly


def suffix_for_browsers(file: Path) -> str | None:
    """From the file's header alone. None if a browser cannot show the file as it is."""
    try:
        with Image.open(file, formats=datasets.FORMATS) as image:
            return SHOWN_AS_THEY_ARE.get(image.format or "")
    except (OSError, ValueError, Image.DecompressionBombError):
        return None


def copy_files(out: Path, stems: dict[int, str], exam: Examination, source: Source) -> dict[int, str]:
    """A copy needs no decoding. It also keeps its bytes, so a model that learns from it knows the original."""
    pictures = {}
    for row, stem in stems.items():
        file = source.file(exam.frames.names[row])
        if suffix := suffix_for_browsers(file):
            pictures[row] = stem + suffix
            shutil.copyfile(file, out / pictures[row])
    return pictures


def save_picture(image: Image.Image, path: Path) -> None:
    if path.suffix == ".jpg":
        image.save(path, quality=95, subsampling=0)
    else:
        image.save(path, compress_level=1)


def encode_frames(out: Path, stems: dict[int, str], exam: Examination, source: Source) -> dict[int, str]:
    pictures = {}
    writing: deque[Future[None]] = deque()
    with ThreadPoolExecutor(WRITERS) as pool:
        for row, image in source.pictures(exam.frames, list(stems)):
            pictures[row] = stems[row] + (".jpg" if source.video else ".png")
            writing.append(pool.submit(save_picture, image, out / pictures[row]))
            if len(writing) > 2 * WRITERS:
                writing.popleft().result()
        for future in writing:
            future.result()
    return pictures


def damaged_files(exam: Examination, rows: list[int], source: Source) -> set[int]:
    """A file that was cut short has a sound header, and only decoding finds it out."""
    if source.video:
        return set()
    return set(rows) - {row for row, _ in source.pictures(exam.frames, rows)}


def keep_pictures(out: Path, key: str, exam: Examination, rows: list[int], source: Source) -> dict[int, str]:
    """The picture of each row that can be read, by its path from `out`."""
    (out / "frames").mkdir(exist_ok=True)
    stems = {row: f"frames/{key[:8]}_{exam.frames.numbers[row]:06}" for row in rows}
    copied = {} if source.video else copy_files(out, stems, exam, source)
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
