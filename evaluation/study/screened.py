"""What a study holds of each examination, and what they come to together."""

import re
from collections import defaultdict
from dataclasses import asdict

import numpy as np

from .. import Notice, datasets
from ..screening.examination import Examination
from ..screening.findings import Mark
from ..screening.scoring import OUT_OF_DISTRIBUTION
from ..screening.steps import Screen
from .froc import tally

SIZES = ("frames", "findings", "findings_left_out", "frames_to_read")
TELLING = 20  # different scores, from which two examinations cannot have the same ones by chance
LEARNED = {"seen", "seen_group", "seen_image", "seen_by_folds"}  # kinds of notices, from a screen or from `predict`
Alike = dict[str, Notice]  # warnings that differ only in their numbers and names, by their examinations


def without_ties(marks: list[Mark], exam: Examination) -> list[Mark]:
    """A score that has rounded to 1 goes on above it by its log-odds, so that such peaks keep their order."""
    log_odds = exam.log_odds()[exam.frames.numbers.searchsorted([mark.peak for mark in marks])].tolist()
    pairs = zip(marks, log_odds, strict=True)
    return [mark._replace(score=1 + height) if mark.score == 1 else mark for mark, height in pairs]


class Screened:
    """The little that is held of an examination until the study ends."""

    def __init__(self, screen: Screen) -> None:
        exam = screen.exam
        scores = exam.scores()
        self.model = exam.model
        self.threshold = exam.threshold
        self.notices = exam.notices
        self.kinds = {notice.kind for notice in exam.notices}
        self.sections = exam.sections()
        self.listed = screen.listed
        self.top = screen.marks[0] if screen.marks else None
        self.sizes = screen.sizes()
        self.counts = asdict(screen.counts) if screen.counts else {}
        self.is_complete = screen.is_complete
        self.tally = tally(screen.lesions, without_ties(screen.marks, exam), len(screen.listed))
        self.frames = len(scores)
        self.flagged = int((scores >= exam.threshold).sum())
        self.flagged_share = self.flagged / self.frames
        is_ood = exam.frames.signals.get(OUT_OF_DISTRIBUTION)
        self.ood_share = None if is_ood is None else float(np.nanmean(is_ood))
        # One recording under two names has the same files, or the same scores, which a table has too.
        self.fingerprint = screen.fingerprint
        self.scores_digest = str(datasets.digest(scores.tobytes())) if len(np.unique(scores)) >= TELLING else ""


def recordings(screened: dict[str, Screened]) -> list[list[str]]:
    """The names under which each recording stands, in their order."""
    names = sorted(screened)
    firsts = datasets.joined(names, [screened[name].fingerprint for name in names])
    firsts = datasets.joined(firsts, [screened[name].scores_digest for name in names])
    return list(datasets.grouped(names, dict(zip(names, firsts, strict=True)).get))


def not_counted(screened: dict[str, Screened], by_recording: list[list[str]], allow_leaks: bool) -> dict[str, str]:
    """Those that are no fair test of the model, each with its cause. A recording counts under its first name."""
    causes: dict[str, str] = {}
    for names in by_recording:
        if not allow_leaks and any(screened[name].kinds & LEARNED for name in names):
            causes |= dict.fromkeys(names, "trained on")
        else:
            causes |= dict.fromkeys(names[1:], f"a copy of {names[0]}")
    return causes


def alike_notices(screened: dict[str, Screened]) -> list[Alike]:
    alike: dict[tuple[str, str], Alike] = defaultdict(dict)
    for name, own in screened.items():
        for notice in own.notices:
            alike[notice.kind, re.sub(r"[\d.,]+", "", notice.text)].setdefault(name, notice)
    return list(alike.values())


def is_of_all(notices: Alike, examinations: int) -> bool:
    return len(notices) == examinations and len(set(notices.values())) == 1


def gather_notices(screened: dict[str, Screened]) -> list[Notice]:
    """One that is not the same for all is given for the first, with the names of the others."""
    gathered = []
    for notices in alike_notices(screened):
        (name, first), *others = notices.items()
        if is_of_all(notices, len(screened)):
            gathered.append(first)
        else:
            text = f"In {name}: {str(first)[:-1]}"
            if others:
                text += ". Likewise in"
            gathered.append(Notice.about(first.kind, text, dict(others)))
    return gathered


class Study:
    """`failed` gives the cause for each examination that was not screened."""

    def __init__(
        self, screened: dict[str, Screened], failed: dict[str, str], only_in_truth: set[str], allow_leaks: bool
    ) -> None:
        self.screened = screened
        self.failed = failed
        self.has_truth = any(own.counts for own in screened.values())
        by_recording = recordings(screened)
        self.not_counted = not_counted(screened, by_recording, allow_leaks) if self.has_truth else {}

        self.rows: dict[str, dict[str, int | None]] = {}  # of examinations.csv
        for name, own in screened.items():
            self.rows[name] = {**own.sizes, **(dict.fromkeys(own.counts) if name in self.not_counted else own.counts)}
        columns = next(iter(self.rows.values()), SIZES)
        self.totals = {key: sum(row[key] or 0 for row in self.rows.values()) for key in columns}

        counted = sorted(screened.keys() - self.not_counted)  # the intervals' draws go by this order
        self.tallies = [screened[name].tally for name in counted] or [tally([], [], 0)]

        copies = [tuple(names) for names in by_recording if len(names) > 1]
        text = "One recording stands under several names"
        self.own_notices = [Notice("same", text, names, len(names)) for names in copies]
        if only_in_truth:
            self.own_notices.append(Notice.about("truth", "In --truth, but not in the study", only_in_truth))
        failures = [Notice.about("failed", "Not screened, and so in no count", failed)] if failed else []
        self.notices = failures + self.own_notices + gather_notices(screened)
