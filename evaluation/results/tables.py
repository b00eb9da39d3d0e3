"""Reading a table of predictions: a run's own, or any tool's."""

import argparse
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import UserError, datasets, some


@dataclass(slots=True)
class Prediction:
    filename: str
    label: str
    group: str
    predicted: str
    probabilities: dict[str, float]
    source: Path  # the table that it came from


@dataclass
class Result:
    """A run folder, finished or not, or a predictions table alone."""

    path: Path
    rows: list[Prediction] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    log: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # from a table's column `warning`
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


def read_predictions(path: Path, rename: LabelMap, flags: argparse.Namespace | None = None) -> Result:
    """Any tool's table: `label`, with `predicted` or a column `p_<class>` for each class."""
    chosen = {"filename": flags.filename_column, "label": flags.label_column} if flags else {}
    chosen_group = flags.group_column if flags else None
    header, lines = datasets.read_table(path, "label", **chosen)
    table = list(lines)
    result = Result(path, config=datasets.config_beside(path), is_table=True)
    if not table and result.config:
        return result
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
        is_blank = (lambda cell: not cell) if result.config else datasets.NO_VALUE.fullmatch
        if blank := [line for line, row in table if is_blank(row[key])]:
            raise UserError(f"{path}, line {blank[0]}: {key} is blank, or marked as missing. Fill it in or remove it.")
    if not result.config:  # a run's own classes stand, whatever they are called
        datasets.check_classes(named, combinations=bool(columns))
    if not columns and {rename(row["label"]) for _, row in table}.isdisjoint(rename(r["predicted"]) for _, r in table):
        raise UserError(f"In {path}, label and predicted have no class in common. Match them with --label-map.")
    others = sorted(named - set(map(rename, columns.values()))) if columns else []
    if others and (len(columns), len(others)) != (1, 1):  # of two classes, one column is enough
        raise UserError(f"{path} has no column p_<class> for {some(others)}. To rename classes, see --label-map.")

    id_columns = datasets.id_columns(path, header, chosen_group).items()
    ids = {name: [row[key] for _, row in table] for key, name in id_columns if key in keys}
    groups = [row.get("group", "") for _, row in table]
    if not result.config or chosen_group:
        notices: list[datasets.Notice] = []
        _, groups = datasets.choose_groups(path, ids, [line for line, _ in table], chosen_group, notices)
        result.warnings += map(str, notices)
    rows: dict[str | int, Prediction] = {}
    for (line, row), group in zip(table, groups, strict=True):
        values = read_probabilities(path, line, (row[key] for key in columns), bool(others))
        p = rename.join(zip([*columns.values(), *others], values, strict=True))
        filename = datasets.clean_filename(row["filename"]) if "filename" in row else ""
        stands = "predicted" in row and len(p) == len(values)  # joined classes may outweigh the predicted one
        predicted = rename(row["predicted"]) if stands else max(sorted(p), key=p.__getitem__)
        new = Prediction(filename, rename(row["label"]), group, predicted, p, path)
        if rows.setdefault(filename or line, new) != new:
            raise UserError(f"{path}, line {line}: {filename} stands twice, with different values. Keep one row.")
    result.rows = list(rows.values())
    cells = dict.fromkeys(row.get("warning", "") for _, row in table)
    result.warnings += dict.fromkeys(text for cell in cells for text in cell.split(" | ") if text)
    return result
