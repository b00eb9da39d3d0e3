"""Where a model comes from. It is read from its runs once, and then travels in its file, with no name in it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .. import datasets
from ..results.cautions import run_notices, sentences
from ..results.estimates import scores_with_intervals
from ..results.reader import config_notices
from ..results.runs import read_run
from ..results.scores import join

if TYPE_CHECKING:
    from .saved import SavedModel

BEFORE_VERSIONS = "0.3 or earlier"  # those releases did not record theirs
SCORES = ("accuracy", "balanced_accuracy", "macro_f1")


@dataclass
class History:
    version: str  # of the CleanEndo that trained it
    images: int  # that it has learned from
    groups: int | None
    scored_on: str | None = None  # which images, in words
    scores: dict[str, float | list[float] | None] = field(default_factory=dict)  # each of SCORES, and its interval
    warnings: list[str] = field(default_factory=list)
    note: str | None = None  # its maker's own words


def read_history(saved: SavedModel) -> History:
    """A model that was parted from its runs has no scores."""
    if saved.history:
        return saved.history
    settings = saved.folds[0].settings
    version = settings.get("versions", {}).get("cleanendo", BEFORE_VERSIONS)
    images = len(saved.seen) or settings["sizes"]["train"] + settings["sizes"]["val"]
    history = History(version, images, len(saved.seen_groups) or None)
    own = [fold.settings for fold in saved.folds]
    configs = [datasets.config_beside(run / "split.csv") for run in saved.runs]
    identity = ("data_digest", "fold", "seed", "name")
    if [[c.get(key) for key in identity] for c in configs] != [[s.get(key) for key in identity] for s in own]:
        history.warnings = sentences((notice for each in own for notice in config_notices(each)), private=True)
        return history
    results = [read_run(run) for run in saved.runs]
    history.warnings = sentences(run_notices(results), private=True)
    if test := join(result.test for result in results):
        scores = scores_with_intervals(test, ranking=False)
        history.scored_on = f"{len(test):,} held-out images from the source that it trained on"
        if len(results) > 1:
            history.scored_on += ", each by the fold that had not seen it"
        for key in SCORES:
            history.scores[key] = getattr(scores, key)
            history.scores[f"{key}_interval"] = scores.intervals[key]
    return history
