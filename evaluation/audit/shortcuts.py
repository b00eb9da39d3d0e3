"""How well a class can be told without looking at the tissue: from the dark surround, or from the file."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import datasets
from ..results.scores import TestSet
from ..results.statistics import draw_scores
from ..results.tables import Prediction

DARK = 24  # out of 255, in the brightest channel
VOTERS = 15
MOST_IMAGES = 20_000  # past this, an even sample


def outlines(thumbnails: Tensor) -> np.ndarray:
    """For uint8 [N, 3, S, S], which pixels are dark and joined by dark ones to a side and to the top or the bottom."""
    dark = (thumbnails.amax(1) < DARK).to(torch.uint8)
    reached = [dark.cummin(axis)[0] | dark.flip(axis).cummin(axis)[0].flip(axis) for axis in (1, 2)]
    return (reached[0] & reached[1]).flatten(1).numpy()


def file_facts(facts: np.ndarray) -> np.ndarray:
    formats = np.eye(len(datasets.FORMATS))[facts["format"]]
    return np.column_stack([np.log(facts["width"]), np.log(facts["height"]), formats])


def vote(asked: np.ndarray, known: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    """The class of the nearest known rows, with classes weighted equally. Equal rows vote together."""
    rows, which = np.unique(known, axis=0, return_inverse=True)
    counts = np.zeros((len(rows), classes))
    np.add.at(counts, (which.ravel(), labels), 1)
    sizes, answers = counts.sum(0), []
    for part in torch.from_numpy(asked).double().split(256):
        nearest = torch.cdist(part, torch.from_numpy(rows).double()).topk(min(VOTERS, len(rows)), largest=False)[1]
        voters = counts[nearest.numpy()]  # [asked, nearest, classes]
        before = voters.sum(2).cumsum(1) - voters.sum(2)
        votes = (voters * (before < min(VOTERS, len(known) / classes / 2))[..., None]).sum(1)
        answers.append((votes / (sizes + 1e-6)).argmax(1))  # a tie goes to the larger class
    return np.concatenate(answers)


def shortcut_scores(
    name: str, features: np.ndarray, records: list[datasets.Record], folds: np.ndarray, data: datasets.Data
) -> dict[str, Any]:
    """Each fold is predicted from all the others. A fold of -1 is never predicted."""
    labels, rows = np.array([data.classes.index(record.label) for record in records]), []
    for fold in np.unique(folds[folds >= 0]):
        asked = np.flatnonzero(folds == fold)
        answers = vote(features[asked], features[folds != fold], labels[folds != fold], len(data.classes))
        for record, answer in zip((records[row] for row in asked), answers, strict=True):
            rows.append(Prediction(record.filename, record.label, record.group, data.classes[answer], {}, Path()))
    scores = TestSet(rows).metrics()
    units = {(row.label, row.group or row.filename) for row in rows}
    several = {label for label in data.classes if sum(label == other for other, _ in units) > 1}
    beats_chance = False
    if len(several) > 1:  # a class in one group has no interval, so it is no part of the judgement
        test = TestSet(row for row in rows if row.label in several)
        lower = draw_scores(test, test.units).overall["balanced_accuracy"][:, 0]
        # Stricter than the intervals: there are two such scores, and folds that vote on each other are not independent.
        beats_chance = bool(np.percentile(lower, 0.5) > 1 / len(several))
    keys = ("accuracy", "balanced_accuracy")
    return {f"{name}_{key}": scores[key] for key in keys} | {f"{name}_beats_chance": beats_chance}


def find_shortcuts(
    thumbnails: Tensor, facts: np.ndarray, records: list[datasets.Record], data: datasets.Data, seed: int
) -> dict[str, Any]:
    """Over all five folds where the data has folds, since one holds too few groups to tell a shortcut from luck."""
    sample = np.sort(np.random.default_rng(0).permutation(len(records))[:MOST_IMAGES])
    records = [records[row] for row in sample]
    folds = np.array([0 if record.split == "test" else -1 for record in records])
    if data.split in ("group", "random", "none") or len(set(folds)) < 2:
        by_group = data.split != "random" and all(record.group for record in records)
        folds = np.array(
            datasets.stratified_group_kfold(records, by_group, [1 / datasets.FOLDS] * datasets.FOLDS, seed)
        )
        folds[folds == datasets.FOLDS] = -1
    result: dict[str, Any] = {"shortcut_images": len(records)}
    for name, features in {"outline": outlines(thumbnails[sample]), "file": file_facts(facts[sample])}.items():
        if len(set(folds)) > 1:
            result |= shortcut_scores(name, features, records, folds, data)
        else:
            result |= {f"{name}_{key}": None for key in ("accuracy", "balanced_accuracy", "beats_chance")}
    return result
