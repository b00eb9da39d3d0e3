"""What a reader looks at: the full-size frames that are kept beside the review page, and their heat maps."""

from __future__ import annotations

import base64
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ... import Notice, UserError, datasets
from ...inputs.video import Video
from ..examination import Examination
from ..findings import Finding

if TYPE_CHECKING:
    from ...model.classifier import Classifier

SHOWN_AS_THEY_ARE = {"JPEG": ".jpg", "PNG": ".png", "BMP": ".bmp", "WEBP": ".webp"}
HEAT_SIDE = 32  # no heat map is finer than this, and the browser enlarges it smoothly


def copy_files(root: Path, exam: Examination, stems: dict[int, Path]) -> Iterator[tuple[int, Path]]:
    """A copy keeps its bytes, so a model that learns from it later still recognises the original."""
    for row, stem in stems.items():
        path = root / datasets.clean_filename(exam.frames.names[row])
        try:
            image = datasets.open_image(path)
        except UserError:
            continue
        kept = stem.with_suffix(SHOWN_AS_THEY_ARE.get(image.info["format"], ".png"))
        if image.info["format"] in SHOWN_AS_THEY_ARE:
            shutil.copyfile(path, kept)
        else:
            image.save(kept, compress_level=1)
        yield row, kept


def save_frames(video: Video, exam: Examination, stems: dict[int, Path]) -> Iterator[tuple[int, Path]]:
    rows = {int(exam.frames.numbers[row]): row for row in stems}
    for number, image in video.pictures(rows, int(exam.frames.numbers[-1]) + 1):
        kept = stems[rows[number]].with_suffix(".jpg")
        image.save(kept, quality=95, subsampling=0)
        yield rows[number], kept


def keep_pictures(out: Path, key: str, exam: Examination, rows: list[int], source: Video | Path) -> dict[int, str]:
    """Each row's picture, by its path from `out`."""
    (out / "frames").mkdir(exist_ok=True)
    stems = {row: out / "frames" / f"{key[:8]}_{exam.frames.numbers[row]:06}" for row in rows}
    saved = save_frames(source, exam, stems) if isinstance(source, Video) else copy_files(source, exam, stems)
    pictures = {row: f"frames/{path.name}" for row, path in saved}
    if len(pictures) < len(rows):
        text = "{count} frames of the table could not be read in the examination"
        exam.notices.append(Notice("missing_pictures", text, count=len(rows) - len(pictures)))
    return pictures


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
