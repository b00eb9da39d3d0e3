"""A DICOM file that holds an MPEG-2, H.264 or HEVC stream. It needs the extras `dicom` and `video`."""

import bisect
import io
import itertools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

from .dicom import Header
from .listing import stem_of
from .video import MISCOUNT, Video

SAME_RATE = 0.05  # writers round, as 29.97 frames per second to 33 ms


class Joined(io.RawIOBase):
    """Stretches of a file, read as one file. The stream is neither held in memory nor copied to another place."""

    def __init__(self, file: IO[bytes], stretches: list[range]) -> None:
        self.file = file
        self.stretches = stretches
        self.starts = [0, *itertools.accumulate(map(len, stretches))]
        self.place = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.place = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self.place, os.SEEK_END: self.starts[-1]}[whence]
        return self.place

    def read(self, size: int = -1) -> bytes:
        if not 0 <= self.place < self.starts[-1]:
            return b""
        at = bisect.bisect(self.starts, self.place) - 1
        left = self.stretches[at][self.place - self.starts[at] :]
        self.file.seek(left.start)
        content = self.file.read(len(left) if size < 0 else min(size, len(left)))
        self.place += len(content)
        return content


class DicomVideo(Video):
    def __init__(self, path: Path, header: Header) -> None:
        self.header = header
        self.fragments = header.compressed[0]
        super().__init__(path)
        self.stem = stem_of(path)
        self.count = self.count or (header.count if header.count > 1 else None)
        self.frame_time = None if self.has_own_times() else header.frame_time
        if self.frame_time:
            self.rate = 1 / self.frame_time
            self.duration = (self.count or 0) * self.frame_time

    def has_own_times(self) -> bool:
        """Timestamps know of pauses, and a rate does not. But a capsule's video may play faster than it was taken."""
        header = self.header
        with self.opened() as container:
            is_bare = container.format.flags & self.av.format.Flags.no_timestamps.value
            played_at = container.streams[self.stream_index].guessed_rate or self.rate
        if is_bare or header.times:
            return False
        return not header.has_frame_time or math.isclose(played_at * (header.frame_time or 0), 1, rel_tol=SAME_RATE)

    @contextmanager
    def stream_file(self) -> Iterator[Joined]:
        with self.path.open("rb") as file:
            yield Joined(file, self.fragments)

    def stamp(self, number: int, frame: Any) -> Fraction | float | None:
        return self.header.seconds(number) if self.frame_time else super().stamp(number, frame)

    def shown_for(self, frame: Any) -> float:
        return self.frame_time or super().shown_for(frame)

    def is_cut(self, usual_step: float) -> bool:
        lacks_bytes = self.fragments[-1].stop > self.path.stat().st_size
        return lacks_bytes or self.length < self.header.count - MISCOUNT
