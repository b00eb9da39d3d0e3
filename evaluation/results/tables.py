"""Reading a table of predictions: a run's own, or any tool's."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import Notice, UserError, datasets, some
from .stored import config_notices, read_notice

# What `predict` writes into a row's cell of the column `warning`. Tables hold these very words, so they never change.
SEEN_IMAGE = Notice("seen_image", "The model has learned from some of these images, so this is no outside test")
SEEN_GROUP = Notice(
    "seen_group",
    "The model has learned from groups with some of these ids. If they are the same patients, this is no outside test",
)
SEEN_BY_FOLDS = Notice(
    "seen_by_folds",
    "The model is made of folds that have learned from some of these images, so those are no test and get no score",
)
SEEN = {str(notice): notice for notice in (SEEN_IMAGE, SEEN_GROUP, SEEN_BY_FOLDS)}
BETWEEN_WARNINGS = " | "
FLAGS = {  # the cells of the column `flagged`
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no"), False),
}
Table = list[tuple[int, dict[str, str]]]  # each row's line number and cells


@dataclass(frozen=True)
class Columns:
    """The columns that flags have named. The others are found by their usual names."""

    filename: str | None = None
    label: str | None = None
    group: str | None = None


@dataclass(slots=True)
class Prediction:
    filename: str
    label: str
    group: str
    predicted: str
    probabilities: dict[str, float]
    source: Path  # the table that it came from
    seen: Notice | None = None  # one of SEEN, if the image is no fair test of the model
    score: float | None = None  # these two come from a calibrated model
    flagged: bool | None = None


@dataclass
class Result:
    """A run folder, finished or not, or a predictions table alone."""

    path: Path
    rows: list[Prediction] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    log: list[dict[str, Any]] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    is_table: bool = False


class LabelMap:
    """--label-map a=b,c=b renames true and predicted classes alike. Classes that get one name are joined."""

    def __init__(self, text: str | None = None) -> None:
        pairs = [[name.strip() for name in pair.rsplit("=", 1)] for pair in text.split(",")] if text else []
        self.names = {pair[0].casefold(): pair[-1] for pair in pairs}
        if any(len(pair) != 2 or not all(pair) for pair in pairs) or len(self.names) < len(pairs):
            raise UserError(f"--label-map {text} must be like old=new,other=new, with each old name once.")
        self.met: set[str] = set()

    def __call__(self, name: str) -> str:
        self.met.add(name)
        return self.names.get(name.casefold(), name)

    def join(self, probabilities: Iterable[tuple[str, float]]) -> dict[str, float]:
        joined: dict[str, float] = defaultdict(float)
        for name, value in probabilities:
            joined[self(name)] += value
        return dict(joined)

    def refuse_unused(self) -> None:
        if unused := self.names.keys() - {name.casefold() for name in self.met}:
            raise UserError(f"--label-map names {some(unused)}, but the classes are {some(self.met, 30)}.")


def read_probability(cell: str) -> float:
    """A decimal comma is no doubt in a number that cannot pass 1."""
    value = float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
    if not 0 <= value <= 1.000001:
        raise ValueError(cell)
    return value


def read_probabilities(path: Path, line: int, cells: Iterable[str], one_missing: bool = False) -> list[float]:
    try:
        p = [read_probability(cell) for cell in cells]
    except ValueError as error:
        raise UserError(f"{path}, line {line}: probabilities must be numbers from 0 to 1 ({error}).") from None
    p += [max(0, 1 - sum(p))] * one_missing
    if p and abs(sum(p) - 1) > 0.01 + 0.005 * len(p):  # room for rounding to two places
        raise UserError(f"{path}, line {line}: the probabilities add up to {sum(p):.3f}, not 1.")
    return p


def read_warnings(cell: str) -> list[Notice]:
    """A cell of the column `warning`."""
    return [SEEN.get(text) or read_notice(text) for text in cell.split(BETWEEN_WARNINGS) if text]


def read_flags(table: Table, notices: list[Notice]) -> list[tuple[float | None, bool | None]]:
    """Each row's `score` and `flagged`. Other tools give these names other meanings, so neither is ever an error."""
    nothing: list[tuple[float | None, bool | None]] = [(None, None)] * len(table)
    if "flagged" not in table[0][1]:
        return nothing
    if odd := [line for line, row in table if row["flagged"].casefold() not in FLAGS]:
        text = f"The column flagged is not read, as line {odd[0]} holds neither 1 nor 0"
        notices.append(Notice("flags_unread", text))
        return nothing
    flags = [FLAGS[row["flagged"].casefold()] for _, row in table]
    try:
        return [(read_probability(row["score"]), flag) for (_, row), flag in zip(table, flags, strict=True)]
    except (KeyError, ValueError):
        return [(None, flag) for flag in flags]


def read_classes(path: Path, table: Table, rename: LabelMap, is_own: bool) -> tuple[dict[str, str], list[str]]:
    """The class of each column p_<class>, and the second of two classes if it has none. A run's own classes stand."""
    keys = list(table[0][1]) if table else []
    written = {row.get(key, "") for _, row in table for key in ("label", "predicted")} - {""}
    datasets.check_spelling("Classes", written)
    named, spelled = set(map(rename, written)), {name.casefold(): name for name in written}
    columns = {key: spelled.get(key[2:].casefold(), key[2:]) for key in keys if key.startswith("p_")}
    if not (columns or "predicted" in keys):
        raise UserError(f"{path} needs rows with a column predicted, or a column p_<class> for each class.")
    if max(len(named), len(columns)) > datasets.MAX_CLASSES:
        raise UserError(f"{path} is over the limit of {datasets.MAX_CLASSES} classes. Does it hold class names?")
    for key in {"filename", "label", "predicted"}.intersection(keys):
        is_blank = (lambda cell: not cell) if is_own else datasets.NO_VALUE.fullmatch
        if blank := [line for line, row in table if is_blank(row[key])]:
            raise UserError(f"{path}, line {blank[0]}: {key} is blank, or marked as missing. Fill it in or remove it.")
    if not is_own:
        datasets.check_classes(named, combinations=bool(columns))
    if not columns and {rename(row["label"]) for _, row in table}.isdisjoint(rename(r["predicted"]) for _, r in table):
        raise UserError(f"In {path}, label and predicted have no class in common. Match them with --label-map.")
    others = sorted(named - set(map(rename, columns.values()))) if columns else []
    if others and (len(columns), len(others)) != (1, 1):
        raise UserError(f"{path} has no column p_<class> for {some(others)}. To rename classes, see --label-map.")
    return columns, others


def read_groups(result: Result, header: list[str], table: Table, chosen: str | None) -> list[str]:
    columns = datasets.id_columns(result.path, header, chosen)
    if result.config and not chosen:
        return [row.get("group", "") for _, row in table]
    ids = {name: [row[key] for _, row in table] for key, name in columns.items() if key in table[0][1]}
    data = datasets.Data(records=[datasets.Record("", "") for _ in table], notices=result.notices)
    datasets.group_rows(data, result.path, ids, [line for line, _ in table], chosen)
    if not data.grouped_by and (unused := [name for name, cells in ids.items() if 1 < len(set(cells)) < len(cells)]):
        text = f"The column {unused[0]} is not taken as the groups. If it names patients or videos, see --group-column"
        result.notices.append(Notice("unused_ids", text))
    return [record.group for record in data.records]


def read_predictions(path: Path, rename: LabelMap, chosen: Columns | None = None) -> Result:
    """Any tool's table: `label`, with `predicted` or a column `p_<class>` for each class."""
    roles = {"filename": chosen.filename, "label": chosen.label} if chosen else {}
    header, lines = datasets.read_table(path, "label", **roles)
    table, config = list(lines), datasets.config_beside(path)
    result = Result(path, config=config, notices=config_notices(config), is_table=True)
    if not table and config:
        return result
    columns, others = read_classes(path, table, rename, is_own=bool(config))
    groups = read_groups(result, header, table, chosen.group if chosen else None)
    flags = read_flags(table, result.notices)
    warnings = {cell: read_warnings(cell) for cell in dict.fromkeys(row.get("warning", "") for _, row in table)}
    rows: dict[str | int, Prediction] = {}
    for (line, row), group, (score, flagged) in zip(table, groups, flags, strict=True):
        values = read_probabilities(path, line, (row[key] for key in columns), bool(others))
        p = rename.join(zip([*columns.values(), *others], values, strict=True))
        filename = datasets.clean_filename(row["filename"]) if "filename" in row else ""
        stands = "predicted" in row and len(p) == len(values)  # joined classes may outweigh the predicted one
        predicted = rename(row["predicted"]) if stands else max(sorted(p), key=p.__getitem__)
        seen = next((notice for notice in warnings[row.get("warning", "")] if notice in SEEN.values()), None)
        new = Prediction(filename, rename(row["label"]), group, predicted, p, path, seen, score, flagged)
        if rows.setdefault(filename or line, new) != new:
            raise UserError(f"{path}, line {line}: {filename} stands twice, with different values. Keep one row.")
    result.rows = list(rows.values())
    result.notices += dict.fromkeys(notice for notices in warnings.values() for notice in notices)
    return result
