"""A folder's files by their kind, in natural order."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from .. import Notice, datasets

MPEG_SUFFIXES = (".mp4", ".m4v", ".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2ts", ".3gp")
VIDEO_SUFFIXES = (*MPEG_SUFFIXES, ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".mxf", ".dv")
TABLES = (".csv", ".tsv", ".xls", ".xlsx", ".ods", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".db", "dicomdir")
DOCUMENTS = (".txt", ".md", ".pdf", ".doc", ".docx", ".odt", ".rtf", ".htm", ".html", ".log", ".srt", ".wav", ".mp3")
PROGRAMS = (".exe", ".dll", ".ini", ".inf", ".cfg", ".bat", ".sh", ".py", ".ipynb", ".js", ".css", ".pt", ".onnx")
NO_PICTURES = (*TABLES, *DOCUMENTS, *PROGRAMS, "readme", "license")  # any other file may hold frames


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


def natural_order(name: str) -> list[int | str]:
    """frame_2 comes before frame_10."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", name.casefold()))]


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
