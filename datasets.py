"""Find labelled endoscopy images, split them without leaks, and serve their pixels as uint8.

Reads class folders, label tables, HyperKvasir, Kvasir-Capsule and RLE; with no data, it draws a demo set.

    python datasets.py show PATH [--fold 1] [--out split.csv]
"""

import argparse
import codecs
import copy
import csv
import functools
import hashlib
import io
import itertools
import json
import math
import os
import posixpath
import random
import re
import shlex
import shutil
import sys
import unicodedata
import uuid
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, NamedTuple, Self, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageDraw

T = TypeVar("T")
VERSION = "0.5.0"  # as in pyproject.toml, which a copied script does not have beside it
STOCK_SCRIPTS = ("cmixup_simsiam", "vit_pool_capsule", "baselines")
FOLDS = 5
BLOCK_FRAMES = 100  # on real capsule frames, blocks of about this length scored within a point of whole groups
FEWEST_BLOCKS = 10  # of a class, so that each fold has some to test and to validate on
BLOCKS = "blocks of consecutive frames"  # as Data.grouped_by
READING_FLAGS = ("layout", "image_root", "filename_column", "label_column", "label_columns", "group_column")
FINDING_FLAGS = {"data", "more_data", "image_root", "unlabeled", "boxes", "split", "mask", "allow_leaks", "skip_bad"}
SIDES = ("left", "top", "right", "bottom")
NO_FLAGS = argparse.Namespace(**dict.fromkeys(READING_FLAGS))
SPLITS = ("train", "val", "test")
FROM_VIDEOS = "To train on videos or DICOM, first write their frames with evaluate.py frames."
FRAMES_RECORD = "frames.json"  # of evaluate.py frames: the folder that holds it is one examination
OWN_SPLITS = (None, "group", "random", "none")  # any other --split is the path of a table or of a run
SEEN = ("seen", "seen_groups")  # digests of the files, and of the groups, that weights have learned from
MAX_CLASSES = 500
MAX_PIXELS = 64_000_000
MAX_TABLE_BYTES = 2**30
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp")
OTHER_IMAGE_SUFFIXES = (".avif", ".dcm", ".gif", ".heic", ".jp2", ".pgm", ".ppm")
READABLE = "JPEG, PNG, BMP, TIFF or WebP image (for DICOM, see docs/reference/dicom.md)"
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".rar", ".7z")
SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test", "holdout": "test"}
SPLIT_NAMES |= dict.fromkeys(("val", "valid", "validate", "validation"), "val")
CAPSULE_FRAME = re.compile(r"([0-9a-f]{16})_\d+\.\w+")
CAPSULE_LANDMARKS = {"Ampulla of Vater", "Ileocecal valve", "Pylorus"}
CAPSULE_CLASSES = {*CAPSULE_LANDMARKS, "Normal clean mucosa", "Reduced Mucosal View", "Foreign Body", "Polyp", "Ulcer"}
CAPSULE_CLASSES |= {"Angiectasia", "Blood - fresh", "Blood - hematin", "Erosion", "Erythema", "Lymphangiectasia"}
BETWEEN_GRADES = {f"ulcerative-colitis-grade-{grade}-{grade + 1}" for grade in range(3)}
DROPPED_BY_PAPER = {
    "Kvasir-Capsule": CAPSULE_LANDMARKS,
    "HyperKvasir": {"ileum", "hemorrhoids", "barretts", "barretts-short-segment", *BETWEEN_GRADES},
}


class UserError(Exception):
    """A fault of use or input. Its text gives the cause and the way out; commands show it without a traceback."""


class MissingColumns(UserError):
    """A table has no header with the columns that it needs."""


@dataclass(frozen=True)
class Notice:
    """A warning as data. Only `names` may name a file, a patient or a video, so that a page can leave them out."""

    kind: str  # what programs go by, as the wording may change
    text: str  # with no full stop at its end; `{count}` stands for the count
    names: tuple[str, ...] = ()  # the first few of what is counted
    count: int = 0

    @staticmethod
    def about(kind: str, text: str, names: Collection[str], most: int = 8) -> "Notice":
        return Notice(kind, text, tuple(sorted(names)[:most]), len(names))

    def __str__(self) -> str:
        more = f" and {self.count - len(self.names):,} more" if self.count > len(self.names) else ""
        listed = f": {', '.join(self.names)}{more}" if self.names else ""
        return f"{self.text.replace('{count}', f'{self.count:,}')}{listed}."


@dataclass(slots=True)
class Record:
    filename: str  # relative to Data.root
    label: str
    group: str = ""
    split: str = ""
    labeled: bool = True  # False where --label-fraction withholds the label


class Box(NamedTuple):
    label: str
    sides: tuple[float, ...]  # SIDES, as fractions of what --crop keeps of the image


@dataclass
class Data:
    root: Path = Path()
    kind: str = ""  # "class folders", "label table", "unlabelled images", "demo" or a published dataset's name
    records: list[Record] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    unlabeled: Path | None = None
    boxes: dict[str, list[Box]] = field(default_factory=dict)  # by the file's name
    split: str = "given"  # "group", "random", "none", "given" or the path of a split table
    folds: int | None = None  # how many folds the split has, where that is known
    given_splits: set[str] = field(default_factory=set)  # those that came with the data, and were not drawn
    added: set[str] | None = None  # with --split RUN, the files that are new since that run
    unused_columns: list[str] = field(default_factory=list)
    grouped_by: str = ""  # where the groups come from: a column's name, or a part of the paths
    identities: dict[str, dict[str, str]] = field(default_factory=dict)  # the other ids: [column][filename]
    skipped: list[str] = field(default_factory=list)  # unreadable files, each with its fault
    copies: dict[str, str] = field(default_factory=dict)  # the files left out as copies, each with the one that stays
    fingerprints: dict[str, int] = field(default_factory=dict)  # of the images in use
    seen: dict[str, np.ndarray] = field(default_factory=lambda: dict.fromkeys(SEEN, np.zeros(0, np.int64)))
    begun: dict[str, Any] = field(default_factory=dict)  # the config of a run that is resumed
    is_finished: bool = False  # whether that run has ended
    is_strict: bool = True  # False for a run that has already accepted its images: see `open_image`

    @property
    def notes(self) -> list[str]:
        return [str(notice) for notice in self.notices]

    def warn(self, kind: str, text: str, names: Collection[str] | None = None, most: int = 8) -> None:
        """Add a notice, unless it is about names and there are none."""
        if names is None or names:
            self.notices.append(Notice.about(kind, text, names or (), most))

    def subset(self, name: str) -> list[Record]:
        return [record for record in self.records if record.split == name and record.labeled]


class HelpFormatter(argparse.ArgumentDefaultsHelpFormatter, argparse.RawDescriptionHelpFormatter):
    """Shows the defaults, and the docstring as written."""


class Once(argparse.Action):
    """For a flag that names an input: argparse would drop the first of two in silence."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, value: Any, flag: str | None = None) -> None:
        before = getattr(namespace, self.dest)
        if isinstance(before, str | Path) and before not in (self.default, value):
            parser.error(f"{flag} is given twice, and takes one: join {before} and {value} first")
        setattr(namespace, self.dest, value)


class DataFlag(argparse.Action):
    """The first --data is `data`, and any others are `more_data`. Once typed, they replace all of a resumed run's."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, value: Any, flag: str | None = None) -> None:
        if namespace.data is self.default or not isinstance(namespace.data, str):
            namespace.data = value
            namespace.more_data = []
        elif value != namespace.data:
            namespace.more_data.append(value)


def number(kind: type, low: float, high: float = sys.maxsize) -> Callable[[str], Any]:
    """An argparse type for a number from `low` to `high`."""

    def number(text: str) -> Any:
        if not low <= kind(text) <= high:
            limits = f"at least {low}" if high == sys.maxsize else f"from {low} to {high}"
            raise argparse.ArgumentTypeError(f"must be {limits}, not {text}")
        return kind(text)

    return number


def counts(text: str) -> list[int]:
    """An argparse type for `2,6,4`."""
    return [number(int, 1)(part) for part in text.split(",")]


def crop_box(text: str) -> list[float]:
    left, top, right, bottom = box = [float(part) for part in text.split(",")]
    if not (0 <= left < right <= 1 and 0 <= top < bottom <= 1):
        raise argparse.ArgumentTypeError("must be left,top,right,bottom as fractions, such as 0.35,0,1,1")
    return box


def add_reading_flags(add: Callable[..., Any]) -> None:
    """The flags that `find` takes."""
    add("--layout", metavar="PATTERN", help='how to read the paths of the files, such as "{label}/{group}/*"')
    add("--filename-column", help="the table's column of file names, if not filename")
    add("--label-column", help="the table's column of classes, if not label or class")
    add("--label-columns", metavar="A,B,C", help="the table's 0/1 columns, one for each class; no 1 means normal")
    add("--group-column", help="the table's patient, case or video column; by default found by its name")
    add("--image-root", metavar="DIR", help="where a table's file names start from; by default its own folder")


def add_data_flags(parser: argparse.ArgumentParser, all_folds: bool = False) -> None:
    def fold(text: str) -> int | str:
        return text if all_folds and text == "all" else number(int, 0)(text)

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cleanendo"
    add = parser.add_argument_group("data").add_argument
    parser.set_defaults(more_data=[])
    add("--data", action=DataFlag, help="class folders, a published dataset or a table; repeat it to join several")
    add_reading_flags(add)
    add("--boxes", action=Once, metavar="TABLE", help="boxes around lesions, for baselines.py --preset locate")
    add("--classes", help="paper, all, or a,b,c; by default the papers' subset on their datasets, else all")
    add("--per-group", type=number(int, 1), metavar="N", help="keep at most N images of a class from each group")
    add("--split", help="group, random, none, a run, a split.csv or an official split; by default group or blocks")
    add("--allow-leaks", action="store_true", help="keep a given split that has a group or a copy on both sides")
    add("--fold", type=fold, default=0, help="which fold is the test set" + "; all takes each in turn" * all_folds)
    add("--split-seed", type=number(int, 0), default=0, help="decides the folds, validation and kept labels")
    add("--val-fraction", type=number(float, 0, 0.9), default=0.1, help="share of the training split for validation")
    add("--label-fraction", type=number(float, 1e-6, 1), default=1.0, help="share of the labels kept, per class")
    add("--crop", type=crop_box, metavar="L,T,R,B", help="the part of each image to keep, as fractions")
    add("--mask", metavar="circle|FILE", help="black out all but a centred circle, or where the file is black")
    add("--skip-bad", action="store_true", help="go on without unreadable files")
    add("--cache-dir", default=str(cache), help="where decoded images are kept")
    add("--no-cache", action="store_true", help="decode the files every time")


def some(names: Iterable[str], most: int = 8) -> str:
    """Names for a message: the first few, and how many more."""
    names = sorted(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def shell_word(text: str) -> str:
    """Quoted for a command that is to be pasted. Windows' cmd knows only double quotes."""
    return f'"{text}"' if sys.platform == "win32" else shlex.quote(text)


def composed(name: str) -> str:
    """A Mac writes accents and Hangul in pieces (NFD), and a keyboard whole (NFC). This makes them agree."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    return composed(name).casefold()


def loose(name: str) -> str:
    """A name without its case, spaces and punctuation: `Blood - fresh` and `blood_fresh` agree."""
    return re.sub(r"[\W_]", "", folded(name))


def sounds_normal(name: str) -> bool:
    """Whether a class has the word "normal" in its name, and does not deny it."""
    words = " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    return "normal" in words.split() and not re.search(r"\b(non|not)\b|\b(ab|no|sub|un) normal\b", words)


def digest(content: bytes) -> int:
    """A 63-bit hash that is never 0, and is the same on every machine."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 1 or 1


def origin_mark(original: int) -> bytes:
    """Appended to a copy of an image that has lost its metadata, so that leak checks take it for the original."""
    return b"cleanendo-origin:%016x" % original


def file_digest(content: bytes) -> int:
    """What leak checks know an image file by."""
    mark = re.search(rb"cleanendo-origin:([0-7][0-9a-f]{15})\Z", content[-64:])
    return int(mark[1], 16) if mark else digest(content)


@contextmanager
def replacing(path: Path, partial: str = "partial") -> Iterator[BinaryIO]:
    """Write a file by rename: whatever happens meanwhile, `path` is either as it was or complete."""
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the name of a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{partial}")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        error.filename = error.filename or str(path)  # a full disk names no file
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return json.loads(path.read_text("utf-8")) if path.is_file() else {}
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}).") from None


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


# ---- Identity: which columns and path parts name a patient, a case or a video

IDENTITY_WORDS = (  # from the widest kind to the narrowest: a patient has cases, and a case has videos
    ("patient", "subject", "participant", "person", "mrn", "hospitalnumber", "pseudo", "subj", "sub", "pat", "pt", "p"),
    ("case", "examination", "exam", "study", "procedure", "session", "visit", "accession", "c"),
    ("video", "clip", "recording", "sequence", "lesion", "vid", "seq", "v"),
)
# These name an id only with "id" after them. Alone, a column such as `visit` or `lesion` holds a count or a kind.
NEED_ID = {"study", "procedure", "session", "visit", "sequence", "seq", "lesion", "sub", "p", "c", "v"}
AFFIXES = "u*id|instance|identifier|no|nr|num|number|code|name|key|index|idx|file|path|hash|source|study|deid"
AFFIXES += "|anon(ymous|ymi[sz]ed)?|pseudo(nym)?|s"
IDS_IN_PATHS = [  # for each kind
    re.compile(rf"(?i)(?<![a-z])({words})[ _-]?(id[ _-]?)?(?P<number>\d+)")
    for words in (r"patient|subject|subj|pat|(?<![^/])p(?=[ _-]?\d+[/ _-])", "case|exam", "video|clip")
]
PATHS = "the file paths"  # their key in Data.identities
NO_VALUE = re.compile(r"(?i)|n/?a|n\.a\.?|nan|<na>|null|#n/a|#[a-z/0]+[!?]|\?+")  # as tools write a blank
NO_LABEL = re.compile("nolabels?|(un|not)(labell?ed|annotated)")  # labelling tools' placeholders, by `loose`
NO_ID = re.compile(rf"{NO_VALUE.pattern}|none|unknown|missing|-+")  # these can be classes, but not patients


# A review page's download lists frames/<8 hex>_<frame>.jpg, in the group "<the examination's name> <6 hex>".
REVIEWED_FRAME = re.compile(r"(?<![^/])[0-9a-f]{8}_\d{6,}\.\w+$")
REVIEWED_GROUP = re.compile(r"(.+) [0-9a-f]{6}")
GENERIC_NAME = re.compile(  # many examinations are called so, and only the six digits tell them apart
    "(frame|image|img|picture|still|video|movie|clip|recording|capsule|exam|examination|data|export|input|output|out"
    "|prediction|score|result)s?"
)


def identity_kind(column: str) -> int | None:
    """The place in IDENTITY_WORDS of what a column of this name holds, if it holds ids."""
    for kind, words in enumerate(IDENTITY_WORDS):
        for word in words:
            pattern = f"{word}(instance)?u*ids?" if word in NEED_ID else f"({AFFIXES})*{word}({AFFIXES})*"
            if re.fullmatch(pattern, loose(column)[:60]):
                return kind
    return None


def id_key(text: str) -> tuple[str | int, ...]:
    """An id as its words and numbers. `1`, `01` and `1.0` agree, and so do `p17`, `P-017` and `p17.mp4`."""
    text = re.sub(r"\.(mp4|m4v|avi|mpe?g|mkv|mov|webm|wmv)$", "", unicodedata.normalize("NFKC", text).casefold())
    if re.fullmatch(r"\d+([.,]0{1,2}|\.0+|([.,]\d+)?e\+\d\d)", text):
        text = f"{float(text.replace(',', '.')):.0f}" if "e" in text else re.split("[.,]", text)[0]
    elif re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        text = text.replace(",", "")
    parts = re.findall(r"\d{1,99}|^-|-$|[^\d\s_.,:;/\\#()-]+", text)
    return tuple(int(part) if part.isdecimal() else part for part in parts) or (text,)


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> Collection[list[T]]:
    """The items that share each key, in their order."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()


def _spellings(names: Iterable[str], key: Callable[[str], Any]) -> Collection[list[str]]:
    return grouped(sorted(set(names), key=lambda name: (len(name), name)), key)


def plain_group(filename: str, group: str) -> str:
    """`patient-01` for a review page's `patient-01 400e6b`. Any other group, and `frames 400e6b`, stays as it is."""
    match = REVIEWED_GROUP.fullmatch(group)
    if match and REVIEWED_FRAME.search(filename) and not GENERIC_NAME.fullmatch(loose(match[1])):
        return match[1]
    return group


def group_names(records: Iterable[Record]) -> set[str]:
    """The records' groups, both as written and by their plain names."""
    return {name for r in records for name in (r.group, plain_group(r.filename, r.group))} - {""}


def _join_reviews(
    data: Data, groups: list[str], other_ids: Iterable[list[str]], added: Collection[str] = ()
) -> list[str]:
    """Put a review's rows, and those of the `added` groups, into the group that has their name among its ids."""
    names = [plain_group(record.filename, group) for record, group in zip(data.records, groups, strict=True)]
    reviews = {group: name for group, name in zip(groups, names, strict=True) if name != group or group in added}
    if not reviews:
        return groups
    owners = {}
    for ids in (*other_ids, groups):  # the groups come last, so that they prevail
        ambiguous = set(map(id_key, spanning(ids, groups)))
        for name, group in sorted(set(zip(ids, groups, strict=True))):
            if name and group not in reviews and id_key(name) not in ambiguous:
                owners[id_key(name)] = group
    joined: dict[str, str] = {}
    for alike in _spellings(reviews, lambda group: id_key(reviews[group])):
        name = reviews[alike[0]]
        if id_key(name) in owners or len(alike) > 1:
            joined |= dict.fromkeys(alike, owners.get(id_key(name), name))
        if len(alike) > 1:
            data.warn("joined_reviews", "Reviews of examinations with the same name count as one group", alike)
    return [joined.get(group, group) for group in groups]


def set_groups(data: Data, source: str, ids: list[str]) -> None:
    """Give each record its group, in the one spelling that stands for that id. Earlier groups are still checked."""
    if data.grouped_by:
        data.identities[data.grouped_by] = {record.filename: record.group for record in data.records}
    spellings = _spellings(ids, id_key)
    merged = [" = ".join(names) for names in spellings if len(names) > 1]
    data.warn("merged_ids", "Ids that differ only in how they are written count as one", merged, 3)
    data.grouped_by = source
    standard = {name: names[0] for names in spellings for name in names}
    for record, name in zip(data.records, ids, strict=True):
        record.group = standard[name]


def spanning(ids: Iterable[str], groups: Iterable[str]) -> set[str]:
    """The ids that occur in more than one group."""
    pairs = {(id_key(name), id_key(group)): name for name, group in sorted(set(zip(ids, groups, strict=True))) if name}
    counts = Counter(key for key, _ in pairs)
    return set({key: name for (key, _), name in pairs.items() if counts[key] > 1}.values())


def joined(groups: list[str], ids: list[str]) -> list[str]:
    """Each row's group, where groups that share an id have become one, under the first of their names."""
    leaders: dict[str, str] = {}

    def leader(group: str) -> str:
        while group in leaders:
            group = leaders[group]
        return group

    for sharing in grouped({pair for pair in zip(ids, groups, strict=True) if pair[0]}, lambda pair: id_key(pair[0])):
        first, *others = sorted({leader(group) for _, group in sharing})
        leaders |= dict.fromkeys(others, first)
    return list(map(leader, groups))


def _is_counter(ids: list[str], groups: list[str]) -> bool:
    """Whether it counts each patient's videos from 1, and so names nobody: then most of the groups share an id."""
    pairs = {pair for pair in zip(ids, groups, strict=True) if pair[0]}
    half = len({group for _, group in pairs}) / 2
    spread = Counter(name for name, _ in pairs)
    return any(count > half and count > (1 if name == "1" else 2) for name, count in spread.items())


def _has_lost_digits(name: str) -> bool:
    """A spreadsheet shows 202101004017 as 2.02101E+11, and saves what it shows."""
    match = re.fullmatch(r"(?i)\d[.,]?(\d*)e\+(\d\d)", name)
    return match is not None and len(match[1]) < int(match[2])


def id_columns(path: Path, header: list[str], chosen: str | None) -> dict[str, str]:
    """The name of each column that holds ids, by its key."""
    columns = {column_key(name): name for name in header if name}
    if chosen and column_key(chosen) not in columns:
        raise MissingColumns(f"{path} has no column {chosen!r} for --group-column, only {some(columns.values(), 20)}.")
    named = ("group", column_key(chosen or "group"))
    is_id = {key: identity_kind(name) is not None and not key.startswith("p_") for key, name in columns.items()}
    return {key: name for key, name in columns.items() if key in named or is_id[key]}


def _group_column(ids: dict[str, list[str]], kinds: dict[str, int], chosen: str | None) -> str:
    """--group-column, or `group`. Else `patient_id` or `video_id`, unless a wider kind of id spans its groups."""
    by_key = {column_key(name): name for name in ids}
    if chosen or any(ids.get(by_key.get("group", ""), ())):  # the split.csv of data without groups has it blank
        return by_key[column_key(chosen or "group")]
    column = by_key.get("patientid") or by_key.get("videoid", "")
    for name in sorted(kinds, key=lambda name: (-kinds[name], name)):
        is_wider = not column or (kinds[name] < kinds[column] and spanning(ids[name], ids[column]))
        if is_wider and 0 < len(set(ids[name]) - {""}) < len(ids[name]) and (kinds[name] == 0 or all(ids[name])):
            column = name
    return column


def group_rows(data: Data, path: Path, columns: dict[str, list[str]], lines: list[int], chosen: str | None) -> None:
    """Take the records' groups from one column of ids. Unless a flag chose it, the other ids join the groups."""
    written = set[str]().union(*columns.values())
    missing = set(filter(NO_ID.fullmatch, written))
    ids = {name: ["" if cell in missing else cell for cell in cells] for name, cells in columns.items()}
    kinds = {name: kind for name in ids if (kind := identity_kind(name)) is not None}
    column = _group_column(ids, kinds, chosen)
    groups = ids.get(column, [""] * len(lines))
    if blank := [line for line, cell in zip(lines, groups, strict=True) if column and not cell]:
        cause = f"{path}, line {blank[0]}: the group is blank, or marked as missing ({len(blank):,} in all)"
        raise UserError(f"{cause}. Give each row its {column}, or name another column with --group-column.")
    groups = _join_reviews(data, groups, [cells for name, cells in ids.items() if name != column])
    check_spelling("Groups", set(map(composed, groups)))
    text = "{count} ids have lost digits in a spreadsheet, so several may have become one. Save them as text"
    data.warn("rounded_ids", text, set(filter(_has_lost_digits, written)), 3)
    set_groups(data, column, groups)
    for name, kind in kinds.items():
        groups = [record.group for record in data.records]
        if name == column or (kind > kinds.get(column, 0) and _is_counter(ids[name], groups)):
            continue
        data.identities[name] = {record.filename: cell for record, cell in zip(data.records, ids[name], strict=True)}
        if column and not chosen:
            join_groups(data, ids[name])


def join_groups(data: Data, ids: list[str]) -> None:
    """Make one group of those that share an id, such as two patients with one video. Their own names are kept too."""
    groups = [record.group for record in data.records]
    if (merged := joined(groups, ids)) != groups:
        data.identities.setdefault(data.grouped_by, {record.filename: record.group for record in data.records})
        for record, group in zip(data.records, merged, strict=True):
            record.group = group


def ids_in(data: Data, *splits: str) -> dict[str, set[str]]:
    """The ids in these splits, for the groups and for every other column or path part that names someone."""
    records = [record for record in data.records if record.split in splits]
    others = {name: {ids.get(r.filename, "") for r in records} - {""} for name, ids in data.identities.items()}
    return {data.grouped_by: {plain_group(r.filename, r.group) for r in records} - {""}} | others


def shared_ids(data: Data) -> list[Notice]:
    notices = []
    for split, words, learning in (("test", "test", ["train", "val"]), ("val", "validation", ["train"])):
        learned = {name: set(map(id_key, ids)) for name, ids in ids_in(data, *learning).items()}
        for name, ids in ids_in(data, split).items():
            what = "groups" if name == data.grouped_by else f"ids in {name}"
            shared = [spellings[0] for spellings in _spellings(ids, id_key) if id_key(spellings[0]) in learned[name]]
            text = f"{{count}} {what} are in both the training and the {words} split"
            if shared:
                notices.append(Notice.about(f"shared_with_{split}", text, shared))
    return notices


def _path_words(text: str) -> list[list[tuple[str | int, ...]]]:
    """Each word's letters and numbers, at any of which an id may end. A hash is one piece."""
    words = [(word, id_key(word)) for word in re.findall(r"[^\s_.,:;#()-]+", text)]
    return [
        [key] if re.fullmatch(r"[0-9a-f]{8,}", word) else [(part,) for part in key if part not in ("id", "no")]
        for word, key in words
    ]


def folder_digests(path: Path) -> list[int]:
    """Of the ids with which the names of the folders above it may begin. They tell whose it is, and hold no name."""
    names = [_path_words(folder.name) for folder in Path(os.path.abspath(path)).parents]
    return [_key_digest(key) for words in names for key in itertools.accumulate(itertools.chain(*words))]


def _key_digest(key: tuple[str | int, ...]) -> int:
    return digest(ascii(key).encode())


def _held_out_keys(data: Data) -> set[tuple[str | int, ...]]:
    """The validation and test ids, more loosely than in the split: `p17`, `17` and `patient_17` are taken for one."""
    keys: set[tuple[str | int, ...]] = set()
    for column, ids in ids_in(data, "val", "test").items():
        kind = identity_kind(column)
        for name in ids:
            key = tuple(part for part in id_key(re.split(r"[/\\](?=.*\.)", name)[-1]) if part not in ("id", "no"))
            keys.add(key)
            for place, words in enumerate(IDENTITY_WORDS if 0 < len(key) <= 2 and isinstance(key[-1], int) else ()):
                if key[0] in words or (len(key) == 1 and kind in (place, None)):
                    keys |= {key[-1:], *((word, key[-1]) for word in words)}
    return keys


def held_out_filter(data: Data) -> Callable[[str], bool]:
    """Whether an unlabelled file's path names a validation or test patient, case or video.

    A short bare number counts only at the start of a name, and never as a whole file name, which numbers a frame.
    """
    leading = _held_out_keys(data)
    anywhere = {key for key in leading if any(part >= 10**6 if isinstance(part, int) else key[1:] for part in key)}

    def names_one(path: str) -> bool:
        parts = posixpath.splitext(path)[0].split("/")
        for place, part in enumerate(parts, 1):
            words = _path_words(part)
            numbers_a_frame = place == len(parts) and part.isdecimal()
            for start in range(len(words)):
                runs = itertools.accumulate(piece for word in words[start:] for piece in word)
                if not (anywhere if start or numbers_a_frame else leading).isdisjoint(runs):
                    return True
        return False

    return names_one if leading else lambda path: False


def group_digests(groups: Iterable[str]) -> np.ndarray:
    """For a model to recognise the groups that it has learned from, without holding their names."""
    return np.array([_key_digest(id_key(group)) for group in groups], np.int64)


# ---- Tables

OTHER_HEADERS = {
    "filename": ("file", "filepath", "path", "image", "imagename", "imagefile", "imagepath"),
    "label": ("class", "classname", "classlabel"),
}


def _header_keys(header: list[str], chosen: dict[str, str | None]) -> list[str]:
    """The key of each column. `chosen` says which column a flag has named as the filename or the label."""
    keys = [column_key(cell) for cell in header]
    for role, others in OTHER_HEADERS.items():
        wanted = [column_key(chosen.get(role) or role)]
        if not chosen.get(role) and role not in keys and sum(key in others for key in keys) == 1:
            wanted = list(others)
        keys = [role if key in wanted else "" if key == role else key for key in keys]
    return keys


def read_table(
    path: Path, *required: str, **chosen: str | None
) -> tuple[list[str], Iterator[tuple[int, dict[str, str]]]]:
    """The header as written, and each row's line number and cells. Cells are keyed by `column_key`."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_TABLE_BYTES >> 30} GiB for a table. Remove unused columns.")
    try:
        (content := path.read_bytes()).decode()
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text. If it is a table, save it as "CSV UTF-8".') from None
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig")  # a StringIO would take four bytes a character
    needed = {*required, *(role for role, name in chosen.items() if name)}
    widest = [""]
    for start, line in enumerate(itertools.islice(text, 100), 1):
        for separator in ",;\t|":
            header = [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator))]
            keys = _header_keys(header, chosen)
            if needed <= set(keys):
                return header, _table_rows(path, text, separator, header, keys, start)
            widest = max(widest, header, key=lambda cells: sum(map(bool, cells)))
    names = " and ".join(chosen.get(role) or role for role in sorted(needed))
    message = f"{path} needs a header row with the columns {names}, but seems to have {', '.join(widest)[:200]!r}."
    if flags := " and ".join(f"--{role}-column" for role in chosen):
        message += f" Name other columns with {flags}. `evaluate.py audit` may know the flags for this table."
    raise MissingColumns(message)


def column_key(name: str) -> str:
    """`File Name` and `filename` are one column. A probability column keeps its class's spelling."""
    return "p_" + name[2:].strip() if name[:2].lower() in ("p_", "p ") else loose(name)


def _row_type(path: Path, keys: list[str]) -> type[dict]:
    """A title may stand twice, as in REDCap's exports. That is an error only if its column is read."""
    twice = {key for key, count in Counter(keys).items() if key and count > 1}

    class Row(dict):
        def __getitem__(self, key: str) -> str:
            if key in twice:
                raise UserError(f"{path} has more than one column named {key}. Keep one.")
            return super().__getitem__(key)

        def get(self, key: str, default: Any = None) -> Any:
            return self[key] if key in twice else super().get(key, default)

    return Row if twice else dict


def _table_rows(
    path: Path, text: Iterable[str], separator: str, header: list[str], keys: list[str], start: int
) -> Iterator[tuple[int, dict[str, str]]]:
    reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
    titles = list(map(loose, header))
    row_type = _row_type(path, keys)
    try:
        for row in reader:
            cells = [*map(str.strip, row), *[""] * (len(keys) - len(row))]
            whole = "".join(cells)  # which is far quicker to search than each cell
            if not whole or all(map(str.__eq__, titles, map(loose, cells))):
                continue  # an empty row, or the header again
            if any(cells[len(keys) :]):
                raise csv.Error(f"more cells than the header has. Put quotes round cells that hold {separator!r}")
            if "\n" in whole and any("\n" in cell and cell.count(separator) >= len(keys) - 1 > 0 for cell in cells):
                raise csv.Error("a quotation mark opened further up swallows whole rows. Close or remove it")
            if "'" in whole:
                cells = [cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell for cell in cells]
            yield start + reader.line_num, row_type(zip(keys, cells, strict=False))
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


def add_overwrite(add: Callable[..., Any]) -> None:
    add("--overwrite", action="store_true", help="replace a table or a model that exists")


def refuse_overwriting(path: Path, overwrite: bool) -> None:
    """The one rule of all commands for a table or a model, as someone may have put work into it."""
    if path.is_file() and path.stat().st_size and not overwrite:
        raise UserError(f"{path} exists. Give another name, or replace it with --overwrite.")


def write_split(path: Path, data: Data) -> None:
    rows = ((r.filename, r.label, r.group, r.split) for r in data.records if r.labeled)
    write_table(path, ("filename", "label", "group", "split"), rows)


def read_own_split(path: Path) -> list[Record]:
    """A run's split.csv, exactly as `write_split` wrote it."""
    rows = read_table(path, "filename", "label", "group", "split")[1]
    return [Record(row["filename"], row["label"], row["group"], row["split"]) for _, row in rows]


def write_predictions(path: Path, data: Data, split: str, probabilities: np.ndarray) -> None:
    rows = (
        [record.filename, record.label, record.group, data.classes[p.argmax()], *p.tolist()]
        for record, p in zip(data.subset(split), probabilities, strict=True)
    )
    write_table(path, ["filename", "label", "group", "predicted", *(f"p_{name}" for name in data.classes)], rows)


def clean_filename(cell: str) -> str:
    return posixpath.normpath(cell.replace("\\", "/"))


def as_on_disk(root: Path, name: str) -> str:
    """A table's file name, with each part in the form of Unicode that it has on the disk."""
    if name.isascii() or os.path.exists(root / name):
        return name
    forms = [{composed(part), unicodedata.normalize("NFD", part)} for part in name.split("/")]
    return min(filter(lambda path: os.path.exists(root / path), map("/".join, itertools.product(*forms))), default=name)


def config_beside(table: Path) -> dict[str, Any]:
    """The config of the run whose own table this is; empty for any other table."""
    with suppress(OSError, UserError):
        config = read_json(table.with_name("config.json"))
        if table.name in ("split.csv", "predictions.csv", "val_predictions.csv") and "data_root" in config:
            return config
    return {}


@functools.cache
def split_named(name: str) -> str:
    """The split that a name such as `valid`, `test_set` or `train_and_validation_sets` gives, or nothing."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    splits = {SPLIT_NAMES.get(re.sub(r"(?<=train)val$|(data)?sets?$", "", word)) for word in words} - {None}
    if not {"not", "non"}.isdisjoint(words):
        return ""
    if splits == {"train", "val"}:
        return "train"
    return str(*splits) if len(splits) == 1 else ""


MARK = re.compile(r"(?i)[01]([.,]0+)?(e\+0+)?|true|false")  # a cell of a 0/1 column, as tools write it


def _keep_the_rarest(data: Data, columns: Iterable[str]) -> None:
    """Give each row the rarest of its classes. On entry, a label lists the row's columns that hold a 1, one a line."""
    counts = Counter(record.label for record in data.records)
    totals = Counter(name for record in data.records for name in record.label.splitlines())
    normal = next((name for name in totals if loose(name) == "normal"), "normal")
    rarest = {label: min(sorted(label.splitlines()), key=totals.__getitem__, default=normal) for label in counts}
    data.warn("empty_columns", "No row has a 1 in these of --label-columns", set(columns) - totals.keys())
    text = "{count} rows have a 1 in several of --label-columns, and get the rarest of those classes"
    data.warn("several_labels", text, [record.filename for record in data.records if "\n" in record.label], 3)
    for record in data.records:
        record.label = rarest[record.label]


def _label_by_rarest_box(data: Data) -> None:
    """A table with a row for each box may give one file several classes."""
    totals = Counter(label for _, label in {(record.filename, record.label) for record in data.records})
    for rows in grouped(data.records, lambda record: record.filename):
        rarest = min(sorted(record.label for record in rows), key=totals.__getitem__)
        for record in rows:
            record.label = rarest


def _note_unlabeled(data: Data, files: list[str]) -> None:
    data.warn("no_label", "Left out {count} images that are marked as having no label", files, 3)


def _image_root(table: Path, flags: argparse.Namespace) -> Path:
    return Path(flags.image_root or config_beside(table).get("data_root", table.parent)).expanduser().absolute()


def read_label_table(path: Path, flags: argparse.Namespace, layout: str = "") -> Data:
    if flags.group_column and "{group}" in layout:
        raise UserError("--group-column and --layout both give the groups. Keep one.")
    marks = {column_key(name.strip()): name.strip() for name in (flags.label_columns or "").split(",") if name.strip()}
    has_label = not marks and "{label}" not in layout
    chosen = {"filename": flags.filename_column} | ({"label": flags.label_column} if has_label else {})
    header, rows = read_table(path, *chosen, **chosen)
    keys = _header_keys(header, chosen)
    if unknown := [name for key, name in marks.items() if key not in keys]:
        raise MissingColumns(f"--label-columns names {some(unknown)}, but {path} has {some(filter(None, header), 50)}.")
    if flags.label_column and not has_label:
        raise UserError("Give the labels one way: --label-column, --label-columns or --layout.")

    @functools.cache
    def marked(cells: tuple[str, ...]) -> str | None:
        names = [name for name, cell in zip(marks.values(), cells, strict=True) if cell[:1] in "1tT"]
        return "\n".join(names) if all(map(MARK.fullmatch, cells)) else None

    @functools.cache
    def is_placeholder(label: str) -> bool:
        asked = map(loose, (getattr(flags, "classes", None) or "").split(","))
        return bool(NO_LABEL.fullmatch(loose(label))) and loose(label) not in asked

    columns = {key: name for key, name in id_columns(path, header, flags.group_column).items() if key in keys}
    data = Data(_image_root(path, flags), "label table")
    ids: dict[str, list[str]] = {name: [] for name in columns.values()}
    lines: list[int] = []
    split_column = ""
    unlabeled = []
    for line, row in rows:
        if not lines:
            is_split = re.compile("split|set|partition|phase|usage|traintest").search
            candidates = (key for key, cell in row.items() if is_split(key) and cell.lower() in SPLIT_NAMES)
            split_column = "split" if "split" in row else next(candidates, "")
        label = row["label"] if has_label else marked(tuple(map(row.__getitem__, marks)))
        if label is None:
            raise UserError(f"{path}, line {line}: each of --label-columns must hold 0 or 1.")
        if not row["filename"] or (has_label and NO_VALUE.fullmatch(label)):
            cause = f"the filename or the label is blank, or marked as missing ({label!r})"
            raise UserError(f"{path}, line {line}: {cause}. Fill it in or remove the row.")
        if is_placeholder(label):  # its other cells may be blank
            unlabeled.append(row["filename"])
            continue
        split = split_named(row[split_column]) if split_column else ""
        if split_column and not split:
            raise UserError(f"{path}, line {line}: the split is {row[split_column]!r}. It must be train, val or test.")
        filename = as_on_disk(data.root, clean_filename(row["filename"]))
        data.records.append(Record(filename, sys.intern(label), split=split))
        lines.append(line)
        for key, name in columns.items():
            ids[name].append(sys.intern(row[key]))
    _note_unlabeled(data, unlabeled)
    group_rows(data, path, ids, lines, flags.group_column)
    if has_label and set(SIDES) <= set(keys):
        _label_by_rarest_box(data)
    _drop_repeated_rows(path, data, getattr(flags, "classes", None))
    if marks:
        _keep_the_rarest(data, marks.values())
    if layout and data.records:
        _read_layout(data, layout)
    used = ("", "filename", "label", "group", split_column, *marks)
    single = [(name, key) for name, key in zip(header, keys, strict=True) if keys.count(key) == 1]
    data.unused_columns = [name for name, key in single if key not in used]
    return data


def _drop_repeated_rows(path: Path | str, data: Data, classes: str | None) -> None:
    """Keep one row for each file. Its rows must agree, except those of a class that --classes leaves out."""
    labels = {record.label for record in data.records}
    wanted = {name for name in labels if loose(name) in map(loose, (classes or "").split(","))} or labels
    unique: dict[object, Record] = {}
    conflicts = set()
    for record in data.records:
        key = record.filename if record.label in wanted else (record.filename, record.label)
        if (first := unique.setdefault(key, record)) is not record:
            pairs = zip(astuple(first), astuple(record), strict=True)
            conflicts |= {f"{record.filename} ({a} and {b})".replace("\n", "+") for a, b in pairs if a != b}
    if conflicts:
        way_out = "Keep one row for each, or leave a class out with --classes"
        raise UserError(f"{path} gives a file two labels, groups or splits: {some(conflicts)}. {way_out}.")
    data.records = list(unique.values())


def _boxed_record(name: str, label: str, namesakes: list[Record], data: Data, table: Path) -> Record:
    """The image that a box's row names: by its path from the table, or else by the end of its path."""
    wanted = composed(os.path.realpath(table.parent / name))
    found = [r for r in namesakes if composed(os.path.realpath(data.root / r.filename)) == wanted]
    found = found or [r for r in namesakes if composed((data.root / r.filename).as_posix()).endswith(f"/{name}")]
    if len(found) > 1:
        found = [record for record in found if record.label == label] or found
    if len(found) != 1:
        raise UserError(f"{name} may be {some(r.filename for r in found)}" if found else f"--data has no file {name}")
    return found[0]


def _image_size(path: Path) -> tuple[int, int] | None:
    with suppress(UserError):
        return open_image(path).size
    return None


def _box_sides(cells: list[str], size: tuple[int, int], crop: Sequence[float] | None) -> np.ndarray:
    """[2, 2]: the two corners, as fractions of the crop and within it."""
    if not all(re.fullmatch(r"-?\d+([.,]\d+)?([eE][+-]?\d\d?)?", cell) for cell in cells):
        raise UserError(f"{', '.join(SIDES)} must be numbers of pixels, not {', '.join(map(repr, cells))}")
    corners = np.reshape([float(cell.replace(",", ".")) for cell in cells], (2, 2))
    if corners.min() < 0 or (corners > size).any() or (corners[0] > corners[1]).any():
        raise UserError(f"the box {','.join(cells)} is reversed, or outside its image of {size[0]} x {size[1]} pixels")
    if corners.max() <= 1 and (corners % 1).any():
        raise UserError(f"the box {','.join(cells)} seems to be in fractions of its image, and must be in pixels")
    start, end = np.reshape(crop or (0, 0, 1, 1), (2, 2))
    return ((corners / size - start) / (end - start)).clip(0, 1)


def read_boxes(table: Path, data: Data, args: argparse.Namespace, is_own: bool = False) -> dict[str, list[Box]]:
    """A table with a row for each box, in pixels of the file. A row with no sides has none."""
    chosen = {"filename": args.filename_column, "label": args.label_column} if is_own else {}
    is_chosen = args.classes not in (None, "paper", "all")
    namesakes = defaultdict(list)
    for record in data.records:
        namesakes[composed(posixpath.basename(record.filename))].append(record)
    classes = {loose(record.label): record.label for record in data.records}
    size_of = functools.cache(lambda filename: _image_size(data.root / filename))
    boxes = defaultdict(set)
    for line, row in read_table(table, "filename", *SIDES, **chosen)[1]:
        cells = [row[side] for side in SIDES]
        written = loose(row.get("label", ""))
        is_left_out = written and is_chosen and written not in map(loose, args.classes.split(","))
        if is_left_out or all(map(NO_VALUE.fullmatch, cells)):
            continue
        name = composed(clean_filename(row["filename"]))
        label = classes.get(written, row.get("label", "") if is_own else "")  # its own may stand only beside rarer ones
        try:
            if row.get("label") and not label:
                raise UserError(
                    f"no image has the class {row['label']!r}, only {some(classes.values())} (see --classes)"
                )
            record = _boxed_record(name, label, namesakes[posixpath.basename(name)], data, table)
            if not (size := size_of(record.filename)):
                continue  # `open_splits` names the file, or skips it
            corners = _box_sides(cells, size, args.crop)
            if (corners[0] == corners[1]).any():
                continue  # it has no area, or --crop cuts it off
            if sounds_normal(label or record.label):  # one stray box would make that class a lesion
                raise UserError(f"a box is for a lesion, and this one's class is {label or record.label}")
        except UserError as error:
            raise UserError(f"{table}, line {line}: {error}. Mend or remove that row.") from None
        boxes[record.filename].add(Box(label or record.label, tuple(corners.ravel().tolist())))
    return {name: sorted(own) for name, own in boxes.items()}


def _boxes_of(boxes: dict[str, list[Box]], classes: list[str]) -> dict[str, list[Box]]:
    return {name: kept for name, own in boxes.items() if (kept := [box for box in own if box.label in classes])}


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
        raise UserError(f"{root} holds no {READABLE}. {FROM_VIDEOS}")
    return images


def _is_unlabeled(folder: str) -> bool:
    return loose(posixpath.basename(folder)) in ("unlabeledimages", "unlabelledimages")


MASK_WORDS = r"masks?|annotations?|ann|gt|ground[ _-]?truths?|seg|segmentations?|bounding[ _-]?box(?:es)?"


def without_masks(images: list[str], notices: list[Notice]) -> list[str]:
    """Leave out segmentation masks: folders with names like `masks`, and files like `a_mask.png` among other images."""
    folders = {posixpath.dirname(name) for name in images}
    if any(re.search(r"(?i)\b(non?|without)[ _-]?mask", folder) for folder in folders):
        return images  # here masks are what is classified
    inside = re.compile(rf"(?i)(^|/)({MASK_WORDS})(/|$)|[ _-](masks?|annotations|gt)(/|$)|(^|/)labels?$")
    masks = set(filter(inside.search, folders))
    masks = masks if masks != folders else set()
    word = re.compile(rf"(?i)[ _.-]({MASK_WORDS}|label)$|(?<![^/])({MASK_WORDS})[ _.-]")
    stems = {posixpath.splitext(name)[0] for name in images}
    named = set(filter(re.compile(r"(?i)(?<![a-z])mask(?![a-z])[^/]*$").search, images))
    mixed = {posixpath.dirname(name) for name in images if name not in named}

    def is_mask(name: str) -> bool:
        plain, found = word.subn("", posixpath.splitext(name)[0])
        folder = posixpath.dirname(name)
        return folder in masks or (name in named and folder in mixed) or bool(found and plain in stems)

    if dropped := set(filter(is_mask, images)):
        notices.append(Notice.about("masks", "Left out {count} masks or annotations", dropped, 3))
    return [name for name in images if name not in dropped]


def _read_layout(data: Data, layout: str) -> None:
    """Fields and `*` stay within one part of a path, and take as little as they can. `**/` is any folders."""
    pieces = re.split(r"(\{\w*\}|\*\*/|\*)", clean_filename(layout))
    fields = [piece[1:-1] for piece in pieces if piece.startswith("{")]
    if len(fields) > len(set(fields) & {"label", "group", "split"}) or not ("label" in fields or data.records[0].label):
        raise UserError(f"--layout {layout} may have {{group}} and {{split}} once, and on a folder needs {{label}}.")
    meaning = {"*": "[^/]*?", "**/": "(?:[^/]*/)*"} | {f"{{{name}}}": f"(?P<{name}>[^/]+?)" for name in fields}
    pattern = re.compile("".join(meaning.get(piece) or re.escape(piece) for piece in pieces), re.IGNORECASE)
    strays, groups = set(), {}
    for record in data.records:
        match = pattern.fullmatch(posixpath.splitext(record.filename)[0] if layout.endswith("}") else record.filename)
        parts = match.groupdict() if match else {}
        record.label = sys.intern(parts.get("label", record.label).strip())
        record.split = split_named(parts.get("split", record.split))
        groups[record.filename] = parts.get("group", "")
        if not match or ("split" in fields and not record.split):
            strays.add(record.filename)
    data.records = [record for record in data.records if record.filename not in strays]
    if not data.records:
        raise UserError(f"No image in {data.root} matches --layout {layout}. Its paths are like {some(strays, 3)}.")
    data.warn("strays", "Left out {count} images that do not match --layout", strays, 3)
    if "group" in fields:
        set_groups(data, "the paths", [groups[record.filename] for record in data.records])


def _folder_splits(folders: set[str]) -> dict[str, str]:
    """Each folder's split, from its path: the outermost name like `test`, else the innermost like `test_set`.

    The latter counts only if another split is named too: alone, it may be any project's folder.
    """
    plain = {f: SPLIT_NAMES[part] for f in folders for part in reversed(f.lower().split("/")) if part in SPLIT_NAMES}
    longer = {f: split_named(part) for f in folders for part in f.split("/")[:-1] if split_named(part)}
    return longer | plain if len(set((longer | plain).values())) > 1 else plain


def _refuse_two_readings(data: Data, splits: dict[str, str]) -> None:
    """Where folders above the last one vary, they may be the classes, unless their names are ids."""
    paths = {folder: folder.split("/") for folder in {posixpath.dirname(r.filename) for r in data.records}}
    deepest = max(sorted(paths), key=lambda folder: len(paths[folder]))
    levels = [set(names) - {None} for names in itertools.zip_longest(*paths.values())]
    as_splits = [SPLIT_NAMES.get(part.lower()) or split_named(part) for part in paths[deepest]]
    last = len(levels) - 1
    split_level = as_splits.index(splits[deepest]) if deepest in splits else -1
    varying = [place for place in range(last) if len(levels[place]) > 1 and place != split_level]
    named = [place for place in varying for ids in IDS_IN_PATHS if all(ids.search(f"{x}/") for x in levels[place])]
    if set(varying) == set(named) or all(set(parts[varying[0] :]) == {parts[-1]} for parts in paths.values()):
        return

    def reading(label: int) -> str:
        numbered = [place for place in (*varying, last) if all(re.search(r"\d", name) for name in levels[place])]
        fields = {split_level: "{split}", label: "{label}"}
        if others := [place for place in numbered if place != label]:
            fields[others[0]] = "{group}"
        parts = [fields.get(place, "*") for place in range(len(levels))]
        if len({len(path) for path in paths.values()}) > 1:
            parts = [*parts[: label + 1], "**"] if label < last else ["**", "{label}"]
        return f"--layout {shell_word('/'.join(parts) + '/*')} for the classes {some(levels[label], 4)}"

    upper = next(place for place in varying if place not in named)
    readings = [reading(upper), reading(last)]
    raise UserError("\n  ".join([f"The folders in {data.root} can be read in two ways. Give one of:", *readings]))


def read_folder(root: Path, layout: str | None = None) -> Data:
    files, folders = walk(root, lambda name: _is_unlabeled(name) or loose(name) == "segmentedimages")
    images = only_images(root, files)
    unlabeled = next((root / name for name in folders if _is_unlabeled(name)), None)
    data = Data(root, "class folders", unlabeled=unlabeled)
    others = [name for name in files if name.lower().endswith(OTHER_IMAGE_SUFFIXES)]
    data.warn("other_formats", "Left out {count} images in formats that are not read", others, 3)
    if layout:
        data.records = [Record(name, "") for name in without_masks(images, data.notices)]
        _read_layout(data, layout)
        return data if data.grouped_by else _recognise_capsule(data, files)
    if tract := [name for name in images if re.search(r"(^|/)(lower|upper)-gi-tract/[^/]+/[^/]+/[^/]+$", name)]:
        beside = root.resolve().parent / "unlabeled-images"
        data.kind = "HyperKvasir"
        data.unlabeled = unlabeled or (beside if beside.is_dir() else None)
        images = tract
    elif frames := [name for name in images if re.search(r"/set_?1/a/[^/]+$", f"/{root.name}/{name}".lower())]:
        return _read_rle(root, frames, images)

    holders = {name: posixpath.dirname(name) for name in without_masks(images, data.notices)}
    splits = _folder_splits(set(holders.values()))
    for name, folder in holders.items():
        if folder and (label := posixpath.basename(folder).strip()).lower() not in SPLIT_NAMES:
            data.records.append(Record(name, sys.intern(label), split=splits.get(folder, "")))
    if not data.records:
        return Data(root, "unlabelled images", unlabeled=root)
    strays = holders.keys() - {record.filename for record in data.records}
    data.warn("strays", "Left out {count} images that are in no class folder", strays, 3)
    if _recognise_capsule(data, files).kind == "class folders":
        _refuse_two_readings(data, splits)
    return data


def _recognise_capsule(data: Data, files: list[str]) -> Data:
    """Frames named as in Kvasir-Capsule give their video; in its class folders, they are that dataset."""
    strays = [r.filename for r in data.records if not CAPSULE_FRAME.fullmatch(posixpath.basename(r.filename))]
    if 2 * len(strays) >= len(data.records):
        return data
    if strays:
        cause = f"Most files are named as Kvasir-Capsule's frames, but these name no video: {some(strays)}"
        raise UserError(f"{cause}. Remove them, or give a label table with a group column.")
    official = {loose(name): name for name in CAPSULE_CLASSES}
    found = {loose(r.label) for r in data.records}
    data.grouped_by = "the videos in the file names"
    if found <= official.keys():
        data.kind = "Kvasir-Capsule"
        archives = [name for name in files if name.lower().endswith(ARCHIVE_SUFFIXES)]
        if packed := [a for a in archives if loose(posixpath.basename(a).split(".")[0]) in official.keys() - found]:
            raise UserError(f"Some classes in {data.root} are still packed: {some(packed)}. Unpack them first.")
    for record in data.records:
        record.group = posixpath.basename(record.filename)[:16]
        record.label = official[loose(record.label)] if data.kind == "Kvasir-Capsule" else record.label
    return data


def _read_rle(root: Path, frames: list[str], images: list[str]) -> Data:
    """Set_1/A holds the frames and Set_1/B their masks; a mask that is not empty means bleeding."""
    by_stem = {posixpath.splitext(name)[0].lower(): name for name in images}
    data = Data(root, "RLE")
    faults = []
    for name in frames:
        try:
            mask = open_image(root / by_stem.get(re.sub(r"a(/[^/]+)\.\w+$", r"b\1", name.lower()), ""))
            data.records.append(Record(name, "bleeding" if mask.getbbox() else "normal"))
        except UserError as error:
            faults.append(f"{name} ({error})")
    if faults:
        raise UserError(f"These RLE frames have no readable mask in B: {some(faults)}. Restore or remove them.")
    return data


def find(path: str, flags: argparse.Namespace = NO_FLAGS) -> Data:
    """List what is at `path`, unsplit and with all its classes. `flags` are those of `add_reading_flags`."""
    source = Path(path).expanduser().absolute()
    if not source.exists():
        raise UserError(f"{path} does not exist.")
    if source.name.lower().endswith(ARCHIVE_SUFFIXES) and source.is_file():
        raise UserError(f"{path} is an archive that is still packed. Unpack it, and give the folder.")
    has_table = not source.is_dir() or getattr(flags, "split", None) not in OWN_SPLITS
    if not has_table and any(getattr(flags, name) for name in READING_FLAGS if name != "layout"):
        raise UserError(f"--image-root and the -column flags need a table. For the folder {path}, see --layout.")
    data = read_folder(source, flags.layout) if source.is_dir() else read_label_table(source, flags, flags.layout or "")
    data.records.sort(key=lambda record: record.filename)
    codings = {composed(label): label for label in sorted({record.label for record in data.records})}
    for record in data.records:
        record.label = codings[composed(record.label)]
    check_spelling("Classes", {record.label for record in data.records}, data.notes)
    if ids := _ids_in_paths(data):
        _group_by_paths(data, ids, is_chosen=bool(flags.group_column or "{group}" in (flags.layout or "")))
    return data


def _group_by_paths(data: Data, ids: list[str], is_chosen: bool) -> None:
    """Ids such as `patient3` are the groups if each file has one and they repeat. Otherwise they join the groups."""
    if not data.grouped_by and all(ids) and 2 * len(set(ids)) <= len(ids):
        set_groups(data, "the ids in the paths", ids)
        return
    data.identities[PATHS] = {record.filename: name for record, name in zip(data.records, ids, strict=True) if name}
    if data.grouped_by and not is_chosen:
        join_groups(data, ids)


def _ids_in_paths(data: Data) -> list[str]:
    """Of the widest kind that tells files apart. A table's own patients count for more than any part of a path."""
    if column_key(data.grouped_by) == "group" or identity_kind(data.grouped_by) == 0:
        return []
    for kind, pattern in enumerate(IDS_IN_PATHS[: 1 if data.grouped_by else None]):
        matches = [pattern.search(record.filename) for record in data.records]
        ids = [match[0] if match else "" for match in matches]
        if len(set(ids)) < 2:
            continue
        if kind == 0:
            return ids
        paths = map(_without_label, data.records)
        before = [path.partition(folded(name))[0] if name else "" for path, name in zip(paths, ids, strict=True)]
        if not _is_counter(ids, before):  # as `clip1` is in 007_clip1, 008_clip1 and so on
            return ids
    return []


def _thin(data: Data, parts: list[Data], most: int) -> None:
    """Keep so many images of each class from each group, evenly spaced in the order of their names' numbers.

    Each --data is thinned alone, so that a further one does not change which of the first's are kept.
    """
    if not all(part.grouped_by for part in parts):
        raise UserError("--per-group needs groups: name a table's with --group-column, or the paths' with --layout.")
    kept = set()
    for part in parts:
        in_order = sorted(part.records, key=lambda record: len(record.filename))  # 9 comes before 10
        for own in grouped(in_order, lambda record: (record.group, record.label)):
            count = min(most, len(own))
            kept |= {own[(2 * place + 1) * len(own) // (2 * count)].filename for place in range(count)}
    if len(kept) < len(data.records):
        text = f"--per-group {most} keeps {len(kept):,} of {len(data.records):,} images, so the test score is on"
        data.warn("thinned", f"{text} thinned frames, where rare classes are more common than in an examination")
    data.records = [record for record in data.records if record.filename in kept]


def check_root(root: Path, names: Sequence[str]) -> None:
    if names and not any(os.path.isfile(root / name) for name in names):
        cause = f"None of the {len(names):,} files is there: the first would be {root / names[0]}"
        if re.match("/|[A-Za-z]:/", names[0]):
            raise UserError(f"{cause}. The names are absolute, so --image-root applies only once their start is cut.")
        raise UserError(
            f"{cause}. Give --image-root or, if they lie in class folders, give the folder of those instead."
        )


def _class_key(name: str) -> str:
    """What the spellings of one class share: `polyp` and `Pólyp.`, `foreign body` and `foreign_body`, `1` and `1.0`."""
    if re.fullmatch(r"[+-]?\d*[.,]?\d+", name):
        return str(float(name.replace(",", ".")))
    key = re.sub("[\u0300-\u0303\u0327]", "", unicodedata.normalize("NFD", name)).casefold()
    key = re.sub(r'^{"\w+":', "", key)  # a label tool's {"choices": ["polyp"]}
    key = {"true": "1.0", "false": "0.0"}.get(key, key).strip("\0 .,;:!?_'\"[]{}")
    return re.sub(r"(?<=\w)[\s_.-]+(?=[^\W\d])|(?<=[^\W\d])[\s_.-]+(?=\d)", "", key)


def check_classes(names: set[str], combinations: bool = False) -> None:
    """Refuse names that are no classes of their own: too many, one written in two ways, or two in one cell."""
    if len(names) > MAX_CLASSES:
        cause = f"{len(names):,} classes are over the limit of {MAX_CLASSES} classes: {some(names, 3)}"
        raise UserError(f"{cause}. If these are no classes, say where they are with --label-column or --layout.")
    if alike := [" / ".join(written) for written in _spellings(names, _class_key) if len(written) > 1]:
        raise UserError(f"Classes differ only in how they are written: {some(alike)}. Spell each one way.")
    if combinations:
        return
    known = {loose(name) for name in names}
    for name in sorted(names):
        parts = {loose(part) for part in re.split(r"[;|+&/\n]|(?<!\d),|,(?!\d)| and ", name)} - {""}
        is_list = re.match(r"""[\[{(].*(,\s*["']|["'] +["'])""", name)  # as JSON, Python or NumPy writes one
        if is_list or (len(parts) > 1 and (re.search("[;|]", name) or parts <= known)):
            way_out = "Choose one, or list the classes to keep with --classes, with or without this one"
            raise UserError(f"The label {name!r} names several classes, and an image takes one. {way_out}.")


def check_spelling(what: str, names: Iterable[str], notes: Sequence[str] = ()) -> None:
    spellings = _spellings(names, lambda name: " ".join(unicodedata.normalize("NFKC", name).casefold().split()))
    if alike := [" / ".join(written) for written in spellings if len(written) > 1]:
        cause = f"{what} differ only in case or spacing: {some(alike)}. Spell each one way."
        raise UserError("\n  ".join([cause, *notes]))


def select_classes(data: Data, choice: str | None) -> None:
    found = {record.label for record in data.records}
    if choice in (None, "paper", "all"):
        unlabeled = {name for name in found if NO_LABEL.fullmatch(loose(name))}
        _note_unlabeled(data, [record.filename for record in data.records if record.label in unlabeled])
        found -= unlabeled
        wanted = found - (set() if choice == "all" else DROPPED_BY_PAPER.get(data.kind, set()))
    else:
        spelled = {loose(name): name for name in found}
        asked = [name.strip() for name in str(choice).split(",") if name.strip()]
        wanted = {name if name in found else spelled.get(loose(name), name) for name in asked}
        if wanted - found:
            raise UserError(f"--classes names {some(wanted - found)}, but the data has {some(found, 30)}.")
    data.warn("classes_left_out", "Classes left out (--classes all keeps them)", found - wanted)
    data.records = [record for record in data.records if record.label in wanted]
    if data.kind == "Kvasir-Capsule":
        copies = Counter(posixpath.basename(record.filename) for record in data.records)
        data.records = [record for record in data.records if copies[posixpath.basename(record.filename)] == 1]
        if doubled := sum(count > 1 for count in copies.values()):
            text = "Dropped {count} frames that stand under two classes"
            data.notices.append(Notice("two_classes", text, count=doubled))
    data.classes = sorted({record.label for record in data.records})
    unmatched = {box.label for own in data.boxes.values() for box in own} - found
    data.warn("boxes_left_out", "Left out the boxes of classes that are no image's label", unmatched)
    data.boxes = _boxes_of(data.boxes, data.classes)
    check_classes(set(data.classes), combinations=choice not in (None, "paper", "all"))


# ---- Splits


def _draw(seed: int, purpose: str, name: str) -> float:
    """A number in [0, 1) from a hash, so that no library version, file order or coding of accents changes a split."""
    return digest(os.fsencode(composed(f"{seed}/{purpose}/{name}"))) / 2**63


def stratified_group_kfold(records: list[Record], by_group: bool, shares: list[float], seed: int) -> list[int]:
    """Stratified group k-fold: assign whole groups (or single images) to parts that hold these shares of each class.

    Returns each record's part; `len(shares)` means the rest, which always trains. No held-out part gets all of a
    class. It is greedy: large groups go first, each to the part where it adds least to the class shares' squared error.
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


HASH = re.compile(  # a UUID, eight hexadecimal digits or more, or a long jumble of letters and digits
    r"(?<![^\W_])((?:[0-9a-f]{4,8}-){4}[0-9a-f]{12}|(?=\d*[a-f])[0-9a-f]{8,}"
    r"|(?=[^\W_]{16})(?:[a-z]*\d+(?!\d)){3,}[a-z]*)(?![^\W_])"
)
Named = tuple[tuple[str | int, ...], Record]  # the words and numbers of a file's path, and its record


def _without_label(record: Record) -> str:
    return re.sub(rf"(?<![^\W_]){re.escape(folded(record.label))}(?=/|(?<=\D)[\W_])", "", folded(record.filename))


def _name_parts(records: list[Record]) -> Iterator[Named]:
    """Without its class, and without a hash that no other file has."""
    paths = [posixpath.splitext(_without_label(record))[0] for record in records]
    hashes = Counter(word for path in paths for word in HASH.findall(path))
    for path, record in zip(paths, records, strict=True):
        pieces = re.findall(rf"({HASH.pattern}|\d{{1,99}}|[^\W\d_]+)", path)
        yield tuple(int(piece) if piece.isdecimal() else piece for piece, _ in pieces if hashes[piece] != 1), record


def _blocks(files: list[Named], depth: int, totals: Counter[str]) -> Iterator[tuple[str, list[Named]]]:
    """Named groups of files that share their first `depth` parts. Too many for a fold are parted by the next one."""
    if FOLDS * len(files) <= sum(totals[label] for label in {record.label for _, record in files}):
        yield " ".join(map(str, files[0][0][:depth])), files
        return
    yield from ((file[1].filename, [file]) for file in files if len(file[0]) == depth)
    longer = [file for file in files if len(file[0]) > depth]
    numbered = sorted((file for file in longer if isinstance(file[0][depth], int)), key=lambda file: file[0][depth])
    if len(numbered) < 3 * len({(parts[depth], record.label) for parts, record in numbered}):  # so it counts frames
        longer = [file for file in longer if isinstance(file[0][depth], str)]
        for own in grouped(numbered, lambda file: file[1].label):
            frames = list(grouped(own, lambda file: file[0][depth]))
            count = min(len(frames), math.ceil(len(own) / min(BLOCK_FRAMES, totals[own[0][1].label] / FEWEST_BLOCKS)))
            for start, end in itertools.pairwise(place * len(frames) // count for place in range(count + 1)):
                block = list(itertools.chain(*frames[start:end]))
                yield f"{block[0][1].filename} to {posixpath.basename(block[-1][1].filename)}", block
    for own in grouped(longer, lambda file: file[0][depth]):
        yield from _blocks(own, depth + 1, totals)


def frame_blocks(records: list[Record]) -> list[str] | None:
    """Stand-ins for unknown groups, as consecutive frames are near copies. None if the names have no order."""
    blocks = (
        list(_blocks(list(_name_parts(records)), 0, Counter(record.label for record in records))) if records else []
    )
    names = {record.filename: name for name, files in blocks for _, record in files}
    is_ordered = 0 < len(blocks) <= 0.8 * len(records)  # random names begin alike by chance too
    return [names[record.filename] for record in records] if is_ordered else None


def _group_by_blocks(data: Data) -> None:
    """For records without groups. Ids that only some files have, or that seldom repeat, still hold theirs together."""
    records = [record for record in data.records if not record.group]
    names = [record.filename for record in records]
    blocks = frame_blocks(records)
    groups = blocks or names
    for ids in data.identities.values():
        groups = joined(groups, [ids.get(name, "") for name in names])
    if data.grouped_by or blocks or groups != names:
        data.grouped_by = data.grouped_by or (BLOCKS if blocks else "the ids that repeat")
        for record, group in zip(records, groups, strict=True):
            record.group = group


def _split_by_folds(data: Data, fold: int, seed: int) -> None:
    """Into FOLDS folds, or as many as the groups can fill."""
    for folds in range(FOLDS, 1, -1):
        parts = stratified_group_kfold(data.records, data.split == "group", [1 / folds] * folds, seed)
        if set(parts) >= set(range(folds)):
            break
    data.folds = folds
    for record, part in zip(data.records, parts, strict=True):
        record.split = "test" if part == fold < folds else "train"
    sizes = [parts.count(part) / len(parts) for part in range(folds)] if parts else [0]
    if data.split == "group" and max(sizes) > 2 / folds:  # twice a fold's fair share
        shares = ", ".join(f"{size:.0%}" for size in sizes)
        text = f"The folds are far from equal, as a group is very large: they test {shares} of the images"
        data.warn("unequal_folds", text)


def _read_split(path: Path, fold: int, flags: argparse.Namespace) -> Data:
    """A split.csv, or an official split with its number of folds."""
    if (path / "split_0.csv").exists():
        indices = {(row["filename"], k) for k in "01" for _, row in read_table(path / f"split_{k}.csv", "filename")[1]}
    elif not path.is_file():
        raise UserError(f"--split {path} is not group, random, none, a run, a table, or the folder of a split_0.csv.")
    else:
        header, rows = read_table(path, "filename", filename=flags.filename_column)
        if "label" in _header_keys(header, {"label": flags.label_column}):
            listed = read_label_table(path, flags)
            if any(record.split for record in listed.records):
                return listed
        if "splitindex" not in map(column_key, header):
            raise UserError(f"{path} needs label and split, or split-index. For Kvasir-Capsule, give its folder.")
        indices = {(row["filename"], row["splitindex"]) for _, row in rows}
    if wrong := [f"{name} ({index!r})" for name, index in indices if not re.fullmatch(r"\d{1,3}([.,]0+)?", index)]:
        raise UserError(f"{path} needs a whole number as the split-index of {some(wrong, 3)}.")
    folds = {(clean_filename(name), int(re.split("[.,]", index)[0])) for name, index in indices}
    if twice := [name for name, count in Counter(name for name, _ in folds).items() if count > 1]:
        raise UserError(f"{path} puts these files in two folds: {some(twice)}. Keep one row for each.")
    records = [Record(name, "", split="test" if index == fold else "train") for name, index in folds]
    return Data(path, "label table", records, folds=len({index for _, index in folds}))


def _predicts(pairs: list[tuple[str, str]]) -> bool:
    """Whether the first of each pair predicts the second, as it does where classes were renamed or merged."""
    least_agreement = 0.8  # a few labels may have been corrected since
    usual = [(Counter(own).most_common(1)[0], len(own)) for own in grouped(pairs, lambda pair: pair[0])]
    tells_apart = len({pair[1] for (pair, _), _ in usual}) > 1 or len({second for _, second in pairs}) == 1
    return tells_apart and sum(count / total for (_, count), total in usual) >= least_agreement * len(usual)


def _is_other_data(root: Path, table: Path, pairs: list[tuple[Record, Record]]) -> bool:
    """Whether a split table's rows, each paired by name with one of the data's, stand for other images."""
    learned = [ours for ours, row in pairs if row.split != "test" and os.path.isfile(root / ours.filename)]
    if learned and config_beside(table) and table.with_name("seen.npy").exists():  # a run's own: it knows their bytes
        sample = [file_digest((root / r.filename).read_bytes()) for r in learned[:: len(learned) // 50 + 1]]
        return 2 * np.isin(sample, np.load(table.with_name("seen.npy"))).sum() < len(sample)
    paths = [sorted([composed(f"/{ours.filename}"), composed(f"/{row.filename}")], key=len) for ours, row in pairs]
    columns = [(a.label, b.label) for a, b in pairs], [(a.group, b.group) for a, b in pairs]
    agree = all(_predicts(cells) or _predicts([(b, a) for a, b in cells]) for cells in columns)
    return not (agree and all(longer.endswith(shorter) for shorter, longer in paths))


def _split_by_table(data: Data, args: argparse.Namespace, fold: int) -> None:
    path = Path(data.split).expanduser()
    table = _read_split(path, fold, NO_FLAGS if data.kind == "label table" else args)
    # Official tables, and runs that were given the data from another folder, agree on the last part of a name only.
    whole = {composed(row.filename) for row in table.records} & {composed(record.filename) for record in data.records}
    key = composed if whole else lambda name: composed(posixpath.basename(name))
    rows = {key(row.filename): row for row in table.records}
    data.folds = table.folds
    pairs = [(record, rows[key(record.filename)]) for record in data.records if key(record.filename) in rows]
    copies = Counter(key(record.filename) for record, _ in pairs)
    if not pairs or len(rows) < len(table.records) or (len(copies) < len(pairs) and data.kind != "Kvasir-Capsule"):
        raise UserError(f"The names in {data.split} do not match the images in {data.root} one to one.")
    if data.folds is None and _is_other_data(data.root, path, pairs):
        raise UserError(
            f"{data.split} is the split of other data: its file names are like those in {data.root}, but the folders, "
            "labels, groups or contents are not. If they are the same images, give a copy with the present names."
        )
    if data.grouped_by and any(row.group not in ("", ours.group) for ours, row in pairs):
        table.identities[table.grouped_by] = {row.filename: row.group for _, row in pairs}
    for name, ids in table.identities.items():
        data.identities[f"the split table's {name}"] = {ours.filename: ids[row.filename] for ours, row in pairs}
    data.grouped_by = data.grouped_by or (table.grouped_by and f"the split table's {table.grouped_by}")
    data.warn("absent", "{count} files of the split table are not in the data", rows.keys() - copies.keys(), 3)
    unlisted = [record.filename for record in data.records if key(record.filename) not in rows]
    data.warn("unlisted", "Left out {count} images that the split table does not list", unlisted, 3)
    for record, row in pairs:
        record.split = row.split
        record.group = record.group or row.group
    own = {record.label for record, _ in pairs if copies[key(record.filename)] == 1}
    data.records = [record for record, _ in pairs if record.label in own]
    select_classes(data, args.classes or "all")


def _split_by_run(data: Data, args: argparse.Namespace, fold: int) -> None:
    """The run's images keep their splits, a new image follows its group, and new groups only train."""
    folder = Path(data.split).expanduser()
    if not (folder / "config.json").exists():
        folder /= f"fold{fold}"
        data.folds = read_json(folder / "config.json").get("folds")
    rows = read_own_split(folder / "split.csv") if (folder / "split.csv").exists() else []
    if not any(row.split == "test" for row in rows):
        raise UserError(f"--split {data.split}: there is no run with a test split in {folder}.")
    select_classes(data, args.classes)
    unmatched = {composed(row.filename): row for row in rows}
    pairs = [(record, row) for record in data.records if (row := unmatched.pop(composed(record.filename), None))]
    if not pairs or _is_other_data(data.root, folder / "split.csv", pairs):
        raise UserError(f"{data.split} trained on other images than those in {data.root}. Give its own --data first.")
    data.warn("absent", "{count} files of the run's split are not in the data", unmatched, 3)
    data.added = {record.filename for record in data.records} - {record.filename for record, _ in pairs}
    data.grouped_by = data.grouped_by or read_json(folder / "config.json").get("grouped_by", "")
    for record, row in pairs:
        record.split = row.split
        record.group = record.group or row.group
    earlier = rows + [record for record, _ in pairs]
    splits = {  # where a group lay in several, the last counts
        id_key(name): split for split in SPLITS for name in group_names(r for r in earlier if r.split == split)
    }
    for record in data.records:
        if record.filename in data.added:
            record.split = splits.get(id_key(plain_group(record.filename, record.group)), "")
            record.split = splits.get(id_key(record.group), record.split or "train")


def _split_off_test(data: Data, args: argparse.Namespace, fold: int) -> None:
    select_classes(data, args.classes)
    given = {record.split for record in data.records} - {""}
    if args.split is None and given - {"train"}:
        if outside := [record.filename for record in data.records if not record.split]:
            raise UserError(f"These are outside train, val and test: {some(outside, 3)}. Move them, or give --split.")
        if fold:
            raise UserError("This data comes already split, so it has no folds. For folds, add --split group|random.")
        return
    if args.split != "random" and not all(record.group for record in data.records):
        _group_by_blocks(data)
    has_groups = any(record.group for record in data.records)
    if args.split == "group" and not has_groups:
        raise UserError("--split group needs groups: name a table's with --group-column, or the paths' with --layout.")
    data.split = args.split or ("group" if has_groups else "random")
    if data.split == "random" and not has_groups:
        way_out = f". Unused columns, for --group-column: {some(data.unused_columns)}" if data.unused_columns else ""
        way_out += ". If the paths name patients or videos, see --layout"
        text = "No groups are known: one patient may be in both the training and the test split, which flatters scores"
        data.warn("no_groups", text + way_out)
    for record in data.records:
        record.split = "train"
    if data.split != "none":
        _split_by_folds(data, fold, args.split_seed)


def _split_off_validation(data: Data, args: argparse.Namespace) -> None:
    if data.folds is None and not data.subset("test") and data.subset("val"):
        data.warn("val_is_test", "The data comes with no test split, so its val split is the test set")
        for record in data.subset("val"):
            record.split = "test"
    if data.split not in OWN_SPLITS:
        data.given_splits = {record.split for record in data.records}
    train = data.subset("train")
    if args.val_fraction and not data.subset("val") and data.added is None:
        groups = [record.group for record in train]
        if not all(groups):
            groups = frame_blocks(train) or [record.filename for record in train]
        units = [replace(record, group=group) for record, group in zip(train, groups, strict=True)]
        parts = stratified_group_kfold(units, data.split != "random", [args.val_fraction], args.split_seed)
        for record, part in zip(train, parts, strict=True):
            record.split = "train" if part else "val"


def _withhold_labels(data: Data, fraction: float, seed: int) -> None:
    for records in grouped(data.subset("train") + data.subset("val"), lambda record: (record.split, record.label)):
        records.sort(key=lambda record: _draw(seed, "labels", record.filename))
        for record in records[max(1, round(fraction * len(records))) :]:
            record.labeled = False


def check_split(data: Data, fold: int) -> None:
    def refuse(cause: str) -> None:
        raise UserError("\n  ".join([cause, *data.notes]))  # the notes may show how the data was misread

    if len(data.classes) < 2:
        refuse(f"Training needs two classes or more; {data.root} gives {some(data.classes) or 'none'}.")
    if data.folds and fold >= data.folds:
        refuse(f"--fold {fold} does not exist: this split has folds 0 to {data.folds - 1}.")
    if not data.subset("test") and data.split != "none":
        groups = len({record.group for record in data.records})
        cause = f"the groups, from {data.grouped_by}, are too few ({groups})" if data.grouped_by else "too few images"
        way_out = "Give other groups with --group-column or --layout, or split by image with --split random"
        refuse(f"The test set of fold {fold} is empty: {cause}. {way_out}.")
    if untrained := set(data.classes) - {record.label for record in data.subset("train")}:
        refuse(f"No training images for {some(untrained)}. Add some, or leave that out with --classes.")


def report_leaks(data: Data, args: argparse.Namespace, leaks: list[Notice]) -> None:
    """A given split that leaks is refused. A published one runs as published, and a drawn one as its flags ask."""
    is_published = data.kind in DROPPED_BY_PAPER and data.folds and data.added is None
    if leaks and data.given_splits and not (is_published or args.allow_leaks):
        drawn = "group" if data.grouped_by or frame_blocks(data.records) else "random"
        way_out = (
            f"Draw new folds with --split {drawn}, or keep this split and its flattered scores with --allow-leaks."
        )
        raise UserError("\n  ".join(["The given split leaks.", *map(str, leaks), way_out]))
    data.notices += leaks


def settle_copies(data: Data, args: argparse.Namespace, digests: Iterable[int]) -> None:
    """In a drawn split, a file whose bytes stand in several splits stays only in the last: test before validation.

    An image that is new since --split RUN gives way to an earlier one. Joining their groups instead would let one black
    frame make all patients one group. A digest of 0 matches nothing.
    """
    added = data.added or set()
    files = [(content, record) for content, record in zip(digests, data.records, strict=True) if content]
    staying = dict(sorted(files, key=lambda file: (file[1].filename not in added, SPLITS.index(file[1].split))))
    copies = {record.filename: staying[content] for content, record in files if record.split != staying[content].split}
    if given := {name for name, kept in copies.items() if kept.split in data.given_splits} - added:
        text = "{count} images have an exact copy in the test or the validation split"
        report_leaks(data, args, [Notice.about("copies", text, given, 3)])
    data.copies = {name: kept.filename for name, kept in copies.items() if name not in given}
    data.records = [record for record in data.records if record.filename not in data.copies]


def _unlabeled_folder(args: argparse.Namespace) -> Path | None:
    given = getattr(args, "unlabeled", None)
    if given and not Path(given).expanduser().is_dir():
        raise UserError(f"--unlabeled {given} is not a folder. {FROM_VIDEOS}")
    return Path(given).expanduser().absolute() if given else None


def _find_further(path: str, args: argparse.Namespace) -> tuple[Data, argparse.Namespace]:
    """A --data after the first, and the flags that it is read by: those that name columns, if it has them."""
    flags = argparse.Namespace(**vars(args) | {"layout": None, "image_root": None})
    try:
        return find(path, flags), flags
    except MissingColumns:
        vars(flags).update(vars(NO_FLAGS))
        return find(path, flags), flags


def relative_name(path: Path, folder: Path) -> str:
    """For a table, so that both can move together and it names no home folder. Windows' drives allow none."""
    return Path(os.path.relpath(path, folder) if path.drive == folder.drive else path).as_posix()


def _rebase(part: Data, root: Path, known: dict[str, str]) -> None:
    """Name its files from another root. `known` gives one name to each absolute path, whichever table lists it."""
    folder = part.root.resolve()
    names = {}
    for record in part.records:
        path = os.path.normpath(folder / record.filename)
        name = record.filename if folder == root else relative_name(Path(path), root)
        names[record.filename] = known.setdefault(path, clean_filename(name))
        record.filename = names[record.filename]
    part.boxes = {names[name]: own for name, own in part.boxes.items()}
    part.identities = {
        column: {names[name]: cell for name, cell in ids.items() if name in names}
        for column, ids in part.identities.items()
    }


def _join(parts: list[Data], args: argparse.Namespace) -> Data:
    """Several --data as one, in which an id names the same patient throughout. The first's files keep their names."""
    first = parts[0]
    data = Data(first.root, first.kind, unlabeled=first.unlabeled, unused_columns=first.unused_columns)
    source = next((part.grouped_by for part in parts if part.grouped_by), "")
    known: dict[str, str] = {}
    ids: dict[str, dict[str, str]] = defaultdict(dict)
    for part in parts:
        if not part.records:
            raise UserError(f"The --data in {part.root} has no labelled images.")
        _rebase(part, first.root.resolve(), known)
        data.records += part.records
        data.notices += part.notices
        data.boxes |= part.boxes
        own = {record.filename: record.group for record in part.records}
        for column, cells in ({source: own, part.grouped_by: own} | part.identities).items():
            ids[column] |= cells
    data.identities = {column: ids[column] for part in parts for column in part.identities}
    columns = [[cells.get(record.filename, "") for record in data.records] for cells in ids.values()]
    # A column `group` does not say what it holds, so it may name a video of an earlier table's patient.
    added = {r.group for part in parts[1:] if column_key(part.grouped_by) == "group" for r in part.records}
    added -= {record.group for record in first.records}
    set_groups(data, source, _join_reviews(data, [record.group for record in data.records], columns, added))
    if all(part.grouped_by for part in parts) and not (args.group_column or "{group}" in (args.layout or "")):
        for column_ids in columns:
            join_groups(data, column_ids)
    _drop_repeated_rows("--data", data, args.classes)
    data.records.sort(key=lambda record: record.filename)
    return data


def _list(args: argparse.Namespace) -> Data:
    unlabeled = _unlabeled_folder(args)
    wants_boxes = getattr(args, "method", "") == "locate" and (args.more_data or not args.boxes)
    if args.data:
        found = [(find(args.data, args), args), *(_find_further(path, args) for path in args.more_data)]
        for path, (part, flags) in zip([args.data, *args.more_data], found, strict=True):
            if wants_boxes and part.kind == "label table":
                with suppress(MissingColumns):
                    part.boxes = read_boxes(Path(path).expanduser(), part, flags, is_own=True)
        parts = [part for part, _ in found]
    elif unlabeled:
        parts = [Data(unlabeled, "unlabelled images")]
    else:
        parts = [replace(find(str(write_demo(Path(args.cache_dir).expanduser()))), kind="demo")]
        parts[0].boxes = demo_boxes(parts[0], args.crop) if wants_boxes else {}
    data = _join(parts, args) if args.more_data else parts[0]
    if args.boxes:
        data.boxes |= read_boxes(Path(args.boxes).expanduser(), data, args)
    if args.per_group:
        _thin(data, parts, args.per_group)
    data.unlabeled = unlabeled or data.unlabeled
    return data


def _split(data: Data, args: argparse.Namespace, fold: int) -> Data:
    if data.kind == "unlabelled images":
        if getattr(args, "epochs", None) != 0:
            raise UserError(f"{data.root} has no labels. Give a folder for each class, a --layout, or a label table.")
        return data
    if args.split in OWN_SPLITS:
        _split_off_test(data, args, fold)
    else:
        data.split = args.split
        path = Path(args.split).expanduser()
        is_run = any(path.glob("config.json")) or any(path.glob("fold*/config.json"))
        (_split_by_run if is_run else _split_by_table)(data, args, fold)
    _finish_split(data, args, fold)
    return data


def _finish_split(data: Data, args: argparse.Namespace, fold: int) -> None:
    _split_off_validation(data, args)
    if args.label_fraction < 1:
        _withhold_labels(data, args.label_fraction, args.split_seed)
    check_split(data, fold)
    if data.split != "none":
        untested = set(data.classes) - {record.label for record in data.subset("test")}
        data.warn("untested", "Untested, as the test set has none", untested, 30)
    report_leaks(data, args, shared_ids(data))


def load(args: argparse.Namespace) -> Data:
    """List and split the data that the data flags name. No image is decoded, but for RLE's masks."""
    return _split(_list(args), args, args.fold)


def _draw_folds(listing: Data, args: argparse.Namespace) -> dict[int, Data]:
    if args.fold != "all":
        return {args.fold: _split(listing, args, args.fold)}
    if not (first := _split(copy.deepcopy(listing), args, 0)).folds:
        raise UserError("--fold all needs folds, and this split has none. Leave it out, or add --split group|random.")
    return {0: first} | {k: _split(copy.deepcopy(listing), args, k) for k in range(1, first.folds)}


def class_counts(data: Data) -> dict[str, dict[str, dict[str, int]]]:
    """counts[class][split] = {"images": ..., "groups": ...}"""
    counts = {label: {split: {"images": 0, "groups": 0} for split in SPLITS} for label in data.classes}
    for own in grouped((record for record in data.records if record.labeled), lambda r: (r.label, r.split)):
        counts[own[0].label][own[0].split] = {"images": len(own), "groups": len({r.group for r in own} - {""})}
    return counts


def describe(data: Data, fold: int) -> str:
    """What was recognised, how it is split, the images and groups of each class in each split, and the warnings."""
    source = f"{data.kind} in {data.root}"
    notes = [f"Warning: {note}" for note in data.notes]
    if not data.records:
        return "\n".join([f"Data: {source}", *notes])
    if data.kind == "demo":
        source = "GENERATED demo images, not real endoscopy (give --data for your own)"
    rules = {"group": "by group", "random": "at random", "given": "as given", "none": "no test set"}
    rule = rules.get(data.split, f"from {data.split}")
    if data.folds:
        rule += f", fold {fold} of {data.folds}"
    sizes = ", ".join(f"{len(data.subset(split)):,} {split}" for split in SPLITS)
    joins = ", joined where they share another id" if data.grouped_by and data.grouped_by in data.identities else ""
    width = max(map(len, [*data.classes, "images (groups)"]))
    lines = [
        f"Data: {source}; {len(data.records):,} images in {len(data.classes)} classes",
        f"Split: {rule}; {sizes}",
        f"Groups: from {data.grouped_by}{joins}" if data.grouped_by else "Groups: none are known",
        f"  {'images (groups)':{width}}" + "".join(f"{split:>14}" for split in SPLITS),
    ]
    if boxed := [data.boxes[record.filename] for record in data.records if record.filename in data.boxes]:
        lines.insert(-1, f"Boxes: {sum(map(len, boxed)):,} in {len(boxed):,} images")
    if data.added is not None:
        new = Counter(record.split for record in data.records if record.filename in data.added)
        lines.insert(2, "New since that run: " + ", ".join(f"{new[split]:,} {split}" for split in SPLITS))
    for label, by_split in class_counts(data).items():
        cells = ["{images:,} ({groups:,})".format(**own).removesuffix(" (0)") for own in by_split.values()]
        lines.append(f"  {label:{width}}" + "".join(f"{cell:>14}" for cell in cells))
    return "\n".join(lines + notes)


# ---- A run's record of itself and its data


def default_name(script: str, method: str, args: argparse.Namespace, usual_weights: str | None = None) -> str:
    """A run's name without --name. A changed copy of a script, other weights and fewer labels each give another."""
    details = []
    if usual_weights and args.weights != usual_weights:
        path = Path(args.weights)
        source = path.absolute().parent if path.stem in ("model", "encoder") else path
        origin = "scratch" if args.weights == "none" else re.sub(r"-(fold|seed)\d+", "", source.name)
        details.append(f"from {origin}")
    if args.label_fraction < 1:
        details.append(f"{100 * args.label_fraction:g}% of the labels")
    name = method if script in STOCK_SCRIPTS else f"{script}-{method}"
    return f"{name} ({', '.join(details)})" if details else name


def source_digest(path: str) -> str:
    """A hash of a script's text. Line endings, blank lines and trailing spaces do not count, as editors change them."""
    lines = Path(path).read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()
    text = b"\n".join(line.rstrip() for line in lines if line.strip())
    return f"{digest(text):016x}"


def read_seen(folder: Path) -> dict[str, np.ndarray]:
    """What the run in a folder has learned from. Releases before 0.3 kept the groups only in split.csv."""
    records = read_own_split(folder / "split.csv") if (folder / "split.csv").exists() else []
    digests = group_digests(group_names(record for record in records if record.split != "test"))
    if (folder / "seen_groups.npy").exists():
        digests = np.union1d(digests, np.load(folder / "seen_groups.npy"))
    return {"seen": np.load(folder / "seen.npy"), "seen_groups": digests}


def write_run(folder: Path, config: dict[str, Any], data: Data) -> None:
    """What a run begins with. Of one that is resumed, only the config is written, which may have gained a warning."""
    write_json(folder / "config.json", config)
    if data.begun:
        return
    write_split(folder / "split.csv", data)
    if data.copies:
        write_table(folder / "copies.csv", ("filename", "copy_of"), data.copies.items())
    for name, digests in data.seen.items():
        with replacing(folder / f"{name}.npy") as file:
            np.save(file, digests)


def read_run(folder: Path) -> Data:
    """The data of a run that has begun, as `write_run` wrote it."""
    config = read_json(folder / "config.json")
    data = Data(Path(), config["data_kind"], read_own_split(folder / "split.csv"), config["classes"], begun=config)
    data.split = config["split"]
    data.folds = config["folds"]
    data.grouped_by = config.get("grouped_by", "the run's split.csv")
    data.seen = read_seen(folder)
    data.is_finished = (folder / ("encoder.pt" if config["epochs"] == 0 else "metrics.json")).exists()
    if (folder / "copies.csv").exists():
        data.copies = {row["filename"]: row["copyof"] for _, row in read_table(folder / "copies.csv", "filename")[1]}
    return data


def _left_out(own: Data) -> set[str]:
    """The labelled files that a run's split.csv does not list."""
    return {*own.copies, *(fault.partition(": ")[0] for fault in own.begun["skipped"])}


def _differing(now: Data, own: Data, key: Callable[[Record], Any] = astuple) -> set[str]:
    """The files that only one of the two has, or whose `key` differs."""
    ours, theirs = ({(r.filename, key(r)) for r in data.records if r.labeled} for data in (now, own))
    return {name for name, _ in ours ^ theirs} - _left_out(own)


def _refuse_regrouping(now: Data, own: Data) -> None:
    """Groups that were corrected since a run began may show that its split leaks."""
    groups = {record.filename: record.group for record in now.records}
    records = [replace(record, group=groups.get(record.filename, record.group)) for record in own.records]
    if records != own.records and (leaks := shared_ids(Data(records=records))):
        way_out = "Start anew in another --run-dir, or keep this split and its flattered scores with --allow-leaks."
        raise UserError("\n  ".join(["Cannot resume: the groups have changed.", *map(str, leaks), way_out]))


def _restore(now: Data, own: Data, allow_leaks: bool) -> Data:
    """A run's own rows, with its images where they are `now`."""
    # Blocks move with every new file, and runs from before --allow-leaks read their ids by other rules.
    has_ids = now.grouped_by != BLOCKS and "allow_leaks" in own.begun
    if has_ids and not allow_leaks and own.begun["as_typed"]["split"] != "random":
        _refuse_regrouping(now, own)
    labels = {record.filename: record.label for record in now.records}
    if changed := [
        record.filename for record in own.records if labels.get(record.filename, record.label) != record.label
    ]:
        raise UserError(f"Cannot resume: the label has changed, for {some(changed, 5)}. Undo that.")
    data = replace(own, root=now.root, unlabeled=now.unlabeled, identities=now.identities, notices=[], is_strict=False)
    data.boxes = _boxes_of(now.boxes, own.classes)
    text = "The run keeps its own split.csv, although {count} images are now new, gone, or grouped or split otherwise"
    data.warn("own_split", text, _differing(now, own), 3)
    if own.begun["label_fraction"] < 1:  # split.csv leaves out the images without labels, which pretraining uses
        listed = {record.filename for record in own.records} | _left_out(own)
        withheld = [replace(record, labeled=False) for record in now.records if record.filename not in listed]
        data.records = sorted(own.records + withheld, key=lambda record: record.filename)
    return data


def _redraw(now: Data, first: Data, args: argparse.Namespace, fold: int) -> Data:
    """A fold of the rows that the `first` was drawn from, where the data, or the way it is read, has changed since."""
    left_out = _left_out(first)
    lacking = [r for r in now.records if r.filename in left_out or first.begun["label_fraction"] < 1]
    rows = {r.filename: replace(r, labeled=True) for r in lacking + first.records if r.label in first.classes}
    data = Data(now.root, first.kind, [rows[name] for name in sorted(rows)], first.classes, [], now.unlabeled)
    data.split = first.split
    data.grouped_by = first.grouped_by
    data.identities = now.identities
    data.boxes = _boxes_of(now.boxes, first.classes)
    _split_by_folds(data, fold, args.split_seed)
    _finish_split(data, args, fold)
    return data


def load_folds(args: argparse.Namespace, begun: Sequence[Data] = ()) -> dict[int, Data]:
    """The data of --fold or, with `all`, of every fold. A fold that has `begun` keeps its own split.csv."""
    if not begun:
        return _draw_folds(_list(args), args)
    first = begun[0]
    rules = {first.split, args.split or first.split}
    if len(rules) > 1 and not rules.isdisjoint({"given", *OWN_SPLITS}):  # a table may move
        raise UserError(f"Cannot resume: --split was {first.split}, is now {args.split}. Undo that.")
    to_come = (first.folds or 0) - len(begun) if args.fold == "all" else 0
    if not to_come and all(own.is_finished for own in begun):
        return {own.begun["fold"]: own for own in begun}
    allow_leaks = args.allow_leaks
    args = argparse.Namespace(**vars(args) | {"allow_leaks": True})
    needs_boxes = args.boxes or getattr(args, "method", "") == "locate"
    listing = None
    try:
        listing = _list(args)
        folds = _draw_folds(listing, args)
    except UserError:  # a table may be gone, or be one that a later release refuses
        if not args.data or (needs_boxes and not listing) or (to_come and first.split not in OWN_SPLITS):
            raise
        source = Path(args.data).expanduser().absolute()
        root = source if source.is_dir() else _image_root(source, args)
        boxes = listing.boxes if listing else {}
        folds = {first.begun["fold"]: Data(root, unlabeled=_unlabeled_folder(args), boxes=boxes)}
    now = folds.get(first.begun["fold"], folds[min(folds)])
    restored = {own.begun["fold"]: _restore(folds.get(own.begun["fold"], now), own, allow_leaks) for own in begun}
    if to_come and _differing(now, first):
        if first.split in OWN_SPLITS:
            folds = {fold: _redraw(now, first, args, fold) for fold in range(len(begun) + to_come)}
        if changed := _differing(folds[first.begun["fold"]], first, lambda record: record.split == "test"):
            raise UserError(f"Cannot resume: the data has changed, for {some(changed, 5)}, and would give other folds.")
    for data in folds.values():
        data.is_strict = args.skip_bad  # or else it skipped none, and its first fold has accepted them all
    return dict(sorted((folds | restored).items()))


# ---- The demo set

DEMO_GROUPS, DEMO_FRAMES, DEMO_SIZE = 30, 16, 96
DEMO_LESIONS = {  # the change of colour at a lesion's core and at its rim
    "bleeding": ((-50, -85, -65), (0, 0, 0)),
    "polyp": ((55, 35, 30), (-95, -65, -50)),
    "ulcer": ((55, 125, 95), (25, -45, -35)),
}


def demo_image(index: int, label: str | None = None) -> tuple[np.ndarray, str, tuple[float, float, float]]:
    """A generated frame [size, size, 3], its class, and the lesion's x, y and radius on a scale of -1 to 1."""
    patient = np.random.default_rng([0, index // DEMO_FRAMES])
    rng = np.random.default_rng([1, index])
    drawn = str(rng.choice(["normal", "polyp", "bleeding", "ulcer"], p=[0.45, 0.25, 0.18, 0.12]))
    label = label or drawn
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


def demo_boxes(data: Data, crop: Sequence[float] | None) -> dict[str, list[Box]]:
    boxes = {}
    for index, record in enumerate(data.records):
        x, y, radius = demo_image(index)[2]
        cells = [f"{(side + 1) * DEMO_SIZE / 2:.0f}" for side in (x - radius, y - radius, x + radius, y + radius)]
        if record.label in DEMO_LESIONS:
            boxes[record.filename] = [Box(record.label, tuple(_box_sides(cells, (DEMO_SIZE,) * 2, crop).flat))]
    return boxes


@contextmanager
def writing_cache(cache_dir: Path, way_out: str) -> Iterator[None]:
    try:
        cache_dir.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UserError(f"The cache in {cache_dir} cannot be written ({error.strerror or error}). {way_out}") from None


def write_demo(cache_dir: Path) -> Path:
    """Draw the demo set into the cache unless it is there, and return its label table."""
    table = cache_dir / "demo-1" / "labels.csv"
    if table.exists():
        return table
    with writing_cache(cache_dir, "Give another --cache-dir."), TemporaryDirectory(dir=cache_dir) as scratch:
        draft = Path(scratch, "demo")
        draft.mkdir()
        rows = []
        for index in range(DEMO_GROUPS * DEMO_FRAMES):
            pixels, label, _ = demo_image(index)
            rows.append((f"generated_{index:03}.png", label, f"g{index // DEMO_FRAMES:02}"))
            Image.fromarray(pixels).save(draft / rows[-1][0], compress_level=1)
        write_table(draft / table.name, ("filename", "label", "group"), rows)
        with suppress(OSError):  # another process drew the same set first
            draft.rename(table.parent)
    return table


# ---- Pixels

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
UPRIGHT = dict(zip((2, 4, 8, 3, 6, 5, 7), Image.Transpose, strict=True))  # what undoes each EXIF orientation
NEARLY_BLACK = 32  # of 255: data of 13 bits or fewer, stored as 16, stays below it


@contextmanager
def _decoding() -> Iterator[None]:
    """Turn whatever Pillow raises into a UserError."""
    try:
        yield
    except Image.DecompressionBombError:
        raise UserError(f"over the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise UserError(f"not a {READABLE}") from None
    except Exception as error:  # Pillow's decoders raise many types
        raise UserError(str(error)) from None


def _load_pixels(image: Any) -> None:
    """Only this notices a file that is cut short."""
    filename = getattr(image, "filename", "")
    image.filename = ""  # given a path, Pillow maps a plain TIFF into memory, and scrambles a turned one
    try:
        image.load()
    finally:
        image.filename = filename


def _significant_bits(image: Any) -> int:
    """What a PNG's sBIT chunk states, else 16. Pillow skips that chunk, so it is read from the image's file."""
    content = b""
    if image.format == "PNG" and image.fp:
        image.fp.seek(0)
        content = image.fp.read()
    elif image.format == "PNG" and os.path.isfile(image.filename):
        content = Path(image.filename).read_bytes()
    chunk = re.search(rb"(?s)\0\0\0\x01sBIT(.)", content.partition(b"IDAT")[0])
    return chunk[1][0] if chunk else 16


def _eight_bits(image: Any, significant_bits: int) -> tuple[Image.Image, int]:
    """16-bit grey, scaled by the depth that its file states, and its highest value where it states none.

    Pillow's own conversion clips it to white.
    """
    values = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    depths = [significant_bits, np.max(tags.get(ExifTags.Base.BitsPerSample, 16)).item()]
    stated = [*(2**depth - 1 for depth in depths), *np.ravel(tags.get(ExifTags.Base.MaxSampleValue, []))]
    top = min((top for top in stated if top >= max(1, values.max())), default=65535)  # else they are scaled already
    grey = (values / (top / 255)).round().astype(np.uint8)
    white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    return Image.fromarray(255 - grey if white_is_zero else grey), grey.max() if top == 65535 else 0


def as_rgb(image: Image.Image, is_strict: bool = True) -> Image.Image:
    """A Pillow image as upright 8-bit RGB: the one rule for training and prediction. Alpha is dropped.

    The given image is not changed. If it needs no conversion, it is returned itself.
    """
    with _decoding():
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        is_16_bit_grey = image.mode.startswith("I;16")
        # Both come before loading, which lets go of the file and of its `tile`.
        bits = _significant_bits(image) if is_16_bit_grey else 8
        is_16_bit_color = not is_16_bit_grey and re.search(";16[BLN]", str(getattr(image, "tile", "")))
        _load_pixels(image)
        if image.mode in ("F", "I"):
            raise UserError("signed or 32-bit pixels have no fixed range; save it with 8 or 16 bits")
        result, highest = _eight_bits(image, bits) if is_16_bit_grey else (image, 0)
        if result.mode != "RGB":
            result = result.convert("RGBA").convert("RGB")
        if is_16_bit_color:  # of which Pillow has kept the high bytes
            highest = np.asarray(result).max()
        if is_strict and 0 < highest < NEARLY_BLACK:
            raise UserError("it uses only the lowest of its 16 bits, and would be nearly black. Save it with 8 bits")
    turn = None
    with suppress(Exception):  # damaged EXIF leaves the pixels whole
        turn = UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if turn is not None:
        result = result.transpose(turn)
    if result is not image:
        result.info = {}  # or its EXIF would have it turned again
    return result


def open_image(path: str | os.PathLike[str], is_strict: bool = True) -> Image.Image:
    """The file, by the rule of `as_rgb`. Its `info` holds the file's `digest` and its `format`.

    Runs that began before release 0.5 took nearly black images and first pages too, and go on without `is_strict`.
    """
    if not os.path.isfile(path):
        raise UserError("no such file")
    with _decoding():
        content = Path(path).read_bytes()
        stored: Any = Image.open(io.BytesIO(content), formats=FORMATS)
        if is_strict and stored.format != "MPO" and getattr(stored, "is_animated", False):
            raise UserError("it has several pages or frames. Save each as a file of its own")
    image = as_rgb(stored, is_strict)
    image.info = {"digest": file_digest(content), "format": stored.format.replace("MPO", "JPEG")}
    return image


def cropped(image: Image.Image, crop: Sequence[float]) -> Image.Image:
    left, top, right, bottom = np.round(np.multiply(crop, image.size * 2)).astype(int).tolist()
    return image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))


@dataclass
class Framing:
    """How an image becomes uint8 [3, size, size]. With no crop or mask it is only resized, as in both papers."""

    size: int
    crop: Sequence[float] | None = None
    keep: np.ndarray | None = None  # [size, size]: False where the mask blacks out

    def apply(self, image: Image.Image) -> np.ndarray:
        if self.crop:
            image = cropped(image, self.crop)
        image = image.resize((self.size, self.size), Image.Resampling.BILINEAR)
        pixels = np.stack([np.asarray(band) for band in image.split()])
        return pixels if self.keep is None else pixels * self.keep


def make_framing(size: int, crop: Sequence[float] | None, mask: str | None) -> Framing:
    """A mask keeps only the pixels that lie wholly within it, so that resizing lets nothing seep in."""
    if mask is None:
        return Framing(size, crop)
    if mask == "circle":
        shape = Image.new("L", (4 * size, 4 * size))
        ImageDraw.Draw(shape).ellipse((0, 0, 4 * size - 1, 4 * size - 1), 255)
    else:
        try:
            values = np.asarray(open_image(Path(mask).expanduser())).max(2)
        except UserError as error:
            raise UserError(f"--mask {mask} must be circle or an image: {error}.") from None
        shape = Image.fromarray(np.uint8(255) * (values > values.max() / 8))
    keep = Framing(size, None if mask == "circle" else crop).apply(shape)[0] == 255
    if not keep.any():
        raise UserError(f"--mask {mask} leaves nothing of the images. It must be white where they are kept.")
    return Framing(size, crop, keep)


def decode(path: str | os.PathLike[str], size: int) -> np.ndarray:
    """The file as uint8 [3, size, size]: resized without a crop, as in both papers."""
    return Framing(size).apply(open_image(path))


@dataclass
class Images:
    """The pixels of many files, all checked on construction: `bad` gives the fault of each unreadable one.

    The cache is a few shards. Each is named by a hash of its files' paths, sizes and times, and appears by rename.
    So jobs share the work without locks, a killed build goes on where it was, and a changed file is decoded anew.
    """

    root: Path
    names: list[str]
    framing: Framing
    cache_dir: Path | None = None
    workers: int = 0
    say: Callable[[str], None] = print
    is_strict: bool = True

    def __post_init__(self) -> None:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is stricter
        check_root(self.root, self.names)
        self.shape = (3, self.framing.size, self.framing.size)
        self.bad: dict[int, str] = {}
        self.digests = np.zeros(len(self.names), "<i8")  # of each file's bytes; 0 for an unreadable one
        self.shards: list[Path] = []
        self.shard_length = max(64, math.ceil(len(self.names) / 128))
        self.decoded = 0
        with ThreadPoolExecutor(max(1, self.workers)) as pool:
            if self.cache_dir is not None:
                self._open_cache(self.cache_dir, pool)
            self.cached = self.digests != 0
            unchecked = np.flatnonzero(~self.cached).tolist()
            if len(unchecked) > 1000:
                self.say(f"Checking {len(unchecked):,} image files")
            deque(self._decode_all(unchecked, pool, self.is_strict), maxlen=0)

    def _decode_all(self, indices: Sequence[int], pool: ThreadPoolExecutor, is_strict: bool) -> Iterator[np.ndarray]:
        """Each file's pixels. Its digest, or its fault, is noted on the way."""

        def attempt(index: int) -> np.ndarray:
            try:
                image = open_image(self.root / self.names[index], is_strict)
            except UserError as error:
                self.bad[index] = str(error)
                return np.zeros(self.shape, np.uint8)
            self.bad.pop(index, None)
            self.digests[index] = image.info["digest"]
            return self.framing.apply(image)

        for start in range(0, len(indices), 256):
            for pixels in pool.map(attempt, indices[start : start + 256]):
                self.decoded += 1
                if self.decoded % 10_000 == 0:
                    self.say(f"Decoded {self.decoded:,} of {len(self.names):,} images")
                yield pixels

    def _shard_name(self, span: range) -> str:
        about = f"{self.root.resolve()} {self.shape} {self.framing.crop} {Image.__version__}"
        key = hashlib.sha256(about.encode(errors="replace"))
        key.update(b"" if self.framing.keep is None else self.framing.keep.tobytes())
        for name in self.names[span.start : span.stop]:
            try:
                stat = os.stat(os.path.join(self.root, name))
                key.update(os.fsencode(f"{name} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\n"))
            except (OSError, ValueError):
                key.update(os.fsencode(f"{name} missing\n"))
        return f"pixels-4-{key.hexdigest()[:32]}.u8"  # raise the number whenever the rules of decoding change

    def _open_cache(self, cache_dir: Path, pool: ThreadPoolExecutor) -> None:
        """A shard holds its images' pixels, then their digests."""
        every = range(len(self.names))
        image_bytes = math.prod(self.shape)
        spans = [every[start : start + self.shard_length] for start in every[:: self.shard_length]]
        shards = {cache_dir / self._shard_name(span): span for span in spans}

        def whole(path: Path) -> bool:
            size = len(shards[path]) * (image_bytes + self.digests.itemsize)
            return os.path.isfile(path) and path.stat().st_size == size

        if missing := [path for path in shards if not whole(path)]:
            with writing_cache(cache_dir, "Give another --cache-dir, or --no-cache."):
                count = sum(len(shards[path]) for path in missing)
                needed = count * image_bytes
                free = shutil.disk_usage(cache_dir).free
                self.say(f"Cache: {count:,} images at {self.shape[1]} px take {needed / 1e9:.3g} GB in {cache_dir}")
                if needed > 0.9 * free:  # checkpoints need room too
                    self.say(f"Warning: that does not fit in the {free / 1e9:.3g} GB free, so the files are read.")
                    return
                for path in random.SystemRandom().sample(missing, len(missing)):  # each process in its own order
                    if not whole(path):
                        with replacing(path, uuid.uuid4().hex) as file:
                            decoded = self._decode_all(shards[path], pool, is_strict=True)
                            file.writelines(pixels.tobytes() for pixels in decoded)
                            file.write(self.digests[shards[path]].tobytes())
        for path, span in shards.items():
            self.digests[span] = np.fromfile(path, "<i8", offset=len(span) * image_bytes)
        self.shards = list(shards)

    def read(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """uint8 [len(indices), 3, size, size]. No shard is held open: macOS allows a process only 256 files."""
        result = np.empty((len(indices), *self.shape), np.uint8)
        for pixels, index in zip(result, indices, strict=True):
            if self.cached[index]:
                shard, place = divmod(int(index), self.shard_length)
                with self.shards[shard].open("rb") as file:
                    file.seek(place * pixels.size)
                    file.readinto(pixels.data)
                continue
            try:
                pixels[:] = self.framing.apply(open_image(self.root / self.names[index], is_strict=False))
            except UserError as error:
                raise UserError(f"{self.root / self.names[index]} can no longer be read: {error}.") from None
        return result

    def faults(self) -> list[str]:
        return [f"{self.names[index]}: {fault}" for index, fault in sorted(self.bad.items())]


@dataclass
class Split:
    """Some rows of `images`, with their class indices (-1 for no label)."""

    images: Images
    rows: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Self:
        return replace(self, rows=self.rows[which], labels=self.labels[which])

    def pixels(self) -> np.ndarray:
        return self.images.read(self.rows)

    def digests(self) -> np.ndarray:
        return self.images.digests[self.rows]


def _fingerprint(record: Record, split: str, content: int, boxes: object = "") -> int:
    return digest(os.fsencode(f"{record.filename} ({split}) {record.label} {record.group} {content}{boxes}"))


def summary(data: Data, splits: dict[str, Split]) -> dict[str, Any]:
    """What config.json says of the data."""
    keep = splits["train"].images.framing.keep
    facts = {key: getattr(data, key) for key in ("classes", "split", "folds", "grouped_by", "skipped")}
    if data.added is not None:
        facts["added_images"] = len(data.added)
    return facts | {
        "data_kind": data.kind,
        "data_root": str(data.root.resolve()),
        "data_digest": f"{digest(np.array(list(data.fingerprints.values())).tobytes()):016x}",
        "mask_digest": None if keep is None else digest(keep.tobytes()),
        "sizes": {name: len(split) for name, split in splits.items()},
    }


def with_notices(config: dict[str, Any], notices: list[Notice]) -> dict[str, Any]:
    """A run's config as it is stored, with each of these warnings once however often the run is resumed."""
    config = {key: value for key, value in config.items() if value or key != "more_data"}
    new = [notice for notice in notices if str(notice) not in config.get("warnings", [])]
    sentences = [*config.get("warnings", []), *map(str, new)]
    return config | {"warnings": sentences, "notices": [*config.get("notices", []), *map(asdict, new)]}


def _take_fingerprints(data: Data, splits: dict[str, Split], known: set[int]) -> None:
    """Hash each image's name, label, group, split, bytes and boxes. On --resume, none may have changed."""
    for name, split in splits.items():
        records = data.subset(name) or [Record(split.images.names[row], "") for row in split.rows]
        for record, content in zip(records, split.digests().tolist(), strict=True):
            boxes = data.boxes.get(record.filename, "")
            data.fingerprints[f"{record.filename} ({name})"] = _fingerprint(record, name, content, boxes)
    before, now = data.begun, summary(data, splits)
    if before and before.get("mask_digest") != now["mask_digest"]:
        raise UserError("Cannot resume: --mask is another. Undo that, or use a new --run-dir.")
    if before and before["data_digest"] != now["data_digest"]:
        new = [name for name, value in data.fingerprints.items() if known and value not in known]
        which = some(new, 5) or f"it had {before['sizes']} images, and has {now['sizes']}"
        raise UserError(f"Cannot resume: the data has changed in content ({which}). Undo that, or use a new --run-dir.")


def _add_to_seen(data: Data, splits: dict[str, Split], allow_leaks: bool) -> None:
    """Check that --weights have not learned from the test set, then add this run's images and groups to `data.seen`."""
    test = splits["test"]
    images = data.seen["seen"]
    groups = data.seen["seen_groups"]
    # An image that --allow-leaks has kept in two splits is no fault of the weights.
    learning = {record.filename for record in data.records if record.split != "test"}
    own = test.images.digests[[name in learning for name in test.images.names]]
    if leaked := len(np.intersect1d(np.setdiff1d(images, own), test.digests())):
        raise UserError(
            f"--weights was trained on {leaked:,} of this run's test images. "
            "Train the weights with this run's --data and split, or give --split that run's split.csv."
        )
    learned = group_names(record for record in data.records if record.split != "test")
    learned |= ids_in(data, "train", "val")[data.grouped_by]
    tested = [] if data.grouped_by == BLOCKS else sorted(group_names(data.subset("test")) - learned)  # those are no ids
    text = "--weights was trained on {count} groups with the ids of test groups. If they are the same, scores flatter"
    if shared := list(itertools.compress(tested, np.isin(group_digests(tested), groups))):
        notice = Notice.about("weights_saw_groups", text, shared)
        if not allow_leaks:
            raise UserError(f"{notice} If they are other patients who are numbered alike, give --allow-leaks.")
        data.notices.append(notice)
    images = np.concatenate([images, *(splits[name].digests() for name in ("train", "val", "pretrain"))])
    data.seen = {"seen": np.unique(images), "seen_groups": np.union1d(groups, group_digests(learned))}


def _pretraining_rows(
    data: Data, labeled: Images, pool: Images, known: set[int], say: Callable[[str], None]
) -> list[int]:
    """The rows of `pool` that hold nothing of the validation or the test split."""
    files = [(row, pool.names[row], content) for row, content in enumerate(pool.digests.tolist()) if content]
    if known:
        return [row for row, name, c in files if _fingerprint(Record(name, ""), "pretrain", c) in known]
    splits = {record.filename: record.split for record in data.records}
    if pool is labeled:
        rows = [row for row, name, _ in files if splits.get(name) == "train"]
        say(f"Pretraining on the {len(rows):,} images of the training split")
        return rows
    held_out = set(labeled.digests[[splits.get(name) != "train" for name in labeled.names]].tolist())
    names_held_out = held_out_filter(data)
    holding = {posixpath.dirname(name) for _, name, content in files if content in held_out}
    ids = set(map(_key_digest, _held_out_keys(data)))
    examinations = set()  # that are dropped whole
    for folder in {posixpath.dirname(name) for _, name, _ in files}:
        record = pool.root / folder / FRAMES_RECORD
        stored = read_json(record)  # which may be another tool's
        above = stored.get("folder_digests", []) if isinstance(stored, dict) else []
        if ids.intersection(above) or (folder in holding and record.exists()):
            examinations.add(folder)
    rows = []
    for row, name, content in files:
        is_held_out = content in held_out or posixpath.dirname(name) in examinations
        if not (is_held_out or names_held_out(f"{pool.root.name}/{name}")):
            rows.append(row)
    dropped = len(files) - len(rows)
    say(f"Pretraining on {len(rows):,} images in {pool.root}; dropped {dropped:,} as validation or test material")
    return rows


def open_splits(
    data: Data, args: argparse.Namespace, say: Callable[[str], None], fingerprints: Any = None
) -> dict[str, Split]:
    """Check and cache all images, and return the splits `train`, `val`, `test` and `pretrain`.

    A resumed run gives its checkpoint's `fingerprints`, which settle the images that it pretrains on.
    """
    known = set() if fingerprints is None else set(fingerprints.tolist())
    say(describe(data, args.fold))
    said = len(data.notices)
    cache_dir = None if args.no_cache else Path(args.cache_dir).expanduser()
    reading = (make_framing(args.image_size, args.crop, args.mask), cache_dir, args.workers, say, data.is_strict)
    images = pool = Images(data.root, [record.filename for record in data.records], *reading)
    data.skipped = images.faults()
    pretraining = getattr(args, "pretrain_epochs", 0)
    if pretraining and data.unlabeled:
        names = only_images(data.unlabeled, walk(data.unlabeled)[0])
        pool = Images(data.unlabeled, names if known else without_masks(names, data.notices), *reading)
        data.skipped += pool.faults()
    if count := len(data.skipped):
        listing = "\n  ".join([f"{count:,} files cannot be read:", *data.skipped[:50]])
        if count > 50:
            listing += "\n  …"
        if not args.skip_bad:
            raise UserError(f"{listing}\nMend or remove them, or go on without them with --skip-bad.")
        say(f"Warning: skipped. {listing}")
    if not data.begun:
        settle_copies(data, args, images.digests.tolist())
    if data.copies:
        say(f"Copies: {len(data.copies):,} images are left out, as they have an exact copy in another split")
    unlabeled = np.array(_pretraining_rows(data, images, pool, known, say) if pretraining else [], np.int64)

    rows = {name: row for row, name in enumerate(images.names) if row not in images.bad}
    data.records = [record for record in data.records if record.filename in rows]
    if data.classes:
        check_split(data, args.fold)
    index = {label: position for position, label in enumerate(data.classes)}
    splits = {}
    for split in SPLITS:
        chosen = [(rows[record.filename], index[record.label]) for record in data.subset(split)]
        splits[split] = Split(images, *np.array(chosen, np.int64).reshape(-1, 2).T)
    splits["pretrain"] = Split(pool, unlabeled, np.full(len(unlabeled), -1))
    _take_fingerprints(data, splits, known)
    if not data.begun:
        _add_to_seen(data, splits, args.allow_leaks)
    for notice in data.notices[said:]:
        say(f"Warning: {notice}")
    return splits


def _digests_of_equal_sizes(data: Data) -> Iterator[int]:
    """0 for a file that is missing, empty or alone in its size, which can be no copy and so is not read."""
    paths = [os.path.join(data.root, record.filename) for record in data.records]
    sizes = [os.path.getsize(path) if os.path.isfile(path) else 0 for path in paths]
    files = Counter(sizes)
    for path, size in zip(paths, sizes, strict=True):
        yield file_digest(Path(path).read_bytes()) if size and files[size] > 1 else 0


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=HelpFormatter)
    show = parser.add_subparsers(required=True).add_parser("show", help="what is recognised, per class and split")
    show.add_argument("path", nargs="?", help="the same as --data")
    show.add_argument("--out", type=Path, help="write the split as a split.csv")
    add_overwrite(show.add_argument)
    add_data_flags(show)
    args = parser.parse_args(argv)
    args.data = args.path or args.data
    try:
        if args.out:
            refuse_overwriting(args.out, args.overwrite)
            if args.out.resolve() in [Path(path).resolve() for path in (args.data, *args.more_data) if path]:
                raise UserError("--out would overwrite the label table. Give another file.")
        data = load(args)
        if args.out:  # so that the table is one that --split accepts
            settle_copies(data, args, _digests_of_equal_sizes(data))
        print(describe(data, args.fold))
        if data.unlabeled:
            print(f"Unlabelled images for pretraining: {data.unlabeled}")
        if args.out:
            write_split(args.out, data)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    main()
