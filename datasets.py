"""Find labelled endoscopy images, split them without leaks, and serve their pixels as uint8.

Reads class folders, label tables, HyperKvasir, Kvasir-Capsule and RLE; with no data, it draws a demo set.

    python datasets.py show PATH [--fold 1] [--out split.csv]
"""

import argparse
import csv
import hashlib
import io
import itertools
import math
import os
import posixpath
import random
import re
import shutil
import sys
import unicodedata
import uuid
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps

FOLDS = 5
SIDES = ("train", "val", "test")
MAX_PIXELS = 64_000_000
MAX_TABLE_BYTES = 256 * 2**20
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp")
OTHER_IMAGE_SUFFIXES = (".avif", ".dcm", ".gif", ".heic", ".jp2", ".pgm", ".ppm")
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".rar", ".7z")
GROUP_COLUMNS = ("group", "patientid", "videoid")
SIDE_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
CAPSULE_FRAME = re.compile(r"([0-9a-f]{16})_\d+\.\w+")
CAPSULE_CLASSES = (
    "Ampulla of Vater",
    "Angiectasia",
    "Blood - fresh",
    "Blood - hematin",
    "Erosion",
    "Erythema",
    "Foreign Body",
    "Ileocecal valve",
    "Lymphangiectasia",
    "Normal clean mucosa",
    "Polyp",
    "Pylorus",
    "Reduced Mucosal View",
    "Ulcer",
)
DROPPED_BY_PAPER = {
    "Kvasir-Capsule": {"Ampulla of Vater", "Ileocecal valve", "Pylorus"},
    "HyperKvasir": {
        "ileum",
        "hemorrhoids",
        "barretts",
        "barretts-short-segment",
        "ulcerative-colitis-grade-0-1",
        "ulcerative-colitis-grade-1-2",
        "ulcerative-colitis-grade-2-3",
    },
}


class UserError(Exception):
    """A fault of use or input. Its text gives the cause and the way out; commands show it without a traceback."""


@dataclass(slots=True)
class Record:
    filename: str  # relative to Data.root
    label: str
    group: str = ""
    split: str = ""
    labeled: bool = True  # False where --label-fraction withholds the label


@dataclass
class Data:
    root: Path
    kind: str  # "class folders", "label table", "unlabelled images", "demo" or a published dataset's name
    records: list[Record] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unlabeled: Path | None = None
    split: str = "given"  # "group", "random", "given" or the path of a split table
    folds: int | None = None  # how many folds the split has, where that is known
    unused_columns: list[str] = field(default_factory=list)
    videos: set[tuple[str, str]] = field(default_factory=set)  # (group, video) where a table has a video_id column

    def side(self, name: str) -> list[Record]:
        return [record for record in self.records if record.split == name and record.labeled]


def number(kind: type, low: float, high: float = sys.maxsize) -> Callable[[str], Any]:
    """An argparse type for a number from `low` to `high`."""

    def number(text: str) -> Any:
        if not low <= kind(text) <= high:
            limits = f"at least {low}" if high == sys.maxsize else f"from {low} to {high}"
            raise argparse.ArgumentTypeError(f"must be {limits}, not {text}")
        return kind(text)

    return number


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cleanendo"
    add = parser.add_argument_group("data").add_argument
    add("--data", help="class folders, a label table or a published dataset; without it, generated images")
    add("--classes", help="paper, all, or a,b,c; by default the papers' subset on their datasets, else all")
    add("--group-column", help="the table's video or patient column, if not group, patient_id or video_id")
    add("--split", help="group, random, a split.csv or an official split; by default group if groups are known")
    add("--fold", type=number(int, 0), default=0, help="which fold is the test set")
    add("--split-seed", type=number(int, 0), default=0, help="decides the folds, validation and kept labels")
    add("--val-fraction", type=number(float, 0, 0.9), default=0.1, help="share of the training side for validation")
    add("--label-fraction", type=number(float, 1e-6, 1), default=1.0, help="share of the labels kept, per class")
    add("--skip-bad", action="store_true", help="go on without unreadable files")
    add("--cache-dir", default=str(cache), help="where decoded images are kept")
    add("--no-cache", action="store_true", help="decode the files every time")


def some(names: Iterable[str], most: int = 8) -> str:
    """Names for a message: the first few, and how many more."""
    names = sorted(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def loose(name: str) -> str:
    """A name without its case, spaces and punctuation: `Blood - fresh` and `blood_fresh` agree."""
    return re.sub(r"[\W_]", "", name.casefold())


def digest(content: bytes) -> int:
    """A 63-bit hash that is never 0, and is the same on every machine."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 1 or 1


@contextmanager
def replacing(path: Path, partial: str = "partial") -> Iterator[BinaryIO]:
    """Write a file by rename: whatever happens meanwhile, `path` is either as it was or complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{partial}")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


# ---- Tables


def read_table(path: Path, *required: str) -> tuple[list[str], Iterator[tuple[int, dict[str, str]]]]:
    """The header as written, and each row's line number and cells. Cells are keyed by `column_key`."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_TABLE_BYTES >> 20} MiB for a table. Remove unused columns.")
    try:
        text = io.StringIO(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    for start, line in enumerate(itertools.islice(text, 100), 1):
        for separator in ",;\t|":
            header = [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator))]
            keys = [column_key(cell) for cell in header]
            if {column_key(name) for name in required} <= set(keys):
                if twice := [key for key, count in Counter(keys).items() if key and count > 1]:
                    raise UserError(f"{path} has more than one column named {some(twice)}. Keep one.")
                return header, _table_rows(path, text, separator, keys, start)
    raise UserError(f"{path} needs a header row with the columns {' and '.join(required)}.")


def column_key(name: str) -> str:
    """`File Name` and `filename` are one column. A probability column keeps its class's spelling."""
    return "p_" + name[2:].strip() if name[:2].lower() in ("p_", "p ") else loose(name)


def _table_rows(
    path: Path, text: Iterable[str], separator: str, keys: list[str], start: int
) -> Iterator[tuple[int, dict[str, str]]]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row] + [""] * (len(keys) - len(row))
            if not any(cells) or all(column_key(cell) == key for cell, key in zip(cells, keys, strict=False)):
                continue  # an empty row, or the header again
            if any(cells[len(keys) :]):
                raise csv.Error(f"more cells than the header has. Put quotes round cells that hold {separator!r}")
            if any("\n" in cell and cell.count(separator) >= len(keys) - 1 > 0 for cell in cells):
                raise csv.Error("a quotation mark opened further up swallows whole rows. Close or remove it")
            cells = [cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell for cell in cells]
            yield start + reader.line_num, dict(zip(keys, cells, strict=False))
    except csv.Error as error:
        raise UserError(f"{path}, line {start + reader.line_num}: {error}.") from None


FORMULA = re.compile(r"'*[=+\-@\t\r]")


def table_row(cells: Iterable[Any]) -> str:
    """A line of CSV. Text that a spreadsheet would run gets a leading apostrophe, which `read_table` takes off."""
    line = io.StringIO()
    csv.writer(line).writerow(f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in cells)
    return line.getvalue()[:-2] + "\n"


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with replacing(path) as file:
        file.writelines(table_row(row).encode(errors="backslashreplace") for row in itertools.chain([header], rows))


def write_split(path: Path, data: Data) -> None:
    rows = ((r.filename, r.label, r.group, r.split) for r in data.records if r.labeled)
    write_table(path, ("filename", "label", "group", "split"), rows)


def clean_filename(cell: str) -> str:
    return posixpath.normpath(cell.replace("\\", "/"))


def group_column(path: Path, header: list[str], chosen: str | None) -> str | None:
    """The key of the column that holds videos or patients, if there is one."""
    columns = {column_key(name): name for name in header if name}
    if chosen and column_key(chosen) not in columns:
        raise UserError(f"{path} has no column {chosen!r} for --group-column. It has {some(columns.values(), 20)}.")
    # A patient's videos belong together, so patients go before videos.
    return column_key(chosen) if chosen else next((key for key in GROUP_COLUMNS if key in columns), None)


def read_label_table(path: Path, chosen_group: str | None = None) -> Data:
    header, rows = read_table(path, "filename", "label")
    group = group_column(path, header, chosen_group)
    records: dict[str, Record] = {}
    blank, conflicts, videos = [], [], set()
    for line, row in rows:
        if not row["filename"] or not row["label"]:
            raise UserError(f"{path}, line {line}: the filename or the label is blank. Fill it in or remove the row.")
        if "split" in row and row["split"].lower() not in SIDE_NAMES:
            raise UserError(f"{path}, line {line}: the split is {row['split']!r}. It must be train, val or test.")
        side = SIDE_NAMES.get(row.get("split", "").lower(), "")
        record = Record(clean_filename(row["filename"]), sys.intern(row["label"]), row[group] if group else "", side)
        if group and not record.group:
            blank.append(line)
        if row.get("videoid"):
            videos.add((record.group, row["videoid"]))
        if (first := records.setdefault(record.filename, record)) != record:
            pairs = ((first.label, record.label), (first.group, record.group), (first.split, record.split))
            conflicts += [f"{record.filename} ({a} and {b})" for a, b in pairs if a != b]
    # A split.csv of data without groups has a group column that is blank throughout.
    if blank and (chosen_group or group != "group" or any(record.group for record in records.values())):
        raise UserError(f"{path}, line {blank[0]}: the group is blank ({len(blank):,} in all). Give each row a group.")
    if conflicts:
        raise UserError(f"{path} gives a file two labels, groups or sides: {some(conflicts)}. Keep one row for each.")
    unused = [name for name in header if column_key(name) not in ("", "filename", "label", "split", "group", group)]
    return Data(path.parent, "label table", list(records.values()), unused_columns=unused, videos=videos)


# ---- Folders and the published datasets


def walk(root: Path, prune: Callable[[str], bool] = lambda name: False) -> tuple[list[str], list[str]]:
    """The files and the folders below `root`, sorted and relative to it. Links are followed, each folder once."""
    files, folders = [], []
    seen = set(root.resolve().parents)
    queue = deque([""])
    while queue:
        prefix = queue.popleft()
        real = (root / prefix).resolve()
        if real in seen:
            continue
        seen.add(real)
        for entry in sorted(os.scandir(real), key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
                continue
            link = entry.is_symlink()
            if not (os.path.isdir(entry) if link else entry.is_dir()):
                files.append(prefix + entry.name)
                continue
            folders.append(prefix + entry.name)
            if not prune(entry.name):  # links go last, so that a folder is listed under its own name
                (queue.append if link else queue.appendleft)(f"{prefix}{entry.name}/")
    return sorted(files), sorted(folders)


def only_images(root: Path, files: list[str]) -> list[str]:
    images = [name for name in files if name.lower().endswith(IMAGE_SUFFIXES)]
    if not images and (archives := [name for name in files if name.lower().endswith(ARCHIVE_SUFFIXES)]):
        raise UserError(f"{root} holds archives that are still packed: {some(archives, 3)}. Unpack them first.")
    if not images:
        raise UserError(f"{root} holds no JPEG, PNG, BMP, TIFF or WebP images.")
    return images


def format_notes(files: list[str]) -> list[str]:
    others = [name for name in files if name.lower().endswith(OTHER_IMAGE_SUFFIXES)]
    return [f"Left out {len(others):,} images in formats that are not read: {some(others, 3)}."] if others else []


def _is_unlabeled(folder: str) -> bool:
    return loose(posixpath.basename(folder)) in ("unlabeledimages", "unlabelledimages")


def _holder(name: str) -> str:
    """The name of the folder that holds a file."""
    return name.rpartition("/")[0].rpartition("/")[2].strip()


def read_folder(root: Path) -> Data:
    files, folders = walk(root, lambda name: _is_unlabeled(name) or loose(name) == "segmentedimages")
    images = only_images(root, files)
    data = Data(root, "class folders", unlabeled=next((root / name for name in folders if _is_unlabeled(name)), None))
    data.notes += format_notes(files)
    if tract := [name for name in images if re.search(r"(^|/)(lower|upper)-gi-tract/[^/]+/[^/]+/[^/]+$", name)]:
        data.kind, images = "HyperKvasir", tract
        beside = root.resolve().parent / "unlabeled-images"
        data.unlabeled = data.unlabeled or (beside if beside.is_dir() else None)
    elif frames := [name for name in images if re.search(r"/set_?1/a/[^/]+$", f"/{root.name}/{name}".lower())]:
        return _read_rle(root, frames, images)

    for name in images:
        sides = [SIDE_NAMES.get(part.lower()) for part in name.split("/")[:-1]]
        if sides and not sides[-1]:
            side = next(filter(None, sides), "")
            data.records.append(Record(name, sys.intern(_holder(name)), split=side))
    if not data.records:
        return Data(root, "unlabelled images", unlabeled=root)
    if stray := set(images) - {record.filename for record in data.records}:
        data.notes.append(f"Left out {len(stray):,} images that are in no class folder: {some(stray, 3)}.")
    parents = {posixpath.dirname(name) for name in itertools.chain(images, folders)}
    beside_classes = {posixpath.dirname(name) for name in {posixpath.dirname(r.filename) for r in data.records}}
    empty = [f for f in folders if f not in parents and posixpath.dirname(f) in beside_classes and not _is_unlabeled(f)]
    if empty:
        data.notes.append(f"Folders with no images of their own are not classes: {some(empty)}.")
    _recognise_capsule(data, files)
    return data


def _recognise_capsule(data: Data, files: list[str]) -> None:
    """Frames named as in Kvasir-Capsule give their video; in its class folders, they are that dataset."""
    strays = [r.filename for r in data.records if not CAPSULE_FRAME.fullmatch(posixpath.basename(r.filename))]
    if 2 * len(strays) >= len(data.records):
        return
    if strays:
        raise UserError(
            f"Most files are named as Kvasir-Capsule's frames, but these name no video: {some(strays)}. "
            "Remove them, or give a label table with a group column."
        )
    for record in data.records:
        record.group = posixpath.basename(record.filename)[:16]
    official = {loose(name): name for name in CAPSULE_CLASSES}
    found = {label: loose(label) for label in {record.label for record in data.records}}
    if set(found.values()) <= set(official):
        archives = [name for name in files if name.lower().endswith(ARCHIVE_SUFFIXES)]
        absent = set(official) - set(found.values())
        if packed := [name for name in archives if loose(posixpath.basename(name).split(".")[0]) in absent]:
            raise UserError(f"Some classes in {data.root} are still packed: {some(packed)}. Unpack them first.")
        data.kind = "Kvasir-Capsule"
        for record in data.records:
            record.label = official[found[record.label]]


def _read_rle(root: Path, frames: list[str], images: list[str]) -> Data:
    """Set_1/A holds the frames and Set_1/B their masks; a mask that is not empty means bleeding."""
    by_stem = {posixpath.splitext(name)[0].lower(): name for name in images}
    data, faults = Data(root, "RLE"), []
    for name in frames:
        mask = by_stem.get(re.sub(r"a(/[^/]+)\.\w+$", r"b\1", name.lower()))
        try:
            if mask is None:
                raise UserError("no mask of that name in B")
            data.records.append(Record(name, "bleeding" if open_image(root / mask).getbbox() else "normal"))
        except UserError as error:
            faults.append(f"{name} ({error})")
    if faults:
        raise UserError(f"These RLE frames have no readable mask: {some(faults)}. Restore the masks or remove them.")
    return data


def find(path: str, chosen_group: str | None = None) -> Data:
    """List what is at `path`, unsplit and with all its classes."""
    source = Path(path).expanduser().absolute()
    if not source.exists():
        raise UserError(f"{path} does not exist.")
    if source.name.lower().endswith(ARCHIVE_SUFFIXES) and source.is_file():
        raise UserError(f"{path} is an archive that is still packed. Unpack it, and give the folder.")
    if chosen_group and source.is_dir():
        raise UserError(f"--group-column needs a label table, and {path} is a folder.")
    data = read_folder(source) if source.is_dir() else read_label_table(source, chosen_group)
    data.records.sort(key=lambda record: record.filename)
    check_spelling("Classes", {record.label for record in data.records})
    check_spelling("Groups", {record.group for record in data.records})
    return data


def check_spelling(what: str, names: Iterable[str]) -> None:
    spellings = defaultdict(list)
    for name in names:
        spellings[" ".join(unicodedata.normalize("NFKC", name).casefold().split())].append(name)
    if alike := [" / ".join(sorted(names)) for names in spellings.values() if len(names) > 1]:
        raise UserError(f"{what} differ only in case or spacing: {some(alike)}. Spell each one way.")


def select_classes(data: Data, choice: str | None) -> None:
    found = {record.label for record in data.records}
    if choice in (None, "paper", "all"):
        wanted = found - (set() if choice == "all" else DROPPED_BY_PAPER.get(data.kind, set()))
    else:
        spelled = {loose(name): name for name in found}
        asked = [name.strip() for name in str(choice).split(",") if name.strip()]
        wanted = {name if name in found else spelled.get(loose(name), name) for name in asked}
        if wanted - found:
            raise UserError(f"--classes names {some(wanted - found)}, but the data has {some(found, 30)}.")
    if found - wanted:
        data.notes.append(f"Classes left out (--classes all keeps them): {some(found - wanted)}.")
    data.records = [record for record in data.records if record.label in wanted]
    if data.kind == "Kvasir-Capsule":
        copies = Counter(posixpath.basename(record.filename) for record in data.records)
        data.records = [record for record in data.records if copies[posixpath.basename(record.filename)] == 1]
        if doubled := sum(count > 1 for count in copies.values()):
            data.notes.append(f"Dropped {doubled:,} frames that stand under two classes.")
    data.classes = sorted({record.label for record in data.records})


# ---- Splits


def _draw(seed: int, purpose: str, name: str) -> float:
    """A number in [0, 1) from a hash, so that no library version, file order or coding of accents changes a split."""
    return digest(os.fsencode(unicodedata.normalize("NFC", f"{seed}/{purpose}/{name}"))) / 2**63


def deal(records: list[Record], by_group: bool, shares: list[float], seed: int) -> list[int]:
    """Deal whole groups (or single images) into held-out parts that get these shares of every class.

    Returns each record's part; `len(shares)` means the rest, which always trains. No held-out part gets all of a
    class. Groups go, weightiest first, to the part where they add least to the squared error of the class shares.
    """
    totals = Counter(record.label for record in records)
    units: dict[str, dict[str, int]] = defaultdict(dict)
    for record in records:
        unit = units[record.group if by_group else record.filename]
        unit[record.label] = unit.get(record.label, 0) + 1
    rest = len(shares)
    targets = [*shares, max(1 - sum(shares), 1e-9)]
    held = [dict.fromkeys(totals, 0) for _ in targets]
    sizes = [0] * len(targets)

    def weight(name: str) -> float:
        return max(n / totals[label] for label, n in units[name].items()) * (1 + _draw(seed, str(rest), name))

    def cost(part: int, unit: dict[str, int]) -> tuple[float, int]:
        error = 0.0
        for label, n in unit.items():
            if part != rest and held[part][label] + n == totals[label]:
                return math.inf, 0
            error += n * (held[part][label] + n / 2) / totals[label] ** 2
        return error / targets[part], sizes[part]

    parts = {}
    for name in sorted(units, key=weight, reverse=True):
        part = parts[name] = min((cost(part, units[name]), part) for part in range(len(targets)))[1]
        for label, n in units[name].items():
            held[part][label] += n
            sizes[part] += n
    return [parts[record.group if by_group else record.filename] for record in records]


def _split_by_folds(data: Data, fold: int, seed: int) -> None:
    data.folds = FOLDS
    parts = deal(data.records, data.split == "group", [1 / FOLDS] * FOLDS, seed)
    for record, part in zip(data.records, parts, strict=True):
        record.split = "test" if part == fold < FOLDS else "train"


def _read_split(path: Path, fold: int) -> tuple[list[Record], int | None]:
    """The rows of a split.csv or of an official split, and how many folds that has."""
    if path.is_dir() and (path / "split_0.csv").exists():
        tables = [read_table(path / f"split_{k}.csv", "filename")[1] for k in range(2)]
        indices = [(row["filename"], str(k)) for k, rows in enumerate(tables) for _, row in rows]
    elif not path.is_file():
        raise UserError(f"--split {path} is not group, random, a table, or a folder with split_0.csv and split_1.csv.")
    else:
        header, rows = read_table(path, "filename")
        if "split" in map(column_key, header):
            return read_label_table(path).records, None
        if "splitindex" not in map(column_key, header):
            raise UserError(f"{path} has no column split or split-index. For Kvasir-Capsule, give its folder.")
        indices = [(row["filename"], row["splitindex"]) for _, row in rows]
    if wrong := [f"{name} ({index!r})" for name, index in indices if not re.fullmatch(r"\d{1,3}([.,]0+)?", index)]:
        raise UserError(f"{path} needs a whole number as the split-index of {some(wrong, 3)}.")
    folds = {(clean_filename(name), int(re.split("[.,]", index)[0])) for name, index in indices}
    if twice := [name for name, count in Counter(name for name, _ in folds).items() if count > 1]:
        raise UserError(f"{path} puts these files in two folds: {some(twice)}. Keep one row for each.")
    records = [Record(name, "", split="test" if index == fold else "train") for name, index in folds]
    return records, len({index for _, index in folds})


def _split_by_table(data: Data, fold: int, classes: str | None) -> None:
    listed, data.folds = _read_split(Path(data.split).expanduser(), fold)
    # Official tables, and runs that were given the data from another folder, agree on the last part of a name only.
    whole = bool({row.filename for row in listed} & {record.filename for record in data.records})
    key: Callable[[str], str] = str if whole else posixpath.basename
    rows = {key(row.filename): row for row in listed}
    matched = [record for record in data.records if key(record.filename) in rows]
    copies = Counter(key(record.filename) for record in matched)
    ambiguous = len(rows) < len(listed) or (len(copies) < len(matched) and data.kind != "Kvasir-Capsule")
    if fold and data.folds is None:
        data.notes.append(f"The split table has one test set, so --fold {fold} only numbers this run.")
    if not matched or ambiguous:
        raise UserError(f"The names in {data.split} do not match the images in {data.root} one to one.")
    if absent := rows.keys() - copies.keys():
        data.notes.append(f"{len(absent):,} files of the split table are not in the data: {some(absent, 3)}.")
    if len(matched) < len(data.records):
        data.notes.append(f"Left out {len(data.records) - len(matched):,} images that the split table does not list.")
    for record in matched:
        row = rows[key(record.filename)]
        record.split, record.group = row.split, record.group or row.group
    own = {record.label for record in matched if copies[key(record.filename)] == 1}
    data.records = [record for record in matched if record.label in own]
    select_classes(data, classes or "all")


def _split_off_test(data: Data, args: argparse.Namespace) -> None:
    if args.split not in (None, "group", "random"):
        data.split = args.split
        _split_by_table(data, args.fold, args.classes)
        return
    select_classes(data, args.classes)
    grouped = any(record.group for record in data.records)
    given = {record.split for record in data.records} - {""}
    if args.split is None and given - {"train"}:
        if outside := [record.filename for record in data.records if not record.split]:
            raise UserError(f"These are outside train, val and test: {some(outside, 3)}. Move them, or give --split.")
        if args.fold:
            raise UserError("This data comes already split, so it has no folds. For folds, add --split group|random.")
        return
    if args.split == "group" and not grouped:
        raise UserError("--split group needs groups: give a label table with a group column, or --group-column.")
    data.split = args.split or ("group" if grouped else "random")
    if given - {"train"}:
        data.notes.append(f"--split {data.split} replaces the split that came with the data.")
    if data.split == "random" and not grouped:
        unused = f" Unused columns, for --group-column: {some(data.unused_columns)}." if data.unused_columns else ""
        data.notes.append(f"No groups are known: one patient may be on both sides, which flatters scores.{unused}")
    _split_by_folds(data, args.fold, args.split_seed)


def _split_off_validation(data: Data, args: argparse.Namespace) -> None:
    if data.folds is None and not data.side("test") and data.side("val"):
        data.notes.append("The given split has no test side, so its val side is the test set.")
        for record in data.side("val"):
            record.split = "test"
    train = data.side("train")
    if args.val_fraction and not data.side("val"):
        by_group = data.split != "random" and all(record.group for record in train)
        for record, part in zip(train, deal(train, by_group, [args.val_fraction], args.split_seed), strict=True):
            record.split = "train" if part else "val"


def _withhold_labels(data: Data, fraction: float, seed: int) -> None:
    cells = defaultdict(list)
    for record in data.side("train") + data.side("val"):
        cells[record.split, record.label].append(record)
    for records in cells.values():
        records.sort(key=lambda record: _draw(seed, "labels", record.filename))
        for record in records[max(1, round(fraction * len(records))) :]:
            record.labeled = False


def check_split(data: Data, fold: int) -> None:
    if len(data.classes) < 2:
        raise UserError(f"Training needs two classes or more; {data.root} gives {some(data.classes) or 'none'}.")
    if data.folds and fold >= data.folds:
        raise UserError(f"--fold {fold} does not exist: this split has folds 0 to {data.folds - 1}.")
    if not data.side("test"):
        raise UserError(f"The test set of fold {fold} is empty: too few groups or images. Try another --split.")
    if untrained := set(data.classes) - {record.label for record in data.side("train")}:
        raise UserError(f"No training images for {some(untrained)}. Add some, or leave that out with --classes.")


def shared_groups(data: Data) -> set[str]:
    """Groups on both the training side (validation included) and the test side."""
    tested = {record.group for record in data.records if record.split == "test"}
    return tested & {record.group for record in data.records if record.split != "test"} - {""}


def load(args: argparse.Namespace, needs_labels: bool = True) -> Data:
    """List and split the data that the data flags name. No image is decoded, but for RLE's masks."""
    unlabeled = getattr(args, "unlabeled", None)
    if args.data:
        data = find(args.data, args.group_column)
    elif unlabeled:
        data = Data(Path(unlabeled), "unlabelled images")
    else:
        data = find(str(write_demo(Path(args.cache_dir).expanduser())))
        data.kind = "demo"
    if unlabeled:
        data.unlabeled = Path(unlabeled).expanduser().absolute()
        if not data.unlabeled.is_dir():
            raise UserError(f"--unlabeled {unlabeled} is not a folder.")
    if data.kind == "unlabelled images":
        if needs_labels:
            raise UserError(f"{data.root} has no labels. Give --data a folder for each class, or a label table.")
        return data
    _split_off_test(data, args)
    _split_off_validation(data, args)
    if args.label_fraction < 1:
        _withhold_labels(data, args.label_fraction, args.split_seed)
    check_split(data, args.fold)
    if untested := set(data.classes) - {record.label for record in data.side("test")}:
        data.notes.append(f"Untested, as the test set has none: {some(untested, 30)}.")
    if shared := shared_groups(data):
        data.notes.append(f"{len(shared):,} groups are on both the training and the test side: {some(shared)}.")
    return data


def class_counts(data: Data) -> dict[str, dict[str, dict[str, int]]]:
    """counts[class][side] = {"images": ..., "groups": ...}"""
    cells = defaultdict(list)
    for record in data.records:
        if record.labeled:
            cells[record.label, record.split].append(record.group)
    return {
        label: {
            side: {"images": len(cells[label, side]), "groups": len({*cells[label, side]} - {""})} for side in SIDES
        }
        for label in data.classes
    }


def describe(data: Data, fold: int) -> str:
    """What was recognised, the split, the images and groups per class and side, and the notes."""
    if not data.records:
        return f"Data: {data.kind} in {data.root}"
    source = f"{data.kind} in {data.root}"
    if data.kind == "demo":
        source = "GENERATED demo images, not real endoscopy (give --data for your own)"
    rule = {"group": "by group", "random": "at random", "given": "as given"}.get(data.split, f"from {data.split}")
    sides = ", ".join(f"{len(data.side(side)):,} {side}" for side in SIDES)
    width = max(map(len, [*data.classes, "images (groups)"]))
    lines = [
        f"Data: {source}; {len(data.records):,} images in {len(data.classes)} classes",
        f"Split: {rule}" + (f", fold {fold} of {data.folds}" if data.folds else "") + f"; {sides}",
        f"  {'images (groups)':{width}}" + "".join(f"{side:>14}" for side in SIDES),
    ]
    for label, counts in class_counts(data).items():
        cells = [f"{n['images']:,}" + (f" ({n['groups']:,})" if n["groups"] else "") for n in counts.values()]
        lines.append(f"  {label:{width}}" + "".join(f"{cell:>14}" for cell in cells))
    return "\n".join(lines + [f"Warning: {note}" for note in data.notes])


# ---- The demo set

DEMO_GROUPS, DEMO_FRAMES, DEMO_SIZE = 30, 16, 96
DEMO_LESIONS = {  # the change of colour at a lesion's core and at its rim
    "bleeding": ((-50, -85, -65), (0, 0, 0)),
    "polyp": ((55, 35, 30), (-95, -65, -50)),
    "ulcer": ((55, 125, 95), (25, -45, -35)),
}


def demo_image(index: int) -> tuple[np.ndarray, str, tuple[float, float, float]]:
    """A generated frame [size, size, 3], its class, and the lesion's x, y and radius on a scale of -1 to 1."""
    patient, rng = np.random.default_rng([0, index // DEMO_FRAMES]), np.random.default_rng([1, index])
    label = str(rng.choice(["normal", "polyp", "bleeding", "ulcer"], p=[0.45, 0.25, 0.18, 0.12]))
    y, x = np.mgrid[-1 : 1 : DEMO_SIZE * 1j, -1 : 1 : DEMO_SIZE * 1j]
    colour = patient.normal((175, 105, 80), 9)
    waves = patient.normal(0, 4, (4, 2))
    folds = np.sum([np.sin(a * x + b * y + rng.uniform(0, 7)) for a, b in waves], axis=0)
    pixels = colour * (1.1 - 0.25 * (x**2 + y**2) + 0.035 * folds)[..., None] + rng.normal(0, 3, (*x.shape, 3))
    left, top, radius = rng.uniform((-0.42, -0.42, 0.24), (0.42, 0.42, 0.34))
    if label in DEMO_LESIONS:
        distance = np.hypot(x - left, y - top)[..., None] / radius
        core, rim = DEMO_LESIONS[label]
        pixels += np.exp(-((distance / 0.8) ** 6)) * core + np.exp(-(((distance - 1) / 0.2) ** 2)) * rim
    visible = x**2 + y**2 < 1.1
    pixels += colour - pixels[visible].mean(axis=0)  # so that the average colour says nothing about the class
    return (pixels * visible[..., None]).clip(0, 255).astype(np.uint8), label, (left, top, radius)


def write_demo(cache_dir: Path) -> Path:
    """Draw the demo set into the cache unless it is there, and return its label table."""
    table = cache_dir / "demo-1" / "labels.csv"
    if not table.exists():
        draft = cache_dir / f".demo-{uuid.uuid4().hex}"
        draft.mkdir(parents=True)
        rows = []
        for index in range(DEMO_GROUPS * DEMO_FRAMES):
            pixels, label, _ = demo_image(index)
            rows.append((f"generated_{index:03}.png", label, f"g{index // DEMO_FRAMES:02}"))
            Image.fromarray(pixels).save(draft / rows[-1][0], compress_level=1)
        write_table(draft / table.name, ("filename", "label", "group"), rows)
        try:
            draft.rename(table.parent)
        except OSError:  # another process drew the same set first
            shutil.rmtree(draft)
    return table


# ---- Pixels


def open_image(path: Path) -> Image.Image:
    """The file as an upright RGB image: the one rule for training and prediction. Alpha is dropped."""
    if not os.path.isfile(path):
        raise UserError("no such file")
    try:
        with Image.open(path, formats=("JPEG", "PNG", "BMP", "TIFF", "WEBP")) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()  # only this notices a file cut short
            ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError:
        raise UserError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise UserError("not a JPEG, PNG, BMP, TIFF or WebP image") from None
    except Exception as error:  # Pillow's decoders raise many types
        raise UserError(str(error)) from None
    if image.mode in ("F", "I"):
        raise UserError("signed or 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips these to white
        return Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8)).convert("RGB")
    return image if image.mode == "RGB" else image.convert("RGBA").convert("RGB")


def decode(path: Path, size: int) -> np.ndarray:
    """The file as uint8 [3, size, size]: resized without a crop, as in both papers."""
    image = open_image(path).resize((size, size), Image.Resampling.BILINEAR)
    return np.stack([np.asarray(band) for band in image.split()])


class Images:
    """The pixels of many files, all checked on construction: `bad` gives the fault of each unreadable one.

    The cache is a few shards. Each is named by a hash of its files' paths, sizes and times, and appears by rename.
    So jobs share the work without locks, a killed build goes on where it was, and a changed file is decoded anew.
    """

    def __init__(
        self,
        root: Path,
        names: list[str],
        size: int,
        cache_dir: Path | None = None,
        workers: int = 0,
        say: Callable[[str], None] = print,
    ) -> None:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is stricter
        self.root, self.names, self.size = root, names, size
        self.bad: dict[int, str] = {}
        self.digests = np.zeros(len(names), np.int64)  # of each file's bytes; 0 for an unreadable one
        self.shards: list[np.ndarray] = []
        self.shard_length = max(64, math.ceil(len(names) / 128))
        self.cached = np.zeros(len(names), bool)
        with ThreadPoolExecutor(max(1, workers)) as pool:
            if cache_dir is not None:
                self._open_cache(cache_dir, pool, say)
            unchecked = np.flatnonzero(~self.cached).tolist()
            if len(unchecked) > 1000:
                say(f"Checking {len(unchecked):,} image files")
            for index, (content, _) in zip(unchecked, self._decode_all(unchecked, pool), strict=True):
                self.digests[index] = content

    def _decode_all(self, indices: Sequence[int], pool: ThreadPoolExecutor) -> Iterator[tuple[int, np.ndarray]]:
        def attempt(index: int) -> tuple[int, np.ndarray]:
            path = self.root / self.names[index]
            try:
                pixels = decode(path, self.size)
            except UserError as error:
                self.bad[index] = str(error)
                return 0, np.zeros((3, self.size, self.size), np.uint8)
            self.bad.pop(index, None)
            return digest(path.read_bytes()), pixels

        for start in range(0, len(indices), 256):
            yield from pool.map(attempt, indices[start : start + 256])

    def _shard_name(self, span: range) -> str:
        key = hashlib.sha256(f"{self.root.resolve()} {self.size} {Image.__version__}".encode(errors="replace"))
        for name in self.names[span.start : span.stop]:
            try:
                stat = os.stat(os.path.join(self.root, name))
                key.update(os.fsencode(f"{name} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\n"))
            except (OSError, ValueError):
                key.update(os.fsencode(f"{name} missing\n"))
        return f"pixels-1-{key.hexdigest()[:32]}.u8"

    def _open_cache(self, cache_dir: Path, pool: ThreadPoolExecutor, say: Callable[[str], None]) -> None:
        """A shard holds its images' pixels, then their digests."""
        every, image_bytes = range(len(self.names)), 3 * self.size**2
        spans = [every[start : start + self.shard_length] for start in every[:: self.shard_length]]
        shards = {cache_dir / self._shard_name(span): span for span in spans}

        def whole(path: Path) -> bool:
            return path.exists() and path.stat().st_size == len(shards[path]) * (image_bytes + 8)

        if missing := [path for path in shards if not whole(path)]:
            cache_dir.mkdir(parents=True, exist_ok=True)
            count = sum(len(shards[path]) for path in missing)
            needed, free = count * image_bytes, shutil.disk_usage(cache_dir).free
            say(f"Cache: {count:,} images at {self.size} px take {needed / 1e9:.3g} GB in {cache_dir}")
            if needed > 0.9 * free:
                say(f"Warning: that does not fit in the {free / 1e9:.3g} GB free, so images are read from their files.")
                return
        for path in random.SystemRandom().sample(missing, len(missing)):  # each process in its own order
            if not whole(path):
                with replacing(path, uuid.uuid4().hex) as file:
                    digests = []
                    for content, pixels in self._decode_all(shards[path], pool):
                        digests.append(content)
                        file.write(pixels.tobytes())
                    file.write(np.array(digests, np.int64).tobytes())
        for path, span in shards.items():
            self.shards.append(np.asarray(np.memmap(path, np.uint8, "r", shape=(len(span), 3, self.size, self.size))))
            self.digests[span.start : span.stop] = np.fromfile(path, np.int64, offset=len(span) * image_bytes)
        self.cached = self.digests != 0

    def read(self, indices: Iterable[int]) -> np.ndarray:
        """uint8 [len(indices), 3, size, size]"""
        return np.stack([self._read_one(index) for index in indices])

    def _read_one(self, index: int) -> np.ndarray:
        if self.cached[index]:
            return self.shards[index // self.shard_length][index % self.shard_length]
        try:
            return decode(self.root / self.names[index], self.size)
        except UserError as error:
            raise UserError(f"{self.root / self.names[index]} can no longer be read: {error}.") from None

    def faults(self) -> list[str]:
        return [f"{self.names[index]}: {fault}" for index, fault in sorted(self.bad.items())]


@dataclass
class Side:
    """Some rows of `images`, with their class indices (-1 for no label)."""

    images: Images
    rows: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> "Side":
        return Side(self.images, self.rows[which], self.labels[which])

    def pixels(self) -> np.ndarray:
        return self.images.read(self.rows)

    def digests(self) -> np.ndarray:
        return self.images.digests[self.rows]


def _is_frame_of(name: str, groups: set[str]) -> bool:
    """Whether the name of a file, or of a folder above it, starts with one of the groups as a whole word."""
    return any(part[: gap.start()] in groups for part in name.split("/") for gap in re.finditer(r"[\W_]|$", part))


def open_sides(
    data: Data, args: argparse.Namespace, pretraining: bool, say: Callable[[str], None]
) -> tuple[dict[str, Side], list[str]]:
    """Check and cache all images. Returns the sides `train`, `val`, `test` and `pretrain`, and the skipped files."""
    cache_dir = None if args.no_cache else Path(args.cache_dir).expanduser()
    images = pool = Images(data.root, [r.filename for r in data.records], args.image_size, cache_dir, args.workers, say)
    skipped = images.faults()
    if pretraining and data.unlabeled:
        names = only_images(data.unlabeled, walk(data.unlabeled)[0])
        pool = Images(data.unlabeled, names, args.image_size, cache_dir, args.workers, say)
        skipped += pool.faults()
    if skipped:
        listing = f"{len(skipped):,} files cannot be read:\n  " + "\n  ".join(skipped)
        if not args.skip_bad:
            raise UserError(f"{listing}\nMend or remove them, or go on without them with --skip-bad.")
        say(f"Warning: skipped. {listing}")

    readable = [(row, record) for row, record in enumerate(data.records) if row not in images.bad]
    data.records = [record for _, record in readable]
    if data.classes:
        check_split(data, args.fold)
    index = {label: position for position, label in enumerate(data.classes)}
    sides = {}
    for side in SIDES:
        chosen = [(row, index[r.label]) for row, r in readable if r.split == side and r.labeled]
        sides[side] = Side(images, *np.array(chosen, np.int64).reshape(-1, 2).T)

    rows = [row for row, record in readable if record.split == "train" and pretraining]
    if pool is not images:
        held_out = {int(images.digests[row]) for row, record in readable if record.split != "train"}
        videos = {record.group for _, record in readable if record.split != "train"} - {""}
        videos |= {video for group, video in data.videos if group in videos}
        rows = [
            row
            for row, (name, content) in enumerate(zip(pool.names, pool.digests.tolist(), strict=True))
            if content and content not in held_out and not _is_frame_of(f"{pool.root.name}/{name}", videos)
        ]
        dropped = len(pool.names) - len(pool.bad) - len(rows)
        say(f"Pretraining on {len(rows):,} images in {pool.root}; dropped {dropped:,} as validation or test material")
    elif pretraining:
        say(f"Pretraining on the {len(rows):,} images of the training side")
    sides["pretrain"] = Side(pool, np.array(rows, np.int64), np.full(len(rows), -1))
    return sides, skipped


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    show = parser.add_subparsers(required=True).add_parser("show", help="what is recognised, per class and side")
    show.add_argument("path", nargs="?", help="the same as --data")
    show.add_argument("--out", type=Path, help="write the split as a split.csv")
    add_data_flags(show)
    args = parser.parse_args(argv)
    args.data = args.path or args.data
    try:
        if args.out and args.data and args.out.resolve() == Path(args.data).resolve():
            raise UserError("--out would overwrite the label table. Give another file.")
        data = load(args)
        print(describe(data, args.fold))
        if data.unlabeled:
            print(f"Unlabelled images for pretraining: {data.unlabeled}")
        if args.out:
            write_split(args.out, data)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
