"""Which frames a file or a folder holds as an examination, and what that leaves out."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from .. import Notice, UserError, datasets, some
from ..console import note
from .dicom import Header, read_headers, try_header
from .frames import open_recording
from .listing import Listing, is_dicom, list_folder
from .recording import Parts, Recording
from .video import import_av

MOST_SNAPSHOTS = 1000  # more image files than this are the examination, and nothing beside them is opened
PART = re.compile(r"[ _.-]*(part|segment|chapter|chunk)[ _.-]*\d+")  # a bare number may count patients as well
BURNED_IN = Notice(
    "burned_in", "The DICOM tags say that the pictures show text about the patient, so the page does too"
)


@dataclass
class Contents:
    files: list[str] = field(default_factory=list)  # a folder's, in their order
    recording: Recording | None = None  # None where each file is one frame
    are_images: bool = False  # the files are JPEG, PNG or the like, and no DICOM
    is_dicom: bool = False
    left_out: list[Notice] = field(default_factory=list)  # why the frames are not all that is there
    remarks: list[Notice] = field(default_factory=list)


def to_open(listing: Listing) -> Listing:
    return listing if len(listing.images) <= MOST_SNAPSHOTS else Listing(listing.images)


def require_extras(path: Path) -> None:
    """Stop if reading this examination would need a package that is missing."""
    if path.is_dir():
        listing = to_open(list_folder(path))
        has_video = bool(listing.videos)
        headers = list(read_headers(path, listing.dicom).values())
    else:
        has_video = path.is_file() and not is_dicom(path)
        headers = [try_header(path)] if is_dicom(path) else []
    if has_video or any(header.is_video for header in headers):
        import_av()


def dicom_remarks(headers: Iterable[Header]) -> list[Notice]:
    return [BURNED_IN] if any(header.has_burned_in_text for header in headers) else []


def as_parts(folder: Path, names: list[str]) -> Contents:
    """A part that cannot be opened, as a recorder's last one often is, does not take the others with it."""
    parts = {}
    faults = {}
    for name in names:
        try:
            parts[name] = open_recording(folder / name)
        except UserError as error:
            faults[name] = str(error)
    if not parts:
        return Contents()
    contents = Contents(list(parts), Parts(folder, parts))
    if faults:
        note("\n".join(faults.values()))
        text = "{count} parts cannot be opened. Later times and frame numbers leave them out"
        contents.left_out.append(Notice.about("unreadable_parts", text, faults, 3))
    return contents


def frames_in(contents: Contents) -> float:
    if recording := contents.recording:
        return recording.count or max(recording.duration * (recording.rate or 0), len(contents.files))
    return len(contents.files)


def refuse_several(folder: Path, contents: Contents, headers: dict[str, Header]) -> None:
    """DICOM files belong together by their tags, and other recordings by their names."""
    studies = {header.study: name for name, header in headers.items() if header.study}
    if len(studies) > 1:
        raise UserError(
            f"{folder} holds DICOM files of {len(studies):,} patients or studies, as in {some(studies.values(), 3)}. "
            "Give the command study a file or a folder for each. If they are one examination, add --as-one."
        )
    recordings = {"" if name in headers else PART.sub("", name.casefold()): name for name in contents.files}
    if contents.recording and len(recordings) > 1:
        raise UserError(
            f"{folder} holds videos that may be {len(recordings):,} examinations: {some(recordings.values(), 3)}. "
            "If they are, give the videos to the command study. If they are the parts of one, add --as-one."
        )


def folder_contents(folder: Path, as_one: bool, by_time: bool) -> Contents:
    """Of its image files, its DICOM stills and its recordings, the kind with the most frames. The rest is named."""
    listing = list_folder(folder)
    opened = to_open(listing)
    headers = read_headers(folder, opened.dicom, by_time)
    reports = {name for name, header in headers.items() if not header.count}
    stills = [name for name, header in headers.items() if header.count and not header.is_recording]
    recordings = opened.videos + [name for name, header in headers.items() if header.is_recording]
    if opened.videos or any(header.is_video for header in headers.values()):
        import_av()

    kinds = [
        (Contents(listing.images, are_images=True), listing.images),
        (Contents(stills), stills),
        (as_parts(folder, recordings), recordings),
    ]
    contents, taken = max(kinds, key=lambda kind: frames_in(kind[0]))
    if not contents.files:
        if recordings:
            open_recording(folder / recordings[0])  # which says why it cannot be read
        datasets.only_images(folder, listing.others)  # and this, that there are none
    if not as_one:
        refuse_several(folder, contents, headers)
    contents.left_out += listing.left_out([*taken, *reports])
    contents.is_dicom = any(name in headers for name in taken)
    contents.remarks += dicom_remarks(headers[name] for name in taken if name in headers)
    return contents


def read_contents(path: Path, as_one: bool = False, by_time: bool = True) -> Contents:
    if path.is_dir():
        return folder_contents(path, as_one, by_time)
    headers = [try_header(path)] if is_dicom(path) else []
    return Contents(recording=open_recording(path), is_dicom=bool(headers), remarks=dicom_remarks(headers))
