"""What a reader looks at: the full-size frames that are kept beside the review page, and their heat maps."""

from __future__ import annotations

import base64
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ... import Notice, datasets
from ..examination import Examination
from ..findings import Finding
from ..source import Source

if TYPE_CHECKING:
    from ...model.classifier import Classifier

SHOWN_AS_THEY_ARE = {"JPEG": ".jpg", "PNG": ".png", "BMP": ".bmp", "WEBP": ".webp"}
HEAT_SIDE = 32  # no heat map is finer than this, and the browser enlarges it smoothly


def keep_pictures(out: Path, key: str, exam: Examination, rows: list[int], source: Source) -> dict[int, str]:
    """Each row's picture, by its path from `out`."""
    (out / "frames").mkdir(exist_ok=True)
    pictures = {}
    for row, image in source.pictures(exam.frames, rows):
        stem = f"frames/{key[:8]}_{exam.frames.numbers[row]:06}"
        if source.video:
            pictures[row] = f"{stem}.jpg"
            image.save(out / pictures[row], quality=95, subsampling=0)
        elif suffix := SHOWN_AS_THEY_ARE.get(image.info["format"]):
            pictures[row] = stem + suffix  # a copy keeps its bytes, so a model that learns from it knows the original
            shutil.copyfile(source.file(exam.frames.names[row]), out / pictures[row])
        else:
            pictures[row] = f"{stem}.png"
            image.save(out / pictures[row], compress_level=1)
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
