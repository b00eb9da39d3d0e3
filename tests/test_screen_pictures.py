"""The pictures that a screen keeps for its page."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, PngImagePlugin
from support import cli, write_csv

import datasets

NAME = b"Erika Mustermann"


def save_with_a_name(path, orientation, **options):
    """Wherever its format has room for one."""
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8))
    exif = Image.Exif()
    exif.update({ExifTags.Base.ImageDescription: NAME.decode(), ExifTags.Base.Orientation: orientation})
    text = PngImagePlugin.PngInfo()
    text.add_text("Patient", NAME)
    image.save(path, exif=exif, comment=NAME, xmp=NAME, icc_profile=NAME, pnginfo=text, **options)
    with path.open("ab") as file:
        file.write(NAME)


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(
    "suffix, options",
    [
        ("jpg", {}),
        ("jpg", {"progressive": True, "restart_marker_blocks": 1}),
        ("jpg", {"keep_rgb": True}),
        ("jpg", {"format": "MPO", "save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
        ("png", {}),
        ("webp", {}),
        ("bmp", {}),
    ],
)
def test_a_picture_has_the_pixels_of_its_file_and_no_name_and_leak_checks_know_it(
    tmp_path, capsys, suffix, options, orientation
):
    (tmp_path / "exam").mkdir()
    original = tmp_path / f"exam/0.{suffix}"
    save_with_a_name(original, orientation, **options)
    table = write_csv(tmp_path / "t.csv", [["filename", "score"], [original.name, 1]])
    cli(capsys, "screen", table, original.parent, "--out", tmp_path / "out")
    [picture] = (tmp_path / "out/frames").iterdir()
    assert not any(NAME in path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))
    with Image.open(picture) as kept, Image.open(original) as given:
        assert np.array_equal(kept, ImageOps.exif_transpose(given))
        assert not kept.getexif() and not {"icc_profile", "xmp", "comment"} & set(kept.info)
    assert datasets.open_image(picture).info["digest"] == datasets.digest(original.read_bytes())
    assert picture.suffix == (".jpg" if (suffix, orientation) == ("jpg", 1) else ".png")
