"""The figures of a comparison: a row for each name, with its seeds' mean and its paired difference."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .. import UserError
from .entries import Entries, Seed, every_seed
from .estimates import SCORES, mean_if_known, point_scores
from .operating import CLINICAL, draw_clinical
from .scores import TestSet
from .statistics import PAIRED_SCALE, Drawn, Interval, difference_draws, draw_scores, interval


@dataclass
class Estimate:
    """A score's mean over seeds, and its standard deviation over them."""

    mean: float | None = None
    sd: float | None = None
    interval: Interval | None = None


@dataclass
class Row:
    name: str
    seeds: int
    images: int
    groups: int | None
    parameters: int | None
    threshold: float | None
    prevalence: float | None  # the share of its images that show a lesion
    scores: dict[str, Estimate]  # those of SCORES, `auroc`, and those of CLINICAL
    difference: Estimate = field(default_factory=Estimate)  # in the metric, from the first row
    by_fold: dict[int, float | None] = field(default_factory=dict)


def seed_scores(seed: Seed) -> dict[str, float | None]:
    scores = point_scores(seed.test)
    values = {key: getattr(scores, key) for key in (*SCORES, "auroc")}
    return values | {rate: getattr(seed.point, rate) if seed.point else None for rate in CLINICAL}


def mean_draws(seeds: Sequence[Seed], units: np.ndarray, ranking: bool, pseudo_scale: float = 1.0) -> Drawn:
    """Each score's mean over the seeds, in every draw."""
    every = []
    for seed in seeds:
        drawn = draw_scores(seed.test, units, pseudo_scale, ranking).overall
        if seed.rule:
            drawn |= draw_clinical(seed.rule.decisions(seed.test), units, pseudo_scale)
        every.append(drawn)
    shared = [key for key in every[0] if all(key in drawn for drawn in every)]
    return {key: np.mean([drawn[key] for drawn in every], axis=0) for key in shared}


def estimate(values: list[float | None], draws: np.ndarray | None) -> Estimate:
    mean = mean_if_known(values)
    has_spread = mean is not None and len(values) > 1
    sd = float(np.array(values).std(ddof=1)) if has_spread else None
    return Estimate(mean, sd, interval(draws, mean))


def score_row(name: str, seeds: Sequence[Seed], units: np.ndarray, ranking: bool) -> Row:
    """Without `ranking`, AUROC has no interval, which saves most of the time."""
    first = seeds[0]
    values = [seed_scores(seed) for seed in seeds]
    drawn = mean_draws(seeds, units, ranking)
    return Row(
        name=name,
        seeds=len(seeds),
        images=len(first.test.rows),
        groups=len(np.unique(units)) if first.test.grouped else None,
        parameters=next(iter(first.folds.values())).config.get("parameters"),
        threshold=first.point.threshold if first.point else None,
        prevalence=first.point.lesion_images / len(first.test.rows) if first.point else None,
        scores={key: estimate([own[key] for own in values], drawn.get(key)) for key in values[0]},
    )


def coarsest_units(seeds: Sequence[Seed]) -> np.ndarray:
    return min((seed.test.units for seed in seeds), key=np.max)


def ranked_rows(entries: Entries, metric: str) -> list[Row]:
    """Rows share the draws, so their differences are paired."""
    units = coarsest_units(every_seed(entries))
    ranking = metric == "auroc"
    rows = []
    paired = []
    for name, by_number in entries.items():
        seeds = list(by_number.values())
        rows.append(score_row(name, seeds, units, ranking))
        paired.append(mean_draws(seeds, units, ranking, PAIRED_SCALE).get(metric))
    control = rows[0].scores[metric].mean
    for row, draws in zip(rows[1:], paired[1:], strict=True):
        own = row.scores[metric].mean
        if own is not None and control is not None:
            row.difference = estimate([own - control], difference_draws(draws, paired[0]))
    return rows


def cohort_rows(entries: Entries) -> list[Row]:
    """Each over the groups of its own test set."""
    by_name = {name: list(by_number.values()) for name, by_number in entries.items()}
    return [score_row(name, seeds, coarsest_units(seeds), ranking=True) for name, seeds in by_name.items()]


def add_fold_scores(rows: Sequence[Row], entries: Entries, metric: str) -> None:
    """A table has no folds of its own, so it is cut as the first run is."""
    runs = [seed.folds for seed in every_seed(entries) if not next(iter(seed.folds.values())).is_table]
    if not runs:
        raise UserError("--per-fold needs a run folder among the inputs, as a table has no folds.")
    for fold, first in sorted(runs[0].items()):
        names = {image.filename for image in first.rows}
        for row in rows:
            values = []
            for seed in entries[row.name].values():
                own = seed.folds.get(fold) or next(iter(seed.folds.values()))
                images = [image for image in own.rows if not own.is_table or image.filename in names]
                if {image.filename for image in images} != names:
                    raise UserError(f"--per-fold needs the same folds, and fold {fold} of {row.name} has other images.")
                test = TestSet(images)
                part = Seed({fold: own}, test, seed.rule, seed.rule.point(test) if seed.rule else None)
                values.append(seed_scores(part)[metric])
            row.by_fold[fold] = mean_if_known(values)
