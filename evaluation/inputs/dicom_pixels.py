"""A DICOM frame as 8-bit RGB. pydicom decodes it, and what it would not give truly is refused."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .. import UserError, datasets
from .dicom import Header, import_pydicom, read_header, read_tags, reading


def check_pixels(tags: Any) -> None:
    """Refuse what could not be decoded or shown, and say why."""
    pydicom = import_pydicom()
    syntax = tags.file_meta.TransferSyntaxUID
    if "DirectoryRecordSequence" in tags:
        raise UserError("it is a DICOMDIR, which only lists other files. Give the folder of the examination")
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


class DicomPixels:
    def __init__(self, path: Path, header: Header) -> None:
        self.path = path
        self.header = header
        with reading() as pydicom, path.open("rb") as file:
            self.tags = read_tags(file)
            check_pixels(self.tags)
            self.syntax = self.tags.file_meta.TransferSyntaxUID
            # Only a deflated file has to be held in memory.
            self.uncompressed = pydicom.dcmread(path, force=True) if self.syntax.is_deflated else path

    def stream(self, number: int) -> bytes:
        with self.path.open("rb") as file:
            fragments = []
            for fragment in self.header.compressed[number]:
                file.seek(fragment.start)
                fragments.append(file.read(len(fragment)))
        return b"".join(fragments)

    def image(self, number: int) -> Image.Image:
        """Each frame is decoded by itself, so that a damaged one takes no other with it."""
        with reading() as pydicom:
            if self.header.compressed:
                options = pydicom.pixels.as_pixel_options(self.tags, number_of_frames=1)
                options.pop("extended_offsets", None)
                decoder = pydicom.pixels.get_decoder(self.syntax)
                pixels, _ = decoder.as_array(pydicom.encaps.encapsulate([self.stream(number)]), **options)
            else:
                options = {"number_of_frames": self.header.count, "transfer_syntax_uid": self.syntax}
                pixels = pydicom.pixels.pixel_array(self.uncompressed, index=number, **options)
            return as_image(pixels, self.tags)


def open_still(path: Path) -> Image.Image:
    """As `datasets.open_image` gives an image file. Of several frames, the first."""
    header = read_header(path)
    image = DicomPixels(path, header).image(0)
    with reading():
        content = path.read_bytes()
    remarks = datasets.SEVERAL_PAGES if header.count > 1 else 0
    image.info = {"digest": datasets.digest(content), "format": "DICOM", "remarks": remarks}
    return image
