"""`screen`: a whole examination goes in, and a short list of findings to review comes out."""

import argparse
import sys
import tempfile
from pathlib import Path

from PIL import Image

from .. import UserError, datasets, some
from ..console import EXIT_SKIPPED, note, owning, warn
from ..inputs.recording import clock
from .flags import Setup, add_screening_flags, refuse_unusable
from .matching import name_of
from .record import holds_work, read_record
from .steps import Job, Screen, screen_examination
from .table import is_table

PRINTED = 5  # findings, in the terminal
DEMO_FRAMES = 960
DEMO_FPS = 2.0
DEMO_LESIONS = [
    (90, 90, "polyp"),
    (260, 319, "bleeding"),
    (455, 460, "ulcer"),
    (610, 621, "polyp"),
    (800, 802, "bleeding"),
]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL_OR_CSV", help="a model, or a table with a row for each frame")
    add("exam", type=Path, nargs="?", metavar="EXAM", help="a video, a DICOM file, or a folder of frames or parts")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    add("--resume", action="store_true", help="go on in DIR after a stop or a kill")
    add("--demo", action="store_true", help="screen a generated examination, in place of EXAM")
    add_screening_flags(add)


def write_demo_examination(folder: Path) -> Path:
    """Generated frames of patients who are not in the demo set. Returns the table of their lesions."""
    labels = {number: label for first, last, label in DEMO_LESIONS for number in range(first, last + 1)}
    first = datasets.DEMO_GROUPS * datasets.DEMO_FRAMES
    folder.mkdir()
    for number in range(DEMO_FRAMES):
        pixels = datasets.demo_image(first + number, labels.get(number, "normal"))[0]
        Image.fromarray(pixels).save(folder / f"generated_{number:03}.png", compress_level=1)
    datasets.write_table(folder / "truth.csv", ["first_frame", "last_frame", "label"], DEMO_LESIONS)
    return folder / "truth.csv"


def say_outcome(screen: Screen, out: Path) -> None:
    exam = screen.exam
    sections = exam.sections()
    summary = f"{len(exam.frames):,} frames. Findings at a threshold of {exam.threshold:.4g}: {len(screen.listed):,}"
    summary += f", with {len(screen.shown):,} frames to read"
    if left_out := len(screen.marks) - len(screen.listed):
        summary += f", and {left_out:,} more that --top leaves out"
    print(summary)
    for rank, mark in enumerate(screen.listed[:PRINTED], 1):
        line = f"  {rank}. {mark.label}, score {mark.score:.3f}, frames {mark.first} to {mark.last}"
        if mark.seconds is not None:
            line += f", at {clock(mark.seconds)}"
        for section in sections:
            if section.first_frame <= mark.peak <= section.last_frame:
                line += f", in the {section.organ}"
        print(line)
    for section in sections:
        at_least = "" if section in sections[1:-1] else "at least "  # the recording begins or ends in it
        how_long = "" if section.seconds is None else f", for {at_least}{clock(section.seconds)}"
        print(f"{section.organ}: frames {section.first_frame} to {section.last_frame}{how_long}")
    if exam.is_independent:
        note("The table's classes are independent, so a frame's score is that of its most probable finding.")
    if counts := screen.counts:
        note(f"Counted as true lesions: {some({lesion.label for lesion in screen.lesions}) or 'none'}")
        print(f"{counts.lesions_hit} of {counts.lesions} lesions hit by a finding's peak.", end=" ")
        print(f"False positives: {counts.false_peaks}")
    warn(exam.notices)
    print(f"Open {out / 'review.html'}. This is pre-screening: a short list is not a clean examination.")


def screen(args: argparse.Namespace) -> None:
    table = args.model if is_table(args.model) else None
    if not (args.exam or table):
        raise UserError("screen needs a model and an examination (or --demo), or a table of frames.")
    refuse_unusable(args, [args.exam] if args.exam else [])
    with owning(args.out, is_folder=True):
        if holds_work(args.out) and not args.resume:
            way_on = ", or --resume to go on with its screen" if read_record(args.out).inputs else ""
            raise UserError(f"--out {args.out} is not empty, and nothing in it is replaced. Give a new folder{way_on}.")
        setup = Setup(args, [name_of(args.exam or args.model)])
        try:
            outcome = screen_examination(Job(setup, args.out, args.exam, table, is_in_study=False))
        except KeyboardInterrupt:
            note("The scores so far are kept. Add --resume to go on.")
            raise
    say_outcome(outcome, args.out)
    if not outcome.is_complete:
        sys.exit(EXIT_SKIPPED)


def run(args: argparse.Namespace) -> None:
    if not args.demo:
        screen(args)
        return
    if args.exam:
        raise UserError("--demo stands in for the examination. Give one or the other.")
    with tempfile.TemporaryDirectory() as scratch:
        args.exam = Path(scratch, "GENERATED examination")
        args.truth = write_demo_examination(args.exam)
        args.fps = args.fps or DEMO_FPS
        screen(args)
