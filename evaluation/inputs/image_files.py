"""The files that `predict` and `embed` are given. A still is one image, and a DICOM recording one for each frame."""

import itertools
import posixpath
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .. import Notice, UserError, datasets
from ..console import note
from .contents import open_recording
from .dicom import try_header
from .frames import Frame, read_files
from .listing import is_dicom
from .recording import Recording
from .video import import_av


def counted_recording(path: Path) -> Recording | None:
    """Read once to its end, as a stream may hold more or fewer frames than its tags say. None for a still."""
    if not is_dicom(path) or not (header := try_header(path)).is_recording:
        return None
    if header.is_video:
        import_av()
    try:
        recording = open_recording(path)
    except UserError as error:
        note(str(error))
        return None  # so that it is skipped, and counted, as an unreadable still is
    list(recording.images(start=sys.maxsize))
    return recording


class ImageFiles:
    def __init__(self, root: Path, files: list[str], left_out: Sequence[Notice] = ()) -> None:
        datasets.check_root(root, files)
        self.root = root
        self.files = files
        self.recordings = {file: found for file in files if (found := counted_recording(root / file))}
        self.names = [name for file in files for name in self.names_in(file)]
        self.damage = [replace(own, names=(file,)) for file, each in self.recordings.items() for own in each.notices()]
        self.damage += left_out

    def names_in(self, file: str) -> list[str]:
        """A recording's frames are named as `screen` names them."""
        if recording := self.recordings.get(file):
            return [posixpath.join(posixpath.dirname(file), recording.name(n)) for n in range(recording.length)]
        return [file]

    def frames(self, framing: datasets.Framing) -> Iterator[Frame]:
        """Numbered by their places in `names`."""
        first = 0
        for recording, run in itertools.groupby(self.files, self.recordings.get):
            files = list(run)
            frames = recording.frames(framing) if recording else read_files(self.root, files, framing)
            for frame in frames:
                yield replace(frame, number=first + frame.number, name=self.names[first + frame.number])
            first += recording.length if recording else len(files)
