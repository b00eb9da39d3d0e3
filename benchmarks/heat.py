"""How often a heat map's peak lies in a box around the blood, out of fold. See docs/results/models.md.

    python benchmarks/heat.py runs/probe runs/strong [--frames 200] [--device cuda]

Each run is a folder of DINOv2 folds, trained on bleeding.csv of the real data. A frame with boxes is given to the fold
that was tested on it. Chance is the share of the frame that its boxes cover.
"""

import argparse
import csv
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from real_data import REAL_DATA

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import datasets  # noqa: E402
from evaluation.model.heat import class_activation, saliency  # noqa: E402
from evaluation.model.loading import load_model  # noqa: E402
from evaluation.results.runs import fold_folders  # noqa: E402

METHODS = {"class activation map": class_activation, "gradient": saliency}


def read_rows(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def read_boxes(table: Path, most: int | None) -> dict[str, list[list[int]]]:
    """Each frame's boxes. A sample is evenly spaced, so that it holds every group."""
    boxes = defaultdict(list)
    for row in read_rows(table):
        boxes[row["filename"]].append([int(row[side]) for side in ("left", "top", "right", "bottom")])
    names = sorted(boxes)
    chosen = np.linspace(0, len(names) - 1, min(most or len(names), len(names))).astype(int)
    return {names[index]: boxes[names[index]] for index in chosen}


def peak_is_inside(heat: np.ndarray, inside: np.ndarray, crop: list[float] | None) -> bool:
    left, top, right, bottom = crop or (0, 0, 1, 1)
    down, across = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) / heat.shape
    height, width = inside.shape
    return inside[int(height * (top + down * (bottom - top))), int(width * (left + across * (right - left)))]


def measure(run: Path, root: Path, boxes: dict[str, list[list[int]]], device: str) -> None:
    hits, seconds, groups = defaultdict(list), defaultdict(float), []
    for fold in fold_folders(run):
        model = load_model(fold, device=device)
        for row in [row for row in read_rows(fold / "predictions.csv") if row["filename"] in boxes]:
            image = datasets.open_image(root / row["filename"])
            inside = np.zeros((image.height, image.width), bool)
            for left, top, right, bottom in boxes[row["filename"]]:
                inside[top:bottom, left:right] = True
            for name, method in METHODS.items():
                began = time.perf_counter()
                heat = method(model, model.framing.apply(image), model.classes.index(row["label"]))
                seconds[name] += time.perf_counter() - began
                hits[name].append(peak_is_inside(heat, inside, model.framing.crop))
            hits["the frame's centre"].append(inside[image.height // 2, image.width // 2])
            hits["chance"].append(inside.mean())
            groups.append(row["group"])

    members = np.unique(groups)[:, None] == np.array(groups)  # [groups, frames]
    weights = members[np.random.default_rng(0).integers(len(members), size=(2000, len(members)))].sum(1)
    print(f"{run.name}: {len(groups):,} frames in {len(members)} groups, with 95% intervals over groups")
    hits["map minus gradient"] = np.subtract(hits["class activation map"], hits["gradient"], dtype=float)
    for name, values in hits.items():
        low, high = np.percentile(weights @ np.array(values, float) / weights.sum(1), [2.5, 97.5])
        cost = f"  {1000 * seconds[name] / len(groups):.0f} ms a frame" if name in METHODS else ""
        print(f"  {name:22} {np.mean(values):6.1%}  ({low:.1%} to {high:.1%}){cost}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--boxes", type=Path, default=REAL_DATA / "bleeding-boxes.csv", help="beside the frames")
    parser.add_argument("--frames", type=int, help="how many; by default all")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args(argv)
    for run in args.runs:
        measure(run, args.boxes.parent, read_boxes(args.boxes, args.frames), args.device)


if __name__ == "__main__":
    main()
