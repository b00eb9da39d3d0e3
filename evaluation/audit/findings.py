"""What an audit has found."""

from dataclasses import dataclass


@dataclass
class ThumbnailScore:
    accuracy: float | None
    balanced_accuracy: float | None
    images: int


@dataclass
class Shortcut:
    """How well something other than the tissue tells the classes. All are None if there is nothing to test on."""

    accuracy: float | None = None
    balanced_accuracy: float | None = None
    beats_chance: bool | None = None


@dataclass
class Findings:
    untested: list[str]
    unreadable: list[str]
    shared_groups: int
    copies: dict[str, list[list[str]]]  # pairs of file names, by the kind of copy
    majority_accuracy: float | None
    thumbnail: ThumbnailScore
    shortcuts: dict[str, Shortcut]  # `outline` and `file`
    shortcut_images: int
