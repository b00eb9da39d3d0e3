"""The report's images: confident errors and right answers, each from another group, with their saliency."""

import base64
import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from .. import UserError, datasets
from ..results.scores import TestSet
from ..results.tables import Result
from .markup import Html, tag

SHOWN, TRIED = 8, 200  # for each title
ALIKE = 8.0  # the root mean square difference, out of 255, of 16 px thumbnails that look like one scene


@dataclass(frozen=True)
class ImageSource:
    root: str | None  # where the file names start from, if not where the run has found them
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


def candidates(test: TestSet) -> dict[str, list[int]]:
    """The errors, most confident first; and the right answers likewise, with the classes taking turns."""
    order = np.argsort(-test.confidence, kind="stable")
    is_right = (test.labels == test.predicted)[order]
    right = [order[is_right & (test.labels[order] == label)].tolist() for label in test.tested]
    in_turn = [index for turn in itertools.zip_longest(*right) for index in turn if index is not None]
    wrong = "Wrong" if test.probabilities is None else "Most confidently wrong"
    return {wrong: order[~is_right].tolist(), "Right": in_turn}


def different(
    test: TestSet, order: list[int], roots: dict[Path, Path], absent: set[int]
) -> Iterator[tuple[int, Image.Image]]:
    """The readable images, passing over those that share a group or a scene with an earlier one."""
    units: set[int] = set()
    thumbnails: list[np.ndarray] = []
    for index in itertools.islice((index for index in order if test.units[index] not in units), TRIED):
        row = test.rows[index]
        try:
            image = datasets.open_image(roots[row.source] / row.filename)
        except UserError:
            absent.add(index)
            continue
        thumbnail = datasets.Framing(16).apply(image).astype(float)
        if all(np.mean((thumbnail - other) ** 2) > ALIKE**2 for other in thumbnails):
            units.add(test.units[index])
            thumbnails.append(thumbnail)
            yield index, image


def images_section(test: TestSet, results: Sequence[Result], source: ImageSource) -> list[Html]:
    origin = {result.rows[0].source: result for result in results if result.rows}
    roots = {table: Path(source.root or r.config.get("data_root", table.parent)) for table, r in origin.items()}
    models, remarks = {}, []
    for table, result in origin.items():
        if not (result.path / "model.pt").exists():
            continue
        from ..model.classifier import load_model
        from ..model.heat import saliency
        from ..model.networks import ChangedNetwork

        try:
            models[table] = load_model(result.path, source.script, source.device)
        except ChangedNetwork as error:
            remarks = [f"There is no saliency: {error}"]
    remarks += ["Yellow marks where the pixels most move the predicted class's score."] * bool(models)

    parts: list[Html] = []
    absent: set[int] = set()
    for title, order in candidates(test).items():
        shown = []
        for index, whole in itertools.islice(different(test, order, roots, absent), SHOWN):
            row = test.rows[index]
            model = models.get(row.source)
            image = Image.fromarray(
                datasets.Framing(192, model.framing.crop if model else None).apply(whole).transpose(1, 2, 0)
            )
            pictures = [picture(image, row.label)]
            if model and row.predicted in model.classes:
                heat = saliency(model, model.framing.apply(whole), model.classes.index(row.predicted))
                pictures.append(picture(overlay(image, heat), "saliency"))
            answer = f", predicted {row.predicted}" + (f" ({test.confidence[index]:.3f})" if row.probabilities else "")
            caption = tag("figcaption", tag("b", row.label), answer, tag("br"), tag("small", row.filename))
            shown.append(tag("figure", *pictures, caption))
        parts += [tag("h3", title), tag("div", *shown, class_="grid")] if shown else []
    remarks += ["No group is shown twice under one title."] * test.grouped
    remarks += [f"{len(absent)} images could not be read. If they have moved, give --image-root."] * bool(absent)
    return [tag("h2", "Images"), tag("small", " ".join(remarks)), *parts]
