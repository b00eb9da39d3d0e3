"""Where a model goes wrong: its errors class by class, and a few right answers, as images with their heat maps."""

from __future__ import annotations

import base64
import io
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from .. import UserError, datasets
from ..console import note
from ..results.answers import Answers, Recall
from ..results.scores import TestSet
from ..results.statistics import decimal
from ..results.tables import Result
from .markup import Html, html_table, tag

if TYPE_CHECKING:
    from ..model.classifier import Classifier

MOST_CLASSES = 30  # these three keep the page to a few megabytes
MOST_ERRORS = 60
MOST_OF_A_CLASS = 6
RIGHT_ANSWERS = 4
TRIED = 50  # images that are read in search of different scenes, for one class
ALIKE = 8.0  # the root mean square difference, out of 255, of 16 px thumbnails that look like one scene
LONGEST_SIDE = 720  # in pixels
CLOSE_LARGE_VIEW = "document.querySelector(':popover-open')?.hidePopover()"  # or it would cover every printed page


@dataclass(frozen=True)
class ImageSource:
    root: str | None  # where the file names start from, if not where the run or the table says
    script: Path | None
    device: str


def picture(image: Image.Image, description: str) -> Html:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=88)
    return tag("img", src=f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}", alt=description)


def overlay(image: Image.Image, heat: np.ndarray) -> Image.Image:
    """The image in grey, with yellow where the heat is."""
    mask = Image.fromarray((220 * heat).astype(np.uint8)).resize(image.size, Image.Resampling.BICUBIC)
    grey = image.convert("L").point(lambda value: value * 0.7).convert("RGB")
    return Image.composite(Image.new("RGB", image.size, "#ffe000"), grey, mask)


def as_shown(image: Image.Image, crop: Sequence[float] | None) -> Image.Image:
    """What the model saw of it, in its own shape."""
    left, top, right, bottom = np.round(np.multiply(crop or (0, 0, 1, 1), image.size * 2)).astype(int).tolist()
    part = image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    part.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return part


def taking_turns(indices: Sequence[int], kinds: np.ndarray) -> list[int]:
    """The first of each kind, then the second of each, and so on."""
    counts: Counter[int] = Counter()
    turns = {}
    for index in indices:
        turns[index] = counts[kinds[index]]
        counts[kinds[index]] += 1
    return sorted(indices, key=turns.__getitem__)


def answer_words(answers: Answers, index: int) -> list[str]:
    if answers.flagged is not None:
        score = "" if answers.scores is None else f" (score {decimal(answers.scores[index])})"
        return [tag("b", "Flagged" if answers.flagged[index] else "Not flagged"), score]
    row = answers.test.rows[index]
    confidence = f" ({decimal(answers.confidence[index])})" if row.probabilities else ""
    return ["Predicted: ", tag("b", row.predicted), confidence]


class Gallery:
    """A test set's images. Each is known by its place in the test set, and is explained by its own fold's model."""

    def __init__(self, answers: Answers, results: Sequence[Result], source: ImageSource) -> None:
        self.answers = answers
        self.test = answers.test
        self.source = source
        self.results = {result.rows[0].source: result for result in results if result.rows}
        self.roots = {table: Path(source.root or result.image_root) for table, result in self.results.items()}
        self.is_there = np.array([os.path.isfile(self.roots[row.source] / row.filename) for row in self.test.rows])
        self.models: dict[Path, Classifier | None] = {}
        self.damaged: set[int] = set()
        self.no_heat = ""  # why a run's images have no heat map

    def model(self, table: Path) -> Classifier | None:
        """Only a run folder has one, so a table never waits for torch."""
        folder = self.results[table].path
        if table not in self.models and (folder / "model.pt").exists():
            from ..model.loading import load_model
            from ..model.scripts import ChangedNetwork

            try:
                self.models[table] = load_model(folder, self.source.script, self.source.device)
            except ChangedNetwork as error:
                self.models[table] = None
                self.no_heat = str(error)
        return self.models.get(table)

    def read(self, index: int) -> Image.Image:
        row = self.test.rows[index]
        return datasets.open_image(self.roots[row.source] / row.filename)

    def most_confident(self, chosen: np.ndarray) -> list[int]:
        """Those of the `chosen` images that are there, with the groups taking turns."""
        order = np.argsort(-self.answers.confidence, kind="stable")
        return taking_turns(order[(chosen & self.is_there)[order]].tolist(), self.test.units)

    def choose(self, order: list[int], count: int) -> list[int]:
        """Readable images. One that looks like an earlier one only fills a place that would stay empty."""
        scenes: dict[int, np.ndarray] = {}
        repeats = []
        for index in order[:TRIED]:
            try:
                thumbnail = datasets.Framing(16).apply(self.read(index)).astype(float)
            except UserError:
                self.damaged.add(index)
                continue
            if all(np.mean((thumbnail - other) ** 2) > ALIKE**2 for other in scenes.values()):
                scenes[index] = thumbnail
            else:
                repeats.append(index)
            if len(scenes) == count:
                break
        return [*scenes, *repeats][:count]

    def figure(self, index: int) -> Html:
        """A popover that report.css also shows while it is closed, so that it opens large with no script or copy."""
        row = self.test.rows[index]
        whole = self.read(index)
        image = as_shown(whole, self.results[row.source].config.get("crop"))
        model = self.model(row.source)
        pictures = [picture(image, row.label)]
        explained = self.test.classes[self.answers.classes[index]]
        if model and explained in model.classes:
            from ..model.heat import heat_map

            heat = heat_map(model, model.framing.apply(whole), model.classes.index(explained))
            pictures.append(picture(overlay(image, heat), "heat map"))
        answer = ["True: ", tag("b", row.label), tag("br"), *answer_words(self.answers, index)]
        origin = tag("small", row.filename, f", group {row.group}" if row.group else "")
        button = tag("button", *pictures, popovertarget=f"image{index}", title="Open or close", class_="view")
        caption = tag("figcaption", *answer, tag("br"), origin)
        close = tag("button", "Close", popovertarget=f"image{index}", class_="close")
        return tag("div", tag("figure", button, caption, close, popover="", id=f"image{index}"))

    def figures(self, order: list[int], count: int) -> list[Html]:
        return [self.figure(index) for index in self.choose(order, count)]

    def faults(self) -> list[str]:
        faults = []
        images = len(self.is_there)
        if absent := images - self.is_there.sum():
            faults.append(f"{absent:,} of the {images:,} images are not found. If they have moved, give --image-root.")
        if self.damaged:
            faults.append(f"{len(self.damaged):,} of the images that were to be shown cannot be read.")
        if self.no_heat:
            faults.append(f"There are no heat maps: {self.no_heat}")
        return faults

    def guide(self) -> str:
        text = "The most confident errors are shown, from as many groups as possible. Click one to see it large."
        if any(self.models.values()):
            text += " The heat map is a hint at where the model looked for its answer. It can be wrong."
        return text


def taken_for(test: TestSet, wrong: np.ndarray) -> str:
    """Such as `Taken for normal (6), ulcer (2).`"""
    counts = Counter(test.classes[index] for index in np.sort(test.predicted[wrong]))
    named = counts.most_common(3)
    rest = counts.total() - sum(count for _, count in named)
    listed = ", ".join(f"{other} ({count:,})" for other, count in named)
    return f"Taken for {listed}" + (f" and other classes ({rest:,})." if rest else ".")


def error_words(answers: Answers, recall: Recall, wrong: np.ndarray) -> tuple[str, str]:
    """A class's heading, and what its errors are."""
    count = f"True label {recall.label}: {wrong.sum():,} of {recall.images:,}"
    if answers.flagged is None:
        return f"{count} missed", taken_for(answers.test, wrong)
    if answers.flagged[wrong].any():
        return f"{count} flagged", "False positives."
    return f"{count} not flagged", "False negatives."


def missed_list(answers: Answers) -> list[Html]:
    """Every lesion image that the threshold misses, the lowest score first."""
    missed = np.flatnonzero(answers.is_missed)
    rows = []
    for index in missed[np.argsort(-answers.confidence[missed], kind="stable")]:
        row = answers.test.rows[index]
        score = None if answers.scores is None else answers.scores[index]
        rows.append([row.filename, decimal(score), row.label, row.group])
    header = ["Image", "Score", "True label", "Group" if answers.test.grouped else ""]
    return [tag("h3", f"All missed lesion images: {len(rows):,}"), html_table(header, rows, "missed")] if rows else []


def errors_section(answers: Answers, gallery: Gallery | None) -> list[Html]:
    """Missed lesions come before false alarms."""
    test = answers.test
    lesions = {test.classes[index] for index in test.labels[answers.is_missed]}
    failing = [recall for recall in answers.recalls() if recall.right < recall.images]
    shown = sorted(failing, key=lambda recall: recall.label not in lesions)[:MOST_CLASSES]
    misses: list[Html] = []
    others: list[Html] = []
    has_images = False
    for recall in shown:
        wrong = (test.labels == test.classes.index(recall.label)) & ~answers.is_right
        figures = []
        if gallery:
            most = min(MOST_OF_A_CLASS, MOST_ERRORS // len(shown) // 2 * 2)  # in pairs
            figures = gallery.figures(gallery.most_confident(wrong), most)
        heading, kind = error_words(answers, recall, wrong)
        own = misses if recall.label in lesions else others
        own.append(tag("h3", heading))
        own.append(tag("p", kind, f" Shown: {len(figures)} of {wrong.sum():,}." if figures else ""))
        if figures:
            own.append(tag("div", *figures, class_="images"))
            has_images = True
    if gallery:
        misses += missed_list(answers)
    parts = misses + others
    if not failing:
        parts.append(tag("p", "No test image gets a wrong answer."))
    if more := len(failing) - len(shown):
        parts.append(tag("p", f"{more} more classes have errors.", class_="last"))
    remarks = []
    if gallery:
        if has_images:
            remarks.append(tag("p", tag("small", gallery.guide())))
        for fault in gallery.faults():
            note(fault)
            remarks.append(tag("p", fault, class_="wary"))
    return [tag("h2", "Where it goes wrong"), *remarks, *parts]


def right_section(gallery: Gallery) -> list[Html]:
    order = gallery.most_confident(gallery.answers.is_right)
    figures = gallery.figures(taking_turns(order, gallery.test.labels), RIGHT_ANSWERS)
    return [tag("h2", "Some right answers"), tag("div", *figures, class_="images")] if figures else []
