"""`embed`: the features that a model's head reads."""

import argparse
from pathlib import Path

import numpy as np

from .. import UserError, datasets
from ..console import natural_order, note, owning_out, warn
from ..inputs.frames import ImageFiles, find_files, in_batches, list_table
from ..inputs.listing import is_dicom
from .flags import add_model, add_out, add_running_flags, check_suffix, exit_if_skipped


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(add)
    add("images", type=Path, metavar="IMAGES", help="a file, a folder tree or a table of file names")
    add_out(add, ".npz file")
    datasets.add_reading_flags(add)
    add_running_flags(add)


def list_images(args: argparse.Namespace) -> ImageFiles:
    """Features need no labels, so of a table only the file names are read."""
    is_picture = args.images.suffix.lower() in datasets.IMAGE_SUFFIXES or is_dicom(args.images)
    if args.images.is_file() and not is_picture:
        return ImageFiles(*list_table(args.images, args.filename_column, args.image_root))
    if args.layout:
        data = datasets.find(str(args.images), args)
        return ImageFiles(data.root, sorted((record.filename for record in data.records), key=natural_order))
    return ImageFiles(*find_files(args.images))


def run(args: argparse.Namespace) -> None:
    check_suffix(args.out, ".npz")
    with owning_out(args):
        from .loading import load_model

        model = load_model(args.model, args.script, args.device)
        files = list_images(args)
        read, parts = [], []
        for frames, pixels in in_batches(files.frames(model.framing), args.batch_size, len(files.names)):
            read += [frame.name for frame in frames]
            parts.append(model.embeddings(pixels))
        if not parts:
            raise UserError(f"No image in {args.images} can be read.")
        with datasets.replacing(args.out) as file:
            np.savez(file, filename=np.array(read), embedding=np.concatenate(parts))
    note(f"Wrote {len(read):,} embeddings of {parts[0].shape[1]:,} numbers to {args.out}")
    warn(model.notices + files.damage)
    exit_if_skipped(len(files.names) - len(read), bool(files.damage))
