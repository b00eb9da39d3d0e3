"""Frames on their way into a model: listed in natural order, decoded ahead, and taken in batches."""

import itertools
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from .. import Notice, UserError, datasets
from ..console import ProgressLine, note
from .dicom import import_pydicom, read_headers
from .dicom_pixels import open_still
from .listing import is_dicom, list_folder, natural_order


@dataclass(slots=True)
class Frame:
    number: int  # from 0, with unreadable files counted
    name: str
    pixels: np.ndarray
    seconds: float | None = None
    digest: int = 0  # of its file's bytes
    image: Image.Image | None = None  # at full size, for a second model


def find_files(path: Path) -> tuple[Path, list[str], list[Notice]]:
    """An image or a DICOM file, or all those below a folder with what is left out. DICOM comes last, by folder."""
    if not path.is_dir():
        if not (path.exists() and path.suffix.lower() in datasets.IMAGE_SUFFIXES) and not is_dicom(path):
            raise UserError(
                f"{path} is no image or folder. A label table needs --labeled, and a video the command screen."
            )
        return path.parent, [path.name], []
    listing = list_folder(path)
    headers = read_headers(path, listing.dicom)
    dicom = [name for name, header in headers.items() if header.count]
    dicom.sort(key=lambda name: natural_order(posixpath.dirname(name)))
    names = listing.images + dicom
    if not names and listing.videos:
        raise UserError(f"{path} holds only videos, which the commands screen and study read.")
    if not names:
        datasets.only_images(path, listing.others)  # which says that there are none
    return path, names, listing.left_out([*names, *headers])


def list_table(path: Path, filename_column: str | None = None, image_root: str | None = None) -> tuple[Path, list[str]]:
    """The files that a table names, each once. It needs no other column."""
    names = set()
    for line, row in datasets.read_table(path, "filename", filename=filename_column)[1]:
        if not row["filename"]:
            raise UserError(f"{path}, line {line}: the filename is blank. Fill it in or remove the row.")
        names.add(datasets.clean_filename(row["filename"]))
    root = Path(image_root or datasets.config_beside(path).get("data_root", path.parent)).expanduser()
    return root, sorted(sorted({datasets.as_on_disk(root, name) for name in names}), key=natural_order)


def open_file(path: Path) -> Image.Image:
    """An image file or a DICOM still. A file of several frames is refused, as its first does not stand for it."""
    return open_still(path) if is_dicom(path) else datasets.open_image(path)


def read_files(
    root: Path, names: Sequence[str], framing: datasets.Framing, start: int = 0, keep_every: int = 0
) -> Iterator[Frame]:
    """The files from `start` on, of which every `keep_every`th keeps its image. An unreadable one is skipped."""
    datasets.check_root(root, names)
    if any(is_dicom(root / name) for name in names):
        import_pydicom()

    def attempt(number: int) -> Frame | None:
        try:
            image = open_file(root / names[number])
        except UserError as error:
            note(f"Skipped {names[number]}: {error}")
            return None
        kept = image if keep_every and number % keep_every == 0 else None
        pixels = framing.apply(image)
        return Frame(number, names[number], pixels, None, image.info["digest"], kept)

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        for first in range(start, len(names), 32):
            yield from filter(None, pool.map(attempt, range(len(names))[first : first + 32]))


def in_batches(
    frames: Iterable[Frame], size: int, total: int | None, start: int = 0
) -> Iterator[tuple[list[Frame], np.ndarray]]:
    """Frames with their stacked pixels. The next batch is decoded meanwhile, and no more than that is held."""
    source = iter(frames)
    progress = ProgressLine("images", total, start)
    done = start
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(list, itertools.islice(source, size))
        while batch := ahead.result():
            ahead = pool.submit(list, itertools.islice(source, size))
            yield batch, np.stack([frame.pixels for frame in batch])
            progress.show(done := batch[-1].number + 1)
    progress.show(done, last=True)
