"""One examination, from its source to its folder, in four steps: score, find, render, count."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from .. import Notice, UserError, datasets
from .counting import Lesion, Mark, count_against
from .examination import Examination, write_frames_table
from .findings import Finding, extract_findings
from .frame_table import FrameTable
from .journal import JOURNAL
from .matching import FrameIndex
from .metrics import METRICS, ScreenMetrics, read_metrics, screen_metrics, section_metrics, write_metrics
from .names import numbered_by_name
from .organ_table import OrganTables, decode_table
from .organs import OrganProbabilities, choose_order, decode_model, sections_of
from .record import (
    ORGAN_TABLE,
    RECORD,
    REVISION,
    ScreenRecord,
    digest_of,
    file_digest,
    holds_work,
    read_record,
    refuse_changed,
    refuse_changes,
    write_record,
)
from .review.page import Review, frames_on_page, render
from .scoring import score_frames
from .settings import Settings
from .source import Source, name_of, telling_name
from .table import read_frames_table
from .truth import Truth, refuse_beyond, true_lesions

if TYPE_CHECKING:
    from ..model.classifier import Classifier

FLOODED = Notice(
    "flooded",
    "Over half the frames reach the threshold, so lesions can hide within long findings. "
    "Unless they show one long lesion, the model may not suit this camera; try a higher --threshold",
)
OF_ONE_LIST = ("flooded", "truth", "missing_pictures", "threshold")  # kinds of notices that no table hands on
OF_ORGANS = ("organs", "not_reached", "barely_reached")
FILES = ("frames.csv", "findings.csv", "review.html", METRICS)


@dataclass
class Models:
    """What is loaded once, however many examinations there are."""

    findings: Classifier | None = None  # None where the scores come from tables
    organs: Classifier | None = None
    organ_tables: OrganTables | None = None
    batch_size: int = 32
    digests: dict[str, str] = field(default_factory=dict)
    normal: list[str] = field(default_factory=list)  # of a study's finished screens, for the others to match

    def keep_precisions(self, earlier: dict[str, str]) -> dict[str, str]:
        """So that all of an examination's frames are scored alike, if its screen was stopped."""
        models = {"findings": self.findings, "organs": self.organs}
        return {role: model.keep_precision(earlier.get(role, "")) for role, model in models.items() if model}


@dataclass
class Job:
    """One examination to screen into the folder `out`. Its scores are those of `table`, or else of the model."""

    out: Path
    table: Path | None
    source: Source | None
    models: Models
    settings: Settings
    is_in_study: bool = False
    as_one: bool = False  # the table is one examination, whatever its file names suggest

    @property
    def origin(self) -> Path:
        origin = self.source.path if self.source else self.table
        assert origin
        return origin

    def index(self, frames: FrameTable | None, truth: Truth | None = None) -> FrameIndex:
        """Before a model has scored them, `frames` are None."""
        if self.table:
            assert frames
            return FrameIndex(telling_name(self.origin), frames.names, frames.numbers, frames.seconds)
        assert self.source
        listed = [name for name, _ in truth.files] if truth else []
        return self.source.index(frames, listed, self.settings)


@dataclass
class Outcome:
    metrics: ScreenMetrics
    marks: list[Mark]  # all findings, of which the first `metrics.findings` are listed
    lesions: list[Lesion]
    is_complete: bool  # every frame, and every picture of the page, could be read
    identity: str  # the same for one video or folder under two names


# ---- Score


def from_table(job: Job, table: Path, truth: Truth) -> Examination:
    exam, organs = read_frames_table(table, job.settings, job.as_one)
    exam.notices = [notice for notice in exam.notices if notice.kind not in OF_ONE_LIST]
    if job.settings.frame_numbers == "position" and exam.is_numbered_by_name:
        raise UserError(f"{table} was written with --frame-numbers name, so it has no positions.")
    if job.settings.frame_numbers == "name":
        exam.frames.numbers = numbered_by_name(exam.frames.names)
        exam.is_numbered_by_name = True
    if job.source:
        exam.notices += job.source.check_table(exam)
    if job.settings.fps:
        exam.frames.seconds = exam.frames.numbers / job.settings.fps
    exam.sections = sections_of(organs, exam.frames.seconds)
    index = job.index(exam.frames)
    lesions, _ = true_lesions(truth, index, exam.classes, exam.normal, job.settings)  # to refuse it before writing
    if exam.is_whole:
        refuse_beyond(lesions, index)
    return exam


def from_model(job: Job, source: Source, model: Classifier, truth: Truth) -> tuple[Examination, OrganProbabilities]:
    """With what the model of organs made of some rows."""
    settings = job.settings
    index = job.index(None, truth)
    normal = job.models.normal or model.normal(settings.normal)
    lesions, _ = true_lesions(truth, index, model.classes, normal, settings)  # to refuse it before the long part
    if not source.recording and not source.left_out:
        refuse_beyond(lesions, index)
    exam, organs = score_frames(source, model, job.models.organs, normal, job.models.batch_size, job.out)
    if settings.frame_numbers == "name" and not source.recording:
        exam.frames.numbers = index.numbers[exam.frames.numbers]
        exam.is_numbered_by_name = True
    if settings.fps:
        exam.frames.seconds = exam.frames.numbers / settings.fps
    return exam, organs


def score(job: Job, truth: Truth) -> Examination:
    """Each frame's probabilities, time and organ."""
    models = job.models
    organ_rows = models.organ_tables.rows(name_of(job.origin)) if models.organ_tables else None
    if organ_rows:
        choose_order(organ_rows.classes, job.settings.organ_order)  # to refuse it before the long part
    known: OrganProbabilities = {}
    if job.table:
        exam = from_table(job, job.table, truth)
    else:
        assert job.source and models.findings
        exam, known = from_model(job, job.source, models.findings, truth)

    if organ_rows or models.organs:
        exam.notices = [notice for notice in exam.notices if notice.kind not in OF_ORGANS]
    if organ_rows:
        decode_table(exam, organ_rows, job.index(exam.frames), job.settings)
    elif models.organs:
        assert job.source
        decode_model(exam, job.source, models.organs, known, job.settings.organ_order, models.batch_size)
    return exam


# ---- Find


def find_all(exam: Examination, threshold: float | None, gap: int) -> list[Finding]:
    if threshold is not None:
        exam.threshold = threshold
    scores = exam.scores()
    if (scores >= exam.threshold).mean() > 0.5:
        exam.notices.append(FLOODED)
    kinds = exam.most_probable(normal=False)
    return extract_findings(exam.frames.numbers, scores, exam.log_odds(), kinds, exam.threshold, gap)


def as_marks(exam: Examination, findings: list[Finding]) -> list[Mark]:
    scores = exam.scores()
    marks = []
    for finding in findings:
        first, last, peak = exam.frames.numbers[[finding.first, finding.last, finding.peak]].tolist()
        label = exam.classes[finding.kind]
        marks.append(Mark(first, last, peak, label, float(scores[finding.peak]), exam.frames.time(finding.peak)))
    return marks


# ---- Render


def write_findings(path: Path, exam: Examination, listed: list[Finding]) -> None:
    header = ["rank", "class", "first_frame", "last_frame", "peak_frame", "peak_filename", "seconds", "score"]
    if exam.sections:
        header.append("organ")
    rows = []
    for rank, (finding, mark) in enumerate(zip(listed, as_marks(exam, listed), strict=True), 1):
        name = exam.frames.names[finding.peak]
        row = [rank, mark.label, mark.first, mark.last, mark.peak, name, mark.seconds, mark.score]
        if exam.sections:
            row.append(exam.organ(finding.peak))
        rows.append(row)
    datasets.write_table(path, header, rows)


def write_screen(job: Job, exam: Examination, record: ScreenRecord) -> None:
    """The tables, the page, and metrics.json without counts. Then the record, which says that they are whole."""
    findings = find_all(exam, job.settings.threshold, job.settings.gap)
    exam.notices = list(dict.fromkeys(exam.notices))
    write_frames_table(job.out / "frames.csv", exam)
    review = Review(
        job.origin.resolve(), exam, findings, job.settings, job.source, job.models.findings, job.is_in_study
    )
    write_findings(job.out / "findings.csv", exam, review.listed)
    shown = render(job.out, review)
    write_metrics(job.out, screen_metrics(exam, len(review.listed), review.left_out, len(shown.rows)))
    record.findings = as_marks(exam, findings)
    record.shown = exam.frames.numbers[shown.rows].tolist()
    record.has_all_pictures = not shown.missing
    record.truth = digest_of(None)
    record.is_finished = True
    write_record(job.out, record)


def read_screen(out: Path) -> Examination:
    return read_frames_table(out / "frames.csv", Settings())[0]


# ---- Count


def truth_digest(truth: Truth | None, settings: Settings) -> str:
    return digest_of((truth, settings.frame_numbers) if truth else None)


def count(job: Job, exam: Examination, truth: Truth | None, record: ScreenRecord, metrics: ScreenMetrics) -> None:
    """Rewrite the counts, and nothing else: the page and the tables do not depend on the truth."""
    index = job.index(exam.frames, truth)
    record.lesions, doubts = true_lesions(truth or Truth(), index, exam.classes, exam.normal, job.settings)
    if metrics.whole:
        refuse_beyond(record.lesions, replace(index, numbers=exam.frames.numbers))
    if beyond := sum(lesion.first > int(exam.frames.numbers[-1]) for lesion in record.lesions):
        text = "{count} lesions of --truth lie past the last frame, and count as missed"
        doubts.append(Notice("truth", text, count=beyond))
    if record.shown is None:
        record.shown = frames_on_page(job.out)
    listed = record.findings[: metrics.findings]
    metrics.counts = count_against(record.lesions, listed, record.shown) if truth else None
    metrics.notices = [notice for notice in metrics.notices if notice.kind != "truth"] + doubts
    write_record(
        job.out, replace(record, truth="")
    )  # a kill between the two files then leaves them to be counted again
    write_metrics(job.out, metrics)
    record.truth = truth_digest(truth, job.settings)
    write_record(job.out, record)


# ---- What is left to do


def wanted_record(job: Job, stored: ScreenRecord) -> ScreenRecord:
    tables = job.models.organ_tables
    record = ScreenRecord(dict(job.models.digests), job.settings, revision=REVISION)
    record.inputs["examination"] = job.source.digest() if job.source else ""
    record.inputs["table"] = file_digest(job.table) if job.table else ""
    record.inputs[ORGAN_TABLE] = tables.digest(name_of(job.origin)) if tables else ""
    if job.source:
        record.stamp = job.source.stamp()
        is_known = record.stamp == stored.stamp and stored.revision == REVISION
        record.contents = stored.contents if is_known else job.source.contents()
    return record


def refuse_other_organs(job: Job, stored: ScreenRecord) -> None:
    """A finished screen keeps its organs. Their table may change, as by another examination's rows, if they stay."""
    tables = job.models.organ_tables
    name = name_of(job.origin)
    then = stored.inputs.get(ORGAN_TABLE, "")
    if then == (tables.digest(name) if tables else ""):
        return
    if then and tables:
        exam = read_screen(job.out)
        decode_table(exam, tables.rows(name), job.index(exam.frames), job.settings)
        if section_metrics(exam) == read_metrics(job.out).sections:
            stored.inputs[ORGAN_TABLE] = tables.digest(name)
            write_record(job.out, stored)
            return
    refuse_changed(job.out, [f"another {ORGAN_TABLE}" if then else f"no {ORGAN_TABLE}"])


def is_finished(out: Path, record: ScreenRecord) -> bool:
    return record.is_finished and all((out / file).exists() for file in FILES)


def screen_examination(job: Job, truth: Truth | None) -> Outcome:
    """Do what is left to do in `job.out`, which the caller owns."""
    has_work = holds_work(job.out)
    stored = read_record(job.out) if has_work else ScreenRecord()
    if stored.is_finished:
        job = replace(job, settings=job.settings.going_on_from(stored.settings))
    record = wanted_record(job, stored)
    if has_work:
        refuse_changes(job.out, stored, record, stored.is_finished)
    exam = None
    if is_finished(job.out, stored):
        refuse_other_organs(job, stored)
        record = replace(stored, contents=record.contents, stamp=record.stamp, revision=REVISION)
        if record != stored:
            write_record(job.out, record)
    else:
        if job.source and job.source.is_dicom and stored.revision < REVISION:
            (job.out / JOURNAL).unlink(missing_ok=True)
        record.precisions = job.models.keep_precisions(stored.precisions)
        write_record(job.out, record)
        try:
            exam = score(job, truth or Truth())
        except UserError:
            if not holds_work(job.out):  # a refusal leaves nothing behind
                (job.out / RECORD).unlink()
            raise
        write_screen(job, exam, record)
    (job.out / JOURNAL).unlink(missing_ok=True)

    metrics = read_metrics(job.out)
    if record.truth != truth_digest(truth, job.settings):
        count(job, exam or read_screen(job.out), truth, record, metrics)
    is_complete = metrics.whole and record.has_all_pictures
    return Outcome(metrics, record.findings, record.lesions, is_complete, record.contents)
