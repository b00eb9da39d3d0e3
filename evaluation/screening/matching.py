"""The one rule by which the rows of a truth, or of a table of organs, find their examination and its frames."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import UserError, datasets, some
from ..inputs.listing import VIDEO_SUFFIXES, numbers_in, stem_of

# Folders that say nothing of whose frames they hold.
PLAIN_FOLDERS = {"", "data", "frame", "frames", "image", "images", "img", "imgs", "jpg", "png", "pictures"}
FILE_SUFFIXES = (".csv", ".dcm", *VIDEO_SUFFIXES)  # that are no part of an examination's name
TIME_ROUNDING = 0.05  # seconds: a time that is noted to a tenth may lie this far before its frame


# ---- Which examination


def name_of(path: Path) -> str:
    """An examination's: that of its folder, or its file's stem. A screen's own table goes by its folder."""
    whole = path.resolve() if path.name in ("", "..") else path.absolute()
    if whole.name.casefold() == "frames.csv":
        return whole.resolve().parent.name
    return whole.name if whole.is_dir() else stem_of(whole)


def telling_name(path: Path) -> str:
    """p1, for p1/frames too."""
    names = [name_of(path), *(folder.name for folder in path.resolve().parents)]
    return next((name for name in names if datasets.loose(name) not in PLAIN_FOLDERS), "")


def id_keys(header: Sequence[str]) -> dict[str, str]:
    """The columns that may name a row's examination, by their keys. Those of videos come before those of patients."""
    keys = {datasets.column_key(name): name for name in header}
    if "examination" in keys:
        return {"examination": keys["examination"]}
    kinds = {key: datasets.identity_kind(key) for key in keys if not key.startswith("p_") and "lesion" not in key}
    ids = sorted((key for key, kind in kinds.items() if kind is not None), key=lambda key: -(kinds[key] or 0))
    return {key: keys[key] for key in [*ids, "group"] if key in keys}


def match_examinations(written: Collection[str], names: Sequence[str]) -> dict[str, str]:
    """For each examination that a table's cell stands for, that cell. `7` stands for `007`, and `x/a.mp4` for `a`."""
    by_key = defaultdict(list)
    for name in names:
        by_key[datasets.id_key(name)].append(name)
    matched: dict[str, str] = {}
    for cell in written:
        last_part = posixpath.basename(datasets.clean_filename(cell))
        if last_part.lower().endswith(FILE_SUFFIXES):
            last_part = posixpath.splitext(last_part)[0]
        meant = [cell] if cell in names else by_key.get(datasets.id_key(cell)) or by_key.get(datasets.id_key(last_part))
        if meant and len(meant) > 1:
            raise UserError(f"The examination {cell} of the table may be any of {some(meant)}. Write its exact name.")
        if meant and matched.setdefault(meant[0], cell) != cell:
            raise UserError(f"The table writes one examination as {matched[meant[0]]} and as {cell}. Keep to one.")
    return matched


@dataclass
class Shares:
    """A table's rows, shared out among examinations."""

    rows: dict[str, list[int]]  # of those examinations that it names
    others: set[str]  # what it names besides


def share_rows(what: str, cells: Mapping[str, list[str]], keys: dict[str, str], names: Sequence[str]) -> Shares | None:
    """By the column of `keys` that names the most of these examinations. None if the table names no examinations."""
    matches = {key: match_examinations(dict.fromkeys(filter(None, cells[key])), names) for key in keys if key in cells}
    if not matches:
        return None
    key = max(matches, key=lambda key: len(matches[key]))
    if not matches[key]:
        if files_tell_their_examination(cells, key):
            return None
        raise UserError(
            f"{what} has the examinations {some(set(cells[key]), 3)} in its column {keys[key]}, and none of them is "
            f"{some(names, 3)}. Write the names alike or, if all its rows are of this examination, remove that column."
        )
    if "" in cells[key]:
        raise UserError(f"In {what}, the column {keys[key]} is blank in some rows. Fill it in, in every row.")
    by_cell = defaultdict(list)
    for row, cell in enumerate(cells[key]):
        by_cell[cell].append(row)
    return Shares({name: by_cell[cell] for name, cell in matches[key].items()}, set(by_cell) - {*matches[key].values()})


def files_tell_their_examination(cells: Mapping[str, list[str]], key: str) -> bool:
    """So it is in a label table for training, and where each file's name holds its id."""
    if "filename" not in cells or key == "examination":
        return False
    pairs = zip(cells[key], cells["filename"], strict=True)
    return key == "group" or all(f"{cell}_" in name or f"{cell}/" in name for cell, name in pairs)


# ---- Which frames


@dataclass
class FrameIndex:
    """All of an examination's frames, the unreadable ones too."""

    examination: str  # its name; for a folder such as p1/frames, that of p1
    names: Sequence[str]
    numbers: np.ndarray
    seconds: np.ndarray
    is_settled: bool  # --frame-numbers has said how tables number the frames


def path_key(name: str) -> str:
    return datasets.composed(datasets.clean_filename(name))


def telling_parts(path: str, label: str = "") -> list[str]:
    """A path without the folders that are plain, or that are named for the file's label."""
    *folders, name = path_key(path).split("/")
    silent = PLAIN_FOLDERS | {datasets.loose(label)}
    return [*(folder for folder in folders if datasets.loose(folder) not in silent), name]


def match_files(listed: Sequence[str], index: FrameIndex, labels: Sequence[str] = ()) -> np.ndarray:
    """Each listed file's row in the index, or -1. The table may start from another folder, but from no other's.

    For the examination p2, `0005.jpg` and `data/p2/0005.jpg` name its frame 0005.jpg, and `p1/0005.jpg` does not.
    """
    exact = {path_key(name): row for row, name in enumerate(index.names)}
    by_name = defaultdict(list)
    for name, row in exact.items():
        by_name[posixpath.basename(name)].append(row)

    def ends_alike(parts: list[str], row: int, label: str) -> bool:
        own = telling_parts(index.names[row], label)
        if len(own) == 1 and not own[0].startswith(f"{index.examination}_"):
            own.insert(0, index.examination)
        folders = zip(parts[-2::-1], own[-2::-1], strict=False)
        return all(datasets.id_key(theirs) == datasets.id_key(ours) for theirs, ours in folders)

    rows = []
    for name, label in zip(listed, labels or [""] * len(listed), strict=True):
        if (path := path_key(name)) in exact:
            rows.append(exact[path])
            continue
        parts = telling_parts(path, label)
        meant = [row for row in by_name.get(parts[-1], []) if ends_alike(parts, row, label)]
        if len(meant) > 1:
            raise UserError(f"{name} may be any of {some([index.names[row] for row in meant], 3)}. Give its folder.")
        rows.append(meant[0] if meant else -1)
    return np.array(rows, int)


def match_numbers(what: str, spans: np.ndarray, index: FrameIndex) -> np.ndarray:
    """Spans [N, 2] as the frames are numbered. They are taken as the file names' numbers where only that fits."""
    named = numbers_in(index.names) if len(spans) and not index.is_settled else None
    if named is None or np.array_equal(named, index.numbers):
        return spans
    starts = np.searchsorted(named, spans[:, 0])
    ends = np.searchsorted(named, spans[:, 1], "right") - 1
    fits_names = starts <= ends
    by_names = fits_names.sum()
    by_positions = (spans[:, 0] <= index.numbers[-1]).sum()
    is_past_names = spans[:, :1] > named[-1]
    if (fits_names | is_past_names[:, 0]).all() and by_names > by_positions:
        numbers = index.numbers[np.column_stack([starts, ends]).clip(0, len(named) - 1)]
        return np.where(is_past_names, spans - named[-1] + index.numbers[-1], numbers)
    may_be_names = fits_names.mean() >= 0.5 or by_names >= max(1, by_positions)
    if may_be_names and not np.array_equal(np.unique(spans), index.numbers):
        raise UserError(
            f"The frames of {what} may be counted from {index.numbers[0]} to {index.numbers[-1]}, or by the file "
            f"names' numbers, {named[0]} to {named[-1]}. Give --frame-numbers position or --frame-numbers name."
        )
    return spans


def frame_seconds(index: FrameIndex) -> float:
    """How long a frame usually lasts."""
    return float(np.median(np.diff(index.seconds))) if len(index.seconds) > 1 else 1.0


def match_times(what: str, times: np.ndarray, index: FrameIndex) -> np.ndarray:
    """The numbers of the frames that a player shows at these times. Past the last frame, the numbers run on."""
    if np.isnan(index.seconds).any() or (np.diff(index.seconds) < 0).any():
        raise UserError(f"{what} gives times, but the frames have none. Give --fps, or first_frame and last_frame.")
    step = frame_seconds(index)
    times = times + min(TIME_ROUNDING, step / 2)
    rows = (np.searchsorted(index.seconds, times, "right") - 1).clip(min=0)
    beyond = ((times - index.seconds[-1]) // max(step, 1e-6)).clip(0, 10**9).astype(int)
    return index.numbers[rows] + beyond
