"""Reading run folders and folders of folds, or tables in their place."""

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from .. import UserError
from .tables import LabelMap, Prediction, Result, read_predictions

FORMAT_VERSION = 1


def fold_folders(path: Path) -> list[Path]:
    """The runs in a folder that --fold all has made; nothing for any other path."""
    runs = [] if (path / "config.json").exists() else [config.parent for config in path.glob("fold*/config.json")]
    return sorted((run for run in runs if run.name[4:].isdecimal()), key=lambda run: int(run.name[4:]))


def read_run(path: Path, rename: LabelMap, table: str = "predictions.csv") -> Result:
    if not (path / "config.json").is_file():
        raise UserError(f"{path} is neither a run folder, which holds config.json, nor a predictions table.")
    try:
        config = json.loads((path / "config.json").read_text("utf-8"))
        if config["format_version"] != FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer CleanEndo. Upgrade to read it.")
        log = (path / "log.jsonl").read_text("utf-8") if (path / "log.jsonl").exists() else ""
        whole_lines = log.split("\n")[:-1]  # a living run may be writing the last
        result = Result(path, [], config, [json.loads(line) for line in whole_lines if line.strip()])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"config.json or log.jsonl in {path} is damaged, or not CleanEndo's ({error}).") from None
    if (path / "metrics.json").exists() and (table == "predictions.csv" or (path / table).exists()):
        result.rows = read_predictions(path / table, rename).rows
    return result


def read_results(paths: Iterable[Path], flags: argparse.Namespace, table: str = "predictions.csv") -> list[Result]:
    rename = LabelMap(flags.label_map)
    every = dict.fromkeys(run for path in paths for run in fold_folders(path) or [path])
    results = [read_predictions(p, rename, flags) if p.is_file() else read_run(p, rename, table) for p in every]
    rename.refuse_unused()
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
