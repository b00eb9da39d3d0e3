"""Reading run folders and folders of folds, or tables in their place."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from .. import Notice, UserError
from .stored import config_notices
from .tables import SEEN, SEEN_GROUP, SEEN_IMAGE, Columns, LabelMap, Prediction, Result, read_predictions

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
    """Keep the rows that test the model: it has learned neither from their images nor from their groups."""
    images = [row for row in result.rows if row.seen == SEEN_IMAGE]
    groups = {row.group for row in images} - {""}
    by_id = [row for row in result.rows if row.seen == SEEN_GROUP and row.group not in groups]
    notices = []
    if images:
        text = "The model has learned from {count} of these images, so they and their groups get no metrics"
        notices.append(Notice("unscored", text, count=len(images)))
    if by_id:
        text = (
            "The model has learned from groups with some of these ids, so their {count} images get no metrics. "
            "If the same ids name other patients here, give predict --other-patients"
        )
        notices.append(Notice("unscored", text, count=len(by_id)))
    result.notices = notices + [notice for notice in result.notices if notice.kind not in SEEN]
    result.unscored = {row.filename for row in result.rows if row.seen or row.group in groups}
    result.rows = [row for row in result.rows if not row.seen and row.group not in groups]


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
