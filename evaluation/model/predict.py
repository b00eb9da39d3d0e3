"""`predict`: a saved model on images."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import Notice, UserError, datasets, some
from ..console import EXIT_SKIPPED, note, owning, warn
from ..inputs.frames import in_batches, list_files, natural_order, read_files
from ..results.flags import add_label_map
from ..results.metrics import format_metrics
from ..results.normal import finding_scores
from ..results.operating import format_operating_point, operating_point
from ..results.reader import BETWEEN_WARNINGS
from ..results.runs import leave_out_seen
from ..results.scores import TestSet
from ..results.tables import SEEN_BY_FOLDS, SEEN_GROUP, SEEN_IMAGE, LabelMap, read_predictions
from .flags import add_model, add_running_flags
from .ood import ood_notices

if TYPE_CHECKING:
    from .classifier import Classifier

OWN_HEADER = (
    r'filename,(label,group,)?predicted(,p_[^,]*|,"p_([^"]|"")*")+'
    r"(,score,flagged(,threshold,normal_classes)?)?((,notices)?,warning)?"
)


@dataclass
class Scored:
    """The images that could be read."""

    records: list[datasets.Record]
    probabilities: np.ndarray
    seen: list[Notice | None]  # for each, why it is no fair test of the model, if it is not
    unfamiliar: list[Notice]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(add)
    add("images", type=Path, metavar="IMAGES")
    add("--out", type=Path, required=True, help="the CSV to write")
    add("--labeled", action="store_true", help="read IMAGES as --data is read, and score them all")
    add("--classes", help="with --labeled: paper, all, or a,b,c")
    datasets.add_reading_flags(add)
    add_label_map(add)
    add_running_flags(add)


def read_labeled(args: argparse.Namespace, classes: list[str], rename: LabelMap) -> datasets.Data:
    """The images as --data reads them, under the model's names for the classes."""
    data = datasets.find(str(args.images), args)
    if not data.records:
        raise UserError(f"{args.images} has no labels. --labeled needs class folders or a label table.")
    datasets.select_classes(data, args.classes)
    known = {rename(name).casefold(): rename(name) for name in classes}
    if unknown := {name for name in data.classes if rename(name).casefold() not in known}:
        cause = f"The model has no class {some(unknown)}. It has {some(classes, 30)}; see --label-map and --classes."
        raise UserError("\n  ".join([cause, *data.notes]))
    rename.refuse_unused()
    for record in data.records:
        record.label = known[rename(record.label).casefold()]
    data.records.sort(key=lambda record: natural_order(record.filename))
    return data


def score(model: Classifier, data: datasets.Data, batch_size: int, notices: list[Notice]) -> Scored:
    names, records, digests = [record.filename for record in data.records], [], []
    probabilities, unfamiliar = [np.zeros((0, len(model.classes)))], []
    for frames, pixels in in_batches(read_files(data.root, names, model.framing, notices), batch_size, len(names)):
        assessed = model.assess(pixels)
        probabilities.append(assessed.probabilities)
        if assessed.is_ood is not None:
            unfamiliar += assessed.is_ood.tolist()
        records += [data.records[frame.number] for frame in frames]
        digests += [frame.digest for frame in frames]
    groups = sorted({record.group for record in records} - {""})
    is_known = np.isin(datasets.group_digests(groups), model.seen("seen_groups"))
    known = {group for group, found in zip(groups, is_known, strict=True) if found}
    seen_image = SEEN_BY_FOLDS if model.is_from_folds else SEEN_IMAGE
    seen = [
        seen_image if is_seen else SEEN_GROUP if record.group in known else None
        for record, is_seen in zip(records, np.isin(digests, model.seen()), strict=True)
    ]
    return Scored(records, np.concatenate(probabilities), seen, ood_notices(np.array(unfamiliar)))


def write_predictions(
    out: Path, model: Classifier, scored: Scored, rename: LabelMap, labeled: bool, for_all: list[Notice]
) -> None:
    """The first row's warning also carries what is said of the whole table."""
    calibration, has_warnings = model.calibration, bool(for_all) or any(scored.seen)

    normal = json.dumps(rename.normal(calibration.get("normal", []), model.classes), ensure_ascii=False)

    def rows() -> Iterator[list[Any]]:
        for place, (record, own) in enumerate(zip(scored.records, scored.probabilities, strict=True)):
            p = rename.join(zip(model.classes, own.tolist(), strict=True))
            row: list[Any] = [record.filename, record.label, record.group] if labeled else [record.filename]
            row += [max(p, key=p.__getitem__), *p.values()]
            if calibration:
                value = float(finding_scores(own, model.classes, calibration["normal"]))
                row += [value, int(value >= calibration["threshold"]), calibration["threshold"], normal]
            if has_warnings:
                notices = list(filter(None, [scored.seen[place], *([] if place else for_all)]))
                row.append(json.dumps(list(map(asdict, notices)), ensure_ascii=False) if notices else "")
                row.append(BETWEEN_WARNINGS.join(map(str, notices)))
            yield row

    header = ["filename", *["label", "group"] * labeled, "predicted"]
    header += [f"p_{name}" for name in dict.fromkeys(map(rename, model.classes))]
    header += ["score", "flagged", "threshold", "normal_classes"] * bool(calibration) + [
        "notices",
        "warning",
    ] * has_warnings
    datasets.write_table(out, header, rows())


def say_scores(table: Path, calibration: dict[str, Any], rename: LabelMap) -> None:
    """From the table, so that they are what `report` gives on it."""
    result = read_predictions(table, LabelMap())
    marks = [row.seen for row in result.rows]
    leave_out_seen(result)
    if result.rows:
        print(format_metrics(TestSet(result.rows).metrics()))
    if result.rows and calibration:
        flagged, normal = [bool(row.flagged) for row in result.rows], sorted(set(map(rename, calibration["normal"])))
        print(format_operating_point(operating_point(result.rows, flagged, normal, calibration["threshold"])))
    if len(result.rows) < len(marks):
        print(f"Warning: {result.notices[0]}")
    elif SEEN_IMAGE in marks:
        seen = marks.count(SEEN_IMAGE)
        print(f"Warning: The model has learned from {seen:,} of these images, so this is no outside test.")
    if SEEN_GROUP in marks:
        print(f"Warning: {SEEN_GROUP}")


def exit_if_skipped(skipped: int) -> None:
    if skipped:
        note(f"{skipped:,} unreadable images were skipped.")
        sys.exit(EXIT_SKIPPED)


def run(args: argparse.Namespace) -> None:
    is_taken = args.out.resolve() == args.images.resolve() or datasets.config_beside(args.out)
    if args.out.suffix.lower() != ".csv" or is_taken:
        raise UserError(f"--out {args.out} must end in .csv, and be neither the input nor one of a run's tables.")
    with owning(args.out):
        from .loading import load_model

        datasets.refuse_overwriting(args.out, OWN_HEADER)
        model, rename = load_model(args.model, args.script, args.device), LabelMap(args.label_map)
        rename.join((name, 0) for name in model.classes)
        if args.labeled:
            data = read_labeled(args, model.classes, rename)
        else:
            rename.refuse_unused()
            root, names = list_files(args.images)
            data = datasets.Data(root, "unlabelled images", [datasets.Record(name, "") for name in names])
        notices, remarks = model.notices + data.notices, list[Notice]()
        scored = score(model, data, args.batch_size, remarks)
        for_all = (notices if args.labeled else []) + scored.unfamiliar
        write_predictions(args.out, model, scored, rename, args.labeled, for_all)
        note(f"Wrote {len(scored.records):,} predictions to {args.out}")
        if args.labeled and scored.records:
            say_scores(args.out, model.calibration, rename)
        else:
            remarks += dict.fromkeys(filter(None, scored.seen))
    warn(notices + remarks + scored.unfamiliar)
    exit_if_skipped(len(data.records) - len(scored.records))
