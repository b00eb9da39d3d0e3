"""The flags that `screen` and `study` share, and the plain values that they become."""

import argparse
from dataclasses import fields
from pathlib import Path

from .. import UserError, datasets, some
from ..inputs.frames import with_crop
from ..model.flags import add_crop, add_running_flags
from ..results.flags import Add, add_normal, add_table_flags
from ..results.normal import ORGANS
from .findings import GAP
from .organ_table import OrganTables
from .organs import choose_order, refuse_unplaced
from .record import CROP, file_digest, holds_work
from .settings import Settings
from .steps import Models
from .table import is_table


def add_screening_flags(add: Add) -> None:
    count = datasets.number(int, 1)
    frames = datasets.number(int, 0, 100_000)
    add("--top", type=count, metavar="N", help="list only the N highest findings; by default all")
    add("--threshold", type=datasets.number(float, 0, 1), help="by default the model's, else 0.5")
    add("--gap", type=frames, default=GAP, help="the longest valley within a finding, in frames; default: %(default)s")
    add_normal(add)
    add("--fps", type=datasets.number(float, 1e-3, 1e4), help="frames per second, for the times; a video has its own")
    add("--frame-numbers", choices=["position", "name"], help="count frames from 0, or take each file name's number")
    forms = "by filename, first_frame,last_frame or start,end"
    add("--truth", type=Path, action=datasets.Once, metavar="CSV", help=f"the true lesions, {forms}")
    add("--join", type=frames, default=0, metavar="N", help="true runs at most N frames apart are one lesion")
    add("--organs", type=Path, metavar="MODEL_OR_CSV", help="a model of organs, or its table of p_<class>")
    add("--organ-order", metavar="A,B,C", help=f"default: {','.join(ORGANS)}, as far as the model has them")
    add("--as-one", action="store_true", help="a folder is one examination, though its files seem to be several")
    add_crop(add)
    add("--all-frames", action="store_true", help="keep every frame for the review page, and not only the findings'")
    add_table_flags(add)
    add_running_flags(add)


def read_settings(args: argparse.Namespace) -> Settings:
    if args.organ_order and not args.organs:
        raise UserError("--organ-order needs --organs.")
    return Settings(**{field.name: getattr(args, field.name) for field in fields(Settings)})


def refuse_doubts(models: Models, args: argparse.Namespace) -> None:
    model = models.findings
    if model and model.calibration and args.threshold is None and model.normal(args.normal) != model.calibration.normal:
        raise UserError(
            f"The model's threshold is for the normal classes {some(model.calibration.normal)}. "
            "Calibrate it with this --normal, or give --threshold."
        )
    if models.organs:
        refuse_unplaced(models.organs.classes, args.organ_order)
    if models.organ_tables:
        models.organ_tables.refuse_doubts(args.organ_order)


def load_models(path: Path | None, names: list[str], args: argparse.Namespace) -> Models:
    """The model at `path`, and what --organs names, for these examinations. Their faults are said before any work."""
    models = Models(batch_size=args.batch_size, digests={"model": "", "model of organs": ""})
    if args.organs and is_table(args.organs):
        models.organ_tables = OrganTables(args.organs, names, args.filename_column)
    organ_model = None if models.organ_tables else args.organs
    if args.crop:
        if not (path or organ_model):
            raise UserError("--crop needs a model. A table's scores are already made.")
        models.digests[CROP] = ",".join(map(str, args.crop))
    if path or organ_model:
        from ..model.loading import load_model
    if path:
        models.findings = load_model(path, args.script, args.device)
        models.findings.framing = with_crop(models.findings.framing, args.crop)
        models.digests["model"] = file_digest(path)
        models.findings.normal(args.normal)
        if (calibration := models.findings.calibration) and args.threshold is not None:
            calibration.threshold = min(calibration.threshold, args.threshold)  # which a cascade then protects
    if organ_model:
        models.organs = load_model(organ_model, args.script, args.device)
        models.organs.framing = with_crop(models.organs.framing, args.crop)
        models.digests["model of organs"] = file_digest(organ_model)
        choose_order(models.organs.classes, args.organ_order)
    if not holds_work(args.out):  # work that was begun goes on as it began, since it could take no new flag
        refuse_doubts(models, args)
    return models
