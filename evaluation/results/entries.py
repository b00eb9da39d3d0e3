"""What a comparison ranks: runs and tables sorted by experiment and seed, and checked for being comparable."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from .. import Notice, UserError, some
from .cautions import GENERATED, each_once, fold_notices, has_one_answer, sentences
from .experiments import name_experiments
from .operating import NO_RULE, RATES, OperatingPoint, Rule, find_rule, threshold_words
from .runs import each_image_once, missing_folds
from .scores import TestSet
from .tables import Result


@dataclass
class Seed:
    folds: dict[int, Result]
    test: TestSet  # its folds, joined
    rule: Rule | None = None
    point: OperatingPoint | None = None


Entries = dict[str, dict[int, Seed]]  # by name, and then by the seed's number


def by_row_name(results: Sequence[Result]) -> dict[str, list[Result]]:
    """An experiment's runs share a row, and a table has its own. Rows of one name say how they differ."""
    by_name = defaultdict(list)
    for result in results:
        by_name[result.path.stem if result.is_table else result.config["name"]].append(result)
    rows: dict[str, list[Result]] = {}
    for name, own in by_name.items():
        rows |= name_experiments(name, [result for result in own if not result.is_table])
        for table in (result for result in own if result.is_table):
            rows[name if len(own) == 1 else f"{name} ({table.path})"] = [table]
    return dict(sorted(rows.items(), key=lambda row: results.index(row[1][0])))


def by_seed_and_fold(name: str, results: Sequence[Result]) -> dict[int, dict[int, Result]]:
    seeds: dict[int, dict[int, Result]] = defaultdict(dict)
    for result in results:
        if not result.rows[0].filename:
            raise UserError(f"{result.path} has no file names to pair its rows by. See --filename-column.")
        seed = 0 if result.is_table else result.config["seed"]
        fold = 0 if result.is_table else result.config["fold"]
        if (other := seeds[seed].setdefault(fold, result)) is not result:
            raise UserError(
                f"{other.path} and {result.path} are both {name}, seed {seed}, fold {fold}, with the same settings. "
                "Leave one out."
            )
    return seeds


def leave_out_seen_by_any(results: Sequence[Result]) -> None:
    """Models are ranked on the images that none of them has learned from."""
    seen = set[str]().union(*(result.unscored for result in results if result.rows))
    for result in results:
        kept = [row for row in result.rows if row.filename not in seen]
        if count := len(result.rows) - len(kept):
            text = "{count} images get no metrics, as another row's model has learned from them or their groups"
            result.notices.append(Notice("unscored", text, count=count))
            result.rows = kept


def sort_results(results: Sequence[Result], on_val: bool) -> Entries:
    entries: Entries = defaultdict(dict)
    for name, own in by_row_name([result for result in results if result.rows]).items():
        for seed, folds in by_seed_and_fold(name, own).items():
            in_order = [folds[fold] for fold in sorted(folds)]
            rows = each_image_once(in_order) if on_val else [row for result in in_order for row in result.rows]
            entries[name][seed] = Seed(folds, TestSet(rows))
    return entries


def every_seed(entries: Entries) -> list[Seed]:
    return [seed for seeds in entries.values() for seed in seeds.values()]


def remarks_on(entries: Entries) -> list[str]:
    """What is missing within a row, and the rows' own warnings."""
    remarks = []
    warned = defaultdict(list)
    for name, seeds in entries.items():
        results = [result for seed in seeds.values() for result in seed.folds.values()]
        for number, seed in seeds.items():
            if missing := missing_folds(list(seed.folds.values())):
                remarks.append(f"{name}, seed {number}, lacks folds {', '.join(map(str, missing))}.")
        notices = [notice for seed in seeds.values() for notice in fold_notices(seed.folds.values())]
        if any(has_one_answer(result.rows) for result in results):
            notices.append(Notice("one_answer", "A model, or one of its folds, gives one answer for all images"))
        for notice in each_once(notices):  # seeds test the same images, so nothing is summed over them
            warned[notice].append(name)
    for notice, names in warned.items():
        remarks.append(str(notice) if notice == GENERATED else f"{some(names, 20)}: {notice}")
    return remarks


def left_out(results: Sequence[Result], split: str) -> list[str]:
    remarks = []
    for result in (result for result in results if not result.rows):
        causes = [str(notice) for notice in result.notices if notice.kind == "unscored"]
        remarks.append(" ".join([f"{result.path} has no {split} scores, and is left out.", *causes]))
    return remarks


def refuse_other_test_sets(entries: Entries, remarks: list[str]) -> None:
    test_sets = {
        f"{name} (seed {number})": {(row.filename, row.label) for row in seed.test.rows}
        for name, seeds in entries.items()
        for number, seed in seeds.items()
    }
    first, wanted = next(iter(test_sets.items()))
    for other, images in test_sets.items():
        if images != wanted:
            raise UserError(
                f"These runs cannot be ranked, as their test sets differ: {first} has {len(wanted):,} images, {other} "
                f"has {len(images):,}, and {len(wanted & images):,} are in both with the same label. Give every run "
                "the same --data, --classes, --split, --split-seed and folds. To put different test sets side by "
                "side, give --cohorts." + "".join(f"\n  {r}" for r in remarks)
            )


def set_rules(entries: Entries, threshold: float | None, normal: str | None, must_agree: bool) -> list[str]:
    """Give each seed that can have one its rule for flagging. Returns the remarks that say what the rules are.

    Rows that are to be ranked `must_agree` on which images are normal.
    """
    notices: list[Notice] = []
    names = defaultdict(list)
    truths = set()
    for name, seeds in entries.items():
        for seed in seeds.values():
            seed.rule = rule = find_rule(seed.test, threshold, normal, notices)
            if rule:
                seed.point = rule.point(seed.test)
                names[f"lesion against {', '.join(rule.normal)}, {threshold_words(seed.point)}"].append(name)
                truths.add(frozenset(rule.normal) & {row.label for row in seed.test.rows})
    if normal and not names:
        raise UserError(f"--normal {NO_RULE}.")
    if must_agree and len(truths) > 1:
        notices.append(Notice("other_normal", "The rows take other classes as normal. To rank them, give --normal"))
        for seed in every_seed(entries):
            seed.rule = seed.point = None
        return sentences(notices)
    return sentences(notices) + [f"{some(set(own), 20)}: {words}." for words, own in names.items()]


def refuse_missing_metric(entries: Entries, metric: str, remarks: list[str]) -> None:
    for name, seeds in entries.items():
        if metric == "auroc" and any(seed.test.probabilities is None for seed in seeds.values()):
            raise UserError(f"{name} has no columns p_<class>, so it has no AUROC. Give another --metric.")
        if metric in RATES and not all(seed.rule for seed in seeds.values()):
            raise UserError("\n  ".join([f"{name} has no {metric}. That {NO_RULE}.", *remarks]))
