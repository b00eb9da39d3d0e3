"""Writing a model so that it can be given away: it holds no path, command, file name or group id."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import UserError
from .classifier import Classifier
from .history import read_history
from .saved import SavedModel, Settings, write_files
from .scripts import ChangedNetwork

PUBLIC = ("script", "arch", "method", "preset", "data_kind", "data_digest", "classes")  # texts that always stay


class PublicSettings(Settings):
    """A run's numbers and PUBLIC texts. Any other setting joins them only if building the network asks for it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__({key: value for key, value in settings.items() if key in PUBLIC or is_numeric(value)})
        self["name"] = settings["arch"]  # its maker's may name a hospital
        self.private = settings

    def __missing__(self, key: str) -> Any:
        self[key] = self.private[key]
        return self[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self.private else default


def is_numeric(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_numeric, value))
    return value is None or isinstance(value, int | float)


def write_model(path: Path, saved: SavedModel, script: Path | None = None) -> None:
    """The digests of its images stay in it, as only someone who has an image can tell anything from them."""
    folds = [replace(fold, settings=PublicSettings(fold.settings)) for fold in saved.folds]
    try:
        Classifier(path, script, replace(saved, folds=folds[:1]))  # it asks for the settings that it needs
    except ChangedNetwork:
        raise UserError(
            f'build_classifier in {script} must read each setting by its key, as settings["key"].'
        ) from None
    needed = list(folds[0].settings)
    for fold in folds:
        fold.settings = {key: fold.settings.get(key) for key in needed}
    write_files(path, replace(saved, folds=folds, history=read_history(saved)))
