"""The flags that `screen` and `study` share, and what they come to: settings, models and tables."""

from __future__ import annotations

import argparse
import functools
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from .. import UserError, datasets, some
from ..inputs.frames import with_crop
from ..model.flags import add_crop, add_running_flags
from ..results.flags import Add, add_normal, add_table_flags
from ..results.normal import ORGANS
from .findings import GAP
from .organs import OrganTables, choose_order, refuse_unplaced
from .record import CROP, Settings, holds_work, input_digest
from .table import is_table
from .truth import read_truth

if TYPE_CHECKING:
    from ..model.classifier import Classifier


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


def refuse_unusable(args: argparse.Namespace, exams: list[Path]) -> None:
    """Flags that cannot be used together. There are no `exams` where only tables of scores are given."""
    has_organ_model = args.organs and not is_table(args.organs)
    if args.organ_order and not args.organs:
        raise UserError("--organ-order needs --organs.")
    if has_organ_model and not exams:
        raise UserError("A model of organs needs the examination. With only a table of scores, give --organs a table.")
    if args.all_frames and not exams:
        raise UserError("--all-frames needs the examination: a table of scores has no pictures.")
    if args.crop and is_table(args.model) and not has_organ_model:
        raise UserError("--crop needs a model. A table's scores are already made.")
    if holding := [exam for exam in exams if args.out.resolve().is_relative_to(exam.resolve())]:
        raise UserError(f"--out {args.out} lies within the examination {holding[0]}. Give a folder outside it.")


class Setup:
    """What is read and loaded once for the examinations with these names. Its faults are said before any work."""

    def __init__(self, args: argparse.Namespace, names: list[str]) -> None:
        self.settings = Settings(**{field.name: getattr(args, field.name) for field in fields(Settings)})
        self.batch_size: int = args.batch_size
        self.as_one: bool = args.as_one
        self.truths, self.only_in_truth = read_truth(args, names) if args.truth else ({}, set())
        self.inputs = {"model": "", "model of organs": ""}  # their digests
        if args.crop:
            self.inputs[CROP] = ",".join(map(str, args.crop))
        self.digest = functools.cache(input_digest)  # as one table of organs may serve every examination

        self.model = None
        self.normal: list[str] = []  # the model's normal classes
        if not is_table(args.model):
            self.model = self.load("model", args.model, args)
            self.normal = self.model.normal(args.normal)
            if (calibration := self.model.calibration) and args.threshold is not None:
                calibration.threshold = min(calibration.threshold, args.threshold)  # which a cascade then protects
        self.organ_model = self.organ_tables = None
        if args.organs and is_table(args.organs):
            self.organ_tables = OrganTables(args.organs, names, args.filename_column)
        elif args.organs:
            self.organ_model = self.load("model of organs", args.organs, args)
            choose_order(self.organ_model.classes, args.organ_order)
        if not holds_work(args.out):  # work that was begun goes on as it began, since it could take no new flag
            self.refuse_doubts(args)

    def load(self, role: str, path: Path, args: argparse.Namespace) -> Classifier:
        from ..model.loading import load_model

        model = load_model(path, args.script, args.device)
        model.framing = with_crop(model.framing, args.crop)
        self.inputs[role] = input_digest(path)
        return model

    def refuse_doubts(self, args: argparse.Namespace) -> None:
        calibration = self.model.calibration if self.model else None
        if calibration and args.threshold is None and self.normal != calibration.normal:
            raise UserError(
                f"The model's threshold is for the normal classes {some(calibration.normal)}. "
                "Calibrate it with this --normal, or give --threshold."
            )
        if self.organ_model:
            refuse_unplaced(self.organ_model.classes, args.organ_order)
        if self.organ_tables:
            self.organ_tables.refuse_doubts(args.organ_order)

    def organ_table_digest(self, name: str) -> str:
        return self.digest(self.organ_tables.path(name)) if self.organ_tables else ""

    def keep_precisions(self, earlier: dict[str, str]) -> dict[str, str]:
        """So that all of an examination's frames are scored alike, if its screen was stopped."""
        models = {"findings": self.model, "organs": self.organ_model}
        return {role: model.keep_precision(earlier.get(role, "")) for role, model in models.items() if model}
