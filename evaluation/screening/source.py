"""Where an examination's pictures come from: a recording, or a folder with a file for each frame."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from .. import Notice, UserError, datasets, some
from ..console import note
from ..inputs.dicom import Header, read_headers, try_header
from ..inputs.frames import open_file, open_recording, read_files
from ..inputs.listing import Listing, in_frame_order, is_dicom, list_folder, number_in, refuse_sequences
from ..inputs.recording import Frame, Parts, Recording, TimedImage
from ..inputs.video import MISCOUNT, import_av
from .examination import Examination, FrameTable

MOST_SNAPSHOTS = 1000  # more image files than this are the examination, and nothing beside them is opened
PART = re.compile(r"[ _.-]*(part|segment|chapter|chunk)[ _.-]*\d+")  # a bare number may count patients as well
BURNED_IN = Notice("burned_in", "The DICOM tags say that the pictures show text about the patient, so ours do too")


def review_group(origin: Path) -> str:
    """The group of a review page's download. Its digits tell apart the many examinations that are called frames."""
    name = origin.stem if origin.is_file() else origin.name
    return f"{name} {datasets.digest(bytes(origin)) % 16**6:06x}"


def look_into(folder: Path) -> tuple[Listing, dict[str, Header]]:
    """Its files, and the headers of those that are DICOM. It stops if reading them needs a package that is missing."""
    listing = list_folder(folder)
    if len(listing.images) > MOST_SNAPSHOTS:
        return Listing(listing.images, others=listing.videos + listing.dicom + listing.others), {}
    headers = read_headers(folder, listing.dicom)
    if listing.videos or any(header.is_video for header in headers.values()):
        import_av()
    return listing, headers


def require_extras(path: Path) -> None:
    if path.is_dir():
        look_into(path)
    elif path.is_file() and (not is_dicom(path) or try_header(path).is_video):
        import_av()


def open_parts(folder: Path, names: list[str]) -> Parts | None:
    """A part that cannot be opened, as a recorder's last one often is, does not take the others with it."""
    parts = {}
    for name in names:
        try:
            parts[name] = open_recording(folder / name)
        except UserError as error:
            note(str(error))
    return Parts(folder, parts) if parts else None


def refuse_several(folder: Path, parts: list[str], headers: dict[str, Header]) -> None:
    """DICOM files belong together by their tags, and other recordings by their names."""
    studies = {header.study: name for name, header in headers.items() if header.study}
    if len(studies) > 1:
        raise UserError(
            f"{folder} holds DICOM files of {len(studies):,} patients or studies, as in {some(studies.values(), 3)}. "
            "Give study or frames a file or a folder for each. If they are one examination, add --as-one."
        )
    recordings = {"" if name in headers else PART.sub("", name.casefold()): name for name in parts}
    if len(recordings) > 1:
        raise UserError(
            f"{folder} holds videos that may be {len(recordings):,} examinations: {some(recordings.values(), 3)}. "
            "If they are, give the videos to frames or study. If they are the parts of one, add --as-one."
        )


class Source:
    def __init__(self, path: Path, as_one: bool = False) -> None:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        self.path = path
        self.listing = Listing()  # all of a folder's files, with the images in the order of their frames
        self.recording: Recording | None = None  # None where each file is one frame
        self.names: list[str] = []  # of a folder's frames or parts, in their order
        self.headers: list[Header] = []  # of those that are DICOM
        self.left_out: list[Notice] = []  # why the frames are not all that is there
        if path.is_dir():
            self.choose_files(as_one)
        else:
            self.headers = [try_header(path)] if is_dicom(path) else []
            self.recording = open_recording(path)
        self.files = [path / name for name in self.names] or [path]
        self.has_image_files = not (self.recording or self.headers)  # which a page may show or copy
        self.count = self.recording.count if self.recording else len(self.names)

    def choose_files(self, as_one: bool) -> None:
        """Of a folder's image files, DICOM stills and recordings, the kind with the most frames. The rest is named."""
        listing, headers = look_into(self.path)
        listing.images = in_frame_order(listing.images)
        self.listing = listing
        reports = [name for name, header in headers.items() if not header.count]
        stills = [name for name, header in headers.items() if header.count and not header.is_recording]
        recordings = listing.videos + [name for name, header in headers.items() if header.is_recording]
        taken = self.names = max(listing.images, stills, key=len)
        parts = open_parts(self.path, recordings)
        if parts and (parts.count or max(parts.duration * (parts.rate or 0), len(parts.parts))) > len(taken):
            taken = recordings
            self.recording = parts
            self.names = list(parts.parts)
        if not taken:
            if recordings:
                open_recording(self.path / recordings[0])  # which says why it cannot be read
            datasets.only_images(self.path, listing.others)  # and this, that there are none
        self.headers = [headers[name] for name in taken if name in headers]
        if not as_one:
            refuse_several(self.path, self.names if self.recording else [], headers)
            if not (self.recording or self.headers):
                refuse_sequences(self.path, self.names)
        if unopened := set(taken) - set(self.names):
            text = "{count} parts cannot be opened. Later times and frame numbers leave them out"
            self.left_out.append(Notice.about("unreadable_parts", text, unopened, 3))
        self.left_out += listing.left_out(taken + reports)

    def frames(self, framing: datasets.Framing, start: int, keep_every: int) -> Iterator[Frame]:
        if self.recording:
            return self.recording.frames(framing, start, keep_every)
        return read_files(self.path, self.names, framing, start, keep_every)

    def images(self) -> Iterator[TimedImage]:
        """Those that can be read, at full size."""
        if self.recording:
            yield from self.recording.images()
            return
        for frame in read_files(self.path, self.names, datasets.Framing(1), keep_every=1):
            assert frame.image
            yield frame.number, None, frame.image.copy

    def frame_name(self, position: int) -> str:
        return self.recording.name(position) if self.recording else self.names[position]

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
        remarks = [BURNED_IN] if any(header.has_burned_in_text for header in self.headers) else []
        return remarks + (self.recording.remarks() if self.recording else [])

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
