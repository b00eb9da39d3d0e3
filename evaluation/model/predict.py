"""`predict`: a saved model on images."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import UserError, datasets, some
from ..console import EXIT_SKIPPED, note
from ..results.flags import add_label_map
from ..results.normal import finding_scores
from ..results.scores import TestSet, format_metrics
from ..results.tables import LabelMap, read_predictions
from .flags import add_model, add_running_flags
from .frames import in_batches, list_files, natural_order, read_files

if TYPE_CHECKING:
    from .classifier import Classifier

OWN_HEADER = r'filename,(label,group,)?predicted(,p_[^,]*|,"p_([^"]|"")*")+(,score,flagged)?(,warning)?'
SEEN_IMAGE = "The model has learned from some of these images, so this is no outside test."
SEEN_GROUP = (
    "The model has learned from groups with some of these ids. If they are the same patients, this is no outside test."
)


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
    data = datasets.find_by_flags(str(args.images), args)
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


def row_warnings(model: Classifier, data: datasets.Data) -> list[str]:
    """For each labelled image, why it is no fair test of the model, if it is not. They go into the table."""
    paths = (data.root / record.filename for record in data.records)
    digests = [datasets.digest(path.read_bytes()) if path.is_file() else 0 for path in paths]
    groups = sorted({record.group for record in data.records} - {""})
    is_known = np.isin(datasets.group_digests(groups), model.seen("seen_groups"))
    known = {group for group, found in zip(groups, is_known, strict=True) if found}
    return [
        SEEN_IMAGE if seen else SEEN_GROUP if record.group in known else ""
        for record, seen in zip(data.records, np.isin(digests, model.seen()), strict=True)
    ]


def say_scores(table: Path, model: Classifier, warnings: list[str]) -> None:
    rows = read_predictions(table, LabelMap()).rows
    unseen = [row for row, text in zip(rows, warnings, strict=True) if text != SEEN_IMAGE]
    scored = unseen if len(model.folds) > 1 else rows  # between them, the folds have learned from every image
    if scored:
        print(format_metrics(TestSet(scored).metrics()))
    if leaked := len(rows) - len(unseen):
        print(f"Warning: the model has learned from {leaked:,} of these images, so this is no outside test.")
    if len(scored) < len(rows):
        print("Averaged folds are not scored on those. `report` on the run scores each by the fold that tested it.")
    if SEEN_GROUP in warnings:
        print(f"Warning: {SEEN_GROUP}")


def exit_if_skipped(done: int, names: list[str], notes: list[str]) -> None:
    for text in notes:
        note(f"Warning: {text}")
    if done < len(names):
        note(f"{len(names) - done:,} unreadable images were skipped.")
        sys.exit(EXIT_SKIPPED)


def run(args: argparse.Namespace) -> None:
    from .classifier import load_model

    model, rename = load_model(args.model, args.script, args.device), LabelMap(args.label_map)
    if (
        args.out.suffix.lower() != ".csv"
        or args.out.resolve() == args.images.resolve()
        or datasets.config_beside(args.out)
    ):
        raise UserError(f"--out {args.out} must end in .csv, and be neither the input nor one of a run's tables.")
    datasets.refuse_overwriting(args.out, OWN_HEADER)
    classes, calibration, notes = (
        list(dict.fromkeys(map(rename, model.classes))),
        model.calibration,
        list(model.warnings),
    )
    records, warnings = [], []
    if args.labeled:
        data = read_labeled(args, model.classes, rename)
        root, names, records = data.root, [record.filename for record in data.records], data.records
        warnings, notes = row_warnings(model, data), notes + data.notes
    else:
        rename.refuse_unused()
        root, names = list_files(args.images)
    has_warnings = args.labeled and any(notes + warnings)
    written: list[int] = []

    def rows() -> Iterator[list[Any]]:
        for_all = list(notes)  # the first row carries what is said of the whole table
        for frames, pixels in in_batches(read_files(root, names, model.framing, notes), args.batch_size, len(names)):
            for frame, own in zip(frames, model.probabilities(pixels), strict=True):
                p = rename.join(zip(model.classes, own.tolist(), strict=True))
                row: list[Any] = [frame.name]
                row += [records[frame.number].label, records[frame.number].group] if args.labeled else []
                row += [max(p, key=p.__getitem__), *p.values()]
                if calibration:
                    score = float(finding_scores(own, model.classes, calibration["normal"]))
                    row += [score, int(score >= calibration["threshold"])]
                if has_warnings:
                    row.append(" | ".join(filter(None, [warnings[frame.number], *([] if written else for_all)])))
                written.append(frame.number)
                yield row

    header = ["filename", *["label", "group"] * args.labeled, "predicted", *(f"p_{name}" for name in classes)]
    header += ["score", "flagged"] * bool(calibration) + ["warning"] * has_warnings
    datasets.write_table(args.out, header, rows())
    note(f"Wrote {len(written):,} predictions to {args.out}")
    if args.labeled and written:
        say_scores(args.out, model, [warnings[number] for number in written])
    exit_if_skipped(len(written), names, notes)
