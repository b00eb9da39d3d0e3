"""What a reader of scores must be told, in words that agree with the figures beside them."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .. import Notice, datasets, some
from ..migrations import UNKNOWN
from .estimates import Scores
from .operating import OperatingPoint, count_words, threshold_words
from .runs import missing_folds
from .scores import TestSet
from .statistics import percent
from .tables import Result

GENERATED = Notice("generated", "The images are GENERATED. These scores say nothing about real endoscopy")
BY_CLASS = "By the predicted class, without the threshold"
COUNTED_BY_FOLD = {"copies", "unscored"}  # every other count is of the whole data, which each fold only repeats
COLLAPSED = 0.1  # the spread of the embeddings, which is near 1 in a sound run
FAR_BELOW = 0.15  # in sensitivity: about twice the misses of classes that are found in 85% of their images
FEW_GROUPS = 20  # with fewer, balanced accuracy's interval is over 0.25 wide in benchmarks/intervals.py
FEW_IMAGES = 10  # of a class: with fewer, one image moves its sensitivity by over ten points
MOST_WEAK = 8  # classes that one warning names


def merged(notices: Sequence[Notice], is_summed: bool) -> Notice:
    """One warning, as several runs give it. Runs list only the first few names, so their overlap may be unknown."""
    first = notices[0]
    if len(set(notices)) == 1 and not is_summed:
        return first
    names = list(dict.fromkeys(name for notice in notices for name in notice.names))
    counts = [notice.count for notice in notices]
    count = sum(counts) if is_summed else max(len(names), *counts)
    is_exact = is_summed or all(notice.count == len(notice.names) for notice in notices)
    text = first.text if is_exact else first.text.replace("{count}", "{count} or more")
    return Notice(first.kind, text, tuple(names[: max(len(notice.names) for notice in notices)]), count)


def each_once(notices: Iterable[Notice], summed: Collection[str] = ()) -> list[Notice]:
    alike = datasets.grouped(notices, lambda notice: (notice.kind, notice.text))
    return [merged(same, same[0].kind in summed) for same in alike]


def without_names(notice: Notice) -> Notice:
    if notice.kind == UNKNOWN:
        return Notice(UNKNOWN, "A warning is left out here, as it may name a file or a patient")
    return Notice(notice.kind, notice.text, (), notice.count if "{count}" in notice.text else 0)


def own_notices(result: Result) -> list[Notice]:
    """Those of one run or table. What one fold leaves untested, the joined folds may well test."""
    found = [notice for notice in result.notices if notice.kind != "untested"]
    has_demo_names = any(re.fullmatch(r"generated_\d+\.png", name) for name in result.test.filenames[:1])
    if result.config.get("data_kind") == "demo" or has_demo_names:
        found.insert(0, GENERATED)
    if skipped := result.config.get("skipped"):
        found.append(Notice.about("skipped", "{count} unreadable files were skipped", skipped, 3))
    pretraining = [line for line in result.log if line["stage"] == "pretrain"]
    if pretraining and pretraining[-1].get("spread", 1) < COLLAPSED:
        found.append(Notice("collapsed", "Pretraining has collapsed: the spread of its embeddings is near 0"))
    return found


def fold_notices(folds: Iterable[Result]) -> list[Notice]:
    """Those of folds that are joined, with what each has counted among its own test images summed."""
    return each_once((notice for fold in folds for notice in own_notices(fold)), COUNTED_BY_FOLD)


def run_notices(results: Sequence[Result]) -> list[Notice]:
    found = fold_notices(results)
    for result in results:
        if result.test or not result.config.get("epochs"):  # a run that only pretrains has no scores to miss
            continue
        if result.is_table or (result.path / "metrics.json").exists():
            found.append(Notice("no_test_set", "The run has no test set"))
        else:
            found.append(Notice("unfinished", "The run has not finished"))
    if any(result.test for result in results) and (missing := missing_folds(results)):
        text = f"Folds {', '.join(map(str, missing))} are not included, and folds can differ a lot"
        found.append(Notice("missing_folds", text))
    return each_once(found)


def as_shown(notices: Iterable[Notice], private: bool) -> list[Notice]:
    """Each once. `private` leaves out the names of files, patients and videos."""
    return list(dict.fromkeys(map(without_names, notices) if private else notices))


def sentences(notices: Iterable[Notice], private: bool = False) -> list[str]:
    return list(dict.fromkeys(map(str, as_shown(notices, private))))


class Recall(NamedTuple):
    """How many of a class's images get the right answer."""

    label: str
    right: int
    images: int

    @property
    def share(self) -> float:
        return self.right / self.images

    def __str__(self) -> str:
        return f"{self.right:,} of {self.images:,}"


def recalls_of(test: TestSet, is_right: np.ndarray) -> list[Recall]:
    """Of the tested classes, the weakest first. Of equals, the larger has more errors, and comes first."""
    answers = {name: is_right[test.labels == name] for name in test.tested}
    recalls = [Recall(name, int(own.sum()), len(own)) for name, own in answers.items()]
    return sorted(recalls, key=lambda recall: (recall.share, -recall.images))


def far_below(recalls: Sequence[Recall]) -> list[Recall]:
    """Those that are far below the mean of the others."""
    total = sum(recall.share for recall in recalls)
    others = len(recalls) - 1
    return [own for own in recalls if others and (total - own.share) / others - own.share > FAR_BELOW]


def has_one_answer(test: TestSet) -> bool:
    return len(set(test.predicted)) == 1 < len(test.tested)


def with_counts(recalls: Sequence[Recall], fate: str) -> str:
    listed = ", ".join(f"{recall.label} ({recall} {fate})" for recall in recalls[:MOST_WEAK])
    return listed if len(recalls) <= MOST_WEAK else f"{listed} and {len(recalls) - MOST_WEAK} more"


def class_notices(test: TestSet) -> list[Notice]:
    """Where the predicted class fails. Classes are no secret, so their names stand in the texts."""
    recalls = recalls_of(test, test.labels == test.predicted)
    found = {}
    if missed := [recall.label for recall in recalls if not recall.right]:
        found["missed"] = f"The model finds no image of: {some(missed, 30)}"
    if weak := [recall for recall in far_below(recalls) if recall.right]:
        found["weak"] = f"Sensitivity is far below that of the other classes in: {with_counts(weak, 'found')}"
    if has_one_answer(test):
        found["one_answer"] = "The model gives one answer, the same class, for all test images"
    return [Notice(kind, text) for kind, text in found.items()]


def threshold_notices(test: TestSet) -> list[Notice]:
    """Where the flags fail. The predicted class matters beside them only if it has to tell lesions apart."""
    lesions = [own for own in recalls_of(test, test.is_lesion == test.flags) if own.label not in test.rule.normal]
    found = {}
    if missed := [recall.label for recall in lesions if not recall.right]:
        found["unflagged"] = f"The model flags no image of: {some(missed, 30)}"
    if weak := [recall for recall in far_below(lesions) if recall.right]:
        found["seldom_flagged"] = f"Flagged far less often than the other lesions: {with_counts(weak, 'flagged')}"
    if test.flags is not None and test.flags.all() and not test.is_lesion.all():
        found["all_flagged"] = "The model flags every test image"
    if len(lesions) > 1:
        for notice in class_notices(test):
            found[notice.kind] = f"{BY_CLASS}, {notice.text[0].lower()}{notice.text[1:]}"
    return [Notice(kind, text) for kind, text in found.items()]


def sample_notices(scores: Scores) -> list[Notice]:
    """What the test set cannot show."""
    found = {}
    if scores.untested:
        found["untested"] = f"Untested, as the test set has none: {some(scores.untested, 30)}"
    if scores.calibration_error is None:
        found["unranked"] = "The table has no columns p_<class>, so there is no AUROC, average precision or calibration"
    if scores.groups is None:
        found["ungrouped"] = "The intervals treat images as independent. If some share a patient, they are too narrow"
    elif scores.groups < FEW_GROUPS:
        found["few_groups"] = f"Few groups in the test set ({scores.groups}): the intervals are wide"
    if thin := [name for name, own in scores.tested.items() if own.images < FEW_IMAGES or own.groups == 1]:
        found["thin"] = f"Tested on under ten images, or on one group: {some(thin, 30)}"
    if any((own.groups or own.images) == 1 for own in scores.tested.values()):
        found["alone"] = "A class tested in one group or image has no interval, nor has any mean over the classes"
    return [Notice(kind, text) for kind, text in found.items()]


def verdict(scores: Scores) -> str:
    """It rests on balanced accuracy, in which a rare class counts as much as a common one."""
    accuracy = f"Accuracy is {percent(scores.accuracy)}"
    if len(scores.tested) == 1:
        return f"{accuracy}, but the test set has only one class, so it cannot show that the model tells classes apart."
    chance = 1 / len(scores.tested)
    bounds = scores.intervals["balanced_accuracy"]
    against = f"the {percent(chance)} of always giving one answer"
    if scores.balanced_accuracy <= chance + 1e-9:
        judgement = f"no better than {against}"
    elif bounds is None:
        judgement = f"above {against}, but with no interval to tell that from luck"
    else:
        judgement = f"better than {against}" if bounds[0] > chance else f"above {against}, but that may be luck"
    largest = f"the largest class holds {percent(scores.majority_accuracy)} of the images"
    return f"Balanced accuracy is {percent(scores.balanced_accuracy)}: {judgement}. {accuracy}; {largest}."


def threshold_verdict(point: OperatingPoint) -> str:
    words = threshold_words(point.threshold, point.threshold_between)
    counts = f"{count_words(point, 'sensitivity')}, and {count_words(point, 'specificity')}"
    return f"{words[0].upper()}{words[1:]}, {counts}."
