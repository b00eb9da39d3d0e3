"""Reading run folders and folders of folds, or tables in their place."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from .. import Notice, UserError
from .stored import config_notices
from .tables import SEEN_BY_FOLDS, SEEN_IMAGE, Columns, LabelMap, Prediction, Result, read_predictions

FORMAT_VERSION = 1
MODEL_SUFFIXES = (".pt", ".pt2", ".onnx")


def fold_folders(path: Path) -> list[Path]:
    """The runs in a folder that --fold all has made; nothing for any other path."""
    runs = [] if (path / "config.json").exists() else [config.parent for config in path.glob("fold*/config.json")]
    return sorted((run for run in runs if run.name[4:].isdecimal()), key=lambda run: int(run.name[4:]))


def read_run(path: Path, rename: LabelMap, table: str = "predictions.csv", by: str | None = None) -> Result:
    if not (path / "config.json").is_file():
        raise UserError(f"{path} is neither a run folder, which holds config.json, nor a predictions table.")
    try:
        config = json.loads((path / "config.json").read_text("utf-8"))
        if config["format_version"] != FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer CleanEndo. Upgrade to read it.")
        log = (path / "log.jsonl").read_text("utf-8") if (path / "log.jsonl").exists() else ""
        whole_lines = log.split("\n")[:-1]  # a living run may be writing the last
        lines = [json.loads(line) for line in whole_lines if line.strip()]
        result = Result(path, [], config, lines, config_notices(config))
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"config.json or log.jsonl in {path} is damaged, or not CleanEndo's ({error}).") from None
    if (path / "metrics.json").exists() and (table == "predictions.csv" or (path / table).exists()):
        predictions = read_predictions(path / table, rename, Columns(by=by))
        result.rows = predictions.rows
        result.image_root = predictions.image_root
    return result


def leave_out_seen(result: Result) -> None:
    """Between them, a run's folds have learned from all its images, so on those their average gets no score.

    Release 0.2 marked such rows as it marked those of a single model. A table of nothing else is no test of either.
    """
    reason = SEEN_IMAGE if all(row.seen == SEEN_IMAGE for row in result.rows) else SEEN_BY_FOLDS
    kept = [row for row in result.rows if row.seen != reason]
    if left_out := len(result.rows) - len(kept):
        text = (
            "The model has learned from {count} of these images, so they are no outside test and get no score. "
            "A report on its run scores each image by the fold that tested it"
        )
        others = [notice for notice in result.notices if notice.kind != reason.kind]
        result.rows = kept
        result.notices = [Notice("unscored", text, count=left_out), *others]


def read_result(path: Path, rename: LabelMap, columns: Columns, table: str) -> Result:
    if not path.is_file():
        return read_run(path, rename, table, columns.by)
    if path.suffix.lower() in MODEL_SUFFIXES:
        raise UserError(
            f"{path} is a model, and holds no predictions. For its card, run evaluate.py describe on it. "
            "To score it, give the table that evaluate.py predict --labeled writes, or the folder of its run."
        )
    return read_predictions(path, rename, columns)


def read_results(
    paths: Iterable[Path], rename: LabelMap, columns: Columns, table: str = "predictions.csv"
) -> list[Result]:
    """With the rows that can be scored."""
    every = dict.fromkeys(run for path in paths for run in fold_folders(path) or [path])
    results = [read_result(path, rename, columns, table) for path in every]
    rename.refuse_unused()
    for result in results:
        leave_out_seen(result)
    return results


def each_image_once(results: Iterable[Result]) -> list[Prediction]:
    """Folds can share validation images. Each keeps the prediction of the first fold that has it."""
    rows: dict[str, Prediction] = {}
    for row in (row for result in results for row in result.rows):
        rows.setdefault(row.filename, row)
    return list(rows.values())


def missing_folds(results: Sequence[Result]) -> list[int]:
    expected = max(0 if result.is_table else result.config.get("folds") or 0 for result in results)
    return sorted(set(range(expected)) - {result.config.get("fold") for result in results if result.rows})
