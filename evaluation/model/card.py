"""`describe`: a model's card, which is what someone who is given the model must know. It names no path, file or id."""

from __future__ import annotations

import argparse
import json
from typing import TYPE_CHECKING, Any

from ..results.statistics import decimal, span
from .calibration import Calibration
from .flags import add_model

if TYPE_CHECKING:
    from .saved import SavedModel

CAUTION = "For research only, and not for diagnosis."
TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "sensitivity": "Sensitivity at the threshold",
    "specificity": "Specificity at the threshold",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_model(parser.add_argument)
    parser.add_argument("--json", action="store_true", help="print the card as JSON")


def how_to_apply(calibration: Calibration | None, classes: list[str]) -> str:
    if not calibration:
        return "The model has no threshold, so take the class with the highest probability."
    findings = " + ".join(f"p({name})" for name in classes if name not in calibration.normal)
    source = {"folds": "test", "val": "validation", "local": "local"}[calibration.on]
    return (
        f"Flag a frame when {findings} is at least the threshold, {calibration.threshold:.6g}. "
        "Do not take the class with the highest probability instead: that is another rule, and may miss far more. "
        f"The threshold was set to flag {100 * calibration.sensitivity:g}% of the lesion frames among the model's own "
        f"{source} images. With other patients or another camera it may flag fewer."
    )


def make_card(saved: SavedModel) -> dict[str, Any]:
    """What `describe --json` prints."""
    history = saved.read_history()
    first = saved.folds[0]
    calibration = saved.calibration
    scores = dict(history.scores)
    warnings = list(history.warnings)
    scored_on = history.scored_on
    if calibration:
        warnings += calibration.warnings
        if calibration.test:
            scores |= {key: value for key, value in calibration.test.items() if key.split("_")[0] in TITLES}
            scored_on = (
                scored_on or f"{calibration.test['images']:,} held-out images from the source that it trained on"
            )
    if saved.compression:
        warnings += saved.compression.warnings
        if scored_on and not (calibration and calibration.on == "local"):
            scored_on += ", before it was compressed"
    return {
        "network": {
            **{key: first.settings.get(key) for key in ("script", "arch", "method", "parameters")},
            "folds": saved.compression.folds if saved.compression else len(saved.folds),
            "compressed": bool(saved.compression),
        },
        "image_size": first.preprocessing.image_size,
        "crop": list(first.preprocessing.crop) if first.preprocessing.crop else None,
        "masked": first.preprocessing.mask is not None,
        "classes": list(first.classes),
        "normal": list(calibration.normal) if calibration else None,
        "threshold": calibration.threshold if calibration else None,
        "how_to_apply": how_to_apply(calibration, first.classes),
        "images": history.images,
        "groups": history.groups,
        "scores": scores,
        "scored_on": scored_on,
        "warnings": list(dict.fromkeys(warnings)),
        "note": history.note,
        "version": history.version,
        "caution": CAUTION,
    }


def card_text(card: dict[str, Any]) -> str:
    network = card["network"]
    built = f"{network['arch']}, trained by {network['script']}.py"
    if network["method"]:
        built += f" ({network['method']})"
    if network["parameters"]:
        built += f", {network['parameters']:,} parameters"
    if network["folds"] > 1:
        built += f", the mean of {network['folds']} folds"
    if network["compressed"]:
        built += ", compressed"
    cropped = f", cropped to {card['crop']} (left, top, right, bottom)" if card["crop"] else ""
    masked = ", masked" if card["masked"] else ""
    groups = f" in {card['groups']:,} groups" if card["groups"] else ""
    scores = card["scores"]
    lines = [
        f"Network: {built}",
        f"Input: RGB{cropped}, resized to {card['image_size']} x {card['image_size']} px{masked}",
        f"Classes: {', '.join(card['classes'])}",
        f"Decision: {card['how_to_apply']}",
        f"Learned from: {card['images']:,} images{groups}",
        f"Scores, with 95% intervals, on {card['scored_on']}:" if scores else "Scores: none are recorded",
    ]
    for key, title in TITLES.items():
        if scores.get(key) is not None:
            lines.append(f"  {title} {decimal(scores[key])} ({span(scores.get(f'{key}_interval'))})")
    lines += [f"Warning: {text}" for text in card["warnings"]]
    if card["note"]:
        lines.append(f"Its maker's note: {card['note']}")
    return "\n".join([*lines, f"Made by CleanEndo {card['version']}. {CAUTION}"])


def run(args: argparse.Namespace) -> None:
    from .saved import read_model

    card = make_card(read_model(args.model))
    print(json.dumps(card, indent=2) if args.json else card_text(card))
