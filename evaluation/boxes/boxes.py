"""`boxes`: the table of `--boxes`, from COCO's JSON, a YOLO dataset, masks or Kvasir-Capsule's metadata.csv."""

import argparse
import math
from pathlib import Path

from .. import UserError, datasets, some
from ..console import owning_out
from .formats import Box, at, read_source

COLUMNS = ("filename", "label", "left", "top", "right", "bottom")
FAULTS_SHOWN = 8
Size = tuple[float, float]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    what = "COCO's JSON, a YOLO dataset, a folder of masks, or Kvasir-Capsule's metadata.csv"
    add("sources", type=Path, nargs="+", metavar="SOURCE", help=what)
    add("--out", type=Path, required=True, metavar="TABLE", help="the table to write")
    datasets.add_overwrite(add)
    add("--image-root", type=Path, metavar="DIR", help="the folder of the images, if they are not with the source")
    add("--label", metavar="CLASS", help="the class of all boxes, if the source names none or calls it otherwise")


def in_pixels(box: Box, size: Size) -> list[float]:
    """The box's edges in an image of that size, clipped to it."""
    width, height = size
    edges = box.edges
    if box.canvas and box.canvas != size:
        canvas_width, canvas_height = box.canvas
        is_turned = (canvas_width - canvas_height) * (width - height) < 0
        if is_turned or not box.stretches:
            sizes = f"it was drawn on {canvas_width} x {canvas_height} pixels, but its image has {width} x {height}"
            raise UserError(f"{sizes}. One was {'turned, perhaps by EXIF' if is_turned else 'resized or cropped'}")
        edges = [edge * new / old for edge, new, old in zip(edges, size * 2, box.canvas * 2, strict=True)]
    shown = ", ".join(f"{edge:g}" for edge in edges)
    clipped = [round(min(max(edge, 0), limit), 2) for edge, limit in zip(edges, size * 2, strict=True)]
    if not all(abs(edge - inside) <= box.overshoot for edge, inside in zip(edges, clipped, strict=True)):
        raise UserError(f"the box with the edges {shown} is outside the {width} x {height} image")
    left, top, right, bottom = clipped
    if right <= left or bottom <= top:
        raise UserError(f"the box with the edges {shown} is empty")
    return clipped


def table_rows(boxes: list[Box], folder: Path, label: str | None) -> list[list[str]]:
    """Every box that is wrong is counted, so that a source need not be mended one row at a time."""
    sizes = {}
    for image in {box.image for box in boxes if box.image}:
        with at(f"{image} cannot be read"):
            sizes[image] = datasets.open_image(image).size
    owners: dict[Path, str] = {}
    rows, faults = [], []
    for box in boxes:
        try:
            if box.image and owners.setdefault(box.image, box.name) != box.name:
                raise UserError(f"both {box.name} and {owners[box.image]} seem to mean the image {box.image}")
            edges = in_pixels(box, sizes[box.image] if box.image else box.canvas or (math.inf, math.inf))
            name = datasets.relative_name(box.image, folder) if box.image else box.name
            rows.append([name, label or box.label, *(f"{edge:zg}" for edge in map(float, edges))])
        except UserError as error:
            faults.append(f"{box.row}: {error}.")
    if faults:
        raise UserError("\n".join([f"{len(faults):,} of {len(boxes):,} boxes are wrong:", *faults[:FAULTS_SHOWN]]))
    return rows


def run(args: argparse.Namespace) -> None:
    with owning_out(args):
        boxes: list[Box] = []
        for source in args.sources:
            kind, found = read_source(source, args.image_root)
            print(f"Read {source} as {kind}.")
            boxes += found
        if not boxes:
            raise UserError(f"There is no box in {some(map(str, args.sources))}.")
        labels = {box.label for box in boxes} - {""}
        if args.label and len(labels) > 1:
            raise UserError(f"--label would merge the classes {some(labels)}. Leave it out.")
        rows = table_rows(boxes, args.out.parent.resolve(), args.label)
        datasets.write_table(args.out, COLUMNS, rows)
    classes = args.label or some(labels, 20) or "each image's own"
    print(f"Wrote {len(rows):,} boxes in {len({row[0] for row in rows}):,} images to {args.out}. Classes: {classes}.")
    if not all(box.image for box in boxes):
        print("The images were not found, so the names are the source's own. --image-root checks the boxes on them.")
    print(f"Next: python baselines.py --preset locate --data DATA --boxes {datasets.shell_word(str(args.out))}")
