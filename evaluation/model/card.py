"""A model's card: what someone who is given the model must know. It names no path, file or group."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..results.statistics import decimal, span
from .calibration import Calibration
from .history import read_history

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


@dataclass
class Network:
    script: str
    arch: str
    method: str | None
    parameters: int | None  # of one fold
    folds: int
    compressed: bool


@dataclass
class Card:
    """Each field has the name of its key in `describe --json`."""

    network: Network
    image_size: int
    crop: list[float] | None
    masked: bool
    classes: list[str]
    normal: list[str] | None
    threshold: float | None
    how_to_apply: str
    images: int  # that it has learned from
    groups: int | None
    scores: dict[str, float | list[float] | None]  # each with its `_interval`
    scored_on: str | None
    warnings: list[str]
    note: str | None
    version: str
    caution: str = CAUTION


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


def make_card(saved: SavedModel) -> Card:
    history = read_history(saved)
    first = saved.folds[0]
    settings = first.settings
    calibration = saved.calibration
    folds = saved.compression.folds if saved.compression else len(saved.folds)
    scores = dict(history.scores)
    warnings = list(history.warnings)
    scored_on = history.scored_on
    if calibration:
        warnings += calibration.warnings
        if calibration.test:
            scores |= {key: value for key, value in vars(calibration.test).items() if key.split("_")[0] in TITLES}
            scored_on = scored_on or f"{calibration.test.images:,} held-out images from the source that it trained on"
    if saved.compression:
        warnings += saved.compression.warnings
        if scored_on and not (calibration and calibration.on == "local"):
            scored_on += ", before it was compressed"
    return Card(
        network=Network(
            script=settings["script"],
            arch=settings["arch"],
            method=settings.get("method"),
            parameters=settings.get("parameters"),
            folds=folds,
            compressed=bool(saved.compression),
        ),
        image_size=first.preprocessing.image_size,
        crop=list(first.preprocessing.crop) if first.preprocessing.crop else None,
        masked=first.preprocessing.mask is not None,
        classes=list(first.classes),
        normal=list(calibration.normal) if calibration else None,
        threshold=calibration.threshold if calibration else None,
        how_to_apply=how_to_apply(calibration, first.classes),
        images=history.images,
        groups=history.groups,
        scores=scores,
        scored_on=scored_on,
        warnings=list(dict.fromkeys(warnings)),
        note=history.note,
        version=history.version,
    )


def card_text(card: Card) -> str:
    network = card.network
    built = [f"{network.arch}, trained by {network.script}.py" + (f" ({network.method})" if network.method else "")]
    if network.parameters:
        built.append(f"{network.parameters:,} parameters")
    if network.folds > 1:
        built.append(f"the mean of {network.folds} folds")
    if network.compressed:
        built.append("compressed")
    steps = ["RGB"]
    if card.crop:
        steps.append(f"cropped to {card.crop} (left, top, right, bottom)")
    steps.append(f"resized to {card.image_size} x {card.image_size} px")
    if card.masked:
        steps.append("masked")
    lines = [
        f"Network: {', '.join(built)}",
        f"Input: {', '.join(steps)}",
        f"Classes: {', '.join(card.classes)}",
        f"Decision: {card.how_to_apply}",
        f"Learned from: {card.images:,} images" + (f" in {card.groups:,} groups" if card.groups else ""),
        f"Scores, with 95% intervals, on {card.scored_on}:" if card.scores else "Scores: none are recorded",
    ]
    for key, title in TITLES.items():
        score, bounds = card.scores.get(key), card.scores.get(f"{key}_interval")
        if isinstance(score, float):
            lines.append(f"  {title} {decimal(score)} ({span(bounds if isinstance(bounds, list) else None)})")
    lines += [f"Warning: {text}" for text in card.warnings]
    if card.note:
        lines.append(f"Its maker's note: {card.note}")
    return "\n".join([*lines, f"Made by CleanEndo {card.version}. {card.caution}"])
