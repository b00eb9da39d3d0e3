"""What names say: the order and the numbers of an examination's files."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .. import UserError, datasets, some
from ..inputs.listing import natural_order

DECIMAL = re.compile(r"(\d+\.\d+|\d+)")
CAMERA = re.compile(r"(?<=[^\W\d_]{2})\d{1,2}(?!\d)")  # a short number that ends a word, as in head2
MOST_CAMERAS = 4  # of any capsule
LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,9})\D*$")


def in_time_order(names: list[str]) -> list[str]:
    """Naturally sorted names may be times, where t_0.25 comes before t_0.5, or two counters, as in 3.9 and 3.10."""
    fractions = [digits for name in names for digits in re.findall(r"\d\.(\d+)", name)]
    if len(set(map(len, fractions))) < 2 or names != sorted(names, key=natural_order):
        return names

    def as_times(name: str) -> list[float | str]:
        return [float(part) if place % 2 else part for place, part in enumerate(DECIMAL.split(name.casefold()))]

    are_counters = any(len(digits) > 1 and digits.endswith("0") for digits in fractions)  # a time would drop that 0
    return names if are_counters else sorted(names, key=as_times)


def number_in(name: str) -> int:
    """The last number in a file's name, or -1."""
    found = LAST_NUMBER.search(name.rpartition(".")[0] or name)
    return int(found[1]) if found else -1


def numbers_in(names: Sequence[str]) -> np.ndarray | None:
    """Each name's number, if they all have one, and it rises."""
    numbers = np.array([number_in(name) for name in names])
    return numbers if numbers[0] >= 0 and (np.diff(numbers) > 0).all() else None


def numbered_by_name(names: Sequence[str]) -> np.ndarray:
    if (numbers := numbers_in(names)) is None:
        raise UserError(f"--frame-numbers name needs a rising number in every file's name. The first is {names[0]}.")
    return numbers


def row_order(names: list[str]) -> list[int]:
    """A table's rows as a folder of those files is read, unless the table has an order that the names do not give."""
    natural = sorted(names, key=natural_order)
    is_sorted_by_name = names in (natural, sorted(names), sorted(names, key=str.casefold))
    are_images = all(name.lower().endswith(datasets.IMAGE_SUFFIXES) for name in names)  # DICOM goes by its tags
    if not is_sorted_by_name and not (are_images and numbers_in(natural) is not None):
        return list(range(len(names)))
    places = {name: place for place, name in enumerate(in_time_order(natural))}
    return sorted(range(len(names)), key=lambda row: places[names[row]])


def sequences_in(names: Sequence[str]) -> list[list[str]]:
    """Files are one sequence if they share a folder, and their names differ only in numbers that count frames."""
    by_pattern = defaultdict(list)
    for name in names:
        folder, _, file = name.rpartition("/")
        by_pattern[folder, re.sub(r"\d+(\.\d+)?", "#", posixpath.splitext(file)[0].casefold())].append(name)
    sequences: list[list[str]] = []
    for alike in by_pattern.values():
        by_camera = defaultdict(list)
        for name in alike:
            by_camera[tuple(CAMERA.findall(posixpath.basename(name)))].append(name)
        are_cameras = len(by_camera) <= min(MOST_CAMERAS, len(alike) / 2)  # else that number counts the frames
        sequences += by_camera.values() if are_cameras else [alike]
    return sequences


def refuse_sequences(folder: Path, names: Sequence[str]) -> None:
    """Where one rising number runs through all names, they are one sequence in whatever folders."""
    if numbers_in(names) is not None:
        return
    if len(sequences := sequences_in(names)) > 1:
        raise UserError(
            f"{folder} seems to hold {len(sequences):,} sequences, as of several patients or cameras, which begin with "
            f"{some([sequence[0] for sequence in sequences], 4)}. Give the command study one for each. "
            "If they are one, in the order of their names, add --as-one."
        )
    stems = Counter(posixpath.splitext(name)[0] for name in names)
    if twice := [stem for stem, count in stems.items() if count > 1]:
        raise UserError(
            f"In {folder}, frames stand in several formats: {some(twice, 3)}. Keep one, or add --as-one to screen all."
        )
