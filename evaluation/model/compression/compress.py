"""`compress`: one fast model from a run, its folds or a calibrated model."""

from __future__ import annotations

import argparse
import json
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import Notice, UserError, datasets
from ...console import note, owning
from ...results.runs import FORMAT_VERSION
from ..flags import add_model, add_running_flags

if TYPE_CHECKING:
    from ..classifier import Classifier
    from ..training_images import Example

MOST_FRAMES, MOST_BYTES = 4000, 2**30  # to learn from: of the training images, and as many again of --frames
TOO_MUCH = 0.02  # of the decisions or of the flagged frames, leaving aside changes that agree with the label
EXAMINATION = 50_000  # frames
JOINED = {
    "unchanged": "the run's own",
    "averaged": "the mean of the folds' weights",
    "one fold": "the most typical fold's, as the folds' weights lie too far apart to be averaged",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(add)
    add("--out", type=Path, required=True, help="the .pt file to write")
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
            f"compress needs frames, and the training images of {model.path} were not found through its run folder "
            f"and in {model.settings['data_root']}. Give them, or any frames of the kind, with --frames."
        )
    if not own:
        note("The training images were not found, so the model learns from --frames alone.")
    return examples


def figure_notices(figures: dict[str, Any]) -> list[Notice]:
    notices = []
    worse, lost = figures["changed"] - figures["changed_to_label"], figures["lost_lesions"] or 0
    if worse > TOO_MUCH * figures["frames"] or lost > TOO_MUCH * (figures["flagged"] or 0):
        text = (
            f"Compressing has lost too much: over {TOO_MUCH:.0%} of the decisions or of the flagged frames. "
            "Screen with the original, or compare the two on outside frames"
        )
        notices.append(Notice("lost", text))
    if figures["threshold"] is None:
        notices.append(
            Notice("uncalibrated", "The model has no threshold. To give it one, calibrate and then compress")
        )
    return notices


def describe(figures: dict[str, Any], original_threshold: float | None) -> str:
    before, after = figures["frames_per_second_before"], figures["frames_per_second"]
    whole = timedelta(seconds=round(EXAMINATION / after))
    lines = [f"The network is {JOINED[figures['joined']]}."]
    if figures["passed_on"] is not None:
        lines.append(
            f"A first look at half size settles the clear frames. Of those below, {figures['passed_on']:.0%} need more."
        )
    lines += [
        f"On {figures['frames']:,} frames that the model has learned from:",
        f"  speed: {before:,.0f} frames a second before, {after:,.0f} now ({after / before:.1f} times, in "
        f"{figures['arithmetic']}): {whole} for {EXAMINATION:,} frames, without decoding",
        f"  decisions changed: {figures['changed']:,} ({figures['changed'] / figures['frames']:.1%}), "
        f"of which {figures['changed_to_label']:,} now agree with their label",
    ]
    if figures["threshold"] is not None:
        lost = "{lost:,} of {flagged:,}, of which {lost_lesions:,} are not labelled normal".format(**figures)
        lines.append(f"  flagged frames lost: {lost}")
        moved = (
            "stays" if figures["threshold"] == original_threshold else f"is lowered from {original_threshold:.4g} to"
        )
        lines.append(f"The threshold {moved} {figures['threshold']:.4g}.")
    lines.append(
        "These figures show agreement with the original, never accuracy, and new patients' frames are harder. "
        "For accuracy, run predict --labeled on frames that no fold has seen."
    )
    return "\n".join(lines)


def compress(path: Path, out: Path, frames: list[Path], script: Path | None, device: str) -> tuple[dict[str, Any], str]:
    """Write the model. Returns its figures, and the same in words."""
    import torch

    from ..files import load_file, save_file
    from ..loading import load_model
    from .fitting import shrink

    if out.exists() and "compression" not in load_file(out):
        raise UserError(f"--out {out} can replace only a compressed model.")
    model = load_model(path, script, device)
    if model.compression:
        raise UserError(f"{path} is compressed already. Give the model that it was made from.")
    examples = gather_examples(model, frames)
    content, figures = shrink(model, examples, script)
    figures["warnings"] = [str(notice) for notice in model.notices + figure_notices(figures)]
    content["compression"]["figures"] = figures
    seen = np.union1d(model.seen(), np.array([e.digest for e in examples if e.digest], np.int64))
    named = datasets.group_digests(path.stem for path in frames if path.is_file())  # a video's frames have no digests
    record = {
        "seen": torch.from_numpy(seen),
        "seen_groups": torch.from_numpy(np.union1d(model.seen("seen_groups"), named)),
    }
    save_file(out, content | record | {"format_version": FORMAT_VERSION})
    return figures, describe(figures, model.calibration.get("threshold"))


def run(args: argparse.Namespace) -> None:
    if args.out.suffix != ".pt":
        raise UserError(f"--out {args.out} must end in .pt.")
    with owning(args.out):
        figures, words = compress(args.model, args.out, args.frames or [], args.script, args.device)
    note(f"Wrote {args.out}")
    if args.json:
        print(json.dumps(figures, indent=2))
    else:
        print(words, *(f"Warning: {text}" for text in figures["warnings"]), sep="\n")
