"""A copy of a model to give away: it runs as the original does, and holds no path, file name or group id."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from .classifier import Classifier
from .saved import SavedModel, Settings, union

PUBLIC = ("script", "arch", "method", "preset", "data_kind", "classes")  # the texts that a copy always keeps


class PublicSettings(Settings):
    """A run's numbers and PUBLIC texts. Any other setting joins them only if building the network asks for it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__({key: value for key, value in settings.items() if key in PUBLIC or is_numeric(value)})
        self["name"] = settings["arch"]  # its maker's may name a hospital
        self.private = settings

    def __missing__(self, key: str) -> Any:
        self[key] = self.private[key]
        return self[key]


def is_numeric(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_numeric, value))
    return value is None or isinstance(value, int | float)


def shareable(model: Classifier, script: Path | None) -> SavedModel:
    """The digests of its images stay, as only someone who has an image can tell anything from them.

    Those of its groups go: an id as short as p01 could be guessed from its digest.
    """
    folds = [replace(fold, settings=PublicSettings(fold.settings)) for fold in model.folds]
    saved = replace(model.saved, folds=folds, seen_groups=union([]), runs=[])
    Classifier(model.path, script, saved)  # which asks for the settings that it needs, and checks that they suffice
    for fold in folds:
        fold.settings = dict(fold.settings)
    return saved
