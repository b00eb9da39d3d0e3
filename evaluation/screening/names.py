"""What names say: the order and the numbers of an examination's files."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from .. import Notice, UserError
from ..inputs.listing import natural_order

DECIMAL = re.compile(r"(\d+\.\d+|\d+)")
CAMERA = re.compile(r"(?<=[^\W\d_]{2})\d{1,2}(?!\d)")  # a short number that ends a word, as in head2
MOST_CAMERAS = 4  # of any capsule
LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,9})\D*$")


def in_time_order(names: list[str]) -> tuple[list[str], list[Notice]]:
    """Naturally sorted names may be times, where t_0.25 comes before t_0.5, or two counters, as in 3.9 and 3.10."""
    fractions = [digits for name in names for digits in re.findall(r"\d\.(\d+)", name)]
    if len(set(map(len, fractions))) < 2 or names != sorted(names, key=natural_order):
        return names, []

    def as_times(name: str) -> list[float | str]:
        return [float(part) if place % 2 else part for place, part in enumerate(DECIMAL.split(name.casefold()))]

    by_time = sorted(names, key=as_times)
    if by_time == names:
        return names, []
    are_counters = any(len(digits) > 1 and digits.endswith("0") for digits in fractions)  # a time would drop that 0
    reading = "two counters, so 0.9 comes before 0.10" if are_counters else "times, so 0.25 comes before 0.5"
    text = f"The numbers in the file names are read as {reading}. If that is wrong, pad them to one length with zeros"
    return names if are_counters else by_time, [Notice("order", text)]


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


def sequence_notices(names: Sequence[str]) -> list[Notice]:
    """Where one rising number runs through all names, they are one sequence in whatever folders."""
    if numbers_in(names) is not None:
        return []
    notices = []
    if len(sequences := sequences_in(names)) > 1:
        text = (
            "The files seem to be {count} sequences, and are screened as one, in the order of their names. "
            "If they are not one, as with two cameras, give each its own folder to study. They begin with"
        )
        notices.append(Notice.about("sequences", text, [sequence[0] for sequence in sequences], 4))
    stems = Counter(posixpath.splitext(name)[0] for name in names)
    if twice := [stem for stem, count in stems.items() if count > 1]:
        notices.append(
            Notice.about("sequences", "{count} frames stand in several formats, and count for each", twice, 3)
        )
    return notices
