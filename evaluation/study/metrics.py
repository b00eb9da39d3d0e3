"""What a study holds of each examination, and its own metrics.json."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from .. import Notice, datasets
from ..screening.counting import Mark
from ..screening.examination import Examination
from ..screening.metrics import METRICS, ScreenMetrics
from ..screening.signals import OUT_OF_DISTRIBUTION
from ..screening.steps import Outcome
from .froc import StudyScores, Tally, tally

COUNTS = ("frames", "findings", "findings_left_out", "frames_to_read")
TELLING = 20  # different scores, from which two examinations cannot have the same ones by chance


def without_ties(marks: list[Mark], exam: Examination) -> list[Mark]:
    """A score that has rounded to 1 goes on above it by its log-odds, so that such peaks keep their order."""
    log_odds = exam.log_odds()[exam.frames.numbers.searchsorted([mark.peak for mark in marks])].tolist()
    pairs = zip(marks, log_odds, strict=True)
    return [mark._replace(score=1 + height) if mark.score == 1 else mark for mark, height in pairs]


def identities(outcome: Outcome, exam: Examination) -> set[str]:
    """Digests of its files, and of its scores, which a table has too."""
    scores = exam.scores()
    found = {outcome.identity} - {""}
    if len(np.unique(scores)) >= TELLING:
        found.add(str(datasets.digest(scores.tobytes())))
    return found


@dataclass
class Screened:
    """The little that is held of an examination until the study ends."""

    metrics: ScreenMetrics
    events: list[tuple[int, int, str]]  # first frame, last frame, label
    tally: Tally
    is_complete: bool
    identities: set[str]  # one recording under two names shares one of these
    top: Mark | None  # its highest finding
    flagged: int  # how many frames reach the threshold
    ood_share: float | None  # of the frames that are out of distribution, if the model has said

    @staticmethod
    def of(outcome: Outcome, exam: Examination) -> "Screened":
        metrics = outcome.metrics
        events = [(mark.first, mark.last, mark.label) for mark in outcome.marks[: metrics.findings]]
        events += [(section.first_frame, section.last_frame, section.organ) for section in metrics.sections]
        own = tally(outcome.lesions, without_ties(outcome.marks, exam), metrics.findings)
        top = outcome.marks[0] if outcome.marks else None
        flagged = int((exam.scores() >= metrics.threshold).sum())
        is_ood = exam.frames.signals.get(OUT_OF_DISTRIBUTION)
        ood_share = None if is_ood is None else float(np.nanmean(is_ood))
        return Screened(metrics, events, own, outcome.is_complete, identities(outcome, exam), top, flagged, ood_share)

    @property
    def flagged_share(self) -> float:
        return self.flagged / self.metrics.frames

    @property
    def kinds(self) -> set[str]:
        return {notice.kind for notice in self.metrics.notices}

    def counts(self, is_counted: bool) -> dict[str, int | None]:
        """Its row of examinations.csv. If it is not counted, the truth's columns are blank."""
        counts = {key: getattr(self.metrics, key) for key in COUNTS}
        against_truth = asdict(self.metrics.counts) if self.metrics.counts else {}
        return counts | (against_truth if is_counted else dict.fromkeys(against_truth))


@dataclass
class StudyMetrics:
    examinations: int  # that were screened
    totals: dict[str, int]  # of the columns of examinations.csv
    scores: StudyScores | None  # with --truth
    failed: dict[str, str]  # the cause for each examination that was not screened
    notices: list[Notice]
    not_counted: dict[str, str] = field(default_factory=dict)  # the cause for each that is left out of `scores`


def write_study_metrics(out: Path, metrics: StudyMetrics) -> None:
    content: dict[str, object] = {"examinations": metrics.examinations, **metrics.totals}
    scores = asdict(metrics.scores) if metrics.scores else {}
    listed = scores.pop("listed", {})
    if metrics.not_counted:
        scores["not_counted"] = metrics.not_counted
    notices = {"warnings": list(map(str, metrics.notices)), "notices": list(map(asdict, metrics.notices))}
    datasets.write_json(out / METRICS, {**content, **listed, **scores, "failed": metrics.failed, **notices})
