"""Warnings as earlier releases stored them. tests/test_cautions.py has the sentences that they wrote."""

import re
from collections.abc import Iterable

from . import Notice

UNKNOWN = "stored"  # the kind of a sentence that is not listed here. It may name a patient anywhere
COUNT = r"(?P<count>\d[\d,]*)"
NAMES = r"(?:: (?P<names>.+?)(?: and (?P<more>\d[\d,]*) more)?)?"
HARMLESS = {  # they said only how the data was read, and are not shown
    "empty_folders": "Folders with no images of their own are not classes",
    "one_test_set": r"The split table has one test set, so --fold \d+ only numbers this run",
    "only_train": "The data's own split says only train, so the test set is a fold of it. See --split none",
    "split_replaced": "--split (group|random|none) replaces the split that came with the data",
}
SENTENCES = {  # a kind, and its text up to the names
    **HARMLESS,
    # Some code goes by these kinds.
    "copies": f"{COUNT} test images have an exact copy on the training side; see evaluate.py audit",
    "flooded": r"Over half the frames reach the threshold, so lesions can hide within long findings\. .+ --threshold",
    "seen_group": "The model has learned from groups with some of these ids. If they are the same patients, "
    "this is no outside test",
    "seen_by_folds": "The model is made of folds that have learned from some of these images, "
    "so those are no test and get no score",
    "seen_image": "The model has learned from some of these images, so this is no outside test",
    "unfamiliar": r"\d+% of the frames look unlike what the model trained on, where about 5% is usual. "
    "It may be another camera or organ, so the scores and the threshold may not hold",
    "unfinished_folds": r"Only \d+ of the \d+ folds have finished",
    "untested": "Untested, as the test set has none",
    # These say that the scores flatter, which a page without names must say too.
    "generated": "The model has learned from GENERATED images",
    "no_groups": r"No groups are known: one patient may be on both sides, which flatters scores(\. Unused columns, for "
    r"--group-column: .+)?(\. (To split by the ids in the file names|If the paths name patients or videos), give .+')?",
    "shared_with_test": f"{COUNT} (groups|ids in [^:]+) are on both the training and the test side",
    "thinned": r"--per-group \d+ keeps [\d,]+ of [\d,]+ images, so the test score is on thinned frames, "
    "where rare classes are more common than in an examination",
    "weights_saw_groups": f"--weights was trained on {COUNT} groups with the ids of test groups. "
    "If they are the same, scores flatter",
    "weights_unchecked": "--weights were pretrained without --data, so maybe on test patients' frames",
}


def read_sentence(sentence: str) -> Notice:
    """Runs and tables of releases 0.1 to 0.3, and screens of 0.2, stored only the sentences of their warnings."""
    for kind, pattern in SENTENCES.items():
        if match := re.fullmatch(rf"(?P<text>{pattern}){NAMES}\.", sentence, re.DOTALL):
            more = int((match["more"] or "0").replace(",", ""))
            names = tuple(match["names"].split(", ")) if match["names"] else ()
            if not (written := match.groupdict().get("count")):
                return Notice(kind, match["text"], names, len(names) + more)
            count = int(written.replace(",", ""))
            if len(names) > count - more > 0:  # a name holds a comma
                names = tuple(match["names"].split(", ", count - more - 1))
            return Notice(kind, match["text"].replace(written, "{count}", 1), names, count)
    return Notice(UNKNOWN, sentence.removesuffix("."))


def without_harmless(notices: Iterable[Notice]) -> list[Notice]:
    """Releases up to 0.4 stored remarks among their warnings."""
    return [notice for notice in notices if notice.kind not in (*HARMLESS, "probe_head_dropped")]
