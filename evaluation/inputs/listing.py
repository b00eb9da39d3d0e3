"""A folder's files by their kind, and what their names say: their order, their numbers and their sequences."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .. import Notice, UserError, datasets, some
from ..console import natural_order

MPEG_SUFFIXES = (".mp4", ".m4v", ".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2ts", ".3gp")
VIDEO_SUFFIXES = (*MPEG_SUFFIXES, ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".mxf", ".dv")
TABLES = (".csv", ".tsv", ".xls", ".xlsx", ".ods", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".db", "dicomdir")
DOCUMENTS = (".txt", ".md", ".pdf", ".doc", ".docx", ".odt", ".rtf", ".htm", ".html", ".log", ".srt", ".wav", ".mp3")
PROGRAMS = (".exe", ".dll", ".ini", ".inf", ".cfg", ".bat", ".sh", ".py", ".ipynb", ".js", ".css", ".pt", ".onnx")
NO_PICTURES = (*TABLES, *DOCUMENTS, *PROGRAMS, "readme", "license")  # any other file may hold frames
CAMERA = re.compile(r"(?<=[^\W\d_]{2})\d{1,2}(?!\d)")  # a short number that ends a word, as in head2
MOST_CAMERAS = 4  # of any capsule
LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,9})\D*$")


def is_dicom(path: Path) -> bool:
    """By its contents too, as archives often give a file no suffix, or a UID for its name."""
    if path.suffix.lower() in datasets.IMAGE_SUFFIXES or not path.is_file():
        return False
    with suppress(OSError), path.open("rb") as file:
        head = file.read(512)
        lacks_preamble = head.startswith((b"\x02\0", b"\x08\0")) and b"1.2.840.10008." in head  # a UID among its tags
        if head[128:132] == b"DICM" or lacks_preamble:
            return True
    return path.suffix.lower() in (".dcm", ".dicom")


@dataclass
class Listing:
    images: list[str] = field(default_factory=list)
    videos: list[str] = field(default_factory=list)
    dicom: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # in formats that are not read

    def left_out(self, used: Iterable[str]) -> list[Notice]:
        rest = {*self.images, *self.videos, *self.dicom, *self.others}.difference(used)
        text = "Left out {count} files of another kind or format, which may hold frames"
        return [Notice.about("left_out", text, rest, 3)] if rest else []


def stem_of(path: Path) -> str:
    """A file's name without its suffix. The last number of a DICOM UID is none."""
    return path.name if path.suffix[1:].isdecimal() and is_dicom(path) else path.stem


def list_folder(folder: Path) -> Listing:
    listing = Listing()
    for name in sorted(datasets.walk(folder)[0], key=natural_order):
        if name.lower().endswith(datasets.IMAGE_SUFFIXES):
            listing.images.append(name)
        elif name.lower().endswith(NO_PICTURES):
            continue
        elif is_dicom(folder / name):
            listing.dicom.append(name)
        elif name.lower().endswith(VIDEO_SUFFIXES):
            listing.videos.append(name)
        else:
            listing.others.append(name)
    return listing


# ---- What names say


def in_frame_order(names: Sequence[str]) -> list[str]:
    """Decimals may be times, where t_0.25 comes before t_0.5, or two counters, as in 3.9 and 3.10."""
    fractions = [digits for name in names for digits in re.findall(r"\d\.(\d+)", name)]
    are_counters = any(len(digits) > 1 and digits.endswith("0") for digits in fractions)  # a time would drop that 0
    lengths = set(map(len, fractions))
    if are_counters or len(lengths) < 2:
        return sorted(names, key=natural_order)

    def as_whole_number(time: re.Match[str]) -> str:
        return time[1] + (time[2] or "").ljust(max(lengths), "0")

    return sorted(names, key=lambda name: natural_order(re.sub(r"(\d+)(?:\.(\d+))?", as_whole_number, name)))


def number_in(name: str) -> int:
    """The last number in a file's name, or -1."""
    found = LAST_NUMBER.search(name.rpartition(".")[0] or name)
    return int(found[1]) if found else -1


def numbers_in(names: Sequence[str]) -> np.ndarray | None:
    """Each name's number, if they all have one, and it rises."""
    numbers = np.array([number_in(name) for name in names])
    return numbers if numbers[0] >= 0 and (np.diff(numbers) > 0).all() else None


def numbered_by_name(names: Sequence[str]) -> np.ndarray:
    if (numbers := numbers_in(names)) is None:
        raise UserError(f"--frame-numbers name needs a rising number in every file's name. The first is {names[0]}.")
    return numbers


def row_order(names: list[str]) -> list[int]:
    """A table's rows as a folder of those files is read, unless the table has an order that the names do not give."""
    natural = sorted(names, key=natural_order)
    is_sorted_by_name = names in (natural, sorted(names), sorted(names, key=str.casefold))
    are_images = all(name.lower().endswith(datasets.IMAGE_SUFFIXES) for name in names)  # DICOM goes by its tags
    if not is_sorted_by_name and not (are_images and numbers_in(natural) is not None):
        return list(range(len(names)))
    places = {name: place for place, name in enumerate(in_frame_order(natural))}
    return sorted(range(len(names)), key=lambda row: places[names[row]])


def name_pattern(name: str) -> tuple[str, str]:
    folder, _, file = name.rpartition("/")
    return folder, re.sub(r"\d+(\.\d+)?", "#", posixpath.splitext(file)[0].casefold())


def sequences_in(names: Sequence[str]) -> list[list[str]]:
    """Files are one sequence if they share a folder, and their names differ only in numbers that count frames."""
    sequences: list[list[str]] = []
    for alike in datasets.grouped(names, name_pattern):
        by_camera = datasets.grouped(alike, lambda name: tuple(CAMERA.findall(posixpath.basename(name))))
        are_cameras = len(by_camera) <= min(MOST_CAMERAS, len(alike) / 2)  # else that number counts the frames
        sequences += by_camera if are_cameras else [alike]
    return sequences


def refuse_sequences(folder: Path, names: Sequence[str]) -> None:
    """Where one rising number runs through all names, they are one sequence in whatever folders."""
    if numbers_in(names) is not None:
        return
    if len(sequences := sequences_in(names)) > 1:
        raise UserError(
            f"{folder} seems to hold {len(sequences):,} sequences, as of several patients or cameras, which begin with "
            f"{some([sequence[0] for sequence in sequences], 4)}. Give study or frames one for each. "
            "If they are one, in the order of their names, add --as-one."
        )
    stems = Counter(posixpath.splitext(name)[0] for name in names)
    if twice := [stem for stem, count in stems.items() if count > 1]:
        raise UserError(
            f"In {folder}, frames stand in several formats: {some(twice, 3)}. Keep one, or add --as-one to screen all."
        )
