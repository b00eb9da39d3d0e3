"""`screen`: a whole examination goes in, and a short list of findings to review comes out."""

import argparse
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from .. import Notice, UserError, datasets
from ..console import EXIT_SKIPPED, note, write_json
from ..model.flags import add_running_flags
from ..model.frames import list_files, read_files
from ..results.flags import add_normal, add_table_flags
from .examination import (
    Examination,
    as_notice,
    lesions_by_name,
    plan_scoring,
    read_frames_table,
    read_truth,
    score_frames,
    write_demo_examination,
    write_frames_table,
)
from .findings import Finding, find, score_against
from .render import keep_pictures, rows_to_show, write_review
from .video import Video, clock

FLOODED = (
    "Over half the frames reach the threshold, so lesions can hide within long findings. "
    "The model may not suit this camera; try a higher --threshold."
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL_OR_CSV", help="a model, or a table with a row for each frame")
    add("exam", type=Path, nargs="?", metavar="EXAM", help="a video, or a folder of frames")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    add("--demo", action="store_true", help="screen a generated examination, in place of EXAM")
    add("--top", type=datasets.number(int, 1), default=100, help="how many findings to list; default: %(default)s")
    add("--threshold", type=datasets.number(float, 0, 1), help="by default the model's, else 0.5")
    add("--fps", type=datasets.number(float, 1e-3, 1e4), help="frames a second, for the times; a video has its own")
    add("--truth", type=Path, metavar="CSV", help="filename,label or first_frame,last_frame,label: scores the list")
    add_normal(add)
    add_table_flags(add)
    add_running_flags(add)


def write_findings(path: Path, exam: Examination, findings: list[Finding]) -> None:
    scores, rows = exam.scores(), []
    for rank, finding in enumerate(findings, 1):
        frames, peak = exam.numbers[[finding.first, finding.last, finding.peak]].tolist(), finding.peak
        rows.append([rank, exam.classes[finding.kind], *frames, exam.names[peak], exam.time(peak), float(scores[peak])])
    header = ["rank", "class", "first_frame", "last_frame", "peak_frame", "peak_filename", "seconds", "score"]
    datasets.write_table(path, header, rows)


def say_outcome(metrics: dict[str, Any], exam: Examination, listed: list[Finding], out: Path) -> None:
    summary = "{frames:,} frames. Findings at a threshold of {threshold:.4g}: {findings:,}".format(**metrics)
    summary += f", with {metrics['frames_to_read']:,} frames to read"
    if left_out := metrics["findings_left_out"]:
        summary += f", and {left_out:,} more that --top leaves out"
    print(summary)
    scores = exam.scores()
    for rank, finding in enumerate(listed[:5], 1):
        seconds, (first, last) = exam.time(finding.peak), exam.numbers[[finding.first, finding.last]]
        when = "" if seconds is None else f", at {clock(seconds)}"
        print(
            f"  {rank}. {exam.classes[finding.kind]}, score {scores[finding.peak]:.3f}, frames {first} to {last}{when}"
        )
    if "lesions" in metrics:
        print("{lesions_found} of {lesions} lesions found. False findings: {false_findings}".format(**metrics))
    for text in metrics["warnings"]:
        note(f"Warning: {text}")
    print(f"Open {out / 'review.html'}. This is pre-screening: a short list is not a clean examination.")


def mismatches(exam: Examination, video: Video | None, folder: Path) -> list[str]:
    """Signs that a table is not that of this examination, or not of all of it."""
    count = video.count if video else len(list_files(folder)[1])
    if video and re.fullmatch(r".*_\d{6}\.jpg", exam.names[0]) and exam.names[0] != video.name(int(exam.numbers[0])):
        return [f"The table is of a video with another name, so the pictures may be another's: {exam.names[0]}."]
    if exam.is_whole and count and abs(count - len(exam.names)) > (2 if video else 0):
        return [f"The table has {len(exam.names):,} frames and the examination {count:,}, so they may not match."]
    return []


def screen_examination(args: argparse.Namespace) -> None:
    from_table = args.model.is_file() and args.model.suffix.lower() in (".csv", ".tsv", ".txt")
    if args.exam is None and not from_table:
        raise UserError("screen needs a model and an examination (or --demo), or a table of frames.")
    if args.exam and not args.exam.exists():
        raise UserError(f"{args.exam} does not exist.")
    video = Video(args.exam) if args.exam and args.exam.is_file() else None
    if from_table:
        exam = read_frames_table(args.model, args)
    else:
        from ..model.classifier import load_model

        model = load_model(args.model, args.script, args.device)
        exam = plan_scoring(model, args.normal)
    lesions, labels = read_truth(args.truth, args, exam.normal) if args.truth else ([], {})
    if args.exam and not video:
        names = exam.names if from_table else list_files(args.exam)[1]
        if from_table and not any((args.exam / datasets.clean_filename(name)).is_file() for name in names):
            raise UserError(f"None of the table's files is in {args.exam}: the first is {names[0]}.")
        lesions += lesions_by_name(labels, names, exam.numbers.tolist() if from_table else range(len(names)))
        labels = {}
    if from_table and args.exam:
        exam.notices += [as_notice(text, "mismatch") for text in mismatches(exam, video, args.exam)]
    args.out.mkdir(parents=True, exist_ok=True)

    if video and not from_table:
        score_frames(exam, model, video.frames(model.framing), args.batch_size, video.count)
        exam.notices += video.notices()
        exam.is_whole = not video.notices()
    elif not from_table:
        remarks: list[str] = []
        score_frames(exam, model, read_files(args.exam, names, model.framing, remarks), args.batch_size, len(names))
        exam.notices += [as_notice(str(text)) for text in remarks]
        if skipped := sorted(set(names) - set(exam.names)):
            exam.notices.append(Notice.about("unreadable", "{count} frames could not be read", skipped, 3))
            exam.is_whole = False
    exam.seconds = exam.numbers / args.fps if args.fps else exam.seconds
    exam.threshold = exam.threshold if args.threshold is None else args.threshold
    write_frames_table(args.out / "frames.csv", exam)

    scores = exam.scores()
    exam.notices = [each for each in exam.notices if str(each) != FLOODED]  # a table brings that of its threshold
    if (scores >= exam.threshold).mean() > 0.5:
        exam.notices.append(as_notice(FLOODED, "flooded"))
    findings = find(exam.numbers, scores, exam.log_odds(), exam.likeliest(normal=False), exam.threshold)
    listed = findings[: args.top]
    write_findings(args.out / "findings.csv", exam, listed)
    shown = sorted({row for finding in listed for row in rows_to_show(finding, scores)})
    source = (args.exam or args.model).resolve()
    # With this in their names, two examinations share neither decisions nor kept frames.
    key = f"{datasets.digest(bytes(source) + scores.tobytes()):016x}"
    pictures = keep_pictures(args.out, key, exam, shown, video or args.exam) if args.exam else {}
    metrics = {"frames": len(scores), "findings": len(listed), "findings_left_out": len(findings) - len(listed)}
    metrics |= {"frames_to_read": len(shown)}
    about = {"threshold": exam.threshold, "normal": exam.normal, "model": exam.model, "whole": exam.is_whole}
    result: dict[str, Any] = metrics | about | {"warnings": exam.warnings}
    write_json(args.out / "metrics.json", result)
    write_review(args.out, source, key, exam, listed, pictures, result)
    if args.truth:
        lesions += lesions_by_name(labels, exam.names, exam.numbers.tolist())
        if beyond := sum(first > exam.numbers[-1] for first, _ in lesions):
            text = "{count} lesions of --truth lie past the last frame, and count as missed"
            exam.notices.append(Notice("truth", text, count=int(beyond)))
        spans = [(exam.numbers[finding.first], exam.numbers[finding.last]) for finding in listed]
        result |= score_against(lesions, spans, exam.numbers[np.array(shown, int)]) | {"warnings": exam.warnings}
        write_json(args.out / "metrics.json", result)
    say_outcome(result, exam, listed, args.out)
    if not exam.is_whole or (args.exam and len(pictures) < len(shown)):
        sys.exit(EXIT_SKIPPED)


def run(args: argparse.Namespace) -> None:
    if args.out.exists() and (not args.out.is_dir() or any(args.out.iterdir())):
        raise UserError(f"--out {args.out} is not empty, and nothing in it is replaced. Give a new folder.")
    if args.exam and args.out.resolve().is_relative_to(args.exam.resolve()):
        raise UserError(f"--out {args.out} lies within the examination, where its pictures would be taken for frames.")
    if not args.demo:
        return screen_examination(args)
    if args.exam:
        raise UserError("--demo stands in for the examination. Give one or the other.")
    with tempfile.TemporaryDirectory() as scratch:
        args.exam, args.fps = Path(scratch, "GENERATED examination"), args.fps or 2.0
        args.truth = write_demo_examination(args.exam)
        screen_examination(args)
