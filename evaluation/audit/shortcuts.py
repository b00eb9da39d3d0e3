"""How well a class can be told without looking at the tissue: from the dark surround, or from the file."""

from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .. import datasets
from ..results.estimates import point_scores
from ..results.scores import TestSet
from ..results.statistics import draw_scores
from ..results.tables import Prediction
from .findings import Shortcut

DARK = 24  # out of 255, in the brightest channel
VOTERS = 15
MOST_IMAGES = 20_000  # past this, an even sample
# Stricter than the intervals: there are several such scores, and folds that vote on each other are not independent.
LOWER_PERCENTILE = 0.5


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
    sizes = counts.sum(0)
    answers = []
    for part in torch.from_numpy(asked).double().split(256):
        nearest = torch.cdist(part, torch.from_numpy(rows).double()).topk(min(VOTERS, len(rows)), largest=False)[1]
        voters = counts[nearest.numpy()]  # [asked, nearest, classes]
        before = voters.sum(2).cumsum(1) - voters.sum(2)
        votes = (voters * (before < min(VOTERS, len(known) / classes / 2))[..., None]).sum(1)
        answers.append((votes / (sizes + 1e-6)).argmax(1))  # a tie goes to the larger class
    return np.concatenate(answers)


def beats_chance(rows: list[Prediction]) -> bool:
    """A class in one group has no interval, so it is no part of the judgement."""
    units = Counter(label for label, _ in {(row.label, row.group or row.filename) for row in rows})
    several = {label for label, count in units.items() if count > 1}
    if len(several) < 2:
        return False
    test = TestSet(row for row in rows if row.label in several)
    lower = draw_scores(test, test.units).overall["balanced_accuracy"][:, 0]
    return bool(np.percentile(lower, LOWER_PERCENTILE) > 1 / len(several))


def score_shortcut(
    features: np.ndarray, records: list[datasets.Record], folds: np.ndarray, classes: list[str]
) -> Shortcut:
    """Each fold is predicted from all the others. A fold of -1 is never predicted."""
    if len(set(folds)) < 2:
        return Shortcut()
    labels = np.array([classes.index(record.label) for record in records])
    rows = []
    for fold in np.unique(folds[folds >= 0]):
        asked = np.flatnonzero(folds == fold)
        answers = vote(features[asked], features[folds != fold], labels[folds != fold], len(classes))
        for record, answer in zip((records[row] for row in asked), answers, strict=True):
            rows.append(Prediction(record.filename, record.label, record.group, classes[answer], {}, Path()))
    scores = point_scores(TestSet(rows))
    return Shortcut(scores.accuracy, scores.balanced_accuracy, beats_chance(rows))


def even_sample(images: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(images)[:MOST_IMAGES])


def shortcut_folds(records: list[datasets.Record], split: str, seed: int) -> np.ndarray:
    """All five where the data has folds, since one holds too few groups to tell a shortcut from luck."""
    folds = np.array([0 if record.split == "test" else -1 for record in records])
    if split in ("group", "random", "none") or len(set(folds)) < 2:
        by_group = split != "random" and all(record.group for record in records)
        shares = [1 / datasets.FOLDS] * datasets.FOLDS
        folds = np.array(datasets.stratified_group_kfold(records, by_group, shares, seed))
        folds[folds == datasets.FOLDS] = -1
    return folds


def find_shortcuts(
    thumbnails: Tensor, facts: np.ndarray, records: list[datasets.Record], data: datasets.Data, seed: int
) -> dict[str, Shortcut]:
    folds = shortcut_folds(records, data.split, seed)
    return {
        "outline": score_shortcut(outlines(thumbnails), records, folds, data.classes),
        "file": score_shortcut(file_facts(facts), records, folds, data.classes),
    }
