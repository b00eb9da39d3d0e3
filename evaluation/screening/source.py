"""Where an examination's pictures come from: a recording, or a folder with a file for each frame."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from .. import Notice, UserError, datasets
from ..inputs.contents import read_contents
from ..inputs.frames import Frame, open_file, read_files
from ..inputs.listing import stem_of
from ..inputs.video import MISCOUNT
from .examination import Examination
from .frame_table import FrameTable
from .matching import PLAIN_FOLDERS, FrameIndex
from .names import in_time_order, number_in, numbered_by_name, refuse_sequences
from .record import digest_of, file_digest, read_record
from .settings import Settings

SAMPLE = 2**20  # bytes at each end of a video, for a digest that costs no long reading
LONGEST_VIDEO = 10**6  # frames, as their names have six digits


def name_of(path: Path) -> str:
    """An examination's: that of its folder, or its file's stem. A screen's own table goes by its folder."""
    whole = path.resolve() if path.name in ("", "..") else path.absolute()
    if whole.name.casefold() == "frames.csv":
        return whole.resolve().parent.name
    return whole.name if whole.is_dir() else stem_of(whole)


def telling_name(path: Path) -> str:
    """p1, for p1/frames too."""
    names = [name_of(path), *(folder.name for folder in path.resolve().parents)]
    return next((name for name in names if datasets.loose(name) not in PLAIN_FOLDERS), "")


def review_group(origin: Path) -> str:
    """The group of a review page's download. Its digits tell apart the many examinations that are called frames."""
    name = origin.stem if origin.is_file() else origin.name
    return f"{name} {datasets.digest(bytes(origin)) % 16**6:06x}"


def sample_of(video: Path) -> tuple[int, int]:
    size = video.stat().st_size
    with video.open("rb") as file:
        start = file.read(SAMPLE)
        file.seek(max(0, size - SAMPLE))
        return size, datasets.digest(start + file.read())


class Source:
    def __init__(self, path: Path, as_one: bool = False, by_time: bool = True) -> None:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        contents = read_contents(path, as_one, by_time)
        self.path = path
        self.recording = contents.recording
        self.names = contents.files  # of a folder's frames, or of its parts
        self.video = not contents.are_images  # so its frames have no files that a page may show or copy
        self.is_dicom = contents.is_dicom
        self.left_out = contents.left_out
        self.remarks = contents.remarks
        if contents.are_images:
            self.names = in_time_order(self.names)
            if not as_one:
                refuse_sequences(path, self.names)
        self.count = self.recording.count if self.recording else len(self.names)

    # ---- Knowing it again

    def files(self) -> dict[str, Path]:
        """A folder's, without links that lead nowhere."""
        return {name: self.path / name for name in self.names if (self.path / name).is_file()}

    def digest(self) -> str:
        """Of its names and sizes. It stays the same when the examination is moved or copied."""
        if self.path.is_file():
            return digest_of([self.path.stem, *sample_of(self.path)])
        sizes = {name: file.stat().st_size for name, file in self.files().items()}
        return digest_of([(name, sizes.get(name, 0)) for name in self.names])

    def contents(self) -> str:
        """A digest of its bytes, whatever its name. A recording's begins with all that release 0.4 stored of it."""
        if self.path.is_file():
            return digest_of(sample_of(self.path)) + file_digest(self.path)
        if self.recording:
            files = self.files().values()
            return digest_of(list(map(sample_of, files))) + digest_of(list(map(file_digest, files)))
        digests = []
        for file in self.files().values():
            with suppress(OSError):  # it is named when its turn comes to be scored
                digests.append(datasets.digest(file.read_bytes()))
        return digest_of(digests)

    def stamp(self) -> str:
        """A digest that changes whenever a file is written, and costs no reading."""
        states = map(Path.stat, [self.path] if self.path.is_file() else self.files().values())
        return digest_of([(state.st_mtime_ns, state.st_ctime_ns) for state in states])

    # ---- Its frames

    def frames(self, framing: datasets.Framing, start: int, keep_every: int) -> Iterator[Frame]:
        if self.recording:
            return self.recording.frames(framing, start, keep_every)
        return read_files(self.path, self.names, framing, start, keep_every)

    def frame_name(self, position: int) -> str:
        return self.recording.name(position) if self.recording else self.names[position]

    def index(self, frames: FrameTable | None, listed: Sequence[str], settings: Settings) -> FrameIndex:
        """A video's length is not known before it is read, and it may be cut short. So it has every `listed` name."""
        if self.recording:
            last_listed = max((number for number in map(number_in, listed) if number < LONGEST_VIDEO), default=0)
            numbers = np.arange(max(last_listed, frames.numbers[-1] if frames else 1) + 1)
            names = list(map(self.recording.name, range(len(numbers))))
            if frames:
                seconds = np.interp(numbers, frames.numbers, frames.seconds)
            else:
                seconds = numbers / (settings.fps or self.recording.rate or np.nan)
        else:
            names = self.names
            numbers = numbered_by_name(names) if settings.frame_numbers == "name" else np.arange(len(names))
            seconds = numbers / (settings.fps or np.nan)
        return FrameIndex(telling_name(self.path), names, numbers, seconds)

    def unread_notices(self, frames: FrameTable) -> list[Notice]:
        """Once the frames are read: why they are not the whole examination, if they are not."""
        notices = list(self.left_out)
        if self.recording:
            notices += self.recording.notices()
        positions = range(self.recording.length if self.recording else len(self.names))
        if skipped := set(map(self.frame_name, positions)) - set(frames.names):
            notices.append(Notice.about("unreadable", "{count} frames could not be read", skipped, 3))
        return notices

    @property
    def notices(self) -> list[Notice]:
        """Once the frames are read: what else a reader should know of them."""
        return self.remarks + (self.recording.remarks() if self.recording else [])

    def pictures(self, frames: FrameTable, rows: Sequence[int]) -> Iterator[tuple[int, Image.Image]]:
        """Those of these rows that can be read, at full size."""
        if self.recording:
            row_of = dict(zip(frames.numbers[list(rows)].tolist(), rows, strict=True))
            for number, image in self.recording.pictures(row_of, int(frames.numbers[-1]) + 1):
                yield row_of[number], image
            return
        for row in rows:
            with suppress(UserError):
                yield row, open_file(self.file(frames.names[row]))

    def file(self, name: str) -> Path:
        return self.path / datasets.as_on_disk(self.path, datasets.clean_filename(name))

    def check_table(self, exam: Examination) -> list[Notice]:
        """Signs that a table is not that of this examination, or not of all of it."""
        frames = exam.frames
        first = frames.names[0]
        if not self.recording and not any(self.file(name).is_file() for name in frames.names):
            raise UserError(f"None of the table's files is in {self.path}: the first is {first}.")
        if self.recording and first.endswith(f"_{number_in(first):06}.jpg"):  # as a recording's frames are named
            name = self.recording.name(frames.numbers[-1])
            if name != frames.names[-1]:
                raise UserError(
                    f"The table's last frame is {frames.names[-1]}, but would get the picture of {name}. "
                    "Give the video under the name that it was scored by, and the table a column frame."
                )
        if exam.is_whole and self.count and abs(self.count - len(frames)) > (MISCOUNT if self.recording else 0):
            text = f"The table has {len(frames):,} frames and the examination {self.count:,}, so they may not match"
            return [Notice("mismatch", text)]
        return []


def open_source(path: Path, out: Path, as_one: bool) -> Source:
    """A screen that was begun in `out` keeps its examination, and the order of its files."""
    begun = read_record(out).inputs.get("examination")
    source = Source(path, as_one or bool(begun))
    if begun and source.is_dicom and begun != source.digest():  # release 0.4 ordered them by their numbers alone
        return Source(path, as_one=True, by_time=False)
    return source
