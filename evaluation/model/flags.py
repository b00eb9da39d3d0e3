"""What the commands that take a model share: their flags, and how they end."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from .. import UserError, datasets
from ..console import EXIT_SKIPPED, note
from ..results.flags import Add

BATCH_SIZE = 32


def add_model(add: Add) -> None:
    add("model", type=Path, metavar="MODEL", help="a .pt model, a run folder or a folder of folds")


def add_out(add: Add, what: str) -> None:
    add("--out", type=Path, required=True, help=f"the {what} to write")
    datasets.add_overwrite(add)


def add_sensitivity(add: Add) -> None:
    add("--sensitivity", type=datasets.number(float, 0.01, 1), default=0.95, help="default: %(default)s")


def add_script(add: Add) -> None:
    add("--script", type=Path, metavar="PATH", help="your own copy of a training script, if it builds the network")


def add_running_flags(add: Add, batches: bool = True) -> None:
    add_script(add)
    add("--device", choices=["auto", "cpu", "cuda", "mps"], default="auto", help="for the model")
    if batches:
        add("--batch-size", type=datasets.number(int, 1), default=BATCH_SIZE, help="default: %(default)s")


def add_crop(add: Add) -> None:
    add("--crop", type=datasets.crop_box, metavar="L,T,R,B", help="the part of each frame to keep, as fractions")


def check_suffix(out: Path, *suffixes: str) -> None:
    if out.suffix not in suffixes:
        raise UserError(f"--out {out} must end in {' or '.join(suffixes)}.")


def say_figures(args: argparse.Namespace, figures: dict[str, Any], words: str) -> None:
    """Of a model that has been written: as JSON with --json, and else in words."""
    note(f"Wrote {args.out}")
    if args.json:
        print(json.dumps(figures, indent=2))
    else:
        print(words, *(f"Warning: {text}" for text in figures["warnings"]), sep="\n")


def exit_if_skipped(skipped: int, is_damaged: bool = False) -> None:
    if skipped:
        note(f"{skipped:,} unreadable images were skipped.")
    if skipped or is_damaged:
        sys.exit(EXIT_SKIPPED)
