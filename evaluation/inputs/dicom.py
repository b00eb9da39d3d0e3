"""A DICOM file's header and pixels. It needs the `dicom` extra.

No tag about the patient leaves this module. pydicom's errors and warnings can quote any tag, so none is passed on.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from .. import UserError, datasets
from ..console import import_extra

DAMAGED = "it is damaged, or is no DICOM file that pydicom can read"


def import_pydicom() -> Any:
    warnings.filterwarnings("ignore", module="pydicom")
    return import_extra("pydicom", "dicom", "Reading DICOM")


@contextmanager
def reading() -> Iterator[Any]:
    """pydicom, with whatever it raises as a UserError."""
    pydicom = import_pydicom()
    try:
        yield pydicom
    except (UserError, MemoryError):
        raise
    except OSError as error:
        raise UserError(error.strerror or DAMAGED) from None
    except Exception:  # its parsers and decoders raise many types
        raise UserError(DAMAGED) from None


# ---- The header


@dataclass(frozen=True, slots=True)
class Header:
    count: int = 1  # frames; 0 for a report or another object without pixels
    is_video: bool = False  # its pixels are an MPEG-2, H.264 or HEVC stream
    items_at: int = 0  # where compressed pixels begin in the file
    frame_time: float | None = None  # seconds; the mean, if they vary
    times: tuple[float, ...] = ()  # each frame's seconds from the first, if they vary
    has_frame_time: bool = False  # so `frame_time` is not just that of a Cine Rate
    series_number: float = 0
    instance_number: float = 0
    patient: int = 0  # digests, which only tell whether two files belong together; 0 if the tag is blank
    series: int = 0
    has_burned_in_text: bool = False

    @property
    def is_recording(self) -> bool:
        return self.is_video or self.count > 1

    def seconds(self, number: int) -> float | None:
        if number < len(self.times):
            return self.times[number]
        return None if self.frame_time is None else number * self.frame_time


def numbers_in(tags: Any, keyword: str) -> list[float]:
    """Empty if the tag is missing, blank or malformed."""
    with suppress(ValueError, TypeError):
        value = tags.get(keyword)
        if isinstance(value, bytes):  # over 64 KiB, a value is stored without its type
            value = value.rstrip(b"\0").split(b"\\")
        values = np.array(value, float).ravel()
        if np.isfinite(values).all():
            return values.tolist()
    return []


def frame_times(tags: Any, count: int) -> tuple[float | None, tuple[float, ...]]:
    """For `Header.frame_time` and `Header.times`. The tags are in milliseconds."""
    steps = numbers_in(tags, "FrameTimeVector")[1:]
    if sum(steps) > 0:
        if len(steps) < count - 1 or min(steps) < 0:
            return None, ()  # the rate varies, so no other tag has the times either
        times = np.cumsum([0, *steps]) / 1000
        return float(times[-1]) / len(steps), tuple(times.tolist())
    stated = [step / 1000 for step in numbers_in(tags, "FrameTime") if step > 0]
    stated += [1 / rate for rate in numbers_in(tags, "CineRate") if rate > 0]
    return stated[0] if stated else None, ()


def tag_digest(tags: Any, keyword: str) -> int:
    value = str(tags.get(keyword) or "")
    return datasets.digest(ascii(value).encode()) if value else 0


def skip_element_head(file: IO[bytes]) -> int:
    """Where the value of Pixel Data begins. Some writers leave out its VR, whatever their transfer syntax says."""
    has_vr = file.read(8)[4:6].isalpha()
    return file.tell() + (4 if has_vr else 0)


def read_header(path: Path) -> Header:
    with reading() as pydicom, path.open("rb") as file:
        tags = pydicom.dcmread(file, stop_before_pixels=True)
        if "Rows" not in tags and "Image" in tags.file_meta.MediaStorageSOPClassUID.name:
            raise UserError(DAMAGED)
        count = int(max([1, *numbers_in(tags, "NumberOfFrames")])) if "Rows" in tags else 0
        frame_time, times = frame_times(tags, count)
        return Header(
            count=count,
            is_video=tags.file_meta.TransferSyntaxUID in pydicom.uid.MPEGTransferSyntaxes,
            items_at=skip_element_head(file),
            frame_time=frame_time,
            times=times,
            has_frame_time=sum(numbers_in(tags, "FrameTime")) > 0,
            series_number=sum(numbers_in(tags, "SeriesNumber")),
            instance_number=sum(numbers_in(tags, "InstanceNumber")),
            patient=tag_digest(tags, "PatientID") or tag_digest(tags, "PatientName"),
            series=tag_digest(tags, "SeriesInstanceUID"),
            has_burned_in_text=tags.get("BurnedInAnnotation") == "YES",
        )


def try_header(path: Path) -> Header:
    """A damaged file passes for a still, and is named when its turn comes to be read."""
    import_pydicom()
    try:
        return read_header(path)
    except UserError:
        return Header()


def read_headers(folder: Path, names: list[str]) -> dict[str, Header]:
    """In the order of their series and their instance numbers, as the names are often UIDs. Else as they are given."""
    headers = {name: try_header(folder / name) for name in names}
    series = list(dict.fromkeys((header.series_number, header.series) for header in headers.values()))
    places = {key: place for place, key in enumerate(sorted(series, key=lambda key: key[0]))}

    def order(name: str) -> tuple[int, float]:
        header = headers[name]
        return places[header.series_number, header.series], header.instance_number

    return {name: headers[name] for name in sorted(names, key=order)}


# ---- The pixels


def check_pixels(tags: Any) -> None:
    """Refuse what could not be decoded or shown, and say why."""
    pydicom = import_pydicom()
    syntax = tags.file_meta.TransferSyntaxUID
    if "Rows" not in tags:
        raise UserError("it is a DICOM object without pictures, such as a report")
    if syntax in pydicom.uid.MPEGTransferSyntaxes:
        raise UserError("it is a DICOM video, and no still")
    if tags.Rows * tags.Columns > datasets.MAX_PIXELS:
        raise UserError(f"it is over the limit of {datasets.MAX_PIXELS:,} pixels")
    if tags.get("PixelRepresentation"):
        raise UserError("its pixels are signed, as a scanner's are, and have no fixed range")
    try:
        decoder = pydicom.pixels.get_decoder(syntax)
    except NotImplementedError:
        raise UserError("pydicom has no decoder for its compression. Export it uncompressed, or as JPEG") from None
    if not decoder.is_available:
        raise UserError(f'its compression, {syntax.name}, needs a decoder. Run: pip install "pylibjpeg[all]"')


def as_image(pixels: np.ndarray, tags: Any) -> Image.Image:
    """One decoded frame as 8-bit RGB. pydicom has already turned YCbCr into RGB."""
    bits = tags.BitsStored
    if tags.PhotometricInterpretation == "PALETTE COLOR":
        pixels = import_pydicom().pixels.apply_color_lut(pixels, tags)[..., :3]
        bits = 8 * pixels.itemsize
    if bits != 8:
        pixels = (pixels * (255 / (2**bits - 1))).round().clip(max=255)
    pixels = pixels.astype(np.uint8, copy=False)
    if tags.PhotometricInterpretation == "MONOCHROME1":
        pixels = 255 - pixels
    return Image.fromarray(pixels).convert("RGB")


def open_still(path: Path) -> Image.Image:
    """As `datasets.open_image` gives an image file. Of several frames, the first."""
    with reading() as pydicom:
        content = path.read_bytes()
        tags = pydicom.dcmread(io.BytesIO(content))
        check_pixels(tags)
        image = as_image(pydicom.pixels.pixel_array(tags, index=0), tags)
        remarks = datasets.SEVERAL_PAGES if sum(numbers_in(tags, "NumberOfFrames")) > 1 else 0
    image.info = {"digest": datasets.digest(content), "format": "DICOM", "remarks": remarks}
    return image
