"""`adapt`: a model file and some tens of local labelled frames go in, and a model for that hospital comes out."""

from __future__ import annotations

import argparse
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import Notice, UserError, datasets, some
from ..console import note, owning_out
from ..inputs.frames import in_batches, read_files
from ..results.cautions import sentences
from ..results.estimates import scores_with_intervals
from ..results.flags import add_normal
from ..results.operating import count_flags
from ..results.scores import Rule, TestSet, auroc
from ..results.statistics import decimal, span
from ..results.tables import LabelMap
from .adaptation import Labeled, adapt, calibrated, cross_validate, old_calibration
from .calibration import FOLDS, Calibration, as_test_set, held_out_figures, rates
from .card import TITLES
from .export import write_model
from .flags import add_model, add_out, add_running_flags, add_sensitivity, check_suffix, exit_if_skipped, say_figures
from .ood import SUMMARISED
from .predict import read_labeled

if TYPE_CHECKING:
    from .classifier import Classifier
    from .saved import SavedModel

FEWEST = 10  # labelled frames
FEWEST_OF_EACH = 2  # lesions, and normal frames
MOST = 20_000  # frames. With so many, training on them does better
FEW_GROUPS = 10  # with fewer, an interval over groups is too wide to show most gains
FROM_A_REVIEW = Notice(
    "from_a_review",
    "A review page shows mostly flagged frames, so its labels cannot measure sensitivity: the lesions that the model "
    "missed are not among them. The threshold was therefore not raised. Label some frames that were chosen at random",
)


@dataclass
class Local:
    records: list[datasets.Record]
    digests: list[int]
    frames: Labeled
    early_features: np.ndarray  # of some of them, for the out-of-distribution warning
    notices: list[Notice]
    skipped: int  # unreadable files


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(add)
    add("data", type=Path, nargs="+", metavar="DATA", help="labelled local frames: tables, or folders of classes")
    add_out(add, ".pt file")
    add_sensitivity(add)
    add("--json", action="store_true", help="print the figures as JSON")
    add_normal(add)
    add("--classes", default="all", help="use only these classes of DATA: a,b,c")
    add("--label-map", metavar="A=B,C=B", help="give DATA's classes the model's names")
    datasets.add_reading_flags(add)
    add_running_flags(add)


def group_by_any_ids(data: datasets.Data) -> None:
    """Training passes over ids that seldom repeat. Here, one frame of each patient is usual."""
    complete = [name for name, ids in data.identities.items() if all(ids.get(r.filename) for r in data.records)]
    if complete and not data.grouped_by:
        widest = min(complete, key=lambda name: len(set(data.identities[name].values())))
        datasets.set_groups(data, widest, [data.identities[widest][record.filename] for record in data.records])


def refuse_too_few(records: list[datasets.Record], normal: list[str]) -> None:
    normal_frames = sum(record.label in normal for record in records)
    lesions = len(records) - normal_frames
    if len(records) < FEWEST or min(lesions, normal_frames) < FEWEST_OF_EACH:
        raise UserError(
            f"Too few labels to adapt to: {lesions:,} lesion and {normal_frames:,} normal frames. It takes at least "
            f"{FEWEST} frames, with {FEWEST_OF_EACH} of each kind. Some 40, from several patients, do much better."
        )
    if len(records) > MOST:
        raise UserError(f"{len(records):,} frames are over adapt's limit of {MOST:,}. Train a model on them instead.")


def cross_validation_groups(records: list[datasets.Record]) -> np.ndarray:
    """One patient's frames, or those with no ids, are cut into stretches, as neighbouring frames are alike."""
    groups = [datasets.plain_group(record.filename, record.group) for record in records]
    if len(set(groups)) > 1 and all(groups):
        return np.array([ascii(datasets.id_key(group)) for group in groups])
    stretches = np.zeros(len(records), int)
    for label in {record.label for record in records}:
        rows = [row for row, record in enumerate(records) if record.label == label]
        stretches[rows] = np.arange(len(rows)) * FOLDS // len(rows)
    return stretches


def read_local(model: Classifier, args: argparse.Namespace, normal: list[str]) -> Local:
    """A frame that is given twice counts once. One that the model has learned from is left out: it scores too well."""
    rename = LabelMap(args.label_map)
    listings = [read_labeled(path, args, model.classes, rename) for path in args.data]
    rename.refuse_unused()
    listed = [record for data in listings for record in data.records]
    refuse_too_few(listed, normal)
    by_digest: dict[int, tuple[datasets.Record, np.ndarray]] = {}  # each image's first record, and its logits
    early_features = []
    skipped = len(listed)
    for data in listings:
        group_by_any_ids(data)
        files = read_files(data.root, [record.filename for record in data.records], model.framing)
        for batch, pixels in in_batches(files, args.batch_size, len(data.records)):
            skipped -= len(batch)
            early_features.append(model.early_features(pixels[:: max(1, len(listed) // SUMMARISED)]))
            for frame, logits in zip(batch, model.run_full(pixels)[0].cpu().numpy(), strict=True):
                record = data.records[frame.number]
                first = by_digest.setdefault(frame.digest, (record, logits))[0]
                if first.label != record.label:
                    raise UserError(f"{first.filename} and {record.filename} are one image with two labels. Keep one.")

    seen = set(model.saved.seen.tolist())
    digests = [digest for digest in by_digest if digest not in seen]
    if left_out := len(by_digest) - len(digests):
        note(f"Left out {left_out:,} frames that {model.path} has learned from.")
    records = [by_digest[digest][0] for digest in digests]
    refuse_too_few(records, normal)
    frames = Labeled(
        classes=model.classes,
        logits=np.array([by_digest[digest][1] for digest in digests], float),
        labels=np.array([model.classes.index(record.label) for record in records]),
        groups=cross_validation_groups(records),
    )
    notices = [notice for data in listings for notice in data.notices]
    return Local(records, digests, frames, np.concatenate(early_features), notices, skipped)


def performance(test: TestSet, is_review: bool) -> dict[str, Any]:
    """The JSON keys `before` and `after`."""
    scores = scores_with_intervals(test, ranking=False)
    assert scores.operating_point
    by_class = count_flags(replace(test, flags=~np.isin(test.predicted, test.rule.normal)))
    figures = {
        **rates(vars(scores.operating_point)),
        "balanced_accuracy": scores.balanced_accuracy,
        "balanced_accuracy_interval": scores.intervals["balanced_accuracy"],
        "sensitivity_by_class": by_class.sensitivity,
        "specificity_by_class": by_class.specificity,
    }
    if is_review:  # the lesions that the model missed are not among these frames
        figures |= dict.fromkeys(["sensitivity", "sensitivity_interval", "sensitivity_by_class"])
    return figures


def label_notices(figures: dict[str, Any], test: TestSet, is_review: bool) -> list[Notice]:
    notices = []
    groups = figures["groups"] or 0
    bounds = figures["after"]["balanced_accuracy_interval"]
    is_unclear = not bounds or bounds[0] <= figures["before"]["balanced_accuracy"] <= bounds[1]
    if is_unclear and groups < FEW_GROUPS:
        text = "The labels are too few to tell whether the model has gained. Those of more patients help most"
        notices.append(Notice("few_labels", text))
    if is_review:
        notices.append(FROM_A_REVIEW)
    if groups < 2:
        text = "The frames are of one patient, or have no ids, so these figures may not hold for other patients"
        notices.append(Notice("ungrouped", text))
    if unlabeled := set(test.classes) - set(test.tested):
        notices.append(Notice("untested", f"No local frame tests the classes {some(unlabeled, 30)}"))
    return notices


def fit_and_measure(model: Classifier, local: Local, old: Calibration) -> tuple[Calibration, dict[str, Any]]:
    """The new calibration, and what `adapt --json` prints."""
    classes = model.classes
    lesions = [record for record in local.records if record.label not in old.normal]
    is_review = 2 * sum(bool(datasets.REVIEWED_FRAME.search(record.filename)) for record in lesions) >= len(lesions)
    fitted = adapt(local.frames, old, is_review)

    rule = Rule(tuple(old.normal))
    was = calibrated(local.frames.logits, old)
    before = replace(as_test_set(local.records, classes, was), flags=old.flags(was, classes), rule=rule)
    probabilities, flags = cross_validate(local.frames, old, is_review)
    after = replace(as_test_set(local.records, classes, probabilities), flags=flags, rule=rule)
    # Each fold has biases of its own, which would spoil a ranking of all frames together. So both have the old one.
    ranking = {"auroc": auroc(before.is_lesion, old.scores(was, classes))}
    figures: dict[str, Any] = {
        "images": len(local.records),
        "lesion_images": len(lesions),
        "groups": len({datasets.id_key(record.group) for record in local.records if record.group}) or None,
        "head_moved": False,  # a public key
        "sensitivity": old.sensitivity,
        "threshold": fitted.threshold,
        "before": performance(before, is_review) | ranking,
        "after": performance(after, is_review) | ranking,
    }
    notices = model.notices + local.notices + label_notices(figures, after, is_review)
    calibration = replace(
        fitted,
        validation_images=len(local.records),
        lesion_images=len(lesions),
        lesion_groups=len({record.group for record in lesions} - {""}) or None,
        test=held_out_figures(figures["after"], before, after),
        warnings=sentences(notices, private=True),
    )
    return calibration, figures | {"warnings": sentences(notices)}


def record_learning(saved: SavedModel, local: Local, figures: dict[str, Any]) -> None:
    """The local frames count as seen, and an examination like them is no longer distant."""
    from .saved import union

    saved.history = history = saved.read_history()
    history.scored_on = f"the {len(local.records):,} local images that it was adapted to, by cross-validation"
    history.scores = {key: value for key, value in figures["after"].items() if key.startswith("balanced_accuracy")}
    history.images += len(local.records)
    history.groups = (history.groups or 0) + (figures["groups"] or 0) or None
    saved.seen = union(saved.seen, local.digests)
    saved.seen_groups = union(saved.seen_groups, datasets.group_digests(datasets.group_names(local.records)))
    if (summary := saved.folds[0].feature_summary) and "neighbors" in summary:
        summary["neighbors"] = np.concatenate([summary["neighbors"], local.early_features / summary["scale"]])


def describe(figures: dict[str, Any]) -> str:
    after = figures["after"]
    groups = f" of {figures['groups']:,} groups" if figures["groups"] else ""
    unit = "group" if (figures["groups"] or 0) > 1 else "stretch of frames"
    lines = [
        f"The model's scale, biases and threshold were fitted to {figures['images']:,} frames{groups}, "
        f"{figures['lesion_images']:,} of them lesions.",
        f"Each {unit} below was scored by a fit to the others (95% intervals):",
        f"  {'':32}{'before':28}after",
    ]
    for key in ("sensitivity", "specificity", "balanced_accuracy"):
        old, new = (f"{decimal(own[key])} ({span(own[f'{key}_interval'])})" for own in (figures["before"], after))
        lines.append(f"  {TITLES[key]:32}{old:28}{new}")
    lines += [
        f"The AUROC is {decimal(after['auroc'])}. Adapting cannot mend the ranking of the frames.",
        f"The threshold, {figures['threshold']:.4g}, is to flag {figures['sensitivity']:.1%} of new patients' lesions.",
        f"Its price is a specificity of {decimal(after['specificity'])}. The predicted class alone would have "
        f"{decimal(after['specificity_by_class'])}, at a sensitivity of {decimal(after['sensitivity_by_class'])}.",
    ]
    return "\n".join(lines)


def run(args: argparse.Namespace) -> None:
    check_suffix(args.out, ".pt")
    with owning_out(args):
        from .loading import load_model

        model = load_model(args.model, args.script, args.device)
        normal = model.normal(args.normal)
        local = read_local(model, args, normal)
        old = old_calibration(model.calibration, normal, args.sensitivity)
        model.saved.calibration, figures = fit_and_measure(model, local, old)
        record_learning(model.saved, local, figures)
        write_model(args.out, model.saved, args.script)
    say_figures(args, figures, describe(figures))
    exit_if_skipped(local.skipped)
