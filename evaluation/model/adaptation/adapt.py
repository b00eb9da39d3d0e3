"""`adapt`: a model file and some tens of local labelled frames go in, and a model for that hospital comes out."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from ... import UserError, datasets
from ...console import note, owning_out
from ...results.flags import add_normal
from ..flags import add_model, add_running_flags
from ..predict import exit_if_skipped


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_model(add)
    add("data", type=Path, nargs="+", metavar="DATA", help="labelled local frames: tables, or folders of classes")
    add("--out", type=Path, required=True, help="the .pt file to write")
    datasets.add_overwrite(add)
    add("--sensitivity", type=datasets.number(float, 0.01, 1), default=0.95, help="default: %(default)s")
    add("--json", action="store_true", help="print the figures as JSON")
    add_normal(add)
    add("--classes", help="use only these classes of DATA: a,b,c")
    add("--label-map", metavar="A=B,C=B", help="give DATA's classes the model's names")
    datasets.add_reading_flags(add)
    add_running_flags(add)


def run(args: argparse.Namespace) -> None:
    if args.out.suffix != ".pt":
        raise UserError(f"--out {args.out} must end in .pt.")
    with owning_out(args):
        from ..loading import load_model
        from ..sharing import write_model
        from .adapted import adapt_model
        from .labels import read_local

        model = load_model(args.model, args.script, args.device)
        local = read_local(model, args)
        saved, figures = adapt_model(model, local, args.sensitivity, args.script)
        write_model(args.out, saved, args.script)
    note(f"Wrote {args.out}")
    if args.json:
        print(json.dumps(asdict(figures), indent=2))
    else:
        print(figures.describe(), *(f"Warning: {text}" for text in figures.warnings), sep="\n")
    exit_if_skipped(local.skipped)
