"""Reading the local labelled frames, and running the model on them."""

import argparse
import itertools
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ... import Notice, UserError, datasets, some
from ...console import note
from ...inputs.frames import in_batches, natural_order, read_files
from ...results.tables import LabelMap
from ..classifier import Classifier
from ..contract import logits_and_features
from ..ood import SUMMARISED
from .fitting import FOLDS, Labeled

FEWEST = 10  # labelled frames
FEWEST_OF_EACH = 2  # lesions, and normal frames
MOST = 20_000  # frames. With so many, training on them does better


@dataclass
class Local:
    records: list[datasets.Record]
    digests: list[int]
    frames: Labeled
    early_features: np.ndarray  # of some of them, for the out-of-distribution warning
    normal: list[str]
    notices: list[Notice]
    skipped: int  # unreadable files


def group_by_any_ids(data: datasets.Data) -> None:
    """Training passes over ids that seldom repeat. Here, one frame of each patient is usual."""
    complete = [name for name, ids in data.identities.items() if all(ids.get(r.filename) for r in data.records)]
    if complete and not data.grouped_by:
        widest = min(complete, key=lambda name: len(set(data.identities[name].values())))
        datasets.set_groups(data, widest, [data.identities[widest][record.filename] for record in data.records])


def list_labeled(args: argparse.Namespace, classes: list[str]) -> list[datasets.Data]:
    """Each DATA, under the model's names for the classes."""
    rename = LabelMap(args.label_map)
    known = {datasets.folded(name): name for name in classes}
    listings = [datasets.find(str(path), args) for path in args.data]
    for path, data in zip(args.data, listings, strict=True):
        if not data.records:
            raise UserError(f"{path} has no labels. adapt needs class folders or a label table.")
        group_by_any_ids(data)
        if args.classes:
            datasets.select_classes(data, args.classes)
        if unknown := {r.label for r in data.records if datasets.folded(rename(r.label)) not in known}:
            raise UserError(f"The model has no class {some(unknown)}. It has {some(classes, 30)}; see --label-map.")
        for record in data.records:
            record.label = known[datasets.folded(rename(record.label))]
        data.records.sort(key=lambda record: natural_order(record.filename))
    rename.refuse_unused()
    return listings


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


def fold_outputs(model: Classifier, pixels: np.ndarray) -> tuple[Tensor, Tensor]:
    """Each fold's logits [N, folds, classes] and each network's features [N, networks, D], at full resolution."""
    x = model.prepare(torch.from_numpy(pixels).to(model.device))
    logits, features = zip(*(logits_and_features(network, model.head, x) for network in model.networks), strict=True)
    return torch.cat(logits, 1).unflatten(1, (len(model.folds), -1)).cpu(), torch.stack(features, 1).cpu()


def can_move_head(model: Classifier, logits: Tensor, features: Tensor) -> bool:
    """It must be linear. A cascade's must stay, as its stages were fitted to agree with it."""
    head = model.networks[0].get_submodule(model.head)
    is_cascade = model.saved.compression and model.saved.compression.stage
    if is_cascade or not isinstance(head, nn.Linear) or head.bias is None:
        return False
    own = F.linear(features[:, 0], head.weight.cpu(), head.bias.cpu())
    return torch.allclose(own, logits.flatten(1)[:, : own.shape[1]], atol=1e-3, rtol=1e-3)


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


def read_local(model: Classifier, args: argparse.Namespace) -> Local:
    """A frame that is given twice counts once. One that the model has learned from is left out: it scores too well."""
    normal = model.normal(args.normal)
    listings = list_labeled(args, model.classes)
    listed = sum(len(data.records) for data in listings)
    refuse_too_few([record for data in listings for record in data.records], normal)
    notices = [notice for data in listings for notice in data.notices]
    by_digest: dict[int, datasets.Record] = {}
    is_first, outputs, early = [], [], []
    for data in listings:
        files = read_files(data.root, [record.filename for record in data.records], model.framing)
        for batch, pixels in in_batches(files, args.batch_size, len(data.records)):
            outputs.append(fold_outputs(model, pixels))
            early.append(model.early_features(pixels[:: max(1, listed // SUMMARISED)]))
            for frame in batch:
                record = data.records[frame.number]
                first = by_digest.setdefault(frame.digest, record)
                if first.label != record.label:
                    raise UserError(f"{first.filename} and {record.filename} are one image with two labels. Keep one.")
                is_first.append(first is record)

    is_new = ~np.isin(list(by_digest), model.saved.seen)
    if not is_new.all():
        note(f"Left out {np.sum(~is_new):,} frames that {model.path} has learned from.")
    digests = list(itertools.compress(by_digest, is_new))
    records = [by_digest[digest] for digest in digests]
    refuse_too_few(records, normal)
    logits, features = (torch.cat(parts)[is_first][is_new.tolist()] for parts in zip(*outputs, strict=True))
    labels = torch.tensor([model.classes.index(record.label) for record in records])
    frames = Labeled(logits.double(), None, labels, cross_validation_groups(records))
    if can_move_head(model, logits, features) and frames.groups.dtype != int:  # stretches would flatter a moved head
        frames.features = features.double()
    return Local(records, digests, frames, np.concatenate(early), normal, notices, listed - len(is_first))
