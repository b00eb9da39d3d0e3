"""Where an examination's pictures come from: a video, or a folder of frames."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from .. import Notice, UserError, datasets
from ..inputs.frames import Frame, list_files, read_files
from ..inputs.video import Video
from .examination import Examination
from .frame_table import FrameTable
from .matching import PLAIN_FOLDERS, FrameIndex
from .names import in_time_order, number_in, numbered_by_name
from .record import digest_of
from .settings import Settings

SAMPLE = 2**20  # bytes at each end of a video, by which it is known again
LONGEST_VIDEO = 10**6  # frames, as their names have six digits
MISCOUNT = 2  # frames by which a video's header may be off


def name_of(path: Path) -> str:
    """An examination's: that of its folder, or its file's stem. A screen's own table goes by its folder."""
    whole = path.resolve() if path.name in ("", "..") else path.absolute()
    if whole.name.casefold() == "frames.csv":
        return whole.resolve().parent.name
    return whole.name if whole.is_dir() else whole.stem


def telling_name(path: Path) -> str:
    """p1, for p1/frames too."""
    names = [name_of(path), *(folder.name for folder in path.resolve().parents)]
    return next((name for name in names if datasets.loose(name) not in PLAIN_FOLDERS), "")


def review_group(origin: Path) -> str:
    """The group of a review page's download. Its digits tell apart the many examinations that are called frames."""
    name = origin.stem if origin.is_file() else origin.name
    return f"{name} {datasets.digest(bytes(origin)) % 16**6:06x}"


class Source:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        self.path = path
        self.video = Video(path) if path.is_file() else None
        self.names, self.notices = ([], []) if self.video else in_time_order(list_files(path)[1])
        self.count = self.video.count if self.video else len(self.names)

    # ---- Knowing it again

    def files(self) -> dict[str, Path]:
        """A folder's, without links that lead nowhere."""
        return {name: self.path / name for name in self.names if (self.path / name).is_file()}

    def video_sample(self) -> tuple[int, int]:
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            start = file.read(SAMPLE)
            file.seek(max(0, size - SAMPLE))
            return size, datasets.digest(start + file.read())

    def digest(self) -> str:
        """Of its names and sizes. It stays the same when the examination is moved or copied."""
        if self.video:
            return digest_of([self.path.stem, *self.video_sample()])
        sizes = {name: file.stat().st_size for name, file in self.files().items()}
        return digest_of([(name, sizes.get(name, 0)) for name in self.names])

    def contents(self) -> str:
        """A digest of its bytes, whatever its name."""
        if self.video:
            return digest_of(self.video_sample())
        digests = []
        for file in self.files().values():
            with suppress(OSError):  # it is named when its turn comes to be scored
                digests.append(datasets.digest(file.read_bytes()))
        return digest_of(digests)

    def stamp(self) -> str:
        """A digest that changes whenever a file is written, and costs no reading."""
        states = map(Path.stat, [self.path] if self.video else self.files().values())
        return digest_of([(state.st_mtime_ns, state.st_ctime_ns) for state in states])

    # ---- Its frames

    def frames(self, framing: datasets.Framing, start: int, keep_every: int) -> Iterator[Frame]:
        if self.video:
            return self.video.frames(framing, start, keep_every)
        return read_files(self.path, self.names, framing, [], start, keep_every)  # each frame has its own remarks

    def frame_name(self, position: int) -> str:
        return self.video.name(position) if self.video else self.names[position]

    def index(self, frames: FrameTable | None, listed: Sequence[str], settings: Settings) -> FrameIndex:
        """A video's length is not known before it is read, and it may be cut short. So it has every `listed` name."""
        if self.video:
            last_listed = max((number for number in map(number_in, listed) if number < LONGEST_VIDEO), default=0)
            numbers = np.arange(max(last_listed + 1, len(frames or ()), 1))
            names = list(map(self.video.name, range(len(numbers))))
            seconds = frames.seconds if frames and len(frames) == len(numbers) else numbers / self.video.rate
        else:
            names = self.names
            numbers = numbered_by_name(names) if settings.frame_numbers == "name" else np.arange(len(names))
            seconds = numbers / (settings.fps or np.nan)
        return FrameIndex(telling_name(self.path), names, numbers, seconds)

    def unread_notices(self, frames: FrameTable) -> list[Notice]:
        """Once the frames are read: why they are not the whole examination, if they are not."""
        if self.video:
            return self.video.notices()
        skipped = set(self.names) - set(frames.names)
        return [Notice.about("unreadable", "{count} frames could not be read", skipped, 3)] if skipped else []

    def pictures(self, frames: FrameTable, rows: Sequence[int]) -> Iterator[tuple[int, Image.Image]]:
        """Those of these rows that can be read, at full size."""
        if self.video:
            row_of = dict(zip(frames.numbers[list(rows)].tolist(), rows, strict=True))
            for number, image in self.video.pictures(row_of, int(frames.numbers[-1]) + 1):
                yield row_of[number], image
            return
        for row in rows:
            with suppress(UserError):
                yield row, datasets.open_image(self.file(frames.names[row]))

    def file(self, name: str) -> Path:
        return self.path / datasets.clean_filename(name)

    def check_table(self, exam: Examination) -> list[Notice]:
        """Signs that a table is not that of this examination, or not of all of it."""
        frames = exam.frames
        first = frames.names[0]
        if not self.video and not any(self.file(name).is_file() for name in frames.names):
            raise UserError(f"None of the table's files is in {self.path}: the first is {first}.")
        if self.video and first.endswith(f"_{number_in(first):06}.jpg") and first != self.video.name(frames.numbers[0]):
            text = "The table is of a video with another name, so the pictures may be another's"
            return [Notice.about("mismatch", text, [first])]
        if exam.is_whole and self.count and abs(self.count - len(frames)) > (MISCOUNT if self.video else 0):
            text = f"The table has {len(frames):,} frames and the examination {self.count:,}, so they may not match"
            return [Notice("mismatch", text)]
        return []
