"""What a reader of scores must be told, in words that agree with the figures beside them."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .. import some
from .runs import missing_folds
from .tables import Result

GENERATED = "The images are GENERATED. These scores say nothing about real endoscopy."
NO_SETTINGS = {"seed", "fold", "split", "as_typed", "sizes", "skipped", "warnings", "data_root", "data_digest"}
NO_SETTINGS |= {"processes", "versions", "folds", "name"} | {"run_dir", "resume", "cache_dir", "no_cache", "device"}
NO_SETTINGS |= {"compile", "workers", "command", "preset", "save_every", "tensorboard", "skip_bad", "data", "unlabeled"}
NO_SETTINGS |= {"layout", "image_root", "filename_column", "label_column", "group_column", "mask", "notices"}


def mixed_settings(results: Sequence[Result]) -> list[str]:
    """The settings in which runs differ that should differ only in fold and seed."""
    configs = [result.config for result in results if result.config]
    shared = set.intersection(*map(set, configs)) - NO_SETTINGS if configs else set()
    return sorted(key for key in shared if any(config[key] != configs[0][key] for config in configs))


def each_once(texts: Iterable[str]) -> list[str]:
    """Folds repeat a warning with other counts and names. The first stands for all."""
    kinds: dict[str, list[str]] = {}
    for text in dict.fromkeys(texts):
        kinds.setdefault(re.sub(r"(?s)^[\d,]+|: .*", "", text), []).append(text)
    return [first + f" Likewise in {len(rest)} more runs." * bool(rest) for first, *rest in kinds.values()]


def own_warnings(result: Result) -> list[str]:
    """Those of one run or table. They name files and groups only after a colon."""
    config = result.config
    texts = [text for text in config.get("warnings", []) if not text.startswith("Untested")] + result.warnings
    if config.get("data_kind") == "demo" or any(
        re.fullmatch(r"generated_\d+\.png", r.filename) for r in result.rows[:1]
    ):
        texts.insert(0, GENERATED)
    if config.get("skipped"):
        texts.append(f"{len(config['skipped']):,} unreadable files were skipped: {some(config['skipped'], 3)}.")
    if any(line.get("spread", 1) < 0.1 for line in [x for x in result.log if x["stage"] == "pretrain"][-1:]):
        texts.append("Pretraining has collapsed: the spread of its embeddings is near 0.")
    return texts


def run_warnings(results: Sequence[Result], private: bool) -> list[str]:
    found = [text for result in results for text in own_warnings(result)]
    for config, path in ((result.config, result.path) for result in results if not result.rows):
        ended = "The run has no test set." if (path / "metrics.json").exists() else "The run has not finished."
        found.append(ended if config["epochs"] else "The run only pretrains.")
    if any(result.config.get("method") == "moco" for result in results):
        found.append("MoCo's first losses are over a queue that is still filling, so they are lower than later ones.")
    if len(names := {result.config["name"] for result in results if result.config}) > 1:
        found.append(f"The joined runs have different names: {some(names)}.")
    found = each_once(re.sub(r"(?s): .*", ".", text) if private else text for text in found)
    if mixed := mixed_settings(results):
        found.append(f"The joined runs differ in {some(mixed, 20)}.")
    if any(result.rows for result in results) and (missing := missing_folds(results)):
        found.append(f"Folds {', '.join(map(str, missing))} are not included, and folds can differ a lot.")
    return found


def score_warnings(scores: dict[str, Any]) -> list[str]:
    found, tested = [], {name: row for name, row in scores["per_class"].items() if row["images"]}
    if scores["untested"]:
        found.append(f"Untested, as the test set has none: {some(scores['untested'], 30)}.")
    if missed := [name for name, row in tested.items() if row["recall"] == 0]:
        found.append(f"The model finds no image of: {some(missed, 30)}.")
    if len(tested) > 1 and np.count_nonzero(np.sum(scores["confusion"], 0)) == 1:
        found.append("The model gives one answer, the same class, for all test images.")
    if scores["calibration_error"] is None:
        found.append("The table has no columns p_<class>, so there is no AUROC, average precision or calibration.")
    if scores["groups"] is None:
        found.append("The intervals treat images as independent. If some share a patient, they are too narrow.")
    elif scores["groups"] < 20:
        found.append(f"Few groups in the test set ({scores['groups']}): the intervals are wide.")
    if thin := [name for name, row in tested.items() if row["images"] < 10 or row["groups"] == 1]:
        found.append(f"Tested on under ten images, or on one group: {some(thin, 30)}.")
    if any((row["groups"] or row["images"]) == 1 for row in tested.values()):
        found.append("A class that is tested in one group or image has no interval, nor has any mean over the classes.")
    return found


def verdict(scores: dict[str, Any]) -> str:
    """It rests on balanced accuracy, in which a rare class counts as much as a common one."""
    accuracy = f"Accuracy is {scores['accuracy']:.1%}"
    tested = len(scores["classes"]) - len(scores["untested"])
    if tested == 1:
        return f"{accuracy}, but the test set has only one class, so it cannot show that the model tells classes apart."
    chance, bounds = 1 / tested, scores["intervals"]["balanced_accuracy"]
    against = f"the {chance:.1%} of always giving one answer"
    if scores["balanced_accuracy"] <= chance + 1e-9:
        judgement = f"no better than {against}"
    elif bounds is None:
        judgement = f"above {against}, but with no interval to tell that from luck"
    else:
        judgement = f"better than {against}" if bounds[0] > chance else f"above {against}, but that may be luck"
    largest = f"the largest class holds {scores['majority_accuracy']:.1%} of the images"
    return f"Balanced accuracy is {scores['balanced_accuracy']:.1%}: {judgement}. {accuracy}; {largest}."
