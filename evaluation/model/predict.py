"""`predict`: a saved model on images."""

from __future__ import annotations

import argparse
import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import Notice, UserError, datasets, some
from ..console import natural_order, note, owning_out, warn
from ..inputs.frames import Frame, ImageFiles, find_files, in_batches, read_files, with_crop
from ..results.estimates import format_metrics, point_scores
from ..results.flags import add_label_map
from ..results.operating import format_operating_point, operating_point
from ..results.reader import BETWEEN_WARNINGS
from ..results.scores import Rule, TestSet, join
from ..results.tables import READ_COLUMNS, SEEN_GROUP, SEEN_IMAGE, LabelMap, leave_out_seen
from .calibration import as_test_set
from .flags import add_crop, add_model, add_out, add_running_flags, exit_if_skipped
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
    peaks: dict[str, list[int]]  # by column; none unless the model locates


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(add)
    add("images", type=Path, metavar="IMAGES")
    add_out(add, "CSV")
    add("--labeled", action="store_true", help="read IMAGES as --data is read, and print the metrics")
    add("--other-patients", action="store_true", help="with --labeled: ids that the model knows name other patients")
    add("--classes", help="with --labeled: paper, all, or a,b,c")
    datasets.add_reading_flags(add)
    add_label_map(add)
    add_crop(add)
    add_running_flags(add)


def read_labeled(path: Path, args: argparse.Namespace, classes: Sequence[str], rename: LabelMap) -> datasets.Data:
    """The images as --data reads them, with their labels renamed, and spelled as the model's `classes` are."""
    data = datasets.find(str(path), args)
    if not data.records:
        raise UserError(f"{path} has no labels. Give class folders or a label table.")
    datasets.select_classes(data, args.classes)
    known = {datasets.folded(name): name for name in classes}
    if unknown := {name for name in data.classes if datasets.folded(rename(name)) not in known}:
        cause = f"The model has no class {some(unknown)}. It has {some(classes, 30)}; see --label-map and --classes."
        raise UserError("\n  ".join([cause, *data.notes]))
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
    is_sampled = np.zeros(len(records), bool)
    for rows in datasets.grouped(range(len(records)), lambda row: records[row].group):
        is_sampled[rows[:: sample_step(len(rows))]] = True
    return is_sampled


def score(model: Classifier, listed: list[datasets.Record], read: Iterable[Frame], batch_size: int) -> Scored:
    probabilities = [np.zeros((0, len(model.classes)))]
    is_sampled = sample_of_groups(listed)
    records, digests, is_ood, distances = [], [], [], []
    peaks: dict[str, list[int]] = defaultdict(list)
    for frames, pixels in in_batches(read, batch_size, len(listed)):
        assessed = model.assess(pixels, is_sampled[[frame.number for frame in frames]])
        probabilities.append(assessed.probabilities)
        if assessed.is_ood is not None:
            is_ood += assessed.is_ood.tolist()
        if assessed.neighbor_distances is not None:
            distances += assessed.neighbor_distances.tolist()
        if assessed.maps is not None:
            for name, values in model.peaks(assessed.maps, [frame.size for frame in frames]).items():
                peaks[name] += values.tolist()
        records += [listed[frame.number] for frame in frames]
        digests += [frame.digest for frame in frames]
    seen = why_seen(model, records, digests)
    ood = ood_notices(np.array(is_ood))
    if distances and not ood:
        ood = distant_notices(np.array(distances), [record.group for record in records])
    return Scored(records, np.concatenate(probabilities), seen, ood, peaks)


def as_predictions(model: Classifier, scored: Scored, rename: LabelMap) -> TestSet:
    """Under the classes of --label-map, and with a calibrated model's scores and flags."""
    joined = rename.join(zip(model.classes, scored.probabilities.T, strict=True))
    test = as_test_set(scored.records, list(joined), np.column_stack(list(joined.values())))
    # Without ids, blocks of consecutive frames stand in, as in training. Their names are no ids for `why_seen`.
    if not any(test.groups) and all(test.labels) and (blocks := datasets.frame_blocks(scored.records)):
        test = replace(test, groups=np.array(blocks))
    if calibration := model.calibration:
        test.scores = calibration.scores(scored.probabilities, model.classes)
        test.flags = test.scores >= calibration.threshold
        test.rule = Rule(tuple(sorted(set(map(rename, calibration.normal)))), calibration.threshold)
    return test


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


def write_predictions(
    args: argparse.Namespace, model: Classifier, data: datasets.Data, scored: Scored, test: TestSet, rename: LabelMap
) -> None:
    columns: Table = {"filename": test.filenames.tolist()}
    if args.labeled:
        columns |= {"label": test.labels.tolist(), "group": test.groups.tolist()}
    columns["predicted"] = test.predicted.tolist()
    columns |= {f"p_{name}": values.tolist() for name, values in test.probabilities.items()}
    if model.calibration and test.scores is not None and test.flags is not None:
        normal = rename.normal(model.calibration.normal, model.classes)
        columns["score"] = test.scores.tolist()
        columns["flagged"] = test.flags.astype(int).tolist()
        columns["threshold"] = [test.rule.threshold] * len(test)
        columns["normal_classes"] = [json.dumps(normal, ensure_ascii=False)] * len(test)
    columns |= scored.peaks
    for_all = scored.ood
    if args.labeled:
        columns["image_root"] = [datasets.relative_name(data.root.resolve(), args.out.resolve().parent)] * len(test)
        for_all = model.notices + data.notices + scored.ood
    columns |= warning_columns(scored, for_all)
    columns |= other_columns(args, data, scored.records)
    datasets.write_table(args.out, list(columns), zip(*columns.values(), strict=True))


def say_scores(test: TestSet, seen: list[Notice | None]) -> None:
    """What `report` gives on the table."""
    kept, notices = leave_out_seen(test, [notice.kind if notice else "" for notice in seen])
    if kept := join([kept]):
        print(format_metrics(point_scores(kept)))
        if kept.flags is not None:
            print(format_operating_point(operating_point(kept)))
    for notice in notices:
        print(f"Warning: {notice}")


def run(args: argparse.Namespace) -> None:
    is_taken = args.out.resolve() == args.images.resolve() or datasets.config_beside(args.out)
    if args.out.suffix.lower() != ".csv" or is_taken:
        raise UserError(f"--out {args.out} must end in .csv, and be neither the input nor one of a run's tables.")
    with owning_out(args):
        from .loading import load_model

        model = load_model(args.model, args.script, args.device)
        model.framing = with_crop(model.framing, args.crop)
        rename = LabelMap(args.label_map)
        classes = [rename(name) for name in model.classes]
        damage = []
        if args.labeled:
            data = read_labeled(args.images, args, classes, rename)
            frames = read_files(data.root, [record.filename for record in data.records], model.framing)
        else:
            files = ImageFiles(*find_files(args.images))
            data = datasets.Data(files.root, "unlabelled images", [datasets.Record(name, "") for name in files.names])
            frames = files.frames(model.framing)
            damage = files.damage
        rename.refuse_unused()
        scored = score(model, data.records, frames, args.batch_size)
        if args.other_patients:
            scored.seen = [None if seen == SEEN_GROUP else seen for seen in scored.seen]
        test = as_predictions(model, scored, rename)
        write_predictions(args, model, data, scored, test, rename)
    note(f"Wrote {len(test):,} predictions to {args.out}")
    notices = model.notices + data.notices + damage
    if args.labeled:
        say_scores(test, scored.seen)
    else:
        notices += dict.fromkeys(filter(None, scored.seen))
    warn(notices + scored.ood)
    exit_if_skipped(len(data.records) - len(test), bool(damage))
