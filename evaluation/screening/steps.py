"""One examination, from its source to its folder, in three steps: score, find, render."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import Notice, UserError, datasets
from .examination import Examination, write_frames_table
from .findings import Finding, extract_findings
from .journal import JOURNAL
from .names import number_in, numbered_by_name
from .organs import choose_order, decode_model, decode_table, reach_notices, read_organ_table, sections_of
from .record import (
    ORGAN_TABLE,
    RECORD,
    Record,
    digest_of,
    file_digest,
    holds_work,
    read_record,
    refuse_changes,
    write_record,
)
from .review.page import render
from .scoring import model_normal, score_frames
from .settings import Settings
from .source import Source, name_of
from .table import read_frames_table
from .truth import Lesion, Mark, Truth, count_against, true_lesions

if TYPE_CHECKING:
    from ..model.classifier import Classifier

FLOODED = Notice(
    "flooded",
    "Over half the frames reach the threshold, so lesions can hide within long findings. "
    "The model may not suit this camera; try a higher --threshold",
)
OF_ONE_LIST = ("flooded", "truth", "missing_pictures")  # kinds of notices that a screen's table does not hand on
OF_ORGANS = ("organs", "not_reached", "barely_reached")
FILES = ("frames.csv", "findings.csv", "review.html", "metrics.json")
EACH = "{examination}"  # in the path of a table of organs


@dataclass
class Models:
    """What is loaded once, however many examinations there are."""

    findings: Classifier | None = None  # None where the scores come from tables
    organs: Classifier | None = None
    organ_table: Path | None = None
    batch_size: int = 32
    digests: dict[str, str] = field(default_factory=dict)


@dataclass
class Outcome:
    metrics: dict[str, Any]
    marks: list[Mark]  # all findings, of which the first metrics["findings"] are listed
    lesions: list[Lesion]
    is_complete: bool  # every frame, and every picture of the page, could be read


# ---- Score


def from_table(
    table: Path, source: Source | None, truth: Truth, settings: Settings
) -> tuple[Examination, list[Lesion], list[str]]:
    """The examination, its true lesions, and each row's organ if the table is that of a screen with --organs."""
    exam, organs = read_frames_table(table, settings)
    exam.notices = [each for each in exam.notices if each.kind not in OF_ONE_LIST]
    if settings.frame_numbers == "position" and exam.is_numbered_by_name:
        raise UserError(f"{table} was written with --frame-numbers name, so it has no positions.")
    if settings.frame_numbers == "name":
        exam.frames.numbers, exam.is_numbered_by_name = numbered_by_name(exam.frames.names), True
    exam.notices += source.check_table(exam) if source else []
    return (
        exam,
        true_lesions(truth, exam.classes, exam.normal, exam.frames.names, exam.frames.numbers, settings, exam.notices),
        organs,
    )


def from_model(
    source: Source, model: Classifier, models: Models, truth: Truth, settings: Settings, out: Path
) -> tuple[Examination, list[Lesion], dict[int, list[float]]]:
    """The examination, its true lesions, and what the model of organs made of some rows."""
    names = source.names
    if source.video:  # its frames are not counted yet, but their names are known
        last = max((number_in(name) for name, _ in truth.files if number_in(name) < 10**6), default=0)
        names = list(map(source.video.name, range(max(0, last) + 1)))
    by_name = settings.frame_numbers == "name" and not source.video
    numbers = numbered_by_name(names) if by_name else np.arange(len(names))
    doubts: list[Notice] = []
    normal = model_normal(model, settings.normal)
    lesions = true_lesions(truth, model.classes, normal, names, numbers, settings, doubts)
    exam, organs = score_frames(source, model, models.organs, settings.normal, models.batch_size, out)
    exam.is_numbered_by_name = by_name
    exam.notices += doubts
    exam.frames.numbers = numbers[exam.frames.numbers] if exam.is_numbered_by_name else exam.frames.numbers
    return exam, lesions, organs


def score(
    table: Path | None, source: Source | None, name: str, models: Models, truth: Truth, settings: Settings, out: Path
) -> tuple[Examination, list[Lesion]]:
    """Each frame's probabilities, time and organ. The truth and a table of organs are checked before the long part."""
    organ_path = organ_table_of(name, models)
    organ_table = read_organ_table(organ_path, name, settings.filename_column) if organ_path else None
    if organ_table:
        choose_order(organ_table.classes, settings.organ_order)
    organs: list[str] = []
    known: dict[int, list[float]] = {}
    if table:
        exam, lesions, organs = from_table(table, source, truth, settings)
    else:
        assert source and models.findings
        exam, lesions, known = from_model(source, models.findings, models, truth, settings, out)
    exam.frames.seconds = exam.frames.numbers / settings.fps if settings.fps else exam.frames.seconds

    if organ_table or models.organs:
        exam.notices = [notice for notice in exam.notices if notice.kind not in OF_ORGANS]
        if organ_table:
            path, order = decode_table(exam, organ_table, settings.organ_order)
        else:
            assert source and models.organs
            path, order = decode_model(exam, source, models.organs, known, settings.organ_order, models.batch_size)
        organs = [order[place] for place in path.tolist()]
        exam.notices += reach_notices(path, order)
    exam.sections = sections_of(organs, exam.frames.seconds)
    if beyond := sum(lesion.first > int(exam.frames.numbers[-1]) for lesion in lesions):
        text = "{count} lesions of --truth lie past the last frame, and count as missed"
        exam.notices.append(Notice("truth", text, count=beyond))
    return exam, lesions


def organ_table_of(name: str, models: Models) -> Path | None:
    return Path(str(models.organ_table).replace(EACH, name)) if models.organ_table else None


# ---- Find


def find_all(exam: Examination, threshold: float | None, gap: int) -> list[Finding]:
    exam.threshold = exam.threshold if threshold is None else threshold
    scores = exam.scores()
    if (scores >= exam.threshold).mean() > 0.5:
        exam.notices.append(FLOODED)
    return extract_findings(
        exam.frames.numbers, scores, exam.log_odds(), exam.most_probable(normal=False), exam.threshold, gap
    )


def as_marks(exam: Examination, findings: list[Finding]) -> list[Mark]:
    scores, marks = exam.scores(), []
    for finding in findings:
        first, last, peak = exam.frames.numbers[[finding.first, finding.last, finding.peak]].tolist()
        label, score = exam.classes[finding.kind], float(scores[finding.peak])
        marks.append(Mark(first, last, peak, label, score, exam.frames.time(finding.peak)))
    return marks


# ---- Render


def write_findings(path: Path, exam: Examination, listed: list[Finding]) -> None:
    rows = []
    for rank, (finding, mark) in enumerate(zip(listed, as_marks(exam, listed), strict=True), 1):
        row = [
            rank,
            mark.label,
            mark.first,
            mark.last,
            mark.peak,
            exam.frames.names[finding.peak],
            mark.seconds,
            mark.score,
        ]
        rows.append(row + [exam.organ(finding.peak)] * bool(exam.sections))
    header = ["rank", "class", "first_frame", "last_frame", "peak_frame", "peak_filename", "seconds", "score"]
    datasets.write_table(path, header + ["organ"] * bool(exam.sections), rows)


def describe(exam: Examination, findings: int, top: int) -> dict[str, Any]:
    """The keys of metrics.json that are known before the page is made."""
    metrics: dict[str, Any] = {"frames": len(exam.frames), "findings": min(findings, top)}
    metrics |= {"findings_left_out": max(0, findings - top), "threshold": exam.threshold, "normal": exam.normal}
    metrics |= {"model": exam.model, "whole": exam.is_whole, "independent": exam.is_independent}
    metrics |= {"numbered_by_name": exam.is_numbered_by_name}
    for section in exam.sections:
        first, last = exam.frames.numbers[[section.first, section.last]].tolist()
        described = {"organ": section.organ, "first_frame": first, "last_frame": last, "seconds": section.seconds}
        metrics.setdefault("sections", []).append(described)
    return metrics


def write_screen(
    out: Path,
    origin: Path,
    source: Source | None,
    exam: Examination,
    findings: list[Finding],
    top: int,
    lesions: list[Lesion] | None,
    model: Classifier | None,
) -> bool:
    """The tables, the page and metrics.json. Returns whether all the page's pictures could be read."""
    exam.notices = list(dict.fromkeys(exam.notices))
    write_frames_table(out / "frames.csv", exam)
    write_findings(out / "findings.csv", exam, findings[:top])
    metrics = describe(exam, len(findings), top)
    path, video = (source.path, source.video) if source else (None, None)
    shown = render(out, exam, findings, top, path, video, model, metrics, origin.resolve())
    metrics["frames_to_read"] = len(shown.rows)
    if lesions is not None:
        metrics |= count_against(lesions, as_marks(exam, findings[:top]), exam.frames.numbers[shown.rows].tolist())
    metrics |= {"warnings": exam.warnings, "notices": list(map(asdict, exam.notices))}
    datasets.write_json(out / "metrics.json", metrics)
    return not shown.missing


# ---- All three


def screen_examination(
    out: Path, table: Path | None, source: Source | None, models: Models, truth: Truth | None, settings: Settings
) -> Outcome:
    """Do what is left to do in the folder `out`, which the caller owns. The scores are `table`'s, or the model's."""
    origin = source.path if source else table
    assert origin
    name = name_of(origin)
    inputs = models.digests | {"examination": source.digest() if source else ""}
    for key, path in {"table": table, ORGAN_TABLE: organ_table_of(name, models)}.items():
        inputs[key] = file_digest(path) if path else ""
    record, stored = Record(inputs, asdict(settings), digest_of(truth)), Record()
    if holds_work(out):
        stored = read_record(out)
        refuse_changes(out, stored, record, stored.is_finished)
    if not (stored.is_finished and all((out / file).exists() for file in FILES)):
        write_record(out, record)
    elif stored.truth == record.truth:
        return read_outcome(out, stored)
    else:  # only the truth is new, so no model need run
        write_record(out, replace(stored, truth=""))
        if not table:
            table, models = out / "frames.csv", replace(models, organs=None, organ_table=None)

    try:
        exam, lesions = score(table, source, name, models, truth or Truth(), settings, out)
    except UserError:
        if not holds_work(out):  # a refusal leaves nothing behind
            (out / RECORD).unlink()
        raise
    findings = find_all(exam, settings.threshold, settings.gap)
    counted = lesions if truth else None
    record.has_all_pictures = write_screen(out, origin, source, exam, findings, settings.top, counted, models.findings)

    record.findings, record.lesions = list(map(list, as_marks(exam, findings))), list(map(list, lesions))
    record.is_finished = True
    write_record(out, record)
    return read_outcome(out, record)


def read_outcome(out: Path, record: Record) -> Outcome:
    (out / JOURNAL).unlink(missing_ok=True)
    metrics = datasets.read_json(out / "metrics.json")
    marks, lesions = list(map(Mark._make, record.findings)), list(map(Lesion._make, record.lesions))
    return Outcome(metrics, marks, lesions, metrics["whole"] and record.has_all_pictures)
