"""What earlier releases stored of screens and studies, as today's code needs it."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import UserError, datasets

Stored = dict[str, Any]
SAMPLE = 2**20  # bytes at each end of a video, by which releases 0.3 and 0.4 knew it again


def journal_batch(stored: Stored) -> Stored:
    """A line of scores.partial.jsonl of release 0.3 or 0.4: see stopped/ in tests/third-release and fourth-release."""
    if "unfamiliar" in stored:  # the one signal of release 0.3
        stored["signals"] = {"out_of_distribution": stored.pop("unfamiliar")}
    if any(stored.pop("remarks", [])):  # which marked the frames that today are refused
        raise ValueError("The batch has to be scored again")
    return stored


def screen_record(stored: Stored, page: Path) -> Stored:
    """screen.json of release 0.3 lacks the frames to read, which its page has: see tests/third-release/finished."""
    shown = stored.get("shown")
    if shown is None and stored.get("is_finished") and page.exists():
        if not (data := re.search(r'id="data">(.*?)</script>', page.read_text("utf-8"))):
            raise UserError(f"{page} is damaged. Remove it, and the examination is screened again.")
        shown = sorted({frame["number"] for finding in json.loads(data[1])["findings"] for frame in finding["frames"]})
    return {"revision": 0} | stored | {"shown": shown or []}


def was_made_from(stored: Stored, path: Path, names: list[str]) -> bool:
    """Whether screen.json of release 0.3 or 0.4 is of this file, or of these files of a folder.

    Both kept a digest of the names and sizes. Release 0.4 added one of each recording's ends, or each frame's bytes.
    See tests/fourth-release/stopped and recordings.json.
    """

    def digest(content: object) -> str:
        return hashlib.sha256(ascii(content).encode()).hexdigest()[:16]

    def ends(file: Path) -> tuple[int, int]:
        size = file.stat().st_size
        with file.open("rb") as opened:
            start = opened.read(SAMPLE)
            opened.seek(max(0, size - SAMPLE))
            return size, datasets.digest(start + opened.read())

    def whole(file: Path) -> int:
        with file.open("rb") as opened:
            return int.from_bytes(hashlib.file_digest(opened, "sha256").digest()[:8]) >> 1

    def of_each(measure: Callable[[Path], object]) -> str:
        measured = []
        for name in names:
            with suppress(OSError):
                measured.append(measure(path / name))
        return digest(measured)

    if path.is_file():
        return stored["inputs"].get("examination") == digest([path.stem, *ends(path)])
    sizes = [(name, (path / name).stat().st_size if (path / name).is_file() else 0) for name in names]
    if stored["inputs"].get("examination") != digest(sizes):
        return False
    contents = stored.get("contents", "")[:16]
    return not contents or contents == of_each(ends) or contents == of_each(whole)


def dicom_readings(folder: Path, dicom: list[str], videos: list[str], pydicom: Any) -> list[list[str]]:
    """A folder's stills and its parts, as release 0.4 listed them: see tests/fourth-release/recordings.json.

    It knew DICOM by its preamble, believed Number of Frames, and ordered the files by their numbers alone.
    """

    def number(tags: Any, keyword: str) -> float:
        with suppress(ValueError, TypeError):
            return float(tags.get(keyword))
        return 0

    series = defaultdict(list)
    kinds = {}
    for name in dicom:
        try:
            tags = pydicom.dcmread(folder / name, stop_before_pixels=True)
            if "Rows" not in tags and "Image" in tags.file_meta.MediaStorageSOPClassUID.name:
                raise ValueError("It has lost its pictures")
            is_video = tags.file_meta.TransferSyntaxUID in pydicom.uid.MPEGTransferSyntaxes
            if "Rows" in tags:
                kinds[name] = "part" if is_video or number(tags, "NumberOfFrames") > 1 else "still"
        except Exception as error:  # a damaged file passed for a still
            if isinstance(error, pydicom.errors.InvalidDicomError) and not name.lower().endswith((".dcm", ".dicom")):
                continue
            tags = {}
            kinds[name] = "still"
        key = number(tags, "SeriesNumber"), str(tags.get("SeriesInstanceUID") or "")
        series[key].append((number(tags, "InstanceNumber"), name))
    keys = sorted(series, key=lambda key: key[0])
    names = [name for key in keys for _, name in sorted(series[key], key=lambda file: file[0])]
    stills = [name for name in names if kinds.get(name) == "still"]
    return [stills, videos + [name for name in names if kinds.get(name) == "part"]]
