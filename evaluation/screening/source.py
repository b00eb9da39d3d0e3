"""Where an examination's pictures come from: a video, or a folder of frames."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from .. import Notice, UserError, datasets
from ..inputs.frames import Frame, list_files, read_files
from ..inputs.video import Video
from .examination import Examination
from .frame_table import FrameTable
from .names import in_time_order, number_in
from .record import digest_of

SAMPLE = 2**20  # bytes at each end of a video, by which it is known again


def name_of(path: Path) -> str:
    """An examination's: that of its folder, or its file's stem. A screen's own table goes by its folder."""
    whole = Path(path.absolute() if path.name not in ("", "..") else path.resolve())
    if whole.name.casefold() == "frames.csv":
        return whole.resolve().parent.name
    return whole.name if whole.is_dir() else whole.stem


class Source:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        self.path = path
        self.video = Video(path) if path.is_file() else None
        self.names, self.notices = ([], []) if self.video else in_time_order(list_files(path)[1])
        self.count = self.video.count if self.video else len(self.names)

    def digest(self) -> str:
        """It stays the same when the examination is moved or copied."""
        if not self.video:
            files = ((name, self.path / name) for name in self.names)
            return digest_of([(name, file.stat().st_size if file.exists() else 0) for name, file in files])
        size = self.path.stat().st_size
        with self.path.open("rb") as file:
            start = file.read(SAMPLE)
            file.seek(max(0, size - SAMPLE))
            return digest_of([self.path.stem, size, datasets.digest(start + file.read())])

    def frames(self, framing: datasets.Framing, start: int, keep_every: int) -> Iterator[Frame]:
        if self.video:
            return self.video.frames(framing, start, keep_every)
        return read_files(self.path, self.names, framing, [], start, keep_every)  # each frame has its own remarks

    def frame_name(self, position: int) -> str:
        return self.video.name(position) if self.video else self.names[position]

    def unread_notices(self, frames: FrameTable) -> list[Notice]:
        """Once the frames are read: why they are not the whole examination, if they are not."""
        if self.video:
            return self.video.notices()
        skipped = set(self.names) - set(frames.names)
        return [Notice.about("unreadable", "{count} frames could not be read", skipped, 3)] if skipped else []

    def pictures(self, exam: Examination, rows: Sequence[int]) -> Iterator[tuple[int, Image.Image]]:
        """Those of these rows that can be read."""
        if self.video:
            row_of = dict(zip(exam.frames.numbers[list(rows)].tolist(), rows, strict=True))
            for number, image in self.video.pictures(row_of, int(exam.frames.numbers[-1]) + 1):
                yield row_of[number], image
            return
        for row in rows:
            with suppress(UserError):
                yield row, datasets.open_image(self.path / datasets.clean_filename(exam.frames.names[row]))

    def check_table(self, exam: Examination) -> list[Notice]:
        """Signs that a table is not that of this examination, or not of all of it."""
        first = exam.frames.names[0]
        if not self.video and not any(
            (self.path / datasets.clean_filename(name)).is_file() for name in exam.frames.names
        ):
            raise UserError(f"None of the table's files is in {self.path}: the first is {first}.")
        if (
            self.video
            and first.endswith(f"_{number_in(first):06}.jpg")
            and first != self.video.name(exam.frames.numbers[0])
        ):
            text = "The table is of a video with another name, so the pictures may be another's"
            return [Notice.about("mismatch", text, [first])]
        if exam.is_whole and self.count and abs(self.count - len(exam.frames)) > (2 if self.video else 0):
            text = (
                f"The table has {len(exam.frames):,} frames and the examination {self.count:,}, so they may not match"
            )
            return [Notice("mismatch", text)]
        return []
