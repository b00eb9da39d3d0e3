"""Frames on their way into a model: listed in natural order, decoded ahead, and taken in batches."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import UserError, datasets
from ..console import ProgressLine, note


@dataclass(slots=True)
class Frame:
    number: int  # from 0, with unreadable files counted
    name: str
    pixels: np.ndarray
    seconds: float | None = None
    digest: int = 0  # of its file's bytes


def natural_order(name: str) -> list[Any]:
    """frame_2 comes before frame_10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def list_files(path: Path) -> tuple[Path, list[str]]:
    """An image, or all those below a folder."""
    if not path.is_dir():
        if not path.exists() or path.suffix.lower() not in datasets.IMAGE_SUFFIXES:
            raise UserError(
                f"{path} is no image or folder. A label table needs --labeled, and a video the command screen."
            )
        return path.parent, [path.name]
    files = datasets.walk(path)[0]
    for text in datasets.format_notices(files):
        note(f"Warning: {text}")
    return path, sorted(datasets.only_images(path, files), key=natural_order)


def read_files(root: Path, names: Sequence[str], framing: datasets.Framing, notes: list[str]) -> Iterator[Frame]:
    """An unreadable file is named and skipped. At the end, `notes` gets what there is to say of the others."""
    datasets.check_root(root, names)
    remarks = np.zeros(len(names), int)

    def attempt(number: int) -> Frame | None:
        try:
            image = datasets.open_image(root / names[number])
        except UserError as error:
            note(f"Skipped {names[number]}: {error}")
            return None
        remarks[number] = image.info["remarks"]
        return Frame(number, names[number], framing.apply(image), digest=image.info["digest"])

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for start in range(0, len(names), 32):
            yield from filter(None, pool.map(attempt, range(len(names))[start : start + 32]))
    notes += map(str, datasets.remark_notices(names, remarks))


def in_batches(frames: Iterable[Frame], size: int, total: int | None) -> Iterator[tuple[list[Frame], np.ndarray]]:
    """Frames with their stacked pixels. The next batch is decoded meanwhile, and no more than that is held."""
    source, progress, done = iter(frames), ProgressLine("images", total), 0
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(list, itertools.islice(source, size))
        while batch := ahead.result():
            ahead = pool.submit(list, itertools.islice(source, size))
            yield batch, np.stack([frame.pixels for frame in batch])
            progress.show(done := batch[-1].number + 1)
    progress.show(done, last=True)
