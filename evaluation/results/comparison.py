"""The rows of a comparison: runs and tables sorted by experiment and seed, checked, and scored in pairs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .. import Notice, UserError, datasets, some
from .cautions import GENERATED, each_once, fold_notices, has_one_answer, sentences
from .estimates import SCORES, mean_if_known, point_scores
from .operating import CLINICAL, NO_RULE, count_flags, draw_clinical, flag, flag_as_asked, threshold_words
from .runs import each_image_once, missing_folds, name_experiments
from .scores import TestSet, join
from .statistics import PAIRED_SCALE, Draws, Interval, difference_draws, draw_scores, interval
from .tables import Result


@dataclass
class Estimate:
    """A score's mean over seeds, and its standard deviation over them."""

    mean: float | None = None
    sd: float | None = None
    interval: Interval | None = None


@dataclass
class Row:
    name: str
    folds: dict[int, dict[int, Result]]  # by the seed, and then by the fold. A table is fold 0 of seed 0
    tests: list[TestSet]  # each seed's folds, joined
    scores: dict[str, Estimate] = field(default_factory=dict)  # those of SCORES, `auroc`, and those of CLINICAL
    difference: Estimate = field(default_factory=Estimate)  # in the metric, from its control
    value: float | str | None = None  # of the setting of --by
    by_fold: dict[int, float | None] = field(default_factory=dict)

    @property
    def results(self) -> list[Result]:
        return [result for folds in self.folds.values() for result in folds.values()]

    @property
    def is_flagged(self) -> bool:
        return all(test.flags is not None for test in self.tests)


def every_test(rows: Sequence[Row]) -> list[TestSet]:
    return [test for row in rows for test in row.tests]


def leave_out_seen_by_any(results: Sequence[Result]) -> None:
    """Models are ranked on the images that none of them has learned from."""
    seen = set[str]().union(*(result.unscored for result in results if result.test))
    for result in results:
        is_seen = result.test.is_among(seen)
        if count := int(is_seen.sum()):
            text = "{count} images get no metrics, as another row's model has learned from them or their groups"
            result.notices.append(Notice("unscored", text, count=count))
            result.test = result.test[~is_seen]


def make_row(name: str, results: Sequence[Result], on_val: bool) -> Row:
    seeds: dict[int, dict[int, Result]] = defaultdict(dict)
    for result in results:
        if not result.test.filenames[0]:
            raise UserError(f"{result.path} has no file names to pair its rows by. See --filename-column.")
        seed, fold = (0, 0) if result.is_table else (result.config["seed"], result.config["fold"])
        if (other := seeds[seed].setdefault(fold, result)) is not result:
            raise UserError(
                f"{other.path} and {result.path} are both {name}, seed {seed}, fold {fold}, with the same settings. "
                "Leave one out."
            )
    tests = []
    for folds in seeds.values():
        in_order = [folds[fold] for fold in sorted(folds)]
        tests.append(each_image_once(in_order) if on_val else join(result.test for result in in_order))
    return Row(name, seeds, tests)


def make_rows(results: Sequence[Result], on_val: bool) -> list[Row]:
    """An experiment's runs share a row, and a table has its own. Rows of one name say how they differ."""

    def name_of(result: Result) -> str:
        return result.path.stem if result.is_table else result.config["name"]

    named: dict[str, list[Result]] = {}
    for alike in datasets.grouped(results, name_of):
        name = name_of(alike[0])
        named |= name_experiments(name, [result for result in alike if not result.is_table])
        for table in (result for result in alike if result.is_table):
            named[name if len(alike) == 1 else f"{name} ({table.path})"] = [table]
    rows = [make_row(name, own, on_val) for name, own in named.items()]
    return sorted(rows, key=lambda row: results.index(row.results[0]))


def lacking_folds(rows: Sequence[Row]) -> list[str]:
    """One remark for all, where all have tested the same folds."""
    lacking = {}
    for row in rows:
        for seed, folds in row.folds.items():
            lacking[f"{row.name}, seed {seed},"] = ", ".join(map(str, missing_folds(list(folds.values()))))
    if len(rows) > 1 and len(set(lacking.values())) == 1:
        lacking = {"Every row": lacking.popitem()[1]}
    return [f"{who} lacks folds {folds}." for who, folds in lacking.items() if folds]


def remarks_on(rows: Sequence[Row]) -> list[str]:
    """What is missing within a row, and the rows' own warnings."""
    remarks = lacking_folds(rows)
    warned = defaultdict(list)
    for row in rows:
        notices = []
        for folds in row.folds.values():
            notices += fold_notices(folds.values())
        if any(has_one_answer(result.test) for result in row.results):
            notices.append(Notice("one_answer", "A model, or one of its folds, gives one answer for all images"))
        for notice in each_once(notices):  # seeds test the same images, so nothing is summed over them
            warned[notice].append(row.name)
    for notice, names in warned.items():
        remarks.append(str(notice) if notice == GENERATED else f"{some(names, 20)}: {notice}")
    return remarks


def keep_common_images(rows: Sequence[Row]) -> list[str]:
    """A run with --split RUN may have more test images than that run, or corrected labels. Returns a remark on it."""
    if not any("added_images" in result.config for row in rows for result in row.results):
        return []
    test_sets = [set(zip(test.filenames, test.labels, strict=True)) for test in every_test(rows)]
    common = {name for name, _ in set.intersection(*test_sets)}
    others = {name for name, _ in set.union(*test_sets)} - common
    if not (common and others):
        return []
    for row in rows:
        row.tests = [test[test.is_among(common)] for test in row.tests]
        for result in row.results:
            result.test = result.test[result.test.is_among(common)]
    return [f"{len(others):,} images are left out, as not every row has tested them with the same label."]


def refuse_other_test_sets(rows: Sequence[Row], remarks: list[str]) -> None:
    test_sets = {
        f"{row.name} (seed {seed})": set(zip(test.filenames, test.labels, strict=True))
        for row in rows
        for seed, test in zip(row.folds, row.tests, strict=True)
    }
    first, wanted = next(iter(test_sets.items()))
    for other, images in test_sets.items():
        if images != wanted:
            raise UserError(
                f"These runs cannot be ranked, as their test sets differ: {first} has {len(wanted):,} images, {other} "
                f"has {len(images):,}, and {len(wanted & images):,} are in both with the same label. Give every run "
                "the same --data, --classes, --split, --split-seed and folds, or train on more data with --split RUN. "
                "To put different test sets side by side, give --cohorts." + "".join(f"\n  {r}" for r in remarks)
            )


def flag_rows(rows: Sequence[Row], threshold: float | None, normal: str | None, must_agree: bool) -> list[str]:
    """Give flags to each seed that can have them, and say in remarks what they mean.

    Rows that are to be ranked `must_agree` on which images are normal.
    """
    notices: list[Notice] = []
    names = defaultdict(list)
    truths = set()
    for row in rows:
        row.tests = [flag_as_asked(test, threshold, normal, notices) for test in row.tests]
        for test in (test for test in row.tests if test.flags is not None):
            words = threshold_words(test.rule.threshold, test.rule.between)
            names[f"lesion against {', '.join(test.rule.normal)}, {words}"].append(row.name)
            truths.add(frozenset(test.rule.normal) & set(test.tested))
    if normal and not names:
        raise UserError(f"--normal {NO_RULE}.")
    if must_agree and len(truths) > 1:
        notices.append(Notice("other_normal", "The rows take other classes as normal. To rank them, give --normal"))
        for test in every_test(rows):
            test.flags = None
        return sentences(notices)
    return sentences(notices) + [f"{some(set(own), 20)}: {words}." for words, own in names.items()]


def seed_scores(test: TestSet) -> dict[str, float | None]:
    scores = point_scores(test)
    point = None if test.flags is None else count_flags(test)
    values = {key: getattr(scores, key) for key in (*SCORES, "auroc")}
    return values | {key: getattr(point, key) if point else None for key in CLINICAL}


def mean_draws(tests: Sequence[TestSet], groups: np.ndarray, ranking: bool, pseudo_scale: float = 1.0) -> Draws:
    """Each score's mean over the seeds, in every draw of these groups."""
    every = []
    for test in (replace(test, groups=groups) for test in tests):
        every.append(draw_scores(test, pseudo_scale, ranking))
        if test.flags is not None:
            every[-1] |= draw_clinical(test, pseudo_scale)
    shared = [key for key in every[0] if all(key in drawn for drawn in every)]
    return {key: np.mean([drawn[key] for drawn in every], axis=0) for key in shared}


def estimate(values: list[float | None], draws: np.ndarray | None) -> Estimate:
    mean = mean_if_known(values)
    has_spread = mean is not None and len(values) > 1
    sd = float(np.array(values).std(ddof=1)) if has_spread else None
    return Estimate(mean, sd, interval(draws, mean))


def score_rows(rows: Sequence[Row], metric: str, ranking: bool, controls: Sequence[Row | None] = ()) -> None:
    """The rows have the same images. They share the draws of the coarsest groups, so their differences are paired.

    Without `ranking`, AUROC has no interval, which saves most of the time. Without `controls`, the first row is it.
    """
    groups = min(every_test(rows), key=lambda test: test.units.max()).groups
    for row in rows:
        values = list(map(seed_scores, row.tests))
        drawn = mean_draws(row.tests, groups, ranking)
        row.scores = {key: estimate([own[key] for own in values], drawn.get(key)) for key in values[0]}
    if len(rows) == 1:
        return
    paired = {id(row): mean_draws(row.tests, groups, ranking, PAIRED_SCALE).get(metric) for row in rows}
    for row, control in zip(rows, controls or [rows[0]] * len(rows), strict=True):
        if control is None or control is row:
            continue
        own = row.scores[metric].mean
        theirs = control.scores[metric].mean
        if own is not None and theirs is not None:
            row.difference = estimate([own - theirs], difference_draws(paired[id(row)], paired[id(control)]))


def score_folds(rows: Sequence[Row], metric: str, threshold: float | None) -> None:
    """A table has no folds of its own, so it is cut as the first run is."""
    runs = [folds for row in rows if not row.results[0].is_table for folds in row.folds.values()]
    if not runs:
        raise UserError("--per-fold needs a run folder among the inputs, as a table has no folds.")
    for fold, first in sorted(runs[0].items()):
        names = set(first.test.filenames)
        for row in rows:
            values = []
            for folds, whole in zip(row.folds.values(), row.tests, strict=True):
                own = folds.get(fold) or next(iter(folds.values()))
                part = own.test[own.test.is_among(names)] if own.is_table else own.test
                if set(part.filenames) != names:
                    raise UserError(f"--per-fold needs the same folds, and fold {fold} of {row.name} has other images.")
                if whole.flags is not None:
                    part = flag(part, whole.rule.normal, threshold)
                values.append(seed_scores(part)[metric])
            row.by_fold[fold] = mean_if_known(values)
