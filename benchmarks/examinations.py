"""Findings in whole examinations, ASSEMBLED from real timelines and real scores. See docs/results/screening.md.

    python benchmarks/examinations.py rule runs/probe runs/strong    # folders of folds, trained on bleeding.csv
    python benchmarks/examinations.py study runs/probe               # the time and memory of `study`

Each of Galar's timelines is filled with runs of one fold's test scores: of bleeding frames where it has a lesion of any
kind, and of normal frames elsewhere. A fold has about 200 of each, so the scores repeat up to hundreds of times.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from timelines import read_timelines
from watch import ROOT, watch

sys.path.insert(0, str(ROOT))

import datasets  # noqa: E402
from evaluation.model.calibration import fit_threshold  # noqa: E402
from evaluation.results.normal import is_place_or_view  # noqa: E402
from evaluation.results.runs import fold_folders  # noqa: E402
from evaluation.screening.examination import (
    Examination,  # noqa: E402
    FrameTable,  # noqa: E402
)
from evaluation.screening.findings import (  # noqa: E402
    GAP,  # noqa: E402
    Mark,  # noqa: E402
    as_marks,
    extract_findings,
)
from evaluation.screening.truth import (
    Lesion,  # noqa: E402
    joined,  # noqa: E402
)
from evaluation.study import froc  # noqa: E402
from evaluation.study.froc_chart import with_interval  # noqa: E402

CLASSES = ["bleeding", "normal"]
RUN = 66  # consecutive test frames that are taken at a time, as many as a group has
TOP, ALLOWED = 100, (1, 10, 100)
LONGEST_BLEED = 10_995  # frames, among Galar's runs


@dataclass
class Assembled:
    name: str
    probabilities: np.ndarray  # [frames, CLASSES]
    runs: list[Lesion]


def read_folds(run: Path) -> list[dict[str, np.ndarray]]:
    """For each fold and class, the probabilities [frames, CLASSES] of its test frames, in their order."""
    folds = []
    for fold in fold_folders(run):
        rows = [row for _, row in datasets.read_table(fold / "predictions.csv", "label")[1]]
        p, labels = np.array([[float(row[f"p_{c}"]) for c in CLASSES] for row in rows]), [r["label"] for r in rows]
        folds.append({label: p[np.equal(labels, label)] for label in CLASSES})
    return folds


def filling(pool: np.ndarray, frames: int, rng: np.random.Generator) -> np.ndarray:
    starts = rng.integers(len(pool), size=frames // RUN + 1)
    return pool[(starts[:, None] + np.arange(RUN)).ravel()[:frames] % len(pool)]


def assemble(name: str, timeline: list[Lesion], fold: dict[str, np.ndarray]) -> Assembled:
    """A lesion that flickers goes on in one run of bleeding frames."""
    rng, runs = np.random.default_rng(int(name)), [run for run in timeline if not is_place_or_view(run.label)]
    is_lesion = np.zeros(max(run.last for run in timeline) + 1, bool)
    for first, last, _ in runs:
        is_lesion[first : last + 1] = True
    probabilities = filling(fold["normal"], len(is_lesion), rng)
    for first, last, _ in joined((run._replace(label="") for run in runs), GAP):
        own = np.flatnonzero(is_lesion[first : last + 1])
        probabilities[first + own] = filling(fold["bleeding"], last + 1 - first, rng)[own]
    return Assembled(name, probabilities, runs)


def assemble_all(folds: list[dict[str, np.ndarray]]) -> list[Assembled]:
    timelines = read_timelines().items()
    return [assemble(name, timeline, folds[place % len(folds)]) for place, (name, timeline) in enumerate(timelines)]


def findings_of(probabilities: np.ndarray, threshold: float) -> list[Mark]:
    count = len(probabilities)
    frames = FrameTable([], np.arange(count), np.full(count, np.nan), probabilities)
    exam = Examination(frames, CLASSES, ["normal"], "", threshold)
    return as_marks(exam, extract_findings(exam))


def best_possible(lesions: list[Lesion], peaks: int) -> int:
    """The most lesions that so many peaks can lie in. Lesions of different labels overlap, so one may hit several."""
    if not lesions:
        return 0
    firsts, lasts = np.array([lesion[:2] for lesion in lesions]).T
    places = np.unique(lasts)  # a peak loses nothing by moving on to the next end of a lesion
    holds = ((firsts <= places[:, None]) & (places[:, None] <= lasts)).astype(float)
    gain = (firsts > places[:, None]) @ holds.T  # [earlier peak, later peak]: the lesions that the later one adds
    best = holds.sum(1)  # for each place, the most with the last peak there
    for _ in range(peaks - 1):
        best = (best[:, None] + gain).max(0, where=places[:, None] <= places, initial=0)
    return int(best.max())


def rule(runs: list[Path]) -> None:
    """The rule's constants were chosen on every second timeline, from the first. The others are `held out`."""
    print("model | threshold | --join | top 100 | held out | of all | at 1, 10, 100 false peaks")
    for run in runs:
        folds = read_folds(run)
        exams = assemble_all(folds)
        lesions = {join: [joined(exam.runs, join) for exam in exams] for join in (0, GAP)}
        for threshold in (0.5, fit_threshold(np.concatenate([fold["bleeding"][:, 0] for fold in folds]), 0.95)):
            marks = [findings_of(exam.probabilities, threshold) for exam in exams]
            for join, own in lesions.items():
                tallies = [froc.tally(*pair, TOP) for pair in zip(own, marks, strict=True)]
                every, held_out = froc.listed_sensitivity(tallies), froc.listed_sensitivity(tallies[1::2])
                curve = ", ".join(f"{point.sensitivity:.1%}" for point in froc.sensitivity_at(tallies, ALLOWED))
                cells = [run.name, f"{threshold:.3f}", join, every.lesions_hit]
                print(*cells, held_out.lesions_hit, with_interval(every), curve, sep=" | ", flush=True)
        bleeds = [filling(fold["bleeding"], LONGEST_BLEED, np.random.default_rng(0)) for fold in folds]
        counts = [len(findings_of(bleed, 0.5)) for bleed in bleeds]
        print(f"{run.name}: findings in one bleed of {LONGEST_BLEED:,} frames, by fold: {counts}")
    print(f"{sum(len(exam.probabilities) for exam in exams):,} frames")
    for join, own in lesions.items():
        best = [best_possible(each, TOP) for each in own]
        print(f"--join {join}: {sum(map(len, own))} lesions; best possible {sum(best)}, held out {sum(best[1::2])}")


def write_tables(folder: Path, exams: list[Assembled]) -> list[Path]:
    for exam in exams:
        rows = ([f"frame_{number:06}.PNG", *p] for number, p in enumerate(exam.probabilities.tolist()))
        datasets.write_table(folder / f"{exam.name}.csv", ["filename", *(f"p_{name}" for name in CLASSES)], rows)
    rows = ([exam.name, *run] for exam in exams for run in exam.runs or [("", "", "")])
    datasets.write_table(folder / "truth.csv", ["examination", "first_frame", "last_frame", "label"], rows)
    return [folder / f"{exam.name}.csv" for exam in exams]


def study(runs: list[Path]) -> None:
    """The longest table alone, then all 60, then all again with nothing left to do."""
    exams = assemble_all(read_folds(runs[0]))
    longest = int(np.argmax([len(exam.probabilities) for exam in exams]))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tables = write_tables(folder, exams)
        for title, given, out in [
            ("the longest", [tables[longest]], "a"),
            ("all", tables, "b"),
            ("again", tables, "b"),
        ]:
            words = ["study", *given, "--truth", folder / "truth.csv", "--out", folder / out]
            cost = watch(sys.executable, ROOT / "evaluate.py", *words)
            print(f"{title}: {cost}.", *(line for line, _ in cost.lines if "lesions hit by" in line), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("section", choices=["rule", "study"])
    parser.add_argument("runs", type=Path, nargs="+")
    args = parser.parse_args()
    {"rule": rule, "study": study}[args.section](args.runs)
