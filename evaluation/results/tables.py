"""A table of labelled predictions, a run's own or any tool's, as rows that can be scored."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .. import Notice, UserError, datasets, some
from .reader import ScoreTable, is_off_one, read_score_table
from .stored import config_notices

# Why a row is no fair test of the model.
SEEN_IMAGE = Notice("seen_image", "The model has learned from some of these images, so this is no outside test")
SEEN_GROUP = Notice(
    "seen_group",
    "The model has learned from groups with some of these ids. If they are the same patients, this is no outside test",
)
SEEN = {"seen_image": SEEN_IMAGE, "seen_by_folds": SEEN_IMAGE, "seen_group": SEEN_GROUP}  # by the kind in a table
READ_COLUMNS = {"filename", "label", "predicted", "score", "flagged", "threshold", "normalclasses", "imageroot"}
READ_COLUMNS |= {"group", "notices", "warning"}


@dataclass(frozen=True)
class Columns:
    """The columns that flags have named. The others are found by their usual names."""

    filename: str | None = None
    label: str | None = None
    group: str | None = None
    by: str | None = None  # that of `report --by`


@dataclass(frozen=True)
class Flagging:
    """What a table tells of the rule behind its columns `score` and `flagged`."""

    normal: tuple[str, ...] = ()
    threshold: float | None = None


@dataclass(slots=True)
class Prediction:
    filename: str
    label: str
    group: str
    predicted: str
    probabilities: dict[str, float]
    source: Path  # the table that it came from
    seen: Notice | None = None  # one of SEEN, if the image is no fair test of the model
    score: float | None = None  # these three come from a calibrated model
    flagged: bool | None = None
    flagging: Flagging = Flagging()
    subgroup: str = ""  # its cell in the column `Columns.by`


@dataclass
class Result:
    """A run folder, finished or not, or a predictions table alone."""

    path: Path
    rows: list[Prediction] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    log: list[dict[str, Any]] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    is_table: bool = False
    image_root: Path = Path()  # where the rows' file names start from
    unscored: set[str] = field(default_factory=set)  # the file names of the rows that were no fair test


class LabelMap:
    """--label-map a=b,c=b renames true and predicted classes alike. Classes that get one name are joined."""

    def __init__(self, text: str | None = None) -> None:
        pairs = [[name.strip() for name in pair.rsplit("=", 1)] for pair in text.split(",")] if text else []
        self.names = {datasets.folded(pair[0]): pair[-1] for pair in pairs}
        if any(len(pair) != 2 or not all(pair) for pair in pairs) or len(self.names) < len(pairs):
            raise UserError(f"--label-map {text} must be like old=new,other=new, with each old name once.")
        self.met: set[str] = set()

    def __call__(self, name: str) -> str:
        self.met.add(name)
        return self.names.get(datasets.folded(name), name)

    def join(self, probabilities: Iterable[tuple[str, float]]) -> dict[str, float]:
        joined: dict[str, float] = defaultdict(float)
        for name, value in probabilities:
            joined[self(name)] += value
        return dict(joined)

    def normal(self, normal: Iterable[str], classes: Iterable[str]) -> tuple[str, ...]:
        """The normal classes under their new names. None are left if one is joined with a finding."""
        renamed = set(map(self, normal))
        findings = {self(name) for name in set(classes) - set(normal)}
        return () if renamed & findings else tuple(sorted(renamed))

    def refuse_unused(self) -> None:
        if unused := self.names.keys() - {datasets.folded(name) for name in self.met}:
            raise UserError(f"--label-map names {some(unused)}, but the classes are {some(self.met, 30)}.")


def read_classes(table: ScoreTable, rename: LabelMap, is_own: bool) -> list[str]:
    """The class of each column p_<class>, then the second of two classes if it has none. A run's own classes stand."""
    path = table.path
    if not (table.classes or "predicted" in table.cells):
        raise UserError(f"{path} needs rows with a column predicted, or a column p_<class> for each class.")
    labels = set(table.cells["label"])
    predicted = set(table.cells.get("predicted", []))
    written = (labels | predicted) - {""}
    datasets.check_spelling("Classes", written)
    named = set(map(rename, written))
    if len(named) > datasets.MAX_CLASSES:
        raise UserError(f"{path} is over the limit of {datasets.MAX_CLASSES} classes. Does it hold class names?")
    for key in ("filename", "label", "predicted"):
        cells = table.cells.get(key, [])
        is_blank = (not cell if is_own else bool(datasets.NO_VALUE.fullmatch(cell)) for cell in cells)
        table.refuse(is_blank, f"{key} is blank, or marked as missing. Fill it in or remove it")
    if not is_own:
        datasets.check_classes(named, combinations=bool(table.classes))
    if not table.classes:
        if set(map(rename, labels)).isdisjoint(map(rename, predicted)):
            raise UserError(f"In {path}, label and predicted have no class in common. Match them with --label-map.")
        return []
    spelled = {datasets.folded(name): name for name in written}
    classes = [spelled.get(datasets.folded(name), name) for name in table.classes]
    others = sorted(named - set(map(rename, classes)))
    if others and (len(classes), len(others)) != (1, 1):
        raise UserError(f"{path} has no column p_<class> for {some(others)}. To rename classes, see --label-map.")
    return classes + others


def exclusive_probabilities(table: ScoreTable, classes: list[str]) -> np.ndarray:
    """[rows, classes]. The class that has no column gets what the other leaves."""
    probabilities = table.probabilities
    if len(classes) > len(table.classes):
        probabilities = np.column_stack([probabilities, (1 - probabilities.sum(1)).clip(min=0)])
    if classes and (is_off := is_off_one(probabilities)).any():
        table.refuse(is_off.tolist(), f"the probabilities add up to {probabilities[is_off][0].sum():.3f}, not 1")
    return probabilities


def read_groups(result: Result, columns: dict[str, str], table: ScoreTable, chosen: str | None) -> list[str]:
    if result.config and not chosen:
        return table.cells.get("group", [""] * len(table))
    ids = {name: table.cells[key] for key, name in columns.items() if key in table.cells}
    names = map(datasets.clean_filename, table.cells.get("filename", [""] * len(table)))  # which tell a review's rows
    data = datasets.Data(records=[datasets.Record(name, "") for name in names], notices=result.notices)
    datasets.group_rows(data, result.path, ids, list(table.lines), chosen)
    return [record.group for record in data.records]


def read_subgroups(header: list[str], table: ScoreTable, chosen: Columns) -> list[str]:
    if chosen.by is None:
        return [""] * len(table)
    keys = {datasets.column_key(name): name for name in header if name}
    key = datasets.column_key(chosen.by)
    if key not in keys or key.startswith("p_"):
        others = [name for own, name in keys.items() if not own.startswith("p_")]
        raise UserError(
            f"{table.path} has no column {chosen.by!r} for --by. Beside probabilities, it has {some(others, 30)}. "
            "A label table's other columns are kept by evaluate.py predict --labeled."
        )
    for role, name in {"filename": chosen.filename, "label": chosen.label}.items():  # which are read under these keys
        if name and key == role != datasets.column_key(name):
            raise UserError(f"--by cannot read the column {role} while --{role}-column names another. Rename it.")
        is_read_as_role = key == datasets.column_key(name) if name else key in datasets.OTHER_HEADERS[role]
        if is_read_as_role and key not in table.cells:
            return table.cells[role]
    return table.cells[key]


def read_predictions(path: Path, rename: LabelMap, chosen: Columns | None = None) -> Result:
    """Any tool's table: `label`, with `predicted` or a column `p_<class>` for each class."""
    chosen = chosen or Columns()
    header, lines = datasets.read_table(path, "label", filename=chosen.filename, label=chosen.label)
    id_columns = datasets.id_columns(path, header, chosen.group)
    table = read_score_table(path, lines, {*READ_COLUMNS, *id_columns, datasets.column_key(chosen.by or "label")})
    config = datasets.config_beside(path)
    result = Result(path, config=config, notices=config_notices(config), is_table=True)
    if not table and config:
        return result
    result.image_root = Path(config.get("data_root") or path.parent / table.common_cell("imageroot"))
    classes = read_classes(table, rename, is_own=bool(config))
    groups = read_groups(result, id_columns, table, chosen.group)
    subgroups = read_subgroups(header, table, chosen)
    probabilities = exclusive_probabilities(table, classes)
    notices = table.notices()
    flags = table.flags(result.notices)
    scores = table.scores()
    flagging = Flagging()
    if flags is not None:
        flagging = Flagging(rename.normal(table.normal_classes(classes, probabilities), classes), table.threshold())

    rows: dict[str | int, Prediction] = {}
    for place, line in enumerate(table.lines):
        by_class = rename.join(zip(classes, probabilities[place].tolist(), strict=True))
        if "predicted" in table.cells and len(by_class) == len(classes):
            predicted = rename(table.cells["predicted"][place])
        else:  # joined classes may outweigh the predicted one
            predicted = max(sorted(by_class), key=by_class.__getitem__)
        filename = datasets.clean_filename(table.cells["filename"][place]) if "filename" in table.cells else ""
        row = Prediction(filename, rename(table.cells["label"][place]), groups[place], predicted, by_class, path)
        row.subgroup = subgroups[place]
        row.seen = next((SEEN[notice.kind] for notice in notices[place] if notice.kind in SEEN), None)
        if flags is not None:
            row.score = None if scores is None else float(scores[place])
            row.flagged = bool(flags[place])
            row.flagging = flagging
        if rows.setdefault(filename or line, row) != row:
            raise UserError(f"{path}, line {line}: {filename} stands twice, with different values. Keep one row.")
    result.rows = list(rows.values())
    result.notices += dict.fromkeys(itertools.chain.from_iterable(notices))
    return result
