"""`predict`: a saved model on images."""

from __future__ import annotations

import argparse
import itertools
import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import Notice, UserError, datasets, some
from ..console import EXIT_SKIPPED, note, owning_out, warn
from ..inputs.frames import ImageFiles, find_files, in_batches, natural_order, read_files, with_crop
from ..results.estimates import format_metrics, point_scores
from ..results.flags import add_label_map
from ..results.operating import format_operating_point, operating_point
from ..results.reader import BETWEEN_WARNINGS
from ..results.scores import Rule, TestSet, join
from ..results.tables import READ_COLUMNS, SEEN_GROUP, SEEN_IMAGE, LabelMap, leave_out_seen
from .calibration import Calibration
from .flags import add_crop, add_model, add_running_flags
from .ood import distant_notices, ood_notices, sample_step

if TYPE_CHECKING:
    from .classifier import Classifier

Table = dict[str, Sequence[object]]  # by column


@dataclass
class Scored:
    """The images that could be read."""

    records: list[datasets.Record]
    probabilities: np.ndarray
    seen: list[Notice | None]  # for each, why it is no fair test of the model, if it is not
    ood: list[Notice]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(add)
    add("images", type=Path, metavar="IMAGES")
    add("--out", type=Path, required=True, help="the CSV to write")
    datasets.add_overwrite(add)
    add("--labeled", action="store_true", help="read IMAGES as --data is read, and print the metrics")
    add("--other-patients", action="store_true", help="with --labeled: ids that the model knows name other patients")
    add("--classes", help="with --labeled: paper, all, or a,b,c")
    datasets.add_reading_flags(add)
    add_label_map(add)
    add_crop(add)
    add_running_flags(add)


def read_labeled(args: argparse.Namespace, classes: list[str], rename: LabelMap) -> datasets.Data:
    """The images as --data reads them, under the model's names for the classes."""
    data = datasets.find(str(args.images), args)
    if not data.records:
        raise UserError(f"{args.images} has no labels. --labeled needs class folders or a label table.")
    datasets.select_classes(data, args.classes)
    known = {datasets.folded(rename(name)): rename(name) for name in classes}
    if unknown := {name for name in data.classes if datasets.folded(rename(name)) not in known}:
        cause = f"The model has no class {some(unknown)}. It has {some(classes, 30)}; see --label-map and --classes."
        raise UserError("\n  ".join([cause, *data.notes]))
    rename.refuse_unused()
    for record in data.records:
        record.label = known[datasets.folded(rename(record.label))]
    data.records.sort(key=lambda record: natural_order(record.filename))
    return data


def why_seen(model: Classifier, records: list[datasets.Record], digests: list[int]) -> list[Notice | None]:
    """For each image, why it is no fair test of the model, if it is not."""
    groups = sorted(datasets.group_names(records))
    known = set(itertools.compress(groups, np.isin(datasets.group_digests(groups), model.saved.seen_groups)))
    reasons: list[Notice | None] = []
    for record, is_seen in zip(records, np.isin(digests, model.saved.seen), strict=True):
        if is_seen:
            reasons.append(SEEN_IMAGE)
        else:
            reasons.append(SEEN_GROUP if known & datasets.group_names([record]) else None)
    return reasons


def sample_of_groups(records: list[datasets.Record]) -> np.ndarray:
    """Whether each image is among the evenly spaced ones by which its group is judged."""
    sizes = Counter(record.group for record in records)
    counters = {group: itertools.count() for group in sizes}
    return np.array([next(counters[record.group]) % sample_step(sizes[record.group]) == 0 for record in records])


def score(model: Classifier, data: datasets.Data, batch_size: int, files: ImageFiles | None = None) -> Scored:
    """Without `files`, each record is one file."""
    names = [record.filename for record in data.records]
    read = files.frames(model.framing) if files else read_files(data.root, names, model.framing)
    probabilities = [np.zeros((0, len(model.classes)))]
    is_sampled = sample_of_groups(data.records)
    records, digests, is_ood, distances = [], [], [], []
    for frames, pixels in in_batches(read, batch_size, len(names)):
        assessed = model.assess(pixels, is_sampled[[frame.number for frame in frames]])
        probabilities.append(assessed.probabilities)
        if assessed.is_ood is not None:
            is_ood += assessed.is_ood.tolist()
        if assessed.neighbor_distances is not None:
            distances += assessed.neighbor_distances.tolist()
        records += [data.records[frame.number] for frame in frames]
        digests += [frame.digest for frame in frames]
    seen = why_seen(model, records, digests)
    ood = ood_notices(np.array(is_ood))
    if distances and not ood:
        ood = distant_notices(np.array(distances), [record.group for record in records])
    return Scored(records, np.concatenate(probabilities), seen, ood)


def groups_of(records: list[datasets.Record]) -> list[str]:
    """Without ids, blocks of consecutive frames stand in, as in training. Their names are no ids for `why_seen`."""
    groups = [record.group for record in records]
    return groups if any(groups) else datasets.frame_blocks(records) or groups


def prediction_columns(model: Classifier, scored: Scored, rename: LabelMap) -> Table:
    joined = rename.join(zip(model.classes, scored.probabilities.T, strict=True))
    names = list(joined)
    columns: Table = {"predicted": [names[best] for best in np.argmax(list(joined.values()), axis=0)]}
    for name, values in joined.items():
        columns[f"p_{name}"] = np.asarray(values).tolist()
    if calibration := model.calibration:
        normal = json.dumps(rename.normal(calibration.normal, model.classes), ensure_ascii=False)
        columns["score"] = calibration.scores(scored.probabilities, model.classes).tolist()
        columns["flagged"] = calibration.flags(scored.probabilities, model.classes).astype(int).tolist()
        columns["threshold"] = [calibration.threshold] * len(scored.records)
        columns["normal_classes"] = [normal] * len(scored.records)
    return columns


def warning_columns(scored: Scored, for_all: list[Notice]) -> Table:
    """The first row also carries what is said of the whole table."""
    rows = [[seen] if seen else [] for seen in scored.seen]
    for first in rows[:1]:
        first += for_all
    if not any(rows):
        return {}
    return {
        "notices": [json.dumps(list(map(asdict, row)), ensure_ascii=False) if row else "" for row in rows],
        "warning": [BETWEEN_WARNINGS.join(map(str, row)) for row in rows],
    }


def other_columns(args: argparse.Namespace, data: datasets.Data, records: list[datasets.Record]) -> Table:
    """Those of a label table, for `report --by`. One with a name that predict writes itself is left out."""
    names = {datasets.column_key(name): name for name in data.unused_columns}
    names = {key: name for key, name in names.items() if key not in READ_COLUMNS and not key.startswith("p_")}
    if not names:
        return {}
    lines = datasets.read_table(args.images, "filename", filename=args.filename_column)[1]
    rows = {datasets.as_on_disk(data.root, datasets.clean_filename(row["filename"])): row for _, row in lines}
    return {name: [rows[record.filename][key] for record in records] for key, name in names.items()}


def path_from(table: Path, folder: Path) -> str:
    """Relative, so that both can move together and a shared table names no home folder. Windows' drives allow none."""
    start, end = table.resolve().parent, folder.resolve()
    return Path(os.path.relpath(end, start) if end.drive == start.drive else end).as_posix()


def write_predictions(
    args: argparse.Namespace, model: Classifier, data: datasets.Data, scored: Scored, rename: LabelMap
) -> Table:
    columns: Table = {"filename": [record.filename for record in scored.records]}
    for_all = scored.ood
    if args.labeled:
        columns["label"] = [record.label for record in scored.records]
        columns["group"] = groups_of(scored.records)
        for_all = model.notices + data.notices + scored.ood
    columns |= prediction_columns(model, scored, rename)
    if args.labeled:
        columns["image_root"] = [path_from(args.out, data.root)] * len(scored.records)
    columns |= warning_columns(scored, for_all)
    columns |= other_columns(args, data, scored.records)
    datasets.write_table(args.out, list(columns), zip(*columns.values(), strict=True))
    return columns


def say_scores(columns: Table, scored: Scored, calibration: Calibration | None, rename: LabelMap) -> None:
    """They are what `report` gives on the table."""
    arrays = {key: np.array(columns[key]) for key in ("filename", "label", "predicted", "group")}
    test = TestSet(arrays["label"], arrays["predicted"], arrays["group"], filenames=arrays["filename"])
    if calibration:
        test.flags = np.array(columns["flagged"], bool)
        test.scores = np.array(columns["score"])
        test.rule = Rule(tuple(sorted(set(map(rename, calibration.normal)))), calibration.threshold)
    test.probabilities = {key[2:]: np.array(column) for key, column in columns.items() if key.startswith("p_")}
    test, notices = leave_out_seen(test, [seen.kind if seen else "" for seen in scored.seen])
    if test := join([test]):
        print(format_metrics(point_scores(test)))
        if calibration:
            print(format_operating_point(operating_point(test)))
    for notice in notices:
        print(f"Warning: {notice}")


def exit_if_skipped(skipped: int, files: ImageFiles | None = None) -> None:
    if skipped:
        note(f"{skipped:,} unreadable images were skipped.")
    if skipped or (files and files.damage):
        sys.exit(EXIT_SKIPPED)


def run(args: argparse.Namespace) -> None:
    is_taken = args.out.resolve() == args.images.resolve() or datasets.config_beside(args.out)
    if args.out.suffix.lower() != ".csv" or is_taken:
        raise UserError(f"--out {args.out} must end in .csv, and be neither the input nor one of a run's tables.")
    with owning_out(args):
        from .loading import load_model

        model = load_model(args.model, args.script, args.device)
        model.framing = with_crop(model.framing, args.crop)
        rename = LabelMap(args.label_map)
        rename.join((name, 0) for name in model.classes)
        files = None
        if args.labeled:
            data = read_labeled(args, model.classes, rename)
        else:
            rename.refuse_unused()
            files = ImageFiles(*find_files(args.images))
            data = datasets.Data(files.root, "unlabelled images", [datasets.Record(name, "") for name in files.names])
        notices = model.notices + data.notices + (files.damage if files else [])
        scored = score(model, data, args.batch_size, files)
        if args.other_patients:
            scored.seen = [None if seen == SEEN_GROUP else seen for seen in scored.seen]
        columns = write_predictions(args, model, data, scored, rename)
        note(f"Wrote {len(scored.records):,} predictions to {args.out}")
        if args.labeled and scored.records:
            say_scores(columns, scored, model.calibration, rename)
        else:
            notices += dict.fromkeys(filter(None, scored.seen))
    warn(notices + scored.ood)
    exit_if_skipped(len(data.records) - len(scored.records), files)
