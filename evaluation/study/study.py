"""`study`: many examinations, each screened into its own folder, and what they come to together."""

import argparse
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

from .. import Notice, UserError, some
from ..console import EXIT_SKIPPED, note, owning
from ..inputs.contents import require_extras
from ..screening.flags import add_screening_flags, load_models, read_settings
from ..screening.metrics import read_metrics
from ..screening.record import (
    ORGAN_TABLE,
    RECORD,
    ScreenRecord,
    holds_work,
    read_record,
    refuse_changes,
    write_record,
)
from ..screening.settings import Settings
from ..screening.source import name_of, open_source
from ..screening.steps import Job, Models, is_finished, read_screen, refuse_other_organs, screen_examination
from ..screening.table import is_table
from ..screening.truth import Truths, read_truth
from .counted import names_of_one, not_counted
from .index import CAUTION, verdict
from .metrics import Screened
from .summary import FILES, write_summary

STUDY_RECORD = "study.json"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL_OR_CSV", help="a model, or the first of the tables of scores")
    add("exams", type=Path, nargs="*", metavar="EXAM", help="videos and folders of frames, or more tables")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder, or this study's own to go on in")
    add("--resume", action="store_true", help="changes nothing: a study always does only what is left")
    add("--allow-leaks", action="store_true", help="also count the examinations that the model has trained on")
    add_screening_flags(add)


def name_examinations(paths: list[Path], from_tables: bool, out: Path) -> dict[str, Path]:
    if not paths:
        raise UserError("study needs a model and examinations, or tables of scores.")
    if odd := [str(path) for path in paths if is_table(path) != from_tables]:
        raise UserError(f"Give either a model and examinations, or only tables of scores. See {some(odd, 3)}.")
    if holding := [str(path) for path in paths if out.resolve().is_relative_to(path.resolve())]:
        raise UserError(f"--out {out} lies within the examination {holding[0]}. Give a folder outside it.")
    names = list(map(name_of, paths))
    uses = Counter(name.casefold() for name in [*names, *FILES, STUDY_RECORD])
    if twice := [str(path) for path, name in zip(paths, names, strict=True) if uses[name.casefold()] > 1]:
        raise UserError(f"Each examination needs a name of its own, for its folder in --out: {some(twice, 4)}.")
    return dict(zip(names, paths, strict=True))


def make_job(out: Path, path: Path, models: Models, settings: Settings, as_one: bool = False) -> Job:
    if models.findings:
        return Job(out, None, open_source(path, out, as_one), models, settings, is_in_study=True)
    return Job(out, path, None, models, settings, is_in_study=True, as_one=as_one or holds_work(out))


def finished_screens(out: Path) -> dict[str, ScreenRecord]:
    """Those that a summary can be made of. A damaged one fails by itself, when its turn comes."""
    records = {}
    for folder in (path.parent for path in out.glob(f"*/{RECORD}")):
        try:
            record = read_record(folder)
            read_metrics(folder)
        except UserError:
            continue
        if is_finished(folder, record):
            records[folder.name] = record
    return records


def begin(out: Path, paths: dict[str, Path], models: Models, settings: Settings) -> Settings:
    """A study goes on only as it began. What would drop a finished examination from its summary is refused here."""
    finished = finished_screens(out)
    record = ScreenRecord(models.digests, settings)
    if holds_work(out, STUDY_RECORD):
        stored = read_record(out, STUDY_RECORD)
        if finished:
            record.settings = settings.going_on_from(stored.settings)
        if not stored.inputs or any(path.is_dir() for path in out.iterdir()):
            refuse_changes(out, stored, record, is_finished=bool(finished))
    if dropped := finished.keys() - paths.keys():
        raise UserError(
            f"{out} also holds {some(dropped, 3)}, which the new summary would lose. Give every examination again: "
            "finished ones take little time. To leave one out, move its folder away."
        )
    for name, stored in finished.items():
        models.normal = read_metrics(out / name).normal
        digest = models.organ_tables.digest(name) if models.organ_tables else ""
        if stored.inputs.get(ORGAN_TABLE, "") != digest:
            refuse_other_organs(make_job(out / name, paths[name], models, settings), stored)
    write_record(out, record, STUDY_RECORD)
    return record.settings


def screen_each(
    out: Path, paths: dict[str, Path], models: Models, truths: Truths | None, settings: Settings, as_one: bool
) -> tuple[dict[str, Screened], dict[str, str]]:
    """Those that were screened, and why the others were not."""
    screened, failed = {}, {}
    for place, (name, path) in enumerate(paths.items(), 1):
        try:
            with owning(out / name, is_folder=True):
                job = make_job(out / name, path, models, settings, as_one)
                outcome = screen_examination(job, truths.by_name[name] if truths else None)
                screened[name] = Screened.of(outcome, read_screen(job.out))
        except (UserError, OSError) as error:
            failed[name] = str(error)
            note(f"{place}/{len(paths)} {name} failed: {error}")
            continue
        metrics = outcome.metrics
        said = f"{metrics.frames:,} frames, {metrics.findings:,} findings"
        if metrics.counts:
            said += f", {metrics.counts.lesions_hit} of {metrics.counts.lesions} lesions hit"
        note(f"{place}/{len(paths)} {name}: {said}")
    return screened, failed


def copy_notices(screened: dict[str, Screened]) -> list[Notice]:
    copies = sorted({tuple(names) for names in names_of_one(screened).values() if len(names) > 1})
    return [Notice("same", "One recording stands under several names", names, len(names)) for names in copies]


def run(args: argparse.Namespace) -> None:
    settings = read_settings(args)
    from_tables = is_table(args.model)
    paths = name_examinations([args.model, *args.exams] if from_tables else args.exams, from_tables, args.out)
    if from_tables and args.organs and not is_table(args.organs):
        raise UserError("A model of organs needs the examinations. With tables of scores, give --organs a table.")
    if from_tables and args.all_frames:
        raise UserError("--all-frames needs a model and the examinations: tables of scores have no pictures.")
    if not from_tables:
        for path in paths.values():
            with suppress(OSError):  # that examination fails by itself
                require_extras(path)
    truths = None
    if args.truth:
        truths = read_truth(args.truth, list(paths), args.join, args.filename_column, args.label_column)

    with owning(args.out, is_folder=True):
        models = load_models(None if from_tables else args.model, list(paths), args)
        settings = begin(args.out, paths, models, settings)
        screened, failed = screen_each(args.out, paths, models, truths, settings, args.as_one)
        notices = copy_notices(screened)
        if truths and truths.others:
            notices.append(Notice.about("truth", "In --truth, but not in the study", truths.others))
        left_out = not_counted(screened, args.allow_leaks)
        metrics = write_summary(args.out, list(paths), screened, failed, left_out, notices)

    totals = metrics.totals
    summary = f"{metrics.examinations:,} examinations, {totals['frames']:,} frames, {totals['findings']:,} findings"
    print(f"{summary}, with {totals['frames_to_read']:,} frames to read")
    for text in verdict(metrics):
        print(text)
    for notice in metrics.notices:
        note(f"Warning: {notice}")
    print(f"Open {args.out / 'index.html'}. {CAUTION}")
    if failed or not all(own.is_complete for own in screened.values()):
        sys.exit(EXIT_SKIPPED)
