"""The flags that several commands share for running a model."""

from pathlib import Path

from .. import datasets
from ..results.flags import Add

BATCH_SIZE = 32


def add_model(add: Add) -> None:
    add("model", type=Path, metavar="MODEL", help="a .pt model, a run folder or a folder of folds")


def add_script(add: Add) -> None:
    add("--script", type=Path, metavar="PATH", help="your own copy of a training script, if it builds the network")


def add_running_flags(add: Add, batches: bool = True) -> None:
    add_script(add)
    add("--device", choices=["auto", "cpu", "cuda", "mps"], default="auto", help="for the model")
    if batches:
        add("--batch-size", type=datasets.number(int, 1), default=BATCH_SIZE, help="default: %(default)s")


def add_crop(add: Add) -> None:
    add("--crop", type=datasets.crop_box, metavar="L,T,R,B", help="the part of each frame to keep, as fractions")
