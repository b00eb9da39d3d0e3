"""Which runs are folds and seeds of one experiment. Their settings decide, as a name may stand for several."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .. import UserError, datasets, some
from .runs import fold_folders
from .tables import Result

MACHINE = {"device", "precision", "processes", "compile", "workers", "cache_dir", "no_cache", "versions"}
HOUSEKEEPING = {"name", "command", "preset", "as_typed", "run_dir", "resume", "save_every", "tensorboard"}
OF_THE_DATA = {"folds", "sizes", "skipped", "warnings", "notices", "grouped_by", "reading_rules"}
OF_THE_DATA |= {"data_kind", "data_root", "data_digest"}
OF_THE_DATA |= {*datasets.FINDING_FLAGS, *datasets.READING_FLAGS}  # the digest speaks for these
NO_SETTINGS = {"seed", "fold", "mask_digest", *MACHINE, *HOUSEKEEPING, *OF_THE_DATA}
UNTYPED = {"images", "mask", "code", "parameters"}  # differences that no flag's value shows


@dataclass
class Settings:
    result: Result
    values: dict[str, Any]
    typed: set[str]  # those that its command names


def read_settings(result: Result) -> Settings:
    """--resume goes on with moved weights or a changed script, so of those, a folder's folds have their first's."""
    config = result.config
    folder = result.path.parent if result.is_table else result.path
    folds = fold_folders(folder.parent)
    first = datasets.read_json(folds[0] / "config.json") if folder in folds else config
    values = {key: value for key, value in config.items() if key not in NO_SETTINGS}
    values["mask"] = config.get("mask_digest")
    values["amp"] = first.get("amp")
    values["weights"] = re.sub(r"(fold|seed)[-_]?\d+", r"\1", os.path.normpath(first.get("weights") or "none"))
    if code := first.get("versions", {}).get("script"):
        values["code"] = code
    flags = re.findall(r"--([\w-]+)", f"{first.get('command')} {config.get('command')}")
    return Settings(result, values, {flag.replace("-", "_") for flag in flags})


def differences(one: Settings, other: Settings) -> set[str]:
    """A setting that an earlier release lacks counts only where the later run was given it."""
    typed = one.typed | other.typed
    keys = (one.values.keys() & other.values.keys()) | typed
    found = {key for key in keys if one.values.get(key) != other.values.get(key)}
    ours, theirs = one.result.config, other.result.config
    if ours["fold"] != theirs["fold"]:
        found -= {"epochs"} - typed  # a preset may set them by the fold's size
    elif ours.get("data_digest") != theirs.get("data_digest"):
        found.add("images")
    return found


def differences_between(ours: Sequence[Settings], theirs: Sequence[Settings]) -> set[str]:
    """The flags that differ, as the rest follows from them. Else the rest."""
    found = set[str]().union(*itertools.starmap(differences, itertools.product(ours, theirs)))
    return found - UNTYPED or found


def refuse_mixed_settings(results: Sequence[Result]) -> None:
    """Their images may differ, as where each fold is a table of its own."""
    runs = [read_settings(result) for result in results if result.config]
    for one, other in itertools.combinations(runs, 2):
        if found := differences_between([one], [other]) - {"images"}:
            raise UserError(
                f"{one.result.path} and {other.result.path} are not folds of one run, as they differ in "
                f"{some(found, 20)}. Report each alone, or give them to evaluate.py compare."
            )


def split_experiments(results: Sequence[Result]) -> list[list[Settings]]:
    experiments: list[list[Settings]] = []
    for run in map(read_settings, results):
        if alike := [runs for runs in experiments if not differences_between([run], runs)]:
            alike[-1].append(run)  # a folder's folds come one after another
        else:
            experiments.append([run])
    return experiments


def setting_words(key: str, result: Result) -> str:
    if key in UNTYPED or key not in result.config:
        return f"{key} of {result.path}"
    return f"{key}={result.config[key]}"


def name_experiments(name: str, results: Sequence[Result]) -> dict[str, list[Result]]:
    """The runs of one name. If they are several experiments, each says how it differs, as `name (lr=0.01)`."""
    experiments = split_experiments(results)
    named = {}
    for runs in experiments:
        keys = set[str]().union(*(differences_between(runs, others) for others in experiments))
        words = ", ".join(setting_words(key, runs[0].result) for key in sorted(keys))
        named[f"{name} ({words})" if words else name] = [run.result for run in runs]
    return named
