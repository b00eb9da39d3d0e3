"""`screen`: a whole examination goes in, and a short list of findings to review comes out."""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from .. import UserError, some
from ..console import EXIT_SKIPPED, note, owning, warn
from ..inputs.recording import clock
from .demo import DEMO_FPS, write_demo_examination
from .flags import add_screening_flags, load_models, read_settings
from .record import holds_work, read_record
from .source import name_of, open_source
from .steps import Job, Outcome, screen_examination
from .table import is_table
from .truth import read_truth

PRINTED = 5  # findings, in the terminal


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL_OR_CSV", help="a model, or a table with a row for each frame")
    add("exam", type=Path, nargs="?", metavar="EXAM", help="a video, a DICOM file, or a folder of frames or parts")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    add("--resume", action="store_true", help="go on in DIR after a stop or a kill")
    add("--demo", action="store_true", help="screen a generated examination, in place of EXAM")
    add_screening_flags(add)


def refuse_used(out: Path, resume: bool) -> None:
    if holds_work(out) and not resume:
        way_on = ", or --resume to go on with its screen" if read_record(out).inputs else ""
        raise UserError(f"--out {out} is not empty, and nothing in it is replaced. Give a new folder{way_on}.")


def say_outcome(outcome: Outcome, out: Path) -> None:
    metrics = outcome.metrics
    summary = f"{metrics.frames:,} frames. Findings at a threshold of {metrics.threshold:.4g}: {metrics.findings:,}"
    summary += f", with {metrics.frames_to_read:,} frames to read"
    if metrics.findings_left_out:
        summary += f", and {metrics.findings_left_out:,} more that --top leaves out"
    print(summary)
    for rank, mark in enumerate(outcome.marks[: min(PRINTED, metrics.findings)], 1):
        line = f"  {rank}. {mark.label}, score {mark.score:.3f}, frames {mark.first} to {mark.last}"
        if mark.seconds is not None:
            line += f", at {clock(mark.seconds)}"
        for section in metrics.sections:
            if section.first_frame <= mark.peak <= section.last_frame:
                line += f", in the {section.organ}"
        print(line)
    for section in metrics.sections:
        at_least = "" if section in metrics.sections[1:-1] else "at least "  # the recording begins or ends in it
        how_long = "" if section.seconds is None else f", for {at_least}{clock(section.seconds)}"
        print(f"{section.organ}: frames {section.first_frame} to {section.last_frame}{how_long}")
    if metrics.independent:
        note("The table's classes are independent, so a frame's score is that of its most probable finding.")
    if counts := metrics.counts:
        note(f"Counted as true lesions: {some({lesion.label for lesion in outcome.lesions}) or 'none'}")
        print(f"{counts.lesions_hit} of {counts.lesions} lesions hit by a finding's peak.", end=" ")
        print(f"False positives: {counts.false_peaks}")
    warn(metrics.notices)
    print(f"Open {out / 'review.html'}. This is pre-screening: a short list is not a clean examination.")


def run(args: argparse.Namespace) -> None:
    table = args.model if is_table(args.model) else None
    exam, truth_path = args.exam, args.truth
    settings = read_settings(args)
    if exam and args.demo:
        raise UserError("--demo stands in for the examination. Give one or the other.")
    if not (exam or args.demo or table):
        raise UserError("screen needs a model and an examination (or --demo), or a table of frames.")
    if not (exam or args.demo) and args.organs and not is_table(args.organs):
        raise UserError("A model of organs needs the examination. Give it after the table.")
    if not (exam or args.demo) and args.all_frames:
        raise UserError("--all-frames needs the examination, for its pictures. Give it after the table.")
    if exam and args.out.resolve().is_relative_to(exam.resolve()):
        raise UserError(f"--out {args.out} lies within the examination, where its pictures would be taken for frames.")

    with owning(args.out, is_folder=True), ExitStack() as cleanup:
        refuse_used(args.out, args.resume)
        if args.demo:
            exam = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "GENERATED examination")
            truth_path = write_demo_examination(exam)
            settings = replace(settings, fps=settings.fps or DEMO_FPS)
        source = open_source(exam, args.out, args.as_one) if exam else None
        as_one = args.as_one or holds_work(args.out)
        name = name_of(exam or args.model)
        truth = None
        if truth_path:
            truth = read_truth(truth_path, [name], args.join, args.filename_column, args.label_column).by_name[name]
        models = load_models(None if table else args.model, [name], args)
        try:
            outcome = screen_examination(Job(args.out, table, source, models, settings, as_one=as_one), truth)
        except KeyboardInterrupt:
            note("The scores so far are kept. Add --resume to go on.")
            raise
    say_outcome(outcome, args.out)
    if not outcome.is_complete:
        sys.exit(EXIT_SKIPPED)
