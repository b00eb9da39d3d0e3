"""`frames`: the frames of videos and DICOM as image files, in a folder for each examination."""

import argparse
import io
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from .. import Notice, UserError, datasets, some
from ..console import EXIT_SKIPPED, ProgressLine, note, owning, warn
from ..inputs.recording import TimedImage, work_ahead
from .matching import name_of
from .record import Record, add_examination, holds_work, read_record, refuse_changes, write_record
from .review.pictures import JPEG
from .source import Source, require_extras

RECORD = datasets.FRAMES_RECORD
THUMBNAIL = (32, 32)
CODEC_NOISE = 6  # levels of 255. H.264 and MPEG-4 moved no pixel of a repeated frame's thumbnail by more than 4


@dataclass
class FramesRecord(Record):
    folder_digests: list[int] = field(default_factory=list)  # by which pretraining knows a test patient


class Picture(NamedTuple):
    number: int
    image: Image.Image
    thumbnail: np.ndarray


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("exams", type=Path, nargs="+", metavar="EXAMINATION", help="videos, DICOM files, or folders of their parts")
    add("--out", type=Path, required=True, metavar="FOLDER", help="it gets a folder for each; give it again to go on")
    add("--every", type=datasets.number(int, 1), default=1, metavar="N", help="take only every Nth frame")
    add("--as-one", action="store_true", help="a folder is one examination, even if it looks like several")


def own_folders(exams: list[Path]) -> list[Path]:
    """Each one's path below the folder that they share, with that folder too if it is an id."""
    paths = [Path(os.path.abspath(exam)) for exam in exams]
    shared = Path(os.path.commonpath([path.parent for path in paths]))
    if shared.name.isdecimal() or any(pattern.match(f"{shared.name}/") for pattern in datasets.IDS_IN_PATHS):
        shared = shared.parent
    folders = [path.parent.relative_to(shared) / name_of(path) for path in paths]
    uses = Counter(str(folder).casefold() for folder in folders)
    if twice := [str(exam) for exam, folder in zip(exams, folders, strict=True) if uses[str(folder).casefold()] > 1]:
        raise UserError(f"Each examination needs a name of its own, for its folder in --out: {some(twice, 4)}.")
    return folders


def decode(timed: TimedImage) -> Picture:
    number, _, picture = timed
    image = picture()
    if shown_size := image.info.get("shown_size"):
        image = image.resize(shown_size, Image.Resampling.BICUBIC)
    return Picture(number, image, np.asarray(image.resize(THUMBNAIL, Image.Resampling.BOX), np.int16))


def without_repeats(pictures: Iterable[Picture]) -> Iterator[Picture]:
    """An export often shows each frame several times, and its codec makes each time a little different."""
    kept = None
    for picture in pictures:
        if kept is None or np.abs(picture.thumbnail - kept).max() > CODEC_NOISE:
            kept = picture.thumbnail
            yield picture


def encode(picture: Picture) -> tuple[int, bytes]:
    """The pixels alone. The copy of an image file is marked, so that leak checks take it for that file."""
    picture.image.save(jpeg := io.BytesIO(), "JPEG", **JPEG)
    original = picture.image.info.get("digest")
    return picture.number, jpeg.getvalue() + (datasets.origin_mark(original) if original else b"")


def frame_path(folder: Path, number: int) -> Path:
    return folder / f"{folder.name}_{number:06}.jpg"


def count_frames(folder: Path) -> int:
    with os.scandir(folder) as files:
        return sum(file.name.endswith(".jpg") for file in files)


def write_frames(source: Source, folder: Path, every: int) -> list[Notice]:
    """Those that are missing. It reads all, and returns why they are not the whole examination."""
    progress = ProgressLine("frames", source.count)
    read = 0

    def wanted() -> Iterator[TimedImage]:
        nonlocal read
        for timed in source.images():
            read += 1
            progress.show(timed[0] + 1)
            if timed[0] % every == 0:
                yield timed

    pictures = without_repeats(work_ahead(decode, wanted()))
    missing = (picture for picture in pictures if not frame_path(folder, picture.number).exists())
    for number, jpeg in work_ahead(encode, missing):
        with datasets.replacing(frame_path(folder, number)) as file:
            file.write(jpeg)
    if not read:
        raise UserError("No frame of the examination can be read.")
    length = source.recording.length if source.recording else len(source.names)
    progress.show(length, last=True)
    notices = source.left_out + (source.recording.notices() if source.recording else [])
    if skipped := length - read:
        notices.append(Notice("unreadable", "{count} frames could not be read", count=skipped))
    return notices


def extract(exam: Path, folder: Path, args: argparse.Namespace) -> bool:
    """Do what is left to do. Returns whether the examination is whole. A damaged one never counts as finished."""
    has_work = holds_work(folder, RECORD)
    source = Source(exam, args.as_one or has_work)
    stored = read_record(folder, RECORD) if has_work else Record()
    record = FramesRecord({"--every": str(args.every)}, folder_digests=datasets.folder_digests(exam))
    add_examination(record, folder, stored, source)
    if has_work:
        refuse_changes(folder, stored, record, is_finished=False)
    if stored.is_finished:
        return True
    write_record(folder, record, RECORD)
    unread = write_frames(source, folder, args.every)
    write_record(folder, replace(record, is_finished=not unread), RECORD)
    warn(unread + source.notices)
    return not unread


def run(args: argparse.Namespace) -> None:
    for exam in args.exams:
        if not exam.exists():
            raise UserError(f"{exam} does not exist.")
        if args.out.resolve().is_relative_to(exam.resolve()):
            raise UserError(f"--out lies within the examination {exam}. Give another folder.")
        with suppress(OSError):  # that examination fails by itself
            require_extras(exam)
    counts = []
    is_whole = True
    for place, (exam, own) in enumerate(zip(args.exams, own_folders(args.exams), strict=True), 1):
        try:
            with owning(args.out / own, is_folder=True):
                is_whole &= extract(exam, args.out / own, args)
        except (UserError, OSError) as error:
            if len(args.exams) == 1:
                raise
            note(f"{place}/{len(args.exams)} {own} failed: {error}")
            continue
        counts.append(count_frames(args.out / own))
        note(f"{place}/{len(args.exams)} {own}: {counts[-1]:,} frames")
    if not counts:
        raise UserError("No examination could be read.")
    print(f"{sum(counts):,} frames of {len(counts):,} examinations are in {args.out}")
    if not is_whole or len(counts) < len(args.exams):
        sys.exit(EXIT_SKIPPED)
