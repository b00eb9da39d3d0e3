"""How well a class can be told with no training: from a thumbnail, from the dark surround, or from the file."""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from .. import datasets
from ..results.estimates import point_scores
from ..results.scores import TestSet, join
from ..results.statistics import draw_scores

DARK = 24  # out of 255, in the brightest channel
BLACK = 8  # likewise: a painted box is darker than tissue in shadow
BOX_SIZE = 128  # pixels a side, at which a box of 40 px in a frame of 1,280 is still solid
BOX_CELLS = 16  # a side
VOTERS = 15
MOST_IMAGES = 20_000  # past this, an even sample
# Stricter than the intervals: there are several such scores, and folds that vote on each other are not independent.
LOWER_PERCENTILE = 0.5
SAMPLE_FROM = 100_000  # past so many images, the thumbnails' score rests on a sample of the test images
SAMPLE = 10_000


@dataclass
class Shortcut:
    """All are None if there is nothing to test on."""

    accuracy: float | None = None
    balanced_accuracy: float | None = None
    beats_chance: bool | None = None


def nearest(asked: Tensor, known: Tensor) -> Tensor:
    """For each row of `asked`, the index of the nearest row of `known`, without holding all distances at once."""
    centre = known.mean(0)  # small values keep the squares exact enough in float32
    known = known - centre
    lengths = known.square().sum(1)
    return torch.cat([torch.addmm(lengths, part - centre, known.T, alpha=-2).min(1)[1] for part in asked.split(128)])


def thumbnail_test(pixels: Tensor, labels: np.ndarray, is_test: np.ndarray) -> TestSet:
    """Each test image gets the label of the nearest 8 px training thumbnail."""
    small = torch.cat([F.avg_pool2d(part.float(), 2).flatten(1) for part in pixels.split(8192)])
    asked = np.flatnonzero(is_test)
    if len(pixels) > SAMPLE_FROM:
        asked = np.random.default_rng(0).permutation(asked)[:SAMPLE]
    return TestSet(labels[asked], labels[~is_test][nearest(small[asked], small[~is_test]).numpy()])


def joined_to_edges(dark: Tensor) -> list[Tensor]:
    """For bool [..., S, S], which pixels dark ones join to the top or the bottom; and which to a side."""
    runs = dark.to(torch.uint8)
    return [runs.cummin(axis)[0] | runs.flip(axis).cummin(axis)[0].flip(axis) for axis in (-2, -1)]


def outlines(thumbnails: Tensor) -> np.ndarray:
    """For uint8 [N, 3, S, S], the dark surround: it reaches the edge in both directions."""
    vertically, sideways = joined_to_edges(thumbnails.amax(1) < DARK)
    return (vertically & sideways).flatten(1).numpy()


def box_cells(image: Image.Image, framing: datasets.Framing) -> np.ndarray:
    """Where black juts in from one edge, as a redaction does. A thumbnail blurs that away."""
    vertically, sideways = joined_to_edges(torch.from_numpy(framing.apply(image)).amax(0) < BLACK)
    juts = (vertically ^ sideways).float()[None]
    solid = F.avg_pool2d(juts, 2, stride=1) == 1  # a ragged edge is thinner
    return F.adaptive_max_pool2d(solid.float(), BOX_CELLS).flatten().numpy()


def file_facts(image: Image.Image) -> np.ndarray:
    return np.array([*np.log(image.size), *(image.info["format"] == name for name in datasets.FORMATS)])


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


def beats_chance(test: TestSet) -> bool:
    """A class in one group has no interval, so it is no part of the judgement."""
    several = [name for name in test.tested if len(set(test.units[test.labels == name])) > 1]
    if len(several) < 2:
        return False
    lower = draw_scores(test[np.isin(test.labels, several)])["balanced_accuracy"][:, 0]
    return bool(np.percentile(lower, LOWER_PERCENTILE) > 1 / len(several))


def score_shortcut(
    features: np.ndarray, records: list[datasets.Record], folds: np.ndarray, classes: list[str]
) -> Shortcut:
    """Each fold is predicted from all the others. A fold of -1 is never predicted."""
    if len(set(folds)) < 2:
        return Shortcut()
    labels = np.array([classes.index(record.label) for record in records])
    answers = labels.copy()
    for fold in np.unique(folds[folds >= 0]):
        asked = folds == fold
        answers[asked] = vote(features[asked], features[~asked], labels[~asked], len(classes))
    groups = np.array([record.group for record in records])
    filenames = np.array([record.filename for record in records])
    test = TestSet(np.take(classes, labels), np.take(classes, answers), groups, filenames=filenames)
    test = join([test[folds >= 0]])
    scores = point_scores(test)
    return Shortcut(scores.accuracy, scores.balanced_accuracy, beats_chance(test))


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
    thumbnails: Tensor, records: list[datasets.Record], data: datasets.Data, args: argparse.Namespace
) -> dict[str, Shortcut]:
    """Boxes are part of the outline. They vote on their own, or the surround's many pixels would drown them."""
    folds = shortcut_folds(records, data.split, args.split_seed)
    framing = datasets.make_framing(BOX_SIZE, args.crop, args.mask)

    def read(record: datasets.Record) -> tuple[np.ndarray, np.ndarray]:
        image = datasets.open_image(data.root / record.filename)
        return box_cells(image, framing), file_facts(image)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        boxes, facts = map(np.stack, zip(*pool.map(read, records), strict=True))
    outline = score_shortcut(outlines(thumbnails), records, folds, data.classes)
    box = score_shortcut(boxes, records, folds, data.classes)
    if box.beats_chance:
        outline = max(outline, box, key=lambda own: (own.beats_chance, own.balanced_accuracy))
    return {"outline": outline, "file": score_shortcut(facts, records, folds, data.classes)}
