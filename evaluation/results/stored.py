"""What earlier releases stored in another form than today's: warnings as sentences, and scores without their classes.

The patterns are frozen. A new warning is stored as data, and needs none. Only a sentence that is listed here is taken
apart. Any other may name a patient anywhere, so it is kept whole as UNKNOWN.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import Notice

ROUNDING = 0.002  # by which a table's `score` may miss the sum of its probabilities
UNKNOWN = "stored"
HARMLESS = {"empty_folders", "one_test_set", "only_train", "probe_head_dropped", "split_replaced"}  # read, not shown
COUNT = r"(?P<count>\d[\d,]*)"
NAMES = r"(?:: (?P<names>.+?)(?: and (?P<more>\d[\d,]*) more)?)?"
SENTENCES = {  # a kind, and its text up to the names
    "absent": f"{COUNT} files of the split table are not in the data",
    "classes_left_out": r"Classes left out \(--classes all keeps them\)",
    "copies": f"{COUNT} test images have an exact copy on the training side; see evaluate.py audit",
    "dark": f"{COUNT} 16-bit images use only their lowest values, so they come out nearly black",
    "empty_folders": "Folders with no images of their own are not classes",
    "empty_folds": rf"There are too few groups or images for \d+ folds: {COUNT} of them have no test set",
    "flooded": r"Over half the frames reach the threshold, so lesions can hide within long findings\. .+ --threshold",
    "generated": "The model has learned from GENERATED images",
    "masks": f"Left out {COUNT} masks or annotations",
    "merged_ids": "Ids that differ only in how they are written count as one",
    "no_groups": (
        "No groups are known: one patient may be on both sides, which flatters scores"
        r"(\. Unused columns, for --group-column: .+)?"
        r"(\. (To split by the ids in the file names|If the paths name patients or videos), give --layout '.+')?"
    ),
    "one_test_set": r"The split table has one test set, so --fold \d+ only numbers this run",
    "only_train": "The data's own split says only train, so the test set is a fold of it. See --split none",
    "other_formats": f"Left out {COUNT} images in formats that are not read",
    "own_split": (
        f"The run keeps its own split.csv, although {COUNT} images are now new, or split or grouped otherwise"
    ),
    "pages": f"{COUNT} images have several pages, of which only the first is used",
    "rounded_ids": f"{COUNT} ids have lost digits in a spreadsheet, so several may have become one. Save them as text",
    "seen_by_folds": (
        "The model is made of folds that have learned from some of these images, so those are no test and get no score"
    ),
    "seen_group": (
        "The model has learned from groups with some of these ids. "
        "If they are the same patients, this is no outside test"
    ),
    "seen_image": "The model has learned from some of these images, so this is no outside test",
    "several_labels": f"{COUNT} rows have a 1 in several of --label-columns, and get the rarest of those classes",
    "shared_with_test": f"{COUNT} (groups|ids in [^:]+) are on both the training and the test side",
    "shared_with_val": f"{COUNT} (groups|ids in [^:]+) are on both the training and the validation side",
    "split_replaced": "--split (group|random|none) replaces the split that came with the data",
    "spread_ids": r"Some ids in [^:]+ stand under more than one [^:]+ \(see --group-column\)",
    "strays": f"Left out {COUNT} images that (do not match --layout|are in no class folder)",
    "thinned": (
        r"--per-group \d+ keeps [\d,]+ of [\d,]+ images, so the test score is on thinned frames, "
        "where rare classes are more common than in an examination"
    ),
    "two_classes": f"Dropped {COUNT} frames that stand under two classes",
    "two_readings": "The last folder is read as the class, but this tree has two readings. Choose one",
    "unchecked": "The run's split.csv cannot be checked against the data",
    "unequal_folds": r"The folds are far from equal, as a group is very large: they test [\d%, ]+ of the images",
    "unfamiliar": (
        r"\d+% of the frames look unlike what the model trained on, where about 5% is usual. "
        "It may be another camera or organ, so the scores and the threshold may not hold"
    ),
    "unfinished_folds": r"Only \d+ of the \d+ folds have finished",
    "unlisted": f"Left out {COUNT} images that the split table does not list",
    "untested": "Untested, as the test set has none",
    "val_is_test": "The given split has no test side, so its val side is the test set",
    "weights_saw_groups": (
        f"--weights was trained on {COUNT} groups with the ids of test groups. If they are the same, scores flatter"
    ),
    "weights_unchecked": "--weights were pretrained without --data, so maybe on test patients' frames",
}


def read_sentence(sentence: str) -> Notice:
    for kind, pattern in SENTENCES.items():
        if match := re.fullmatch(rf"(?P<text>{pattern}){NAMES}\.", sentence, re.DOTALL):
            written = match.groupdict().get("count")
            more = int((match["more"] or "0").replace(",", ""))
            names = tuple(match["names"].split(", ")) if match["names"] else ()
            if not written:
                return Notice(kind, match["text"], names, len(names) + more)
            count = int(written.replace(",", ""))
            if len(names) > count - more > 0:  # a name holds a comma
                names = tuple(match["names"].split(", ", count - more - 1))
            return Notice(kind, match["text"].replace(written, "{count}", 1), names, count)
    return Notice(UNKNOWN, sentence.removesuffix("."))


def read_notices(stored: Iterable[Mapping[str, Any]]) -> list[Notice]:
    """Warnings that were stored as data."""
    return [Notice(each["kind"], each["text"], tuple(each["names"]), each["count"]) for each in stored]


def shown(notices: Iterable[Notice]) -> list[Notice]:
    return [notice for notice in notices if notice.kind not in HARMLESS]


def config_notices(config: Mapping[str, Any]) -> list[Notice]:
    """The warnings of a run or a screen. Its `notices`, if it has any, say what its sentences are made of."""
    known = {str(notice): notice for notice in read_notices(config.get("notices", [])) if notice.kind != UNKNOWN}
    return shown(known.get(sentence) or read_sentence(sentence) for sentence in config.get("warnings", []))


def infer_normal_classes(classes: Sequence[str], probabilities: np.ndarray, scores: np.ndarray) -> list[str]:
    """For a table without the column `normal_classes`: its score is the sum of all the other probabilities."""
    if not probabilities.size:
        return []
    weights = np.linalg.lstsq(probabilities, scores, rcond=None)[0].round()
    if set(weights) != {0, 1} or np.abs(probabilities @ weights - scores).max() > ROUNDING:
        return []
    return [name for name, weight in zip(classes, weights, strict=True) if not weight]
