"""The generated examination of `screen --demo`."""

from pathlib import Path

from PIL import Image

from .. import datasets

DEMO_FPS = 2.0
DEMO_LESIONS = [
    (90, 90, "polyp"),
    (260, 319, "bleeding"),
    (455, 460, "ulcer"),
    (610, 621, "polyp"),
    (800, 802, "bleeding"),
]


def write_demo_examination(folder: Path) -> Path:
    """960 generated frames of patients who are not in the demo set. Returns the table of their lesions."""
    labels = {number: label for first, last, label in DEMO_LESIONS for number in range(first, last + 1)}
    folder.mkdir()
    for number in range(960):
        pixels = datasets.demo_image(
            datasets.DEMO_GROUPS * datasets.DEMO_FRAMES + number, labels.get(number, "normal")
        )[0]
        Image.fromarray(pixels).save(folder / f"generated_{number:03}.png", compress_level=1)
    datasets.write_table(folder / "truth.csv", ["first_frame", "last_frame", "label"], DEMO_LESIONS)
    return folder / "truth.csv"
