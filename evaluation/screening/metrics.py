"""metrics.json of one screen."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from .. import Notice, UserError, datasets
from ..results.reader import config_notices
from .counting import Counts
from .examination import Examination

METRICS = "metrics.json"


@dataclass
class SectionMetrics:
    organ: str
    first_frame: int
    last_frame: int
    seconds: float | None


@dataclass
class ScreenMetrics:
    """Each field but `counts` has the name of its key."""

    frames: int
    findings: int
    findings_left_out: int
    threshold: float
    normal: list[str]
    model: str
    whole: bool
    independent: bool
    numbered_by_name: bool
    frames_to_read: int
    sections: list[SectionMetrics] = field(default_factory=list)  # with --organs
    counts: Counts | None = None  # with --truth
    notices: list[Notice] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        return list(map(str, self.notices))


def section_metrics(exam: Examination) -> list[SectionMetrics]:
    numbers = exam.frames.numbers
    return [SectionMetrics(s.organ, int(numbers[s.first]), int(numbers[s.last]), s.seconds) for s in exam.sections]


def screen_metrics(exam: Examination, listed: int, left_out: int, frames_to_read: int) -> ScreenMetrics:
    return ScreenMetrics(
        frames=len(exam.frames),
        findings=listed,
        findings_left_out=left_out,
        threshold=exam.threshold,
        normal=exam.normal,
        model=exam.model,
        whole=exam.is_whole,
        independent=exam.is_independent,
        numbered_by_name=exam.is_numbered_by_name,
        frames_to_read=frames_to_read,
        sections=section_metrics(exam),
        notices=list(exam.notices),
    )


def write_metrics(folder: Path, metrics: ScreenMetrics) -> None:
    content = asdict(metrics)
    if not metrics.sections:
        del content["sections"]
    content |= content.pop("counts") or {}
    content |= {"warnings": metrics.warnings, "notices": content.pop("notices")}
    datasets.write_json(folder / METRICS, content)


def read_metrics(folder: Path) -> ScreenMetrics:
    stored = datasets.read_json(folder / METRICS)
    try:
        plain = {key.name: stored[key.name] for key in fields(ScreenMetrics) if key.name not in ("sections", "counts")}
        metrics = ScreenMetrics(**plain)
        metrics.sections = [SectionMetrics(**section) for section in stored.get("sections", [])]
        metrics.notices = config_notices(stored)
        if "lesions" in stored:
            metrics.counts = Counts(*(int(stored[key.name]) for key in fields(Counts)))
        if not all(isinstance(plain[key.name], int) for key in fields(ScreenMetrics) if key.type is int):
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{folder / METRICS} is damaged. Remove it, and the examination is screened again.") from None
    return metrics
