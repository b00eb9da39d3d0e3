"""`study`: many examinations, each screened into its own folder, and what they come to together."""

import argparse
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from .. import Notice, UserError, datasets, some
from ..console import EXIT_SKIPPED, import_extra, note, owning
from ..screening.flags import add_screening_flags, load_models, read_settings
from ..screening.organs import open_organ_table
from ..screening.record import Record, holds_work, read_record, refuse_changes, write_record
from ..screening.settings import Settings
from ..screening.source import Source, name_of
from ..screening.steps import EACH, Models, screen_examination
from ..screening.table import is_table
from ..screening.truth import Truth, match_examinations, read_truth
from .index import CAUTION, verdict
from .summary import FILES, Screened, write_summary

RECORD = "study.json"


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL_OR_CSV", help="a model, or the first of the tables of scores")
    add("exams", type=Path, nargs="*", metavar="EXAM", help="videos and folders of frames, or more tables")
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder, or this study's own to go on in")
    add("--resume", action="store_true", help="changes nothing: a study always does only what is left")
    add_screening_flags(add)


def name_examinations(paths: list[Path], from_tables: bool, out: Path) -> dict[str, Path]:
    if not paths:
        raise UserError("study needs a model and examinations, or tables of scores.")
    if odd := [str(path) for path in paths if is_table(path) != from_tables]:
        raise UserError(f"Give either a model and examinations, or only tables of scores. See {some(odd, 3)}.")
    if holding := [str(path) for path in paths if out.resolve().is_relative_to(path.resolve())]:
        raise UserError(f"--out {out} lies within the examination {holding[0]}. Give a folder outside it.")
    names = list(map(name_of, paths))
    uses = Counter(name.casefold() for name in [*names, *FILES, RECORD])
    if twice := [str(path) for path, name in zip(paths, names, strict=True) if uses[name.casefold()] > 1]:
        raise UserError(f"Each examination needs a name of its own, for its folder in --out: {some(twice, 4)}.")
    return dict(zip(names, paths, strict=True))


def share_out(truths: dict[str, Truth], names: list[str]) -> tuple[dict[str, Truth], list[Notice]]:
    """Each examination's truth. One that the table does not name has no lesion."""
    if "" in truths:
        if len(names) > 1:
            raise UserError("--truth needs a column examination, with each row's examination by its name.")
        return {names[0]: truths[""]}, []
    if not (cells := match_examinations(truths, names)):
        raise UserError(f"--truth has the examinations {some(truths, 3)}, but the study has {some(names, 3)}.")
    notices = []
    if absent := set(names) - cells.keys():
        notices.append(Notice.about("truth", "Not in --truth, and so taken to have no lesion", absent))
    if others := truths.keys() - set(cells.values()):
        notices.append(Notice.about("truth", "In --truth, but not in the study", others))
    return {name: truths[cells[name]] if name in cells else Truth() for name in names}, notices


def check_organ_table(table: Path | None, examinations: int, filename_column: str | None) -> list[Notice]:
    if not table or EACH in str(table) or examinations == 1:
        return []
    if "examination" in map(datasets.column_key, open_organ_table(table, filename_column)[0]):
        return []
    text = f"One table of organs serves all examinations. Give it a column examination, or put {EACH} in its path"
    return [Notice("organs", text)]


def begin(out: Path, models: Models, settings: Settings) -> None:
    """A study goes on only as it began, unless no examination has been screened yet."""
    record = Record(models.digests, asdict(settings))
    if holds_work(out, RECORD):
        stored = read_record(out, RECORD)
        if not stored.inputs or any(path.is_dir() for path in out.iterdir()):
            refuse_changes(out, stored, record, is_finished=True)
    write_record(out, record, RECORD)


def screen_each(
    out: Path, paths: dict[str, Path], models: Models, truths: dict[str, Truth], settings: Settings
) -> tuple[dict[str, Screened], dict[str, str]]:
    """Those that were screened, and why the others were not."""
    screened, failed = {}, {}
    for place, (name, path) in enumerate(paths.items(), 1):
        try:
            with owning(out / name, is_folder=True):
                table, source = (None, Source(path)) if models.findings else (path, None)
                outcome = screen_examination(out / name, table, source, models, truths.get(name), settings)
        except (UserError, OSError) as error:
            failed[name] = str(error)
            note(f"{place}/{len(paths)} {name} failed: {error}")
            continue
        screened[name] = Screened.of(outcome)
        said = "{frames:,} frames, {findings:,} findings".format(**outcome.metrics)
        said += ", {lesions_hit} of {lesions} lesions hit".format(**outcome.metrics) if truths else ""
        note(f"{place}/{len(paths)} {name}: {said}")
    return screened, failed


def run(args: argparse.Namespace) -> None:
    settings, from_tables = read_settings(args), is_table(args.model)
    paths = name_examinations([args.model] * from_tables + args.exams, from_tables, args.out)
    if from_tables and args.organs and not is_table(args.organs):
        raise UserError("A model of organs needs the examinations. With tables of scores, give --organs a table.")
    if not from_tables and any(path.is_file() for path in paths.values()):
        import_extra("av", "video", "Reading a video")
    truths: dict[str, Truth] = {}
    notices: list[Notice] = []
    if args.truth:
        truths, notices = share_out(
            read_truth(args.truth, args.join, args.filename_column, args.label_column), [*paths]
        )

    with owning(args.out, is_folder=True):
        models = load_models(None if from_tables else args.model, args)
        notices += check_organ_table(models.organ_table, len(paths), settings.filename_column)
        begin(args.out, models, settings)
        screened, failed = screen_each(args.out, paths, models, truths, settings)
        metrics = write_summary(args.out, list(paths), screened, failed, notices)

    summary = "{examinations:,} examinations, {frames:,} frames, {findings:,} findings".format(**metrics)
    print(f"{summary}, with {metrics['frames_to_read']:,} frames to read")
    for text in verdict(metrics) if "lesions" in metrics else []:
        print(text)
    for text in metrics["warnings"]:
        note(f"Warning: {text}")
    print(f"Open {args.out / 'index.html'}. {CAUTION}")
    if failed or not all(own.is_complete for own in screened.values()):
        sys.exit(EXIT_SKIPPED)
