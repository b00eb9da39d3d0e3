"""`compress`: one fast model from a run, its folds or a calibrated model."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from ... import UserError, datasets
from ...console import note, owning_out
from ..flags import add_model, add_running_flags
from .figures import Figures

if TYPE_CHECKING:
    from ..classifier import Classifier
    from ..training_images import Example

MOST_FRAMES = 4000  # to learn from: of the training images, and as many again of --frames
MOST_BYTES = 2**30  # of their pixels


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(add)
    add("--out", type=Path, required=True, help="the .pt file to write")
    datasets.add_overwrite(add)
    add(
        "--frames",
        type=Path,
        nargs="+",
        action="extend",
        metavar="PATH",
        help="also learn from these folders, tables or videos",
    )
    add("--json", action="store_true", help="print the figures as JSON")
    add_running_flags(add, batches=False)


def gather_examples(model: Classifier, paths: list[Path]) -> list[Example]:
    from ..training_images import further_examples, own_examples, test_digests

    most = min(MOST_FRAMES, MOST_BYTES // (3 * model.size**2))
    further = [e for path in paths for e in further_examples(path, model.framing, max(1, most // len(paths)))]
    tested = test_digests(model) if further else set()
    if dropped := sum(example.digest in tested for example in further):
        note(f"Left out {dropped:,} of --frames, which are the run's test images.")
    own = own_examples(model, most)
    taken = tested | {example.digest for example in own}
    if not (examples := own + [example for example in further if example.digest not in taken]):
        raise UserError(
            f"compress needs frames, and the training images of {model.path} were not found. "
            "Give them, or any frames of the kind, with --frames."
        )
    if not own:
        note("The training images were not found, so the model learns from --frames alone.")
    return examples


def compress(path: Path, out: Path, frames: list[Path], script: Path | None, device: str) -> tuple[Figures, str]:
    """Write the model. Returns its figures, and the same in words."""
    from ..loading import load_model
    from ..saved import union
    from ..sharing import write_model
    from .fitting import fit_compressed

    original = load_model(path, script, device)
    if original.saved.compression:
        raise UserError(f"{path} is compressed already. Give the model that it was made from.")
    examples = gather_examples(original, frames)
    model, figures = fit_compressed(original, examples, script)
    saved = model.saved
    saved.seen = union([saved.seen, [example.digest for example in examples if example.digest]])
    videos = datasets.group_digests(path.stem for path in frames if path.is_file())  # their frames have no digests
    saved.seen_groups = union([saved.seen_groups, videos])
    write_model(out, saved, script)
    return figures, figures.describe(original.calibration.threshold if original.calibration else None)


def run(args: argparse.Namespace) -> None:
    if args.out.suffix != ".pt":
        raise UserError(f"--out {args.out} must end in .pt.")
    with owning_out(args):
        figures, words = compress(args.model, args.out, args.frames or [], args.script, args.device)
    note(f"Wrote {args.out}")
    if args.json:
        print(json.dumps(asdict(figures), indent=2))
    else:
        print(words, *(f"Warning: {text}" for text in figures.warnings), sep="\n")
