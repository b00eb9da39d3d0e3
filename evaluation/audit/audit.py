"""`audit`: what is wrong with a dataset or a split, before any training."""

import argparse
import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from .. import UserError, datasets, some
from ..console import note
from ..results.statistics import decimal

THUMBNAIL = 16  # pixels a side
SHORTCUTS = {"outline": "the outline of the field of view", "file": "image size and format"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    datasets.add_data_flags(parser)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def class_counts(data: datasets.Data) -> dict[str, dict[str, dict[str, int]]]:
    """counts[class][side] = {"images": ..., "groups": ...}"""
    counts = {label: {side: {"images": 0, "groups": 0} for side in datasets.SPLITS} for label in data.classes}
    for own in datasets.grouped((r for r in data.records if r.labeled), lambda r: (r.label, r.split)):
        counts[own[0].label][own[0].split] = {"images": len(own), "groups": len({r.group for r in own} - {""})}
    return counts


def groups_on(data: datasets.Data, *sides: str) -> set[tuple[str | int, ...]]:
    return {datasets.id_key(record.group) for record in data.records if record.group and record.split in sides}


def audit_findings(data: datasets.Data, framing: datasets.Framing, cache_dir: Path | None, seed: int) -> dict[str, Any]:
    import torch

    from .copies import find_copies
    from .shortcuts import find_shortcuts
    from .thumbnails import thumbnail_scores

    images = datasets.Images(
        data.root, [r.filename for r in data.records], framing, cache_dir, os.cpu_count() or 1, note
    )
    rows = [row for row in range(len(data.records)) if row not in images.bad]
    records, index = [data.records[row] for row in rows], {name: place for place, name in enumerate(data.classes)}
    sides, labels = np.array([r.split for r in records]), np.array([index[r.label] for r in records])
    test = sides == "test"
    if test.all() or not (test.any() or data.split == "none"):
        raise UserError(f"A whole side is unreadable ({len(images.bad):,} files): {some(images.faults(), 3)}.")
    pixels = torch.from_numpy(images.read(rows))
    copies = find_copies([r.filename for r in records], images.digests[rows], pixels.flatten(1), sides, labels)
    shortcuts = find_shortcuts(pixels, images.facts[rows], records, data, seed)
    data.notices += images.notices()
    for name, words in SHORTCUTS.items():
        if shortcuts[f"{name}_beats_chance"]:
            text = f"A model could take a shortcut, as {words} alone tells the classes apart"
            data.notices.append(datasets.Notice("shortcut", text))
    tested = np.bincount(labels[test], minlength=len(data.classes))
    return {
        "images": len(data.records),
        "counts": class_counts(data),
        "untested": [name for name, count in zip(data.classes, tested, strict=True) if not count],
        "unreadable": images.faults(),
        "shared_groups": len(groups_on(data, "test") & groups_on(data, "train", "val")),
        **{key: len(found) for key, found in copies.items()},
        "majority_accuracy": float(tested.max() / tested.sum()) if test.any() else None,
        **thumbnail_scores(pixels, labels, test, data.classes),
        **shortcuts,
        "copies": copies,
        "warnings": data.notes,
    }


def advice(found: dict[str, Any], data: datasets.Data) -> list[str]:
    sizes = Counter(record.label for record in data.subset("train")).values()
    bar = max(found["majority_accuracy"] or 0, found["thumbnail_accuracy"] or 0)
    steps = {
        "Mend or remove the unreadable files, or train with --skip-bad.": found["unreadable"],
        "Split by group (--split group), so that no video or patient is on both sides.": found["shared_groups"],
        "Give a label table with a video or patient column, if you can.": not any(r.group for r in data.records),
        "Remove the copies across sides, or put each pair in one group: they flatter the scores.": (
            found["exact_copies_across_sides"] + found["near_copies_across_sides"]
        ),
        "Look at the copies under two labels, and correct or remove them.": (
            found["exact_copies_under_two_labels"] + found["near_copies_under_two_labels"]
        ),
        "Some classes are untested: run all folds, and claim nothing for a class that stays so.": (
            found["untested"] and bar
        ),
        "Hide the outline: --mask circle, or --crop for a side panel. Audit again with them, then train with them.": (
            found["outline_beats_chance"]
        ),
        "Classes come from different sources, which --crop and --mask may not hide. Test on another source too.": (
            found["file_beats_chance"]
        ),
        "The classes are imbalanced: judge by balanced accuracy and MCC, and try --balance.": (
            max(sizes) > 5 * min(sizes)
        ),
        f"Hold a model to an accuracy above {bar:.3f}: that much takes no training.": bar,
    }
    return [step for step, applies in steps.items() if applies]


def run(args: argparse.Namespace) -> None:
    data = datasets.load(args)
    cache_dir = None if args.no_cache else Path(args.cache_dir).expanduser()
    found = audit_findings(data, datasets.make_framing(THUMBNAIL, args.crop, args.mask), cache_dir, args.split_seed)
    found["advice"] = advice(found, data)
    if args.json:
        print(json.dumps(found, indent=2))
        return
    print(datasets.describe(data, args.fold))
    print(f"\nUnreadable files: {len(found['unreadable']):,}", *found["unreadable"][:50], sep="\n  ")
    print(f"Groups on both the training and the test side: {found['shared_groups']:,}")
    for key, pairs in found["copies"].items():
        examples = [f"{a}  and  {b}" for a, b in pairs[:3]] + ["(--json lists them all)"] * (len(pairs) > 3)
        print(f"Images with {key.replace('_', ' ')}: {len(pairs):,}", *examples, sep="\n  ")
    print(f"\nAccuracy of the majority class: {decimal(found['majority_accuracy'])}")
    looked_up = f"{decimal(found['thumbnail_accuracy'])}, on {found['thumbnail_images']:,} test images"
    print(f"Accuracy of the nearest 8×8 training thumbnail: {looked_up}")
    for name, words in SHORTCUTS.items():
        judgement = "more than luck" if found[f"{name}_beats_chance"] else "which may be luck"
        print(f"Accuracy from {words} alone: {decimal(found[f'{name}_accuracy'])}, {judgement}")
    print("\nWhat to do:", *found["advice"] or ["Nothing was found."], sep="\n- ")
