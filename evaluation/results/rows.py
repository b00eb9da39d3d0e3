"""The figures of a comparison: a row for each name, with its seeds' mean and its paired difference."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import UserError
from .entries import Entries, Seed, every_seed
from .operating import RATES, Rule
from .scores import TestSet
from .statistics import SCORES, SIZE_IN_PAIRS, difference_draws, interval, mean_draws, point_scores


def mean_and_sd(values: Sequence[float | None]) -> tuple[float | None, float | None]:
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return None, None
    return float(np.mean(known)), float(np.std(known, ddof=1)) if known[1:] else None


def all_scores(test: TestSet, rule: Rule | None) -> dict[str, Any]:
    sides = rule.decisions(test).metrics()["per_class"] if rule else {}
    return point_scores(test) | {rate: sides.get(side, {}).get("recall") for rate, side in RATES.items()}


def metric_draws(seeds: Sequence[Seed], units: np.ndarray, metric: str, size: float = 1.0) -> np.ndarray | None:
    if metric not in RATES:
        return mean_draws([seed.test for seed in seeds], units, metric, size)
    decisions = [seed.rule.decisions(seed.test) for seed in seeds if seed.rule]
    return mean_draws(decisions, units, "recall", size, RATES[metric]) if decisions else None


def score_columns(scores: list[dict[str, Any]], key: str) -> dict[str, float | None]:
    mean, sd = mean_and_sd([seed[key] for seed in scores])
    return {key: mean, f"{key}_sd": sd}


def interval_columns(key: str, draws: np.ndarray | None, value: float | None) -> dict[str, float | None]:
    low, high = interval(draws, value) or (None, None)
    return {f"{key}_low": low, f"{key}_high": high}


def rate_columns(seeds: list[Seed], scores: list[dict[str, Any]], units: np.ndarray) -> dict[str, float | None]:
    rule = seeds[0].rule
    columns = {"threshold": rule.known_threshold(seeds[0].test)["threshold"] if rule else None}
    for rate in RATES:
        columns |= score_columns(scores, rate)
        columns |= interval_columns(rate, metric_draws(seeds, units, rate), columns[rate])
    return columns


def scores_by_fold(entries: Entries, metric: str) -> dict[str, dict[str, float | None]]:
    """A table has no folds of its own, so it is cut as the first run is."""
    runs = [seed.folds for seed in every_seed(entries) if not next(iter(seed.folds.values())).is_table]
    if not runs:
        raise UserError("--per-fold needs a run folder among the inputs, as a table has no folds.")
    scores: dict[str, dict[str, float | None]] = defaultdict(dict)
    for fold, first in sorted(runs[0].items()):
        names = {row.filename for row in first.rows}
        for name, seeds in entries.items():
            values = []
            for seed in seeds.values():
                own = seed.folds.get(fold) or next(iter(seed.folds.values()))
                rows = [row for row in own.rows if not own.is_table or row.filename in names]
                if {row.filename for row in rows} != names:
                    raise UserError(f"--per-fold needs the same folds, and fold {fold} of {name} has other images.")
                values.append(all_scores(TestSet(rows), seed.rule)[metric])
            scores[name][f"fold{fold}"] = mean_and_sd(values)[0]
    return scores


def comparison_rows(entries: Entries, metric: str, per_fold: bool) -> list[dict[str, Any]]:
    """The CSV's rows. A score is its mean over seeds, in every draw too. Rows share the draws, so differences pair."""
    units = min((seed.test.units for seed in every_seed(entries)), key=np.max)  # the coarsest grouping
    has_rates = any(seed.rule for seed in every_seed(entries))
    by_fold = scores_by_fold(entries, metric) if per_fold else {}
    rows: list[dict[str, Any]] = []
    for name, by_number in entries.items():
        seeds = list(by_number.values())
        scores = [all_scores(seed.test, seed.rule) for seed in seeds]
        value, paired = score_columns(scores, metric)[metric], metric_draws(seeds, units, metric, SIZE_IN_PAIRS)
        if not rows:
            control, control_draws = value, paired
        difference = value - control if rows and value is not None and control is not None else None
        row: dict[str, Any] = {"name": name, "seeds": len(seeds), "images": scores[0]["images"]}
        for key in SCORES:
            row |= score_columns(scores, key)
        row |= {"metric": metric} | interval_columns("metric", metric_draws(seeds, units, metric), value)
        row["difference"] = difference
        row |= interval_columns("difference", difference_draws(paired, control_draws), difference)
        row["parameters"] = next(iter(seeds[0].folds.values())).config.get("parameters")
        row |= score_columns(scores, "auroc") | by_fold.get(name, {})
        rows.append(row | rate_columns(seeds, scores, units) if has_rates else row)
    return rows
